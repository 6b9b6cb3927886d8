import pickle

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize
from scipy.spatial.distance import pdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from segtransfer import InputError, SharedSVC
from segtransfer.svm.selection import COSTS, LAMBDA2S, select_paper_parameters, split_cost


def domains(sizes, seed=0, d=3, shift=0.5):
    rng = np.random.default_rng(seed)
    domain = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = rng.normal(size=(len(domain), d))
    y = np.sign(X[:, 0] + X[:, 1] + shift * domain + 0.4 * rng.normal(size=len(X)))
    return X, y, domain


@pytest.mark.parametrize("solver", ["smo", "osqp"])
@pytest.mark.parametrize("sizes", [(10, 30), (10, 14, 20)])
def test_both_solvers_minimise_the_papers_primal(sizes, solver):
    X, y, domain = domains(sizes)
    (n, d), T, C, lambda1, lambda2 = X.shape, len(sizes), 4.0, 0.7, 2.5
    costs = (C / np.array(sizes) / sum(1 / size for size in sizes))[domain]
    own = np.eye(T)[domain]

    def rows(t):  # f_t(X) as a linear map of w_0, each v_t and each b_t
        return np.hstack([X, (t[:, :, None] * X[:, None]).reshape(n, -1), t])

    penalty = np.concatenate([[lambda2] * d, [lambda1 / 2] * (T * d), np.zeros(T + n)])
    linear = np.concatenate([np.zeros(d + T * d + T), costs])
    primal = minimize(
        lambda p: (penalty @ p**2 / 2 + linear @ p, penalty * p + linear),
        np.zeros(len(linear)),
        jac=True,
        bounds=[(None, None)] * (len(linear) - n) + [(0, None)] * n,
        constraints=LinearConstraint(np.hstack([y[:, None] * rows(own), np.eye(n)]), lb=1),
        method="SLSQP",
        options={"ftol": 1e-12, "maxiter": 500},
    )
    model = SharedSVC(C, lambda1, lambda2, "linear", solver=solver, tol=1e-7).fit(X, y, domain)
    for t in range(T):
        expected = rows(np.eye(T)[[t] * n]) @ primal.x[:-n]
        np.testing.assert_allclose(model.decision_function(X, domain=t), expected, atol=1e-4)


@pytest.mark.parametrize("name", [None, 0, 7])
@pytest.mark.parametrize("kernel, gamma", [("rbf", 1 / 8), ("linear", 1), ("poly", 1)])
def test_one_domain_is_a_plain_svm(kernel, gamma, name):
    X, y, _ = domains([80])
    ours = SharedSVC(3, 5, 9, kernel, sigma=2, degree=2, tol=1e-7).fit(X, y, name)
    peer = SVC(C=3, kernel=kernel, gamma=gamma, degree=2, coef0=1, tol=1e-7).fit(X, y)
    np.testing.assert_allclose(ours.decision_function(X), peer.decision_function(X), atol=1e-3)


def test_the_solvers_agree_at_their_default_tolerance():
    X, y, domain = domains([20, 200])
    smo, osqp = (SharedSVC(C=10, solver=s).fit(X, y, domain) for s in ("smo", "osqp"))
    assert smo.sigma_ == pytest.approx(pdist(X).mean())
    np.testing.assert_allclose(smo.decision_function(X), osqp.decision_function(X), atol=5e-3)


def test_a_precomputed_kernel_gives_the_same_scores():
    X, y, domain = domains([20, 60])
    gram = rbf_kernel(X, gamma=0.5)
    given = SharedSVC(kernel="precomputed", tol=1e-8).fit(gram, y, domain)
    computed = SharedSVC(sigma=1, tol=1e-8).fit(X, y, domain)
    np.testing.assert_allclose(
        given.decision_function(gram[:9], domain[:9]),
        computed.decision_function(X[:9], domain[:9]),
        atol=1e-6,
    )


def test_domain_numbers_are_only_names():
    X, y, domain = domains([20, 30, 40])
    plain = SharedSVC(tol=1e-8).fit(X, y, domain)
    named = SharedSVC(tol=1e-8).fit(X, y, np.array([0, 50, -3])[domain])
    for t, name in enumerate([0, 50, -3]):
        expected = plain.decision_function(X, t)
        np.testing.assert_allclose(named.decision_function(X, name), expected, atol=1e-6)


def test_a_target_without_samples_gets_the_shared_part():
    X, y, domain = domains([100, 100])
    assert SharedSVC(C=10).fit(X, y, domain + 1).score(X, y) > 0.85


def test_a_class_that_the_target_never_saw_is_still_found():
    rng = np.random.default_rng(0)
    labels = np.arange(150) % 3
    X, y = 4 * np.eye(3)[labels] + rng.normal(size=(150, 3)), np.array(["a", "b", "c"])[labels]
    domain = (np.arange(150) > 30) | (y == "c")
    model = SharedSVC(C=10).fit(X, y, domain)
    assert model.decision_function(X).shape == (150, 3)
    assert model.score(X[y == "c"], y[y == "c"]) > 0.7


