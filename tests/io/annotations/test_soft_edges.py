"""A smoothed mask is the objects that were meant, and numbered objects stay numbered."""

import numpy as np
import PIL.Image
import pytest
from scipy import ndimage
from skimage.transform import resize

from segtransfer import InputError, measure

Y, X = np.indices((120, 160))
DISCS = [(30, 30, 14), (80, 40, 18), (40, 110, 22), (95, 120, 11)]
IDS = sum(n * (np.hypot(Y - y, X - x) < r) for n, (y, x, r) in enumerate(DISCS, 1))
MASK = IDS > 0
DEPTH = ndimage.distance_transform_edt(MASK) - ndimage.distance_transform_edt(~MASK)
NOISE = np.random.default_rng(0).normal(size=MASK.shape)


def blurred(sigma, top=255, dtype=np.uint8):
    return (top * ndimage.gaussian_filter(MASK * 1.0, sigma)).round(6).astype(dtype)


def coloured(paint, ground):
    shares = blurred(1, 1, float)[..., None]
    return (shares * paint + (1 - shares) * ground).round().astype(np.uint8)


SOFT = {
    "hardly blurred": blurred(0.33),
    "slightly blurred": blurred(0.5),
    "much blurred": blurred(3),
    "16 bits": blurred(1.5, 65535, np.uint16),
    "per cent": blurred(1, 100),
    "floats": blurred(2, 1, np.float32),
    "averaged": (255 * np.roll(MASK.repeat(2, 0).repeat(2, 1), 1, (0, 1)))
    .reshape(120, 2, 160, 2)
    .mean((1, 3))
    .astype(np.uint8),
    "cubic": resize(resize(MASK * 1.0, (171, 229), 3, clip=False), MASK.shape, 3, clip=False),
    "probabilities": (0.05 + 0.88 / (1 + np.exp(-DEPTH)) + 0.015 * NOISE).astype(np.float32),
    "probabilities as bytes": (20 + 210 / (1 + np.exp(-DEPTH)) + 3 * NOISE).astype(np.uint8),
    "red on black": coloured((255, 0, 0), (0, 0, 0)),
    "red on white": coloured((255, 0, 0), (255, 255, 255)),
    "soft alpha": np.dstack([np.zeros((*MASK.shape, 3), np.uint8), blurred(2)]),
}


@pytest.mark.parametrize("name", SOFT)
def test_a_soft_mask_is_its_objects(name):
    areas = np.sort(measure(SOFT[name]).table["pixels"])
    assert areas == pytest.approx(np.sort(np.bincount(IDS[MASK])[1:]), rel=0.1)


@pytest.mark.parametrize("centre", [6, 12])
def test_a_soft_ball_that_the_sampled_slices_miss_or_graze(centre):
    z, y, x = np.ogrid[:400, :24, :24]
    ball = (z - 19 - centre) ** 2 + (y - 12) ** 2 + (x - 12) ** 2 < 36
    found = measure(ndimage.gaussian_filter(255.0 * ball, 0.8).round().astype(np.uint8))
    assert found.table["voxels"] == pytest.approx([ball.sum()], rel=0.1)


@pytest.mark.parametrize("side", [2, 3, 10])
def test_numbered_objects_that_touch_stay_numbered(side):
    ids = np.pad((Y // side * (160 // side + 1) + X // side + 1)[:60, :60], 20)
    assert measure(ids).objects == len(np.unique(ids)) - 1


def test_a_few_high_numbers_and_a_thin_named_class_are_not_soft():
    assert measure(np.array([0, 60, 128, 200, 255])[IDS]).objects == 4
    ringed = np.where(MASK, 255, 128 * ndimage.binary_dilation(MASK)).astype(np.uint8)
    assert measure(ringed, classes="rim,core").totals["classes"]["core"]["volume"] == MASK.sum()


def test_what_has_no_one_level_is_refused(tmp_path):
    resized = PIL.Image.fromarray(np.uint8(50 * IDS)).resize((240, 180), PIL.Image.BILINEAR)
    picture = np.uint8((128 + 300 * ndimage.gaussian_filter(NOISE, 2)).clip(0, 255))
    for values in (np.array(resized), picture):
        with pytest.raises(InputError, match="shades of grey"):
            measure(values)
    with pytest.raises(InputError, match="soft edges"):
        measure(blurred(1), classes="128=myelin,255=axon")


def test_a_fluorescence_image_with_a_black_background_is_no_mask():
    photons = np.random.default_rng(0).poisson(blurred(1.5, 9, float))
    with pytest.raises(InputError, match="shades of grey"):
        measure(np.uint8((30 * photons + 3 * NOISE * (photons > 0)).clip(0, 255)))


def test_values_that_mark_classes_are_not_counted_as_two_objects():
    classes = np.tile(np.minimum(IDS, 2), (2, 2))
    with pytest.raises(InputError, match=r"mark classes.*classes="):
        measure(classes)
    assert measure(classes, classes="a,b").objects == measure(classes, split=True).objects == 16


def test_objects_as_the_lower_of_two_values_must_be_named():
    with pytest.raises(InputError, match="1=NAME"):
        measure(2 - MASK)
    assert measure(2 - MASK, classes="1=mito").objects == 4
