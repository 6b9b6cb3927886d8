import json

import numpy as np
import PIL.Image
import pytest
from scipy import ndimage
from sklearn import metrics

from segtransfer import InputError, open_image
from segtransfer._grid import TileGrid
from segtransfer.io.outputs.writers import write_image
from segtransfer.quality.curve import ScoreCounts
from segtransfer.quality.evaluate import evaluate
from segtransfer.quality.overlay import overlay_colours

RNG = np.random.default_rng(0)
FIELD = ndimage.gaussian_filter(RNG.normal(size=(9, 30, 40)), 1.5)
SCORES = (FIELD + RNG.normal(0, 0.03, FIELD.shape)).astype(np.float32)
TRUTH, MASK, WITHIN = FIELD > 0.08, SCORES > 0.09, np.indices(FIELD.shape)[2] > 7


@pytest.fixture(autouse=True)
def _small_tiles(monkeypatch):
    for module in ("metrics", "matching"):
        target = f"segtransfer.quality.{module}.sweep_grid"
        monkeypatch.setattr(target, lambda shape: TileGrid(shape, (4, 16, 16)))


def colour_counts(colours):
    return [int((colours == pure).all(axis=-1).sum()) for pure in 255 * np.eye(3)]


def test_scores_agree_with_scikit_learn():
    result = evaluate(MASK, TRUTH * np.uint8(255), within=WITHIN, scores=SCORES)
    truth, mask, scores = TRUTH[WITHIN], MASK[WITHIN], SCORES[WITHIN]
    counts = metrics.confusion_matrix(truth, mask).ravel().tolist()
    assert [result[name] for name in ("tn", "fp", "fn", "tp")] == counts
    for name in ("precision", "recall", "f1"):
        assert result[name] == pytest.approx(getattr(metrics, f"{name}_score")(truth, mask))
    assert result["iou"] == pytest.approx(metrics.jaccard_score(truth, mask))
    expected = metrics.average_precision_score(truth, scores)
    assert result["average_precision"] == pytest.approx(expected)
    rates, _, thresholds = metrics.roc_curve(truth, scores, drop_intermediate=False)
    assert result["at_false_positive_rate"]["threshold"] == thresholds[rates <= 0.02][-1]
    curve = result["curve"]
    for threshold, recall in zip(curve["threshold"], curve["recall"], strict=True):
        assert recall == pytest.approx((scores[truth] >= threshold).mean())
    assert json.loads(json.dumps(result, allow_nan=False)) == result


def test_many_distinct_scores_are_binned_but_counted_exactly():
    rng = np.random.default_rng(1)
    truth = rng.random(600_000) < 0.1
    scores = (rng.normal(size=truth.shape) + 2 * truth).astype(np.float32)
    counts = ScoreCounts.of(scores[:500_000], truth[:500_000])
    counts += ScoreCounts.of(scores[500_000:], truth[500_000:])
    assert len(counts.levels) <= 2**18
    expected = metrics.average_precision_score(truth, scores)
    assert counts.average_precision() == pytest.approx(expected, abs=1e-4)
    threshold, false, true = counts.operating_point(0.7)
    assert [false, true] == np.bincount(truth[scores >= threshold]).tolist()


def test_objects_match_above_half_overlap_across_tiles():
    truth, mask = np.zeros((2, 9, 30, 40), np.uint8)
    truth[2:6, 2:20, 2:20] = mask[2:6, 2:20, 4:22] = 1  # found
    truth[7:9, 2:6, 10:30] = mask[7:9, 2:6, 10:20] = 1  # exactly half
    truth[0, 25, 25] = mask[0, 28, 28] = mask[8, 28, 28] = 1
    objects = evaluate(mask, truth)["objects"]
    assert (objects["tp"], objects["fp"], objects["fn"]) == (1, 3, 2)
    assert (objects["precision"], objects["recall"]) == (1 / 4, 1 / 3)


def test_classes_are_scored_apart_and_by_name(tmp_path):
    truth, mask = np.zeros((2, 10, 10), np.uint8)
    truth[:2], truth[5:] = 3, 7
    mask[:2], mask[5:7], mask[7:] = 2, 2, 1
    record = {"class_names": ["er", "mito"]}
    write_image(tmp_path / "m.tif", open_image(mask), kind="mask", metadata=record)
    result = evaluate(tmp_path / "m.tif", truth, classes="3=mito,7=er")
    assert result["iou"] == 1
    assert result["classes"]["mito"]["precision"] == 0.5
    assert result["classes"]["er"]["recall"] == 0.6
    assert evaluate(tmp_path / "m.tif", truth > 0)["iou"] == 1


