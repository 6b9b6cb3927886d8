"""The model file: a zip of JSON, which ``docs/model-format.md`` describes, and ``.npy`` arrays.

With F features, D dimensions, M support vectors and K classes, for extractor E and domain N:

machines/E/matrix, shift : F x D and D, float32
    ``x = features @ matrix + shift``
machines/E/vectors, weights, biases : M x D, float32; M x K and K, float64
    ``score = exp(-|x - vectors|^2 / (2 sigma^2)) @ weights + biases``
settled/*, network/settled/* : int64, absent if the target has no clicks
    The clicks' ``images`` (the first 15 digits of a fingerprint, as a number), ``places``
    (t, z, y, x), ``labels``, and ``is_doubted`` for those that the scores may overrule.
extractors/E/* : float32, or float16 for the kind "tuned"
    An encoder's principal axes. A tuned one has a low-rank difference from the published weights,
    its decoder, and the matrices ``readout`` and ``probe``. Fixed filters have nothing.
domains/N/features : n x F, float32
    The labelled samples, with all extractors' features in turn, and zeros for one that it lacks.
domains/N/labels, origins : n, int64
    The class, with 0 for background; and 0 for dense labels, 1 for a click or 2 for a scribble.
domains/N/places : n x 5, int64
    The image's number in the domain, and then t, z, y and x.
domains/N/covers : n x up to K, uint8
    1 for each class that was drawn in full where a dense sample lies. One with no column was not.
domains/N/unlabelled, drift : rows x F, float32
    About 3,000 random grid points; and how features change in a brighter image, if that is known.
domains/N/windows/W/* : float16, and ``place`` int64
    Each class's ``shares``, the ``weights``, which are above 1 on seams between objects, its
    image, frame and first grid point, and the normalised ``pixels`` if they are kept.
network/weights/* : float32
    The U-Net's kernels and batch statistics, with ``rim.weight`` and ``rim.bias`` for rims.
network/marks/N/*, network/anchors/* : as a domain's
    The clicks in the network's embedding, and points that it is sure of.
network/correction/* : as a machine's
    The scores that those clicks add to the network's.
"""

import io
import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib.resources import as_file, files
from pathlib import Path

import numpy as np

from segtransfer import __version__
from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.features.extractor import Extractors
from segtransfer.io.atomic import atomic_path
from segtransfer.io.faults import reading
from segtransfer.model.destination import check_model_name
from segtransfer.model.migrations import (
    Arrays,
    Header,
    from_format_1,
    from_format_2,
    from_format_3,
    id_of_format_3,
)
from segtransfer.model.state import ModelState
from segtransfer.predictors.classifier.classifier import Classifier, Machine
from segtransfer.predictors.classifier.fitting import FitSettings
from segtransfer.predictors.classifier.projection import Projection
from segtransfer.predictors.correction import Anchors, ClickCorrection
from segtransfer.predictors.network.architecture import Architecture
from segtransfer.predictors.network.inference import Network, UNet
from segtransfer.predictors.network.student import EmbeddedMarks, Student
from segtransfer.predictors.settling import SettledClicks
from segtransfer.preprocess.calibration import Calibration
from segtransfer.recipes.fields import fill
from segtransfer.recipes.recipe import Recipe, load_recipe
from segtransfer.samples.domain import SCRIBBLE, Domain, KnownImage, Labelled, Window
from segtransfer.svm.expansion import KernelExpansion

FORMAT = "segtransfer-model"
FORMAT_VERSION = 4
NETWORK_VERSION = 1
BUILT_IN_MODELS = ("mitochondria", "myelin", "retina")
BUILT_IN_IDS = {
    "0252e272712edb0a": "mitochondria",
    "687de490e7bd8e79": "mitochondria-small",
    "9f33d9a4f37f5feb": "myelin",
    "050315e0671722eb": "retina",
    "1c35cb18ea80f744": "retina-3",
    "559b73adf8404c90": "retina-2",
    "153e29eeca40919c": "retina-1",
}
"""By these, a copy of a built-in model is known too, as earlier releases' batches hold them."""
MOST_BYTES = 512 * 2**20
_MOST_HEADER_BYTES = 16 * 2**20
_HEADER = "model.json"
_MIGRATIONS = (from_format_1, from_format_2, from_format_3)


def write_model(model: ModelState, path: str | os.PathLike[str]) -> None:
    check_model_name(path)
    with atomic_path(path) as temporary:
        temporary.write_bytes(model_bytes(model))


