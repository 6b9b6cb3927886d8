"""The fitted classifier of a model's target domain."""

from dataclasses import dataclass

from segtransfer._types import Array
from segtransfer.classifier.projection import Projection
from segtransfer.learn.expansion import KernelExpansion


@dataclass(frozen=True, eq=False)
class Machine:
    """Gives one score per foreground class, positive within it.

    Attributes
    ----------
    threshold
        The probability above which a voxel is best taken for foreground.
    sharing
        For each reference, the correlation of its decision function with the target's.
    resemblance
        For each reference, how like the target's its unlabelled features are, from 0 to 1.
    """

    projection: Projection
    expansion: KernelExpansion
    threshold: float
    sharing: tuple[float, ...]
    resemblance: tuple[float, ...]

    def score(self, planes: Array) -> Array:
        """Return the (classes, n) scores of (dimensions, n) projected features."""
        return self.expansion.score_planes(planes).T
