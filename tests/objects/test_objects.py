import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import euler_number

from segtransfer._grid import TileGrid
from segtransfer.filters.runs import compact
from segtransfer.objects.centrelines import centrelines, tile_centrelines
from segtransfer.objects.numbering import number_objects, tile_pieces
from segtransfer.tiles.sweep import Volume
from segtransfer.tiles.workers import Runner


def volume(array):
    return Volume(lambda region, frame: array[region], array.shape)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    shape=st.tuples(st.integers(1, 6), st.integers(1, 12), st.integers(1, 12)),
    tile_shape=st.tuples(st.integers(1, 4), st.integers(2, 7), st.integers(2, 7)),
    fill=st.sampled_from([0, 0.3, 0.5, 0.8, 1]),
    classes=st.integers(1, 3),
    min_voxels=st.integers(1, 4),
)
def test_objects_equal_scipys_for_any_tiling(shape, tile_shape, fill, classes, min_voxels):
    rng = np.random.default_rng(shape)
    mask = rng.integers(1, classes + 1, shape) * (rng.random(shape) < fill)
    mask = mask.astype(np.uint8 if min_voxels % 2 else np.int64)
    grid, instances = TileGrid(shape, tile_shape), np.zeros(mask.shape, int)
    tables = number_objects(volume(mask), grid, Runner(1), min_voxels)
    for tile, numbers in zip(grid, tables, strict=True):
        instances[tile] = numbers[tile_pieces(mask[tile]).painted(mask[tile].shape)]

    expected = []
    for value in range(1, classes + 1):
        labels, count = ndimage.label(mask == value)
        objects = (np.argwhere(labels == n).tolist() for n in range(1, count + 1))
        expected += [points for points in objects if len(points) >= min_voxels]
    found = [np.argwhere(instances == number + 1).tolist() for number in range(instances.max())]
    assert sorted(found) == sorted(expected)
    small, values = compact(instances * 10**12)
    assert values[0] == 0 and np.array_equal(values[small], instances * 10**12)


@pytest.mark.parametrize("section", [(1, 4), (2, 2), (2, 5), (4, 4), (3, 3)])
def test_tubes_of_any_thickness_keep_a_line(section):
    mask = np.pad(np.ones((*section, 60), bool), 2)
    per_section = centrelines(mask).sum(axis=(0, 1))
    assert (per_section[8:-8] == 1).all()


def test_thinning_keeps_the_topology():
    mask = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(30, 30, 30)), 1.5) > 0.03
    lines = centrelines(mask).astype(bool)
    assert lines.sum() < mask.sum() / 4
    assert not (lines & ~mask).any()
    assert euler_number(lines) == euler_number(mask)
    cube = np.ones((3, 3, 3))
    assert ndimage.label(lines, cube)[1] == ndimage.label(mask, cube)[1]


@pytest.mark.parametrize(
    ("shape", "tiles"), [((1, 300, 300), (1, 100, 100)), ((48, 96, 96), (16, 48, 48))]
)
def test_thinning_by_tile_equals_thinning_the_whole(shape, tiles):
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 2.5)
    mask = (field > field.std()).astype(np.uint8)
    expected = centrelines(mask)
    for tile in TileGrid(shape, tiles):
        assert np.array_equal(tile_centrelines(volume(mask), tile), expected[tile])
