"""The built-in myelin on nerves of any polarity and scale, and on images that are no nerve."""

import logging
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage

from segtransfer import InputError, compare, examples, load_model, measure, open_image, run_batch
from segtransfer.predictors.ringed import drop_doubtful

G_RATIO = 0.68


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@cache
def myelin():
    return load_model("myelin")


def nerve(zoom=1.0, giant=False):
    """Return 25 round fibres with dark myelin, and their labels. A giant takes the place of 9."""
    random = np.random.default_rng(0)
    y, x = np.indices((round(250 * zoom),) * 2) / zoom
    truth = np.zeros(y.shape, np.uint8)
    fibres = [(*(25 + 50 * at), random.uniform(14, 22)) for at in np.argwhere(np.ones((5, 5)))]
    if giant:
        fibres = [one for one in fibres if max(abs(one[0] - 125), abs(one[1] - 125)) > 50]
        fibres.append((125, 125, 72))
    for row, column, radius in fibres:
        distance = np.hypot(y - row, x - column) / radius
        truth[distance < 1], truth[distance < G_RATIO] = 1, 2
    greys = ndimage.gaussian_filter(np.array([150.0, 60, 175])[truth], 0.7 * zoom)
    return (greys + random.normal(0, 8, y.shape)).clip(1, 254).astype(np.uint8), truth


def mean_iou(mask, truth):
    pairs = ((mask == label, truth == label) for label in (1, 2))
    return np.mean([(one & other).sum() / (one | other).sum() for one, other in pairs])


def test_it_is_known_by_its_id_and_keeps_its_credits_but_no_pixels():
    described = myelin().describe()
    assert (described["built_in"], described["holds_pixels"]) == ("myelin", False)
    assert {"myelin_sem", "myelin_tem"} <= {credit["name"] for credit in described["credits"]}


@pytest.mark.parametrize(("zoom", "is_bright"), [(0.6, True), (1, False), (4, False), (3, True)])
def test_polarity_and_scale_are_found_with_no_pixel_size(zoom, is_bright):
    pixels, truth = nerve(zoom)
    mask = myelin().segment(255 - pixels if is_bright else pixels).compute()
    assert mean_iou(mask, truth) > 0.85


def test_a_pixel_size_changes_the_unit_and_not_the_mask():
    pixels, _ = nerve()
    masks = [myelin().segment(pixels, spacing=one).compute() for one in (None, "2nm", "200nm")]
    assert masks[0].any() and (masks[0] == masks[1]).all() and (masks[0] == masks[2]).all()


def test_a_large_plain_axon_among_small_ones_is_kept():
    pixels, truth = nerve(giant=True)
    core = ndimage.distance_transform_edt(truth == 2) > 20
    assert (myelin().segment(pixels).compute()[core] == 2).mean() > 0.98


def test_an_axon_that_is_wider_than_the_network_sees_is_kept():
    pixels, truth = (np.tile(part, (3, 3)) for part in nerve())
    distance = np.hypot(*(np.indices(truth.shape) - 375))
    giant = np.select([distance < 130, distance < 160], [175, 60], 150)
    giant = giant + np.random.default_rng(0).normal(0, 8, truth.shape)
    source = myelin().segmenter(np.where(distance < 170, giant, pixels))
    mask = source.compute(0, np.s_[0:1, 0:750, 0:750])["mask"]
    assert source.resampled(0).scale < 1.5
    assert (mask[0, distance < 127] == 2).all()
    assert (mask[0, abs(distance - 145) < 12] == 1).mean() > 0.95
    part = np.s_[0:1, 200:300, 330:400]
    assert (source.compute(0, part)["mask"] == mask[part]).all()


def test_g_ratios_come_unasked_from_segment_and_from_its_mask():
    found = myelin().segment_to_file(nerve(2)[0], "mask.tif", table="fibres.csv", spacing="50nm")
    ratios = pd.read_csv("fibres.csv")["g_ratio"].dropna()
    assert len(ratios) == 25 and abs(ratios - G_RATIO).max() < 0.04
    assert found.model_mismatch < 1
    assert measure("mask.tif").totals["mean_g_ratio"] == found.totals["mean_g_ratio"]


def test_a_picture_counts_and_numbers_the_axons_and_not_the_myelin(monkeypatch):
    figures = []
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig",
        lambda one, path, **_: (figures.append(one), path.touch()),
    )
    found = measure(nerve()[1], classes="myelin,axon", sheath="myelin", picture="fibres.png").table
    panel = figures[0].axes[0]
    assert panel.get_title() == "25 objects"
    assert {int(text.get_text()) for text in panel.texts} == {
        *found["id"][found["class"] == "axon"]
    }


def test_a_slanted_fibre_in_a_stack_has_its_true_diameter():
    pixels, _ = nerve()
    upright = myelin().segment_to_file(pixels, "upright.tif", table="upright.csv", spacing="0.1um")
    cut = ndimage.zoom(pixels, (1, 1.4), order=1)
    stack = np.stack([cut[:, 6 - 2 * z : 344 - 2 * z] for z in range(4)])
    image = open_image(stack, axes="zyx", spacing="0.2,0.1,0.1um")
    myelin().segment_to_file(image, "slanted.tif", table="slanted.csv")
    true, found = (pd.read_csv(f"{n}.csv")["fibre_diameter_um"] for n in ("upright", "slanted"))
    assert upright.totals["fibres"] == 25 and found.count() >= 15
    assert found.mean() == pytest.approx(true.mean(), rel=0.06)


