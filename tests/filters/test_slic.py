import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import label as connected_pieces

from segtransfer.filters.gaussian import as_block
from segtransfer.filters.slic import connect, slic


def texture(shape, sigma=1.0):
    block = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), sigma)
    return (block / (block.std() or 1)).astype(np.float32)


def obvious_twin(block, step, spacing, compactness, iterations):
    """Windowed k-means over all pairs of voxel and centre; steps must divide the block."""
    cell = step / np.array(spacing)
    places = np.indices(block.shape).reshape(3, -1).T
    seeds = (block.shape / cell).astype(int)
    labels = np.ravel_multi_index((places // cell).astype(int).T, seeds)
    rows = np.column_stack([places, block.ravel()])
    for _ in range(iterations):
        alive = np.unique(labels)
        offsets = rows[:, None] - [rows[labels == k].mean(axis=0) for k in alive]
        distances = ((offsets * [*compactness / cell, 1]) ** 2).sum(axis=2)
        distances[(np.abs(offsets[..., :3]) >= cell).any(axis=2)] = np.inf
        labels = np.where(distances.min(axis=1) < np.inf, alive[distances.argmin(axis=1)], labels)
    clusters = labels.reshape(block.shape).astype(np.int32)
    return connect(clusters, as_block(block), int(cell.prod() / 2) + 1)


@pytest.mark.parametrize(
    ("shape", "spacing"), [((12, 18, 24), (1, 1, 1)), ((6, 18, 30), (3, 1, 1))]
)
def test_slic_equals_its_obvious_twin(shape, spacing):
    block = texture(shape)
    result = slic(block, 6, spacing=spacing, compactness=2, iterations=4)
    assert np.mean(result == obvious_twin(block, 6, spacing, 2, 4)) > 0.999


@pytest.mark.parametrize("shape", [(14, 33, 41), (1, 50, 64), (2, 3, 1), (1, 1, 1), (30, 1, 2)])
@pytest.mark.parametrize(("step", "compactness"), [(5, 0.05), (5, 2), (0.5, 1), (100, 1)])
def test_labels_are_connected_and_have_no_gaps(shape, step, compactness):
    labels = slic(texture(shape, 0), step, compactness=compactness)
    assert labels.dtype == np.int32
    assert labels.shape == shape
    assert labels.min() == 0
    pieces = connected_pieces(labels + 1, connectivity=1).max()
    assert pieces == len(np.unique(labels)) == labels.max() + 1


def test_flat_ground_gives_cubes_in_physical_space():
    labels = slic(np.zeros((8, 32, 48)), 40, spacing=(20, 5, 5))
    assert {labels[box].shape for box in ndimage.find_objects(labels + 1)} == {(2, 8, 8)}


def test_supervoxels_follow_an_edge():
    ball = np.linalg.norm(np.indices((30, 30, 30)) - 14.2, axis=0) < 10
    labels = slic(4.0 * ball + 0.1 * texture(ball.shape), 6)
    assert not set(labels[ball]) & set(labels[~ball])


def test_grey_values_are_not_rescaled():
    block = texture((8, 24, 24))
    labels = slic(block, 6, compactness=1)
    np.testing.assert_array_equal(slic(4 * block, 6, compactness=4), labels)
    assert (slic(4 * block, 6, compactness=1) != labels).any()


def test_a_stray_piece_joins_the_neighbour_nearest_in_grey():
    clusters = np.array([[[0, 0, 0, 2, 1, 1, 1, 2, 2]]], np.int32)
    grey = as_block(np.array([[[0, 0, 0, 4, 5, 5, 5, 4, 4]]]))
    assert connect(clusters, grey, 3).ravel().tolist() == [0, 0, 0, 1, 1, 1, 1, 2, 2]


def test_a_block_with_nan_is_refused():
    with pytest.raises(ValueError, match="finite"):
        slic(np.full((1, 4, 4), np.nan), 2)
