"""The one record of each image of a batch, from which its tables and its report are derived."""

import hashlib
import json
import logging
import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import PathLike, Region
from segtransfer.io.atomic import atomic_path
from segtransfer.io.images.geometry import Geometry
from segtransfer.io.images.opening import open_image
from segtransfer.io.images.stamps import files_stamp
from segtransfer.jobs.staging import Output
from segtransfer.measuring.kinds import WHY_EMPTY, reasons_text
from segtransfer.model.file import BUILT_IN_IDS
from segtransfer.tiles.source import Parting
from segtransfer.tiles.workers import map_bounded

logger = logging.getLogger(__name__)

HIDDEN = ".segtransfer"
OVERVIEW = ".overview"  # hidden, and so never taken for an image's record
GIVEN = "masks"  # in place of a model's id: the masks were made elsewhere
COPIED = "copied"  # in place of a hash: an earlier release's file, in a folder that lost its times
CORRECTABLE = ("mask", "instances", "table")
OF_MASK: tuple[str, ...] = ("foreground_fraction", "mean_uncertainty", "objects")
OF_FIT: tuple[str, ...] = ("model_mismatch", "model_suits")
# Nobody has checked these on the user's tissue. The built-in retina refuses what it cannot measure.
UNTRIED_MODELS = ("mitochondria", "mitochondria-small", "myelin")
_NO_RESULTS = (*OF_FIT, "mean_uncertainty", "unit", "dimensions", "sheath")
_WITHHELD = (
    "The built-in model does not suit this image. Look at its mask in report.html, and adapt the "
    "model with clicks on it."
)
_MOST_REGIONS = 20  # that get columns of their own
_MOST_HASHED_BYTES = 2**28  # of an input; a larger one is known by its size and time
_SILENT_WAIT_SECONDS = 30  # for another batch that works on the same image
_Stored = TypeVar("_Stored")


@dataclass
class Settings:
    """How an image's results were made.

    Attributes
    ----------
    threshold
        The one that was applied, which for an adapted model is the image's own.
    choices, objects, opening
        The ``ModelOptions``, ``ObjectOptions`` and ``Opening`` that were given.
    estimates_min_size
        Whether the minimum size is the model's own, in voxels of the size that it estimated. That
        is one rule for all images, although its number differs between them.
    within
        The file of its regions, or True for regions in an array.
    numbered, has_image
        Of a given mask: whether it numbers its objects, and whether it came with its image.
    """

    version: str = ""
    model: str = ""
    recipe: str = ""
    classes: list[str] = field(default_factory=list)
    ridges: bool = False
    threshold: float | None = None
    adapted: bool = False
    choices: dict[str, Any] = field(default_factory=dict)
    objects: dict[str, Any] = field(default_factory=dict)
    estimates_min_size: bool = False
    parting: Parting = "shape"
    opening: dict[str, Any] = field(default_factory=dict)
    within: str | bool = False
    numbered: bool = False
    has_image: bool = True

    @property
    def are_given(self) -> bool:
        """Whether another program or a person made the mask."""
        return self.model == GIVEN

    @property
    def options(self) -> dict[str, Any]:
        """Every option that changes numbers, by its keyword."""
        options: dict[str, Any] = {"adapt": True} if self.adapted else {"threshold": self.threshold}
        options |= self.choices | {"channel": self.opening.get("channel")}
        options |= {"within": bool(self.within) or None} | self.objects
        options |= {"min_size": "estimated"} if self.estimates_min_size else {}
        return {name: value for name, value in options.items() if value is not None}


@dataclass
class ResultFile:
    """A file that a batch wrote, or a given mask that it read.

    Attributes
    ----------
    made_with
        A digest of the input and the settings.
    written, content
        The hash of what the batch wrote, and of what the file holds.
    stamp
        The size and time at which ``content`` was hashed.
    """

    made_with: str = ""
    written: str = ""
    content: str = ""
    stamp: str = ""


