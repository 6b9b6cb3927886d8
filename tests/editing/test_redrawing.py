"""Outlines that carve, cuts that follow a membrane, and whole fibres."""

from functools import reduce

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage

from segtransfer import edit, open_image
from segtransfer.editing.corrected import CorrectedObjects
from segtransfer.editing.cutting import cut_along_membrane
from segtransfer.editing.edit_list import write_edits
from segtransfer.editing.fibres import USUAL_RIM, FibreFinder, traced_fibre
from segtransfer.editing.masks import ObjectMask
from segtransfer.editing.redrawing import confirming, drawing, drawn
from segtransfer.editing.sheaths import FibreClasses, with_fibre
from segtransfer.interactive.corrections import deleted_along, traced
from segtransfer.interactive.marks import line_through

Y, X = np.ogrid[:100, :160]
REGION = np.s_[0:1, 0:100, 0:160]
FIBRE = FibreClasses(axon=2, myelin=1)


def disc(x, radius):
    return np.hypot(Y - 50, X - x) < radius


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.fixture
def replayed(tmp_path):
    def replay(ids, *edits):
        write_edits(tmp_path / "e.csv", edits, open_image(ids))
        assert not edit(ids, tmp_path / "e.csv", tmp_path / "out.tif", overwrite=True).skipped
        return tifffile.imread(tmp_path / "out.tif")

    return replay


def test_an_outline_carves_its_object_out_of_a_clump_and_replaces_a_rough_one(replayed):
    left, middle, right = disc(42, 20), disc(80, 22), disc(118, 20)
    outline = drawing("redraw", 0, ObjectMask(REGION, middle[None]), 1)
    found = replayed((left | middle | right).astype(np.uint8), outline)
    assert np.array_equal(found == found[50, 80], middle) and len(np.unique(found)) == 4
    assert min(iou(found == found[50, x], disc(x, 20) & ~middle) for x in (42, 118)) > 0.95
    other = 3 * disc(20, 9) + 9 * disc(140, 9)
    assert np.array_equal(replayed(7 * disc(82, 23) + other, outline), 7 * middle + other)


def test_a_listed_redraw_is_outlined_on_the_image(tmp_path):
    image, clump = np.where(disc(50, 20), 50, 200).astype(np.uint8), disc(50, 20) | disc(88, 22)
    edits = pd.DataFrame({"action": ["redraw"], "group": 1, "y": 50, "x": 50})
    edit(clump, edits, tmp_path / "out.tif", image=image)
    found = tifffile.imread(tmp_path / "out.tif")
    assert iou(found == found[50, 50], disc(50, 20)) > 0.8 and found[50, 90] not in (
        0,
        found[50, 50],
    )


def test_a_confirmed_window_comes_back_on_another_mask_and_changes_nothing_outside(replayed):
    window, right = np.s_[0:1, 20:80, 20:80], (disc(35, 10) + 2 * disc(60, 12))[None]
    other = disc(75, 20).astype(np.uint8)
    found = replayed(other, *confirming(0, window, right[window], right[window] > 0))
    assert np.array_equal(found[:, 80:] > 0, other[:, 80:])
    for x, radius in ((35, 10), (60, 12)):
        assert np.array_equal((found == found[50, x])[:, :80], disc(x, radius)[:, :80])


def test_a_cut_follows_a_bent_membrane_through_the_slices():
    inside, bend = (abs(Y - 50) < 30) & (abs(X - 80) < 60), 65 + 12 * np.sin(Y / 12)
    greys = np.where(abs(X - bend) < 2, 50, 200) + np.random.default_rng(0).normal(
        0, 9, (3, 100, 160)
    )
    found = ObjectMask(np.s_[0:3, 0:100, 0:160], np.stack([inside] * 3))
    parts = cut_along_membrane(found, greys, np.array([(1, 50, 35), (1, 50, 125)]))
    assert min(iou(plane == 1, inside & (bend > X)) for plane in parts) > 0.95
    assert np.array_equal(parts > 0, found.where)


