"""Read and write boxes of a Zarr array on disk.

TensorStore does that in half the time of zarr, and leaves Python's lock to other tiles meanwhile.
It does not know every codec or file name that zarr does, so zarr serves the rest.
"""

import threading
from functools import cached_property
from typing import Any

import numpy as np
import tensorstore

from segtransfer._types import Array, Region

_of_thread = threading.local()


class ZarrArray:
    """Made from zarr's own array in a local folder. Each shard must have one writer."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def read(self, box: Region) -> Array:
        if not self._suits_tensorstore:
            return np.asarray(self.array[box])
        return np.asarray(self._opened()[box].read().result())

    def write(self, box: Region, values: Array) -> None:
        if not self._suits_tensorstore:
            self.array[box] = values
            return
        try:
            self._opened()[box].write(values, can_reference_source_data_indefinitely=True).result()
        except ValueError:  # so that a full disk or a lost folder is reported as what it is
            self.array[box] = values

    @cached_property
    def _suits_tensorstore(self) -> bool:
        try:
            self._opened()
        except (ValueError, TypeError):
            return False
        return self.array.dtype.kind in "uif"

    def _opened(self) -> Any:
        if not hasattr(_of_thread, "context"):
            one = {"limit": 1}  # tiles run side by side
            _of_thread.context = tensorstore.Context(
                {
                    "data_copy_concurrency": one,
                    "file_io_concurrency": one,
                    "file_io_sync": False,
                    "file_io_locking": {"mode": "none"},
                }
            )
        folder = (self.array.store.root / self.array.path).resolve()
        spec = {
            "driver": "zarr3" if self.array.metadata.zarr_format == 3 else "zarr",
            "kvstore": {"driver": "file", "path": f"{folder.as_posix()}/"},
        }
        return tensorstore.open(spec, open=True, context=_of_thread.context).result()
