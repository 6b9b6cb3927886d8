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
_SKILLS = (0.25, 0.6)  # of a reference at the clicked objects, between which it gains our trust
_FEWEST_OBJECTS = 3  # clicked ones; fewer would rank by luck
_MOST_OBJECTS = 0.8  # of the image; with more, even a perfect reference ranks them as chance does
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
    """Return from 0 to 1 for a reference, by how it ranks the clicked objects among all points.

    ``everything`` is a sample of the target's features.
    """
    signs = np.where(reference.labels > 0, 1.0, -1.0)
    if len(np.unique(signs[:_JUDGED])) < 2:
        return 1.0  # one class alone cannot be judged
    few = reference.samples[:_JUDGED]
    if len(few) == _JUDGED and not _is_learnable(kernel(few, few), signs[:_JUDGED]):
        return 0.0
    # Clicks on a class that the reference does not know speak neither for it nor against it.
    objects = target.samples[(target.labels > 0) & np.isin(target.labels, reference.labels)]
    if len(objects) < _FEWEST_OBJECTS:
        return 1.0
    alone = CACHE.computed(  # clicks do not change it
        ("reference alone", arrays_digest(*reference), kernel.sigma),
        lambda: solve(Problem([reference._replace(labels=signs)], np.ones((1, 1)), kernel), 1),
        lambda function: function.vectors.nbytes,
    )
    at_objects, everywhere = (alone.at(samples, kernel) for samples in (objects, everything[::8]))
    rank = np.mean(at_objects[:, None] > everywhere)
    # The skill is 0 by chance, and 1 at best, when objects outrank all but half of each other.
    skill = (2 * rank - 1) / (1 - min(float(np.mean(everywhere > 0)), _MOST_OBJECTS))
    return float(np.interp(skill, _SKILLS, (0, 1)))


def discount(reference: Domain, target: Domain, elsewhere: float) -> float:
    """Return the factor on the sharing of a reference that may be from another microscope.

    While no mark lies on an object, that reference alone knows the objects, and so counts in full.
    """
    labels = target.labelled.labels
    if not labels.any() or unlikeness(target, reference) < SAME_MICROSCOPE:
        return 1.0
    return float(elsewhere ** np.interp(len(labels), _MARK_COUNTS, (_FIRST_POWER, 1)))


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