def model_bytes(model: ModelState) -> bytes:
    """Return a model's file, which is the same for the same model."""
    classifier, student = model.classifier, model.student
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "stored_id": model.stored_id,
        "recipe": model.recipe.to_dict(),
        "classes": model.class_names,
        "settings": model.settings,
        "credits": model.credits,
        "classifier": {
            "sigmas": [machine.expansion.sigma for machine in classifier.machines],
            "threshold": classifier.threshold,
            "sharing": classifier.sharing,
            "resemblance": classifier.resemblance,
        },
        "domains": list(map(_domain_entry, model.domains)),
        "network": student
        and {
            "version": NETWORK_VERSION,
            "in_use": student.in_use,
            "settles": student.settles,
            "classes": student.network.class_count,
            "settings": student.network.settings,
            "source": student.source,
            "held_out_f1": student.held_out_f1,
            "images": student.images,
            "marks": [some.images for some in student.marks],
        },
    }
    arrays = {
        f"{folder}/{name}": some[name] for folder, some in _folders(model) for name in sorted(some)
    }
    if sum(array.nbytes for array in arrays.values()) > 0.95 * MOST_BYTES:
        raise InputError(f"The model is over {MOST_BYTES >> 20} MiB. Adapt from fewer references.")
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        members = {_HEADER: json.dumps(header, indent=1, default=asdict).encode()}
        for name, array in arrays.items():
            np.save(buffer := io.BytesIO(), np.ascontiguousarray(array), allow_pickle=False)
            members[f"{name}.npy"] = buffer.getvalue()
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


@dataclass(frozen=True)
class _WindowEntry:
    """What the header says of a window."""

    classes: tuple[int, ...]
    box: tuple[int, ...]
    spacing: str | None
    has_pixels: bool


def _domain_entry(domain: Domain) -> Header:
    return {
        "name": domain.name,
        "images": domain.images,
        "look": domain.calibration,
        "windows": [
            _WindowEntry(one.classes, one.box, one.spacing, one.pixels is not None)
            for one in domain.windows
        ],
    }


def _folders(model: ModelState) -> Iterator[tuple[str, Mapping[str, Array]]]:
    def of(expansion: KernelExpansion) -> Arrays:
        return {name: getattr(expansion, name) for name in ("vectors", "weights", "biases")}

    for number, (projection, expansion) in enumerate(model.classifier.machines):
        yield f"machines/{number}", vars(projection) | of(expansion)
        yield f"extractors/{number}", model.extractors.parts[number].arrays()
    if (settled := model.classifier.settled) is not None:
        yield "settled", settled._asdict()
    for number, domain in enumerate(model.domains):
        samples = {"unlabelled": domain.unlabelled, "drift": domain.drift}
        yield f"domains/{number}", vars(domain.labelled) | samples
        for count, window in enumerate(domain.windows):
            arrays = {n: one for n, one in window._asdict().items() if isinstance(one, np.ndarray)}
            yield f"domains/{number}/windows/{count}", arrays
    if (student := model.student) is not None:
        yield "network/weights", student.network.unet.weights
        yield "network/correction", of(student.corrected.expansion)
        if (settled := student.corrected.settled) is not None:
            yield "network/settled", settled._asdict()
        yield "network/anchors", student.anchors._asdict()
        for number, some in enumerate(student.marks):
            yield f"network/marks/{number}", vars(some.labelled)


def read_model(path: str | os.PathLike[str]) -> ModelState:
    """Read a model file of any released format, or a built-in model."""
    if path in BUILT_IN_MODELS and not Path(path).is_file():
        with as_file(files(__package__) / "built_in" / f"{path}.model") as packaged:
            return read_model(packaged)
    if not os.path.lexists(path):
        raise InputError(
            f"There is no model at {path}. Check the path, or name a built-in one: "
            f"{', '.join(BUILT_IN_MODELS)}."
        )
    return model_in(path, Path(path))


def model_in(file: str | os.PathLike[str] | io.BytesIO, path: Path) -> ModelState:
    """``path`` names the file in messages."""
    with reading(path, "a segtransfer model"), zipfile.ZipFile(file) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > MOST_BYTES or archive.getinfo(_HEADER).file_size > _MOST_HEADER_BYTES:
            raise InputError(
                f"{path} unpacks to {unpacked >> 20} MiB, above the limits for a model "
                f"({MOST_BYTES >> 20} MiB in all). Check that it is the right file."
            )
        header = json.loads(_member(archive, _HEADER))
        if header["format"] != FORMAT:
            raise ValueError("it is another program's file")
        if header["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"{path} has format version {header['format_version']!r:.20}, but this segtransfer "
                f"reads up to version {FORMAT_VERSION}. Upgrade segtransfer."
            )
        names = (name for name in archive.namelist() if name.endswith(".npy"))
        arrays = {name.removesuffix(".npy"): _read_array(archive, name) for name in names}
        for migrate in _MIGRATIONS[header["format_version"] - 1 :]:
            header, arrays = migrate(header, arrays)
        if header["network"] and header["network"]["version"] != NETWORK_VERSION:
            raise InputError(
                f"{path} has a network of version {header['network']['version']!r:.20}, but this "
                f"segtransfer has version {NETWORK_VERSION}. Upgrade segtransfer."
            )
        model = _model(header, _Folder(arrays))
        if header["format_version"] < FORMAT_VERSION and model.stored_id is None:
            return replace(model, stored_id=id_of_format_3(header, model.predictor.digest))
        return model


