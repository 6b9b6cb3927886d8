"""Gather the properties of one frame's numbered objects, of which the tables are made."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from segtransfer._types import Array
from segtransfer.measuring.crops import map_objects
from segtransfer.measuring.shapes import diameter_and_length
from segtransfer.measuring.voxel_sums import Sums, sum_measures
from segtransfer.objects.mask import Mask
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.workers import Runner

if TYPE_CHECKING:
    from segtransfer.measuring.ridges.vessels import Vessels


@dataclass
class FrameMeasures:
    """The arrays have one entry for each of ``sums.rows``.

    Attributes
    ----------
    borders
        Along each axis, how many of the two borders an object touches.
    extents
        The voxels of each region that densities refer to: those in view.
    tubes
        For ridges: the size without the rounded ends, from which the width follows.
    dimensions
        For ridges: the fractal dimension of all, and of each class.
    """

    sums: Sums
    regions: Array
    borders: Array
    extents: dict[int, float]
    diameters: Array
    lengths: Array
    branch_points: Array
    tubes: Array
    vessels: "Vessels | None" = None
    dimensions: Array | None = None

    def index_of(self, numbers: Array) -> Array:
        return np.searchsorted(self.sums.rows["number"], numbers)


def measure_frame(
    mask: Mask, instances: TileStore, frame: int, runner: Runner, ridges: bool
) -> FrameMeasures:
    sums = sum_measures(mask, instances, frame, runner)
    rows = sums.rows
    borders = (rows["first"] == 0).astype(int) + (rows["last"] + 1 == mask.shape)
    extents: dict[int, float] = dict(sums.region_voxels)
    if mask.in_view and mask.regions is None:
        extents[1] = mask.in_view[frame]
    shapes, measure = np.zeros((2, len(rows))), partial(diameter_and_length, mask.dims, not ridges)
    for row, shape in map_objects(
        measure, rows, instances, frame, mask.steps, runner, "Measuring shapes"
    ):
        shapes[:, row] = shape
    branch_points = np.zeros(len(rows), np.int64)
    borders, tubes = borders[:, -mask.dims :], np.zeros(len(rows))
    found = FrameMeasures(
        sums, sums.regions, borders, extents, shapes[0], shapes[1], branch_points, tubes
    )
    if ridges:
        from segtransfer.measuring.ridges.fractal import fractal_dimensions
        from segtransfer.measuring.ridges.vessels import trace_vessels

        found.vessels = vessels = trace_vessels(mask, instances, frame, runner)
        owners = found.index_of(vessels.skeleton.owners)
        found.lengths = np.bincount(owners, vessels.lengths, len(rows)).astype(float)
        np.add.at(tubes, found.index_of(vessels.segments["owner"]), vessels.segments["size"])
        np.add.at(branch_points, found.index_of(vessels.branch_owners), 1)
        found.dimensions = fractal_dimensions(mask, instances, frame, runner)
    return found
