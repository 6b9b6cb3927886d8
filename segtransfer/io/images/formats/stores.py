"""N5 and Neuroglancer's precomputed format, and Zarr behind a URL, all through TensorStore."""

import hashlib
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore

from segtransfer._errors import InputError
from segtransfer._types import Array, Region
from segtransfer.io.address import CHUNK_CACHE_BYTES, Address, shared_context
from segtransfer.io.faults import check_decodable
from segtransfer.io.images.formats.chunked import described
from segtransfer.io.images.formats.ngff import level_paths, pyramid
from segtransfer.io.images.geometry import Geometry, stated_spacing
from segtransfer.io.images.lazy import LazyArray
from segtransfer.io.images.names import natural_key
from segtransfer.io.images.stored import Series, Stored, known_axes, pick_series

_METADATA = ("zarr.json", ".zattrs", ".zarray", "attributes.json", "info")
_MOST_LEVELS = 16
_MOST_BYTES_AHEAD = 2**27


def read(path: Path, series: Series) -> Stored:
    """In a container on disk, first find its images."""
    folders = sorted({file.parent for file in _n5_arrays(path)}, key=natural_key)
    folders = list(
        dict.fromkeys(f.parent if f != path and _is_level(f.name) else f for f in folders)
    )
    if not folders or folders == [path]:
        return read_address(Address.of(path), None)
    found = [read_address(Address.of(folder), None) for folder in folders]
    names = [folder.relative_to(path).as_posix() for folder in folders]
    shapes = [stored.array.shape for stored in found]
    return found[pick_series(path, list(zip(names, shapes, strict=True)), series)]


def read_address(address: Address, series: Series) -> Stored:
    address = address if series is None else address / str(series).strip("/")
    found, stamp = address.documents(*_METADATA)
    stored: Stored | None
    with address.fetching():
        if "info" in found:
            stored = _precomputed(address, found["info"])
        elif found.keys() & {"zarr.json", ".zattrs", ".zarray"}:
            stored = _zarr(address, found)
        else:
            stored = _n5(address, found.get("attributes.json", {}))
    if stored is None:
        raise InputError(
            f"There is no OME-Zarr, N5 or Neuroglancer volume at {address}. Give the full address "
            "of the image's own folder. A single file, such as a TIFF, must be downloaded first."
        )
    if not address.is_remote:
        return stored
    return replace(stored, address=str(address), stamp=hashlib.sha256(stamp.encode()).hexdigest())


def _is_level(name: str) -> bool:
    return name[:1] == "s" and name[1:].isdecimal()


def _n5_arrays(folder: Path, depth: int = 6) -> list[Path]:
    """Return the arrays' metadata files, without walking through their chunks."""
    if (file := folder / "attributes.json").is_file() and b'"dimensions"' in file.read_bytes():
        return [file]
    if not depth or (folder / "info").is_file():
        return []
    children = (child for child in folder.iterdir() if child.is_dir())
    return [file for child in children for file in _n5_arrays(child, depth - 1)]


def _attributes(found: Mapping[str, Any]) -> Any:
    return (
        found["zarr.json"].get("attributes", {})
        if "zarr.json" in found
        else found.get(".zattrs", {})
    )


def _zarr(address: Address, found: Mapping[str, Any]) -> Stored | None:
    driver, attributes = "zarr3" if "zarr.json" in found else "zarr", _attributes(found)
    if level_paths(attributes):
        return _zarr_pyramid(address, driver, attributes, 0)
    if ".zarray" not in found and found.get("zarr.json", {}).get("node_type") != "array":
        return read_address(address, "0") if "bioformats2raw.layout" in str(attributes) else None
    with suppress(InputError):  # a level has its voxel size in the group above
        above = _attributes(address.parent.documents("zarr.json", ".zattrs")[0])
        if address.name in (paths := level_paths(above)):
            return _zarr_pyramid(address.parent, driver, above, paths.index(address.name))
    names = found.get("zarr.json", {}).get("dimension_names")
    return described(_Store(address, {"driver": driver}), attributes, names)


