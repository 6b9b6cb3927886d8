"""Fit the shared-support-vector machine of a target domain and its references."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, repeat
from operator import itemgetter
from typing import Annotated, Literal, NamedTuple

import numpy as np

from segtransfer._types import Array
from segtransfer.features.extractor import Extractors
from segtransfer.predictors.classifier.classifier import Classifier, Machine
from segtransfer.predictors.classifier.problem import (
    DomainSamples,
    Function,
    Problem,
    costs_of,
    coupling_for,
    expansion_of,
    paper_problem,
    shortened,
    solve,
)
from segtransfer.predictors.classifier.projection import Projection, common_space
from segtransfer.predictors.classifier.references import discount, resemblances, trust
from segtransfer.predictors.classifier.unlabelled import (
    fit_with_points,
    random_points,
    with_assumed_background,
)
from segtransfer.predictors.cleanup import best_threshold
from segtransfer.predictors.settling import settled_clicks
from segtransfer.recipes.fields import between
from segtransfer.recipes.recipe import Learner, Recipe
from segtransfer.samples.domain import CLICK, DENSE, Domain, Labelled
from segtransfer.svm.kernels import Kernel
from segtransfer.tiles.workers import single_threaded_blas

_MOST_REFERENCE_SAMPLES = 4000  # dense ones of all domains together, which keeps a click quick
_MOST_OTHER_OBJECTS = 100  # dense samples beside the marks of a new class, which more would drown
_COST_POWER = 3  # of a reference's weight, on its costs; or it would act through the shared bias
_FEW_MARKS = 10  # with no reference, fewer need the random points in any recipe
_INFORMED = (0.6, 0.95)  # the sharing with dense labels, over which they come to set the threshold
_OWN_PER_CLICK = 0.006  # the variance of each click's own part; later clicks lie on harder places
_MOST_OWN = 0.25  # of that variance, where the shared part's is 1
_OWN_OF_BACKGROUND = 0.12  # more for such a click, since it marks one look-alike and not a kind
_UNSEEN = -1.0  # the score of what resembles no mark; a fitted one would swing with every click
_FLOOD_LEVEL = -0.2  # a typical score above this is too near the threshold to be left so
_ABSENT = -3.0  # the score of a class that has no samples
_OF_ALL_OBJECTS = 0.25  # the share of their score in that of each of several classes


@dataclass(frozen=True)
class FitSettings:
    """The user's choices; None leaves one to the data."""

    sharing: Annotated[float, between(0, 1)] | None = None
    threshold: Annotated[float, between(1e-6, 1 - 1e-6)] | None = None
    references: Literal["marginal", "pooled"] = "pooled"


class _Task(NamedTuple):
    """What one extractor's machine is fitted to.

    Attributes
    ----------
    everything
        The target's unlabelled samples, projected.
    sharing
        With each reference; 0 for one that lacks the extractor.
    samples
        Those that each of the problem's tables was made from.
    """

    projection: Projection
    problem: Problem
    everything: Array
    sharing: Array
    samples: Sequence[Labelled]

    def problem_of(self, labels: Sequence[int]) -> Problem:
        """Return the problem without the samples that may hide objects of some classes."""
        tables = []
        for table, samples in zip(self.problem.tables, self.samples, strict=True):
            rows = _rows_that_know(samples, labels)
            tables.append(DomainSamples(*(column[rows] for column in table)))
        return self.problem._replace(tables=tables)


def fit_classifier(
    extractors: Extractors,
    domains: Sequence[Domain],
    class_count: int,
    recipe: Recipe,
    settings: FitSettings,
) -> Classifier:
    """Fit a machine to each extractor's features. ``domains[0]`` is the target."""
    is_paper = recipe.learner.selection == "paper"
    with single_threaded_blas():  # small matrices; and results must not depend on the cores
        parts = [
            [d.with_features(itemgetter(np.s_[:, s])) for d in domains] for s in extractors.spans
        ]
        likeness = resemblances(parts[0]) if len(domains) > 1 else np.ones((1, 1))
        tasks = [
            _task(own, extractor.is_tuned, likeness, recipe, settings)
            for own, extractor in zip(parts, extractors.parts, strict=True)
        ]
        sharing = np.max([task.sharing for task in tasks], axis=0)
        if not sharing.all():
            # Even at no sharing, a reference's samples would shape the common space.
            used = [domains[0], *compress(domains[1:], sharing)]
            without = fit_classifier(extractors, used, class_count, recipe, settings)
            sharing[sharing > 0] = without.sharing
            without.sharing = tuple(sharing.tolist())
            without.resemblance = tuple(likeness[0, 1:].tolist())
            return without
        points = [random_points(task.everything) for task in tasks]
        by_class = _fit_classes(tasks, points, class_count, recipe.learner)
        machines = []
        for task, functions in zip(tasks, zip(*by_class, strict=True), strict=True):
            kernel = task.problem.kernel
            short = [f if is_paper else shortened(f, kernel, task.everything) for f in functions]
            machines.append(Machine(task.projection, expansion_of(short, kernel)))
    references = tuple(sharing.tolist()), tuple(likeness[0, 1:].tolist())
    classifier = Classifier(extractors, machines, recipe.cleanup, 0.5, *references)
    if recipe.learner.unlabelled and not is_paper:
        images, samples = domains[0].images, domains[0].labelled
        scores = classifier.score(classifier.embed(samples.features.T))
        classifier = classifier.with_settled(settled_clicks(images, samples, scores))
    # Only dense labels make the probabilities good enough to choose a threshold by.
    informed = max(
        (s for s, d in zip([1, *sharing], domains, strict=True) if d.is_dense), default=0
    )
    if is_paper or not informed:
        return classifier
    best = best_threshold(
        classifier.score(classifier.embed(domains[0].unlabelled.T)).T, recipe.cleanup
    )
    return classifier.with_threshold(round(float(np.interp(informed, _INFORMED, (0.5, best))), 2))


