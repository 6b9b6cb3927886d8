"""The pixels of Zarr, N5 and precomputed stores, by TensorStore."""

import gzip
import json
import logging
import os
import re
import threading
from collections import deque
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any, Literal

import imagecodecs
import numpy as np
import tensorstore

from segtransfer._grid import TileGrid, intersect, overlap, shape_of, spread_order
from segtransfer._types import Array, Region
from segtransfer.io.address import CHUNK_CACHE_BYTES, Address, awaited, shared_context
from segtransfer.io.faults import check_decodable, unsupported
from segtransfer.io.images.lazy import ChunkFiles, LazyArray
from segtransfer.io.images.pieces import PiecewiseArray

logger = logging.getLogger(__name__)

_MOST_BYTES_AHEAD = 2**27
_BYTES_AT_ONCE = 2**22
_MOST_PROBED = 2048
_CHUNK_NAME = re.compile(r"[-\d_]+|\w+\.shard")  # in N5 and precomputed
_PACKINGS = (".gz", ".br", ".zstd")


def open_arrays(places: list[tuple[Address, dict[str, Any]]]) -> list[LazyArray]:
    """Ask for all levels at once, since each waits for the server."""
    if not places[0][0].is_remote and places[0][1]["driver"].startswith("zarr"):
        return [ZarrArray(Path(address.path)) for address, _ in places]
    with places[0][0].fetching():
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
        self.folder = ""  # of its chunks, within the address
        if "scale_index" in spec:
            self.folder = store.spec().to_json()["scale_metadata"]["key"]
        super().__init__(store.shape, store.dtype.numpy_dtype, store.chunk_layout.read_chunk.shape)
        check_decodable(Path(str(address)), self.chunks or (), self.dtype)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._connect(_begin_opening(self.address, self.spec))

    def _connect(self, opening: Any) -> None:
        with self.address.fetching():
            try:
                store = awaited(partial(_begin_opening, self.address, self.spec), opening)
            except ValueError as error:
                # Its metadata is whole JSON, so it is not damaged but names something unknown.
                if member := re.search(r"Error parsing object member (.*?)(?: \[|$)", str(error)):
                    raise unsupported(self.address, f"a setting ({member[1][:200]})") from None
                raise
        store = store[tensorstore.d[:].translate_to[0]]
        if self.spec["driver"] == "neuroglancer_precomputed" and store.shape[3] == 1:
            store = store[..., 0]
        self._store = store if self.spec["driver"].startswith("zarr") else store.T
        self._ahead: deque[tuple[int, Any]] = deque()
        self._lock = threading.Lock()

    def read(self, box: Region) -> Array:
        with self.address.fetching():
            return np.asarray(awaited(self._store[box].read))

    def has_no_chunks(self) -> bool:
        if not self.address.is_remote:
            folder = Path(self.address.path, self.folder)
            names = (name for _, _, files in os.walk(folder) for name in files)
            return not any(map(_CHUNK_NAME.fullmatch, names))
        # A server need not list its files, so chunks all over the array are asked for.
        spec = self.spec | {"fill_missing_data_reads": False}
        strict = _Store(self.address, spec, _begin_opening(self.address, spec))._store  # noqa: SLF001
        grid = TileGrid(self.shape, self.chunks or self.shape)
        numbers, count = islice(spread_order(len(grid)), _MOST_PROBED), 1
        while batch := list(islice(numbers, count)):
            asked = [strict[tuple(part.start for part in grid[at])].read() for at in batch]
            if not all(str(answer.exception()).startswith("NOT_FOUND") for answer in asked):
                return False
            count *= 2
        if len(grid) > _MOST_PROBED:
            logger.warning(
                "None of the %d chunks of %s that were asked for exists. Unless it is nearly "
                "empty, its pixels are missing or stored under other names.",
                _MOST_PROBED,
                self.address,
            )
        return len(grid) <= _MOST_PROBED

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

        try:
            self.array = array = zarr.open_array(folder, mode=mode)
        except (FileNotFoundError, json.JSONDecodeError):
            raise
        except (ValueError, TypeError, KeyError) as error:  # an unknown codec, type or version
            raise unsupported(folder, f"a setting ({' '.join(str(error).split())[:200]})") from None
        super().__init__(folder, array.shape, array.dtype, array.chunks or None, any_box=True)

    def decode(self, piece: Region) -> Array:
        with suppress(ValueError, TypeError):
            return self._in_parts(piece)
        return np.asarray(self.array[piece])

    def has_no_chunks(self) -> bool:
        return not any(self.chunk_files())

    def write(self, box: Region, values: Array) -> None:
        try:
            self._opened()[box].write(values, can_reference_source_data_indefinitely=True).result()
        except (ValueError, TypeError):  # zarr also names a full disk, as an OSError
            self.array[box] = values

    def _in_parts(self, box: Region) -> Array:
        """TensorStore holds all chunks of a read at once, and fresh memory is slow to get."""
        store, chunks = self._opened(), self.chunks or self.shape
        sides, room = list(chunks), _BYTES_AT_ONCE // (prod(chunks) * self.dtype.itemsize)
        for axis, span in reversed(list(enumerate(TileGrid(self.shape, chunks).spans(box)))):
            count = max(min(len(span), room), 1)
            sides[axis] = self.shape[axis] if count == len(span) else count * chunks[axis]
            room //= count
        values = np.empty(shape_of(box), self.dtype)
        for part in TileGrid(self.shape, tuple(sides)).overlapping(box):
            values[overlap(box, part)[0]] = store[intersect(box, part)].read().result()
        return values

    def _opened(self) -> Any:
        return _of_thread(
            threading.get_ident(), self.token, self.path, self.array.metadata.zarr_format
        )


