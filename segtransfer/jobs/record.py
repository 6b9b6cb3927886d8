"""What an output records of its making, and so whether a job needs to run at all."""

import glob
import hashlib
import os
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._grid import whole
from segtransfer._types import Region
from segtransfer.io.images.image import Image
from segtransfer.io.images.opening import open_image
from segtransfer.jobs.folder import unfinished_folder
from segtransfer.tiles.source import TileSource


@dataclass(frozen=True)
class Summary:
    """What a job found.

    Attributes
    ----------
    mean_uncertainty
        None unless the source has that layer.
    objects
        The number in all frames; None unless instances or a table were asked for.
    ridges
        With a table of ridges: its ``unit``, and ``length``, ``mean_width``, ``branch_points`` and
        ``length_density`` over all objects.
    """

    foreground_fraction: float
    mean_uncertainty: float | None
    objects: int | None
    ridges: dict[str, Any] | None
    tiles_computed: int = 0
    tiles_reused: int = 0

    def recorded(self) -> dict[str, Any]:
        """Return the part that outputs record, which an interruption does not change."""
        return {key: value for key, value in asdict(self).items() if not key.startswith("tiles_")}


def provenance(source: TileSource, roi: Region) -> dict[str, Any]:
    """Return everything that decides a job's tiles."""
    return {
        **source.metadata,
        "class_names": list(source.class_names),
        "identity": source.identity,
        "input_stamp": _input_stamp(source.image),
        "roi": [[part.start, part.stop] for part in roi],
    }


def finished_summary(output: str | Path, source: TileSource) -> Summary | None:
    """Return the summary that a mask records, if it is this source's complete result."""
    output = Path(output).resolve()
    if not output.exists() or any(unfinished_folder(output).glob("published-*")):
        return None
    try:
        record: dict[str, Any] = open_image(output).stored.provenance or {}
        summary = Summary(**record["summary"])
    except (InputError, KeyError, TypeError):  # not a file of ours
        return None
    expected = provenance(source, whole(source.image.spatial_shape))
    is_same = all(record.get(key) == expected[key] for key in ("identity", "input_stamp", "roi"))
    return summary if is_same else None


def is_finished(output: str | Path, source: TileSource) -> bool:
    """Whether ``output`` is the complete mask of this model and this input, as it is now."""
    return finished_summary(output, source) is not None


def _input_stamp(image: Image) -> str:
    """Return a value that changes with the input, also where its fingerprint does not sample."""
    array = getattr(image.stored.array, "array", None)
    path = image.path or _backing_path(array)
    if path is not None:
        total = 0
        for name, file in _files(path):
            status = file.stat()
            entry = ascii((name, status.st_size, status.st_mtime_ns)).encode()
            total ^= int.from_bytes(hashlib.sha256(entry).digest()[:8])  # in any order
        return f"{total:016x}"
    if isinstance(array, np.ndarray):
        checksum = 0
        distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        for index in np.ndindex(distinct.shape[: max(array.ndim - 3, int(array.ndim > 2))]):
            checksum = zlib.crc32(np.ascontiguousarray(distinct[index]).data, checksum)
        return f"{checksum:08x}"
    return str(getattr(array, "name", ""))  # dask names an array after how it was made


def _backing_path(array: Any) -> Path | None:
    """Return the file of a memory map, or the folder of a local zarr array."""
    if isinstance(array, np.memmap) and array.filename:
        return Path(array.filename)
    root = getattr(getattr(array, "store", None), "root", None)
    return root / array.path if isinstance(root, Path) else None


def _is_litter(name: str) -> bool:
    """Whether a file manager may have left a file, just by showing the folder."""
    return name.startswith("._") or name.lower() in (".ds_store", "thumbs.db", "desktop.ini")


def _files(path: Path) -> Iterator[tuple[str, Path]]:
    if path.is_file():
        yield "", path
    elif path.is_dir():
        for folder, _, names in os.walk(path):
            files = (Path(folder, name) for name in names if not _is_litter(name))
            yield from ((f.relative_to(path).as_posix(), f) for f in files)
    else:
        fixed = next(parent for parent in path.parents if parent.is_dir())
        for match in glob.iglob(str(path.relative_to(fixed)), root_dir=fixed):  # noqa: PTH207
            yield match, fixed / match
