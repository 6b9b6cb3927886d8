"""Shorten an RBF expansion with a bounded error, since scoring time follows its length."""

import numpy as np

from segtransfer._types import Array
from segtransfer.learn.kernels import squared_distances

_SHORTEST = 64
_LONGEST = 1500  # beyond this the search itself would be slow
_RIDGE = 1e-6


def reduce_expansion(
    vectors: Array, weights: Array, sigma: float, samples: Array, error: float
) -> tuple[Array, Array, float]:
    """Return the rows of ``vectors`` to keep, their new weights, and what to add to the bias.

    Vectors are added greedily until the root-mean-square change of the function is below ``error``
    on ``samples`` and on the vectors themselves, which lie where the decision is close.
    """
    unchanged = (np.arange(len(weights)), weights, 0.0)
    if not _SHORTEST < len(weights) <= _LONGEST:
        return unchanged
    points = np.concatenate([vectors, samples])
    design = np.exp(squared_distances(points, vectors) / (-2 * sigma**2))
    means = design.mean(axis=0)
    design -= means
    gram = design.T @ design / len(points)
    overlap = gram @ weights
    # A Cholesky factor grows by one column per pick, and with it what each vector could still add.
    left, novelty, missing = overlap.copy(), gram.diagonal() + _RIDGE, float(weights @ overlap)
    factor = np.zeros_like(gram)
    kept: list[int] = []
    for count in range(len(weights)):
        if missing <= error**2:
            chosen = gram[np.ix_(kept, kept)] + _RIDGE * np.eye(count)
            fitted = np.linalg.solve(chosen, overlap[kept])
            return np.array(kept, int), fitted, float(means @ weights - means[kept] @ fitted)
        best = int(np.argmax(left**2 / novelty))
        root = np.sqrt(novelty[best])
        factor[count] = (gram[best] - factor[:count, best] @ factor[:count]) / root
        step = left[best] / root
        left -= step * factor[count]
        novelty = np.maximum(novelty - factor[count] ** 2, _RIDGE)
        novelty[best] = np.inf
        missing -= step**2
        kept.append(best)
    return unchanged
