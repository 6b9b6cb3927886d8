"""Tell, for any region and whatever the tiling, which plain parts lie beside the tissue."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from segtransfer._cache import CACHE
from segtransfer._grid import TileGrid, grow, overlap, relative, shape_of
from segtransfer._types import Array, Region
from segtransfer.io.images.image import Image
from segtransfer.preprocess.sampling import grey_values
from segtransfer.preprocess.statistics import ImageStatistics
from segtransfer.preprocess.tissue import Tissue

_MARGIN = 1024  # pixels that are looked at around each panel, which is twice as wide


@dataclass(frozen=True)
class Surroundings:
    """A slice may not fit in memory, so it is judged in fixed panels, each with a wide margin.

    ``level`` is the image reduced by ``factor``. ``tissue`` and ``rows`` are in its pixels.
    """

    level: Image
    factor: int
    frame: int
    statistics: ImageStatistics
    tissue: Tissue
    rows: tuple[int, int] | None

    def in_slice(self, z: int, y: slice, x: slice) -> Array:
        """Return which of some (y, x) pixels lie beside the tissue, if they are plain."""
        region = (slice(z, z + 1), y, x)
        marks = np.zeros(shape_of(region), bool)
        panels = TileGrid(self.level.spatial_shape, (1, 2 * self._margin, 2 * self._margin))
        rule = (self.tissue, self.rows, self.statistics.channel, self.statistics.natural)
        for panel in panels.overlapping(region):
            place = (self.level.identity, self.frame, *(part.start for part in panel))
            key = ("surroundings", *place, *rule)
            packed = CACHE.computed(key, partial(self._packed_bins, panel), lambda one: one.nbytes)
            here, there = overlap(region, panel)
            rows, columns = (np.arange(s.start, s.stop) // self.tissue.bin for s in there[1:])
            marks[here] = np.unpackbits(packed[rows], axis=1)[:, columns]
        return marks[0]

    @property
    def _margin(self) -> int:
        return _MARGIN // self.factor // self.tissue.bin * self.tissue.bin

    def _packed_bins(self, panel: Region) -> Array:
        outer = grow(panel, (0, self._margin, self._margin), self.level.spatial_shape)
        plane = grey_values(self.level.read(outer, self.frame), self.statistics.channel)[0]
        rows = self.rows and (self.rows[0] - outer[1].start, self.rows[1] - outer[1].start)
        bins = self.tissue.surroundings(plane, self.statistics.natural, rows)
        bin, (_, y, x) = self.tissue.bin, relative(panel, outer)
        own = bins[y.start // bin : -(-y.stop // bin), x.start // bin : -(-x.stop // bin)]
        return np.packbits(own, axis=1)
