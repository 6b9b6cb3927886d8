"""The model file: a zip of JSON and ``.npy``, described in ``docs/model-format.md``."""

import hashlib
import io
import json
import math
import os
import zipfile
from dataclasses import asdict, replace
from importlib.resources import as_file, files
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from segtransfer import __version__
from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.features.extractor import Extractor
from segtransfer.io.atomic import atomic_path
from segtransfer.io.faults import reading
from segtransfer.model.contents import Contents
from segtransfer.model.network_stage import architecture_for, network_recipe
from segtransfer.predictors.classifier.classifier import Classifier
from segtransfer.predictors.classifier.fitting import Settings
from segtransfer.predictors.classifier.projection import Projection
from segtransfer.predictors.network.extractor import NetworkFeatures
from segtransfer.preprocess.calibration import Calibration
from segtransfer.recipes.fields import fill
from segtransfer.recipes.recipe import Network, Recipe, load_recipe
from segtransfer.samples.domain import SCRIBBLE, Domain, KnownImage, Labelled
from segtransfer.svm.expansion import KernelExpansion

FORMAT = "segtransfer-model"
FORMAT_VERSION = 2
NETWORK_VERSION = 1
BUILT_IN_MODELS = ("retina", "retina-1")
MOST_BYTES = 512 * 2**20
_MOST_HEADER_BYTES = 16 * 2**20
_HEADER = "model.json"


def write_model(model: Contents, path: str | os.PathLike[str]) -> None:
    """Write a model; the same model gives the same bytes."""
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "stored_id": model.stored_id,
        "recipe": model.recipe.to_dict(),
        "classes": model.class_names,
        "settings": asdict(model.settings),
        "credits": model.credits,
        **_stage_header(model),
        "learnt": None,
    }
    arrays = _stage_arrays(model, "")
    if model.learnt is not None:
        own = {
            "version": NETWORK_VERSION,
            "in_use": model.uses_network,
            "classes": model.learnt.class_names,
        }
        header["learnt"] = (
            own | {"network": asdict(model.learnt.recipe.network)} | _stage_header(model.learnt)
        )
        arrays |= _stage_arrays(model.learnt, "learnt/")
    if sum(array.nbytes for array in arrays.values()) > 0.95 * MOST_BYTES:
        raise InputError(f"The model is over {MOST_BYTES >> 20} MiB. Adapt from fewer references.")
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder, but a model is one file. Give a file name.")
    with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        members = {_HEADER: json.dumps(header, indent=1).encode()}
        for name, array in arrays.items():
            np.save(buffer := io.BytesIO(), np.ascontiguousarray(array), allow_pickle=False)
            members[f"{name}.npy"] = buffer.getvalue()
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


def _stage_header(stage: Contents) -> dict[str, Any]:
    classifier = stage.classifier
    return {
        "machine": {
            "sigma": classifier.expansion.sigma,
            "threshold": classifier.threshold,
            "sharing": classifier.sharing,
            "resemblance": classifier.resemblance,
        },
        "domains": [
            {"name": d.name, "images": list(map(asdict, d.images)), "look": asdict(d.calibration)}
            for d in stage.domains
        ],
    }


def _stage_arrays(stage: Contents, prefix: str) -> dict[str, Array]:
    folders = {"machine": stage.classifier.arrays(), "extractor": stage.extractor.arrays()}
    for number, domain in enumerate(stage.domains):
        samples = {"unlabelled": domain.unlabelled, "drift": domain.drift}
        folders[f"domains/{number}"] = vars(domain.labelled) | samples
    return {
        f"{prefix}{folder}/{name}": array
        for folder, arrays in folders.items()
        for name, array in sorted(arrays.items())
    }


def read_model(path: str | os.PathLike[str]) -> Contents:
    """Read a model file of any released format, or a built-in model."""
    if path in BUILT_IN_MODELS and not Path(path).is_file():
        with as_file(files(__package__) / "built_in" / f"{path}.model") as packaged:
            return read_model(packaged)
    with reading(Path(path), "a segtransfer model"), zipfile.ZipFile(path) as archive:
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
        return _read_model(archive, header)


