"""A solver for many samples: the base kernel is factored, the coupling stays exact.

With ``k(x, x') ~ <phi(x), phi(x')>``, domain t's function is ``<V[t], phi(x)>`` for
``V[t] = sum_i alpha_i y_i B[t, t_i] phi(x_i)``. Dual coordinate ascent keeps the small matrix V up
to date, so neither a Gram matrix nor the product of the two feature maps is ever formed.
"""

from typing import NamedTuple

import numpy as np

from segtransfer._jit import jit
from segtransfer._types import Array
from segtransfer.svm.kernels import Kernel

_ROWS_PER_BLOCK = 4096


class LandmarkMap:
    """Nystroem features of the RBF kernel; exact on the landmarks themselves."""

    def __init__(self, landmarks: Array, sigma: float) -> None:
        self.landmarks, self.kernel = landmarks, Kernel("rbf", sigma)
        values, vectors = np.linalg.eigh(self.kernel(landmarks, landmarks))
        kept = values > 1e-9 * values[-1]
        self.whitening = vectors[:, kept] / np.sqrt(values[kept])

    def __call__(self, X: Array) -> Array:
        """Return the float32 features of the samples `X`."""
        features = np.empty((len(X), self.whitening.shape[1]), np.float32)
        for start in range(0, len(X), _ROWS_PER_BLOCK):
            rows = slice(start, start + _ROWS_PER_BLOCK)
            features[rows] = self.kernel.expand(X[rows], self.landmarks, self.whitening)
        return features


class FactoredSolution(NamedTuple):
    """A domain with couplings ``b`` to the fitted ones scores ``b @ parts @ phi(x) + bias``."""

    parts: Array
    bias: float
    converged: bool
    rounds: int


def solve_factored(
    features: Array,
    y: Array,
    domain: Array,
    coupling: Array,
    cost: Array,
    *,
    logistic: bool = False,
    fit_intercept: bool = False,
    tol: float = 1e-3,
    max_iter: int = 1000,
) -> FactoredSolution:
    """Minimise ``sum cost_i loss(y_i f(x_i)) + |f|^2 / 2 + bias^2 / 2``.

    It stops when the duality gap is under `tol` times that objective, or after `max_iter` rounds.
    """
    if (coupling == 1).all():  # pooling needs one function, not T equal ones
        rows, solved_coupling = np.zeros_like(domain), np.ones((1, 1))
    else:
        rows, solved_coupling = domain, np.ascontiguousarray(coupling)
    beta = np.zeros(len(y))
    problem = (features, y, rows, solved_coupling, cost, beta)
    rounds = _ascend(*problem, bool(logistic), float(fit_intercept), float(tol), int(max_iter))
    parts = _sum_by_domain(features, beta, domain, len(coupling))
    return FactoredSolution(parts, fit_intercept * beta.sum(), rounds < max_iter, rounds)


@jit(fastmath=True)
def _sum_by_domain(features: Array, beta: Array, domain: Array, n_domains: int) -> Array:
    parts = np.zeros((n_domains, features.shape[1]))
    for i in range(len(beta)):
        if beta[i] != 0:
            _add_scaled(parts[domain[i]], features[i], beta[i])
    return parts


@jit(fastmath=True)
def _add_scaled(total: Array, vector: Array, scale: float) -> None:
    for j in range(len(vector)):
        total[j] += scale * vector[j]


@jit(fastmath=True)
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@jit()
def _loss_and_gap(margin: float, share: float, logistic: bool) -> tuple[float, float]:
    """Return a sample's loss and its part of the duality gap; `share` is ``alpha / cost``."""
    if not logistic:
        loss = max(0.0, 1 - margin)
        return loss, loss - share * (1 - margin)
    loss = np.logaddexp(0.0, -margin)
    entropy = -share * np.log(share) - (1 - share) * np.log1p(-share) if 0 < share < 1 else 0.0
    return loss, loss - entropy + share * margin


@jit()
def _best_logistic_share(margin: float, share: float, stiffness: float) -> float:
    """Solve ``logit(p) + margin + stiffness (p - share) = 0`` by bracketed Newton steps."""
    low, high = -margin - stiffness * (1 - share), -margin + stiffness * share
    logit, p = -margin, share
    for _ in range(60):
        p = 1 / (1 + np.exp(-logit))
        excess = logit + margin + stiffness * (p - share)
        if abs(excess) < 1e-7:
            break
        low, high = (low, logit) if excess > 0 else (logit, high)
        step = excess / (1 + stiffness * p * (1 - p))
        logit = logit - step if abs(step) < (high - low) / 2 else (low + high) / 2
    return p


@jit()
def _ascend(
    features: Array,
    y: Array,
    domain: Array,
    coupling: Array,
    cost: Array,
    beta: Array,
    logistic: bool,
    intercept: float,
    tol: float,
    max_iter: int,
) -> int:
    """Each round measures the gap, then spends a few passes' work on the samples that cause it."""
    n = len(y)
    functions, bias = np.zeros((len(coupling), features.shape[1])), 0.0
    curvature, gaps, active = np.empty(n), np.empty(n), np.empty(n, np.int64)
    for i in range(n):
        own = coupling[domain[i], domain[i]] * _dot(features[i], features[i])
        curvature[i] = max(own + intercept, 1e-12)
    state = 1
    for done in range(max_iter):
        objective, gap = 0.0, 0.0
        for i in range(n):
            score = _dot(functions[domain[i]], features[i]) + bias
            loss, part = _loss_and_gap(y[i] * score, abs(beta[i]) / cost[i], logistic)
            gaps[i] = cost[i] * part
            objective, gap = objective + cost[i] * loss + beta[i] * score / 2, gap + gaps[i]
        if gap <= tol * objective:
            return done
        count = 0
        for i in range(n):
            if gaps[i] > 0.01 * gap / n or (not logistic and 0 < abs(beta[i]) < cost[i]):
                active[count], count = i, count + 1
        for _ in range(min(n // max(count, 1), 50)):
            for position in range(count):
                state = state * 48271 % 2147483647  # shuffle without touching a global generator
                other = position + state % (count - position)
                i = active[other]
                active[other], active[position] = active[position], i
                margin = y[i] * (_dot(functions[domain[i]], features[i]) + bias)
                share, stiffness = abs(beta[i]) / cost[i], curvature[i] * cost[i]
                if logistic:
                    share = _best_logistic_share(margin, share, stiffness)
                else:
                    share = min(max(share + (1 - margin) / stiffness, 0.0), 1.0)
                step = y[i] * share * cost[i] - beta[i]
                if step != 0:
                    beta[i], bias = y[i] * share * cost[i], bias + intercept * step
                    for t in range(len(coupling)):
                        _add_scaled(functions[t], features[i], step * coupling[domain[i], t])
    return max_iter