@dataclass
class Record:
    """One image of a batch.

    Attributes
    ----------
    name, image, input_hash
        What its outputs' names start with, its path, and the hash of that file unless it is large.
    given
        The files of a mask that was made elsewhere, by their paths.
    sample
        The user's columns, such as animal and group.
    shape, in_view
        Its (t, z, y, x) lengths, and for each frame the number of voxels that show anything.
    framing
        As in the job's ``Summary``.
    voxel_sizes, has_pixel_size
        By axis: in nanometres if it has a pixel size, and else relative to each other.
    outputs, files
        The names of its current outputs by their kind, and all that was written, by name.
    measured
        The hashes of the mask, the instances and the table to which the numbers belong.
    corrected, deleted
        The file whose objects the user changed, and the frame and id of each row that they deleted.
    summary, totals, fractions
        Its ``Summary``, the totals of its table, and each class's share of the measured voxels.
    thumbnail, slices, in_slabs
        For the report. The last is the share of the mask in objects that span half of the image.
    """

    name: str
    image: str
    status: Literal["done", "skipped", "failed"]
    error: str = ""
    input_hash: str = ""
    given: dict[str, ResultFile] = field(default_factory=dict)
    sample: dict[str, str] = field(default_factory=dict)
    settings: Settings = field(default_factory=Settings)
    shape: list[int] = field(default_factory=list)
    voxel_sizes: dict[str, float] = field(default_factory=dict)
    has_pixel_size: bool = False
    in_view: list[float] | None = None
    framing: list[Any] = field(default_factory=list)
    outputs: dict[str, str] = field(default_factory=dict)
    files: dict[str, ResultFile] = field(default_factory=dict)
    measured: dict[str, str] = field(default_factory=dict)
    corrected: str = ""
    deleted: list[tuple[int, int]] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)
    totals: dict[str, Any] = field(default_factory=dict)
    fractions: list[float] = field(default_factory=list)
    thumbnail: bytes = field(default=b"", repr=False)
    slices: list[int] = field(default_factory=list)
    in_slabs: float = 0

    def without_thumbnail(self) -> "Record":
        """Return a copy to keep in a list, where thousands of thumbnails would fill the memory."""
        return replace(self, thumbnail=b"")

    @property
    def has_failed(self) -> bool:
        return self.status == "failed"

    @property
    def mask(self) -> str:
        return self.outputs.get("mask", "")

    @property
    def geometry(self) -> Geometry:
        return Geometry(self.voxel_sizes, self.has_pixel_size)

    @property
    def pixel_nm(self) -> dict[str, float]:
        """The voxel's size by axis; empty if the image has no pixel size."""
        return self.voxel_sizes if self.has_pixel_size else {}

    @property
    def spacing(self) -> str:
        """Its pixel size as ``--spacing`` takes it, or nothing."""
        return spacing_text(self.geometry) if self.pixel_nm else ""

    @property
    def share_in_view(self) -> float:
        """The share of the measured voxels that are neither a camera's rim nor blank."""
        if self.settings.within or not self.in_view:
            return 1.0
        return sum(self.in_view) / math.prod(self.shape)

    @property
    def measured_volume(self) -> float:
        """Without a table, only the number of voxels is known."""
        return self.totals.get("measured_volume") or math.prod(self.shape) * self.share_in_view

    @property
    def values(self) -> dict[str, Any]:
        """Its measures, flat. Those of a class or a region end in its name or number."""
        if self.has_failed:
            return {}
        summary = self.summary
        values = {key: summary.get(key) for key in OF_MASK} | (summary.get("ridges") or {})
        values |= {key: summary[key] for key in ("specks", *OF_FIT) if summary.get(key) is not None}
        for ending, group in self._groups().items():
            values |= {key + ending: one for key, one in group.items() if not isinstance(one, dict)}
        notes = {"corrected": self.corrected, WHY_EMPTY: reasons_text(self.reasons)}
        return values | {key: text for key, text in notes.items() if text}

    @property
    def is_withheld(self) -> bool:
        """Whether the tables of all images leave out its numbers, which would spoil any mean."""
        is_untried = BUILT_IN_IDS.get(self.settings.model) in UNTRIED_MODELS
        return is_untried and self.summary.get("model_suits") is False and not self.corrected

    @property
    def published_values(self) -> dict[str, Any]:
        """Its ``values`` as the summary has them."""
        if self.has_failed or not self.is_withheld:
            return self.values
        kept = {key: one if key in _NO_RESULTS else None for key, one in self.values.items()}
        return kept | {WHY_EMPTY: _WITHHELD}

    @property
    def reasons(self) -> dict[str, str]:
        """Why each of its ``values`` that is None is so."""
        groups = self._groups().items()
        return {
            k + end: why for end, group in groups for k, why in group.get(WHY_EMPTY, {}).items()
        }

    def _groups(self) -> dict[str, dict[str, Any]]:
        """Return the totals of the image, its classes and its regions, by their columns' ending."""
        groups = {"": self.totals or self._totals_of_mask()}
        if len(classes := groups[""].get("classes", {})) > 1:
            groups |= {f"_{name}": group for name, group in classes.items()}
        if 1 < len(regions := groups[""].get("regions", {})) <= _MOST_REGIONS:
            groups |= {f"_region_{name}": group for name, group in regions.items()}
        return groups

    def _totals_of_mask(self) -> dict[str, Any]:
        def totals(fraction: float) -> dict[str, Any]:
            keys = ("volume_fraction", "density") if self.settings.ridges else ("volume_fraction",)
            return dict.fromkeys(keys, fraction / self.share_in_view)

        classes = dict(zip(self.settings.classes, map(totals, self.fractions), strict=False))
        return totals(sum(self.fractions)) | {"classes": classes}