def is_model_file(path: str | os.PathLike[str]) -> bool:
    """Tell a model, even a damaged one, from an image."""
    if not Path(path).is_file():
        return path in BUILT_IN_MODELS
    with reading(Path(path), "a file"), Path(path).open("rb") as file:
        return _HEADER.encode() in file.read(64) or Path(path).suffix == ".model"


def _read_model(archive: zipfile.ZipFile, header: dict[str, Any]) -> Contents:
    is_first_format = header["format_version"] == 1
    recipe = load_recipe(_recipe_of_format_1(header) if is_first_format else header["recipe"])
    classes = tuple(str(name) for name in header["classes"])
    extractor = recipe.specification.load(_arrays_in(archive, "extractor"))
    stage = _read_stage(archive, "", header, recipe, classes, extractor)
    stored_id = (
        _id_of_format_1(header, stage.classifier) if is_first_format else header["stored_id"]
    )
    learnt = None if is_first_format else header["learnt"]
    return replace(
        stage,
        settings=fill(Settings, header["settings"], "settings"),
        credits=tuple({str(k): str(v) for k, v in one.items()} for one in header["credits"]),
        stored_id=str(stored_id) if stored_id else None,
        learnt=_read_learnt(archive, learnt, recipe) if learnt else None,
        uses_network=bool(learnt and learnt["in_use"] and len(learnt["classes"]) == len(classes)),
    )


def _read_learnt(archive: zipfile.ZipFile, header: dict[str, Any], recipe: Recipe) -> Contents:
    if header["version"] != NETWORK_VERSION:
        raise InputError(
            f"{archive.filename} has a network of version {header['version']!r:.20}, but this "
            f"segtransfer has version {NETWORK_VERSION}. Upgrade segtransfer."
        )
    recipe = network_recipe(replace(recipe, network=fill(Network, header["network"], "network")))
    classes = tuple(str(name) for name in header["classes"])
    weights = _arrays_in(archive, "learnt/extractor")
    network = NetworkFeatures(architecture_for(recipe, len(classes)), weights)
    stage = _read_stage(archive, "learnt/", header, recipe, classes, network)
    if len(stage.domains) < 2 or stage.classifier.projection.matrix.shape[1] != network.count:
        raise ValueError("its network's domains or machine are incomplete")
    return replace(stage, classifier=replace(stage.classifier, on_network=True))


def _read_stage(
    archive: zipfile.ZipFile,
    prefix: str,
    header: dict[str, Any],
    recipe: Recipe,
    classes: tuple[str, ...],
    extractor: Extractor,
) -> Contents:
    count, fitted = extractor.count, header["machine"]
    domains = [
        _read_domain(archive, f"{prefix}domains/{number}", entry, count, len(classes))
        for number, entry in enumerate(header["domains"])
    ]
    matrix = _array(archive, f"{prefix}machine/matrix", np.float32, (count, None))
    vectors = _array(archive, f"{prefix}machine/vectors", np.float32, (None, matrix.shape[1]))
    sigma, shares = float(fitted["sigma"]), [fitted[key] for key in ("sharing", "resemblance")]
    threshold = float(fitted["threshold"])
    if not (0 < len(classes) < 255 and 0 < threshold < 1 and 1e-12 < sigma < 1e12 and matrix.size):
        raise ValueError("its classes, its threshold or its kernel are out of range")
    if any(len(values) != len(domains) - 1 for values in shares):
        raise ValueError("its domains do not match its machine")
    classifier = Classifier(
        Projection(matrix, _array(archive, f"{prefix}machine/shift", np.float32, matrix.shape[1:])),
        KernelExpansion(
            vectors,
            _array(archive, f"{prefix}machine/weights", np.float64, (len(vectors), len(classes))),
            _array(archive, f"{prefix}machine/biases", np.float64, (len(classes),)),
            sigma,
        ),
        threshold,
        tuple(map(float, shares[0])),
        tuple(map(float, shares[1])),
    )
    return Contents(recipe, classes, tuple(domains), Settings(), (), extractor, classifier)


