"""Tiles, clicks and saved files all see the same numbers."""

import io
import json
import zipfile
from pathlib import Path

import dask
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segtransfer import InputError, SharedSVC, load_model, train
from segtransfer._grid import TileGrid, whole
from segtransfer.model import file as model_file

STORED = Path(__file__).parents[1] / "released" / "format_1"


@pytest.mark.parametrize("recipe", ["mitochondria", "paper-mitochondria", "ridges", "paper-ridges"])
def test_clicks_and_tiles_see_what_the_whole_image_gives(request, recipe):
    kind = "ridge" if "ridges" in recipe else "em"
    source, case = (request.getfixturevalue(name) for name in (f"{kind}_source", kind))
    pixels = np.tile(case.pixels, (2, 2)).astype(np.float32)
    pixels[..., 150:190, 100:140] = np.nan
    image = case.open(pixels)
    reference = train(source.open(), source.truth, {"base": recipe, "samples": {"count": 300}})
    model = reference.adapt(image, case.clicks(12))
    segmenter = model.segmenter(image, layers=["scores"])
    resampled, clicks = segmenter.resampled(0), model.domains[0].labelled

    features = np.empty((clicks.features.shape[1], *resampled.shape), np.float32)
    for block in resampled.feature_blocks(model.extractors, whole(resampled.shape)):
        features[: len(block.features.table), *block.region] = block.per_point(block.features.table)
        used = len(block.features.table)
    at_clicks = features[:used, *resampled.grid_points_of(clicks.places[:, 2:]).T].T
    np.testing.assert_allclose(clicks.features[:, :used], at_clicks, atol=1e-5)

    scores = segmenter.compute(0, whole(image.spatial_shape))["scores"]
    for tile in TileGrid(image.spatial_shape, (17, 171, 201)):
        np.testing.assert_allclose(segmenter.compute(0, tile)["scores"], scores[tile], atol=2e-4)
    found = scores.reshape(pixels.shape)[whole(case.truth.shape)] > 0.5
    assert found[case.truth].mean() > 2 * found[~case.truth].mean()


def test_the_threshold_cuts_the_probabilities(ridge_model, ridge):
    scores = ridge_model.segment(ridge.pixels, layer="scores").compute()
    for threshold in (0.2, 0.9):
        mask = ridge_model.segment(ridge.pixels, threshold=threshold).compute()
        assert ((scores > threshold) != mask).sum() <= 1
    assert ridge.truth[scores > 0.9].mean() > 0.9
    assert ridge.truth[scores < 0.1].mean() < 0.05


def test_a_saved_model_segments_and_adapts_identically(em_model, em, tmp_path):
    em_model.save(tmp_path / "a.model")
    loaded = load_model(tmp_path / "a.model")
    assert loaded.describe() == em_model.describe()
    scores = [model.segment(em.open(), layer="scores").compute() for model in (em_model, loaded)]
    assert np.array_equal(*scores)
    again = [model.adapt(em.open(), em.clicks(4, 9)).describe() for model in (em_model, loaded)]
    assert again[0] == again[1]


def test_arrays_that_differ_in_one_slice_get_their_own_masks(em_model, em):
    first = np.tile(em.pixels[:20, :96, :96], (2, 1, 1))
    second = first.copy()
    second[0] = np.random.default_rng(0).permutation(second[0])
    assert em.open(first).fingerprint() == em.open(second).fingerprint()
    lazy = [em_model.segment(em.open(pixels), layer="scores") for pixels in (first, second)]
    together = dask.compute(*lazy)
    assert not np.array_equal(*together)
    assert np.array_equal(together[1], lazy[1].compute())
    clicked = [em_model.adapt(em.open(pixels), [(0, 40, 40, 0)]) for pixels in (first, second)]
    assert not np.array_equal(*(model.target.labelled.features for model in clicked))


def test_the_published_estimator_makes_the_masks(ridge_reference, ridge, monkeypatch):
    fit = SharedSVC.fit
    monkeypatch.setattr(SharedSVC, "fit", lambda self, X, y, *a, **k: fit(self, X, -y, *a, **k))
    assert ridge.iou(ridge_reference.adapt(ridge.pixels)) < 0.05


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def with_header(**changes):
    def change(members):
        members["model.json"] = json.dumps(json.loads(members["model.json"]) | changes)

    return change


def with_huge_claim(members):
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**12, 20)}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    members["machines/0/vectors.npy"] = stream.getvalue()


def with_pickle(members):
    np.save(stream := io.BytesIO(), np.array([{}]), allow_pickle=True)
    members["machines/0/biases.npy"] = stream.getvalue()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_header(format_version=5), "Upgrade"),
        (with_header(format="other"), "another program"),
        (with_header(recipe={"features": {"kind": "ridge", "version": 9}}), "Upgrade"),
        (with_header(domains=[]), "domains"),
        (lambda members: members.pop("model.json"), "cannot be read"),
        (lambda members: members.update(bomb=bytes(2**23)), "unpacks"),
        (with_huge_claim, "cannot be read"),
        (with_pickle, "wrong shape or type"),
    ],
)
def test_foreign_newer_and_oversized_models_are_refused(
    ridge_model, tmp_path, monkeypatch, change, message
):
    ridge_model.save(tmp_path / "a.model")
    monkeypatch.setattr(model_file, "MOST_BYTES", 2**22)
    with pytest.raises(InputError, match=message):
        load_model(rewritten(tmp_path / "a.model", change))


JSON_VALUES = st.sampled_from([None, -1, 0, 1e308, "x", [], [[]], {}, True, float("nan")])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.data())
def test_a_damaged_model_is_read_or_clearly_refused(tmp_path_factory, data):
    path = tmp_path_factory.mktemp("damaged") / "a.model"
    content = bytearray((STORED / "ridges.model").read_bytes())
    damage = data.draw(st.sampled_from(["cut", "flip", "header"]))
    at = data.draw(st.integers(0, len(content) - 1))
    content[at] ^= 0x55 * (damage == "flip")
    path.write_bytes(content[:at] if damage == "cut" else content)

    def spoil(members):
        node = header = json.loads(members["model.json"])
        while True:
            key = data.draw(
                st.sampled_from(list(node) if isinstance(node, dict) else range(len(node)))
            )
            if not (isinstance(node[key], dict | list) and node[key]) or data.draw(st.booleans()):
                break
            node = node[key]
        node[key] = data.draw(JSON_VALUES)
        members["model.json"] = json.dumps(header)

    try:
        model = load_model(rewritten(path, spoil) if damage == "header" else path)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert model.segment(np.eye(20)).compute().shape == (20, 20)


def test_an_interrupted_save_leaves_the_older_file(ridge_model, em_model, tmp_path, monkeypatch):
    ridge_model.save(tmp_path / "a.model")
    before = (tmp_path / "a.model").read_bytes()

    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(zipfile.ZipFile, "writestr", interrupt)
    with pytest.raises(KeyboardInterrupt):
        em_model.save(tmp_path / "a.model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