@dataclass
class Overview:
    """What a batch remembers of the files that it derives from all the records.

    Attributes
    ----------
    names, columns
        The images in their order, and the columns of the summary that are not the user's.
    summary_hash, objects_hash
        Of the two tables as they were written.
    shown, joined, sources
        Digests of the records that the summary shows, of the tables that were joined, and of those
        with the user's columns.
    """

    names: list[str]
    columns: list[str] = field(default_factory=list)
    summary_hash: str = ""
    objects_hash: str = ""
    shown: str = ""
    joined: str = ""
    sources: str = ""


class BatchFolder:
    """A batch's folder, with the records in its hidden part. Batches that share it take turns.

    In a folder that cannot be written, changed records are only kept in memory.
    """

    def __init__(self, path: Path, work_dir: PathLike | None = None) -> None:
        self.path, self.work_dir = path, work_dir
        self.is_read_only = path.is_dir() and not os.access(path, os.W_OK)
        self._unsaved: dict[str, str] = {}

    def names(self) -> list[str]:
        """Return the images that have a record, in any format."""
        stored = {path.stem for path in (self.path / HIDDEN).glob("*.json")}
        return sorted(name for name in {*stored, *self._unsaved} if not name.startswith("."))

    def model_copy(self, model_id: str) -> Path:
        """Return where a model is kept, whose scores tell an audit where to look."""
        return self.path / HIDDEN / f"{model_id}.model"

    def place_of(self, name: str) -> Path:
        return self.path / HIDDEN / f"{name}.json"

    def read(self, name: str, kind: type[_Stored]) -> _Stored | None:
        """Return what is stored under a name, unless it is missing, damaged or of another kind."""
        with suppress(OSError, ValueError):
            text = self._unsaved.get(name) or self.place_of(name).read_bytes()
            return msgspec.convert(json.loads(text), kind)
        return None

    def write(self, name: str, value: object) -> None:
        """Store a value, if it has changed. The caller holds the name's lock."""
        plain = msgspec.to_builtins(value, enc_hook=lambda number: number.tolist())  # NumPy's
        text, path = json.dumps(plain), self.place_of(name)
        if self.is_read_only:
            self._unsaved[name] = text
        elif not path.is_file() or path.read_bytes() != text.encode():
            with atomic_path(path, is_locked=True) as temporary:
                temporary.write_text(text, encoding="ascii")

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Keep other batches from a record and its files. This waits for as long as they work."""
        output = Output(self.place_of(name), self.work_dir)
        with ExitStack() as stack:
            try:
                if not self.is_read_only:
                    stack.enter_context(output.locked(_SILENT_WAIT_SECONDS))
            except InputError:
                note = "Waiting for another batch in this folder. If none is running, delete %s."
                logger.warning(note, output.folder, extra={"at_once": True})
                stack.enter_context(output.locked(math.inf))
            except OSError as error:
                raise InputError(f"Cannot write in {self.path}: {error.strerror}.") from error
            yield

    def note_written(self, record: Record, kind: str, name: str, made_with: str) -> None:
        """Take a file for the current output of its kind, as the batch wrote it."""
        record.outputs[kind], record.files[name] = name, ResultFile(made_with)
        record.files[name].written = self.content(record, kind, name)

    def content(self, record: Record, kind: str, name: str) -> str:
        """Return the hash of a file. It is read only if its size or time has changed."""
        path, file = self.path / name, record.files.setdefault(name, ResultFile())
        if (stamp := files_stamp([path])) != file.stamp:
            file.stamp = file.content = stamp
            with suppress(InputError):  # a damaged file is refused where it is measured
                if kind in ("mask", "instances"):
                    file.content = _objects_hash(path)
                elif kind in ("table", "outlines"):
                    file.content = file_hash(path)
        return file.content

    def contents(self, record: Record) -> dict[str, str]:
        """Return the hashes of an image's mask, instances and table. A missing one is empty."""
        names = {kind: record.outputs[kind] for kind in CORRECTABLE if kind in record.outputs}
        return {
            kind: self.content(record, kind, name) if (self.path / name).exists() else ""
            for kind, name in names.items()
        }

    def is_edited(self, record: Record, kind: str, name: str | None = None) -> bool:
        """Whether a file, by default the current one of its kind, is not as the batch wrote it."""
        name = name or record.outputs.get(kind)
        if name is None or not (self.path / name).exists():
            return False
        return self.content(record, kind, name) != record.files[name].written