def test_warm_start_reaches_the_same_model_sooner_and_pickles_small():
    X, y, domain = domains([30, 300])
    earlier = np.arange(330) != np.flatnonzero(domain == 0)[-1]
    cold = SharedSVC(C=10, sigma=1).fit(X, y, domain)
    warm = SharedSVC(C=10, sigma=1, warm_start=True).fit(X[earlier], y[earlier], domain[earlier])
    warm.fit(X, y, domain)
    assert warm.n_iter_ < cold.n_iter_
    np.testing.assert_allclose(warm.decision_function(X), cold.decision_function(X), atol=1e-2)
    assert len(pickle.dumps(warm)) < 1.5 * len(pickle.dumps(cold))


def test_domains_pass_through_a_pipeline():
    X, y, domain = domains([20, 100])
    pipeline = make_pipeline(StandardScaler(), SharedSVC()).fit(X, y, sharedsvc__domain=domain)
    assert pipeline[-1].domains_.tolist() == [0, 1]


def test_non_convergence_is_reported():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not SharedSVC(max_iter=2).fit(*domains([20, 60])).converged_


@pytest.mark.parametrize(
    "name, value",
    [
        ("C", 0),
        ("lambda1", -1),
        ("lambda2", np.nan),
        ("sigma", 0),
        ("kernel", "x"),
        ("solver", "x"),
    ],
)
def test_bad_parameters_are_named(name, value):
    with pytest.raises(InputError, match=name):
        SharedSVC(**{name: value}).fit(*domains([10, 10]))


def test_bad_domains_are_refused():
    X, y, domain = domains([10, 10])
    for bad in (domain[:5], domain / 2, domain.astype(str)):
        with pytest.raises(InputError, match="domain"):
            SharedSVC().fit(X, y, bad)
    with pytest.raises(InputError, match=r"Domain 2 .* \[0, 1\]"):
        SharedSVC().fit(X, y, domain).predict(X, domain=2)


def test_selection_shares_less_with_a_contrary_reference():
    X, y, domain = domains([30, 200], d=8, shift=0)
    C, agreeing, sigma = select_paper_parameters(X, y, domain, 0)
    assert C in COSTS and sigma == pytest.approx(pdist(X).mean())
    assert select_paper_parameters(X, np.where(domain, -y, y), domain, 0)[1] > agreeing
    model = SharedSVC(C="auto", lambda2="auto").fit(X, y, domain)
    assert model.C_ in COSTS and model.lambda2_ in LAMBDA2S


def test_selection_raises_the_cost_for_a_fine_clean_boundary():
    X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    assert select_paper_parameters(X, X[:, 0] * X[:, 1] > 0, np.ones(200, int), 0)[0] >= 5


@pytest.mark.parametrize("clicks", [[], [1], [1, 1, 1], [1, -1], [1, -1, -1, -1]])
def test_selection_falls_back_on_a_tiny_target(clicks):
    X, y, _ = domains([60])
    y[: len(clicks)] = clicks
    assert select_paper_parameters(X, y, np.arange(60) >= len(clicks), 0)[1] == 1


def test_a_coupling_and_costs_of_ones_own_give_the_papers_machine():
    random = np.random.default_rng(0)
    X, domain = random.normal(size=(90, 3)), random.choice([0, 4, 9], 90)
    y = X[:, 0] + 0.2 * domain > 1
    usual = SharedSVC(C=5, lambda1=2, lambda2=3, tol=1e-8).fit(X, y, domain)
    own = SharedSVC(coupling=1 / 3 + np.eye(3), tol=1e-8).fit(X, y, domain, split_cost(5, domain))
    np.testing.assert_allclose(own.decision_function(X), usual.decision_function(X), atol=1e-6)
    assert (
        np.ptp(usual.intercept_)
        > 0
        == np.ptp(SharedSVC(shared_bias=True).fit(X, y, domain).intercept_)
    )
    for coupling, cost in ((np.eye(2), None), (-np.eye(3), None), (None, np.ones(5))):
        with pytest.raises(InputError, match=r"coupling|cost"):
            SharedSVC(coupling=coupling).fit(X, y, domain, cost)


@pytest.mark.parametrize("solver", ["smo", "osqp"])
def test_with_an_offset_the_fit_only_corrects_what_is_wrong(solver):
    X = np.linspace(-3, 3, 40)[:, None]
    y, offset = X[:, 0] > 0, np.sign(X[:, 0]) * 1.5
    offset[30] = -0.5
    fitted = SharedSVC(C=100, sigma=0.1, solver=solver, tol=1e-5).fit(X, y, offset=offset)
    corrected = offset + fitted.decision_function(X)
    assert corrected[30] == pytest.approx(1, abs=1e-3)
    assert (np.where(y, 1, -1) * corrected).min() > 0.999
