"""Audits, with answers that are simulated from the truth."""

import json

import numpy as np
import pandas as pd
import pytest
import tifffile

from segtransfer import InputError, audit, evaluate, train
from segtransfer.cli import main
from segtransfer.quality import strata
from segtransfer.quality.intervals import MEASURES, Answers, estimates
from segtransfer.quality.strata import Audited, draw_sample, take_census


def answered(points, truth):
    return points.answered(truth[tuple(points[axis] for axis in "zyx"[-truth.ndim :])].astype(int))


def true_values(mask, truth):
    scores = evaluate(mask, truth, objects=False)
    return [np.mean(truth), scores["precision"], scores["recall"], scores["iou"]]


def covers(result, values):
    return [
        result[k]["low"] <= v <= result[k]["high"] for k, v in zip(MEASURES, values, strict=True)
    ]


class Remembered:
    """A segmenter that computes its layers once, however many audits ask for them."""

    def __init__(self, source):
        self.image, self.class_names = source.image, source.class_names
        self.tile_shape = self.image.spatial_shape
        self.layers = source.compute(0, tuple(slice(0, n) for n in self.tile_shape))

    def compute(self, frame, region):
        return {name: values[region] for name, values in self.layers.items()}


@pytest.mark.parametrize("case", ["good", "useless", "sampled blocks"])
def test_estimates_are_unbiased_and_intervals_hold(ridge_model, ridge, case, monkeypatch):
    source = Remembered(ridge_model.segmenter(ridge.pixels, layers=("mask", "scores")))
    truth = np.rot90(ridge.truth) if case == "useless" else ridge.truth
    if case == "sampled blocks":
        for name, value in (("_MOST_VOXELS", 1), ("_BLOCK", (1, 32, 32)), ("_SAMPLED_BLOCKS", 16)):
            monkeypatch.setattr(strata, name, value)
    mask, results = source.layers["mask"][0], []
    for seed in range(100):
        survey = take_census(Audited(source, None, None), 200, seed, lambda *_: None)
        points, *design = draw_sample(survey, 200, set(), seed)
        at, ones = tuple(points[:, 2:].T), np.ones(200, bool)
        answers = Answers(ones, *design, mask[at], truth[at], ones, strata.blocks_of(points))
        results.append(estimates(answers, None))
    fractions = np.array([list(result["volume_fraction"].values()) for result in results])
    assert abs(fractions[:, 0].mean() - truth.mean()) < 3 * fractions[:, 0].std() / 10
    assert np.mean([covers(r, true_values(mask, truth)) for r in results], axis=0).min() >= 0.9
    if case == "good":
        plain = 2 * 1.96 * np.sqrt(truth.mean() * (1 - truth.mean()) / 200)
        assert np.mean(fractions[:, 2] - fractions[:, 1]) < 0.7 * plain


