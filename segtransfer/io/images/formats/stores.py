"""Zarr, N5 and Neuroglancer's precomputed format, on disk or behind a URL."""

import hashlib
import re
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tensorstore

from segtransfer._errors import InputError
from segtransfer._types import Array, Region
from segtransfer.io.address import CHUNK_CACHE_BYTES, Address, shared_context
from segtransfer.io.faults import check_decodable
from segtransfer.io.images.formats.attributes import (
    ZARR_DOCUMENTS,
    described,
    is_zarr_array,
    level_paths,
    n5_geometry,
    pyramid,
    zarr_attributes,
)
from segtransfer.io.images.geometry import grid_geometry
from segtransfer.io.images.lazy import ChunkFiles, LazyArray
from segtransfer.io.images.names import natural_key
from segtransfer.io.images.pieces import PiecewiseArray
from segtransfer.io.images.registry import format_suffix, is_store, is_zarr
from segtransfer.io.images.stored import Series, Stored, known_axes, pick_series

_METADATA = (*ZARR_DOCUMENTS, "attributes.json", "info")
_MOST_LEVELS = 16
_DEEPEST_GROUP = 8
_MOST_BYTES_AHEAD = 2**27
_of_thread = threading.local()


def read(path: Path, series: Series) -> Stored:
    """Find the images in a store on disk, and pick one."""
    if format_suffix(path) == ".zarr" and not is_store(path):
        raise InputError(
            f"{path} has no Zarr metadata, so it is unfinished or only partly copied. "
            "Finish the run that writes it, or copy it again."
        )
    found = list(_images_in(path, path))
    index = pick_series(path, [(name, stored.array.shape) for name, stored in found], series)
    return found[index][1]


def read_address(address: Address, series: Series) -> Stored:
    """Open the image at a URL. A server need not list its folders, so none are searched."""
    address = address if series is None else address / str(series).strip("/")
    found, stamp = address.documents(*_METADATA)
    if "bioformats2raw.layout" in str(zarr_attributes(found)):
        return read_address(address, "0")
    with address.fetching():
        stored = _image_at(address, found)
    if stored is None:
        raise InputError(
            f"There is no OME-Zarr, N5 or Neuroglancer volume at {address}. Give the full address "
            "of the image's own folder. A single file, such as a TIFF, must be downloaded first."
        )
    return replace(stored, address=str(address), stamp=hashlib.sha256(stamp.encode()).hexdigest())


def _images_in(root: Path, folder: Path) -> Iterator[tuple[str, Stored]]:
    inner, address = folder.relative_to(root), Address.of(folder)
    if stored := _image_at(address, address.documents(*_METADATA)[0]):
        if stored.array.ndim >= 2:
            yield inner.as_posix() if inner.parts else "0", stored
    elif len(inner.parts) < _DEEPEST_GROUP:
        is_member = is_zarr if is_zarr(folder) else Path.is_dir  # N5's groups need no metadata
        for child in sorted(filter(is_member, folder.iterdir()), key=natural_key):
            yield from _images_in(root, child)


def _image_at(address: Address, found: Mapping[str, Any]) -> Stored | None:
    if found.keys() & ZARR_DOCUMENTS:
        return _zarr(address, found)
    if "info" in found:
        return _precomputed(address, found["info"])
    return _n5(address, found.get("attributes.json", {}))


def _attributes_at(address: Address) -> Any:
    return zarr_attributes(address.documents("zarr.json", ".zattrs")[0])


def _zarr(address: Address, found: Mapping[str, Any]) -> Stored | None:
    spec, attributes = (
        {"driver": "zarr3" if "zarr.json" in found else "zarr"},
        zarr_attributes(found),
    )
    if level_paths(attributes):
        return _zarr_pyramid(address, spec, attributes, 0)
    if not is_zarr_array(found):
        return None
    group, own = address.parent, address.name
    for _ in range(3):  # a pyramid's level has its axes and voxel size in a group above
        with suppress(InputError):
            if own in (paths := level_paths(above := _attributes_at(group))):
                return _zarr_pyramid(group, spec, above, paths.index(own))
        group, own = group.parent, f"{group.name}/{own}"
    names = found.get("zarr.json", {}).get("dimension_names")
    return described(_opened([(address, spec)])[0], attributes, names)


def _zarr_pyramid(address: Address, spec: dict[str, Any], attributes: Any, first: int) -> Stored:
    places = [address / path for path in level_paths(attributes)[first:]]
    levels = _opened([(place, spec) for place in places])
    return pyramid(attributes, levels, _attributes_at(places[0]), first)


def _n5(address: Address, attributes: dict[str, Any]) -> Stored | None:
    """A group of arrays s0, s1 and so on is a pyramid. N5 lists the fastest axis first."""
    places, above = [address], {}
    if "dimensions" not in attributes:
        names = [f"s{number}/attributes.json" for number in range(_MOST_LEVELS)]
        found = address.documents(*names)[0]
        if names[0] not in found:
            return None
        places = [address / name.partition("/")[0] for name in found]
        above, attributes = attributes, found[names[0]]
    elif re.fullmatch(r"s\d+", address.name):
        with suppress(InputError):
            above = address.parent.documents("attributes.json")[0].get("attributes.json", {})
    levels = _opened([(place, {"driver": "n5"}) for place in places])
    about, count = above | attributes, levels[0].ndim
    axes = known_axes(about.get("transform", {}).get("axes") or about.get("axes", [])[::-1])
    axes = axes if len(axes) == count else "?" * count
    return Stored(levels[0], axes, n5_geometry(about, axes), coarser=tuple(levels[1:]))


