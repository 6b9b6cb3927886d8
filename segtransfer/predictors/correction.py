"""Let further clicks act at once on a predictor that is slow to fit anew, such as the network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segtransfer._cache import arrays_digest
from segtransfer._types import Array, Region
from segtransfer.predictors.classifier.problem import (
    DomainSamples,
    Function,
    Problem,
    costs_of,
    coupling_for,
    expansion_of,
    shortened,
    solve,
)
from segtransfer.predictors.cleanup import best_classes
from segtransfer.predictors.predictor import Predictor, Scored, Wrapper
from segtransfer.preprocess.resampled import ResampledImage
from segtransfer.recipes.recipe import NetworkSettings
from segtransfer.samples.domain import Labelled
from segtransfer.svm.expansion import KernelExpansion
from segtransfer.svm.kernels import Kernel
from segtransfer.tiles.workers import single_threaded_blas

_SHARING = 0.95  # between the marks and the anchors, which are points of the same images
_ANCHOR_SCORE = 0.9  # points above it are drawn as anchors, and those below lie at outlines
_ANCHOR_DECAY = 2.0  # of a point's chance to be drawn, by its score; clicks move the nearest first
_ANCHORS_PER_CLASS = 500  # enough to line a class's boundary
_MOST_SAMPLES = 3000  # of anchors, and of unlabelled points, which keeps a click quick
_OUTLINE_CLICKS = 30  # what the predictor's own outlines weigh against the marks
_SLACK = 0.5  # of a mark's margin: one at an outline is right without being sure


class Anchors(NamedTuple):
    """Embedded grid points that a predictor is sure of, with their classes, and random others."""

    features: Array
    labels: Array
    unlabelled: Array


class ClickCorrection(Wrapper):
    """Adds an SVM's scores to those of another predictor, on that predictor's embedding."""

    def __init__(self, base: Predictor, expansion: KernelExpansion) -> None:
        super().__init__(base)
        self.expansion, self.sigma = expansion, expansion.sigma
        numbers = arrays_digest(expansion.vectors, expansion.weights, expansion.biases)
        self.digest = f"{base.digest} {self.sigma} {numbers}"

    def score(self, embedding: Array) -> Array:
        if not len(self.expansion.vectors):
            return self.base.score(embedding) + self.expansion.biases.astype(np.float32)[:, None]
        return self.base.score(embedding) + self.expansion.score_planes(embedding).T

    def odds_around_click(
        self, resampled: ResampledImage, scored: Scored | None, box: Region
    ) -> Array:
        """The uncorrected mask has the whole object, in which a correction may only make a hole."""
        return self.base.odds_around_click(resampled, None, box)


def draw_anchors(base: Predictor, embedding: Array) -> Anchors:
    """Draw points of each class that a predictor is sure of, mostly those that only just are."""
    scores = base.score(embedding)
    labels = best_classes(scores).astype(np.int64)
    certainty, random, rows = np.abs(scores.max(axis=0)), np.random.default_rng(0), []
    for label in np.unique(labels):
        own = certainty[labels == label]
        least = min(_ANCHOR_SCORE, np.median(own))
        members = np.flatnonzero((labels == label) & (certainty >= least))
        weights = np.exp(-_ANCHOR_DECAY * certainty[members].astype(float)) + 1e-9
        count = min(len(members), _ANCHORS_PER_CLASS, _MOST_SAMPLES // (base.class_count + 1))
        rows.append(random.choice(members, count, replace=False, p=weights / weights.sum()))
    chosen, samples = np.concatenate(rows), embedding.T
    return Anchors(samples[chosen], labels[chosen], samples[:: len(samples) // _MOST_SAMPLES + 1])


def scores_at(base: Predictor, samples: Array) -> Array:
    """Return the (classes, n) scores of (n, dimensions) embedded samples."""
    return base.score(samples.T.astype(np.float32, order="C"))


def _chance_of_errors(base: Predictor, marks: DomainSamples, click_cost: float) -> float:
    """Return 1 if the predictor errs on the marks to both sides alike, and near 0 if to one."""
    found = best_classes(scores_at(base, marks.samples))
    wrong = found != marks.labels
    false, missed = (
        np.bincount(classes[wrong], marks.costs[wrong] / click_cost, base.class_count + 1)
        for classes in (found, marks.labels)
    )
    chi_square = ((false - missed) ** 2 / np.maximum(false + missed, 1)).max()
    return float(np.exp(-min(chi_square / 2, 10)))


def _anchor_table(
    anchors: Anchors, at_others: Array, weight: float, settings: NetworkSettings
) -> DomainSamples:
    """Doubtful points are anchors too, or a few clicks at outlines would move every outline.

    Together they weigh ``weight`` clicks. ``at_others`` are the scores of the unlabelled points.
    """
    doubtful = np.flatnonzero(np.abs(at_others.max(axis=0)) < _ANCHOR_SCORE)
    each = weight * settings.click_cost / max(len(doubtful), _OUTLINE_CLICKS)
    return DomainSamples.of(
        np.r_[anchors.features, anchors.unlabelled[doubtful]].astype(float),
        np.r_[anchors.labels, best_classes(at_others[:, doubtful])],
        np.repeat([settings.reference_cost, each], [len(anchors.labels), len(doubtful)]),
    )


def fit_correction(
    base: Predictor, marks: Sequence[Labelled], anchors: Anchors, settings: NetworkSettings
) -> ClickCorrection:
    """Fit the embedded marks of each domain, the target's first, with the anchors as a reference.

    An anchor costs nothing while its score stays as it is. So it becomes a support vector only
    where a click pulls at it, and keeps that click from changing what the predictor knows well.
    """
    tables = [
        DomainSamples.of(m.features.astype(float), m.labels, costs_of(m, settings)) for m in marks
    ]
    at_others = scores_at(base, anchors.unlabelled)
    # Where the photograph gives the widths, no run of errors speaks against the outlines.
    trust = 1 if settings.redraw else _chance_of_errors(base, tables[0], settings.click_cost)
    tables.append(_anchor_table(anchors, at_others, _OUTLINE_CLICKS * trust, settings))
    coupling = coupling_for(np.full(len(marks), _SHARING), np.ones((len(tables),) * 2))
    problem = Problem(tables, coupling, Kernel("rbf", (2 * settings.gamma) ** -0.5))
    samples, labels, *_ = map(np.concatenate, zip(*tables, strict=True))
    is_anchor, functions = np.arange(len(labels)) >= len(labels) - len(tables[-1].labels), []
    at_samples = scores_at(base, samples)
    for label, scores in enumerate(at_samples, 1):
        signs = np.where(labels == label, 1.0, -1.0)
        offset = np.where(is_anchor, signs * np.maximum(signs * scores, 1), scores + signs * _SLACK)
        if (signs * offset >= 1).all() or np.ptp(signs) == 0:
            functions.append(Function(samples[:0], np.zeros(0), 0.0))
            continue
        with single_threaded_blas():
            function = solve(problem, label, offset)
            functions.append(shortened(function, problem.kernel, anchors.unlabelled))
    return ClickCorrection(base, expansion_of(functions, problem.kernel))
