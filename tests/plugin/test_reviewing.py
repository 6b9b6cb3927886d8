"""Reviewing many objects, keeping a series as a project, and the results as napari's own layers."""

import numpy as np
import pandas as pd
import pytest
import tifffile

from segtransfer import load_model
from segtransfer.examples import vessels


def found(user):
    user.press(user.panel.objects.search.start)
    user.wait()
    return user.panel.controller.annotator.proofreading


def coloured(grey):
    return np.dstack([grey // 4 + 150, grey, grey // 3])


def all_of(objects):
    return objects.read(tuple(slice(0, n) for n in objects.edited.spatial_shape), 0)


def test_rows_are_filtered_deleted_together_and_reviewed_by_key(started, tmp_path):
    user, step, table = started, started.panel.objects, started.panel.objects.table
    user.panel.click.threshold.setValue(20)  # which leaves specks
    proofreading = found(user)
    user.key("P")
    for x in (5, 15, 25):
        user.click((5, x))
    user.wait()
    before = all_of(proofreading.objects)
    sizes = np.bincount(before.ravel())[1:]
    limit = 100
    user.type(table.limit, f"{1000 * limit} nm3")
    user.wait()
    small = np.flatnonzero(sizes < limit) + 1
    assert [row.number for row in table.model.rows] == small.tolist()
    assert table.histogram.counts.sum(axis=1).tolist() == [len(sizes), len(small)]
    user.press(step.delete)
    user.type(table.limit, " ")
    user.wait()
    assert np.array_equal(all_of(proofreading.objects), before * ~np.isin(before, small))
    assert len(small) > 3 and len(proofreading.edits) == 4
    assert table.model.rowCount() == len(sizes) - len(small) > 1

    corrector, visited = user.panel.controller.annotator.corrector, []
    for key in "NKX":
        user.key(key)
        user.wait()
        visited.append(corrector.selected)
    listed = proofreading.objects.listed
    assert proofreading.kept == {visited[0]} and visited[0] in listed and visited[1] not in listed

    user.viewer.reset_view()
    user.click(np.argwhere(before[user.viewer.dims.current_step[0]] == 0)[3000])
    user.wait()
    user.press(user.panel.save.export, tmp_path / "a-objects.csv")
    user.wait()
    exported, objects = pd.read_csv(tmp_path / "a-objects.csv"), proofreading.objects
    assert not user.questions and len(objects.columns) > 8
    for column in set(objects.columns) - {"mean_score"}:
        cells = [objects.value(objects.listed[0, n], column) for n in exported["id"]]
        assert cells == pytest.approx(exported[column].astype(float).tolist(), nan_ok=True), column


def test_the_whole_result_is_a_layer_and_outdated_objects_say_so(started, tmp_path):
    user, save = started, started.panel.save
    user.viewer.layers["prediction"].save(str(tmp_path / "p.tif"))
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

    user.panel.click.threshold.setValue(70)
    user.wait()
    assert "outdated" in user.panel.status.text()
    user.press(save.export, tmp_path / "a-objects.csv")
    user.wait()
    assert "model has changed" in user.questions[0] and not list(tmp_path.glob("a-*"))
    found(user)
    assert user.panel.status.text() == "Up to date."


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
    user.key("1")
    user.click((5, 5))
    panel.click.threshold.setValue(60)
    ids = all_of(found(user).objects)[0]
    user.key("D")
    user.click(np.argwhere(ids == 1)[0])
    user.wait()
    user.press(panel.save.export, folder / "1-objects.csv")
    user.wait()
    user.press(panel.next)
    user.wait()
    assert controller.annotator.label == 0
    tifffile.imwrite(folder / "0.tif", coloured(pixels.T))
    for model in (None, "retina"):
        reopen(model)
        assert user.session.state.reference.title == "retina" and user.session.threshold == 0.6
    assert [panel.images.itemText(n)[5:] for n in range(panel.images.count())] == [
        "1.tif: 1 mark, 1 edit",
        "2.tif: seen",
        "0.tif: new",
    ]

    user.press(panel.save.run_series, out := tmp_path / "out")
    user.wait()
    assert "3 of 3 images" in user.messages[-1] and not user.questions
    assert np.array_equal(tifffile.imread(out / "1_instances.tif"), ids * (ids != 1))
    assert np.array_equal(tifffile.imread(out / "1_mask.tif"), ids > 1)
    table = pd.read_csv(out / "objects.csv")
    assert table[table["image"] == 1]["id"].tolist() == list(range(2, ids.max() + 1))
    load_model("retina").adapt(folder / "0.tif").save(other := tmp_path / "other.model")
    reopen(str(other))
    assert user.session.state.threshold is None
