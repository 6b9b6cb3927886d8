"""The fitted classifier of a model's target domain."""

from dataclasses import dataclass

import numpy as np

from segtransfer._types import Array
from segtransfer.predictors.classifier.projection import Projection
from segtransfer.svm.expansion import KernelExpansion


@dataclass(frozen=True, eq=False)
class Classifier:
    """Gives one score per foreground class, positive within it.

    Attributes
    ----------
    threshold
        The probability above which a voxel is best taken for foreground.
    sharing
        For each reference, the correlation of its decision function with the target's.
    resemblance
        For each reference, how like the target's its unlabelled features are, from 0 to 1.
    on_network
        The first features are a network's own scores, which the expansion only corrects.
    """

    projection: Projection
    expansion: KernelExpansion
    threshold: float
    sharing: tuple[float, ...]
    resemblance: tuple[float, ...]
    on_network: bool = False

    def arrays(self) -> dict[str, Array]:
        """Return the fitted numbers, under their names in the model file."""
        names = ("vectors", "weights", "biases")
        return vars(self.projection) | {name: getattr(self.expansion, name) for name in names}

    def score(self, planes: Array) -> Array:
        """Return the (classes, n) scores of (dimensions, n) projected features."""
        if not self.on_network:
            return self.expansion.score_planes(planes).T
        own = planes[: len(self.expansion.biases)]
        if not len(self.expansion.vectors):
            return own + self.expansion.biases.astype(np.float32)[:, None]
        return own + self.expansion.score_planes(planes).T
