"""Reviewing many objects, keeping a series as a project, and the results as napari's own layers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile

from segtransfer import load_model
from segtransfer.examples import vessels
from segtransfer.interactive.marks import Mark


def found(user):
    user.press(user.panel.measure.search.start)
    user.wait()
    return user.proofreading


def coloured(grey):
    return np.dstack([grey // 4 + 150, grey, grey // 3])


def all_of(objects):
    return objects.read(tuple(slice(0, n) for n in objects.edited.spatial_shape), 0)


def test_rows_are_filtered_deleted_together_and_reviewed_by_key(started, tmp_path):
    user, step, table = started, started.panel.measure, started.panel.measure.table
    user.panel.improve.threshold.setValue(20)  # which leaves specks
    proofreading = found(user)
    user.press(user.panel.correct.tools["paint"])
    for x in (5, 25, 45):
        user.click((5, x))
    user.go_to(table)
    user.wait()
    before = all_of(proofreading.objects)
    sizes = np.bincount(before.ravel())[1:]
    limit = 100
    user.type(table.limit, "1 nm3")
    table.limit.setText(f"{1000 * limit} nm3")  # with no Enter
    user.wait()
    small = np.flatnonzero(sizes < limit) + 1
    assert [row.number for row in table.model.rows] == small.tolist()
    assert table.histogram.counts.sum(axis=1).tolist() == [len(sizes), len(small)]
    assert step.delete.text() == f"Delete {len(small)} objects"
    user.press(step.delete)
    user.type(table.limit, " ")
    user.wait()
    assert np.array_equal(all_of(proofreading.objects), before * ~np.isin(before, small))
    assert len(small) > 3 and len(proofreading.edits) == 4
    assert table.model.rowCount() == len(sizes) - len(small) > 1

    visited = []
    for key in "NKJ":
        user.key(key)
        user.wait()
        visited.append(user.annotator.selected)
    listed = proofreading.objects.listed
    assert visited[0] in listed and visited[1] not in listed
    assert [edit.action for edit in proofreading.edits[4:]] == ["redraw", "delete"]

    user.press(user.panel.save.export, tmp_path / "a-objects.csv")
    user.wait()
    exported, objects = pd.read_csv(tmp_path / "a-objects.csv"), proofreading.objects
    assert not user.questions and len(objects.columns) > 8
    for column in objects.columns:
        cells = [objects.value(objects.listed[0, n], column) for n in exported["id"]]
        assert cells == pytest.approx(exported[column].astype(float).tolist(), nan_ok=True), column
    assert user.messages[-1].endswith(step.count.text()) and "fraction" in step.count.text()


def test_the_whole_result_is_a_layer_and_follows_the_model(started, tmp_path):
    user, save = started, started.panel.save
    user.viewer.layers["objects"].save(str(tmp_path / "p.tif"))
    mask = user.session.model.segment(user.session.image).compute()
    assert np.array_equal(tifffile.imread(tmp_path / "p.tif"), mask)
    ids = all_of(found(user).objects)
    for plugin in ("napari", "segtransfer"):
        user.viewer.layers["objects"].save(str(path := tmp_path / f"{plugin}.tif"), plugin=plugin)
        assert np.array_equal(tifffile.imread(path), ids)
    user.press(save.as_layer)
    user.wait()
    layer, image = user.viewer.layers[-1], user.panel.controller.layer
    assert np.array_equal(layer.data, ids) and np.array_equal(
        layer.extent.world, image.extent.world
    )

    user.panel.improve.threshold.setValue(70)
    user.wait()
    assert "Only the objects in view" in user.panel.status.text()
    user.press(save.export, tmp_path / "a-objects.csv")
    user.wait()
    assert "Find all objects" in user.messages[-1] and not list(tmp_path.glob("a-*"))
    objects = found(user).objects
    assert 0 < np.count_nonzero(all_of(objects)) < np.count_nonzero(ids)
    assert user.panel.status.text().startswith(f"{len(objects.listed)} objects.")


def test_a_series_takes_new_images_but_not_its_results_and_exports_its_corrections(user, tmp_path):
    from segtransfer.interactive.reference import Reference
    from segtransfer.plugin.launch import files_to_open

    (folder := tmp_path / "eyes").mkdir()
    panel, controller = user.panel, user.panel.controller

    def reopen(model=None):
        user.viewer.layers.clear()
        user.wait()
        controller.set_reference(Reference(), is_chosen=False)
        if model:
            controller.set_reference(Reference(lambda _: load_model(model), title=model))
        controller.open_files(files_to_open([str(folder)]))
        user.wait()

    for number in (1, 2):
        pixels = vessels("target", (160, 160), seed=number)[0]
        tifffile.imwrite(folder / f"{number}.tif", coloured(pixels))
    reopen("retina")
    user.session.add(Mark(0, np.array([[0, 0, 5, 5]])))
    panel.improve.threshold.setValue(60)
    user.wait()
    ids = all_of(user.proofreading.objects)[0]
    user.click(np.argwhere(ids == 1)[0], "Right")
    user.wait()
    corrected = all_of(user.proofreading.objects)[0]
    assert corrected.any() and set(ids[corrected != ids]) == {1}
    user.press(panel.save.export, folder / "1-objects.csv")
    user.wait()
    user.press(panel.next)
    user.wait()
    tifffile.imwrite(folder / "0.tif", coloured(pixels.T))
    for model in (None, "retina"):
        reopen(model)
        assert user.session.state.reference.title == "retina" and user.session.threshold == 0.6
    assert [panel.images.itemText(n)[5:] for n in range(panel.images.count())] == [
        "1.tif: 1 mark, 1 correction",
        "2.tif: seen",
        "0.tif: new",
    ]

    user.press(panel.save.run_series, out := tmp_path / "out")
    user.wait()
    assert "3 of 3 images" in user.messages[-1] and not user.questions
    assert np.array_equal(tifffile.imread(out / "1_instances.tif"), corrected)
    assert np.array_equal(tifffile.imread(out / "1_mask.tif"), corrected > 0)
    table = pd.read_csv(out / "objects.csv")
    assert table[table["image"] == 1]["id"].tolist() == np.unique(corrected)[1:].tolist()
    load_model("retina").adapt(folder / "0.tif").save(other := tmp_path / "other.model")
    reopen(str(other))
    assert user.session.state.threshold is None


def test_another_program_s_mask_is_corrected_with_no_model(user, tmp_path):
    ids = np.zeros((60, 80), np.uint8)
    ids[10:30, 10:30], ids[10:30, 30:50], ids[40:50, 60:70] = 1, 8, 20
    tifffile.imwrite(tmp_path / "cells.tif", 200 - 9 * ids)
    tifffile.imwrite(tmp_path / "mask.tif", ids)
    user.viewer.open(tmp_path / "cells.tif", plugin="segtransfer")
    user.wait()
    user.press(user.panel.start.subjects["A mask to correct…"], tmp_path / "mask.tif")
    user.wait()
    colours = user.viewer.layers["objects"].data
    assert colours[20, 29] != colours[20, 30]  # by their numbers alone they would be alike
    user.click((45, 65), "Right")
    user.wait()
    user.press(user.panel.save.export, tmp_path / "a-objects.csv")
    user.wait()
    assert np.array_equal(tifffile.imread(tmp_path / "a-instances.tif"), ids * (ids < 20))


@pytest.mark.parametrize("ending", ["cp_masks", "seg-axonmyelin"])
def test_a_series_of_another_program_s_masks_is_corrected_and_exported(user, tmp_path, ending):
    from segtransfer.plugin.launch import _with_given_masks, files_to_open

    values, are_numbered = np.zeros((60, 80), np.uint8), ending == "cp_masks"
    values[10:30, 10:30], values[10:30, 30:50], values[40:50, 60:70] = 127, 255, 255 - are_numbered
    (folder := tmp_path / "data").mkdir()
    for number in range(3):
        tifffile.imwrite(folder / f"{number}.tif", 200 - values // 2 + number)
        tifffile.imwrite(folder / f"{number}_{ending}.tif", values)
    files = _with_given_masks(files_to_open([str(folder)]), str(folder), None)[0]
    user.panel.controller.open_files(files)
    for _ in range(2):
        user.wait()
        user.click((45, 65), "Right")
        user.wait()
        user.press(user.panel.next)
    user.wait()
    user.press(user.panel.save.run_series, out := tmp_path / "out")
    user.wait()
    assert "3 of 3 images" in user.messages[-1]
    table = pd.read_csv(out / "objects.csv")
    of_image = table.groupby("image")["id" if are_numbered else "class"].agg(list).tolist()
    if are_numbered:
        assert of_image == [[127, 255], [127, 255], [127, 254, 255]]
    else:
        assert [one.count("axon") for one in of_image] == [1, 1, 2]
    assert np.array_equal(tifffile.imread(folder / f"0_{ending}.tif"), values)


def test_a_released_session_shows_its_edits_and_its_windows(user, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "released/948a472", tmp_path / "old")
    user.viewer.open(folder / "series.segtransfer", plugin="segtransfer")
    user.wait()
    saved = json.loads((folder / "expected.json").read_text())["session"]
    number, expected = next((n, one) for n, one in enumerate(saved) if one["edits"])
    user.pick(user.panel.images, user.panel.images.itemText(number))
    user.wait()
    sizes = sorted(row.voxels for row in user.proofreading.objects.listed.values())
    assert sizes == pytest.approx(expected["voxels"], rel=0.005)
    assert len(user.session.state.marks) == len(expected["marks"])
    assert "lack what you drew in 2 windows" in user.panel.notes.toPlainText()
    user.pick(user.panel.correct.windows, user.panel.correct.windows.itemText(1))
    user.wait()
    window = user.session.windows.current
    assert window.classes.any()
    assert np.array_equal(user.proofreading.objects.edited.read(window.region), window.classes)
    user.pick(user.panel.images, user.panel.images.itemText(1 - number))  # it has no saved objects
    user.wait()
    first, second = user.session.windows.windows.values()
    for window in (first, second):
        assert np.array_equal(user.proofreading.objects.edited.read(window.region), window.classes)