def test_empty_masks_and_unusable_scores_give_plain_numbers():
    nothing = np.zeros((8, 8), np.uint8)
    result = evaluate(nothing, nothing, scores=np.full((8, 8), np.nan))
    assert (result["iou"], result["tn"], result["at_false_positive_rate"]["fp"]) == (1, 64, 0)
    assert json.dumps(result, allow_nan=False)
    assert evaluate(nothing, np.eye(8))["precision"] == 0


@pytest.mark.parametrize(
    "options",
    [
        {"truth": TRUTH[1:]},
        {"scores": SCORES[1:]},
        {"within": np.zeros_like(WITHIN)},
        {"false_positive_rate": 2},
    ],
)
def test_inputs_that_do_not_fit_are_refused(options):
    with pytest.raises(InputError):
        evaluate(**{"mask": MASK, "truth": TRUTH, **options})


def test_the_overlay_has_the_papers_colours_over_grey():
    colours = overlay_colours(np.array([0, 0, 0, 9, np.nan]), [1, 1, 0, 0, 0], [1, 0, 1, 0, 0])
    assert colours.tolist() == [[255, 0, 0], [0, 255, 0], [0, 0, 255], [200] * 3, [0] * 3]


@pytest.mark.parametrize("name", ["o.tif", "o.ome.zarr"])
def test_a_stack_at_a_false_positive_rate_shows_the_reported_counts(tmp_path, name):
    inputs = {"within": WITHIN, "scores": SCORES, "image": open_image(FIELD, spacing="9,5,5nm")}
    result = evaluate(MASK, TRUTH, overlay=tmp_path / name, false_positive_rate=0.02, **inputs)
    point = result["at_false_positive_rate"]
    written = open_image(tmp_path / name)
    colours = np.moveaxis(np.asarray(written), written.axes.index("c"), -1)
    assert colour_counts(colours) == [point["tp"], point["fp"], point["fn"]]
    assert written.spacing_nm == {"z": 9, "y": 5, "x": 5}


def test_a_png_shows_the_fullest_slice(tmp_path):
    evaluate(MASK, TRUTH, overlay=tmp_path / "o.png")
    z = np.sum([MASK, TRUTH], axis=(0, 2, 3)).argmax()
    with PIL.Image.open(tmp_path / "o.png") as picture:
        assert np.array_equal(picture, overlay_colours(None, MASK[z], TRUTH[z]))


def test_the_curve_is_plotted_and_not_overwritten(tmp_path):
    result = evaluate(MASK, TRUTH, scores=SCORES, objects=False, curve=tmp_path / "c.svg")
    assert (
        f"average precision {result['average_precision']:.3f}" in (tmp_path / "c.svg").read_text()
    )
    with pytest.raises(InputError, match="exists"):
        evaluate(MASK, TRUTH, scores=SCORES, curve=tmp_path / "c.svg")


def test_touching_objects_with_their_own_ids_are_not_one():
    truth = np.zeros((40, 40), np.uint16)
    truth[5:15, 5:15], truth[5:15, 15:25], truth[30:, 30:] = 7, 900, 3
    merged = evaluate(truth > 0, truth)["objects"]
    assert (merged["tp"], merged["fp"], merged["fn"]) == (1, 1, 2)
    assert evaluate(truth * np.uint16(2), truth)["objects"]["f1"] == 1


def test_a_traced_tree_is_one_object(tmp_path):
    (tmp_path / "a.swc").write_text("1 2 2 2 0 0 -1\n2 2 30 30 0 0 1\n3 2 2 38 0 0 2\n")
    assert evaluate(np.zeros((40, 40), np.uint8), tmp_path / "a.swc")["objects"]["fn"] == 1


@pytest.mark.parametrize(
    "record", [None, {"class_names": ["mito", "er"]}, {"class_names": ["a", "b"]}]
)
def test_picking_one_class_leaves_the_others_out(tmp_path, record):
    labels = np.repeat(np.uint8([0, 1, 2]), 10)[None].repeat(10, axis=0)
    kind = "mask" if record else "image"
    write_image(tmp_path / "m.tif", open_image(labels), kind=kind, metadata=record)
    assert evaluate(tmp_path / "m.tif", labels, classes="1=mito")["iou"] == 1
