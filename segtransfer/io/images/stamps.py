"""Stamps: short texts that change whenever a file or an array does, wherever the change is."""

import glob
import hashlib
import math
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

_MOST_CHECKSUMMED_BYTES = 2**30


def files_stamp(paths: Iterable[Path]) -> str:
    """Stamp files, folders and globs by the names, sizes and modification times of their files."""
    entries = (
        (name, (status := file.stat()).st_size, status.st_mtime_ns)
        for number, path in enumerate(paths)
        for name, file in _files(path, prefix=f"{number}:" if number else "")
    )
    return _stamp_in_any_order(entries)


def array_stamp(array: Any) -> str | None:
    """Stamp a caller's array, or return None if a change to it could not be noticed."""
    if (path := backing_path(array)) is not None:
        # Views of one file differ in where they start and how they step.
        view = (array.ctypes.data, array.strides) if _is_view_of_map(array) else ""
        return f"{files_stamp([path])}{view}"
    if hasattr(array, "dask"):
        return str(array.name)  # dask names an array after how it was made
    if listing := _remote_listing(array):
        return _stamp_in_any_order(listing.items())
    if isinstance(array, np.ndarray):  # what is only repeated by broadcasting is read once
        return _checksum(array[tuple(slice(None if step else 1) for step in array.strides)])
    dtype = np.dtype(getattr(array.dtype, "numpy_dtype", array.dtype))
    size = math.prod(array.shape) * dtype.itemsize
    return _checksum(array) if size <= _MOST_CHECKSUMMED_BYTES else None


def backing_path(array: Any) -> Path | None:
    """Return the file of a memory map, or the folder of a local zarr array."""
    if isinstance(array, np.memmap) and array.filename and array.mode != "c":
        return Path(array.filename)
    root = getattr(getattr(array, "store", None), "root", None)
    return root / array.path if isinstance(root, Path) else None


def _is_view_of_map(array: Any) -> bool:
    base, layout = getattr(array, "base", None), attrgetter("shape", "strides")
    return isinstance(base, np.memmap) and layout(base) != layout(array)


def _remote_listing(array: Any) -> dict[str, Any]:
    """Return each stored chunk's size and version, for a zarr array behind fsspec."""
    store: Any = getattr(array, "store", None)
    if not hasattr(store, "fs"):
        return {}
    import fsspec

    file_system = getattr(store.fs, "sync_fs", None) or fsspec.filesystem(
        np.ravel(store.fs.protocol)[0], **{**store.fs.storage_options, "asynchronous": False}
    )
    files = file_system.find(f"{store.path}/{array.path}", detail=True)
    # A plain web server lists names alone, or nothing.
    has_versions = all(details.keys() - {"name", "size", "type"} for details in files.values())
    return files if has_versions else {}


def _checksum(array: Any) -> str:
    checksum, whole = 0, tuple(slice(0, length) for length in array.shape)
    leading = max(len(whole) - 3, int(len(whole) > 2))
    step = (getattr(array, "chunks", None) or (1,))[0] if leading == 1 else 1
    for index in np.ndindex(*(-(-length // step) for length in array.shape[:leading])):
        part = (*(slice(at * step, (at + 1) * step) for at in index), *whole[leading:])
        checksum = zlib.crc32(np.ascontiguousarray(array[part]).data, checksum)
    return f"{checksum:08x}"


def _stamp_in_any_order(entries: Iterable[object]) -> str:
    total = 0
    for entry in entries:
        total ^= int.from_bytes(hashlib.sha256(ascii(entry).encode()).digest()[:8])
    return f"{total:016x}"


def _is_litter(name: str) -> bool:
    """Whether a file manager may have left a file, just by showing the folder."""
    return name.startswith("._") or name.lower() in (".ds_store", "thumbs.db", "desktop.ini")


def _files(path: Path, prefix: str) -> Iterator[tuple[str, Path | os.DirEntry[str]]]:
    if path.is_file():
        yield prefix, path
    elif path.is_dir():
        yield from _files_under(path, prefix)
    else:
        fixed = next(parent for parent in path.parents if parent.is_dir())
        for match in glob.iglob(str(path.relative_to(fixed)), root_dir=fixed):  # noqa: PTH207
            yield prefix + match, fixed / match


def _files_under(folder: os.PathLike[str], prefix: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Walk with ``os.scandir``, since making a Path for each of millions of chunks is slow."""
    with suppress(PermissionError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _files_under(entry, f"{prefix}{entry.name}/")
            elif not (entry.is_dir() or _is_litter(entry.name)):
                yield prefix + entry.name, entry
