import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from segtransfer.svm.expansion import KernelExpansion


def machine(m=50, d=7, k=2, offset=0.0):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(m, d)) + offset
    return KernelExpansion(vectors, rng.normal(size=(m, k)), rng.normal(size=k), np.sqrt(d))


def samples(n, d=7):
    return np.random.default_rng(1).normal(size=(n, d)).astype(np.float32)


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize("m, d, k, n", [(1, 1, 1, 1), (6, 3, 1, 16), (61, 42, 3, 77), (0, 2, 1, 5)])
def test_scores_agree_with_float64(m, d, k, n, offset):
    f, X = machine(m, d, k, offset), samples(n, d) + offset
    kernel = np.exp(-cdist(X, f.vectors, "sqeuclidean") / (2 * f.sigma**2))
    scores = f.score(X)
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores, kernel @ f.weights + f.biases, atol=1e-5)


def test_the_exponential_is_accurate_over_its_range():
    x = np.linspace(0, 5, 1000, dtype=np.float32)
    f = KernelExpansion(np.zeros((1, 1)), np.ones((1, 1)), np.zeros(1), 1.0)
    np.testing.assert_allclose(f.score(x[:, None])[:, 0], np.exp(-(x**2) / 2), rtol=5e-6)


def test_a_score_does_not_depend_on_position_layout_or_workers():
    f, X = machine(), samples(20_001)
    scores = f.score(X)
    np.testing.assert_array_equal(f.score(X, workers=3), scores)
    np.testing.assert_array_equal(f.score(X[5::3]), scores[5::3])
    np.testing.assert_array_equal(f.score_planes(X.T.copy()), scores)
    np.testing.assert_array_equal(f.score_planes(X.T.copy()[:, 3:40]), scores[3:40])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(f)).score(X.astype(float)), scores)


def test_far_samples_get_the_bias_and_nan_stays_in_its_row():
    f, X = machine(), samples(3)
    X[0], X[1, 2] = 1e12, np.nan
    scores = f.score(X)
    np.testing.assert_allclose(scores[0], f.biases, rtol=1e-6)
    assert np.isnan(scores[1]).all() and np.isfinite(scores[2]).all()


def test_no_samples_give_no_scores_and_a_wrong_width_is_refused():
    assert machine().score(samples(0)).shape == (0, 2)
    with pytest.raises(ValueError, match="d must be 7"):
        machine().score(samples(4, d=6))
