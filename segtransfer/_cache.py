"""What is kept once it is computed: in one bounded cache in memory, or an encoder's on disk."""

import hashlib
import io
import os
import stat
import sys
import tempfile
import threading
import time
import uuid
import zlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
from cachetools import LRUCache

from segtransfer._types import Array

_Value = TypeVar("_Value")

USUAL_BYTES = 512 * 2**20
ENCODED = "encoded"  # the cache's folder of an encoder's features
PATHS = "paths"  # its folder of where labelled images are, with a file for each
_DISK_BYTES = 2 * 2**30
_WINDOW_BYTES = 128 * 2**20  # those of four fully labelled domains
_BYTES_PER_ENTRY = 512  # its key and its place in the cache
_is_timing = threading.Event()


class BoundedCache:
    """Thread-safe; what was used longest ago leaves first. A key starts with what it is for."""

    def __init__(self, limit: int) -> None:
        self._lock = threading.Lock()
        self._entries = _entries(limit)

    @property
    def limit(self) -> int:
        return int(self._entries.maxsize)

    @property
    def size(self) -> int:
        return int(self._entries.currsize)

    def get(self, key: Hashable) -> Any:
        """Return what is kept for a key, or None."""
        with self._lock:
            return self._entries.get(key, (None, 0))[0]

    def put(self, key: Hashable, value: object, size: int) -> None:
        """Keep a value of ``size`` bytes, unless it is larger than the whole cache."""
        with self._lock:
            if size + _BYTES_PER_ENTRY <= self.limit:
                self._entries[key] = (value, size + _BYTES_PER_ENTRY)

    def computed(
        self, key: Hashable, compute: Callable[[], _Value], size: Callable[[_Value], int]
    ) -> _Value:
        """Return what is kept for a key, or else compute and keep it."""
        if (value := self.get(key)) is None:
            value = compute()
            self.put(key, value, size(value))
        return value

    def entries(self, *beginnings: tuple[Hashable, ...]) -> dict[Hashable, tuple[Any, int]]:
        """Return the value and the size for each key that begins in one of these ways."""
        with self._lock:
            keys = [key for key in self._entries if isinstance(key, tuple)]
            found = (key for key in keys if any(key[: len(b)] == b for b in beginnings))
            return {key: self._entries[key] for key in found}

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def resize(self, limit: int) -> None:
        with self._lock:
            older, self._entries = self._entries, _entries(limit)
            while older:
                key, entry = older.popitem()
                if entry[1] <= limit:
                    self._entries[key] = entry

    @contextmanager
    def limited_to(self, limit: int) -> Iterator[None]:
        """Hold at most ``limit`` bytes for a while."""
        before = self.limit
        if limit >= before:
            yield
            return
        self.resize(limit)
        try:
            yield
        finally:
            if self.limit == limit:  # otherwise it was resized meanwhile, as by a closing viewer
                self.resize(before)


def _entries(limit: int) -> LRUCache[Hashable, tuple[Any, int]]:
    return LRUCache(limit, getsizeof=lambda entry: entry[1])


def arrays_digest(*arrays: Array) -> str:
    """Return a key for the values of some arrays."""
    digest = hashlib.sha256(repr([array.shape for array in arrays]).encode())
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()[:32]


def with_checksum(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(4)


def read_checked(path: Path, load: Callable[[io.BytesIO], _Value]) -> _Value:
    """Load a file, and raise if what follows its content is not that content's checksum."""
    data = path.read_bytes()
    value = load(stream := io.BytesIO(data))
    if stream.tell() < len(data) and with_checksum(data[: stream.tell()]) != data:
        raise ValueError(f"{path} is damaged")
    return value


def kept_on_disk(name: str, compute: Callable[..., Array], *arguments: object) -> Array:
    """Return an array that is slow to compute, from the user's cache folder if it is there."""
    if _is_timing.is_set():
        return compute(*arguments)
    path = _trimmed(cache_folder(ENCODED), time.time() // 60) / f"{name}.npy"
    with suppress(OSError):
        os.utime(path)
    with suppress(Exception):  # a damaged header can raise nearly anything
        return read_checked(path, np.load)
    array = compute(*arguments)
    np.save(stream := io.BytesIO(), array)
    temporary = path.with_name(f"{uuid.uuid4().hex}.npy")
    with suppress(OSError):  # a full or read-only disk only costs time
        try:
            temporary.write_bytes(with_checksum(stream.getvalue()))
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    return array


@contextmanager
def computing_afresh() -> Iterator[None]:
    """Use nothing that was kept, so that work takes as long as it does the first time."""
    CACHE.clear()
    _is_timing.set()
    try:
        yield
    finally:
        _is_timing.clear()


def spare_folder() -> Path:
    """Return this user's own temporary folder, for kernels and weights that the home cannot take.

    Kernels are code, so a folder that another user could have filled raises ``PermissionError``.
    """
    if sys.platform == "win32":  # where each user has a temporary folder
        return Path(tempfile.gettempdir(), "segtransfer")
    folder = Path(tempfile.gettempdir(), f"segtransfer-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o022:
        raise PermissionError(f"{folder} is open to other users")
    return folder


def cache_folder(kind: str) -> Path:
    """Return one of the folders of the user's cache, which others cannot read."""
    from platformdirs import user_cache_path

    folder = Path(os.environ.get("SEGTRANSFER_CACHE") or user_cache_path("segtransfer")) / kind
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@lru_cache(maxsize=1)
def _trimmed(folder: Path, minute: float) -> Path:
    """Once a minute, drop what was used longest ago and is beyond the limit."""
    size = 0
    with suppress(OSError):
        for entry in sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime):
            if (size := size + entry.stat().st_size) > _DISK_BYTES:
                Path(entry).unlink()
    return folder


CACHE = BoundedCache(USUAL_BYTES)
CUT_WINDOWS = BoundedCache(_WINDOW_BYTES)
"""The pixels of new models' windows. An array may be gone, so no other work pushes them out."""


class computed_once(Generic[_Value]):
    """A ``cached_property`` without the lock that in Python 3.11 all instances share."""

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value
