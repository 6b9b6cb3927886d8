"""The paper's features: histograms of supervoxels for EM, and steered derivatives for ridges."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from segtransfer._types import Array, Region, Shape
from segtransfer.features.extractor import FeatureTable, FixedFilters
from segtransfer.filters.gaussian import gaussian, gaussian_radius
from segtransfer.filters.lines import compress
from segtransfer.filters.resample import shrunk
from segtransfer.filters.slic import slic
from segtransfer.filters.steerable import TRUNCATE, steerable_features, steerable_names
from segtransfer.filters.supervoxels import histogram_features


class HistogramFeatures(FixedFilters):
    """Grey histograms of a supervoxel, ``step`` grid points wide, and of its neighbours."""

    grid = (24, 128, 128)

    def __init__(self, pool: int, step: float = 6.0, bins: Sequence[int] = (10, 10)) -> None:
        super().__init__(pool)
        own, neighbours = map(int, bins)
        if not (2 <= step <= 32 and 2 <= own <= 128 and 0 <= neighbours <= 128):
            raise ValueError("step runs from 2 to 32, and bins from [2, 0] to [128, 128]")
        self.step, self.bins, self.count = float(step), (own, neighbours), own + neighbours

    def halo(self, depth: float | None) -> Shape:
        reach = math.ceil(2 * self.step)
        return (0 if depth is None else math.ceil(self.step / depth), reach, reach)

    def extract(self, block: Array, inner: Region, depth: float | None) -> Iterator[FeatureTable]:
        block = shrunk(block[0], self.pool)
        labels = slic(gaussian(block, (0, 1.0, 1.0)), self.step, spacing=(depth or 1.0, 1.0, 1.0))
        table = histogram_features(block, labels, self.bins)
        yield FeatureTable(
            inner[0].stop - inner[0].start, np.ascontiguousarray(table.T), labels[inner]
        )

    def darkness(self, samples: Array) -> Array:
        return samples[:, : self.bins[0]] @ np.linspace(1, -1, self.bins[0])


class SteeredFeatures(FixedFilters):
    """Steered Gaussian derivatives of order 1 to 4, at ``sigmas`` in grid points."""

    def __init__(self, pool: int, sigmas: Sequence[float] = (1.0, 2.0, 4.0)) -> None:
        super().__init__(pool)
        self.sigmas = [float(sigma) for sigma in sigmas]
        if not (0 < len(self.sigmas) <= 8 and all(0.5 <= sigma <= 32 for sigma in self.sigmas)):
            raise ValueError("sigmas needs 1 to 8 numbers from 0.5 to 32")
        self.count = len(steerable_names()) * len(self.sigmas)

    def halo(self, depth: float | None) -> Shape:
        reach = gaussian_radius(max(self.sigmas), TRUNCATE)
        return (0, reach, reach)

    def extract(self, block: Array, inner: Region, depth: float | None) -> Iterator[FeatureTable]:
        block = shrunk(block[0], self.pool)
        for z in range(inner[0].start, inner[0].stop):
            planes = steerable_features(block[z : z + 1], self.sigmas, bright=False)
            table = np.ascontiguousarray(planes[:, 0, inner[1], inner[2]])
            compress(table)
            yield FeatureTable(1, table.reshape(self.count, -1))

    def darkness(self, samples: Array) -> Array:
        names = steerable_names() * len(self.sigmas)
        return samples[:, np.isin(names, ["uu", "vv"])].sum(axis=1)
