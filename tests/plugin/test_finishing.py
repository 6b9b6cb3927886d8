"""From a first mask to an exported table, in a real viewer."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage

from segtransfer import audit, edit, load_model, open_image, read_clicks
from segtransfer.examples import EM_SPACING_NM, vessels
from segtransfer.interactive.marks import Mark, line_through
from segtransfer.io.outputs.writers import write_image

NM = {"scale": EM_SPACING_NM, "units": ("nm",) * 3}


def objects(user):
    edited = user.annotator.proofreading.objects.edited
    return edited.read_ids(tuple(slice(0, n) for n in edited.spatial_shape))


def inside(where):
    return np.unravel_index(ndimage.distance_transform_edt(where).argmax(), where.shape)


def correct(user):
    """Delete, outline, split, merge, paint and erase on one slice, checking each step."""
    user.go_to(user.panel.correct.done)
    z, steps = user.viewer.dims.current_step[0], [objects(user)]
    first, second = np.argsort(np.bincount(steps[0][z].ravel())[1:])[-2:] + 1

    def then(changed):
        user.wait()
        steps.append(objects(user))
        assert set(steps[-2][steps[-2] != steps[-1]]) == changed
        assert np.array_equal(user.viewer.layers["objects"].data[0] > 0, steps[-1][z] > 0)

    user.click(place := inside(steps[0][z] == first), "Right")
    then({first})
    user.click(place)
    then({0})
    assert user.viewer.layers["outline"].visible
    ends = np.argwhere(ndimage.binary_erosion(steps[0][z] == second, iterations=2))[[0, -1]]
    user.key("S")
    user.drag(ends)
    then({second})
    user.key("M")
    user.click(ends[0])
    user.click(ends[1])
    user.wait()
    steps.append(objects(user))
    merged = steps[-1][z, *ends[0]]
    assert np.array_equal(np.where(steps[-1] == merged, second, steps[-1]), steps[-3])
    user.key("P")
    user.panel.correct.brush.setValue(5)
    y, x = inside(np.pad(steps[-1][z, 9:-9, 9:-9] == 0, 9))
    user.drag([(y, x - 5), (y, x + 5)])
    then({0})
    user.key("E")
    user.click(inside(steps[-1][z] == merged))
    then({merged})
    return steps


def test_from_an_image_to_a_table_through_a_kill(user, stack_file, reference_file, tmp_path):
    script = f"""
