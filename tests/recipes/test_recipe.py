import logging
import sys
from importlib.resources import files
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from segtransfer import InputError, load_model, open_image, train
from segtransfer._grid import whole
from segtransfer.features.extractor import KINDS, FeatureTable, FixedFilters
from segtransfer.recipes.recipe import BUILT_IN_RECIPES, load_recipe


@pytest.mark.parametrize("name", BUILT_IN_RECIPES)
def test_a_recipe_survives_its_own_table(name):
    assert load_recipe(load_recipe(name).to_dict()) == load_recipe(name)


def test_a_file_changes_only_what_it_names(tmp_path):
    (tmp_path / "mine.toml").write_text('base = "paper-mitochondria"\n[features]\nbins = [20, 0]\n')
    recipe = load_recipe(tmp_path / "mine.toml")
    assert (recipe.name, recipe.extractors()[0].bins, recipe.learner.selection) == (
        "mine",
        (20, 0),
        "paper",
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("mitochondira", "one of: mitochondria"),
        ({"base": "ridges", "learner": {"gama": 1}}, "unknown key 'gama'"),
        ({"base": "ridges", "learner": {"gamma": "high"}}, "must be a number"),
        ({"base": "ridges", "samples": {"count": 10**9}}, "from 20 to"),
        ({"features": {"kind": "os"}}, "kind 'os' is unknown"),
        ({"base": "ridges", "features": {"sigma": 1}}, "settings of the ridge features"),
        ({}, "needs a kind"),
    ],
)
def test_a_mistake_is_named(source, message):
    with pytest.raises(InputError, match=message):
        load_recipe(source)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.sampled_from(BUILT_IN_RECIPES), st.data())
def test_a_damaged_recipe_is_read_or_clearly_refused(tmp_path_factory, name, data):
    text = files("segtransfer.recipes").joinpath(f"{name}.toml").read_bytes()
    at = data.draw(st.integers(0, len(text)))
    insert = data.draw(st.sampled_from([b"", b"-", b"9e999", b"[", b'"', b"\xff", b"\0", b"\n"]))
    path = tmp_path_factory.mktemp("recipe") / "a.toml"
    path.write_bytes(text[:at] + insert + text[at + data.draw(st.integers(0, 12)) :])
    try:
        assert load_recipe(path).extractors()[0].count > 0
    except InputError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize(
    ("kind", "base", "target"),
    [("ridge", "paper-ridges", "centreline"), ("em", "paper-mitochondria", "boundary")],
)
def test_the_papers_classes_are_a_setting(request, kind, base, target):
    case = request.getfixturevalue(f"{kind}_source")
    depth = ndimage.distance_transform_edt(case.truth)
    means = []
    for name in ("object", target):
        recipe = {"base": base, "samples": {"target": name, "count": 200}}
        samples = train(case.open(), case.truth, recipe).domains[0].labelled
        means.append(np.mean(depth[*samples.places[samples.labels == 1, -depth.ndim :].T]))
    assert (means[1] > means[0]) == (target == "centreline")


def test_a_centreline_recipe_ignores_the_rest_of_a_vessel(ridge_source):
    recipe = {"base": "paper-ridges", "samples": {"target": "centreline", "count": 600}}
    samples = train(ridge_source.pixels, ridge_source.truth, recipe).target.labelled
    assert not ridge_source.truth[*samples.places[samples.labels == 0, 3:].T].any()


