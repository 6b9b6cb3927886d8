import numpy as np
import pytest
from scipy import ndimage

from segtransfer.filters.morphology import closing, corner_cut, dilate, erode, opening

TWINS = [
    (erode, ndimage.grey_erosion),
    (dilate, ndimage.grey_dilation),
    (opening, ndimage.grey_opening),
    (closing, ndimage.grey_closing),
]


@pytest.mark.parametrize(("ours", "twin"), TWINS)
@pytest.mark.parametrize("shape", [(7, 21, 45), (1, 30, 64), (2, 3, 1), (3, 9, 30)])
@pytest.mark.parametrize("radius", [(0, 0, 0), (1, 1, 1), (0, 2, 2), (3, 0, 5), (9, 7, 20)])
def test_boxes_equal_scipy(ours, twin, shape, radius):
    block = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    expected = twin(block, size=[2 * reach + 1 for reach in radius])
    np.testing.assert_array_equal(ours(block, radius), expected)


@pytest.mark.parametrize(("ours", "twin"), TWINS)
@pytest.mark.parametrize("shape", [(3, 21, 45), (1, 4, 3), (1, 30, 28)])
@pytest.mark.parametrize("radius", [(0, 1, 1), (0, 2, 2), (1, 3, 3), (0, 4, 6), (0, 9, 9)])
def test_octagons_equal_scipy(ours, twin, shape, radius):
    block = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    _, y, x = np.abs(np.mgrid[tuple(slice(-reach, reach + 1) for reach in radius)])
    footprint = y + x <= radius[1] + radius[2] - corner_cut(*radius[1:])
    expected = twin(block, footprint=footprint, mode="nearest")
    np.testing.assert_array_equal(ours(block, radius, octagon=True), expected)
