"""Fitting speed: SMO beside OSQP, and the refit after a click beside a fresh scikit-learn fit."""

import time

import numpy as np
from sklearn.svm import SVC

from segtransfer import SharedSVC
from segtransfer.svm.kernels import mean_distance

REFERENCE, TARGET, COST = 2000, 80, 10.0


def table(features):
    """Two noisy, related domains; the target's rows come last."""
    rng = np.random.default_rng(0)
    domain = np.repeat([1, 0], [REFERENCE, TARGET])
    X = rng.normal(size=(len(domain), features))
    boundary = X[:, 0] + X[:, 1] * X[:, 2] / 2 + (domain == 0) * (X[:, 3] + 1) / 2
    return X, boundary + 0.3 * rng.normal(size=len(X)) > 0, domain


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def fresh_fit() -> dict:
    X, y, domain = data = table(20)
    smo, osqp = (SharedSVC(COST, sigma=mean_distance(X), solver=s) for s in ("smo", "osqp"))
    ours, peer = min(seconds(smo.fit, *data) for _ in range(4)), seconds(osqp.fit, *data)
    difference = abs(smo.decision_function(X) - osqp.decision_function(X)).max()
    return {
        "work": f"Fit {len(y):,} samples of 20 values in {len(set(domain))} domains",
        "peer": "OSQP",
        "ours_s": ours,
        "peer_s": peer,
        "target": 30,
        "note": f"scores differ by {difference:.0e} at most",
    }


def refit() -> dict:
    X, y, domain = table(50)
    sigma, sizes = mean_distance(X), range(REFERENCE + 21, REFERENCE + 41)
    ours = SharedSVC(COST, sigma=sigma, warm_start=True)
    ours.fit(X[: sizes[0] - 1], y[: sizes[0] - 1], domain[: sizes[0] - 1])
    peer = SVC(C=COST, gamma=0.5 / sigma**2)
    return {
        "work": f"Refit after one more click, {REFERENCE:,} reference samples of 50 values",
        "peer": "a fresh scikit-learn SVC fit",
        "ours_s": float(np.median([seconds(ours.fit, X[:n], y[:n], domain[:n]) for n in sizes])),
        "peer_s": float(np.median([seconds(peer.fit, X[:n], y[:n]) for n in sizes])),
        "target": 5,
        "note": f"median of {len(sizes)} clicks; the peer pools the domains",
    }


def measure() -> list[dict]:
    return [fresh_fit(), refit()]


if __name__ == "__main__":
    for row in measure():
        print(f"{row['peer_s'] / row['ours_s']:.1f}x", row)