def _precomputed(address: Address, info: dict[str, Any]) -> Stored:
    specs = [
        {"driver": "neuroglancer_precomputed", "scale_index": number}
        for number in range(len(info["scales"]))
    ]
    levels, finest = _opened([(address, spec) for spec in specs]), info["scales"][0]
    origin = dict(zip("xyz", finest.get("voxel_offset", (0, 0, 0)), strict=True))
    return Stored(
        levels[0],
        "czyx"[-levels[0].ndim :],
        grid_geometry("xyz", finest["resolution"], "nm").placed(origin),
        colour=info["num_channels"] == 3 and info["data_type"] == "uint8",
        coarser=tuple(levels[1:]),
        has_mean_levels=info.get("type") == "image",
    )


def _opened(places: list[tuple[Address, dict[str, Any]]]) -> list[LazyArray]:
    """Ask for all levels at once, since each waits for the server."""
    if not places[0][0].is_remote and places[0][1]["driver"].startswith("zarr"):
        return [ZarrArray(Path(address.path)) for address, _ in places]
    asked = [_begin_opening(*place) for place in places]
    return [_Store(*place, opening) for place, opening in zip(places, asked, strict=True)]


def _begin_opening(address: Address, spec: dict[str, Any]) -> Any:
    # Chunks that are cached are not asked for again, unless they are older than this opening.
    spec = spec | {"kvstore": address.spec, "recheck_cached_data": "open"}
    return tensorstore.open(spec, read=True, open=True, context=shared_context())


class _Store(LazyArray):
    """An array by TensorStore. Only "not found" means an empty chunk; other faults are retried."""

    cache_bytes = CHUNK_CACHE_BYTES

    def __init__(self, address: Address, spec: dict[str, Any], opening: Any) -> None:
        self.address, self.spec = address, spec
        self._connect(opening)
        store = self._store
        super().__init__(store.shape, store.dtype.numpy_dtype, store.chunk_layout.read_chunk.shape)
        check_decodable(Path(str(address)), self.chunks or (), self.dtype)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._connect(_begin_opening(self.address, self.spec))

    def _connect(self, opening: Any) -> None:
        with self.address.fetching():
            store = opening.result()
        store = store[tensorstore.d[:].translate_to[0]]
        if self.spec["driver"] == "neuroglancer_precomputed" and store.shape[3] == 1:
            store = store[..., 0]
        self._store = store if self.spec["driver"].startswith("zarr") else store.T
        self._ahead: deque[tuple[int, Any]] = deque()
        self._lock = threading.Lock()

    def read(self, box: Region) -> Array:
        with self.address.fetching():
            return np.asarray(self._store[box].read().result())

    def prefetch(self, box: Region) -> None:
        """One voxel of each chunk brings it into the cache. A dropped request is cancelled."""
        if not self.address.is_remote or self.chunks is None:
            return
        spans = [range(length)[part] for part, length in zip(box, self.shape, strict=True)]
        corners = [
            range(span.start - span.start % side, span.stop, side)
            for span, side in zip(spans, self.chunks, strict=True)
        ]
        size = int(np.prod([*map(len, corners), *self.chunks])) * self.dtype.itemsize
        with self._lock:
            self._ahead = deque(entry for entry in self._ahead if not entry[1].done())
            if 0 < size <= _MOST_BYTES_AHEAD - sum(waiting for waiting, _ in self._ahead):
                picks = tuple(slice(c.start, c[-1] + 1, c.step) for c in corners)
                self._ahead.append((size, request := self._store[picks].read()))
                request.force()


class ZarrArray(ChunkFiles, PiecewiseArray):
    """A Zarr array on disk. Each of its shards must have one writer.

    TensorStore takes half the time of zarr and releases the GIL, but does not know every codec
    or file name. So zarr serves where TensorStore fails.
    """

    def __init__(self, folder: Path, mode: Literal["r", "r+"] = "r") -> None:
        import zarr

        self.array = array = zarr.open_array(folder, mode=mode)
        super().__init__(folder, array.shape, array.dtype, array.chunks or None, any_box=True)

    def decode(self, piece: Region) -> Array:
        with suppress(ValueError, TypeError):
            return np.asarray(self._opened()[piece].read().result())
        return np.asarray(self.array[piece])

    def write(self, box: Region, values: Array) -> None:
        try:
            self._opened()[box].write(values, can_reference_source_data_indefinitely=True).result()
        except (ValueError, TypeError):  # zarr also names a full disk, as an OSError
            self.array[box] = values

    def _opened(self) -> Any:
        if not hasattr(_of_thread, "context"):
            one = {"limit": 1}  # our own threads already run tiles side by side
            _of_thread.context = tensorstore.Context(
                {
                    "data_copy_concurrency": one,
                    "file_io_concurrency": one,
                    "file_io_sync": False,
                    "file_io_locking": {"mode": "none"},
                }
            )
        spec = {
            "driver": "zarr3" if self.array.metadata.zarr_format == 3 else "zarr",
            "kvstore": {"driver": "file", "path": f"{self.path.resolve().as_posix()}/"},
        }
        return tensorstore.open(spec, open=True, context=_of_thread.context).result()
