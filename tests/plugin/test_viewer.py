"""The user's path, in a real viewer."""

import shlex
import subprocess
import sys
import threading

import dask.array as da
import numpy as np

from segtransfer import InputError, load_model, open_image, train
from segtransfer._cache import CACHE, USUAL_BYTES
from segtransfer._wording import Option
from segtransfer.examples import EM_SPACING_NM, vessels
from segtransfer.io.annotations.clicks import read_clicks

NM = {"scale": EM_SPACING_NM, "units": ("nm",) * 3}


def shown(user, name="prediction"):
    """Return a layer's values, and the voxels of the image that they lie on."""
    layer, image = user.viewer.layers[name], user.panel.controller.layer
    assert layer.visible
    corner = np.round(image.world_to_data(layer.data_to_world([0] * layer.ndim))).astype(int)
    return layer.data, tuple(map(slice, corner, corner + layer.data.shape[: layer.ndim]))


def assert_shows(user, mask):
    values, region = shown(user)
    np.testing.assert_array_equal(values, np.asarray(mask[region]))


def test_clicks_update_the_preview_as_adapt_would_and_undo_restores_it(started, reference, target):
    user, image, z = started, started.session.image, started.viewer.dims.current_step[0]
    before = reference.adapt(image).segment(image).compute()
    assert before[z].any()
    assert_shows(user, before)

    found, empty = np.argwhere(before[z]), np.argwhere(before[z] == 0)
    rows = [(z, *found[len(found) // 2], 0), (z, *empty[len(empty) // 3], 1)]
    for *_, y, x, label in rows:
        user.key(str(label + 1))
        user.click((y, x))
        user.wait()
    after = reference.adapt(image, rows).segment(image).compute()
    assert (after[z] != before[z]).any()
    assert_shows(user, after)
    np.testing.assert_array_equal(user.viewer.layers["clicks"].data, np.array(rows)[:, :3])
    assert all("1 click" in button.text() for button in user.panel.click.classes)
    assert "0 of 2 clicks" in user.panel.click.scores.text()

    user.key("B")
    user.wait()
    assert_shows(user, before)
    user.key("B")
    user.viewer.dims.set_current_step(0, 2)
    user.viewer.scene.camera.zoom *= 3
    user.wait()
    assert shown(user)[1][0] == slice(2, 3) and shown(user)[0].size < after[2].size
    assert_shows(user, after)

    user.key("Z", "Control")
    user.press(user.panel.click.undo)
    user.wait()
    assert_shows(user, before)
    assert len(user.viewer.layers["clicks"].data) == 0


def test_a_drag_pans_a_shift_drag_scribbles_and_a_right_click_removes(started):
    user, camera = started, started.viewer.scene.camera
    centre = camera.center
    user.scribble((40, 40), (40, 60), (55, 60))
    user.wait()
    (stroke,) = user.session.marks
    assert stroke.is_stroke and len(stroke.points) == 36 and camera.center == centre
    assert user.session.model_for(user.session.state).describe()["domains"][0]["scribbled"] > 1
    user.drag([(80, 80), (80, 90), (80, 100)])
    user.wait()
    assert user.session.marks == (stroke,) and camera.center != centre
    user.click((90, 90), "Right")
    assert user.session.marks == (stroke,)
    user.click((40, 50), "Right")
    assert user.session.marks == ()


def test_next_point_flies_and_one_key_answers_or_skips(started, target):
    user, suggestions, truth = started, started.session.suggestions, target[1]
    user.key("N")
    asked = []
    for turn in range(21):
        user.wait(lambda: suggestions.point is not None and user.panel.controller.mailbox.is_empty)
        asked.append(voxel := tuple(suggestions.point[1:]))
        assert user.viewer.dims.current_step[0] == voxel[0]
        np.testing.assert_allclose(user.viewer.scene.camera.center[1:], np.multiply(voxel[1:], 10))
        assert tuple(user.viewer.layers["next point"].data[0]) == voxel
        user.key("N" if turn == 3 else str(1 + int(truth[voxel])))
    assert len(set(asked)) == 21
    del asked[3]
    assert [(tuple(m.points[0, 1:]), m.label) for m in user.session.marks] == [
        (voxel, truth[voxel]) for voxel in asked
    ]
    user.key("Z", "Control")
    assert tuple(suggestions.point[1:]) == asked[-1]
    user.key("Escape")
    user.wait()
    assert len(user.viewer.layers["next point"].data) == 0
    assert len(user.session.predicted_clicks) == 19


def test_threshold_uncertainty_and_errors(started, reference, target):
    user, check, image = started, started.panel.click, started.session.image
    model = reference.adapt(image)
    check.threshold.setValue(80)
    user.wait()
    assert_shows(user, mask := model.segment(image, threshold=0.8).compute())
    user.key("U")
    user.wait()
    values, region = shown(user, "uncertainty")
    np.testing.assert_allclose(values, model.segment(image, layer="uncertainty")[region], atol=1e-4)
    assert not user.viewer.layers["prediction"].visible

    user.viewer.add_labels(target[1].astype(np.uint8), name="truth", visible=False, **NM)
    user.wait()
    assert "Another layer is selected" in user.panel.click.hint.text()
    user.pick(check.truth, "truth")
    user.wait()
    user.pick(check.shown, "Errors against the truth")
    user.wait()
    colours, region = shown(user, "errors")
    found, true = mask[region] > 0, target[1][region] > 0
    expected = np.stack([found & true, found & ~true, ~found & true, found | true], axis=-1)
    np.testing.assert_array_equal(colours, 255 * expected)
    assert f"{(found & true).sum() / (found | true).sum():.2f}" in check.scores.text()
    user.viewer.layers.remove("truth")
    user.wait()
    assert_shows(user, mask)
    user.press(check.automatic)
    user.wait()
    assert_shows(user, model.segment(image))


def test_saved_files_the_run_and_the_copied_command_all_give_the_previewed_mask(started, tmp_path):
    from qtpy.QtWidgets import QApplication

    user, outputs = started, started.panel.save
    user.type(user.panel.image.spacing, "20,8,8nm")
    user.wait()
    image, z = user.session.image, user.viewer.dims.current_step[0]
    user.click((30, 40))
    user.key("1")
    user.scribble((100, 40), (100, 70))
    user.panel.click.threshold.setValue(40)
    user.press(outputs.save_clicks, tmp_path / "clicks")
    user.press(outputs.save_model, tmp_path / "saved.model")  # before the fit has caught up
    user.press(outputs.copy_command, tmp_path / "for cluster.model")
    user.press(outputs.run, tmp_path / "mask.tif")
    user.click((60, 60))  # which does nothing in this step
    user.wait()
    assert read_clicks(tmp_path / "clicks.csv", image).points.tolist() == [[0, z, 30, 40]]
    assert len(read_clicks(tmp_path / "clicks-scribbles.csv", image)) == 31
    mask = np.asarray(open_image(tmp_path / "mask.tif"))
    assert_shows(user, mask)
    np.testing.assert_array_equal(user.viewer.layers["mask.tif"].data, mask)
    np.testing.assert_array_equal(load_model(tmp_path / "saved.model").segment(image), mask)

    words = shlex.split(QApplication.clipboard().text(), posix=sys.platform != "win32")
    assert words[:2] == ["segtransfer", "segment"] and words[-2:] == ["--spacing", "20,8,8nm"]
    program = [sys.executable, "-c", "from segtransfer.cli import main; main()"]
    subprocess.run(program + [word.strip('"') for word in words[1:]], check=True)
    np.testing.assert_array_equal(open_image(tmp_path / "for cluster-mask.ome.zarr"), mask)

    user.press(user.panel.click.clear)
    user.pick(user.panel.image.reference, "Model file…", tmp_path / "saved.model")
    user.wait()
    assert user.viewer.layers["clicks"].data.tolist() == [[z, 30, 40]]  # the model holds it
    assert_shows(user, mask)


def test_the_sample_with_its_labelled_layer_and_an_added_class(user, tmp_path):
    user.viewer.open_sample("segtransfer", "vessels")
    user.wait()
    user.pick(user.panel.image.recipe, "ridges")
    user.pick(user.panel.image.reference, "Labelled layer")
    user.wait()
    assert user.panel.controller.layer.name == "new picture"
    found, true = shown(user)[0] > 0, user.viewer.layers["truth"].data[shown(user)[1]] > 0
    assert (found & true).sum() / (found | true).sum() > 0.3
    user.press(user.panel.click.add_class, "<b>spot")
    user.key("3")
    user.click((20, 20))
    user.press(user.panel.save.save_model, tmp_path / "two.model")
    user.wait()
    assert "<b>spot:  1 click" in user.panel.click.classes[2].text()
    assert load_model(tmp_path / "two.model").class_names[1] == "<b>spot"


def test_a_colour_pyramid_with_no_reference_and_with_the_built_in_one(user):
    grey, truth = vessels("target")
    colour = np.stack([grey // 4 + 150, grey, grey // 3], axis=-1)
    user.viewer.add_image([colour, colour[::2, ::2]], rgb=True, translate=(500, -40), rotate=20)
    user.wait()
    user.key("N")
    assert "Pick a reference" in user.messages[-1]
    user.click(place := np.argwhere(truth)[truth.sum() // 2])
    user.wait()
    assert user.session.marks[0].points.tolist() == [[0, 0, *place]]
    assert_shows(user, train(colour, clicks=[(*place, 1)], recipe="ridges").segment(colour))
    user.pick(user.panel.image.reference, "Built in: retina")
    user.wait()
    assert_shows(user, load_model("retina").adapt(colour, [(*place, 1)]).segment(colour))


def test_a_huge_lazy_volume_is_previewed_in_part_and_a_run_can_be_cancelled(
    user, target, reference_file, tmp_path
):
    class Endless:
        shape, dtype, ndim = (3000, 6000, 6000), target[0].dtype, 3

        def __getitem__(self, key):
            axes = zip(self.shape, key, target[0].shape, strict=True)
            along = [np.arange(length)[part] % period for length, part, period in axes]
            z, y, x = map(np.atleast_1d, along)
            values = target[0].take(x, axis=2).take(y, axis=1).take(z, axis=0)
            return values.reshape([len(at) for at in along if at.ndim])

    volume = da.from_array(Endless(), chunks=(32, 1024, 1024), name=False, meta=target[0][:0])
    levels = [volume, volume[:, ::8, ::8]]
    user.viewer.add_image(levels, contrast_limits=(0, 255), **NM)
    user.wait()
    user.pick(user.panel.image.reference, "Model file…", reference_file)
    user.wait(lambda: "prediction" in user.viewer.layers)
    assert shown(user)[0].size < 1000**2
    assert user.session.picture.values.any()  # a first look, before the volume is surveyed
    user.wait(lambda: "Only the outlined middle" in user.panel.status.text())
    assert shown(user)[0].size < 1000**2
    user.viewer.scene.camera.zoom = 0.5
    user.viewer.dims.set_current_step(0, 2999)
    user.wait()
    user.click((3000, 3010))
    user.wait()
    assert user.session.marks[0].points.tolist() == [[0, 2999, 3000, 3010]]
    assert user.panel.status.text() == "Up to date."

    outputs = user.panel.save
    user.press(outputs.run, tmp_path / "huge.zarr")
    user.wait(lambda: outputs.cancel.isVisible() and "Starting" not in outputs.progress.format())
    user.press(outputs.cancel)
    user.wait()
    assert outputs.run.isVisible() and not (tmp_path / "huge.zarr").exists()


def test_a_movie_and_a_side_view(started, target, reference):
    user = started
    movie = np.stack([target[0][:, ::-1], target[0]])
    user.viewer.layers.clear()
    user.viewer.add_image(movie, scale=(1, *EM_SPACING_NM), units=("s", "nm", "nm", "nm"))
    user.viewer.dims.set_current_step(0, 1)
    user.viewer.dims.order = (0, 2, 1, 3)
    user.wait()
    image = user.session.image
    assert shown(user)[0].shape == (1, 12, 1, 192) and shown(user)[1][0] == slice(1, 2)
    assert_shows(user, reference.adapt(image).segment(image))
    user.viewer.dims.order = (0, 1, 2, 3)
    user.viewer.dims.ndisplay = 3
    user.wait()
    assert "2D view" in user.panel.status.text()
    user.viewer.dims.ndisplay = 2


def test_layers_may_be_renamed_removed_and_switched_and_marks_come_back(started, target):
    user, layers = started, started.viewer.layers
    first = user.panel.controller.layer
    user.click((30, 40))
    user.wait()
    first.name, layers["clicks"].name = "renamed", "mine"
    layers.remove("prediction")
    user.scribble((50, 60), (50, 80))
    user.click((70, 80))
    user.wait()
    assert user.panel.image.image.currentText() == "renamed" and len(layers["mine"].data) == 2
    expected = shown(user)[0].copy()

    user.viewer.add_image(target[0][:, ::-1], name="other", **NM)
    user.wait()
    user.pick(user.panel.image.image, "other")
    user.wait()
    assert user.session.marks == () and "mine" not in layers
    user.click((10, 10))
    layers.remove("other")  # while its fit is under way
    user.wait()
    assert "Restored your 3 marks" in user.messages[-1]
    np.testing.assert_array_equal(shown(user)[0], expected)
    layers.clear()
    user.wait()
    assert len(layers) == 0 and "Open an image" in user.panel.status.text()


def test_mistakes_become_one_notification_each(started, stack_file, tmp_path):
    user, panel = started, started.panel
    original = stack_file.read_bytes()
    (tmp_path / "outside.csv").write_text("z,y,x,label\n0,9999,0,1\n")
    user.viewer.add_labels(np.ones((3, 5, 5), np.uint8), name="small", **NM)
    user.wait()
    mistakes = {
        "outside": lambda: user.press(panel.save.load_clicks, tmp_path / "outside.csv"),
        "input": lambda: user.press(panel.save.run, stack_file),
        "image's shape": lambda: user.pick(panel.click.truth, "small"),
        "model": lambda: user.pick(panel.image.reference, "Model file…", stack_file),
        "40,5,5nm": lambda: user.type(panel.image.spacing, "thick"),
    }
    for words, mistake in mistakes.items():
        count = len(user.messages)
        mistake()
        user.wait()
        user.viewer.scene.camera.zoom *= 1.1
        user.wait()
        (message,) = user.messages[count:]
        assert words in message
    assert stack_file.read_bytes() == original


def test_errors_and_notes_name_options_as_the_panel_does(user, target):
    controller, texts = user.panel.controller, []
    inner = InputError("Add %s or %s.", Option("spacing"), Option("min_size"))
    controller.mailbox.post_error(InputError("Not kept. %s", inner))
    controller.start("flattened as in a batch", lambda _: str(inner), texts.append)
    user.viewer.add_image(target[0])
    user.wait()
    assert texts == ["Add “Voxel size” or “Minimum size”."]
    assert user.messages == [f"Not kept. {texts[0]}"]
    assert str(inner) == "Add spacing= or min_size=."
    user.click((30, 40))
    user.wait()
    assert "Set “Voxel size” or the command line's --scale" in user.panel.image.notes.text()


def test_the_last_panel_to_close_gives_the_cache_back(shared_viewer):
    from segtransfer.plugin.controller import Controller

    first, second = Controller(shared_viewer), Controller(shared_viewer)
    first.close()
    assert CACHE.limit > USUAL_BYTES
    with CACHE.limited_to(2**20):  # a run that outlasts its panel
        second.close()
    assert CACHE.limit == USUAL_BYTES


def test_nothing_is_read_on_the_gui_thread(user, target, reference_file, monkeypatch):
    from segtransfer.io.images.image import Image

    readers, read = set(), Image.read_stored

    def recorded(*arguments):
        readers.add(threading.current_thread())
        return read(*arguments)

    monkeypatch.setattr(Image, "read_stored", recorded)
    user.viewer.add_image(target[0], **NM)
    user.wait()
    user.pick(user.panel.image.reference, "Model file…", reference_file)
    user.click((5, 5))
    user.key("N")
    user.wait()
    assert readers and threading.main_thread() not in readers
    user.press(user.panel.save.copy_command)
    assert "only in memory" in user.messages[-1]


def test_closing_the_window_stops_a_run(
    make_user, stack_file, reference_file, tmp_path, monkeypatch
):
    from segtransfer.model.segment_job import SegmentJob
    from segtransfer.plugin.launch import open_viewer

    user = make_user(*open_viewer(str(stack_file)))
    user.wait()
    user.pick(user.panel.image.reference, "Model file…", reference_file)
    user.wait()
    running, closed, run = threading.Event(), threading.Event(), SegmentJob.run

    def held(job, progress):
        running.set()
        closed.wait(60)
        return run(job, progress)

    monkeypatch.setattr(SegmentJob, "run", held)
    user.press(user.panel.save.run, tmp_path / "mask.tif")
    user.wait(running.is_set)
    user.go_to(user.panel.click.undo)
    user.click((30, 40))
    user.viewer.close()
    closed.set()
    user.wait(lambda: not any(t.name.startswith("segtransfer ") for t in threading.enumerate()))
    assert not (tmp_path / "mask.tif").exists()
    assert ",30,40,1" in next((tmp_path / "autosave").glob("*/clicks.csv")).read_text()
