"""RBF scoring speed beside scikit-learn, and beside the bare float32 matrix product."""

import os
import timeit

import numpy as np
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from segtransfer.svm.expansion import KernelExpansion

VECTORS, FEATURES, SIGMA = 600, 42, 9.0
ROWS, PEER_ROWS = 400_000, 40_000


def seconds(work):
    return min(timeit.repeat(work, number=1, repeat=3))


def product_seconds(X, vectors, block):
    out = np.empty((block, len(vectors)), np.float32)
    blocks = X.reshape(-1, block, FEATURES)
    with threadpool_limits(1):
        return seconds(lambda: [np.matmul(rows, vectors.T, out=out) for rows in blocks])


def measure() -> list[dict]:
    rng, cores = np.random.default_rng(0), os.cpu_count() or 1
    # With random labels and a low cost, every sample becomes a support vector.
    peer = SVC(C=0.1, gamma=0.5 / SIGMA**2)
    peer.fit(rng.normal(size=(VECTORS, FEATURES)), np.arange(VECTORS) % 2)
    ours = KernelExpansion(peer.support_vectors_, peer.dual_coef_.T, peer.intercept_, SIGMA)
    X = rng.standard_normal((ROWS, FEATURES), np.float32)
    planes, vectors = X.T.copy(), peer.support_vectors_.astype(np.float32)
    error = abs(ours.score(X[:1000])[:, 0] - peer.decision_function(X[:1000])).max()
    work = f"Score {ROWS:,} rows of {FEATURES} values on {len(vectors)} support vectors"
    return [
        {
            "work": f"{work}, {cores} cores",
            "peer": "SVC.decision_function",
            "ours_s": seconds(lambda: ours.score(X, cores)),
            "peer_s": seconds(lambda: peer.decision_function(X[:PEER_ROWS])) * ROWS / PEER_ROWS,
            "target": 30,
            "note": f"the peer uses one core and is timed on {PEER_ROWS:,} rows; "
            f"scores differ by {error:.0e} at most",
        },
        {
            "work": f"{work}, one core",
            "peer": "the float32 matrix product alone",
            "ours_s": seconds(lambda: ours.score_planes(planes)),
            "peer_s": min(product_seconds(X, vectors, block) for block in (200, 1000, 4000)),
            "target": 0.5,
            "note": "a share of the BLAS rate: ours adds the exponentials and the weighted sum",
        },
    ]


if __name__ == "__main__":
    for row in measure():
        print(f"{row['peer_s'] / row['ours_s']:.2f}x", row)
