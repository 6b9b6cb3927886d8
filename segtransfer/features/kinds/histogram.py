"""The paper's EM features: grey histograms of a supervoxel and of its neighbours."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from segtransfer._types import Array, Region, Shape
from segtransfer.features.extractor import FeatureTable, FixedFilters
from segtransfer.filters.gaussian import gaussian
from segtransfer.filters.slic import slic
from segtransfer.filters.supervoxels import adjacency, histogram_features


class Features(FixedFilters):
    """See the module; ``step`` is a supervoxel's width in working pixels."""

    is_ridges = False
    pool = 1
    grid = (24, 128, 128)

    def __init__(self, step: float = 6.0, bins: Sequence[int] = (10, 10)) -> None:
        own, neighbours = map(int, bins)
        if not (2 <= step <= 32 and 2 <= own <= 128 and 0 <= neighbours <= 128):
            raise ValueError("step runs from 2 to 32, and bins from [2, 0] to [128, 128]")
        self.step, self.bins, self.count = float(step), (own, neighbours), own + neighbours

    def halo(self, depth: float | None) -> Shape:
        reach = math.ceil(2 * self.step)
        return (0 if depth is None else math.ceil(self.step / depth), reach, reach)

    def extract(self, block: Array, inner: Region, depth: float | None) -> Iterator[FeatureTable]:
        labels = slic(gaussian(block, (0, 1.0, 1.0)), self.step, spacing=(depth or 1.0, 1.0, 1.0))
        table = histogram_features(block, labels, adjacency(labels), self.bins)
        yield FeatureTable(
            inner[0].stop - inner[0].start, np.ascontiguousarray(table.T), labels[inner]
        )

    def darkness(self, samples: Array) -> Array:
        return samples[:, : self.bins[0]] @ np.linspace(1, -1, self.bins[0])