def _zarr_pyramid(address: Address, driver: str, attributes: Any, first: int) -> Stored:
    paths = level_paths(attributes)[first:]
    notes = _attributes((address / paths[0]).documents("zarr.json", ".zattrs")[0])
    arrays = _opened([(address / path, {"driver": driver}) for path in paths])
    return pyramid(attributes, lambda path: (arrays[paths.index(path)], notes), first)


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
    elif _is_level(address.name):
        with suppress(InputError):
            above = address.parent.documents("attributes.json")[0].get("attributes.json", {})
    levels = _opened([(place, {"driver": "n5"}) for place in places])
    about, count = above | attributes, levels[0].ndim
    axes = known_axes(about.get("transform", {}).get("axes") or about.get("axes", [])[::-1])
    axes = axes if len(axes) == count else "?" * count
    return Stored(levels[0], axes, _n5_geometry(about, axes), coarser=tuple(levels[1:]))


def _n5_geometry(about: dict[str, Any], axes: str) -> Geometry:
    """Follow the conventions of OpenOrganelle, N5 Viewer, Paintera and Neuroglancer."""
    axes = "tczyx"[-len(axes) :] if "?" in axes else axes
    if transform := about.get("transform"):
        sizes = zip(transform["scale"], transform["units"], strict=True)
        origin = np.divide(transform.get("translate", 0), transform["scale"])
        geometry = stated_spacing(dict(zip(axes, sizes, strict=False)))
        return geometry.placed(dict(zip(axes, origin, strict=False)))
    resolution = about.get("pixelResolution") or about.get("resolution") or []
    units = about.get("units") or ["nm"] * 5
    if isinstance(resolution, dict):
        resolution, units = resolution["dimensions"], [resolution.get("unit")] * 5
    steps = np.multiply(resolution, about.get("downsamplingFactors", 1) if len(resolution) else 1)
    sizes = zip(steps.reshape(-1, len(resolution) or 1)[:1].ravel(), units, strict=False)
    return stated_spacing(dict(zip(axes[::-1], sizes, strict=False)))


def _precomputed(address: Address, info: dict[str, Any]) -> Stored:
    specs = [
        {"driver": "neuroglancer_precomputed", "scale_index": number}
        for number in range(len(info["scales"]))
    ]
    levels, finest = _opened([(address, spec) for spec in specs]), info["scales"][0]
    sizes = {axis: (size, "nm") for axis, size in zip("xyz", finest["resolution"], strict=True)}
    origin = dict(zip("xyz", finest.get("voxel_offset", (0, 0, 0)), strict=True))
    return Stored(
        levels[0],
        "czyx"[-levels[0].ndim :],
        stated_spacing(sizes).placed(origin),
        colour=info["num_channels"] == 3 and info["data_type"] == "uint8",
        coarser=tuple(levels[1:]),
        has_mean_levels=info.get("type") == "image",
    )


def _opened(places: list[tuple[Address, dict[str, Any]]]) -> list["_Store"]:
    """Ask for all levels at once, since each waits for the server."""
    asked = [_begin_opening(*place) for place in places]
    return [_Store(*place, opening) for place, opening in zip(places, asked, strict=True)]


def _begin_opening(address: Address, spec: dict[str, Any]) -> Any:
    # Chunks that are cached are not asked for again, unless they are older than this opening.
    spec = spec | {"kvstore": address.spec, "recheck_cached_data": "open"}
    return tensorstore.open(spec, read=True, open=True, context=shared_context())


class _Store(LazyArray):
    """Only "not found" is an empty chunk. Any other failure is retried, and then an error."""

    cache_bytes = CHUNK_CACHE_BYTES

    def __init__(self, address: Address, spec: dict[str, Any], opening: Any = None) -> None:
        self.address, self.spec = address, spec
        self._connect(opening)
        store = self._store
        super().__init__(store.shape, store.dtype.numpy_dtype, store.chunk_layout.read_chunk.shape)
        check_decodable(Path(str(address)), self.chunks or (), self.dtype)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._connect(None)

    def _connect(self, opening: Any) -> None:
        with self.address.fetching():
            store = (opening or _begin_opening(self.address, self.spec)).result()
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