def _fit_classes(
    tasks: Sequence[_Task], points: Sequence[Array], class_count: int, learner: Learner
) -> list[list[Function]]:
    """Return each class's function in each machine."""
    target, *references = tasks[0].samples
    labels, is_paper = range(1, class_count + 1), learner.selection == "paper"
    is_drawn = np.asarray(target.covered(class_count).any(axis=0))
    of_all = [task.problem_of(labels) for task in tasks]
    # So few marks would flood the image, as would those of a class that dense labels leave open.
    may_flood = (not references and len(target) < _FEW_MARKS) or is_drawn.any()
    weight = 0.0 if is_paper or is_drawn.all() else learner.unlabelled or float(may_flood)
    by_class = []
    for label in labels:
        problems = [task.problem_of([label]) for task in tasks]
        own_weight = 0.0 if is_drawn[label - 1] else weight
        by_class.append(_fit_class(problems, points, label, own_weight, learner))
    has_only_marks = not (references or is_drawn.any() or weight or is_paper)
    if class_count == 1 and has_only_marks and _floods(by_class[0], of_all, points):
        # Marks on and right beside ridges say nothing of the plain background far from them.
        problems = list(map(with_assumed_background, of_all, points))
        return [_fit_class(problems, points, 1, 0.0, learner)]
    if class_count == 1 or is_paper or not (merged := _as_one_class(of_all, class_count)):
        return by_class
    objects = _fit_class(merged, points, 1, weight, learner)
    return [list(map(_blended, functions, objects)) for functions in by_class]


def _floods(
    functions: Sequence[Function], problems: Sequence[Problem], points: Sequence[Array]
) -> bool:
    """Return whether the machines take most of the image for objects, or nearly do."""
    machines = zip(functions, problems, points, strict=True)
    scores = np.mean([one.at(samples, problem.kernel) for one, problem, samples in machines], 0)
    return bool(np.median(scores) > _FLOOD_LEVEL)


def _rows_that_know(samples: Labelled, labels: Sequence[int]) -> Array:
    """Return which samples are surely of these classes or surely not."""
    is_dense = samples.origins == DENSE
    covered = samples.covered(max(*labels, samples.covers.shape[1]))
    knows = ~is_dense | covered[:, np.subtract(labels, 1)].all(axis=1)
    # Beside samples that know the class, other classes' objects would outweigh its own.
    if len(labels) > 1 or knows[is_dense].any():
        return knows
    is_object = is_dense & (samples.labels > 0)
    return knows | (is_object & (np.cumsum(is_object) <= _MOST_OTHER_OBJECTS))


def _task(
    domains: Sequence[Domain],
    is_tuned: bool,
    likeness: Array,
    recipe: Recipe,
    settings: FitSettings,
) -> _Task:
    # A reference from another recipe has zeros for the extractors that it lacks.
    used = [t for t, domain in enumerate(domains) if t == 0 or domain.unlabelled.any()]
    sharing, domains = np.zeros(len(domains)), [domains[t] for t in used]
    learner, projections = recipe.learner, common_space(domains, recipe, is_tuned)
    quota = _MOST_REFERENCE_SAMPLES // max(1, sum(domain.is_dense for domain in domains))
    samples = [_within_quota(domain.labelled, quota) for domain in domains]
    tables = list(map(_table, samples, projections, repeat(learner)))
    everything = projections[0](domains[0].unlabelled)
    if learner.selection == "paper":
        problem = paper_problem(
            [DomainSamples.of(*table[:3]) for table in tables], settings.sharing
        )
        sharing[used[1:]] = problem.coupling[0, 1:] / problem.coupling[0, 0]
        return _Task(projections[0], problem, everything, sharing[1:], samples)
    is_marked = learner.unlabelled and len(tables[0].labels) and not domains[0].is_dense
    gamma = learner.gamma
    if is_marked and not any(domain.is_dense for domain in domains):
        gamma = min(gamma, learner.click_gamma / max(_variance_of_objects(tables[0]), 1))
    kernel = Kernel("rbf", (2 * gamma) ** -0.5)
    if not len(tables[0].labels) or settings.sharing is not None:
        sharing[used[1:]] = settings.sharing if len(tables[0].labels) else 1
    else:
        for number, table in enumerate(tables[1:], 1):
            weight = trust(table, tables[0], everything, kernel)
            weight *= discount(domains[number], domains[0], learner.elsewhere)
            sharing[used[number]] = learner.sharing * weight
            tables[number] = table._replace(costs=table.costs * weight**_COST_POWER)
    marginal = settings.references == "marginal" and len(domains) > 2
    alike = likeness[np.ix_(used, used)] if marginal else np.ones((len(used),) * 2)
    bias = _UNSEEN if is_marked else None
    problem = Problem(tables, coupling_for(sharing[used[1:]], alike), kernel, bias=bias)
    return _Task(projections[0], problem, everything, sharing[1:], samples)


