"""Judge from a few clicks how much a reference is worth.

Cross-validation on twenty clicks is mostly noise. Gaussian processes with the machine's kernel
stand in for it: their likelihood is exact, smooth, and not biased by how the clicks were picked.
"""

import numpy as np

from segtransfer._types import Array

_NOISE = 0.6
_LOWEST_RANK = 0.72
_FEWEST_OBJECTS = 3


def trust(gram: Array, signs: Array, at_clicks: Array, everywhere: Array) -> float:
    """Return 1, 0.7 or 0 for a reference, from its scores at the clicks and at random cells."""
    related = _log_likelihood(signs - np.tanh(at_clicks), 0.2 * gram)
    unrelated = _log_likelihood(signs + 0.5, 0.7 * gram)  # then most of the image is background
    evidence = related - unrelated
    objects = at_clicks[signs > 0]
    overlooks = (
        len(objects) >= _FEWEST_OBJECTS and np.mean(objects[:, None] > everywhere) < _LOWEST_RANK
    )
    # Wrong clicks and honest differences count a little against even a good reference, per click.
    refuted = -4.5 - 0.12 * len(signs)
    if evidence < refuted or (overlooks and evidence < 0):
        return 0.0
    return 0.7 if evidence < 0.7 * refuted else 1.0


def is_learnable(gram: Array, signs: Array) -> bool:
    """Return whether labels have anything to do with their features, by leaving each one out."""
    inverse = np.linalg.inv(gram + _NOISE * np.eye(len(signs)))
    centred = signs - signs.mean()
    left_out = centred - inverse @ centred / inverse.diagonal()
    return bool(np.corrcoef(left_out, centred)[0, 1] > 4 / np.sqrt(len(signs)))


def _log_likelihood(residual: Array, covariance: Array) -> float:
    covariance = covariance + _NOISE * np.eye(len(residual))
    misfit = residual @ np.linalg.solve(covariance, residual)
    return float(-0.5 * (misfit + np.linalg.slogdet(covariance)[1]))
