"""The vocabulary that the packages share. A 2D image is a stack of one slice."""

from collections.abc import Callable
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
"""Lengths along z, y and x."""
Region: TypeAlias = tuple[slice, ...]
"""Slices along z, y and x, each with a start and a stop and no step."""
Progress: TypeAlias = Callable[[str, int, int], None]
"""Called with a stage's name, the units done and their total. It may raise ``Cancelled``."""


def no_progress(stage: str, done: int, total: int) -> None:
    """Ignore a progress report."""
