"""The built-in retina on photographs as they come: framed, cut, captioned, fine, or no use."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
import pytest
from scipy import ndimage
from skimage import data

from segtransfer import InputError, load_model, measure, open_image, run_batch
from segtransfer.examples import vessels
from segtransfer.preprocess.field_of_view import field_of_view_of


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(pixels, name="eye.tif"):
    PIL.Image.fromarray(np.clip(pixels, 0, 255).round().astype(np.uint8)).save(name)
    return name


def eye(side=704):
    return np.array(PIL.Image.fromarray(data.retina()).resize((side, side), PIL.Image.LANCZOS))


def vessels_of(pixels):
    return load_model("retina").segment(saved(pixels)).compute() > 0


@cache
def plain_vessels():
    return vessels_of(eye())


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


def test_a_photograph_needs_no_pixel_size_and_no_note_asks_for_one(caplog):
    with caplog.at_level("INFO", "segtransfer"):
        load_model("retina").segment(saved(eye()))
        assert "pixel size" not in caplog.text
        load_model("retina").segment(vessels("target")[0])
        assert "gives no pixel size" in caplog.text


def on_a_slide(photograph):
    scan = np.full((1300, 1700, 3), 3.0)
    scan[250:1100, 100:1650] = (26, 22, 20)
    scan += np.random.default_rng(0).normal(0, 1.5, scan.shape)
    is_lit = photograph[..., 0] > 40
    scan[300:1004, 900:1604][is_lit] = photograph[is_lit]
    return scan, np.s_[300:1004, 900:1604], np.s_[:]


def padded(photograph):
    framed = np.pad(np.maximum(photograph, 12), ((600, 90), (40, 800), (0, 0)))
    return framed, np.s_[600:1304, 40:744], np.s_[:]


def cut(photograph):
    return photograph[:480, :430], np.s_[:], np.s_[:480, :430]


def captioned(photograph):
    picture, font = PIL.Image.fromarray(photograph), PIL.ImageFont.load_default(24)
    PIL.ImageDraw.Draw(picture).text((5, 5), "Left eye, visit 2\nField 1, flash 75", "white", font)
    PIL.ImageDraw.Draw(picture).text((480, 660), "Clinic of retinas", "yellow", font)
    return np.array(picture), np.s_[:], np.s_[:]


@pytest.mark.parametrize("change", [on_a_slide, padded, cut, captioned])
def test_the_same_vessels_are_found_whatever_is_around_the_fundus(change):
    pixels, place, part = change(eye())
    mask = vessels_of(pixels)
    assert mask[place].sum() == mask.sum() and dice(mask[place], plain_vessels()[part]) > 0.88
    view, whole = (field_of_view_of(open_image(saved(one)), 0) for one in (pixels, eye()))
    assert view.diameter == pytest.approx(whole.diameter, rel=0.01)
    area = view.area(*(slice(0, side) for side in mask.shape))
    assert area == pytest.approx((eye()[part][..., 0] > 40).sum(), rel=0.04)
    assert load_model("retina").segment_to_file(saved(pixels), "m.tif").model_mismatch < 1


def test_the_optic_disc_of_a_close_up_is_no_field_of_view():
    assert field_of_view_of(open_image(saved(data.retina()[430:870, 110:560])), 0) is None


def test_bright_lesions_do_not_turn_the_vessels_bright():
    photograph, random = eye().astype(float), np.random.default_rng(0)
    streaks = ndimage.gaussian_filter(random.random((704, 704)) < 0.001, (1.5, 7), output=float)
    photograph[250:600, 330:600] += 6000 * streaks[250:600, 330:600, None]
    assert dice(vessels_of(photograph)[:, :300], plain_vessels()[:, :300]) > 0.8


def test_a_finer_camera_gives_the_same_measures():
    found = []
    for side in (704, 1408):
        summary = load_model("retina").segment_to_file(
            saved(eye(side)), f"{side}.tif", table=f"{side}.csv"
        )
        density, *lengths = (summary.ridges[key] for key in ("density", "length", "mean_width"))
        found.append([density, *np.divide(lengths, side)])
    assert found[0] == pytest.approx(found[1], rel=0.05)


def test_widths_come_from_the_photograph():
    y, x = np.ogrid[-900:900, -900:900]
    wave = y + 30 * np.sin(x / 140)
    truth = (wave % 120 < np.where(wave % 240 < 120, 6, 14)) & (np.hypot(y, x) < 840)
    light = (1 - 0.2 * ndimage.gaussian_filter(truth * 1.0, 1)) * (np.hypot(y, x) < 880)
    noise = np.random.default_rng(0).normal(5, 1.5, (*light.shape, 1))
    mask = vessels_of(light[..., None] * (200, 100, 40) + noise)
    ours, true = (measure(one, ridges=True).totals["mean_width"] for one in (mask, truth))
    assert ours == pytest.approx(true, rel=0.1) and dice(mask, truth) > 0.92


def test_a_part_is_drawn_as_in_the_whole():
    source = load_model("retina").segmenter(saved(eye()))
    for y, x in ((100, 150), (333, 41), (420, 400)):
        part = np.s_[y : y + 90, x : x + 200]
        mask = source.compute(0, (slice(0, 1), *part))["mask"][0] > 0
        assert (mask != plain_vessels()[part]).sum() <= 2 < mask.sum()


def test_an_earlier_normalisation_does_not_look_for_the_rim():
    model, image = load_model("retina"), open_image(saved(cut(eye())[0]))
    earlier = replace(model, recipe=replace(model.recipe, normalisation=2))
    views = [one.segmenter(image).resampled(0).statistics.field_of_view for one in (model, earlier)]
    assert [view is None for view in views] == [False, True]


@pytest.mark.parametrize(("blur", "gain", "lift"), [(20, 0.4, 0), (0, 0.02, 0), (0, 9, 200)])
def test_a_photograph_with_no_retina_in_it_gets_no_numbers(blur, gain, lift):
    is_lit = eye()[..., :1] > 40
    spoilt = (ndimage.gaussian_filter(eye() * 1.0, (blur, blur, 0)) * gain + lift) * is_lit
    noise = np.random.default_rng(0).normal(0, 2, spoilt.shape)
    names = [saved(spoilt + noise, "bad.tif"), saved(eye() * 0.4 + noise, "dim.tif")]
    bad, dim = run_batch("retina", names, "out", table=True, workers=1)
    assert bad.status == "failed" and "No retina can be seen" in bad.error and not bad.summary
    assert dim.status == "done"
    with pytest.raises(InputError, match="No retina can be seen"):
        load_model("retina").segment_to_file("bad.tif", "mask.tif")


@pytest.mark.parametrize("picture", [data.chelsea, data.astronaut])
def test_a_picture_of_something_else_gets_no_numbers(picture):
    with pytest.raises(InputError, match=r"No retina can be seen.*no round field"):
        load_model("retina").segment_to_file(saved(picture()), "mask.tif")
    load_model("retina").segment_to_file("eye.tif", "mask.tif", field_of_view=False)


def test_a_close_up_is_measured():
    summary = load_model("retina").segment_to_file(
        saved(eye()[150:550, 150:550]), "mask.tif", table="vessels.csv"
    )
    density = plain_vessels()[150:550, 150:550].mean()
    assert summary.ridges["density"] == pytest.approx(density, rel=0.15)


def test_the_flare_beyond_a_cut_through_the_field_is_no_vessel():
    from_middle = abs(np.arange(704) - 352)
    light = np.interp(from_middle, (288, 292, 300, 304), (1, 0.2, 0.2, 0))
    mask = vessels_of(eye() * light[:, None, None])
    assert not mask[from_middle > 290].any()
    assert dice(mask[from_middle < 280], plain_vessels()[from_middle < 280]) > 0.88


def test_a_network_that_learns_from_clicks_keeps_the_photographs_widths():
    pytest.importorskip("torch")
    picture, truth = vessels("reference", (160, 160))
    random = np.random.default_rng(0)
    places = np.concatenate([random.choice(np.argwhere(one), 6) for one in (truth, ~truth)])
    clicks = pd.DataFrame(places, columns=["y", "x"]).assign(label=truth[*places.T] * 1)
    retina = load_model("retina")
    clicked = retina.adapt(picture, clicks=clicks, learn=True, steps=20)
    drawn = retina.adapt(picture, labels=truth, learn=True, steps=20)
    clicked.save("clicked.model")
    for model, redraws in ((load_model("clicked.model"), True), (drawn, False)):
        assert model.student.network.unet.digest != retina.student.network.unet.digest
        assert model.predictor.cleanup.redraw == redraws


def test_denying_the_faint_vessels_hardly_narrows_the_wide_ones():
    model = load_model("retina").adapt(saved(eye()))
    before = model.segment("eye.tif").compute() > 0
    wide = ndimage.binary_opening(before, np.ones((4, 4)))
    points = model.suggest("eye.tif", 30)
    answers = wide[points.points[:, 2], points.points[:, 3]].astype(int)
    after = model.adapt("eye.tif", points.answered(answers.tolist())).segment("eye.tif").compute()
    assert after[wide].mean() > 0.92 and np.count_nonzero(after) < 0.95 * before.sum()