def spacing_text(geometry: Geometry) -> str:
    sizes = ",".join(f"{geometry.sizes[axis]:.9g}" for axis in "zyx" if axis in geometry.sizes)
    return sizes + ("nm" if geometry.physical else "px")


def file_hash(path: Path) -> str:
    """Return the hash of a file's bytes, or nothing if there is no such file."""
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return ""


def input_hash(path: PathLike) -> str:
    """Return the hash of an input file, or nothing if it is a folder, far away or large."""
    is_small = Path(path).is_file() and Path(path).stat().st_size <= _MOST_HASHED_BYTES
    return file_hash(Path(path)) if is_small else ""


def given_file(path: Path) -> ResultFile:
    """Note a given mask's file as it is now."""
    stamp = files_stamp([path])
    return ResultFile(content=input_hash(path) or stamp, stamp=stamp)


def _objects_hash(path: Path) -> str:
    """Sum a hash of each labelled voxel, so that format, type and chunks do not count."""
    image = open_image(path, spacing="1px")
    shape = (image.frames, *image.spatial_shape)

    def sum_of(place: tuple[int, Region]) -> int:
        frame, region = place
        if image.is_unstored(region, frame):
            return 0
        values = image.read(region, frame)[0]
        voxels = np.nonzero(values)
        along = (at + part.start for at, part in zip(voxels, region, strict=True))
        hashes = _mixed(np.ravel_multi_index((frame, *along), shape).astype(np.uint64))
        return int(_mixed(hashes + values[voxels].astype(np.uint64)).sum())

    return f"{sum(map_bounded(sum_of, image.regions(2**22))) % 2**64:016x}"


def _mixed(numbers: Any) -> Any:
    """The finaliser of SplitMix64, in which every bit of a number changes half of the result's."""
    numbers = (numbers ^ numbers >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ numbers >> 27) * np.uint64(0x94D049BB133111EB)
    return numbers ^ numbers >> 31