def test_the_commands_and_a_spreadsheets_file(em, em_model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("s.tif", em.pixels)
    em_model.save("m.model")
    start = ["audit", "m.model", "s.tif", "--spacing", "10nm"]
    assert (
        main([*start, "-o", "a.csv"])
        == main([*start, "-o", "b.csv", "-n", "600", "--seed", "1"])
        == 0
    )
    assert main([*start, "--answers", "a.csv"]) == 2
    assert "No point has an answer" in capsys.readouterr().err
    for name in ("a.csv", "b.csv"):
        table = pd.read_csv(name)
        assert table["label"].isna().all()
        table["label"] = em.truth[table["z"], table["y"], table["x"]].astype(int)
        table.sort_values("x").to_csv(name, sep=";", decimal=",", index=False, encoding="utf-16")
    results = []
    for files in (["a.csv"], ["a.csv", "--answers", "b.csv", "--answers", "a.csv"]):
        assert main([*start, "--json", "--answers", *files]) == 0
        results.append(json.loads(capsys.readouterr().out))
        assert all(covers(results[-1], true_values(em.mask(em_model), em.truth)))
    few, many = (result["iou"]["high"] - result["iou"]["low"] for result in results)
    assert results[1]["points"] == 800 and 0.35 < many / few < 0.65
    assert 300 <= results[0]["points_to_halve"] <= 1000
    assert main([*start, "--answers", "a.csv"]) == 0
    assert "more points would halve" in capsys.readouterr().out


def test_a_corrected_mask_within_a_region(ridge_model, ridge):
    within, corrected = np.indices((256, 256))[1] < 150, ridge.truth.copy()
    corrected[:100] = 0
    options = {"corrected": corrected, "within": within}
    points = answered(audit(ridge_model, ridge.pixels, n=400, **options), ridge.truth)
    assert max(points["x"]) < 150
    result = audit(ridge_model, ridge.pixels, answers=pd.DataFrame(points), **options)
    assert all(covers(result, true_values(corrected[:, :150], ridge.truth[:, :150])))
    assert result["precision"]["estimate"] == 1
    empty = {"corrected": np.zeros_like(corrected)}
    points = answered(audit(ridge_model, ridge.pixels, **empty), ridge.truth)
    result = audit(ridge_model, ridge.pixels, answers=points, **empty)
    assert result["precision"]["estimate"] is None and result["recall"]["estimate"] == 0


def test_each_class_is_audited(ridge):
    truth = (ridge.truth * (1 + (ridge.pixels > np.median(ridge.pixels[ridge.truth])))).astype("u1")
    model = train(ridge.pixels, truth, "ridges", classes="dark,pale")
    result = audit(model, ridge.pixels, answers=answered(audit(model, ridge.pixels, n=400), truth))
    mask = ridge.mask(model)
    held = [
        covers(result["classes"][name], true_values(mask == label, truth == label))
        for label, name in ((1, "dark"), (2, "pale"))
    ]
    assert np.sum(held) >= 7 and "pale" in result._repr_html_()


def test_answers_that_would_mislead_are_refused(ridge_model, ridge, caplog):
    points = pd.DataFrame(answered(audit(ridge_model, ridge.pixels), ridge.truth))
    taught = ridge_model.adapt(ridge.pixels, points[:30])
    for model, answers, message in [
        (taught, points, "trained on 30 of these"),
        (ridge_model, points[["y", "x", "label"]], "not a point of an audit"),
        (ridge_model, points[points["stratum"] != 1], "rows were removed"),
        (ridge_model, points.assign(label=2), "knows only"),
    ]:
        with pytest.raises(InputError, match=message):
            audit(model, ridge.pixels, answers=answers)
    fresh = answered(audit(taught, ridge.pixels), ridge.truth)
    assert audit(taught, ridge.pixels, answers=fresh)["points"] == 200
    half = audit(ridge_model, ridge.pixels, answers=points.assign(label=points["label"][:100]))
    assert (half["points"], half["skipped"]) == (100, 100) and "no answer" in caplog.text


def test_a_huge_volume_is_surveyed_in_blocks(em_model, em, monkeypatch):
    class Endless:
        shape, dtype = (4000, 20_000, 20_000), em.pixels.dtype

        def __getitem__(self, region):
            along = zip(region, em.pixels.shape, strict=True)
            return em.pixels[np.ix_(*(np.arange(s.start, s.stop) % n for s, n in along))]

    monkeypatch.setattr(strata, "_BLOCK", (1, 128, 128))
    monkeypatch.setattr(strata, "_SAMPLED_BLOCKS", 12)
    points = audit(em_model, em.open(Endless()), n=50)
    assert len(points["x"]) == 50 and max(points["z"]) > 1000 and max(points["share_error"]) > 0.02


def test_swapped_classes_are_errors_in_the_scores_of_all_classes():
    found, ones = np.repeat([0, 1, 2], 20), np.ones(60, bool)
    design = (ones, found, ones / 3, ones * 0.0)
    result = estimates(Answers(*design, found, np.array([0, 2, 1])[found], ones, ones), None)
    assert [result[key]["estimate"] for key in MEASURES] == pytest.approx([2 / 3, 0, 0, 0])
    assert result["precision"]["high"] < 0.2


def test_a_photograph_s_rim_does_not_dilute_its_density(ridge_model, ridge):
    in_view = np.hypot(*np.mgrid[-128:128, -128:128]) < 120
    picture, truth = ridge.pixels * in_view, ridge.truth & in_view
    points = answered(audit(ridge_model, picture, n=1000), truth)
    found = audit(ridge_model, picture, answers=points)["density"]
    assert truth.mean() < found["low"] < truth[in_view].mean() < found["high"]