def _recipe_of_format_1(header: dict[str, Any]) -> dict[str, Any]:
    """It had one normalisation and no network, so it learns as the built-in recipe of its kind."""
    table = header["recipe"] | {"normalisation": 1}
    like = load_recipe("ridges" if load_recipe(table).is_ridges else "mitochondria")
    return table | {"network": asdict(like.network)}


def _id_of_format_1(header: dict[str, Any], classifier: Classifier) -> str:
    """Return the id that outputs of such a model record, so that they still count as finished."""

    def with_tuples(table: dict[str, Any]) -> dict[str, Any]:
        return {key: tuple(value) if type(value) is list else value for key, value in table.items()}

    sections = ("samples", "cleanup")
    recipe = header["recipe"] | {key: with_tuples(header["recipe"][key]) for key in sections}
    look = (f"{key}={value!r}" for key, value in with_tuples(header["domains"][0]["look"]).items())
    text = f"({recipe!r}, Look({', '.join(look)}), {classifier.expansion.sigma!r})"
    numbers = b"".join(array.tobytes() for array in classifier.arrays().values())
    return hashlib.sha256(text.encode() + numbers).hexdigest()[:16]


def _read_domain(
    archive: zipfile.ZipFile, folder: str, entry: dict[str, Any], count: int, class_count: int
) -> Domain:
    features = _array(archive, f"{folder}/features", np.float32, (None, count))
    labels, origins, places = (
        _array(archive, f"{folder}/{name}", np.int64, (len(features), *width))
        for name, width in (("labels", ()), ("origins", ()), ("places", (5,)))
    )
    images = tuple(fill(KnownImage, image, "an image") for image in entry["images"])
    unlabelled, drift = (
        _array(archive, f"{folder}/{name}", np.float32, (None, count))
        for name in ("unlabelled", "drift")
    )
    highest = [(labels, class_count), (origins, SCRIBBLE), (places[:, 0], len(images) - 1)]
    if not len(unlabelled) or any(((a < 0) | (a > top)).any() for a, top in highest):
        raise ValueError(f"{folder} holds values out of range")
    labelled = Labelled(features, labels, origins, places)
    return Domain(
        str(entry["name"]),
        images,
        fill(Calibration, entry["look"], "look"),
        labelled,
        unlabelled,
        drift,
    )


def _arrays_in(archive: zipfile.ZipFile, folder: str) -> dict[str, Array]:
    """Read all float32 arrays of a folder. Whoever uses them checks their shapes."""
    names = (PurePosixPath(name) for name in archive.namelist())
    return {
        name.stem: _array(archive, f"{folder}/{name.stem}", np.float32, None)
        for name in names
        if str(name.parent) == folder
    }


def _array(
    archive: zipfile.ZipFile, name: str, dtype: type, shape: tuple[int | None, ...] | None
) -> Array:
    """Read an array, checking its header against the bytes that are there before using it."""
    stream = io.BytesIO(_member(archive, f"{name}.npy"))
    np.lib.format.read_magic(stream)
    found, fortran, stored = np.lib.format.read_array_header_1_0(stream)
    shape = found if shape is None else shape
    fits = len(found) == len(shape) and all(
        wanted in (None, length) for wanted, length in zip(shape, found, strict=True)
    )
    if not fits or fortran or stored.newbyteorder("=") != dtype:
        raise ValueError(f"{name} has the wrong shape or type")
    array: Array = (
        np.frombuffer(stream.read(), stored, math.prod(found)).reshape(found).astype(dtype)
    )
    if not np.isfinite(array).all():
        raise ValueError(f"{name} is not finite")
    return array


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size)  # unpacks no more than it claims
