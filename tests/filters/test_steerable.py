import numpy as np
import pytest

from segtransfer.filters.gaussian import gaussian_derivatives, gaussian_radius
from segtransfer.filters.steerable import TRUNCATE, steerable_features, steerable_names


def noise(shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def obvious_twin(block, sigma, bright):
    """Take the frame from ``eigh`` and expand each product of directional derivatives."""

    def derivative(y, x):
        (values,) = gaussian_derivatives(block, (0, sigma, sigma), [(0, y, x)], TRUNCATE)
        return values * sigma ** (y + x)

    hessian = np.array([[derivative(2, 0), derivative(1, 1)], [derivative(1, 1), derivative(0, 2)]])
    vectors = np.linalg.eigh(np.moveaxis(hessian, (0, 1), (-2, -1)))[1]
    frame = {}
    for name, (y, x) in zip(
        "uv" if bright else "vu", np.moveaxis(vectors, (-1, -2), (0, 1)), strict=True
    ):
        sign = np.sign(y * derivative(1, 0) + x * derivative(0, 1))
        frame[name] = (y * sign, x * sign)
    for name in steerable_names():
        weights = [1.0]  # by the order along y
        for y, x in map(frame.get, name):
            weights = [a * x + b * y for a, b in zip([*weights, 0], [0, *weights], strict=True)]
        yield sum(weight * derivative(k, len(name) - k) for k, weight in enumerate(weights))


@pytest.mark.parametrize("bright", [True, False])
@pytest.mark.parametrize("shape", [(2, 33, 47), (1, 4, 5)])
def test_features_equal_their_obvious_twin(shape, bright):
    block = noise(shape)
    expected = [feature for sigma in (1, 2.5) for feature in obvious_twin(block, sigma, bright)]
    result = steerable_features(block, (1, 2.5), bright=bright)
    np.testing.assert_allclose(result, expected, atol=1e-4)


@pytest.mark.parametrize("degrees", [17, 45, 90, 133, 180, 250])
def test_features_survive_rotation(degrees):
    def features_at_centre(angle):
        y, x = np.mgrid[-20:21, -20:21]
        y, x = y * np.cos(angle) - x * np.sin(angle), y * np.sin(angle) + x * np.cos(angle)
        waves = np.random.default_rng(1).normal(size=(3, 30, 8, 1, 1))
        scenes = np.sin(0.3 * (waves[0] * y + waves[1] * x) + 3 * waves[2]).mean(axis=0)
        return steerable_features(scenes, (1.5, 3))[:, :, 20, 20]

    upright = features_at_centre(0)
    turned = features_at_centre(np.radians(degrees))
    np.testing.assert_allclose(turned, upright, atol=0.03 * np.abs(upright).max())


def test_u_runs_across_a_ridge_of_the_chosen_polarity():
    y, x = np.mgrid[-20:21, -20:21]
    ridge = np.exp(-((0.6 * y + 0.8 * x) ** 2) / 8)[np.newaxis]
    for sign in 1, -1:
        _, _, uu, _, vv = steerable_features(sign * ridge, [2], bright=sign > 0, max_order=2)
        assert uu[0, 20, 20] == pytest.approx(-sign * 2**-1.5, rel=0.01)
        assert abs(vv[0, 20, 20]) < 0.002


def test_a_lower_order_gives_the_leading_features():
    block = noise((1, 20, 37))
    result = steerable_features(block, [1.5], max_order=2)
    np.testing.assert_array_equal(result, steerable_features(block, [1.5])[:5])


def test_flat_ground_gives_zeros():
    assert not steerable_features(np.full((1, 6, 19), 77.7), (1, 4)).any()


def test_a_tile_with_its_halo_has_the_bits_of_the_whole():
    block, halo = noise((1, 60, 101)), gaussian_radius(2, TRUNCATE)
    whole = steerable_features(block, [2])[..., 7:50, 13:90]
    tile = steerable_features(block[:, 7:50, 13:90], [2])
    core = (..., slice(halo, -halo), slice(halo, -halo))
    np.testing.assert_array_equal(tile[core], whole[core])