import os, runpy, numpy, pytest
from segtransfer.plugin.launch import open_viewer
User = runpy.run_path({str(Path(__file__).parents[2] / "benchmarks/simulated_user.py")!r})["User"]
test = runpy.run_path({__file__!r})
viewer, panel = open_viewer({str(stack_file)!r}, model={str(reference_file)!r})
viewer.window.resize(1366, 740)
user = User(viewer, panel, [], pytest.MonkeyPatch())
user.wait()
viewer.reset_view()
user.choose(panel.correct.classes, "Rename this class…", "mito")
user.session.add(test["Mark"](0, numpy.array([[0, 5, 5, 5]])))
panel.improve.threshold.setValue(45)
user.wait()
numpy.save("steps.npy", test["correct"](user))
os.kill(os.getpid(), 9)
"""
    killed = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert killed.returncode in (9, -9), killed.stderr
    steps, panel = np.load(tmp_path / "steps.npy"), user.panel

    user.viewer.open(stack_file, plugin="segtransfer")
    user.wait()
    assert "1 mark and model (reference.model) and 6 corrections" in user.messages[-1]
    assert (user.session.threshold, user.session.class_names) == (0.45, ("background", "mito"))
    assert "reference.model" in panel.start.origin.text()
    assert np.array_equal(objects(user), steps[-1])
    user.press(panel.undo)
    user.wait()
    assert np.array_equal(objects(user), steps[-2]) and not panel.controller.annotator.is_outdated
    user.key("Z", "Control", "Shift")
    user.wait()
    assert np.array_equal(objects(user), steps[-1])
    user.key("Z", "Control")
    user.go_to(panel.measure.min_size)
    user.type(panel.measure.min_size, "30vx")
    panel.save.with_scores.setChecked(True)
    user.wait()
    user.press(panel.save.export, tmp_path / "a-objects.csv")
    user.wait()

    table, sizes = pd.read_csv(tmp_path / "a-objects.csv"), np.bincount(steps[-2].ravel())
    assert dict(zip(table["id"], table["voxels"], strict=True)) == {
        n: size for n, size in enumerate(sizes) if n and size >= 30
    }
    assert [row.number for row in panel.measure.table.model.rows] == list(table["id"])
    assert set(table["class"]) == {"mito"}
    for name in ("mask", "instances", "scores"):
        assert open_image(tmp_path / f"a-{name}.tif").spacing_nm == dict.fromkeys("zyx", 10)
    assert np.array_equal(tifffile.imread(tmp_path / "a-mask.tif"), steps[-2] > 0)
    edit(steps[0], tmp_path / "a-edits.csv", tmp_path / "b.tif")
    assert np.array_equal(tifffile.imread(tmp_path / "b.tif"), steps[-2])

    user.press(panel.save.save_session, tmp_path / "s.segtransfer")
    user.wait()
    user.viewer.layers.clear()
    user.wait()
    (tmp_path / "autosave").rename(tmp_path / "another computer")
    user.viewer.open(tmp_path / "s.segtransfer", plugin="segtransfer")
    user.wait()
    assert np.array_equal(objects(user), steps[-2]) and user.session.threshold == 0.45


def test_the_table_is_linked_to_the_view_and_fits_a_small_screen(started):
    from qtpy.QtCore import Qt

    user, section, camera = started, started.panel.measure, started.viewer.scene.camera
    user.press(section.search.start)
    user.wait()
    table = section.table
    ids, listed = objects(user), user.annotator.proofreading.objects.listed
    z = user.viewer.dims.current_step[0]
    user.click(inside(ids[z] == ids[z].max()))
    user.wait()
    assert table.model.rows[table.view.currentIndex().row()].number == ids[z].max()
    table.view.sortByColumn(1, Qt.SortOrder.DescendingOrder)
    zoom = camera.zoom = 0.05
    table.view.clicked.emit(table.model.index(0, 0))
    user.wait()
    largest = np.argwhere(ids == np.bincount(ids.ravel())[1:].argmax() + 1)
    np.testing.assert_allclose(camera.center[1:], 5 * (largest.min(0) + largest.max(0))[1:], atol=6)
    in_slice = np.count_nonzero(largest[:, 0] == user.viewer.dims.current_step[0])
    assert camera.zoom > 3 * zoom and user.viewer.layers["outline"].data.sum() == in_slice > 0
    user.key("N")
    assert user.annotator.selected == max(listed, key=lambda k: listed[k].doubt)
    user.viewer.reset_view()
    user.click(inside(ids[user.viewer.dims.current_step[0]] == 0), "Right")
    user.wait()
    assert "no object at" in user.messages[-1] and not user.proofreading.edits

    flat_zoom = camera.zoom = 10 * camera.zoom
    user.press(section.in_3d)
    user.wait()
    assert user.viewer.dims.ndisplay == 3 and camera.zoom < flat_zoom / 5
    assert np.array_equal(user.viewer.layers["objects in 3D"].data, ids)
    user.press(section.in_3d)
    user.wait()
    assert user.panel.controller.layer.visible and "objects in 3D" not in user.viewer.layers
    for step in user.panel.sections.values():
        user.go_to(step.findChild(type(user.panel.undo)))
        assert step.visibleRegion().boundingRect().size() == step.size()
    assert user.viewer.canvas.size[1] > 600


def test_learning_can_be_cancelled_compared_and_discarded(user, ridge, ridge_reference, tmp_path):
    recipe = ridge_reference.recipe
    quick = replace(
        ridge_reference, recipe=replace(recipe, network=replace(recipe.network, steps=120))
    )
    quick.save(tmp_path / "quick.model")
    user.viewer.add_image(ridge.pixels)
    user.viewer.open(tmp_path / "quick.model", plugin="segtransfer")  # as if it were dropped
    user.wait()
    user.session.add(Mark(1, np.array([[0, 0, *np.argwhere(ridge.truth)[500]]])))
    user.wait()
    check, before = user.panel.improve, user.viewer.layers["objects"].data.copy()
    user.press(check.learn.start)
    user.wait(lambda: "Learning" in check.learn.progress.format())
    user.press(check.learn.cancel)
    user.wait()
    assert user.session.state.earlier is None
    user.press(check.learn.start)
    user.wait()
    assert "Learnt a network" in check.outcome.text() and check.comparison.isVisible()
    assert (user.session.comparison[0] != user.session.comparison[1]).any()
    assert len(user.session.marks) == 1
    user.viewer.layers.clear()
    user.viewer.add_image(ridge.pixels)
    user.wait()
    assert user.session.model_for(user.session.state).describe()["learnt"]
    user.press(check.discard)
    user.wait()
    assert np.array_equal(user.viewer.layers["objects"].data, before)


def test_an_audit_by_key(started, target, reference, tmp_path):
    user, section, widths = started, started.panel.audit, []
    user.press(section.draw.start)
    user.wait()
    live = user.annotator.audit
    assert not user.viewer.layers["objects"].visible
    for turn in range(200):
        user.key("JK"[int(target[1][*live.point[1:]])])
        if turn in (30, 199):
            user.wait()
            widths.append(live.result["iou"]["high"] - live.result["iou"]["low"])
    assert widths[1] < 0.7 * widths[0] and "200 of 200" in section.result.text()
    assert user.session.marks == () and user.viewer.layers["objects"].visible
    user.press(section.save, tmp_path / "audit.csv")
    image = user.session.image
    assert (
        audit(reference.adapt(image), image, answers=tmp_path / "audit.csv")["iou"]
        == live.result["iou"]
    )
    user.press(user.panel.measure.search.start)
    user.wait()
    user.go_to(section.skip)
    user.wait()
    assert "200 of 200" in section.result.text() and user.annotator.audit is not live


def test_a_series_pools_its_corrections_and_runs_as_a_batch(user, tmp_path):
    (folder := tmp_path / "eyes").mkdir()
    pictures, panel, rows = [vessels("target", seed=n) for n in range(3)], user.panel, []
    for number, (pixels, _) in enumerate(pictures):
        tifffile.imwrite(folder / f"{number}.tif", pixels)
    user.press(panel.start.open_folder, folder)
    user.wait()
    user.press(panel.start.subjects["retina"])
    for number in range(2):
        user.wait()
        user.key("P")
        panel.correct.brush.setValue(1)
        user.click(place := np.argwhere(pictures[number][1])[900])
        rows.append((f"{number}.tif", *place, 1))
        user.wait()
        user.press(panel.next)
    user.wait()
    assert panel.controller.layer.name == "2.tif" and len(user.session.other_marks) == 2
    user.press(panel.save.run_series, tmp_path / "out")
    user.wait()
    scribbles = read_clicks(rows, [open_image(folder / f"{n}.tif") for n in (0, 1)])
    expected = load_model("retina").adapt([folder / "0.tif", folder / "1.tif"], scribbles=scribbles)
    mask = tifffile.imread(tmp_path / "out" / "2_mask.tif")
    assert np.array_equal(mask, expected.segment(folder / "2.tif").compute())
    assert np.array_equal(user.viewer.layers["objects"].data > 0, mask)
    user.press(panel.previous)
    user.wait()
    assert len(user.proofreading.edits) == 1 and "2.tif" not in user.viewer.layers


def test_clicks_go_to_the_image_that_is_seen(started, target):
    user = started
    user.key("P")
    user.click((30, 40))
    user.pick(user.panel.start.image, user.panel.controller.layer.name)
    user.wait()
    assert user.session.history.can_undo
    user.viewer.add_image(target[0][:, ::-1], name="second", scale=(0.01,) * 3, units=("um",) * 3)
    user.wait()
    place = inside(user.viewer.layers["objects"].data[0] > 0)
    user.click(place, "Right")
    user.wait()
    user.double_click(place)
    user.wait()
    assert user.panel.controller.layer.name == "second" and "objects" in user.viewer.layers
    assert [tuple(edit.points[0, 2:]) for edit in user.proofreading.edits] == [place]


def test_classes_and_files_of_marks(started, reference, tmp_path):
    user, marks, outputs = started, started.panel.improve, started.panel.save
    classes, z = user.panel.correct.classes, user.viewer.dims.current_step[0]
    user.choose(classes, "Add a class…", "spot")
    user.key("P")
    user.click((20, 20))
    user.choose(classes, "Remove this class")
    assert "Undo that first" in user.messages[-1]
    user.key("Z", "Control")
    user.choose(classes, "Remove this class")
    assert len(user.session.class_names) == 2
    stroke = line_through(np.array([[0, z, 40, 40], [0, z, 40, 80]]))
    clicks = (Mark(1, np.array([[0, z, at, at]])) for at in (90, 100))
    user.session.set_marks((Mark(1, stroke, True), *clicks))
    user.click((100, 100), "Right")
    user.wait()
    user.press(outputs.save_clicks, tmp_path / "c.csv")
    user.press(outputs.save_model, tmp_path / "m.model")
    user.wait()
    for name, counts in (("c.csv", [len(stroke), 1]), ("c-scribbles.csv", [len(stroke)])):
        user.press(marks.forget)
        user.press(outputs.load_clicks, tmp_path / name)
        user.wait()
        assert [len(mark.points) for mark in user.session.marks] == counts

    user.press(marks.forget)
    user.press(user.panel.start.subjects["My model…"], tmp_path / "m.model")
    user.wait()
    user.click((90, 90), "Right")
    user.wait()
    image = user.session.image
    assert user.session.marks == () and not len(
        user.session.model_for(user.session.state).clicks(image)
    )
    asked = reference.suggest(image, 2, output=tmp_path / "s.csv")
    user.press(outputs.load_clicks, tmp_path / "s.csv")
    user.wait()
    assert "2 points for you" in user.messages[-1] and user.viewer.layers["objects"].contour
    user.key("J")
    user.key("H")
    user.wait()
    assert np.array_equal(user.session.marks[0].points, asked.points[:1])
    assert not user.viewer.layers["objects"].visible


def test_napari_layers_as_marks(started, target):
    user, linked = started, started.panel.improve.linked
    points = user.viewer.add_points([[0.03, 0.2, 0.5]], name="mine", units=("um",) * 3)
    labels = user.viewer.add_labels(np.zeros(target[0].shape, np.uint8), name="painted", **NM)
    user.wait()
    user.pick(linked, "mine")
    user.wait()
    points.add([0.03, 0.9, 0.9])
    user.wait()
    assert [mark.points[0, 1:].tolist() for mark in user.session.marks] == [
        [3, 20, 50],
        [3, 90, 90],
    ]
    for name in ("mine", "No layer", "mine"):
        user.pick(linked, name)
        user.wait()
    assert [mark.label for mark in user.session.marks] == [1, 1]
    user.pick(linked, "painted")
    labels.paint((3, 60, 60), 1)
    for name in ("painted", "No layer", "painted"):
        user.wait()
        user.pick(linked, name)
    labels.paint((3, 90, 20), 1)
    user.wait()
    labels.undo()
    user.wait()
    _, _, stroke = user.session.marks
    assert stroke.label == 0 and np.array_equal(stroke.points[:, 1:], np.argwhere(labels.data))


def test_what_is_made_on_a_nifti_is_not_transposed(user, tmp_path):
    truth = np.zeros((20, 20, 20), np.uint8)
    truth[2, 5:9, 11:18] = 1
    nibabel.save(nibabel.Nifti1Image(truth.T, np.eye(4)), path := tmp_path / "a.nii")
    (layer,) = user.viewer.open(path, plugin="segtransfer")
    options = {"scale": layer.scale, "units": layer.units}
    user.viewer.add_points([[2, 5, 11]], features={"label": [1]}, **options).save(
        str(tmp_path / "p.csv")
    )
    user.viewer.add_labels(truth, name="truth", **options)
    user.wait()
    assert read_clicks(tmp_path / "p.csv", open_image(path)).points.tolist() == [[0, 2, 5, 11]]
    user.pick(user.panel.improve.truth, "truth")
    user.wait()
    assert np.array_equal(user.session.state.truth.read(np.s_[0:20, 0:20, 0:20]), truth)


@pytest.mark.parametrize("kind", ["mask", "instances"])
def test_our_masks_open_as_labels_and_keep_their_voxel_size(user, tmp_path, kind):
    image = open_image(np.eye(8, dtype=np.uint8)[None].repeat(5, 0), spacing="40,5,5nm")
    write_image(tmp_path / "m.tif", image, kind=kind)
    (layer,) = user.viewer.open(tmp_path / "m.tif", plugin="segtransfer")
    layer.data[0, 0, 7] = 1
    layer.save(str(tmp_path / "edited.tif"), plugin="segtransfer")
    saved = open_image(tmp_path / "edited.tif")
    assert saved.spacing_nm == image.spacing_nm and np.array_equal(saved, layer.data)
