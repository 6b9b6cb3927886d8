"""A measure does not depend on tiling, axis order, mirroring or numbering, and little on faults."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from segtransfer import measure

PLACED = ("id", "centroid", "bbox")
ON_A_GRID = ["length_um"]  # found on a coarser grid, which starts at the object's first corner


def blobs(shape, seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 3)
    return ndimage.label(field > 1.1 * field.std())[0]


def rows(mask, **options):
    table = pd.DataFrame(measure(mask, min_size="30vx", **options).table)
    table = table.sort_values("mean_grey").reset_index(drop=True)
    return table[[name for name in table if not name.startswith(PLACED)]]


def assert_same(found, expected, loose=()):
    """The weights of a surface's directions are fitted, and equal only to four digits."""
    exact = [name for name in expected if name not in loose]
    pd.testing.assert_frame_equal(found[exact], expected[exact], rtol=3e-4 if loose else 1e-9)
    for name in loose:
        assert np.median(np.abs(found[name] / expected[name] - 1)) < 0.03


@pytest.mark.parametrize("shape", [(130, 200), (40, 50, 70)])
@pytest.mark.parametrize("seed", range(2))
def test_tiling_axis_order_mirroring_and_numbering_change_nothing(small_tiles, shape, seed):
    random, ids = np.random.default_rng(seed), blobs(shape, seed)
    image, cell = random.random(shape), np.ones(shape, bool)
    cell[..., :9] = cell[-6:] = False

    def changed(change, numbers=ids):
        return rows(change(numbers), image=change(image), within=change(cell), spacing="1um")

    expected = changed(np.asarray)
    assert len(expected) > 8 and 0 < expected["touches_border"].mean() < 1
    renumbered = np.r_[0, random.permutation(ids.max()) * 2**40 + 1][ids]
    assert_same(changed(np.asarray, renumbered), expected)
    assert_same(changed(np.transpose), expected, ON_A_GRID)
    assert_same(changed(lambda array: np.flip(array, seed - 1)), expected, ON_A_GRID)
    small_tiles()
    assert_same(changed(np.asarray), expected)


@pytest.mark.parametrize("shape", [(130, 200), (40, 50, 70)])
def test_relations_do_not_depend_on_tiling_or_axis_order(small_tiles, shape):
    first, second = blobs(shape, 0) > 0, blobs(shape, 1) > 0
    classes, image = np.where(first, 1, 2 * second), np.random.default_rng(0).random(shape)
    options = {"classes": "a,b", "contact": "2um", "spacing": "1um"}
    expected = rows(classes, image=image, **options)
    assert (expected["distance_to_b_um"] > 2).any() and (expected["distance_to_b_um"] == 0).any()
    small_tiles()
    assert_same(rows(classes.T, image=image.T, **options), expected, ON_A_GRID)


@pytest.mark.parametrize("steps", [(1, 1), (1, 1, 1)])
def test_pinholes_do_not_change_a_vessel(space, small_tiles, steps):
    small_tiles()
    grid, own = space((30, 90, 130)[-len(steps) :], steps), slice(-len(steps), None)
    solid = grid.tube(np.array([[-4, -30, -55], [0, 0, 0], [5, -20, 55]])[:, own], 6)
    solid |= grid.tube(np.array([[0, 0, 0], [0, 35, 10]])[:, own], 5)
    is_hole = np.random.default_rng(0).random(solid.shape) < 0.02
    holed = solid & ~(is_hole & ndimage.binary_erosion(solid, iterations=2))
    clean, found = (measure(mask, ridges=True).totals for mask in (solid, holed))
    assert np.count_nonzero(solid != holed) > 15 and clean["branch_points"] == 1
    for key in ("length", "branch_points", "tips", "mean_width"):
        assert found[key] == pytest.approx(clean[key])
    filled, whole = measure(holed, fill_holes=True).table, measure(solid).table
    pd.testing.assert_frame_equal(pd.DataFrame(filled), pd.DataFrame(whole))


@pytest.mark.parametrize("way", [(1, 0, 0), (0, 0, 1), (0.6, 0, 0.8), (0.8, 0.6, 0)])
def test_thick_slices_change_a_tube_little(space, way):
    found = []
    for steps in ((1, 1, 1), (4, 1, 1)):
        grid = space((140, 96, 140), steps)
        tube = grid.tube(np.outer((-60, 60), way), 5.2)
        found.append(measure(tube, ridges=True, spacing=grid.spacing).totals)
    fine, thick = (abs(totals["length"] - 120) for totals in found)
    assert fine <= 2 * 5.2 and thick <= fine + 4  # a radius at each end, and one slice more
    for key in ("mean_width", "tips"):
        assert found[1][key] == pytest.approx(found[0][key], rel=0.08)
