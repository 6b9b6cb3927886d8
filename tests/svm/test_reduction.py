import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from segtransfer.svm.expansion import reduce_expansion


def test_a_shorter_expansion_keeps_its_error_bound_on_new_samples():
    random = np.random.default_rng(0)
    X, seen, fresh = random.normal(size=(3, 800, 4))
    machine = SVC(gamma=0.125).fit(X, X[:, 0] * X[:, 1] + random.normal(size=800) > 0)
    vectors = machine.support_vectors_
    rows, weights, shift = reduce_expansion(vectors, machine.dual_coef_[0], 2.0, seen, 0.02)
    scores = rbf_kernel(fresh, vectors[rows], gamma=0.125) @ weights + shift + machine.intercept_
    assert len(rows) < len(vectors) / 4
    assert np.sqrt(np.mean((scores - machine.decision_function(fresh)) ** 2)) < 0.03