def assert_is_fibre(found, x):
    inner, outer = (one.within(REGION)[0] for one in found)
    assert iou(inner, disc(x, 14)) > 0.85 and iou(outer, disc(x, 21) & ~disc(x, 14)) > 0.8
    assert not (inner & outer).any()


@pytest.mark.parametrize("sheath_grey", [30, 220])
def test_a_click_a_box_a_stroke_and_a_trace_give_axons_and_their_sheaths_apart(sheath_grey):
    sheaths = sum(disc(x, 21) & ~disc(x, 14) for x in (30, 80, 130))
    noise = np.random.default_rng(0).normal(0, 6, sheaths.shape)
    finder = FibreFinder(image := open_image(np.where(sheaths, sheath_grey, 125) + noise), None)
    assert_is_fibre(finder.at(np.array([0, 0, 52, 77]))[0], 80)
    assert_is_fibre(finder.in_box(np.array([[0, 0, 28, 58], [0, 0, 71, 102]]))[0], 80)
    crossed = finder.along(line_through(np.array([[0, 0, 52, 28], [0, 0, 48, 84]])))
    crossed.sort(key=lambda one: one.axon.region[2].start)
    for fibre, x in zip(crossed, (30, 80), strict=True):
        assert_is_fibre(fibre, x)
    rim = mask(disc(80, 21)).trimmed()
    assert_is_fibre(usual := traced_fibre(image, 0, rim, USUAL_RIM), 80)
    assert traced_fibre(image, 0, rim, 0.8).axon.voxels < usual.axon.voxels


def mask(where):
    return ObjectMask(REGION, where[None])


def nerve(myelin, axons):
    classes = np.where(axons, 2, myelin)[None]
    ids = np.where(axons, 1 + ndimage.label(axons)[0], myelin)[None]
    names = ("myelin", "axon")
    return CorrectedObjects(lambda r, _: ids[r], lambda r, _: classes[r], ids.shape, 1, names, 9)


def classes_after(objects, edits):
    return reduce(drawn, edits, objects).read(REGION)[0]


def test_a_new_fibre_replaces_its_rough_self_but_no_other():
    ring, leak = disc(80, 21) & ~disc(80, 14), (abs(Y - 50) < 2) & (abs(X - 60) < 8)
    objects = nerve(disc(80, 26) | disc(108, 15), disc(80, 16) | leak | disc(108, 10))
    found = classes_after(objects, with_fibre(objects, 0, mask(disc(80, 14)), mask(ring), FIBRE))
    assert np.array_equal(found == 2, disc(80, 14) | disc(108, 10))
    assert np.array_equal(found[:, :88] == 1, ring[:, :88]) and found[disc(108, 15)].all()


def test_an_axon_that_is_traced_anew_leaves_no_gap_to_its_sheath():
    objects, smaller = (
        nerve(disc(80, 21), disc(80, 16)),
        drawing("redraw", 0, mask(disc(80, 13)), 2),
    )
    found = classes_after(objects, traced(smaller, FIBRE, objects))
    assert np.array_equal(found, disc(80, 21).astype(int) + disc(80, 13))


def test_a_deletion_takes_a_whole_fibre_or_stray_myelin_and_spares_the_neighbour():
    stray = (abs(Y - 50) < 2) & (X > 120)
    objects = nerve(disc(65, 21) | disc(104, 20) | stray, disc(65, 14) | disc(104, 14))
    image = open_image(np.zeros(stray.shape))

    def after(*xs):
        path = line_through(np.array([(0, 0, 50, x) for x in xs]))
        return classes_after(objects, deleted_along(path, False, FIBRE, image, objects))

    for found in (after(65), after(40, 88)):
        assert not found[:, :78].any() and found[disc(104, 20) | stray].all()
    assert not after(140)[:, 128:].any() and after(140)[disc(104, 20)].all()
