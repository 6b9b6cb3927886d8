"""What every estimator must do, the rivals included."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from segtransfer import MarginalSVC, SharedSVC
from segtransfer.rivals import AdaptivePoolingMED, DualTaskSVC, MultiKT, MultiTaskSVC

SUPERVISED = [SharedSVC(), MultiTaskSVC(), DualTaskSVC(), MultiKT(), AdaptivePoolingMED()]
VARIANTS = [SharedSVC(kernel="precomputed"), MarginalSVC(), MarginalSVC(loss="logistic")]


@pytest.mark.parametrize("estimator", SUPERVISED + VARIANTS, ids=repr)
def test_scikit_learns_checks_pass(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("estimator", SUPERVISED, ids=repr)
def test_transfer_beats_the_target_alone_and_the_reference_alone(estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2300, 12))
    y = X.sum(axis=1) > 0
    domain = np.arange(2300) < 280
    X[~domain] += 0.4
    X, y, domain, new_X, new_y = X[:300], y[:300], domain[:300], X[300:], y[300:]
    accuracy = clone(estimator).set_params(C=30).fit(X, y, domain).score(new_X, new_y)
    for rows in (domain, ~domain):
        assert accuracy > SVC(C=10).fit(X[rows], y[rows]).score(new_X, new_y) + 0.02


@pytest.mark.parametrize("estimator", SUPERVISED, ids=repr)
@pytest.mark.parametrize("clicks", [0, 3])
def test_a_target_of_one_class_or_none_gives_a_usable_model(estimator, clicks):
    X = np.random.default_rng(0).normal(size=(100, 2))
    y = X[:, 0] > 0
    domain = ~np.isin(np.arange(100), np.flatnonzero(X[:, 0] > 1)[:clicks])
    assert clone(estimator).set_params(C=30).fit(X, y, domain).score(X, y) > 0.85
