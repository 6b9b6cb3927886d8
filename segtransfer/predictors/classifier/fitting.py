"""Fit the shared-support-vector machine of a target domain and its references."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from segtransfer._types import Array
from segtransfer.predictors.classifier.classifier import Classifier
from segtransfer.predictors.classifier.cleanup import best_threshold
from segtransfer.predictors.classifier.evidence import trust
from segtransfer.predictors.classifier.paper import paper_problem
from segtransfer.predictors.classifier.problem import Function, Problem, Table, coupling_for, solve
from segtransfer.predictors.classifier.projection import Projection, common_space
from segtransfer.predictors.classifier.resemblance import resemblances
from segtransfer.recipes.fields import between
from segtransfer.recipes.recipe import Learner, Recipe
from segtransfer.samples.domain import CLICK, DENSE, SCRIBBLE, Domain
from segtransfer.svm.expansion import KernelExpansion, reduce_expansion
from segtransfer.svm.kernels import Kernel
from segtransfer.tiles.workers import single_threaded_blas

_MOST_REFERENCE_SAMPLES = 4000
_SCRIBBLE_WEIGHT = 20  # a class's scribbles count as much as this many clicks at most
_ERROR = 0.03  # of the scores, whose margin is at 1
_ASSUMED_BACKGROUND = 60


@dataclass(frozen=True)
class Settings:
    """The user's choices; None leaves one to the data."""

    sharing: Annotated[float, between(0, 1)] | None = None
    threshold: Annotated[float, between(1e-6, 1 - 1e-6)] | None = None
    references: Literal["marginal", "pooled"] = "pooled"


def fit_classifier(
    domains: Sequence[Domain], class_count: int, recipe: Recipe, settings: Settings
) -> Classifier:
    """Fit one classifier per foreground class against the rest. ``domains[0]`` is the target."""
    learner = recipe.learner
    with single_threaded_blas():  # small matrices; and results must not depend on the cores
        projections = common_space(domains, recipe)
        quota = _MOST_REFERENCE_SAMPLES // max(1, sum(domain.is_dense for domain in domains))
        tables = [
            _table(domain, projection, learner, quota)
            for domain, projection in zip(domains, projections, strict=True)
        ]
        everything = projections[0](domains[0].unlabelled)
        likeness = resemblances(domains) if len(domains) > 1 else np.ones((1, 1))
        if learner.selection == "paper":
            problem = paper_problem(tables, settings.sharing)
            sharing = problem.coupling[0, 1:] / problem.coupling[0, 0]
        else:
            kernel = Kernel("rbf", (2 * learner.gamma) ** -0.5)
            sharing = _choose_sharing(tables, everything, kernel, learner.sharing, settings.sharing)
            marginal = settings.references == "marginal" and len(domains) > 2
            coupling = coupling_for(sharing, likeness if marginal else np.ones_like(likeness))
            problem = Problem(tables, coupling, kernel)
        functions = [_fit_class(problem, label, everything) for label in range(1, class_count + 1)]
        if learner.selection != "paper":
            functions = [_shortened(function, problem.kernel, everything) for function in functions]
    expansion, threshold = _expansion(functions, problem.kernel), 0.5
    # Clicks alone say nothing of how rare the objects are, so their probabilities are too rough.
    informed = any(
        d.is_dense and share > 0 for d, share in zip(domains, problem.coupling[0], strict=True)
    )
    if informed and learner.selection != "paper":
        threshold = best_threshold(expansion.score(everything), recipe.cleanup)
    return Classifier(
        projections[0],
        expansion,
        threshold,
        tuple(sharing.tolist()),
        tuple(likeness[0, 1:].tolist()),
    )


