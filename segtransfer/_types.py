"""The vocabulary that the packages share. A 2D image is a stack of one slice."""

import os
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
"""Lengths along z, y and x."""
Region: TypeAlias = tuple[slice, ...]
"""Slices along z, y and x, each with a start and a stop and no step."""
Progress: TypeAlias = Callable[[str, int, int], None]
"""Called with a stage's name, the units done and their total. It may raise ``Cancelled``."""
PathLike: TypeAlias = str | os.PathLike[str]


class Sliceable(Protocol):
    """A NumPy, dask, zarr, h5py or xarray array, or anything else that can be sliced like one."""

    @property
    def shape(self) -> Any: ...

    @property
    def dtype(self) -> Any: ...

    def __getitem__(self, key: Any, /) -> Any: ...


def no_progress(stage: str, done: int, total: int) -> None:
    """Ignore a progress report."""


Emptiness: TypeAlias = Callable[[Region, int], bool]
"""Whether a region of a frame is known to be all 0 without reading it."""


def never_empty(region: Region, frame: int) -> bool:
    return False
