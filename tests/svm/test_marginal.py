import os
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from segtransfer import InputError, MarginalSVC
from segtransfer.svm.embedding import DomainDistances, mean_embedding
from segtransfer.svm.kernels import Kernel
from segtransfer.svm.smo import solve_dual


def drifting(shifts, n=150, seed=0):
    """Two blobs per domain, which move together: the boundary follows the marginal."""
    rng = np.random.default_rng(seed)
    domain = np.repeat(np.arange(len(shifts)), n)
    y = rng.choice([-1.0, 1.0], len(domain))
    X = rng.normal(scale=0.5, size=(len(y), 2))
    X[:, 0] += y + np.asarray(shifts)[domain]
    return X, y, domain


def squared_mmd(a, b, sigma):
    gamma = 0.5 / sigma**2
    pairs = [(a, a, 1), (b, b, 1), (a, b, -2)]
    return sum(weight * rbf_kernel(p, q, gamma=gamma).mean() for p, q, weight in pairs)


def test_exact_and_random_distances_follow_the_definition():
    samples = [drifting([shift], seed=shift)[0] + 1e4 for shift in range(4)]
    expected = np.array([[squared_mmd(a, b, 1.3) for b in samples] for a in samples])
    for exact, tolerance in [(True, 1e-6), (False, 0.1)]:
        distances = DomainDistances(samples[:3], 1.3, exact=exact)
        np.testing.assert_allclose(distances.among, expected[:3, :3], tolerance, 1e-7)
        np.testing.assert_allclose(distances.to(samples[3]), expected[3, :3], tolerance)


def test_an_embedding_is_a_mean():
    X = drifting([0, 3], n=1500)[0]
    halves = mean_embedding(X[:1500], 1.0) + mean_embedding(X[1500:], 1.0)
    np.testing.assert_allclose(mean_embedding(X, 1.0), halves / 2, atol=1e-6)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("loss", ["hinge", "logistic"])
@pytest.mark.parametrize("domain_kernel", ["marginal", "tau", "pooling"])
def test_it_minimises_its_objective(domain_kernel, loss, fit_intercept):
    X, y, domain = (column[10:] for column in drifting([-1, 0, 1, 0.4], n=25))
    groups, new = [X[domain == t] for t in range(4)], domain == 3
    coupling = {
        "marginal": np.exp([[-2 * squared_mmd(a, b, 1) for a in groups] for b in groups]),
        "tau": 0.3 + 0.7 * np.eye(4),
        "pooling": np.ones((4, 4)),
    }[domain_kernel]
    kernel = rbf_kernel(X, gamma=0.5) * coupling[np.ix_(domain, domain)] + fit_intercept
    gram, signs = kernel[np.ix_(~new, ~new)], y[~new]
    cost = 2 * len(signs) / 3 / np.bincount(domain)[domain[~new]]
    if loss == "hinge":
        options = {"kernel": Kernel("precomputed"), "bias": "none", "tol": 1e-8}
        weights = signs * solve_dual(gram, signs, 0 * signs, [[1]], cost, **options).alpha
    else:
        root = np.linalg.cholesky(gram + 1e-10 * np.eye(len(gram)))

        def objective(w):
            margins = signs * (root @ w)
            slope = root.T @ (cost * signs / (1 + np.exp(margins)))
            return cost @ np.logaddexp(0, -margins) + w @ w / 2, w - slope

        weights = np.linalg.solve(root.T, minimize(objective, 0 * signs, jac=True, tol=1e-9).x)
    model = MarginalSVC(2, loss=loss, sigma=1, sigma_embedding=1, sigma_p=0.5, tol=1e-10)
    model.set_params(domain_kernel=domain_kernel, tau=0.3, fit_intercept=fit_intercept)
    model.set_params(embedding="exact", n_components=None).fit(X[~new], signs, domain[~new])
    expected = kernel[np.ix_(new, ~new)] @ weights
    np.testing.assert_allclose(model.decision_function(X[new]), expected, atol=2e-3)


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_the_defaults_halve_the_pooled_error_where_the_boundary_moves(loss):
    X, y, domain = drifting(np.linspace(-2, 2, 10), n=80)
    new_X, new_y, new_domain = drifting([-1.7, -0.9, 0.1, 0.8, 1.6], seed=1)
    model = MarginalSVC(loss=loss).fit(X, y, domain)
    error = np.mean(model.predict(new_X, new_domain) != new_y)
    assert error < np.mean(SVC().fit(X, y).predict(new_X) != new_y) / 2
    assert model.similarity(new_X[new_domain == 0]).argmax() == 1


def test_several_classes_and_their_probabilities():
    X, y, domain = drifting(np.linspace(-2, 2, 7), n=100)
    y = np.where(X[:, 1] > 0.3, "top", np.where(y > 0, "right", "left"))
    model = MarginalSVC(10, loss="logistic", sigma=1, sigma_embedding=1, sigma_p=0.4)
    model.fit(X[domain != 2], y[domain != 2], domain[domain != 2])
    assert model.score(X[domain == 2], y[domain == 2]) > 0.88
    np.testing.assert_allclose(model.predict_proba(X[domain == 2]).sum(axis=1), 1)
    assert not hasattr(MarginalSVC(), "predict_proba")


def test_a_domain_unlike_all_others_gets_the_pooled_classifier():
    data, stranger = drifting([0, 0.2, 0.4]), drifting([3])[0]
    settings = {"C": 1, "sigma": 1, "sigma_embedding": 1, "fit_intercept": True}
    narrow = MarginalSVC(sigma_p=0.05, **settings).fit(*data)
    pooled = MarginalSVC(domain_kernel="pooling", **settings).fit(*data)
    assert narrow.similarity(stranger).max() < 1e-6
    expected = pooled.decision_function(stranger)
    np.testing.assert_allclose(narrow.decision_function(stranger), expected, atol=1e-4)


def test_non_convergence_and_bad_parameters_are_reported():
    with pytest.warns(ConvergenceWarning):
        MarginalSVC(max_iter=1).fit(*drifting([0, 1]))
    for name, value in [("tau", 2), ("loss", "square"), ("sigma_p", -1), ("embedding", "fast")]:
        with pytest.raises(InputError, match=name):
            MarginalSVC(**{name: value}).fit(*drifting([0, 1]))


@pytest.mark.skipif("SEGTRANSFER_DATA" not in os.environ, reason="needs the real data")
def test_the_defaults_keep_up_with_pooling_on_real_cytometry():
    path = Path(os.environ["SEGTRANSFER_DATA"], "cytometry", "flowcap_gvhd.csv.gz")
    table = np.loadtxt(path, delimiter=",", skiprows=1)[::40]
    domain, y, X = table[:, 0], table[:, 1] == 1, table[:, 2:]
    new = domain % 3 == 0
    model = MarginalSVC().fit(X[~new], y[~new], domain[~new])
    pooled = SVC().fit(X[~new], y[~new]).predict(X[new])
    assert np.mean(model.predict(X[new], domain[new]) != y[new]) < np.mean(pooled != y[new]) + 0.005
