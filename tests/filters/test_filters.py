import numpy as np
import pytest
from scipy import ndimage

from segtransfer.filters.gaussian import gaussian_derivatives, gaussian_radius

SHAPES = [(9, 37, 70), (1, 40, 64), (2, 3, 1), (1, 1, 1), (30, 2, 5)]
ORDERS = [(0, 0, 0), (0, 1, 0), (1, 0, 3), (0, 0, 1), (2, 0, 0), (0, 2, 4), (1, 1, 1), (0, 1, 2)]


def noise(shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def scipy_twin(block, sigma, order):
    """SciPy's filter, less each even derivative's response to a constant times the smoothing."""
    result = block.astype(float)
    for axis, (width, degree) in enumerate(zip(sigma, order, strict=True)):
        if width:
            leak = ndimage.gaussian_filter1d(np.ones(1), width, order=degree, truncate=3)[0]
            smooth = ndimage.gaussian_filter1d(result, width, axis, truncate=3)
            result = ndimage.gaussian_filter1d(result, width, axis, degree, truncate=3)
            result -= leak * smooth if degree else 0
    return result


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("sigma", [(0.7, 0.7, 0.7), (0, 2, 3.3), (8, 12, 12), (1, 0, 0.1)])
@pytest.mark.parametrize("order", [(0, 0, 0), (1, 0, 1), (0, 3, 0)])
def test_smoothing_and_odd_orders_equal_scipy(shape, sigma, order):
    block = noise(shape)
    expected = ndimage.gaussian_filter(block.astype(float), sigma, order, truncate=3)
    np.testing.assert_allclose(gaussian_derivatives(block, sigma, [order])[0], expected, atol=2e-6)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("sigma", [(0.8, 1, 1.5), (0, 4, 4)])
def test_shared_passes_equal_scipy_without_its_leak(shape, sigma):
    block = noise(shape)
    for order, result in zip(ORDERS, gaussian_derivatives(block, sigma, ORDERS), strict=True):
        np.testing.assert_allclose(result, scipy_twin(block, sigma, order), atol=3e-6)
        np.testing.assert_array_equal(result, gaussian_derivatives(block, sigma, [order])[0])


def test_derivatives_of_a_constant_are_exactly_zero():
    assert not gaussian_derivatives(np.full((5, 9, 41), 1234.567), (1, 0.7, 3), ORDERS[1:]).any()


def test_a_tile_with_its_halo_has_the_bits_of_the_whole():
    block, sigma = noise((24, 60, 131)), (1.5, 1.5, 1.5)
    core = (slice(None), *[slice(gaussian_radius(1.5), -gaussian_radius(1.5))] * 3)
    whole = gaussian_derivatives(block, sigma, ORDERS)[:, 3:20, 7:50, 13:90]
    tile = gaussian_derivatives(block[3:20, 7:50, 13:90], sigma, ORDERS)
    np.testing.assert_array_equal(tile[core], whole[core])
