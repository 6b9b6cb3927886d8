"""The base kernels ``k(x, x')`` on feature vectors."""

from dataclasses import dataclass

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array

KERNEL_NAMES = ("linear", "poly", "rbf", "precomputed")
_BLOCK_VALUES = 2**21
_DISTANCE_SAMPLE = 2500


@dataclass(frozen=True)
class Kernel:
    """A base kernel.

    ``linear`` is ``<x, x'>``, ``poly`` is ``(<x, x'> + coef0) ** degree`` and ``rbf`` is
    ``exp(-|x - x'|^2 / (2 sigma^2))``. With ``precomputed``, a sample is its row of kernel values
    against the training samples.
    """

    name: str = "rbf"
    sigma: float = 1.0
    degree: int = 3
    coef0: float = 1.0

    def __post_init__(self) -> None:
        if self.name not in KERNEL_NAMES:
            raise InputError(f"Unknown kernel {self.name!r}; use one of {', '.join(KERNEL_NAMES)}.")
        if not 0 < self.sigma < np.inf:
            raise InputError(f"sigma is {self.sigma}; give a positive, finite bandwidth.")
        if self.degree < 1 or self.degree != int(self.degree):
            raise InputError(f"degree is {self.degree}; give a whole number of 1 or more.")

    def __call__(self, X: Array, vectors: Array) -> Array:
        """Return the (n, m) float64 kernel values between the rows of `X` and of `vectors`."""
        X, vectors = np.asarray(X, np.float64), np.asarray(vectors, np.float64)
        if self.name == "precomputed":
            return X
        if self.name == "rbf":
            exponent = squared_distances(X, vectors)
            exponent *= -0.5 / self.sigma**2
            return np.exp(exponent, out=exponent)
        products = X @ vectors.T
        return products if self.name == "linear" else (products + self.coef0) ** self.degree

    def diagonal(self, X: Array) -> Array:
        """Return ``k(x, x)`` for each training sample."""
        if self.name == "precomputed":
            return np.diagonal(X).copy()
        if self.name == "rbf":
            return np.ones(len(X))
        norms = np.einsum("ij,ij->i", X, X)
        return norms if self.name == "linear" else (norms + self.coef0) ** self.degree

    def expand(self, X: Array, vectors: Array, weights: Array) -> Array:
        """Return ``k(X, vectors) @ weights`` in float64, a bounded block of rows at a time."""
        sums = np.zeros((len(X), *weights.shape[1:]))
        step = max(1, _BLOCK_VALUES // max(1, len(weights)))
        for start in range(0, len(X) if len(weights) else 0, step):
            sums[start : start + step] = self(X[start : start + step], vectors) @ weights
        return sums


def squared_distances(X: Array, vectors: Array) -> Array:
    """Return the (n, m) squared Euclidean distances between two sets of rows."""
    centre = vectors.mean(axis=0)  # a large common offset would cancel the digits that matter
    X, vectors = X - centre, vectors - centre
    squares = X @ (-2 * vectors.T)
    squares += np.einsum("ij,ij->i", X, X)[:, None]
    squares += np.einsum("ij,ij->i", vectors, vectors)
    return np.maximum(squares, 0, out=squares)


def mean_distance(X: Array) -> float:
    """Return the mean distance between samples, the paper's bandwidth; 1 if they all coincide.

    Above 2,500 rows it is estimated from a fixed random sample.
    """
    if len(X) > _DISTANCE_SAMPLE:
        X = X[np.random.default_rng(0).choice(len(X), _DISTANCE_SAMPLE, replace=False)]
    X = np.asarray(X, np.float64)
    if len(X) < 2 or (X[0] == X).all():
        return 1.0
    squares = squared_distances(X, X)
    np.fill_diagonal(squares, 0)
    return float(np.sqrt(squares, out=squares).sum() / (len(X) * (len(X) - 1)))
