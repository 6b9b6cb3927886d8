"""Fit the shared-support-vector machine of a target domain and its references."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from segtransfer._types import Array
from segtransfer.classifier.classifier import Machine
from segtransfer.classifier.cleanup import best_threshold
from segtransfer.classifier.evidence import is_learnable, trust
from segtransfer.classifier.projection import Projection, common_space
from segtransfer.classifier.resemblance import resemblances
from segtransfer.learn.dual import Bias
from segtransfer.learn.expansion import KernelExpansion
from segtransfer.learn.kernels import Kernel, squared_distances
from segtransfer.learn.reduction import reduce_expansion
from segtransfer.learn.selection import select_paper_parameters
from segtransfer.learn.sharing import shared_coupling, split_cost
from segtransfer.learn.smo import solve_dual
from segtransfer.recipes.fields import between
from segtransfer.recipes.recipe import Learner, Recipe
from segtransfer.samples.domain import CLICK, DENSE, SCRIBBLE, Domain
from segtransfer.tiles.threads import single_threaded_blas

logger = logging.getLogger(__name__)

_MOST_REFERENCE_SAMPLES = 4000
_SCRIBBLE_WEIGHT = 20  # a class's scribbles count as much as this many clicks at most
_ERROR = 0.03  # of the scores, whose margin is at 1
_JUDGED = 300
_ASSUMED_BACKGROUND = 60


@dataclass(frozen=True)
class Settings:
    """The user's choices; None leaves one to the data."""

    sharing: float | None = between(0, 1, None)
    threshold: float | None = between(1e-6, 1 - 1e-6, None)
    references: Literal["marginal", "pooled"] = "pooled"


class _Table(NamedTuple):
    """One domain's samples in the common space."""

    samples: Array
    labels: Array
    costs: Array


class _Function(NamedTuple):
    """``sum weights * k(x, vectors) + bias``, for the domain that came first."""

    vectors: Array
    weights: Array
    bias: float


def fit_machine(
    domains: Sequence[Domain], class_count: int, recipe: Recipe, settings: Settings
) -> Machine:
    """Fit one machine per foreground class against the rest. ``domains[0]`` is the target."""
    learner = recipe.learner
    with single_threaded_blas():  # small matrices; and results must not depend on the cores
        projections = common_space(domains, learner)
        quota = _MOST_REFERENCE_SAMPLES // max(1, sum(domain.is_dense for domain in domains))
        tables = [
            _table(domain, projection, learner, quota)
            for domain, projection in zip(domains, projections, strict=True)
        ]
        everything = projections[0](domains[0].unlabelled)
        likeness = resemblances(domains) if len(domains) > 1 else np.ones((1, 1))
        kernel = Kernel("rbf", (2 * learner.gamma) ** -0.5)
        bias: Bias = "shared"
        if learner.selection == "paper":
            kernel, tables, sharing, coupling = _paper_problem(tables, settings)
            both_classes = len(np.unique(tables[0].labels)) > 1
            bias = "domain" if both_classes else "shared"
        else:
            sharing = _choose_sharing(tables, everything, kernel, learner.sharing, settings.sharing)
            marginal = settings.references == "marginal" and len(domains) > 2
            coupling = _coupling(sharing, likeness if marginal else np.ones_like(likeness))
        functions = [
            _fit_class(tables, label, coupling, kernel, bias, everything)
            for label in range(1, class_count + 1)
        ]
        if learner.selection != "paper":
            functions = [_shortened(function, kernel, everything) for function in functions]
    expansion, threshold = _expansion(functions, kernel), 0.5
    # Clicks alone say nothing of how rare the objects are, so their probabilities are too rough.
    informed = any(d.is_dense and share > 0 for d, share in zip(domains, coupling[0], strict=True))
    if informed and learner.selection != "paper":
        threshold = best_threshold(expansion.score(everything), recipe.cleanup)
    return Machine(
        projections[0],
        expansion,
        settings.threshold or threshold,
        tuple(sharing.tolist()),
        tuple(likeness[0, 1:].tolist()),
    )


def _table(domain: Domain, projection: Projection, learner: Learner, quota: int) -> _Table:
    labelled = domain.labelled
    dense = labelled.origins == DENSE
    labelled = labelled[~dense | (np.cumsum(dense) <= quota)]  # dense samples are in random order
    costs = np.where(labelled.origins == CLICK, learner.click_cost, learner.reference_cost)
    for label in np.unique(labelled.labels):
        strokes = (labelled.origins == SCRIBBLE) & (labelled.labels == label)
        costs[strokes] = learner.click_cost * min(0.5, _SCRIBBLE_WEIGHT / max(strokes.sum(), 1))
    return _Table(projection(labelled.features), labelled.labels, costs)


def _choose_sharing(
    tables: Sequence[_Table], everything: Array, kernel: Kernel, usual: float, given: float | None
) -> Array:
    target, references = tables[0], tables[1:]
    if not len(target.labels):
        return np.ones(len(references))
    if given is not None:
        return np.full(len(references), given)
    return usual * np.array([_trust(table, target, everything, kernel) for table in references])


