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
    residual: Array,
    alpha: Array,
    y: Array,
    domain: Array,
    upper: Array,
    coupling: Array,
    bias: Bias,
) -> Array:
    """Return each domain's bias from the residuals ``y - f``, where ``f`` has no bias yet.

    The optimum leaves the bias of a domain with one class unbounded. Its function is a weaker copy
    of the other domains', so it takes their mean bias and their margin, both weakened alike. The
    bias then moves only if the domain's median sample would fall short of that margin.
    """
    biases = np.zeros(len(coupling))
    if bias == "none":
        return biases
    groups = bias_groups(len(coupling), bias)
    members = [(groups[domain] == group) & (upper > 0) for group in groups]
    defined = np.array([len(np.unique(y[member])) == 2 for member in members])
    for t in np.flatnonzero(defined):
        biases[t] = _optimal_bias(*(column[members[t]] for column in (residual, alpha, y, upper)))
    reach = coupling[:, defined].sum(axis=1)
    for t in np.flatnonzero(~defined):
        strength = 1.0
        if defined.any():
            strength = reach[t] / reach[defined].mean()
            biases[t] = strength * biases[defined].mean()
        if members[t].any():
            sign = y[members[t]][0]
            on_margin = np.median(residual[members[t]]) - sign * (1 - strength)
            biases[t] = sign * max(sign * biases[t], sign * on_margin)
    return biases


def _optimal_bias(residual: Array, alpha: Array, y: Array, upper: Array) -> float:
    """Put the free support vectors on the margin; with none, take the middle of what is optimal."""
    free = (alpha > 1e-9 * upper) & (alpha < (1 - 1e-9) * upper)
    if free.any():
        return float(residual[free].mean())
    wants_higher = (alpha < upper / 2) == (y > 0)
    sides = ((np.max, residual[wants_higher]), (np.min, residual[~wants_higher]))
    return float(np.mean([pick(side) for pick, side in sides if len(side)]))
