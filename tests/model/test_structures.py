"""The recipe for any structure, clicks that say nothing of rarity, and stated pixel sizes."""

import subprocess
import sys

import numpy as np
import pytest
import tifffile
from scipy import ndimage

from segtransfer import load_model, open_image, train
from segtransfer._cache import CACHE
from segtransfer._grid import TileGrid, whole
from segtransfer.features import encoder

FILTERS_ALONE = {"base": "structures", "features": {"kind": "organelle"}}


def blobs(share, size, seed=0):
    """Dark blobs that fill a share of a noisy picture, and their mask."""
    random = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(random.normal(size=(384, 384)), size)
    truth = field > np.quantile(field, 1 - share)
    texture = ndimage.gaussian_filter(random.normal(0, 60, truth.shape), 2)
    return 150 - 25 * truth + texture + random.normal(0, 8, truth.shape), truth


@pytest.mark.parametrize(("share", "gain"), [(0.04, 0.1), (0.5, -0.02)])
def test_unlabelled_points_help_with_rare_objects_and_spare_common_ones(em, share, gain):
    case = em._replace(**dict(zip(("pixels", "truth"), blobs(share, 14), strict=True)), spacing=10)

    def score(**learner):
        recipe = {"base": "mitochondria", "learner": learner}
        models = (train(case.open(), None, recipe, clicks=case.clicks(16, s)) for s in range(3))
        return np.mean(list(map(case.iou, models)))

    assert score() > score(unlabelled=0) + gain


def test_the_marks_find_the_scale_at_which_a_fine_texture_shows(em):
    """The objects are striped more finely than the pixel size alone would let the filters see."""
    truth = blobs(0.4, 20)[1].repeat(2, 0).repeat(2, 1)
    stripes = 12 * truth * np.sin(2 * np.pi * np.arange(768) / 5)
    pixels = np.random.default_rng(0).normal(100, 20, truth.shape) + stripes
    case = em._replace(pixels=pixels, truth=truth, spacing=2.5)
    options = {"clicks": case.clicks(60), "field_of_view": False, "polarity": "dark"}
    found, fixed = (train(case.open(), None, FILTERS_ALONE, scale=s, **options) for s in (None, 4))
    assert found.target.calibration.scale <= 2 and fixed.target.calibration.scale == 4
    assert case.iou(found) > case.iou(fixed) + 0.1


@pytest.mark.parametrize("recipe", ["mitochondria", FILTERS_ALONE])
def test_a_stated_pixel_size_is_never_overruled(em, recipe, caplog):
    image = open_image(em.pixels[15], spacing="100nm")
    model = train(image, None, recipe, clicks=[(*np.argwhere(em.truth[15])[50], 1), (3, 3, 0)])
    assert (model.target.calibration.pixel_nm, model.target.calibration.scale) == (100, 0.5)
    assert ("is made for 10 nm" in caplog.text) == (recipe == "mitochondria")


def test_the_real_encoder_segments_in_any_tiles_and_a_learnt_model_needs_none(
    with_encoder, em, em_reference, tmp_path, monkeypatch
):
    pixels, truth = (np.block([[a[8], a[14]], [a[20], a[26]]]) for a in (em.pixels, em.truth))
    case = em._replace(pixels=pixels, truth=truth, spacing=10)
    model = train(case.open(), None, "structures", clicks=case.clicks(30))
    assert case.iou(model) > 0.5
    assert model.combine(em_reference).describe()["domains"][1]["sharing"] > 0

    CACHE.resize(0), CACHE.resize(2**29)
    monkeypatch.setattr(encoder, "_network", pytest.fail)  # from here on, the disk has every tile
    model.save(tmp_path / "a.model")
    source = load_model(tmp_path / "a.model").segmenter(case.open(), layers=["scores"])
    scores = source.compute(0, whole((1, 320, 320)))["scores"]
    for tile in TileGrid((1, 320, 320), (1, 111, 205)):
        np.testing.assert_allclose(source.compute(0, tile)["scores"], scores[tile], atol=1e-3)

    windows = model.suggest_windows(case.open(), 3)
    learnt = model.adapt(case.open(), labels=truth, mask=windows, learn=True, steps=200)
    learnt.save(tmp_path / "b.model")
    tifffile.imwrite(tmp_path / "a.tif", em.pixels[11])
    script = """
import sys
sys.modules["torch"] = sys.modules["transformers"] = sys.modules["huggingface_hub"] = None
import segtransfer
segtransfer.load_model("b.model").segment_to_file("a.tif", "m.tif", spacing=10)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    mask = tifffile.imread(tmp_path / "m.tif") > 0
    assert (mask & em.truth[11]).sum() / (mask | em.truth[11]).sum() > 0.6


@pytest.mark.parametrize("seed", [17, 18])
def test_clicks_on_and_right_beside_a_neurite_leave_the_far_background_empty(seed):
    random, along = np.random.default_rng(seed), np.arange(160)
    line = np.zeros((160, 160), bool)
    line[(80 + 40 * np.sin(along / 25)).astype(int), along] = line[20:80, 80] = True
    distance = ndimage.distance_transform_edt(~line)
    brightness = 255 * ndimage.gaussian_filter(random.uniform(0, 2, line.shape), 3) ** 3
    pixels = (brightness * np.exp(-(distance**2) / 6)).clip(0, 255) + random.poisson(2, line.shape)
    places = {1: distance <= 2, 0: (distance > 2) & (distance < 5)}
    clicks = [(*at, n) for n, own in places.items() for at in random.choice(np.argwhere(own), 20)]
    mask = np.asarray(train(pixels, clicks=clicks, recipe="ridges").segment(pixels)) > 0
    assert mask[line].mean() > 0.95 and mask[distance > 10].mean() < 0.01
