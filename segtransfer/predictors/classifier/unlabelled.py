"""Let unlabelled grid points tell the classifier how rare the objects are.

Clicks cannot: half of them lie on objects, and people click where the mask is wrong. So random
points join the fit with small costs, at first as background, and then with the labels that the fit
gives them. The constants were chosen with simulated clicks on the clicked parts of six EM sets.
"""

from collections.abc import Sequence

import numpy as np

from segtransfer._types import Array
from segtransfer.predictors.classifier.problem import (
    DomainSamples,
    Function,
    Problem,
    new_solver,
    solve,
)
from segtransfer.svm.kernels import Kernel

_POINTS, _ASSUMED, _MOST_LABELLED = 600, 60, 300
_COST = 0.035  # of a click's
_FIRST_WEIGHT = 1.5  # of the points together, in units of the class's own marks
_DOUBT = 0.3  # the share of its cost that a point keeps where the marks alone see an object
_ROUNDS, _LEVEL, _SLOPE = 3, -0.4, 1.0
_LEAST_KEPT, _MOST_SHIFT = 0.35, 0.4  # clicks on errors make a class seem up to thrice as common
_RARE, _COMMON = 0.3, 0.55  # the share of all objects, between which the points fade out
_SMOOTH_KERNEL, _MARK_NOISE, _POINT_NOISE = Kernel("rbf", 1.05), 0.1, 5.0


def random_points(everything: Array) -> Array:
    return everything[:: max(1, len(everything) // _POINTS)]


def class_shares(marks: DomainSamples, points: Array, class_count: int) -> Array:
    """Return about how much of the image each foreground class fills; 0 for one with no marks.

    If half of a class's marks outrank all but 3 % of the points, the class fills 6 % at most.
    Each sample is ranked by a kernel ridge regression that has not seen it.
    """
    marks, points = _thinned(marks), points[::2]
    both, count = np.concatenate([marks.samples, points]), len(marks.labels)
    noise = np.where(np.arange(len(both)) < count, _MARK_NOISE, _POINT_NOISE)
    inverse = np.linalg.inv(_SMOOTH_KERNEL(both, both) + 1 + np.diag(noise))
    shares = np.zeros(class_count)
    for label in np.setdiff1d(marks.labels, [0]):
        is_own = np.r_[marks.labels == label, np.zeros(len(points), bool)]
        left_out = is_own - inverse @ is_own / inverse.diagonal()
        above = np.sort((left_out[count:] > left_out[is_own, None]).sum(axis=1))
        bounds = (above + 1) / len(points) * (len(above) + 1) / np.arange(1, len(above) + 1)
        # The best few marks alone would rank by luck.
        shares[label - 1] = min(bounds[len(above) // 3 :].min(), 0.5)
    return shares


def rarity(shares: Array) -> float:
    """Return 1 where the objects are rare, falling to 0 where they fill half of the image."""
    return float(np.interp(shares.sum(), (_RARE, _COMMON), (1, 0)))


def fit_with_points(
    problems: Sequence[Problem], points: Sequence[Array], label: int, share: float, cost: float
) -> list[Function]:
    """Fit each machine with the points, which the mean score of all machines labels.

    ``share`` is the class's of the image, a part of which it keeps whatever the fit says.
    ``cost`` is that of a click, times the objects' rarity.
    """
    quick = [one._replace(tables=list(map(_thinned, one.tables))) for one in problems]
    solvers = list(map(new_solver, problems))

    def with_points(some: Sequence[Problem], votes: Array) -> list[Problem]:
        """A vote's sign is a point's class, and its size the cost."""
        result = []
        for problem, samples in zip(some, points, strict=True):
            target, *references = problem.tables
            added = (samples, label * (votes > 0), np.abs(votes))
            joined = DomainSamples(*map(np.concatenate, zip(target, added, strict=True)))
            result.append(problem._replace(tables=[joined, *references]))
        return result

    def mean_score(functions: Sequence[Function]) -> Array:
        triples = zip(functions, points, problems, strict=True)
        return np.mean([f.at(samples, problem.kernel) for f, samples, problem in triples], axis=0)

    def scores(some: Sequence[Problem]) -> Array:
        pairs = zip(some, solvers, strict=True)
        return mean_score([solve(problem, label, warm=solver) for problem, solver in pairs])

    marks, count = problems[0].tables[0], len(points[0])
    own = marks.costs[marks.labels == label].sum() / marks.costs.max()
    votes = np.full(count, -cost * min(_COST, _FIRST_WEIGHT * own / count))
    votes[scores(quick) > 0] *= _DOUBT
    for _ in range(_ROUNDS):
        found = scores(with_points(quick, votes))
        # At least half stay background, so that the class cannot flood the image.
        votes = cost * _COST * np.tanh(_SLOPE * (found - max(_LEVEL, np.median(found))))
    functions = [solve(problem, label) for problem in with_points(problems, votes)]
    # Where a class overlaps the background, the hinge loss gives all of the overlap to the latter.
    found = mean_score(functions)
    shift = np.clip(-np.quantile(found, 1 - _LEAST_KEPT * share), 0, _MOST_SHIFT)
    return [function._replace(bias=function.bias + float(shift)) for function in functions]


def with_assumed_background(problem: Problem, points: Array) -> Problem:
    """Where no sample is background, some of the points serve as that."""
    (marks, *references), points = problem.tables, points[:: len(points) // _ASSUMED or 1]
    # Even one click must weigh enough to stand out from them.
    marks = marks._replace(
        costs=np.maximum(marks.costs, len(points) / 2 / max(len(marks.costs), 1))
    )
    assumed = (points, np.zeros(len(points), np.int64), np.ones(len(points)))
    joined = DomainSamples(*map(np.concatenate, zip(marks, assumed, strict=True)))
    return problem._replace(tables=[joined, *references])


def _thinned(table: DomainSamples) -> DomainSamples:
    step = len(table.labels) // (_MOST_LABELLED + 1) + 1
    return DomainSamples(table.samples[::step], table.labels[::step], table.costs[::step] * step)
