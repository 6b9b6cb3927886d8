"""Draw an audit's points: a plain random sample of each stratum, and more where errors gather.

Strata follow the rank of the model's doubt and not its value, since a model that has moved to
another microscope is seldom calibrated. The estimate is unbiased however useless that rank is.
"""

from typing import NamedTuple

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.auditing.census import LEVELS, Census

# Where each stratum ends, most doubtful first, in volumes of the mask; and its expected errors.
_IN_MASK = ((0.15, 0.4), (0.4, 0.15), (np.inf, 0.05))
_OUTSIDE = ((0.15, 0.35), (0.4, 0.15), (1.0, 0.05), (3.0, 0.012), (np.inf, 0.002))
_LEAST_MASK = 0.005  # of the volume; a mask that is nearly empty may have missed much
_LEAST_IN_MASK = 0.3  # of the points, which precision needs
LEAST_PER_STRATUM = 2


class Sample(NamedTuple):
    """Per point: its place, its stratum, and that one's share of the volume.

    ``errors`` is the relative standard error of the share, where only some blocks were counted.
    """

    points: Array
    strata: Array
    shares: Array
    errors: Array


def draw_sample(census: Census, count: int, avoided: set[tuple[int, ...]], seed: int) -> Sample:
    """The points are shuffled, so that the first ones are a sample too."""
    totals = census.counts.sum(axis=0)
    if not totals.any():
        raise InputError("The regions are empty, so there is nothing to audit. Check --within.")
    strata, error_rates = _strata(totals.reshape(-1, LEVELS) / totals.sum())
    by_block = census.counts @ (strata[:, None] == np.arange(len(error_rates)))
    shares = by_block.sum(axis=0) / totals.sum()
    misfits = by_block - shares * by_block.sum(axis=1, keepdims=True)
    errors = np.sqrt((1 - census.share) * (misfits**2).sum(axis=0)) / by_block.sum(axis=0)

    candidates = census.candidates[np.argsort(census.candidates["lot"])]
    if avoided:
        candidates = candidates[[tuple(p) not in avoided for p in candidates["point"].tolist()]]
    members = [np.flatnonzero(strata[candidates["kind"]] == n) for n in range(len(shares))]
    labels = np.array([np.flatnonzero(strata == n)[0] // LEVELS for n in range(len(shares))])
    sizes = _allocated(count, shares, error_rates, labels, np.array(list(map(len, members))))
    random = np.random.default_rng(seed)
    chosen = np.concatenate([rows[:size] for rows, size in zip(members, sizes, strict=True)])
    turns = np.concatenate([(np.arange(size) + random.random(size)) / size for size in sizes])
    turns += random.normal(0, 0.02, len(turns))
    chosen = candidates[chosen[np.argsort(turns)]]
    own = strata[chosen["kind"]]
    return Sample(chosen["point"], own + 1, shares[own], errors[own])


def _strata(shares: Array) -> tuple[Array, Array]:
    """Return the stratum of each kind, or -1 if no voxel is of it, and the strata's error rates."""
    strata = np.full(shares.shape, -1)
    rates: list[float] = []
    for label, row in enumerate(shares):
        ends, expected = zip(*(_IN_MASK if label else _OUTSIDE), strict=True)
        volume = row.sum() if label else max(shares[1:].sum(), _LEAST_MASK)
        middles = np.cumsum(row[::-1])[::-1] - row / 2
        parts = np.searchsorted(np.multiply(ends, volume or 1), middles)
        for part in np.unique(parts[row > 0]):
            strata[label, (parts == part) & (row > 0)] = len(rates)
            rates.append(expected[part])
    return strata.ravel(), np.array(rates)


def _allocated(count: int, shares: Array, rates: Array, labels: Array, available: Array) -> Array:
    """Neyman's allocation, with enough points in each class of the mask to judge it."""
    if count < LEAST_PER_STRATUM * len(shares):
        raise InputError(
            f"{count} points are too few to audit this mask. Ask for at least "
            f"{LEAST_PER_STRATUM * len(shares)}; 200 is usual."
        )
    wanted, classes = shares * np.sqrt(rates * (1 - rates)), np.unique(labels[labels > 0])
    least = _LEAST_IN_MASK / (1 - _LEAST_IN_MASK) * wanted[labels == 0].sum() / max(len(classes), 1)
    for label in classes:
        wanted[labels == label] *= max(least / wanted[labels == label].sum(), 1)
    sizes = np.minimum(available, LEAST_PER_STRATUM)
    for _ in range(min(count, available.sum()) - sizes.sum()):
        sizes[np.where(sizes < available, wanted / (sizes + 0.5), -1).argmax()] += 1
    return sizes
