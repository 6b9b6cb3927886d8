"""Choose the settings of marginal transfer by leaving whole domains out."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from segtransfer._types import Array
from segtransfer.svm.factored import FactoredSolution, LandmarkMap
from segtransfer.svm.selection import one_against_rest, winning_class

_FOLDS = 5
_FITTED_ROWS = 5000
_SCORED_ROWS = 25_000
_LANDMARKS = 128
_FAMILIAR = 0.5

Solver = Callable[[Array, Array, Array, Array, Array], FactoredSolution]


class Setting(NamedTuple):
    """One candidate. An infinite `sigma_p` is pooling."""

    C: float
    sigma: float
    sigma_embedding: float
    sigma_p: float


def equal_domain_costs(C: float, domain: Array) -> Array:
    """Weight each sample by ``1 / n_t``, scaled so that the mean cost is `C`."""
    counts = np.bincount(domain)
    return C * len(domain) / np.count_nonzero(counts) / counts[domain]


def pooled_share(similarity: Array) -> Array:
    """How much of the pooled function a domain gets: none while it resembles a fitted domain.

    The marginal function fades by itself as the similarities (on the last axis) fall to 0.
    """
    return np.maximum(0, 1 - similarity.max(axis=-1) / _FAMILIAR)


def sample_evenly(groups: Array, total: int, rng: np.random.Generator) -> Array:
    """Return about `total` rows at most: the same number of each group, or all that it has."""
    names = np.unique(groups)
    quota = max(1, total // len(names))
    return np.concatenate([rng.permutation(np.flatnonzero(groups == g))[:quota] for g in names])


def choose_landmarks(X: Array, labels: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw half evenly over the classes, so that a rare one is covered, and half at random."""
    even = sample_evenly(labels, count // 2, rng)
    others = rng.permutation(np.setdiff1d(np.arange(len(X)), even))
    return X[np.concatenate([even, others])[:count]]


class DomainHoldOut:
    """Measures settings on a bounded sample, in up to five folds of whole domains.

    Parameters
    ----------
    coupling : callable
        From a setting to the (T, T) coupling of all domains.
    fallback : bool
        Whether an unfamiliar domain is helped by the pooled function, as it will be in use.
    """

    def __init__(
        self,
        X: Array,
        labels: Array,
        domain: Array,
        coupling: Callable[[Setting], Array],
        solve: Solver,
        fallback: bool,
        rng: np.random.Generator,
    ) -> None:
        rows = sample_evenly(domain, _SCORED_ROWS, rng)
        self._X, self._labels, self._domain = X[rows], labels[rows], domain[rows]
        self._problems = one_against_rest(self._labels, labels.max() + 1)
        self._fitted = sample_evenly(self._domain, _FITTED_ROWS, rng)
        self._landmarks = choose_landmarks(self._X, self._labels, _LANDMARKS, rng)
        self._fold_of = rng.permutation(domain.max() + 1) % _FOLDS
        self._coupling, self._solve, self._fallback = coupling, solve, fallback
        self._features: dict[float, Array] = {}
        self._scores: dict[Setting, Array] = {}

    def best(self, settings: Sequence[Setting]) -> Setting:
        """Return the setting with the least mean error; the first of equals."""
        if len(settings) == 1:
            return settings[0]
        return min(settings, key=lambda setting: self.errors(setting).mean())

    def clearly_better(self, setting: Setting, other: Setting) -> bool:
        """Whether the gain over `other` exceeds its standard error across domains."""
        gains = self.errors(other) - self.errors(setting)
        return bool(gains.mean() > gains.std(ddof=1) / np.sqrt(len(gains)))

    def errors(self, setting: Setting) -> Array:
        """Return each domain's error rate while it was left out."""
        wrong = winning_class(self._held_out_scores(setting)) != self._labels
        return np.bincount(self._domain, wrong) / np.bincount(self._domain)

    def _held_out_scores(self, setting: Setting) -> Array:
        if setting in self._scores:
            return self._scores[setting]
        if setting.sigma not in self._features:
            self._features[setting.sigma] = LandmarkMap(self._landmarks, setting.sigma)(self._X)
        features, coupling = self._features[setting.sigma], self._coupling(setting)
        scores = np.zeros(self._problems.shape[::-1])
        shares = self._fallback * pooled_share(coupling * (self._fold_of[:, None] != self._fold_of))
        for fold in np.unique(self._fold_of):
            held = self._fold_of == fold
            rows = self._fitted[~held[self._domain[self._fitted]]]
            domain = self._domain[rows]
            cost = equal_domain_costs(setting.C, domain)
            for column, signs in enumerate(self._problems):
                solution = self._solve(features[rows], signs[rows], domain, coupling, cost)
                for t in np.flatnonzero(held):
                    own = self._domain == t
                    function = (coupling[t] @ solution.parts).astype(np.float32)
                    scores[own, column] = features[own] @ function + (1 - shares[t]) * solution.bias
        if shares.any():
            pooled = self._held_out_scores(setting._replace(sigma_p=np.inf))
            scores += shares[self._domain, None] * pooled
        self._scores[setting] = scores
        return scores
