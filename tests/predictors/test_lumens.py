"""What a sheath rings is its axon, however large and plain; a gap between fibres is not."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage

from segtransfer import load_model, measure, open_image, train


def nerve(*large, side=384):
    """Packed bright rings, some as (y, x, radius). Their insides are as dark as the gaps."""
    random, (y, x) = np.random.default_rng(len(large)), np.indices((side, side))
    fibres, truth = list(large), np.zeros((side, side), np.uint8)
    for one in random.uniform((0, 0, 10), (side, side, 24), (500, 3)):
        if all(np.hypot(*(one - other)[:2]) > one[2] + other[2] for other in fibres):
            fibres.append(one)
    for *centre, radius in fibres:
        depth = radius - np.hypot(y - centre[0], x - centre[1])
        truth[depth > 0] = 1 + (depth[depth > 0] > 4 + radius / 8)
    pixels = ndimage.gaussian_filter(np.where(truth == 1, 180.0, 50), 1)
    return pixels + random.normal(0, 6, truth.shape), truth


@pytest.fixture(scope="module")
def model():
    pixels, truth = nerve()
    return train(open_image(pixels, spacing=10), truth, classes=["myelin", "axon"])


def test_large_axons_are_found_and_gaps_between_fibres_are_not(model, tmp_path):
    model.save(tmp_path / "a.model")
    pixels, truth = nerve((100, 110, 70), (280, 250, 60), (90, 370, 65))
    mask = load_model(tmp_path / "a.model").segment(open_image(pixels, spacing=10)).compute()
    assert (mask[ndimage.binary_erosion(truth == 2, iterations=25)] == 2).mean() > 0.95
    assert (mask[ndimage.binary_erosion(truth == 0, iterations=10)] == 2).mean() < 0.05


def test_tiles_agree_on_a_lumen(model):
    pixels, _ = nerve((320, 350, 70), side=640)
    source = model.segmenter(open_image(pixels, spacing=10))
    part = np.s_[0:1, 310:330, 300:400]
    expected = source.compute(0, np.s_[0:1, 0:640, 0:640])["mask"][part]
    assert (expected == 2).mean() > 0.9
    np.testing.assert_array_equal(source.compute(0, part)["mask"], expected)


def test_rings_whose_insides_are_not_labelled_are_no_sheaths(model):
    pixels, truth = nerve()
    truth[:, 48:][truth[:, 48:] == 2] = 0
    hollow = train(open_image(pixels, spacing=10), truth, classes=["ring", "dot"])
    assert [one.target.calibration.sheaths for one in (model, hollow)] == [((1, 2),), ()]


def test_padding_cuts_axons_and_fibres_as_the_border_does(model, tmp_path):
    pixels, path = np.pad(nerve()[0][:200], ((0, 40), (0, 0))), tmp_path / "mask.tif"
    options = {"sheath": "myelin", "min_size": "50vx", "spacing": 10}
    summary = model.segment_to_file(pixels, path, table=tmp_path / "t.csv", **options)
    padded, margin = summary.totals, summary.framing.margins[1]
    assert 40 <= margin <= 46
    assert measure(path, **options).totals == padded
    mask = tifffile.imread(path)
    cropped, bare = (
        measure(one, classes=["myelin", "axon"], **options).totals for one in (mask[:-margin], mask)
    )
    for key in ("unbiased_count", "weighted_fibres", "objects_at_border"):
        found = [totals["classes"]["axon"][key] for totals in (padded, cropped, bare)]
        assert found[0] == pytest.approx(found[1]) and found[0] != pytest.approx(found[2])
