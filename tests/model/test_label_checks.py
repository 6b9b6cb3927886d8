"""Labels that are partial, or do not fit, must not spoil a model silently."""

import numpy as np
import pytest
import zarr

from segtransfer import evaluate, train


def test_good_labels_get_no_warning(em_source, ridge_source, caplog):
    train(em_source.open(), em_source.truth)
    train(ridge_source.pixels, ridge_source.truth, "ridges")
    assert caplog.text == ""


@pytest.mark.parametrize("part", [np.s_[:, :80, :100], np.s_[[10, 13, 17]], np.s_[[11, 15, 18]]])
def test_partial_labels_get_a_warning_whose_fix_works(em_source, em_reference, part, caplog):
    within = np.zeros(em_source.truth.shape, np.uint8)
    within[part] = 1
    labels = em_source.truth * within
    assert (
        em_source.iou(train(em_source.open(), labels, mask=within))
        > em_source.iou(em_reference) - 0.15
    )
    assert caplog.text == ""
    try:
        train(em_source.open(), labels)
        said = caplog.text
    except ValueError as error:  # the working grid met none of the slices
        said = str(error)
    assert "mask=" in said


@pytest.mark.parametrize(
    ("turn", "fix"),
    [
        (np.flipud, "flipped top to bottom"),
        (np.fliplr, "flipped left to right"),
        (np.transpose, "transposed"),
        (np.rot90, "turned by 90 degrees clockwise"),
        (lambda labels: np.roll(labels, (70, 90), (0, 1)), "can hardly be learnt"),
    ],
)
def test_labels_that_do_not_fit_get_a_warning_with_the_turn_that_would(
    ridge_source, turn, fix, caplog
):
    train(ridge_source.pixels, turn(ridge_source.truth), "ridges")
    assert fix in caplog.text


@pytest.mark.parametrize("declared", ["by the user", "by the file"])
def test_a_value_declared_unknown_is_left_out(ridge_source, declared, tmp_path):
    labels, classes = ridge_source.truth.astype(np.uint8), "255=unknown"
    labels[:, 150:] = 255
    if declared == "by the file":
        encoding = {"absent": 0, "present": 1, "unknown": 255}
        attributes = {"cellmap": {"annotation": {"annotation_type": {"encoding": encoding}}}}
        zarr.create_array(tmp_path / "a.zarr", data=labels, attributes=attributes)
        labels, classes = tmp_path / "a.zarr", None
    model = train(ridge_source.pixels, labels, "ridges", classes=classes)
    assert model.target.labelled.places[:, -1].max() < 150
    assert ridge_source.iou(model) > 0.7
    assert evaluate(ridge_source.truth, labels, classes=classes)["iou"] == 1
