"""Each rival against a general-purpose solve of its own objective."""

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize

from segtransfer.rivals import AdaptivePoolingMED, DualTaskSVC, MultiKT, MultiTaskSVC

SLSQP = {"method": "SLSQP", "options": {"ftol": 1e-13, "maxiter": 1000}}


def domains(sizes):
    rng = np.random.default_rng(2)
    domain = np.repeat(np.arange(len(sizes)), sizes)
    X = rng.normal(size=(len(domain), 3))
    y = np.sign(X[:, 0] + (1 - domain) * X[:, 1] + 0.3 + 0.7 * rng.normal(size=len(X)))
    shares = 1 / np.array(sizes)
    return X, y, domain, (shares / shares.sum())[domain]


def hinge_primal(design, y, costs, penalty):
    """Minimise ``p' penalty p + costs . hinge(y (design p))``; return the scores."""
    n, size = design.shape
    result = minimize(
        lambda z: z[:size] @ penalty @ z[:size] + costs @ z[size:],
        np.zeros(size + n),
        jac=lambda z: np.concatenate([2 * penalty @ z[:size], costs]),
        bounds=[(None, None)] * size + [(0, None)] * n,
        constraints=LinearConstraint(np.hstack([y[:, None] * design, np.eye(n)]), lb=1),
        **SLSQP,
    )
    return design @ result.x[:size]


def per_domain(X, domain):
    return np.hstack([X * (domain == t)[:, None] for t in range(domain.max() + 1)])


def test_multi_task_has_no_bias():
    X, y, domain, shares = domains([14, 26])
    penalty = np.diag([3 / 2] * 3 + [2 / 4] * 6)
    expected = hinge_primal(np.hstack([X, per_domain(X, domain)]), y, 5 * shares, penalty)
    model = MultiTaskSVC(5, lambda1=2, lambda2=3, kernel="linear", tol=1e-8).fit(X, y, domain)
    np.testing.assert_allclose(model.decision_function(X, domain), expected, atol=1e-4)


def test_dual_task_tends_to_a_penalty_on_the_difference_alone():
    X, y, domain, shares = domains([14, 26])
    y[::5] *= -1  # on separable data the objective falls to 0
    difference = np.hstack([np.eye(3), -np.eye(3), np.zeros((3, 2))])
    design = np.hstack([per_domain(X, domain), np.eye(2)[domain]])
    expected = hinge_primal(design, y, shares, difference.T @ difference / 2)

    def objective(scores):
        weights = np.linalg.lstsq(design, scores)[0]
        return np.square(difference @ weights).sum() / 2 + shares @ np.maximum(0, 1 - y * scores)

    models = [DualTaskSVC(lambda2=small, kernel="linear", tol=1e-5) for small in (1e-2, 1e-4)]
    coarse, fine = (objective(m.fit(X, y, domain).decision_function(X, domain)) for m in models)
    assert coarse >= fine == pytest.approx(objective(expected), rel=1e-4)


def ridge(X, y, weights, centre):
    """Return w and b minimising ``|w - centre|^2 + sum weights (y - X w - b)^2``."""
    design = np.vstack([np.c_[X, np.ones(len(X))] * np.sqrt(weights)[:, None], np.eye(3, 4)])
    return np.linalg.lstsq(design, np.concatenate([y * np.sqrt(weights), centre]))[0]


def test_multi_kt_matches_explicit_leave_one_out_refits():
    X, y, domain, _ = domains([12, 40, 30])
    parts = [(X[domain == t], y[domain == t]) for t in range(3)]
    zetas = [np.array([0.5 / np.mean(signs == s) for s in signs]) for _, signs in parts]
    priors = np.array([ridge(*parts[t], 2 * zetas[t], np.zeros(3))[:3] for t in (1, 2)])
    (own, signs), zeta = parts[0], zetas[0]

    def loss(beta):
        fits = [ridge(own, signs, 0.1 * zeta * kept, beta @ priors) for kept in 1 - np.eye(12)]
        predictions = np.einsum("ij,ij->i", np.c_[own, np.ones(12)], fits)
        return zeta @ np.maximum(0, 1 - signs * predictions)

    model = MultiKT(C=0.1, reference_C=2, kernel="linear").fit(X, y, domain)
    beta = model.beta_[0]
    angles, radii = np.linspace(0, np.pi / 2, 25), np.linspace(0, 1, 15)
    grid = [r * np.array([np.cos(a), np.sin(a)]) for a in angles for r in radii]
    assert beta.min() >= 0 and 0 < np.linalg.norm(beta) <= 1 + 1e-9
    assert loss(beta) <= min(map(loss, grid)) + 1e-4
    w = ridge(own, signs, 0.1 * zeta, beta @ priors)
    np.testing.assert_allclose(model.decision_function(X), X @ w[:3] + w[3], atol=1e-8)


def test_multi_kt_ignores_a_contrary_reference():
    X, y, domain, _ = domains([40, 60])
    y = np.sign(X[:, 0]) * np.where(domain, -1, 1)
    assert MultiKT(C="auto").fit(X, y, domain).beta_ == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize("alpha", [0.5, 5, 300])
def test_adaptive_pooling_maximises_its_dual(alpha):
    X, y, domain, shares = domains([14, 26])
    Q = np.exp(-np.square(X[:, None] - X).sum(axis=2) / 2) * np.outer(y, y)
    members = np.eye(2)[domain].T

    def energies(a):
        return np.array([(a * own) @ Q @ (a * own) / 2 for own in members])

    a = minimize(
        lambda a: a @ Q @ a / 2 - a.sum() + np.logaddexp(np.log(alpha), energies(a)).sum(),
        np.zeros(len(y)),
        bounds=[(0, 3 * share) for share in shares],
        constraints=LinearConstraint(members * y, 0, 0),
        **SLSQP,
    ).x
    switches = 1 / (1 + alpha * np.exp(-energies(a)))
    model = AdaptivePoolingMED(3, alpha, sigma=1, tol=1e-7).fit(X, y, domain)
    np.testing.assert_allclose(model.switches_[0], switches, atol=1e-3)
    expected = (1 + switches[0] * members[0]) * a * y
    np.testing.assert_allclose(model.weights_[0, :, 0], expected[model.support_], atol=2e-3)
    free = (a > 1e-3) & (a < 3 * shares - 1e-3)
    np.testing.assert_allclose((y * model.decision_function(X, domain))[free], 1, atol=1e-3)


def test_adaptive_pooling_switches_on_for_a_contrary_target():
    X, y, domain, _ = domains([30, 60])
    y = np.sign(X[:, 0]) * np.where(domain, -1, 1)
    assert AdaptivePoolingMED(10, "auto").fit(X, y, domain).switches_[0, 0] > 0.5
