import numpy as np
import pytest

from segtransfer.filters.slic import slic
from segtransfer.filters.supervoxels import (
    BACKGROUND,
    BOUNDARY,
    INSIDE,
    adjacency,
    histogram_features,
    supervoxel_classes,
)


def noise(shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("shape", [(9, 20, 23), (1, 30, 17), (12, 1, 1), (1, 1, 1)])
def test_adjacency_lists_every_shared_face_once(shape):
    labels = slic(noise(shape), 4)
    pairs = set()
    for axis in range(3):
        lines = np.moveaxis(labels, axis, 0)
        pairs |= set(zip(lines[1:].flat, lines[:-1].flat, strict=True))
    expected = sorted({(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]})
    assert list(map(tuple, adjacency(labels))) == expected


@pytest.mark.parametrize("bins", [(10, 10), (20, 0), (4, 7)])
def test_histograms_equal_numpy(bins):
    block = noise((6, 14, 15))
    labels = slic(block, 4)
    edges = adjacency(labels)

    def histogram(label, size):
        values = block[labels == label].astype(float).clip(-2.5, 2.5)
        return np.histogram(values, size, (-2.5, 2.5))[0] / len(values)

    features = histogram_features(block, labels, bins)
    assert features.shape == (labels.max() + 1, sum(bins))
    for label, row in enumerate(features):
        neighbours = edges[:, ::-1][edges == label]
        around = np.mean([histogram(k, bins[1]) for k in neighbours], axis=0) if bins[1] else []
        np.testing.assert_allclose(row, [*histogram(label, bins[0]), *around], atol=1e-6)


def test_a_lone_supervoxel_is_its_own_neighbourhood():
    labels = np.zeros((1, 3, 3), np.int32)
    (row,) = histogram_features(noise(labels.shape), labels)
    np.testing.assert_array_equal(row[:10], row[10:])


def test_classes_along_a_line():
    labels = np.arange(30).reshape(1, 1, 30) // 5
    mask = np.array([[list("11111" + "11111" + "00000" + "00011" + "11111" + "10000")]]) == "1"
    expected = [INSIDE, BOUNDARY, BACKGROUND, BOUNDARY, INSIDE, BACKGROUND]
    assert supervoxel_classes(labels, mask).tolist() == expected


def test_labels_of_another_shape_are_refused():
    with pytest.raises(ValueError, match="shape"):
        histogram_features(noise((1, 4, 4)), np.zeros((1, 4, 3), int))
