import numpy as np
import pytest
import tifffile
from scipy import ndimage

from segtransfer import evaluate, measure
from segtransfer.objects.depth import squared_depths


def split(mask, **options):
    measure(mask, split=True, instances="parts.tif", overwrite=True, **options)
    return tifffile.imread("parts.tif")


def packed_balls(grid, centres, radius):
    distances = np.linalg.norm(grid.points[..., None, :] - centres, axis=-1)
    return (distances.argmin(axis=-1) + 1) * (distances.min(axis=-1) < radius)


@pytest.mark.parametrize("steps", [(1, 1), (1, 1, 1), (4, 1, 1)])
def test_touching_balls_are_parted_the_same_for_any_tiling(space, small_tiles, steps):
    grid = space((50, 110, 150)[-len(steps) :], steps)
    centres = np.array([(0, y + x % 5, x) for y in (-30, 0, 30) for x in range(-48, 49, 32)])
    truth = packed_balls(grid, centres[:, -len(steps) :], 19)
    assert measure(truth > 0).objects == 1
    parts = split(truth > 0, spacing=grid.spacing)
    assert np.array_equal(parts > 0, truth > 0)
    assert evaluate(parts, truth)["objects"]["f1"] == 1
    small_tiles()
    tiled = split(truth > 0, spacing=grid.spacing)
    most = sum(np.bincount(tiled[parts == number]).max() for number in range(1, 13))
    assert tiled.max() == 12 and most > 0.97 * np.count_nonzero(truth)


@pytest.mark.parametrize("steps", [(1, 1), (1, 1, 1), (3, 1, 1)])
def test_long_branched_and_waisted_objects_stay_whole(space, small_tiles, steps):
    small_tiles()
    grid, own = space((40, 150, 200)[-len(steps) :], steps), slice(-len(steps), None)
    fork = grid.tube(np.array([[0, -55, -90], [5, -40, 0], [0, -60, 80]])[:, own], 9)
    fork |= grid.tube(np.array([[5, -40, 0], [-5, 0, 20]])[:, own], 8)
    x, across = grid.points[..., -1], grid.points[..., :-1] - np.array([0, 45])[1 - len(steps) :]
    beaded = (np.linalg.norm(across, axis=-1) < 11 + 3 * np.cos(x / 11)) & (np.abs(x) < 85)
    assert split(fork | beaded, spacing=grid.spacing).max() == 2


def test_classes_regions_and_sizes_hold_when_splitting(space):
    grid = space((80, 200), (1, 1))
    classes = np.zeros(grid.points.shape[:2], np.uint8)
    for x, label in ((-70, 1), (-36, 1), (-2, 2), (60, 1)):
        classes[grid.ball((0, x), 20)] = label
    classes[2, 2] = 1
    cells = np.broadcast_to(1 + (np.arange(200) >= 130), classes.shape) * (np.arange(200) < 195)
    found = measure(classes, classes="a,b", within=cells, split=True, min_size=5)
    rows = sorted(zip(found.table["class"], found.table["region"], strict=True))
    assert rows == [("a", 1), ("a", 1), ("a", 2), ("b", 1)]


@pytest.mark.parametrize("mask", [np.zeros((9, 9)), np.ones((5, 9, 9)), np.eye(9), np.ones((1, 1))])
def test_masks_with_nothing_to_split(mask):
    assert measure(mask.astype(bool), split=True).objects == ndimage.label(mask)[1]


def test_the_distance_transform_equals_scipys():
    inside = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(12, 30, 40)), 3) > 0
    steps = np.array([2.5, 1.0, 0.7])
    squares = squared_depths(inside, steps, 100)
    expected = ndimage.distance_transform_edt(inside, sampling=steps)
    np.testing.assert_allclose(np.sqrt(squares), expected, rtol=1e-5)


def test_coarse_packed_objects_are_parted_and_a_dented_one_is_not(space):
    grid = space((200, 260), (1, 1))
    centres = np.array(
        [(43 * row, 50 * (column + row % 2 / 2)) for row in (-1, 0, 1) for column in (-1, 0, 1)]
    )
    truth = packed_balls(grid, centres, 27)[::3, ::3].repeat(3, 0).repeat(3, 1)
    assert evaluate(split(truth > 0), truth)["objects"]["f1"] == 1
    dented = grid.tube(np.array([[0, -60], [0, 60]]), 20)
    dented &= ~grid.ball((22, 0), 6) & ~grid.ball((-22, 0), 6)
    assert split(dented).max() == 1
