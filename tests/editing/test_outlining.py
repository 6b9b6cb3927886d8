"""An outline from one click: steering it, following it through slices, and storing it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage

from segtransfer import InputError, edit, open_image
from segtransfer.cli import main
from segtransfer.editing import outliner
from segtransfer.editing.edit_list import Edit
from segtransfer.editing.masks import ObjectMask
from segtransfer.editing.region_growing import until_flood
from segtransfer.features.pretrained import (
    FOLDER_VARIABLE,
    SAM2,
    WeightsUnavailable,
    load_pretrained,
)
from segtransfer.features.sam import THIS, Sam
from segtransfer.interactive.marks import line_through

Z, Y, X = np.ogrid[:40, :120, :160]
SHAPE = (40, 120, 160)


def ball(z, y, x, radius):
    return (Z - z) ** 2 + (Y - y) ** 2 + (X - x) ** 2 < radius**2


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def added(image, *rows, **options):
    listed = pd.DataFrame(rows, columns=["action", "z", "y", "x", "label"]).assign(group=1)
    empty = np.zeros(open_image(image).spatial_shape, np.uint8)
    edit(empty, listed, "out.tif", image=image, overwrite=True, **options)
    return tifffile.imread("out.tif")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class DarkPieces:
    """Stands in for SAM 2: it proposes all that is dark, and all that is not bright."""

    class Crop:
        def __init__(self, greys):
            self.greys, self.shape = greys, greys.shape

    encode = Crop

    def remember(self, crop, inside):
        return inside

    def decode(self, crop, points, kinds, memories=()):
        assert THIS in kinds or all(inside.any() for inside in memories)
        return [(crop.greys < 100, 0.8), (crop.greys < 180, 0.9)]

    def logits(self, crop, points, kinds):
        square = np.pad(crop.greys < 100, [(0, max(crop.shape) - n) for n in crop.shape])
        masks = np.where([square, np.ones_like(square)], 9.0, -9.0)
        return [masks] * len(points), np.tile([0.8, 0.2], (len(points), 1))


@pytest.fixture
def pair(monkeypatch):
    """Two dark balls that touch, and a third further along z."""
    monkeypatch.setattr(outliner, "load_sam", DarkPieces)
    left, right, later = ball(13, 60, 60, 12), ball(13, 60, 82, 12), ball(34, 60, 60, 5)
    return np.where(left | right | later, 50, 200).astype(np.uint8), left, right, later


def test_an_outline_ends_with_its_object_and_obeys_points_and_boxes(pair):
    image, left, right, later = pair
    click = ("add", 13, 60, 60, None)
    assert iou(added(image, click) > 0, left | right) > 0.95
    flat = np.s_[13]
    assert iou(added(image, click, ("add", 13, 60, 84, 0))[flat] > 0, left[flat]) > 0.9
    box = [("box", 13, 45, 45, None), ("box", 13, 75, 71, None)]
    for rows in (box, [click, *box]):
        assert iou(added(image, *rows)[flat] > 0, left[flat]) > 0.9
    found = added(image, click, ("box", 10, 40, 40, None), ("box", 15, 80, 100, None))
    assert np.flatnonzero(found.any(axis=(1, 2))).tolist() == list(range(10, 16))
    assert not added(image, click, ("add", 18, 60, 60, 0), ("add", 18, 60, 82, 0))[18:].any()
    found = added(image, click, ("add", 34, 60, 60, None))
    assert found[13, 60, 60] == 1 and iou(found == 2, later) > 0.9


def test_a_stroke_outlines_each_object_that_it_crosses_through_the_slices(pair, monkeypatch):
    balls = [ball(13, 60, x, 14) for x in (40, 72, 104)]
    image = open_image(np.where(sum(balls), 50, 200).astype(np.uint8))
    stroke = Edit("redraw", line_through(np.array([(0, 13, 58, 38), (0, 13, 62, 76)])), label=1)
    region = np.s_[0:40, 0:120, 0:160]
    flat, *_, last = outliner.Outliner(image).along(stroke, usual_width=25)
    assert [len(one.outline.where) for one in flat] == [1, 1]
    monkeypatch.setattr(outliner.Outliner, "sam", None)
    (grown,) = outliner.Outliner(image).along(stroke)
    for edits in (last, grown):
        edits.sort(key=lambda one: one.points[0, 3])
        for one, true in zip(edits, balls[:2], strict=True):
            assert iou(one.outline.within(region), true) > 0.85


def test_the_models_scores_choose_among_the_proposals(pair, monkeypatch):
    core, halo = ball(13, 60, 60, 10)[13], ball(13, 60, 60, 20)[13]
    image = np.where(core, 50, np.where(halo, 150, 200)).astype(np.uint8)
    assert iou(added(image, ("add", 0, 60, 60, None)) > 0, halo) > 0.95
    scores = (np.s_[0:1, 0:120, 0:160], 0.9 * core[None, None])
    monkeypatch.setattr(outliner.Outliner, "_scores_on", lambda *_: scores)
    assert iou(added(image, ("add", 0, 60, 60, None)) > 0, core) > 0.95


def test_a_saved_list_replays_to_the_same_voxels_with_no_image(pair, monkeypatch):
    tifffile.imwrite("image.tif", pair[0])
    tifffile.imwrite("none.tif", np.zeros(SHAPE, np.uint8))
    rows = "add,1,13,60,60,\nadd,1,13,60,84,0\npaint,p,0,0,0,"
    Path("e.csv").write_text(f"action,group,z,y,x,label\n{rows}")
    Path("e-painted.csv").write_text("group,z,y,x,length\np,0,0,0,4")
    words = ["edit", "none.tif", "--edits", "e.csv", "-o", "a.tif", "--image", "image.tif"]
    assert main([*words, "--save-edits", "kept.csv"]) == 0
    monkeypatch.delattr(outliner, "load_sam")
    assert edit("none.tif", "kept.csv", "b.tif").applied == 2
    assert np.array_equal(tifffile.imread("a.tif"), tifffile.imread("b.tif"))
    damaged = pd.read_csv("kept.csv")
    damaged.loc[3, "outline"] = "w9 4 999999999"
    with pytest.raises(InputError, match="row 5 has an outline that is damaged"):
        edit("none.tif", damaged)


def test_growing_stops_where_it_would_flood():
    body, neck = ball(13, 60, 40, 12), (abs(Z - 13) < 2) & (abs(Y - 60) < 2) & (X > 40)
    flooded = body | neck | (X > 90) | (Z > 23)
    region = tuple(slice(0, n) for n in SHAPE)
    kept, is_cut = until_flood(
        ObjectMask(region, flooded), 9 * (body | neck | (X > 120)), np.array([13, 60, 40]), 1
    )
    assert is_cut and iou(kept.where, body) > 0.9
    kept, is_cut = until_flood(ObjectMask(region, body), 9 * body, np.array([13, 60, 40]), 1)
    assert not is_cut and iou(kept.where, body) > 0.97


def test_without_weights_a_note_says_so_and_a_box_still_steers(caplog):
    left, right = ball(13, 60, 60, 12), ball(13, 60, 80, 12)
    image = np.where(left | right, 50, 200).astype(np.uint8)[13]
    found = added(image, ("box", 0, 45, 45, None), ("box", 0, 75, 70, None))
    assert iou(found > 0, left[13]) > 0.75 and "region growing" in caplog.text


def test_painted_slices_are_interpolated():
    centres = 40 + 3 * np.arange(21)[:, None, None]
    tube = (Y - 60) ** 2 + (X - centres) ** 2 < np.linspace(8, 16, 21)[:, None, None] ** 2
    ids = np.zeros(tube.shape, np.uint8)
    ids[0], ids[20] = 3 * tube[0], 8 * tube[20]
    rows = {"action": "interpolate", "group": 1, "z": [0, 20], "y": 60, "x": [40, 100]}
    edit(ids, pd.DataFrame(rows), "out.tif")
    assert iou(tifffile.imread("out.tif") == 3, tube) > 0.95


def test_sam_outlines_synthetic_mitochondria(em_source, monkeypatch):
    monkeypatch.delenv(FOLDER_VARIABLE)
    try:
        sam = Sam(load_pretrained(SAM2))
    except WeightsUnavailable as error:
        pytest.skip(f"The real SAM 2 is not tested: {error}")
    monkeypatch.setattr(outliner, "load_sam", lambda: sam)
    ids = ndimage.label(em_source.truth)[0]
    largest = ids == np.bincount(ids.ravel())[1:].argmax() + 1
    point = np.unravel_index(ndimage.distance_transform_edt(largest).argmax(), ids.shape)
    assert iou(added(em_source.open(), ("add", *point, None)) > 0, largest) > 0.75
