"""The scikit-learn face of the kernel machines, and checks on what users hand to them."""

import os
import warnings
from collections.abc import Collection
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.svm.dual import DualSolution
from segtransfer.svm.expansion import KernelExpansion
from segtransfer.svm.kernels import Kernel, mean_distance
from segtransfer.svm.selection import one_against_rest, winning_class


def encode_classes(y: Array) -> tuple[Array, Array]:
    """Return the classes and each row's index into them."""
    check_classification_targets(y)
    classes, labels = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"y has one class only, {classes[0]}; add samples of a second class.")
    return classes, labels


def domain_per_row(domain: Any, n_rows: int) -> Array:
    """Return one integer per row from one integer, one per row, or None for all 0."""
    values = np.asarray(0 if domain is None else domain)
    if values.ndim and values.shape != (n_rows,):
        raise InputError(f"domain has shape {values.shape} for {n_rows} rows; give one per row.")
    whole = values.dtype.kind in "biu" or (
        values.dtype.kind == "f" and np.isfinite(values).all() and (values % 1 == 0).all()
    )
    if not whole:
        raise InputError(f"domain holds {values.dtype} values; number the domains with integers.")
    return np.broadcast_to(values, n_rows).astype(np.int64)


def require_positive(estimator: Any, *names: str, besides: Collection[str | None] = ()) -> None:
    """Refuse parameters that are neither positive and finite nor one of `besides`."""
    for name in names:
        value = getattr(estimator, name)
        if not (0 < float(value) < np.inf if isinstance(value, Real) else value in besides):
            others = "".join(f" or {other!r}" for other in besides)
            raise InputError(f"{name} is {value!r}; give a positive, finite number{others}.")


def require_choice(estimator: Any, name: str, choices: Collection[str]) -> None:
    """Refuse a parameter that is not one of `choices`."""
    if (value := getattr(estimator, name)) not in choices:
        raise InputError(f"{name} is {value!r}; use one of {', '.join(choices)}.")


def warn_unless_converged(estimator: Any, advice: str) -> None:
    if not estimator.converged_:
        name, count = type(estimator).__name__, estimator.n_iter_
        message = f"{name} had not converged after {count} iterations; {advice}."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


class BinaryFit(NamedTuple):
    """Gives ``f_t(x) = sum_i weights[t, i] k(x, x_i) + biases[t]``."""

    weights: Array
    biases: Array
    converged: bool
    iterations: int

    @classmethod
    def from_dual(cls, dual: DualSolution, signs: Array, domain: Array, coupling: Array) -> Self:
        """Multiply out a solution of the coupled dual."""
        weights = coupling[:, domain] * dual.alpha * signs
        return cls(weights, dual.biases, dual.converged, dual.iterations)


class DomainClassifier(ClassifierMixin, BaseEstimator):
    """Validates, splits several classes into one against the rest, and scores.

    A subclass stores `kernel`, `sigma`, `degree` and `coef0`, and implements `_solve`.
    """

    kernel: str
    sigma: float | None
    degree: int
    coef0: float
    tol: float = 1e-3
    workers: int | None = None

    def _solve(self, X: Array, labels: Array, problems: Array, domain: Array) -> list[BinaryFit]:
        """Fit each row of signs in `problems`. `domain` indexes `domains_`; 0 is the target."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, domain: Any = None) -> Self:
        """Fit all domains jointly.

        Parameters
        ----------
        X : (n, d) array
            Samples, or their (n, n) Gram matrix for a precomputed kernel.
        y : (n,) array of class labels
        domain : (n,) array of integers, optional
            0 is the target and any other number a reference. By default all rows are the target.

        Returns
        -------
        self
        """
        return self._fit(X, y, domain)

    def _fit(self, X: Any, y: Any, domain: Any, **per_row: Array) -> Self:
        """``per_row`` arrays reach ``_solve`` in the order of its samples."""
        require_positive(self, "sigma", besides=[None])
        X, y = validate_data(self, X, y, dtype=np.float64)
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise InputError(f"X has shape {X.shape}; a precomputed kernel must be square.")
        self.classes_, labels = encode_classes(y)
        domain = domain_per_row(domain, len(y))
        self.domains_ = np.concatenate([[0], np.setdiff1d(domain, [0])])
        index = np.where(domain == 0, 0, 1 + np.searchsorted(self.domains_[1:], domain))
        self.sigma_ = self.sigma or (mean_distance(X) if self.kernel == "rbf" else 1.0)
        self.kernel_ = Kernel(self.kernel, self.sigma_, self.degree, self.coef0)

        # The solver is quickest with each domain in one run, and with new clicks at the end.
        order = np.argsort(-index, kind="stable")
        ordered = X[np.ix_(order, order)] if self.kernel == "precomputed" else X[order]
        problems = one_against_rest(labels[order], len(self.classes_))
        in_order = {name: values[order] for name, values in per_row.items()}
        fits = self._solve(ordered, labels[order], problems, index[order], **in_order)

        weights = np.stack([fit.weights for fit in fits], axis=-1)[:, np.argsort(order)]
        self.support_ = np.flatnonzero(weights.any(axis=(0, 2)))
        self.support_vectors_ = X[self.support_]
        self.weights_ = weights[:, self.support_]
        self.intercept_ = np.stack([fit.biases for fit in fits], axis=-1)
        self.n_iter_ = max(1, *(fit.iterations for fit in fits))
        self.converged_ = all(fit.converged for fit in fits)
        warn_unless_converged(self, "scale the features, lower C or raise max_iter")
        return self

    def decision_function(self, X: Any, domain: Any = 0) -> Array:
        """Score samples of a domain (one integer, or one per row); the target by default.

        Returns (n,) scores for two classes, positive for ``classes_[1]``; otherwise (n, k).
        """
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=[np.float64, np.float32])
        domain = domain_per_row(domain, len(X))
        if len(unknown := np.setdiff1d(domain, self.domains_)):
            raise InputError(
                f"Domain {unknown[0]} was not fitted; use one of {self.domains_.tolist()}."
            )
        scores = np.empty((len(X), self.intercept_.shape[1]))
        for index, name in enumerate(self.domains_):
            if (rows := domain == name).any():
                scores[rows] = self._score_domain(X if rows.all() else X[rows], index)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any, domain: Any = 0) -> Array:
        """Return the class of each sample of a domain; the target by default."""
        scores = self.decision_function(X, domain)
        return self.classes_[winning_class(scores.reshape(len(scores), -1))]

    def score(self, X: Any, y: Any, sample_weight: Any = None, domain: Any = 0) -> float:
        """Return the accuracy on samples of a domain; the target by default."""
        return float(accuracy_score(y, self.predict(X, domain), sample_weight=sample_weight))

    def _score_domain(self, X: Array, index: int) -> Array:
        weights, biases = self.weights_[index], self.intercept_[index]
        if self.kernel_.name == "rbf":
            expansion = KernelExpansion(self.support_vectors_, weights, biases, self.sigma_)
            if expansion.rounding_error < self.tol:  # float32 loses nothing that the fit knows
                return expansion.score(X, self.workers or os.cpu_count() or 1)
        if self.kernel_.name == "precomputed":
            X = X[:, self.support_]
        return self.kernel_.expand(X, self.support_vectors_, weights) + biases

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags
