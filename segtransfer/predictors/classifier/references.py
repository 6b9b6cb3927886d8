"""Judge the references: by the clicks, and by how their features resemble the target's."""

from collections.abc import Sequence

import numpy as np

from segtransfer._cache import CACHE, arrays_digest
from segtransfer._types import Array
from segtransfer.predictors.classifier.problem import DomainSamples, Problem, solve
from segtransfer.samples.domain import Domain
from segtransfer.svm.embedding import DomainDistances, domain_similarity
from segtransfer.svm.kernels import Kernel

SAME_MICROSCOPE = 0.3
"""An ``unlikeness``. It is 0.14 and 0.18 between two stacks of EPFL and of cdeep3m, and 0.48 to 1.7
between those sets and vnc."""
_REFUTED = -4.5  # the log-likelihood ratio at which a reference keeps two thirds of its weight
_REFUTED_PER_CLICK = -0.12  # since wrong clicks count a little against even a good reference
_DOUBTED = (0.5, 2)  # multiples of that ratio, between which it loses our trust
_RANKS = (0.6, 0.8)  # of the clicked objects among all points, which it must reach; 0.5 is chance
_FEWEST_OBJECTS = 3  # clicked ones; fewer would rank by luck
_UNJUDGED = 0.7  # the trust in a reference of one class alone
_ELSEWHERE = (0.2, 0.4)  # the unlikeness over which a reference comes to be another microscope's
_ENOUGH_OBJECTS = 4  # clicks on them, until which the reference alone knows the objects
_MARK_COUNTS = (10, 30)  # between which marks come to correct another microscope's reference
_FIRST_POWER = 3  # of the recipe's ``elsewhere``, until they do
_JUDGED = 300  # samples that show whether a reference's labels can be learnt
_NOISE = 0.6  # of those labels, in a Gaussian process
_CHANCE = 4  # standard errors, within which its predictions follow the labels by luck
_ROWS = 500  # of each domain, for the resemblances
_LEAST_WIDTH = 0.2  # of their kernel; or sampling noise would tell equal domains apart


def trust(
    reference: DomainSamples, target: DomainSamples, everything: Array, kernel: Kernel
) -> float:
    """Return from 0 to 1 for a reference. ``everything`` is a sample of the target's features.

    Cross-validation on twenty clicks is mostly noise. Gaussian processes with the classifier's
    kernel stand in for it: their likelihood is exact, and not biased by how clicks were picked.
    """
    signs = np.where(reference.labels > 0, 1.0, -1.0)
    if len(np.unique(signs[:_JUDGED])) < 2:
        return _UNJUDGED
    few = reference.samples[:_JUDGED]
    if len(few) == _JUDGED and not _is_learnable(kernel(few, few), signs[:_JUDGED]):
        return 0.0
    # Clicks on a class that the reference does not know speak neither for it nor against it.
    rows = np.flatnonzero(np.isin(target.labels, reference.labels))
    if not len(rows):
        return 1.0
    alone = CACHE.computed(  # clicks do not change it
        ("reference alone", arrays_digest(*reference), kernel.sigma),
        lambda: solve(Problem([reference._replace(labels=signs)], np.ones((1, 1)), kernel), 1),
        lambda function: function.vectors.nbytes,
    )
    rows = rows[:: len(rows) // _JUDGED + 1]
    clicks, truth = target.samples[rows], np.where(target.labels[rows] > 0, 1.0, -1.0)
    at_clicks, everywhere = (alone.at(samples, kernel) for samples in (clicks, everything[::8]))
    return _trust_from_scores(kernel(clicks, clicks), truth, at_clicks, everywhere)


def _trust_from_scores(gram: Array, signs: Array, at_clicks: Array, everywhere: Array) -> float:
    related = _log_likelihood(signs - np.tanh(at_clicks), 0.2 * gram)
    unrelated = _log_likelihood(signs + 0.5, 0.7 * gram)  # then most of the image is background
    evidence, objects = related - unrelated, at_clicks[signs > 0]
    trusted = np.interp(evidence / (_REFUTED + _REFUTED_PER_CLICK * len(signs)), _DOUBTED, (1, 0))
    if len(objects) >= _FEWEST_OBJECTS and evidence < 0:
        trusted *= np.interp(np.mean(objects[:, None] > everywhere), _RANKS, (0, 1))
    return float(trusted)


def _log_likelihood(residual: Array, covariance: Array) -> float:
    covariance = covariance + _NOISE * np.eye(len(residual))
    misfit = residual @ np.linalg.solve(covariance, residual)
    return float(-0.5 * (misfit + np.linalg.slogdet(covariance)[1]))


def discount(reference: Domain, target: Domain, elsewhere: float) -> float:
    """Return the factor on the sharing of a reference that may be from another microscope."""
    labels = target.labelled.labels
    power = np.interp(len(labels), _MARK_COUNTS, (_FIRST_POWER, 1))
    power *= min(np.count_nonzero(labels) / _ENOUGH_OBJECTS, 1)
    return float(np.interp(unlikeness(target, reference), _ELSEWHERE, (1, elsewhere**power)))


def _is_learnable(gram: Array, signs: Array) -> bool:
    """Return whether labels have anything to do with their features, by leaving each one out."""
    inverse = np.linalg.inv(gram + _NOISE * np.eye(len(signs)))
    centred = signs - signs.mean()
    left_out = centred - inverse @ centred / inverse.diagonal()
    return bool(np.corrcoef(left_out, centred)[0, 1] > _CHANCE / np.sqrt(len(signs)))


def unlikeness(one: Domain, other: Domain) -> float:
    """Return how far the features' means and spreads differ, in units of that spread."""
    both = (one.deviation > 0) & (other.deviation > 0)
    first, second = one.deviation[both], other.deviation[both]
    shift = np.abs(one.mean - other.mean)[both] / np.sqrt(first * second)
    return float(np.mean(shift + np.abs(np.log(first / second))))


def resemblances(domains: Sequence[Domain]) -> Array:
    """Return the kernel between the domains' distributions of features, as a (T, T) matrix.

    Features are scaled alike for all, since standardising each would hide how they differ.
    """
    samples = [d.unlabelled[:: max(1, len(d.unlabelled) // _ROWS)] for d in domains]
    key = ("resemblances", arrays_digest(*samples))  # clicks do not change them
    return CACHE.computed(key, lambda: _resemblances(samples), lambda matrix: matrix.nbytes)


def _resemblances(samples: Sequence[Array]) -> Array:
    width = samples[0].shape[1]
    deviation = np.concatenate(samples).std(axis=0) + 1e-6
    squared = DomainDistances([table / deviation for table in samples], np.sqrt(width)).among
    between = np.sqrt(np.maximum(squared[np.triu_indices(len(samples), 1)], 0))
    return domain_similarity(squared, max(2 * float(np.median(between)), _LEAST_WIDTH))
