"""Marginal transfer at the size of Scott's study, beside a pooled scikit-learn SVC."""

import time
import tracemalloc

import numpy as np
from sklearn.svm import SVC

from segtransfer import MarginalSVC

DOMAINS, ROWS, PEER_STRIDE = 35, 5000, 4


def table(domains, seed):
    """Two classes in six dimensions that drift together from domain to domain."""
    rng = np.random.default_rng(seed)
    domain = np.repeat(np.arange(domains), ROWS)
    y = rng.random(len(domain)) < 0.4
    X = rng.normal(size=(len(y), 6))
    X[:, :2] += 3 * y[:, None] + rng.uniform(-2.5, 2.5, (domains, 2))[domain]
    return X, y, domain


def measure() -> list[dict]:
    (X, y, domain), (new_X, new_y, new_domain) = table(DOMAINS, 0), table(10, 1)
    MarginalSVC().fit(X[::500], y[::500], domain[::500])  # compile
    tracemalloc.start()
    start = time.perf_counter()
    ours = MarginalSVC().fit(X, y, domain)
    ours_s, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    start = time.perf_counter()
    peer = SVC().fit(X[::PEER_STRIDE], y[::PEER_STRIDE])
    peer_s = time.perf_counter() - start
    error = np.mean(ours.predict(new_X, new_domain) != new_y)
    peer_error = np.mean(peer.predict(new_X[::10]) != new_y[::10])
    return [
        {
            "work": f"Select and fit MarginalSVC on {DOMAINS} domains of {ROWS:,} rows",
            "peer": f"one pooled scikit-learn SVC fit on 1/{PEER_STRIDE} of the rows",
            "ours_s": ours_s,
            "peer_s": peer_s,
            "target": 1,
            "note": f"our arrays peak at {peak / 2**20:.0f} MiB; error on new domains "
            f"{error:.1%} against {peer_error:.1%}",
        }
    ]


if __name__ == "__main__":
    for row in measure():
        print(f"{row['peer_s'] / row['ours_s']:.1f}x", row)