def _trust(reference: _Table, target: _Table, everything: Array, kernel: Kernel) -> float:
    signs = np.where(reference.labels > 0, 1.0, -1.0)
    if len(np.unique(signs[:_JUDGED])) < 2:
        return 0.7  # one class alone cannot be judged
    few = _gram(reference.samples[:_JUDGED], kernel)
    if len(signs) >= _JUDGED and not is_learnable(few, signs[:_JUDGED]):
        return 0.0
    # Clicks on a class that the reference does not know speak neither for it nor against it.
    rows = np.flatnonzero(np.isin(target.labels, reference.labels))
    if not len(rows):
        return 1.0
    alone = _solve([reference], [signs], np.ones((1, 1)), kernel, "shared")
    rows = rows[:: len(rows) // _JUDGED + 1]
    clicks, truth = target.samples[rows], np.where(target.labels[rows] > 0, 1.0, -1.0)
    at_clicks, everywhere = (
        kernel.expand(samples, alone.vectors, alone.weights) + alone.bias
        for samples in (clicks, everything[::8])
    )
    return trust(_gram(clicks, kernel), truth, at_clicks, everywhere)


def _coupling(sharing: Array, likeness: Array) -> Array:
    """Return the paper's ``B`` scaled to a diagonal of 1, each reference with its own share.

    Domain t's function is ``loading[t]`` times a common one plus one of its own.
    """
    strongest = np.sqrt(sharing.max(initial=0))
    loadings = np.r_[strongest, sharing / (strongest or 1)]
    coupling = np.outer(loadings, loadings) * likeness
    np.fill_diagonal(coupling, 1)
    return coupling


def _paper_problem(
    tables: Sequence[_Table], settings: Settings
) -> tuple[Kernel, list[_Table], Array, Array]:
    domain = np.repeat(np.arange(len(tables)), [len(table.labels) for table in tables])
    samples, labels, _ = map(np.concatenate, zip(*tables, strict=True))
    cost, lambda2, sigma = select_paper_parameters(samples, labels, domain)
    coupling = shared_coupling(len(tables), 1.0, lambda2)
    if not len(tables[0].labels):
        coupling = np.ones_like(coupling)
    elif settings.sharing is not None:
        sharing = np.full(len(tables) - 1, settings.sharing)
        coupling = coupling[0, 0] * _coupling(sharing, np.ones_like(coupling))
    costs = split_cost(cost, domain)
    tables = [table._replace(costs=costs[domain == t]) for t, table in enumerate(tables)]
    return Kernel("rbf", sigma), tables, coupling[0, 1:] / coupling[0, 0], coupling


def _fit_class(
    tables: Sequence[_Table],
    label: int,
    coupling: Array,
    kernel: Kernel,
    bias: Bias,
    everything: Array,
) -> _Function:
    # A reference's background may hold a class that it has no label for, so it has no say on that.
    known = label in tables[0].labels
    used = [
        t
        for t, table in enumerate(tables)
        if t == 0 or (coupling[0, t] > 0 and (label in table.labels or not known))
    ]
    tables = [tables[t] for t in used]
    labels = np.concatenate([table.labels for table in tables])
    if label not in labels:
        return _Function(everything[:0], np.zeros(0), -3.0)
    if (labels == label).all():
        tables[0] = _with_assumed_background(tables[0], everything)
    signs = [np.where(table.labels == label, 1.0, -1.0) for table in tables]
    return _solve(tables, signs, coupling[np.ix_(used, used)], kernel, bias)


def _with_assumed_background(table: _Table, everything: Array) -> _Table:
    """Most of an image is background, so random cells serve as weak examples of it."""
    cells = everything[:: max(1, len(everything) // _ASSUMED_BACKGROUND)]
    # Even one click must weigh enough to stand out from them.
    table = table._replace(costs=np.maximum(table.costs, len(cells) / 2 / max(len(table.costs), 1)))
    assumed = _Table(cells, np.zeros(len(cells), np.int64), np.ones(len(cells)))
    return _Table(*map(np.concatenate, zip(table, assumed, strict=True)))


def _solve(
    tables: Sequence[_Table], signs: Sequence[Array], coupling: Array, kernel: Kernel, bias: Bias
) -> _Function:
    domain = np.repeat(np.arange(len(tables)), [len(part) for part in signs])
    samples, _, costs = map(np.concatenate, zip(*tables, strict=True))
    y = np.concatenate(signs)
    solution = solve_dual(samples, y, domain, coupling, costs, kernel=kernel, bias=bias, tol=1e-2)
    if not solution.converged:
        logger.warning("The solver did not converge; the model may be less accurate than it could.")
    weights = solution.alpha * y * coupling[0, domain]
    return _Function(samples[weights != 0], weights[weights != 0], float(solution.biases[0]))


def _shortened(function: _Function, kernel: Kernel, everything: Array) -> _Function:
    rows, weights, shift = reduce_expansion(*function[:2], kernel.sigma, everything[::4], _ERROR)
    return _Function(function.vectors[rows], weights, function.bias + shift)


def _expansion(functions: Sequence[_Function], kernel: Kernel) -> KernelExpansion:
    """Join the classes' functions; a vector that several use is then evaluated once."""
    stacked = np.concatenate([function.vectors for function in functions]).astype(np.float32)
    vectors, rows = np.unique(stacked, axis=0, return_inverse=True)
    columns = np.repeat(np.arange(len(functions)), [len(f.weights) for f in functions])
    weights = np.zeros((len(vectors), len(functions)))
    np.add.at(weights, (rows, columns), np.concatenate([f.weights for f in functions]))
    return KernelExpansion(vectors, weights, np.array([f.bias for f in functions]), kernel.sigma)


def _gram(samples: Array, kernel: Kernel) -> Array:
    return np.exp(-squared_distances(samples, samples) / (2 * kernel.sigma**2))