def test_a_batch_marks_an_image_that_is_no_nerve_and_compare_refuses_it(caplog):
    for name, zoom in (("a", 0.6), ("b", 0.7), ("c", 0.8)):
        tifffile.imwrite(f"{name}.tif", nerve(zoom)[0])
    tifffile.imwrite("vessels.tif", examples.vessels("reference")[0])
    sheet = pd.DataFrame({"image": [*"abc", "vessels"], "animal": [*"1234"], "group": [*"xxyy"]})
    run_batch("myelin", "*.tif", "results", samples=sheet, spacing="50nm", table=True)
    summary = pd.read_csv("results/summary.csv")
    assert summary["model_suits"].tolist() == [True, True, True, False]
    assert "does not suit" in caplog.text and "leave out the numbers of vessels" in caplog.text
    for column in ("objects", "foreground_fraction", "volume_fraction_axon", "mean_g_ratio"):
        assert summary[column].isna().tolist() == [False, False, False, True]
    assert "does not suit this image" in summary["why_empty"][3]
    assert set(pd.read_csv("results/objects.csv")["name"]) == {*"abc"}
    for source in ("results", summary):
        with pytest.raises(InputError, match="built-in model does not suit vessels"):
            compare(source, measures=["volume_fraction_axon"])


def test_clicks_correct_the_network_at_the_scale_that_it_found(caplog):
    pixels, truth = nerve(3)
    pixels = 255 - pixels
    adapted = myelin().adapt(pixels, [(75, 75, 2), (150, 150, 0)])
    assert adapted.describe()["learnt"] and adapted.target.calibration.polarity == "bright"
    assert mean_iou(adapted.segment(pixels).compute(), truth) > 0.85
    assert "did not help" not in caplog.text
    other, other_truth = nerve(0.8)
    assert mean_iou(adapted.segment(other).compute(), other_truth) > 0.85


def test_a_given_polarity_is_kept_and_a_wrong_one_does_not_pass(caplog):
    with caplog.at_level(logging.WARNING):
        found = myelin().segment_to_file(nerve()[0], "mask.tif", polarity="bright")
    assert found.model_mismatch > 1 and "does not suit" in caplog.text


def test_a_blank_image_has_no_fibres():
    assert not myelin().segment(np.zeros((90, 90), np.uint8)).compute().any()


def test_a_bare_axon_between_fibres_is_no_fibre():
    pixels, _ = nerve()
    distance = np.hypot(*(np.indices(pixels.shape) - 100))
    pixels[distance < 11], pixels[distance < 10] = 100, 175
    mask = myelin().segment(pixels).compute()
    assert not (mask[distance < 10] == 2).any() and ndimage.label(mask == 2)[1] == 25


@pytest.mark.parametrize(
    ("radius", "sureness", "wall_until", "marks", "is_kept"),
    [
        (8, 3, 99, [], True),
        (8, 0.7, 99, [], False),
        (8, 3, 30, [], False),
        (8, 0.7, 30, [(35, 35)], True),
        (25, 0.7, 30, [], True),
    ],
)
def test_an_axon_stays_if_sure_and_ringed_or_clicked_or_large(
    radius, sureness, wall_until, marks, is_kept
):
    y, x = np.indices((70, 70))
    distance = np.hypot(y - 35, x - 35)
    is_wall = (distance >= radius) & (distance < radius + 4) & (x < wall_until)
    odds = np.array([np.where(is_wall, 3, -5), np.where(distance < radius, sureness, -5)], float)
    drop_doubtful(odds, 0.5, np.array(marks, int).reshape(-1, 2))
    assert ((odds[1] > 0) == ((distance < radius) & is_kept)).all()


def test_any_region_agrees_with_the_whole_where_axons_are_dropped():
    pixels, _ = nerve()
    noisy = pixels + np.random.default_rng(1).normal(0, 30, pixels.shape)
    noisy[np.sin(np.arange(250) / 11) > 0.5] = 170  # stripes break the sheaths
    source = myelin().segmenter(noisy)
    plain = replace(source, predictor=source.predictor.base)
    whole, unfiltered = (s.compute(0, np.s_[0:1, 0:250, 0:250])["mask"] for s in (source, plain))
    assert (whole != unfiltered).any()
    for start in range(0, 250, 25):
        part = np.s_[0:1, 0:250, start : start + 25]
        assert (source.compute(0, part)["mask"] == whole[part]).all()


def test_the_smallest_fibres_are_no_specks():
    truth = np.zeros((120, 160), np.uint8)
    for x, radius in ((55, 50), (130, 6)):
        distance = np.hypot(*(np.indices(truth.shape) - np.array([60, x])[:, None, None])) / radius
        truth[distance < 1], truth[distance < G_RATIO] = 1, 2
    truth[5:7, 140:142] = 2
    totals = measure(truth, classes="myelin,axon", sheath="myelin").totals
    assert (totals["fibres"], totals["specks"]) == (2, 1)