def is_model_file(path: str | os.PathLike[str]) -> bool:
    """Tell a model, even a damaged one, from an image."""
    if not Path(path).is_file():
        return path in BUILT_IN_MODELS
    with reading(Path(path), "a file"), Path(path).open("rb") as file:
        return _HEADER.encode() in file.read(64) or Path(path).suffix == ".model"


class _Folder:
    """The arrays below one prefix, which are checked as they are taken."""

    def __init__(self, arrays: Arrays, prefix: str = "") -> None:
        self._arrays, self._prefix = arrays, prefix

    def __truediv__(self, name: object) -> "_Folder":
        return _Folder(self._arrays, f"{self._prefix}{name}/")

    def take(self, name: str, dtype: type, *shape: int | None) -> Array:
        """A length of None may be any."""
        array = self._arrays[self._prefix + name]
        lengths = zip(shape, array.shape, strict=False)
        if (
            array.dtype != dtype
            or array.ndim != len(shape)
            or any(a not in (None, b) for a, b in lengths)
        ):
            raise ValueError(f"{self._prefix}{name} has the wrong shape or type")
        return array

    def numbers(self, name: str, count: int, end: int) -> Array:
        array = self.take(name, np.int64, count)
        if ((array < 0) | (array >= end)).any():
            raise ValueError(f"{self._prefix}{name} holds values out of range")
        return array

    def all(self) -> Arrays:
        """Whoever uses these checks their shapes."""
        names = (name for name in self._arrays if name.startswith(self._prefix))
        return {n.removeprefix(self._prefix): self._arrays[n].astype(np.float32) for n in names}


def _model(header: Header, root: _Folder) -> ModelState:
    recipe, classes = load_recipe(header["recipe"]), tuple(map(str, header["classes"]))
    fitted, parts, machines = header["classifier"], [], []
    for number, (extractor, sigma) in enumerate(
        zip(recipe.extractors(), fitted["sigmas"], strict=True)
    ):
        parts.append(extractor.load((root / "extractors" / number).all()))
        folder = root / "machines" / number
        matrix = folder.take("matrix", np.float32, parts[-1].count, None)
        projection = Projection(matrix, folder.take("shift", np.float32, matrix.shape[1]))
        machines.append(
            Machine(projection, _expansion(folder, matrix.shape[1], len(classes), sigma))
        )
    extractors, threshold = Extractors(tuple(parts)), float(fitted["threshold"])
    domains = tuple(
        _domain(entry, root / "domains" / number, recipe, extractors.count, len(classes))
        for number, entry in enumerate(header["domains"])
    )
    shares = [tuple(map(float, fitted[key])) for key in ("sharing", "resemblance")]
    if not 0 < threshold < 1 or any(len(values) != len(domains) - 1 for values in shares):
        raise ValueError("its threshold or its domains do not match its classifier")
    classifier = Classifier(extractors, machines, recipe.cleanup, threshold, *shares)
    student = header["network"] and _student(header["network"], root / "network", header["recipe"])
    if student and student.in_use and student.network.class_count != len(classes):
        raise ValueError("its network has other classes")
    return ModelState(
        recipe,
        classes,
        domains,
        fill(FitSettings, header["settings"], "settings"),
        tuple({str(key): str(text) for key, text in one.items()} for one in header["credits"]),
        classifier.with_settled(_settled(root / "settled", len(classes))),
        student or None,
        str(header["stored_id"]) if header["stored_id"] else None,
    )


def _settled(folder: _Folder, classes: int) -> SettledClicks | None:
    if not folder.all():
        return None
    places = folder.take("places", np.int64, None, 4)
    if (places < 0).any():
        raise ValueError("its clicks lie out of range")
    count = len(places)
    images, labels = (
        folder.take("images", np.int64, count),
        folder.numbers("labels", count, classes + 1),
    )
    return SettledClicks(images, places, labels, folder.numbers("is_doubted", count, 2))