def test_ridges_with_a_pixel_size_are_still_ridges(ridge_source, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    y, x = np.ogrid[-128:128, -128:128]
    image = open_image(ridge_source.pixels * (np.hypot(y, x) < 120), spacing="2um")
    model = train(image, ridge_source.truth, {"base": "ridges", "resolution": {"pixel_nm": 2000}})
    assert "field of view found" in caplog.text
    assert model.segment_to_file(image, tmp_path / "m.tif", table=tmp_path / "t.csv").ridges


def test_old_versions_of_features_and_normalisation_stay_available(monkeypatch):
    monkeypatch.setitem(KINDS, "ridge", {1: "ridge.RidgeFeatures", 2: "published.SteeredFeatures"})
    newest = load_recipe({"features": {"kind": "ridge"}})
    first = load_recipe({"features": {"kind": "ridge", "version": 1}, "normalisation": 1})
    assert (newest.features[0]["version"], newest.extractors()[0].count) == (2, 42)
    assert (first.extractors()[0].count, first.normalisation) == (60, 1)
    with pytest.raises(InputError, match="Upgrade"):
        load_recipe({"base": "ridges", "normalisation": 99})


class Stretched(FixedFilters):
    """Features that learn one number, and need their blocks aligned."""

    count, alignment = 2, 4

    def __init__(self, pool, gain=0.0):
        self.gain = float(gain)

    def fit(self, sample):
        return Stretched(1, np.float32(1 / sample(Stretched(1, 1)).std()))

    def load(self, arrays):
        return Stretched(1, arrays["gain"][0])

    def arrays(self):
        return {"gain": np.float32([self.gain])}

    def halo(self, depth):
        return (0, 4, 4)

    def extract(self, block, inner, depth):
        block = block[0]
        coarse = block[:, ::4, ::4].repeat(4, axis=1).repeat(4, axis=2)[inner]
        yield FeatureTable(1, np.tanh(self.gain * np.stack([block[inner], coarse])).reshape(2, -1))

    def darkness(self, samples):
        return -samples[:, 0]


def test_features_that_learn_are_fitted_saved_and_aligned(ridge_source, monkeypatch, tmp_path):
    module = SimpleNamespace(Features=Stretched)
    monkeypatch.setitem(sys.modules, "segtransfer.features.stretched", module)
    monkeypatch.setitem(KINDS, "stretched", {1: "stretched.Features"})
    model = train(ridge_source.pixels, ridge_source.truth, {"features": {"kind": "stretched"}})
    model.save(tmp_path / "a.model")
    loaded = load_model(tmp_path / "a.model")
    assert loaded.extractors.parts[0].gain == model.extractors.parts[0].gain > 0
    source = loaded.segmenter(ridge_source.pixels, layers=["scores"])
    everything, part = np.s_[0:1, 0:256, 0:256], np.s_[0:1, 33:101, 71:150]
    expected = source.compute(0, everything)["scores"][part]
    np.testing.assert_allclose(source.compute(0, part)["scores"], expected, atol=1e-5)
    with pytest.raises(InputError, match="different features"):
        model.combine(
            train(ridge_source.pixels[::-1, 9:], ridge_source.truth[::-1, 9:], model.recipe)
        )


def test_a_reference_with_one_extractor_serves_a_recipe_with_two(ridge_reference, ridge, tmp_path):
    recipe = {"base": "ridges", "features": [{"kind": "steered"}, {"kind": "ridge"}]}
    alone = train(ridge.pixels, ridge.truth, recipe)
    alone.combine(ridge_reference).save(tmp_path / "a.model")
    helped = load_model(tmp_path / "a.model")
    assert [one["kind"] for one in helped.describe()["extractors"]] == ["steered", "ridge"]
    plain = train(ridge.pixels, ridge.truth, "ridges").combine(ridge_reference)
    for found, same in zip(helped.classifier.machines, (alone, plain), strict=True):
        expected = same.classifier.machines[0].expansion
        np.testing.assert_allclose(found.expansion.weights, expected.weights, atol=1e-3)
    assert helped.classifier.sharing == plain.classifier.sharing > (0,)


@pytest.mark.parametrize(
    ("base", "pool"), [("mitochondria", 1), ("mitochondria", 3), ("ridges", 2)]
)
def test_any_pooling_segments_without_seams(request, base, pool):
    case = request.getfixturevalue("ridge_source" if base == "ridges" else "em_source")
    if base == "mitochondria":
        case = case._replace(pixels=case.pixels[10:19], truth=case.truth[10:19])
    recipe = {"base": base, "resolution": {"pool": pool}, "samples": {"scales": [1], "count": 400}}
    model = train(case.open(), case.truth, recipe)
    source, part = model.segmenter(case.open(), layers=["scores"]), np.s_[0:1, 71:101, 83:150]
    expected = source.compute(0, whole(source.image.spatial_shape))["scores"][part]
    np.testing.assert_allclose(source.compute(0, part)["scores"], expected, atol=1e-3)
    assert source.resampled(0).pool == pool and case.iou(model) > 0.6


def test_a_network_learns_from_a_further_channel(ridge_source):
    """Only the second channel tells the vessels of the labels from the others."""
    pixels, truth = ridge_source.pixels, ridge_source.truth
    is_stained = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=truth.shape), 12) > 0
    stain = 100.0 * is_stained + np.random.default_rng(1).normal(0, 10, truth.shape)
    image = open_image(np.stack([pixels, stain]), axes="cyx")
    recipe = {"base": "ridges", "intensity": {"channels": 2}, "network": {"background": 0}}
    model = train(image, truth & is_stained, recipe, learn=True, steps=150)
    mask = model.segment(image).compute() > 0
    assert mask[truth & is_stained].mean() > 0.6 > 0.2 > mask[truth & ~is_stained].mean()