def fit_on_network(domains: Sequence[Domain], class_count: int, learner: Learner) -> Classifier:
    """Correct a network's scores by the clicks. Its own sure answers are the dense reference.

    Those answers cost nothing while they stay as they are. So they become support vectors only
    where a click pulls at them, and keep it from changing what the network knows well.
    """
    count = domains[0].labelled.features.shape[1]
    projection = Projection(np.eye(count, dtype=np.float32), np.zeros(count, np.float32))
    tables = [_table(domain, projection, learner, _MOST_REFERENCE_SAMPLES) for domain in domains]
    sharing = np.full(len(domains) - 1, learner.sharing)
    coupling = coupling_for(sharing, np.ones((len(domains),) * 2))
    problem = Problem(tables, coupling, Kernel("rbf", (2 * learner.gamma) ** -0.5))
    labelled = domains[0].labelled.joined(*(domain.labelled for domain in domains[1:]))
    is_click, functions = labelled.origins != DENSE, []
    for label in range(1, class_count + 1):
        signs, scores = (
            np.where(labelled.labels == label, 1.0, -1.0),
            labelled.features[:, label - 1],
        )
        offset = np.where(is_click, scores, signs * np.maximum(signs * scores, 1))
        if (signs * offset >= 1).all() or np.ptp(signs) == 0:
            functions.append(Function(tables[0].samples[:0], np.zeros(0), 0.0))
            continue
        with single_threaded_blas():
            by_table = np.split(signs, np.cumsum([len(table.labels) for table in tables])[:-1])
            function = solve(problem, by_table, offset)
            functions.append(_shortened(function, problem.kernel, domains[0].unlabelled))
    expansion = _expansion(functions, problem.kernel)
    shares = tuple(sharing.tolist())
    return Classifier(projection, expansion, 0.5, shares, shares, on_network=True)


def _table(domain: Domain, projection: Projection, learner: Learner, quota: int) -> Table:
    labelled = domain.labelled
    dense = labelled.origins == DENSE
    labelled = labelled[~dense | (np.cumsum(dense) <= quota)]  # dense samples are in random order
    costs = np.where(labelled.origins == CLICK, learner.click_cost, learner.reference_cost)
    for label in np.unique(labelled.labels):
        strokes = (labelled.origins == SCRIBBLE) & (labelled.labels == label)
        costs[strokes] = learner.click_cost * min(0.5, _SCRIBBLE_WEIGHT / max(strokes.sum(), 1))
    return Table(projection(labelled.features), labelled.labels, costs)


def _choose_sharing(
    tables: Sequence[Table], everything: Array, kernel: Kernel, usual: float, given: float | None
) -> Array:
    target, references = tables[0], tables[1:]
    if not len(target.labels):
        return np.ones(len(references))
    if given is not None:
        return np.full(len(references), given)
    return usual * np.array([trust(table, target, everything, kernel) for table in references])


def _fit_class(problem: Problem, label: int, everything: Array) -> Function:
    # A reference's background may hold a class that it has no label for, so it has no say on that.
    known = label in problem.tables[0].labels
    used = [
        t
        for t, table in enumerate(problem.tables)
        if t == 0 or (problem.coupling[0, t] > 0 and (label in table.labels or not known))
    ]
    tables = [problem.tables[t] for t in used]
    labels = np.concatenate([table.labels for table in tables])
    if label not in labels:
        return Function(everything[:0], np.zeros(0), -3.0)
    if (labels == label).all():
        tables[0] = _with_assumed_background(tables[0], everything)
    signs = [np.where(table.labels == label, 1.0, -1.0) for table in tables]
    coupling = problem.coupling[np.ix_(used, used)]
    return solve(problem._replace(tables=tables, coupling=coupling), signs)


def _with_assumed_background(table: Table, everything: Array) -> Table:
    """Most of an image is background, so random grid points serve as weak examples of it."""
    grid_points = everything[:: max(1, len(everything) // _ASSUMED_BACKGROUND)]
    # Even one click must weigh enough to stand out from them.
    table = table._replace(
        costs=np.maximum(table.costs, len(grid_points) / 2 / max(len(table.costs), 1))
    )
    assumed = Table(grid_points, np.zeros(len(grid_points), np.int64), np.ones(len(grid_points)))
    return Table(*map(np.concatenate, zip(table, assumed, strict=True)))


def _shortened(function: Function, kernel: Kernel, everything: Array) -> Function:
    rows, weights, shift = reduce_expansion(*function[:2], kernel.sigma, everything[::4], _ERROR)
    return Function(function.vectors[rows], weights, function.bias + shift)


def _expansion(functions: Sequence[Function], kernel: Kernel) -> KernelExpansion:
    """Join the classes' functions; a vector that several use is then evaluated once."""
    stacked = np.concatenate([function.vectors for function in functions]).astype(np.float32)
    vectors, rows = np.unique(stacked, axis=0, return_inverse=True)
    columns = np.repeat(np.arange(len(functions)), [len(f.weights) for f in functions])
    weights = np.zeros((len(vectors), len(functions)))
    np.add.at(weights, (rows, columns), np.concatenate([f.weights for f in functions]))
    return KernelExpansion(vectors, weights, np.array([f.bias for f in functions]), kernel.sigma)
