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
from segtransfer.features import registry
from segtransfer.features.extractor import FeatureTable, FixedFilters
from segtransfer.recipes.recipe import BUILT_IN_RECIPES, load_recipe


@pytest.mark.parametrize("name", BUILT_IN_RECIPES)
def test_a_recipe_survives_its_own_table(name):
    assert load_recipe(load_recipe(name).to_dict()) == load_recipe(name)


def test_a_file_changes_only_what_it_names(tmp_path):
    (tmp_path / "mine.toml").write_text('base = "paper-mitochondria"\n[features]\nbins = [20, 0]\n')
    recipe = load_recipe(tmp_path / "mine.toml")
    assert (recipe.name, recipe.specification.bins, recipe.learner.selection) == (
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
        assert load_recipe(path).specification.count > 0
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
    monkeypatch.setitem(registry.MODULES, "ridge", {1: "ridge", 2: "steered"})
    newest = load_recipe({"features": {"kind": "ridge"}})
    first = load_recipe({"features": {"kind": "ridge", "version": 1}, "normalisation": 1})
    assert (newest.features["version"], newest.specification.count) == (2, 42)
    assert (first.specification.count, first.normalisation) == (60, 1)
    with pytest.raises(InputError, match="Upgrade"):
        load_recipe({"base": "ridges", "normalisation": 99})


class Stretched(FixedFilters):
    """Features that learn one number, and need their blocks aligned."""

    is_ridges, pool, count, alignment = True, 1, 2, 4

    def __init__(self, gain=0.0):
        self.gain = float(gain)

    def fit(self, patches):
        return Stretched(np.float32(1 / np.std(next(iter(patches)))))

    def load(self, arrays):
        return Stretched(arrays["gain"][0])

    def arrays(self):
        return {"gain": np.float32([self.gain])}

    def halo(self, depth):
        return (0, 4, 4)

    def extract(self, block, inner, depth):
        coarse = block[:, ::4, ::4].repeat(4, axis=1).repeat(4, axis=2)[inner]
        yield FeatureTable(1, np.tanh(self.gain * np.stack([block[inner], coarse])).reshape(2, -1))

    def darkness(self, samples):
        return -samples[:, 0]


def test_features_that_learn_are_fitted_saved_and_aligned(ridge_source, monkeypatch, tmp_path):
    module = SimpleNamespace(Features=Stretched)
    monkeypatch.setitem(sys.modules, "segtransfer.features.kinds.stretched", module)
    monkeypatch.setitem(registry.MODULES, "stretched", {1: "stretched"})
    model = train(ridge_source.pixels, ridge_source.truth, {"features": {"kind": "stretched"}})
    model.save(tmp_path / "a.model")
    loaded = load_model(tmp_path / "a.model")
    assert loaded.extractor.gain == model.extractor.gain > 0
    source = loaded.segmenter(ridge_source.pixels, layers=["scores"])
    everything, part = np.s_[0:1, 0:256, 0:256], np.s_[0:1, 33:101, 71:150]
    expected = source.compute(0, everything)["scores"][part]
    np.testing.assert_allclose(source.compute(0, part)["scores"], expected, atol=1e-5)
    with pytest.raises(InputError, match="different features"):
        model.combine(
            train(ridge_source.pixels[::-1, 9:], ridge_source.truth[::-1, 9:], model.recipe)
        )
