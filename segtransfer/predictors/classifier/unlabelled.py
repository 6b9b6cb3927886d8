"""Let unlabelled grid points tell the classifier how rare the objects are.

Clicks cannot: half of them lie on objects, and people click where the mask is wrong. So random
points join the fit with small costs, at first as background, and then with the labels that the fit
gives them.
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

_POINTS = 600  # enough to hold a few of a rare class
_MOST_LABELLED = 300  # of each domain in the rounds, which keeps a click quick
_COST = 0.035  # of a point, in units of a click's
_FIRST_WEIGHT = 1.5  # of the points together at first, in units of the class's own marks
_ASSUMED = 60  # of the points serve as background, for ridges that have no click on it
_DOUBT = 0.3  # the share of its cost that a point keeps where the marks alone see an object
_ROUNDS = 3  # in which the points take new labels
_LEVEL = -0.4  # the score above which a point is an object; the first round has pressed all down
_MOST_POSITIVE = 0.5  # the largest share of the points that a class gets, so that it cannot flood
_LEAST_KEPT = 0.35  # of a class's share; clicks on errors make it seem up to thrice as common
_MOST_SHIFT = 0.4  # of the scores, to keep that much
_FADING = (0.3, 0.55)  # the shares of all objects, between which the points fade out
_SMOOTH_KERNEL = Kernel("rbf", 1.05)  # of the regression that ranks marks among points
_MARK_NOISE = 0.1  # in that regression
_POINT_NOISE = 5.0  # far more, since some of the points are objects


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
        shares[label - 1] = min(bounds[len(above) // 3 :].min(), _MOST_POSITIVE)
    return shares


def rarity(shares: Array) -> float:
    """Return 1 where the objects are rare, falling to 0 where they fill half of the image."""
    return float(np.interp(shares.sum(), _FADING, (1, 0)))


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
    own = np.sum(marks.costs[marks.labels == label] / marks.costs.max(initial=0))
    votes = np.full(count, -cost * min(_COST, _FIRST_WEIGHT * max(own, 1) / count))
    if not any(problem.has_only(label) for problem in quick):
        votes[scores(quick) > 0] *= _DOUBT
    for _ in range(_ROUNDS):
        found = scores(with_points(quick, votes))
        level = max(_LEVEL, np.quantile(found, 1 - _MOST_POSITIVE))
        votes = cost * _COST * np.tanh(found - level)
    functions = [solve(problem, label) for problem in with_points(problems, votes)]
    # Where a class overlaps the background, the hinge loss gives all of the overlap to the latter.
    found = mean_score(functions)
    shift = np.clip(-np.quantile(found, 1 - _LEAST_KEPT * share), 0, _MOST_SHIFT)
    return [function._replace(bias=function.bias + float(shift)) for function in functions]


def with_assumed_background(problem: Problem, points: Array) -> Problem:
    """Let some points serve as background. Left to take new labels, they would flood ridges."""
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
