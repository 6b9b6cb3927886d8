"""Fit the shared-support-vector machine of a target domain and its references."""

from collections.abc import Sequence
from dataclasses import dataclass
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
from segtransfer.predictors.classifier.references import resemblances, trust
from segtransfer.predictors.cleanup import best_threshold
from segtransfer.recipes.fields import between
from segtransfer.recipes.recipe import Learner, Recipe
from segtransfer.samples.domain import DENSE, Domain
from segtransfer.svm.kernels import Kernel
from segtransfer.tiles.workers import single_threaded_blas

_MOST_REFERENCE_SAMPLES = 4000
_ASSUMED_BACKGROUND = 60


@dataclass(frozen=True)
class FitSettings:
    """The user's choices; None leaves one to the data."""

    sharing: Annotated[float, between(0, 1)] | None = None
    threshold: Annotated[float, between(1e-6, 1 - 1e-6)] | None = None
    references: Literal["marginal", "pooled"] = "pooled"


class _Fit(NamedTuple):
    """A machine, its sharing with each reference, and whether dense labels took part."""

    machine: Machine
    sharing: Array
    is_informed: bool


def fit_classifier(
    extractors: Extractors,
    domains: Sequence[Domain],
    class_count: int,
    recipe: Recipe,
    settings: FitSettings,
) -> Classifier:
    """Fit a machine to each extractor's features. ``domains[0]`` is the target."""
    fits, sharing = [], np.zeros(len(domains))
    with single_threaded_blas():  # small matrices; and results must not depend on the cores
        parts = [
            [d.with_features(itemgetter(np.s_[:, s])) for d in domains] for s in extractors.spans
        ]
        likeness = resemblances(parts[0]) if len(domains) > 1 else np.ones((1, 1))
        for own in parts:
            # A reference from another recipe has zeros for the extractors that it lacks.
            used = [t for t, domain in enumerate(own) if t == 0 or domain.unlabelled.any()]
            alike = likeness[np.ix_(used, used)]
            fits.append(_fit_machine([own[t] for t in used], alike, class_count, recipe, settings))
            sharing[used[1:]] = np.maximum(sharing[used[1:]], fits[-1].sharing)
    shares = (tuple(values[1:].tolist()) for values in (sharing, likeness[0]))
    classifier = Classifier(extractors, [fit.machine for fit in fits], recipe.cleanup, 0.5, *shares)
    # Clicks alone say nothing of how rare the objects are, so their probabilities are too rough.
    if recipe.learner.selection == "paper" or not any(fit.is_informed for fit in fits):
        return classifier
    scores = classifier.score(classifier.embed(domains[0].unlabelled.T))
    return classifier.with_threshold(best_threshold(scores.T, recipe.cleanup))


def _fit_machine(
    domains: Sequence[Domain],
    likeness: Array,
    class_count: int,
    recipe: Recipe,
    settings: FitSettings,
) -> _Fit:
    """Fit each foreground class against the rest."""
    learner, projections = recipe.learner, common_space(domains, recipe)
    quota = _MOST_REFERENCE_SAMPLES // max(1, sum(domain.is_dense for domain in domains))
    tables = [
        _table(domain, projection, learner, quota)
        for domain, projection in zip(domains, projections, strict=True)
    ]
    everything = projections[0](domains[0].unlabelled)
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
        functions = [shortened(function, problem.kernel, everything) for function in functions]
    is_informed = bool(problem.coupling[0, [domain.is_dense for domain in domains]].any())
    machine = Machine(projections[0], expansion_of(functions, problem.kernel))
    return _Fit(machine, sharing, is_informed)


def _table(domain: Domain, projection: Projection, learner: Learner, quota: int) -> DomainSamples:
    labelled = domain.labelled
    dense = labelled.origins == DENSE
    labelled = labelled[~dense | (np.cumsum(dense) <= quota)]  # dense samples are in random order
    return DomainSamples(
        projection(labelled.features), labelled.labels, costs_of(labelled, learner)
    )


def _choose_sharing(
    tables: Sequence[DomainSamples],
    everything: Array,
    kernel: Kernel,
    usual: float,
    given: float | None,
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
    coupling = problem.coupling[np.ix_(used, used)]
    return solve(problem._replace(tables=tables, coupling=coupling), label)


def _with_assumed_background(table: DomainSamples, everything: Array) -> DomainSamples:
    """Most of an image is background, so random grid points serve as weak examples of it."""
    grid_points = everything[:: max(1, len(everything) // _ASSUMED_BACKGROUND)]
    # Even one click must weigh enough to stand out from them.
    table = table._replace(
        costs=np.maximum(table.costs, len(grid_points) / 2 / max(len(table.costs), 1))
    )
    assumed = DomainSamples(
        grid_points, np.zeros(len(grid_points), np.int64), np.ones(len(grid_points))
    )
    return DomainSamples(*map(np.concatenate, zip(table, assumed, strict=True)))
