"""The built-in model ``mitochondria``, on a synthetic tissue that it has not learnt from."""

import logging

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage

from segtransfer import cache, examples, load_model, open_image, run_batch
from segtransfer.model import large_volumes
from segtransfer.model.suitability import mismatch
from segtransfer.model.surveying import tissue_in
from segtransfer.predictors.classifier.classifier import Classifier
from segtransfer.studies.likeness import unlike_settings
from segtransfer.studies.study import open_study

SPACING = "30,10,10nm"


@pytest.fixture(scope="module")
def stack():
    pixels, truth = examples.em_stack("reference", (48, 176, 176))
    return pixels[16:34:3], truth[16:34:3] > 0


def iou(found, truth):
    return (found & truth).sum() / (found | truth).sum()


def mask_of(model, pixels, **opening):
    return np.asarray(model.segment(pixels, spacing=SPACING, axes="zyx", **opening)) > 0


def test_without_the_encoder_a_small_network_stands_in_and_says_so(stack, caplog):
    model = load_model("mitochondria")
    assert "A small network stands in" in caplog.text
    assert model.describe()["built_in"] == "mitochondria-small"
    assert iou(mask_of(model, stack[0]), stack[1]) > 0.5
    clicks = examples.simulated_clicks(stack[1], 20)
    clicked = model.adapt(stack[0], clicks, spacing=SPACING, axes="zyx")
    assert iou(mask_of(clicked, stack[0]), stack[1]) > 0.6


def test_it_numbers_objects_with_no_label(with_encoder, stack, tmp_path):
    model, (pixels, truth) = load_model("mitochondria"), stack
    assert model.describe()["built_in"] == "mitochondria"
    image = open_image(pixels, spacing=SPACING, axes="zyx")
    summary = model.segment_to_file(image, tmp_path / "mask.tif", instances=tmp_path / "ids.tif")
    objects = tifffile.imread(tmp_path / "ids.tif")
    assert iou(objects > 0, truth) > 0.7
    assert abs(objects.max() - ndimage.label(truth)[1]) <= 1
    assert summary.model_mismatch < 1


def test_specks_are_not_counted_unless_they_are_asked_for(stack, tmp_path):
    model = load_model("mitochondria")

    def volumes(name, **options):
        paths = {"output": tmp_path / f"{name}.tif", "table": tmp_path / f"{name}.csv"}
        model.segment_to_file(
            stack[0], spacing=SPACING, axes="zyx", threshold=0.1, **paths, **options
        )
        return pd.read_csv(paths["table"])["volume_um3"]

    assert volumes("all", min_size=0).min() < 0.001 <= volumes("default").min()


def test_specks_are_not_counted_where_the_pixel_size_is_unknown(stack, tmp_path):
    def voxels(name, **options):
        paths = {"output": tmp_path / f"{name}.tif", "table": tmp_path / f"{name}.csv"}
        load_model("mitochondria").segment_to_file(
            stack[0], axes="zyx", threshold=0.1, **paths, **options
        )
        return pd.read_csv(paths["table"])["voxels"]

    every, kept = voxels("all", min_size=0), voxels("default")
    least = 0.001 / (0.03 * 0.01 * 0.01)  # in these voxels, whose size it can only estimate
    assert every.min() < least / 2 < kept.min()
    assert {*every[every > 3 * least]} <= {*kept}


def test_images_whose_minimum_sizes_were_estimated_are_measured_alike(stack, tmp_path):
    for zoom in (1, 2):
        pixels = ndimage.zoom(stack[0][3], zoom, order=1)
        tifffile.imwrite(tmp_path / f"zoom{zoom}.tif", pixels[:176, :176])
    run_batch("mitochondria", str(tmp_path / "*.tif"), tmp_path / "results", table=True)
    plain, zoomed = open_study(tmp_path / "results").images
    assert plain.settings.objects["min_size"] != zoomed.settings.objects["min_size"]
    assert unlike_settings([plain, zoomed]) is None


def test_it_finds_the_scale_and_polarity_and_knows_when_it_cannot_see(with_encoder, stack):
    model, plane = load_model("mitochondria"), stack[0][3]
    found = tissue_in(model, open_image(255 - ndimage.zoom(plane, 3, order=1)))
    assert found.polarity == "bright"
    assert 2 <= found.scale <= 4.5
    assert mismatch(model, open_image(plane[::5, ::5], spacing="50,50nm")) > 1


def test_clicks_on_pale_objects_do_not_invert_the_image(with_encoder, stack):
    pixels, truth = stack
    pale = pixels + 90.0 * ndimage.binary_erosion(truth, np.ones((1, 5, 5)))
    clicks = examples.simulated_clicks(truth, 20)
    model = load_model("mitochondria").adapt(pale, clicks, spacing=SPACING, axes="zyx")
    assert model.target.calibration.polarity == "dark"
    assert iou(mask_of(model, pale), truth) > 0.7


def test_a_large_volume_teaches_the_small_network_once(with_encoder, stack, monkeypatch, caplog):
    monkeypatch.setattr(large_volumes, "_LARGE", 1000)
    monkeypatch.setattr(large_volumes, "_STEPS", 40)
    model, image = load_model("mitochondria"), open_image(stack[0], spacing=SPACING, axes="zyx")
    with caplog.at_level(logging.WARNING):
        first, second = model.segmenter(image), model.segmenter(image)
    assert caplog.text.count("a quick network first learns") == 1
    assert not isinstance(first.predictor, Classifier)
    assert (first.identity, first.metadata["model"]) == (second.identity, model.digest)
    assert first.parting == "rims"
    assert iou(np.asarray(model.segment(image)) > 0, stack[1]) > 0.7
    assert any(entry.name.startswith("network") for entry in cache()[0].entries)