@lru_cache(maxsize=1024)
def _of_thread(thread: int, opening: str, folder: Path, version: int) -> Any:
    """Each of our threads gets one of TensorStore's, since they already run tiles side by side."""
    one = {"limit": 1}
    spec = {
        "driver": "zarr3" if version == 3 else "zarr",
        "kvstore": {"driver": "file", "path": f"{folder.resolve().as_posix()}/"},
        "context": {
            "data_copy_concurrency": one,
            "file_io_concurrency": one,
            "file_io_sync": False,
            "file_io_locking": {"mode": "none"},
        },
    }
    return tensorstore.open(spec, open=True).result()


def packing_of(address: Address, scale: dict[str, Any]) -> str | None:
    """Return the ending of a precomputed volume's chunks, if CloudVolume has packed them."""
    if "sharding" in scale:
        return None
    if not address.is_remote:
        names = islice(Path(address.path, scale["key"]).glob("*"), _MOST_PROBED)
        return next((name.suffix for name in names if name.suffix in _PACKINGS), None)
    grid, keys = TileGrid(tuple(scale["size"]), tuple(scale["chunk_sizes"][0])), address.keys()
    probed = (_chunk_key(scale, grid[at]) for at in islice(spread_order(len(grid)), 4))
    asked = [keys.read(f"{key}.gz") for key in probed]
    return ".gz" if any(not a.exception() and a.result().state == "value" for a in asked) else None


def _chunk_key(scale: dict[str, Any], along_xyz: Region) -> str:
    spans = zip(along_xyz, scale.get("voxel_offset", (0, 0, 0)), strict=True)
    return f"{scale['key']}/" + "_".join(f"{at + s.start}-{at + s.stop}" for s, at in spans)


class PackedChunks(PiecewiseArray):
    """A level of a precomputed volume whose chunks are files such as ``0-64_0-64_0-64.gz``.

    TensorStore would take them for missing, so it is handed each one unpacked, in memory.
    """

    def __init__(
        self, address: Address, info: dict[str, Any], level: int, plain: LazyArray, packing: str
    ) -> None:
        super().__init__(Path(str(address)), plain.shape, plain.dtype, plain.chunks)
        self.address, self.info, self.level, self.packing = address, info, level, packing

    def decode(self, piece: Region) -> Array:
        along_xyz = piece[::-1][:3]
        key = _chunk_key(self.info["scales"][self.level], along_xyz)
        memory = tensorstore.KvStore.open("memory://").result()
        memory["info"] = json.dumps(self.info)
        with self.address.fetching():
            keys = self.address.keys()
            if (found := awaited(partial(keys.read, key + self.packing))).state == "value":
                memory[key] = _unpacked(found.value, self.packing)
            elif (found := awaited(partial(keys.read, key))).state == "value":
                memory[key] = found.value
        spec = {"driver": "neuroglancer_precomputed", "scale_index": self.level}
        store = tensorstore.open(spec, kvstore=memory, read=True).result()
        values = store[tensorstore.d[:].translate_to[0]][along_xyz].read().result()
        return np.asarray(values).T.reshape(shape_of(piece))


def _unpacked(data: bytes, packing: str) -> bytes:
    if packing == ".gz":  # a server may declare the packing, and then it has been undone
        return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    return bytes((imagecodecs.brotli_decode if packing == ".br" else imagecodecs.zstd_decode)(data))
