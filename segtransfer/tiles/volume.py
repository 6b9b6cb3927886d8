"""One frame of anything that can be read by region, and the grid on which to sweep it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from segtransfer._grid import TileGrid, grow
from segtransfer._types import Array, Emptiness, Region, Shape, never_empty

SWEEP_BYTES = 250 << 20
"""About the most memory that labelling, thinning or measuring one tile of a sweep takes."""


@dataclass(frozen=True)
class Volume:
    """A (z, y, x) volume behind ``reader(region, frame)``."""

    reader: Callable[[Region, int], Array]
    shape: Shape
    frame: int = 0
    emptiness: Emptiness = never_empty

    def is_empty(self, region: Region) -> bool:
        """Whether a region is known to be all 0 without reading it."""
        return self.emptiness(region, self.frame)

    def read(self, region: Region) -> Array:
        """Return a region that lies inside the volume."""
        return self.reader(region, self.frame)

    def read_padded(self, region: Region, halo: int) -> Array:
        """Return a region with ``halo`` more voxels on every side, 0 outside the volume."""
        outer = grow(region, halo, self.shape)
        missing = [
            (halo - (part.start - got.start), halo - (got.stop - part.stop))
            for part, got in zip(region, outer, strict=True)
        ]
        return np.pad(self.read(outer), missing)


def sweep_grid(shape: Shape) -> TileGrid:
    """Return tiles of a few million voxels. It is fixed, so objects' numbers are too."""
    return TileGrid(shape, (32, 512, 512) if shape[0] > 1 else (1, 2048, 2048))
