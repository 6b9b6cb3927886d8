from importlib.resources import files

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from segtransfer import InputError, train
from segtransfer.recipes.recipe import BUILT_IN_RECIPES, load_recipe


@pytest.mark.parametrize("name", BUILT_IN_RECIPES)
def test_a_recipe_survives_its_own_table(name):
    assert load_recipe(load_recipe(name).to_dict()) == load_recipe(name)


def test_a_file_changes_only_what_it_names(tmp_path):
    (tmp_path / "mine.toml").write_text('base = "paper-mitochondria"\n[features]\nbins = [20, 0]\n')
    recipe = load_recipe(tmp_path / "mine.toml")
    assert (recipe.name, recipe.kind.bins, recipe.learner.selection) == ("mine", (20, 0), "paper")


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
        assert load_recipe(path).kind.count > 0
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
        samples = train(case.open(), case.truth, recipe)._domains[0].labelled
        means.append(np.mean(depth[*samples.places[samples.labels == 1, -depth.ndim :].T]))
    assert (means[1] > means[0]) == (target == "centreline")
