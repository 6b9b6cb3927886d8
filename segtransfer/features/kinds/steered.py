"""The paper's ridge features: steered Gaussian derivatives of order 1 to 4 at three scales."""

from collections.abc import Iterator, Sequence

import numpy as np

from segtransfer._types import Array, Region, Shape
from segtransfer.features.extractor import FeatureTable, FixedFilters
from segtransfer.filters.gaussian import gaussian_radius
from segtransfer.filters.lines import compress
from segtransfer.filters.steerable import TRUNCATE, steerable_features, steerable_names


class Features(FixedFilters):
    """See the module; ``sigmas`` are in working pixels."""

    is_ridges = True
    pool = 1

    def __init__(self, sigmas: Sequence[float] = (1.0, 2.0, 4.0)) -> None:
        self.sigmas = [float(sigma) for sigma in sigmas]
        if not (0 < len(self.sigmas) <= 8 and all(0.5 <= sigma <= 32 for sigma in self.sigmas)):
            raise ValueError("sigmas needs 1 to 8 numbers from 0.5 to 32")
        self.count = len(steerable_names()) * len(self.sigmas)

    def halo(self, depth: float | None) -> Shape:
        reach = gaussian_radius(max(self.sigmas), TRUNCATE)
        return (0, reach, reach)

    def extract(self, block: Array, inner: Region, depth: float | None) -> Iterator[FeatureTable]:
        for z in range(inner[0].start, inner[0].stop):
            planes = steerable_features(block[z : z + 1], self.sigmas, bright=False)
            table = np.ascontiguousarray(planes[:, 0, inner[1], inner[2]])
            compress(table)
            yield FeatureTable(1, table.reshape(self.count, -1))

    def darkness(self, samples: Array) -> Array:
        names = steerable_names() * len(self.sigmas)
        return samples[:, np.isin(names, ["uu", "vv"])].sum(axis=1)
