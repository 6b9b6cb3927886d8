"""What the solvers of the dual problem share: its constraints, its solution and its biases.

The problem is to maximise ``sum(a) - 1/2 sum a_i a_j y_i y_j B[t_i, t_j] k(x_i, x_j)`` under
``0 <= a_i <= upper_i``, with ``sum a_i y_i = 0`` over each group of samples that shares a bias.
"""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from segtransfer._types import Array

Bias: TypeAlias = Literal["domain", "shared", "none"]
"""One bias per domain, one for all domains, or none."""


class DualSolution(NamedTuple):
    """Gives ``f_t(x) = sum_i alpha[i] y[i] B[t, t_i] k(x, x_i) + biases[t]``."""

    alpha: Array
    biases: Array
    converged: bool
    iterations: int


def bias_groups(n_domains: int, bias: Bias) -> Array:
    """Return, for each domain, the index of the bias that it uses."""
    return np.arange(n_domains, dtype=np.int64) * (bias == "domain")


def balance(alpha: Array, y: Array, group: Array, upper: Array) -> None:
    """Lower the heavier class of each group, in place, until ``sum alpha y = 0`` there.

    Samples far from their bound give way first: those on it would mostly have to return.
    """
    for label, excess in enumerate(np.bincount(group, alpha * y)):
        heavy = np.flatnonzero((group == label) & (y * excess > 0) & (alpha > 0))
        heavy = heavy[np.argsort(alpha[heavy] / upper[heavy], kind="stable")]
        kept = np.clip(np.cumsum(alpha[heavy]) - abs(excess), 0, alpha[heavy])
        alpha[heavy] = np.where(kept > 1e-12 * abs(excess), kept, 0)


def recover_biases(
    residual: Array, alpha: Array, y: Array, group: Array, upper: Array, n_groups: int
) -> Array:
    """Return each group's bias from the residuals ``y - f``, where ``f`` has no bias yet.

    The optimum leaves the bias of a group with one class unbounded. Such a group takes the mean
    bias of the groups with both classes, moved only if its median sample would otherwise fall
    short of the margin. A group without samples takes that mean as it is.
    """
    biases = np.full(n_groups, np.nan)
    members = [(group == label) & (upper > 0) for label in range(n_groups)]
    free = (alpha > 1e-9 * upper) & (alpha < (1 - 1e-9) * upper)
    wants_higher = (alpha < upper / 2) == (y > 0)
    for label, member in enumerate(members):
        if len(np.unique(y[member])) < 2:
            continue
        if (member & free).any():
            biases[label] = residual[member & free].mean()
        else:
            below, above = residual[member & wants_higher], residual[member & ~wants_higher]
            ends = [pick(side) for pick, side in ((np.max, below), (np.min, above)) if len(side)]
            biases[label] = np.mean(ends)
    undefined = np.isnan(biases)
    inherited = 0.0 if undefined.all() else float(biases[~undefined].mean())
    for label in np.flatnonzero(undefined):
        member = members[label]
        biases[label] = inherited
        if member.any():
            pick = np.maximum if y[member][0] > 0 else np.minimum
            biases[label] = pick(inherited, np.median(residual[member]))
    return biases
