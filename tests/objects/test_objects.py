from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import cdist
from skimage.measure import euler_number

from segtransfer._grid import TileGrid, whole
from segtransfer.filters.runs import compact, runs_of
from segtransfer.io.images.opening import open_image
from segtransfer.objects.centrelines import centrelines, tile_centrelines
from segtransfer.objects.mask import Mask
from segtransfer.objects.nearest import catchment_sizes, outline_distances
from segtransfer.objects.numbering import identify
from segtransfer.tiles.sweep import Volume
from segtransfer.tiles.workers import Runner


def volume(array):
    return Volume(lambda region, frame: array[region], array.shape)


def mask_of(array, **fields):
    image = open_image(array, axes="zyx")
    return Mask(image, whole(array.shape), "abc", lambda region, frame: array[region], **fields)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    shape=st.tuples(st.integers(1, 6), st.integers(1, 12), st.integers(1, 12)),
    tile_shape=st.tuples(st.integers(1, 4), st.integers(2, 7), st.integers(2, 7)),
    fill=st.sampled_from([0, 0.3, 0.5, 0.8, 1]),
    classes=st.integers(1, 3),
    min_voxels=st.integers(1, 4),
    corners=st.booleans(),
)
def test_objects_equal_scipys_for_any_tiling(shape, tile_shape, fill, classes, min_voxels, corners):
    rng = np.random.default_rng(shape)
    mask = rng.integers(1, classes + 1, shape) * (rng.random(shape) < fill)
    mask = mask.astype(np.uint8 if min_voxels % 2 else np.int64)
    grid, described = TileGrid(shape, tile_shape), mask_of(mask, has_ridges=corners)
    with (
        mock.patch("segtransfer.tiles.sweep.sweep_grid", lambda _: grid),
        TemporaryDirectory() as at,
    ):
        numbered = identify(described, Path(at), Runner(1), min_voxels=min_voxels)
        instances = numbered.store.read(whole(shape)).astype(np.int64)

    expected = []
    for value in range(1, classes + 1):
        labels, count = ndimage.label(mask == value, np.ones((3, 3, 3)) if corners else None)
        objects = (np.argwhere(labels == n).tolist() for n in range(1, count + 1))
        expected += [points for points in objects if len(points) >= min_voxels]
    found = [np.argwhere(instances == number + 1).tolist() for number in range(numbered.count)]
    assert sorted(found) == sorted(expected)
    small, values = compact(instances * 10**12)
    assert values[0] == 0 and np.array_equal(values[small], instances * 10**12)


@pytest.mark.parametrize("shape", [(1, 30, 40), (7, 12, 15)])
@pytest.mark.parametrize("seed", range(3))
def test_filled_holes_equal_scipys_for_any_tiling(tmp_path, monkeypatch, shape, seed):
    mask = np.random.default_rng(seed).random(shape) < 0.7
    grid = TileGrid(shape, (2 + seed, 5, 6 - seed))
    monkeypatch.setattr("segtransfer.tiles.sweep.sweep_grid", lambda _: grid)
    holes = ndimage.label(ndimage.binary_fill_holes(mask.squeeze()) & ~mask)[0]
    for most in (2, 1000):
        found = identify(mask_of(mask), tmp_path / str(most), Runner(1), hole_voxels=most)
        expected = mask | (np.bincount(holes.ravel()) <= most)[holes] & (holes > 0)
        assert np.array_equal(found.store.read(whole(shape)) > 0, expected) and holes.max() > 3


@pytest.mark.parametrize("section", [(1, 4), (2, 2), (2, 5), (4, 4), (3, 3)])
def test_tubes_of_any_thickness_keep_a_line(section):
    mask = np.pad(np.ones((*section, 60), bool), 2)
    per_section = centrelines(mask).sum(axis=(0, 1))
    assert (per_section[8:-8] == 1).all()


@pytest.mark.parametrize("shape", [(1, 60, 70), (9, 20, 30)])
def test_nearest_points_and_outlines_equal_scipys(shape):
    random, steps = np.random.default_rng(0), np.array([2.7183, 1.4142, 1])
    inside = ndimage.gaussian_filter(random.normal(size=shape), 4) > 0
    points = np.argwhere(inside & (random.random(shape) < 0.01))
    nearest = cdist(np.argwhere(inside) * steps, points * steps).round(9).argmin(axis=1)
    found = catchment_sizes(runs_of(inside), shape, points, steps)
    assert np.array_equal(found, np.bincount(nearest))
    depths = ndimage.distance_transform_edt(inside, steps)[*points.T]
    assert outline_distances(inside, points, steps, 99.0) == pytest.approx(depths)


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
        assert np.array_equal(tile_centrelines(volume(mask), np.ones(3), tile), expected[tile])
