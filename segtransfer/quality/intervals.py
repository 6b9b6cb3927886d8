"""Estimates and 95 % intervals from the answers to a stratified sample.

Each answer stands for an equal part of its stratum, which makes the volumes unbiased. Intervals
come from reweighting the answers at random (the Bayesian bootstrap). For each end of an interval,
every stratum also gets a prior, a fraction of an answer, that pushes that end outwards, since
finding no error in a stratum does not prove that it has none. Where only some blocks were
surveyed, the answers in one block err together, so they share one weight.
"""

from typing import Any, NamedTuple

import numpy as np

from segtransfer._types import Array

MEASURES = ("volume_fraction", "precision", "recall", "iou")
_DRAWS = 4000
_CELLS = 6  # true and false positive, false and true negative, outside, and of another class
_OUTSIDE = 4
_CONFUSED = 5
_PRIOR = np.array([0.3, 0.3, 0.12, 0.12, 0.12, 0])  # smaller for the far larger background
_AGREEING = np.array([1, 0, 0, 1, 1, 0])
_FOR_SCORES = ((np.array([0, 1, 1, 0, 1, 0]), 0.025), (_AGREEING, 0.975))
_FOR_VOLUME = ((np.array([0, 1, 0, 1, 1, 0]), 0.025), (np.array([1, 0, 1, 0, 1, 0]), 0.975))
_FACTORS = np.r_[np.arange(1.5, 8, 0.5), 8, 10, 12, 16]


class Answers(NamedTuple):
    """Per point of the sample; ``truth`` is -1 where it has no answer.

    ``shares`` and ``errors`` are as in ``DrawnPoints``. ``batches`` numbers pooled samples.
    """

    batches: Array
    strata: Array
    shares: Array
    errors: Array
    found: Array
    truth: Array
    inside: Array
    blocks: Array
    """The surveyed block that it lies in, as ``strata.blocks_of`` numbers them."""
    weights: Array | None = None
    """Where the points of a stratum come from several images, they stand for unequal parts."""


def estimates(answers: Answers, label: int | None) -> dict[str, Any]:
    """Return each measure of one class, or for None of all, where a wrong class is an error."""
    strata = _strata(answers, label)
    best = _measures(sum(share * seen / seen.sum() for share, _, seen, *_ in _filled(strata)))
    bounds = _bounds(strata, 1.0)
    result: dict[str, Any] = {}
    for name, value, (low, high) in zip(MEASURES, best, bounds.T, strict=True):
        if np.isnan(value):  # such as the precision of an empty mask
            result[name] = {"estimate": None, "low": 0.0, "high": 1.0}
        else:
            low, high = np.fmin(low, value), np.fmax(high, value)
            result[name] = {"estimate": float(value), "low": float(low), "high": float(high)}
    return result


def points_to_halve(answers: Answers) -> int | None:
    """Return how many more answers would halve the intervals, or None if no number would."""
    strata = _strata(answers, None)
    widths = np.diff(_bounds(strata, 1.0), axis=0)
    for factor in _FACTORS:
        ratios = np.diff(_bounds(strata, factor), axis=0)[widths > 0] / widths[widths > 0]
        if not len(ratios) or ratios.max() <= 0.52:  # the draws are only so exact
            return round((factor - 1) * np.count_nonzero(answers.truth >= 0))
    return None


class _Stratum(NamedTuple):
    """``seen`` counts the answers in each of the ``_CELLS``.

    ``together`` is the part of ``seen`` in each block that has several answers.
    """

    share: float
    error: float
    seen: Array
    prior: Array
    together: Array