def _student(header: Header, folder: _Folder, recipe_table: Header) -> Student:
    recipe, classes = (
        load_recipe(recipe_table | {"network": header["settings"]}),
        int(header["classes"]),
    )
    network = Network(
        UNet(Architecture.of(recipe, classes), (folder / "weights").all()), recipe.network
    )
    count, anchors = network.dimensions, folder / "anchors"
    samples, unlabelled = (
        anchors.take(name, np.float32, None, count) for name in ("features", "unlabelled")
    )
    marks = tuple(
        EmbeddedMarks(images, _labelled(folder / "marks" / number, count, classes, len(images)))
        for number, images in enumerate(map(_images, header["marks"]))
    )
    if not (marks and len(unlabelled)):
        raise ValueError("its network is incomplete")
    correction = _expansion(folder / "correction", count, classes, network.sigma)
    return Student(
        network,
        str(header["source"]),
        _images(header["images"]),
        Anchors(samples, anchors.numbers("labels", len(samples), classes + 1), unlabelled),
        marks,
        ClickCorrection(network, correction).with_settled(_settled(folder / "settled", classes)),
        bool(header["in_use"]),
        header.get("held_out_f1") and float(header["held_out_f1"]),
        bool(header.get("settles", True)),
    )


def _expansion(folder: _Folder, dimensions: int, classes: int, sigma: float) -> KernelExpansion:
    if not (0 < classes < 255 and 1e-12 < sigma < 1e12 and dimensions):
        raise ValueError("its classes or its kernel are out of range")
    vectors = folder.take("vectors", np.float32, None, dimensions)
    weights = folder.take("weights", np.float64, len(vectors), classes)
    return KernelExpansion(
        vectors, weights, folder.take("biases", np.float64, classes), float(sigma)
    )


def _domain(entry: Header, folder: _Folder, recipe: Recipe, count: int, classes: int) -> Domain:
    images, calibration = _images(entry["images"]), fill(Calibration, entry["look"], "look")
    unlabelled, drift = (folder.take(n, np.float32, None, count) for n in ("unlabelled", "drift"))
    if not len(unlabelled):
        raise ValueError("one of its domains is empty")
    labelled = _labelled(folder, count, classes, len(images))
    windows = tuple(
        _window(fill(_WindowEntry, one, "a window"), folder / "windows" / number, recipe, classes)
        for number, one in enumerate(entry["windows"])
    )
    if any(window.place.min() < 0 or window.place[0] >= len(images) for window in windows):
        raise ValueError("its windows lie on images out of range")
    return Domain(str(entry["name"]), images, calibration, labelled, unlabelled, drift, windows)


def _classes(numbers: Sequence[int], count: int) -> tuple[int, ...]:
    if not set(numbers) <= set(range(1, count + 1)):
        raise ValueError("its labels cover classes out of range")
    return tuple(map(int, numbers))


def _window(entry: _WindowEntry, folder: _Folder, recipe: Recipe, classes: int) -> Window:
    weights, pixels = folder.take("weights", np.float16, None, None), None
    if entry.has_pixels:
        sides = (side * recipe.resolution.pool for side in weights.shape)
        pixels = folder.take("pixels", np.float16, recipe.intensity.channels, *sides)
    shares = folder.take("shares", np.float16, None, *weights.shape)
    if len(shares) > classes or not weights.any():
        raise ValueError("one of its windows has no labels, or other classes")
    place, covered = folder.take("place", np.int64, 5), _classes(entry.classes, classes)
    return Window(place, pixels, shares, weights, covered, entry.box, entry.spacing)


def _images(entries: list[Header]) -> tuple[KnownImage, ...]:
    return tuple(fill(KnownImage, entry, "an image") for entry in entries)


def _labelled(folder: _Folder, count: int, classes: int, images: int) -> Labelled:
    features = folder.take("features", np.float32, None, count)
    places = folder.take("places", np.int64, len(features), 5)
    if ((places[:, 0] < 0) | (places[:, 0] >= images)).any():
        raise ValueError("its samples lie on images out of range")
    labels = folder.numbers("labels", len(features), classes + 1)
    origins = folder.numbers("origins", len(features), SCRIBBLE + 1)
    covers = folder.take("covers", np.uint8, len(features), None)
    if covers.shape[1] > classes:
        raise ValueError("its labels cover classes out of range")
    return Labelled(features, labels, origins, places, covers)


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    """Read an array, checking its header against the bytes that are there before using it."""
    stream = io.BytesIO(_member(archive, name))
    np.lib.format.read_magic(stream)
    shape, fortran, stored = np.lib.format.read_array_header_1_0(stream)
    if fortran or stored.kind not in "fiu":
        raise ValueError(f"{name} has the wrong shape or type")
    array = np.frombuffer(stream.read(), stored, math.prod(shape)).reshape(shape)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} is not finite")
    return array.astype(stored.newbyteorder("="))


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size)  # unpacks no more than it claims