def _variance_of_objects(marks: DomainSamples) -> float:
    """Rare objects lie far apart among the features, and a mark must still reach those like it."""
    classes = (marks.samples[marks.labels == n] for n in np.setdiff1d(marks.labels, [0]))
    return max((float(samples.var(axis=0).sum()) for samples in classes), default=0)


def _within_quota(labelled: Labelled, quota: int) -> Labelled:
    dense = labelled.origins == DENSE
    return labelled[~dense | (np.cumsum(dense) <= quota)]  # dense samples are in random order


def _table(labelled: Labelled, projection: Projection, learner: Learner) -> DomainSamples:
    costs, is_click = costs_of(labelled, learner), labelled.origins == CLICK
    if not learner.unlabelled and is_click.any():
        costs[is_click] *= _balance(labelled.labels[is_click])
    own = np.zeros(len(costs))
    if learner.unlabelled:
        own[is_click] = min(_OWN_PER_CLICK * is_click.sum(), _MOST_OWN)
        own[is_click & (labelled.labels == 0)] += _OWN_OF_BACKGROUND
    return DomainSamples(projection(labelled.features), labelled.labels, costs, own)


def _balance(labels: Array) -> Array:
    """Weigh all classes alike, or a round of clicks on the background could empty the mask."""
    counts = np.bincount(labels)
    return counts[counts > 0].mean() / counts[labels]


def _fit_class(
    problems: Sequence[Problem],
    points: Sequence[Array],
    label: int,
    weight: float,
    learner: Learner,
) -> list[Function]:
    """Fit one class against the rest, in each machine."""
    problems = [_with_references_of(problem, label) for problem in problems]
    lacks_background = any(problem.has_only(label) for problem in problems)
    is_marked = label in problems[0].tables[0].labels
    if not is_marked:  # a fixed bias would wipe out what only the reference knows of the class
        problems = [problem._replace(bias=None) for problem in problems]
    if lacks_background and is_marked and not learner.unlabelled:
        problems = list(map(with_assumed_background, problems, points))
    elif lacks_background or (weight and is_marked):
        return fit_with_points(problems, points, label, learner.click_cost, weight or 1)
    return [
        solve(problem, label)
        if any(label in table.labels for table in problem.tables)
        else Function(samples[:0], np.zeros(0), _ABSENT)
        for problem, samples in zip(problems, points, strict=True)
    ]


def _as_one_class(problems: Sequence[Problem], class_count: int) -> list[Problem]:
    """Return the problems of all objects against the background, if every domain has all classes.

    Where several classes are common, each alone loses to the rest and leaves too much out. So its
    score is blended with that of all objects.
    """
    merged = []
    for problem in (_with_references_of(one, None) for one in problems):
        if any(0 < len(np.unique(table.labels)) <= class_count for table in problem.tables):
            return []
        tables = [table._replace(labels=np.minimum(table.labels, 1)) for table in problem.tables]
        merged.append(problem._replace(tables=tables))
    return merged


def _blended(own: Function, objects: Function) -> Function:
    weights = np.r_[(1 - _OF_ALL_OBJECTS) * own.weights, _OF_ALL_OBJECTS * objects.weights]
    bias = (1 - _OF_ALL_OBJECTS) * own.bias + _OF_ALL_OBJECTS * objects.bias
    return Function(np.r_[own.vectors, objects.vectors], weights, bias)


def _with_references_of(problem: Problem, label: int | None) -> Problem:
    """A reference's background may hold a class that it has no label for, so it is left out."""
    known = label in problem.tables[0].labels
    used = [
        t
        for t, table in enumerate(problem.tables)
        if t == 0 or (problem.coupling[0, t] > 0 and (label in table.labels or not known))
    ]
    tables = [problem.tables[t] for t in used]
    return problem._replace(tables=tables, coupling=problem.coupling[np.ix_(used, used)])
