"""ONNX Runtime must compute what PyTorch trained, and reach no further than the halo says."""

import pickle

import numpy as np
import pytest
import torch

from segtransfer._grid import whole
from segtransfer.predictors.network.architecture import Architecture, margins
from segtransfer.predictors.network.extractor import SURE_LOGIT, NetworkFeatures, array_shapes
from segtransfer.predictors.network.training import _UNet

KINDS = [
    Architecture((16, 24, 32, 48), pool=1, is_ridges=True, classes=1),
    Architecture((16, 32, 48, 64), pool=2, is_ridges=False, classes=3),
    Architecture((8, 8), pool=1, is_ridges=False, classes=1),
    Architecture((8, 8, 8, 8, 8), pool=2, is_ridges=False, classes=1),
]


def random_network(architecture):
    random = np.random.default_rng(0)

    def values(name, shape):
        if name.endswith("weight"):
            return random.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape)
        return random.uniform(0.5, 1.5, shape) - (not name.endswith(("gain", "variance")))

    shapes = array_shapes(architecture).items()
    return NetworkFeatures(architecture, {n: values(n, s).astype(np.float32) for n, s in shapes})


def features(network, pixels):
    shape = (1, *(n // network.architecture.pool for n in pixels.shape[1:]))
    (found,) = network.extract(pixels, whole(shape), None)
    return found.table.reshape(-1, *shape[1:])


@pytest.mark.parametrize("architecture", KINDS)
def test_both_libraries_agree(architecture, monkeypatch):
    monkeypatch.setattr("segtransfer.predictors.network.training._has_bfloat16", lambda: False)
    network, twin = random_network(architecture), _UNet(architecture).eval()
    for name, tensor in twin.tensors().items():
        tensor.copy_(torch.from_numpy(network.weights[name]))
    pixels = np.random.default_rng(1).normal(size=(1, 74, 90)).astype(np.float32)
    with torch.no_grad():
        logits = twin(torch.from_numpy(architecture.padded(architecture.prepared(pixels)))[None])[0]
    found = features(pickle.loads(pickle.dumps(network)), pixels)[: architecture.classes]
    expected = margins(logits[0].numpy())[whole(found.shape)] / SURE_LOGIT
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("architecture", KINDS)
def test_no_feature_depends_on_a_pixel_beyond_the_halo(architecture):
    network, pool = random_network(architecture), architecture.pool
    pixels = np.random.default_rng(1).normal(size=(1, 32, 256 * pool)).astype(np.float32)
    before, reached = features(network, pixels), []
    for x in range(120 * pool, (120 + architecture.alignment) * pool):
        changed = pixels.copy()
        changed[..., x] += 100
        columns = np.flatnonzero((features(network, changed) != before).any(axis=(0, 1)))
        reached.append(np.abs(columns - x // pool).max())
    assert 0.5 * architecture.reach < max(reached) <= architecture.reach


def test_a_margin_is_positive_for_the_winning_class_alone():
    logits = np.float32([[3, -1, 1], [2, -2, 4]])
    assert margins(logits).tolist() == [[1, -1, -3], [-1, -2, 3]]