def _strata(answers: Answers, label: int | None) -> list[_Stratum]:
    found, true = (a > 0 if label is None else a == label for a in (answers.found, answers.truth))
    is_answered = (answers.truth >= 0) | ~answers.inside

    places = np.column_stack([answers.batches, answers.blocks])
    _, place, counts_by_block = np.unique(places, axis=0, return_inverse=True, return_counts=True)
    is_clustered = (counts_by_block[place.ravel()] > 1) & (answers.errors > 0) & is_answered
    clusters, block = np.unique(np.where(is_clustered, place.ravel(), -1), return_inverse=True)

    def cells(true: Array | bool) -> Array:
        return np.where(answers.inside, 2 * ~found + np.logical_not(true), _OUTSIDE)

    is_confused = (cells(true) == 0) & (answers.found != answers.truth)
    given = np.where(is_confused, _CONFUSED, cells(true))

    def counts(rows: Array, of_points: Array) -> Array:
        """Unequal weights add up to the number of equal answers that are worth as much."""
        parts = np.ones(rows.sum()) if answers.weights is None else answers.weights[rows]
        return np.bincount(of_points[rows], parts * parts.sum() / (parts @ parts or 1), _CELLS)

    strata, classes = [], max(answers.found.max(), 1)
    for batch, number in np.unique(np.column_stack([answers.batches, answers.strata]), axis=0):
        in_batch = answers.batches == batch
        rows = in_batch & (answers.strata == number)
        weight = np.count_nonzero(in_batch & is_answered) / np.count_nonzero(is_answered)
        either = counts(rows, cells(True)) + counts(rows, cells(False))
        prior = 2 * either / either.sum() * _PRIOR * weight
        if label is not None:  # a missed voxel may be of any class
            prior[2] /= classes
        if weight:
            share, error = answers.shares[rows][0] * weight, answers.errors[rows][0]
            seen, together = counts(rows & is_answered, given), np.zeros((len(clusters), _CELLS))
            np.add.at(together, (block[rows & is_clustered], given[rows & is_clustered]), 1)
            strata.append(_Stratum(share, error, seen, prior, together))
    return strata


def _filled(strata: list[_Stratum]) -> list[_Stratum]:
    """Where a stratum has no answer yet, the mask is taken at its word."""
    return [s if s.seen.any() else s._replace(seen=s.prior * _AGREEING) for s in strata]


def _bounds(strata: list[_Stratum], factor: float) -> Array:
    """Return the (2, measures) bounds, as if each answer had been given ``factor`` times."""
    low, high = (np.quantile(_draws(strata, factor, cells), q, axis=0) for cells, q in _FOR_SCORES)
    ends = (np.quantile(_draws(strata, factor, cells)[:, 0], q) for cells, q in _FOR_VOLUME)
    low[0], high[0] = ends
    return np.stack([low, high])


def _draws(strata: list[_Stratum], factor: float, prior_cells: Array) -> Array:
    random, cells = np.random.default_rng(0), np.zeros((_DRAWS, _CELLS))
    # A block that is rich in objects is rich in all their strata, so those shares err together.
    shift, largest = random.standard_normal((_DRAWS, 1)), max(stratum.share for stratum in strata)
    by_block = random.gamma(factor, size=(_DRAWS, len(strata[0].together)))
    for share, error, seen, prior, together in strata:
        alone, counts_by_block = seen - together.sum(axis=0), together.sum(axis=1)
        # The prior counts as a cluster of the mean size, since unseen errors cluster too.
        cluster_size = max(
            (alone.sum() + counts_by_block @ counts_by_block) / max(seen.sum(), 1), 1
        )
        weights = random.gamma(factor * alone, size=(_DRAWS, _CELLS)) + by_block @ together
        weights += cluster_size * random.gamma(prior * prior_cells, size=(_DRAWS, _CELLS))
        weights += 1e-300 * (prior * prior_cells > 0)
        scale = share * np.exp(shift * error * (-1 if share == largest else 1))
        cells += scale * weights / weights.sum(axis=1, keepdims=True)
    return _measures(cells)


def _measures(cells: Any) -> Array:
    both, extra, missed, neither, _, confused = np.moveaxis(cells, -1, 0)
    in_mask, true = both + confused + extra, both + confused + missed
    parts = np.stack([true, both, both, both], axis=-1)
    wholes = np.stack([true + extra + neither, in_mask, true, true + extra], axis=-1)
    return parts / np.where(wholes > 0, wholes, np.nan)
