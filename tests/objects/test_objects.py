import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import euler_number

from segtransfer._grid import TileGrid
from segtransfer.objects.instances import label_tile, number_objects
from segtransfer.objects.skeleton import centrelines, tile_centrelines
from segtransfer.objects.sweep import ObjectSweep
from segtransfer.tiles.runner import Runner
from segtransfer.tiles.volume import Volume


def volume(array):
    return Volume(lambda region, frame: array[region], array.shape)


def sweep(mask, tile_shape, spacing=(1.0, 1.0, 1.0), min_voxels=1, **layers):
    """Return the instances and their measures."""
    mask, runner = mask.astype(np.uint8), Runner(1)
    numbering = number_objects(volume(mask), TileGrid(mask.shape, tile_shape), runner, min_voxels)
    instances = np.zeros(mask.shape, int)
    for key in numbering.keys:
        pieces, numbers = label_tile(mask[key.region], key)
        instances[key.region] = numbers[pieces]
    layers = {name: volume(layer) for name, layer in layers.items()}
    measuring = ObjectSweep(volume(mask), spacing, len(mask) > 1, **layers)
    return instances, np.concatenate(list(measuring.run(numbering, runner)))


def tube(shape, start, end, radius):
    points, along = np.moveaxis(np.indices(shape), 0, -1) - start, np.subtract(end, start)
    nearest = np.clip(points @ along / (along @ along), 0, 1)[..., None] * along
    return np.linalg.norm(points - nearest, axis=-1) < radius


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
    mask, scores = (
        rng.integers(1, classes + 1, shape) * (rng.random(shape) < fill),
        rng.random(shape),
    )
    instances, rows = sweep(mask, tile_shape, min_voxels=min_voxels, scores=scores)

    expected = []
    for value in range(1, classes + 1):
        labels, count = ndimage.label(mask == value)
        objects = (np.argwhere(labels == n).tolist() for n in range(1, count + 1))
        expected += [points for points in objects if len(points) >= min_voxels]
    found = [np.argwhere(instances == number) for number in rows["number"]]
    assert sorted(points.tolist() for points in found) == sorted(expected)
    assert rows["number"].tolist() == list(range(1, instances.max() + 1))
    for row, points in zip(rows, found, strict=True):
        assert (row["voxels"], row["label"]) == (len(points), mask[*points[0]])
        assert np.array_equal(row["position_sum"], points.sum(axis=0))
        assert np.array_equal([row["first"], row["last"]], [points.min(0), points.max(0)])
        assert row["score_sum"] == pytest.approx(scores[*points.T].sum())


@pytest.mark.parametrize("spacing", [(1.0, 1.0, 1.0), (3.0, 1.0, 1.0), (4.0, 0.5, 0.5)])
def test_a_spheres_surface_has_no_staircase_and_no_seams(spacing):
    z, y, x = np.meshgrid(*(np.arange(-22.3, 23, s) for s in spacing), indexing="ij", sparse=True)
    ball = z**2 + y**2 + x**2 < 20**2
    tiled, whole = (
        sweep(ball, tiles, spacing)[1]["surface"] for tiles in [(7, 30, 30), ball.shape]
    )
    assert tiled == pytest.approx(whole)
    assert whole == pytest.approx([4 * np.pi * 20**2], rel=0.02)


def test_a_discs_perimeter():
    y, x = np.ogrid[-40:41, -20:21]
    _, rows = sweep(((y * 0.5) ** 2 + x**2 < 18.2**2)[None], (1, 30, 30), (9.0, 0.5, 1.0))
    assert rows["surface"] == pytest.approx([2 * np.pi * 18.2], rel=0.02)


@pytest.mark.parametrize("degrees", [0, 14, 22.5, 45, 70])
def test_a_vessels_length_does_not_depend_on_its_direction(degrees):
    end = (0, 10 + 200 * np.sin(np.radians(degrees)), 10 + 200 * np.cos(np.radians(degrees)))
    mask = tube((1, 220, 220), (0, 10, 10), end, 2.5)
    _, rows = sweep(mask, (1, 64, 64), lines=centrelines(mask))
    assert rows["length"] == pytest.approx([200], rel=0.04)
    assert rows["branches"] == 0


@pytest.mark.parametrize("depth", [1, 40])
def test_a_fork_has_one_branch_point_wherever_the_tiles_meet(depth):
    shape, centre = (depth, 64, 64), (depth // 2, 32, 32)
    ends = [(depth // 5, 5, 30), (depth // 2, 55, 8), (depth * 4 // 5, 52, 56)]
    mask = np.any([tube(shape, centre, end, 2.5) for end in ends], axis=0)
    length = np.linalg.norm(np.subtract(ends, centre), axis=1).sum()
    for step in (31, 32, 33, 64):
        _, rows = sweep(mask, (20, step, step), lines=centrelines(mask))
        assert rows["branches"].tolist() == [1]
        assert rows["length"] == pytest.approx([length], rel=0.1)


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
