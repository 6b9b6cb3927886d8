"""Judge from a few clicks how much a reference is worth.

Cross-validation on twenty clicks is mostly noise. A Gaussian process with the machine's kernel
stands in for it: its likelihood is exact, smooth, and not biased by how the clicks were picked.
"""

import numpy as np

from segtransfer._types import Array

_AMPLITUDE = 3.0
_NOISE = 0.5
_SHARES = np.array([1.0, 0.6, 0.0])  # of the recipe's sharing
_LOG_PRIOR = np.log([0.9, 0.07, 0.03])


def likeliest_sharing(gram: Array, signs: Array, predicted: Array, usual: float) -> float:
    """Return the sharing under which the reference's ``predicted`` scores best explain the clicks."""
    beliefs = _LOG_PRIOR.copy()
    for index, sharing in enumerate(usual * _SHARES):
        covariance = _AMPLITUDE * (1 - sharing**2) * gram + _NOISE * np.eye(len(signs))
        residual = signs - sharing * np.tanh(predicted)
        misfit = residual @ np.linalg.solve(covariance, residual)
        beliefs[index] -= 0.5 * (misfit + np.linalg.slogdet(covariance)[1])
    return float(usual * _SHARES[np.argmax(beliefs)])


def is_learnable(gram: Array, signs: Array) -> bool:
    """Return whether labels have anything to do with their features, by leaving each one out."""
    inverse = np.linalg.inv(gram + _NOISE * np.eye(len(signs)))
    centred = signs - signs.mean()
    left_out = centred - inverse @ centred / inverse.diagonal()
    return bool(np.corrcoef(left_out, centred)[0, 1] > 3 / np.sqrt(len(signs)))
