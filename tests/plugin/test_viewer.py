"""The user's path, in a real viewer."""

import json
import shlex
import subprocess
import sys
import threading

import dask.array as da
import numpy as np
import tifffile
from scipy import ndimage

from segtransfer import InputError, load_model, open_image, train
from segtransfer._cache import CACHE, USUAL_BYTES
from segtransfer._wording import Option
from segtransfer.examples import EM_SPACING_NM, vessels
from segtransfer.interactive.marks import Mark, as_table, line_through
from segtransfer.interactive.reference import Reference
from segtransfer.io.annotations.clicks import read_clicks

NM = {"scale": EM_SPACING_NM, "units": ("nm",) * 3}
OWN = "My model…"


def shown(user, name="objects"):
    """Return a layer's values, and the voxels of the image that they lie on."""
    layer, image = user.viewer.layers[name], user.panel.controller.layer
    assert layer.visible
    corner = np.round(image.world_to_data(layer.data_to_world([0] * layer.ndim))).astype(int)
    return layer.data, tuple(map(slice, corner, corner + layer.data.shape[: layer.ndim]))


def drawn(user):
    """Return where the corrections lie in the image."""
    region = tuple(slice(0, n) for n in user.session.image.spatial_shape)
    return np.any([edit.outline.within(region) for edit in user.proofreading.edits], axis=0)


def taught(user):
    return as_table(user.session.state.lessons, strokes=True)


def assert_shows(user, mask):
    values, region = shown(user)
    np.testing.assert_array_equal(values > 0, np.asarray(mask[region]) > 0)


def test_corrections_stay_teach_as_adapt_would_and_one_undo_takes_all_back(started, reference):
    user, image, z = started, started.session.image, started.viewer.dims.current_step[0]
    before = reference.adapt(image).segment(image).compute()
    assert before[z].any()
    assert_shows(user, before)

    pieces = ndimage.label(before[z])[0]
    largest = pieces == np.bincount(pieces.ravel())[1:].argmax() + 1
    user.click(np.argwhere(largest)[largest.sum() // 2], "Right")
    user.key("P")
    user.click(np.unravel_index(ndimage.distance_transform_edt(pieces == 0).argmax(), pieces.shape))
    user.wait()
    corrected = np.where(drawn(user), before == 0, before)
    assert (
        not corrected[z][largest].any()
        and corrected[z][~largest].sum() > pieces.clip(0, 1)[~largest].sum()
    )
    assert_shows(user, corrected)

    user.key("R")
    user.wait()
    clicks = as_table(user.session.state.lessons, strokes=False)
    assert clicks.labels.tolist() == [0] and set(taught(user).labels) == {1}
    standing = user.session.state.scene.clicks
    assert standing and all(corrected[*mark.points[0, 1:]] for mark in standing)
    clicks = as_table(standing + user.session.state.lessons, strokes=False)
    options = {"scribbles": taught(user), "threshold": user.session.threshold}
    learnt = reference.adapt(image, clicks, **options).segment(image).compute()
    assert (learnt != before)[z][~drawn(user)[z]].any()
    assert np.array_equal(user.session.picture.values[0], learnt[z])
    is_drawn = drawn(user)[z]
    assert np.array_equal(shown(user)[0][0][is_drawn] > 0, corrected[z][is_drawn])
    user.viewer.dims.set_current_step(0, 2)
    user.viewer.scene.camera.zoom *= 3
    user.wait()
    assert shown(user)[1][0] == slice(2, 3) and shown(user)[0].size < learnt[2].size
    assert_shows(user, learnt)
    user.pick(user.panel.improve.shown, "The model before I taught it")
    user.wait()
    values, region = shown(user, "prediction")
    assert np.array_equal(values, before[region])

    user.pick(user.panel.improve.shown, "The objects")
    user.viewer.dims.set_current_step(0, z)
    user.key("Z", "Control")
    user.wait()
    assert_shows(user, corrected)
    user.key("Z", "Control")
    user.press(user.panel.undo)
    user.wait()
    assert_shows(user, before)
    assert not user.panel.undo.isEnabled()


def test_a_drag_pans_unless_it_paints_and_the_brush_shows_and_keeps_its_size(started):
    user, camera, image = started, started.viewer.scene.camera, started.panel.controller.layer
    user.press(user.panel.correct.clear)
    user.key("P")
    user.key("BracketLeft")
    user.wait()
    centre = camera.center
    assert (str(image.cursor), image.cursor_size) == ("circle", 70)  # nanometres
    user.drag([(40, 40), (40, 60), (55, 60)])
    user.wait()
    painted = shown(user)[0][0] > 0
    assert painted[:, 50].sum() == painted[50].sum() == 7 and camera.center == centre
    user.key("G")
    for corner in ((80, 80), (80, 120), (120, 120), (120, 80)):
        user.click(corner)
    user.key("Return")
    user.key("E")
    user.click((100, 100))
    user.wait()
    assert 1500 < (shown(user)[0][0, 75:] > 0).sum() < 1681 and not shown(user)[0][0, 100, 100]
    user.key("F")
    user.click((100, 100))
    user.key("Q")
    user.click((130, 20))
    user.wait()
    assert (shown(user)[0][0, 75:] > 0).sum() == 1681 and user.viewer.layers["unsure"].visible
    user.click((130, 20), "Right")
    user.click((40, 50), "Right")
    user.wait()
    assert not user.viewer.layers["unsure"].visible and not shown(user)[0][0, :75].any()
    user.type(user.panel.correct.brush, "7")  # its Enter does not confirm the view
    user.key("P")
    user.click((40, 40))
    user.click((40, 60))
    user.key("D")
    user.drag([(40, 30), (40, 50), (40, 70)])
    user.wait()
    assert shown(user)[0].any() and not shown(user)[0][0, :75].any()
    user.key("Z", "Control")
    user.wait()
    assert shown(user)[0][0, 40, [40, 60]].all() and not user.session.windows.done
    user.key("A")
    user.wait()
    edits = user.proofreading.edits
    user.drag([(80, 80), (80, 90), (80, 100)])
    user.wait()
    assert user.proofreading.edits == edits and camera.center != centre
    assert json.loads((user.session.autosave.folder / "session.json").read_text())["brush"] == 7


def test_fibres_come_from_a_stroke_or_a_trace_and_go_whole(user):
    y, x = np.ogrid[:100, :160]
    radii = np.hypot(y - 50, (x + 3) % 42 - 21)  # from the middles at 18, 60, 102 and 144
    greys = ndimage.gaussian_filter(np.where((radii > 13) & (radii < 20), 30.0, 150.0), 1.5)
    user.viewer.add_image(greys + np.random.default_rng(0).normal(0, 4, greys.shape))
    user.wait()
    user.session.choose(names={1: "myelin", 2: "axon"})

    def classes():
        user.wait()
        return user.proofreading.objects.edited.read(np.s_[0:1, 0:100, 0:160])[0]

    classes()
    user.drag([(50, 18), (50, 60)], modifier="Control")
    assert classes()[50, [18, 35, 60, 77, 102]].tolist() == [2, 1, 2, 1, 0]
    user.key("G")
    angles = np.linspace(0, 2 * np.pi, 13)
    user.drag(np.c_[50 + 20 * np.sin(angles), 102 + 20 * np.cos(angles)])
    traced = classes()
    user.key("BracketLeft")
    assert 0 < (classes() == 2)[:, 85:].sum() < (traced == 2)[:, 85:].sum()
    user.key("T")
    assert classes()[50, 102] == 1 and user.proofreading.count == 2
    user.click((50, 18), "Right")
    assert not classes()[:, :30].any() and classes()[50, 60] == 2


def test_no_key_is_one_of_napari_s_and_no_two_buttons_share_a_label(started):
    from napari.layers import Image
    from napari.utils.action_manager import action_manager
    from napari.utils.shortcuts import default_shortcuts
    from qtpy.QtWidgets import QPushButton

    ours = {str(key) for key in started.panel.controller.layer.keymap} - {"Space"}  # it pans too
    assert len(ours) > 20
    for action, keys in default_shortcuts.items():
        owner = action_manager._actions[action].keymapprovider
        if issubclass(Image, owner) or isinstance(started.viewer, owner):
            assert not ours & set(map(str, keys)), action
    buttons = started.panel.findChildren(QPushButton)
    labels = [one.text() for one in buttons if one.text() not in ("", "Cancel")]
    assert len(set(labels)) == len(labels)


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
        user.key("N" if turn == 3 else "JK"[int(truth[voxel])])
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
    assert len(user.viewer.layers["clicks"].data) == 19


def test_threshold_uncertainty_and_errors(started, reference, target):
    user, check, image = started, started.panel.improve, started.session.image
    model = reference.adapt(image)
    check.threshold.setValue(80)
    user.wait()
    assert_shows(user, mask := model.segment(image, threshold=0.8).compute())
    user.key("U")
    user.wait()
    values, region = shown(user, "uncertainty")
    np.testing.assert_allclose(values, model.segment(image, layer="uncertainty")[region], atol=1e-4)
    assert not user.viewer.layers["objects"].visible

    user.viewer.add_labels(target[1].astype(np.uint8), name="truth", visible=False, **NM)
    user.wait()
    assert "Another layer is selected" in user.panel.correct.hint.text()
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
    user.type(user.panel.start.spacing, "20,8,8nm")
    user.wait()
    image, z = user.session.image, user.viewer.dims.current_step[0]
    user.session.add(Mark(1, np.array([[0, z, 30, 40]])))
    user.session.add(Mark(0, line_through(np.array([[0, z, 100, 40], [0, z, 100, 70]])), True))
    user.panel.improve.threshold.setValue(40)
    user.press(outputs.save_clicks, tmp_path / "clicks")
    user.press(outputs.save_model, tmp_path / "saved.model")  # before the fit has caught up
    user.press(outputs.copy_command, tmp_path / "for cluster.model")
    user.press(outputs.run, tmp_path / "mask.tif")
    user.click((60, 60))  # which does nothing in this step
    user.wait()
    assert not user.proofreading.edits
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

    user.press(user.panel.improve.forget)
    user.press(user.panel.start.subjects[OWN], tmp_path / "saved.model")
    user.wait()
    assert user.viewer.layers["clicks"].data.tolist() == [[z, 30, 40]]  # the model holds it
    assert_shows(user, mask)


def test_the_sample_with_its_labelled_layer_and_an_added_class(user, tmp_path):
    user.viewer.open_sample("segtransfer", "vessels")
    user.wait()
    user.pick(user.panel.start.recipe, "Thin lines")
    user.press(user.panel.start.subjects["My labelled layer"])
    user.wait()
    assert user.panel.controller.layer.name == "new picture"
    found, true = shown(user)[0] > 0, user.viewer.layers["truth"].data[shown(user)[1]] > 0
    assert (found & true).sum() / (found | true).sum() > 0.3
    user.choose(user.panel.correct.classes, "Add a class…", "<b>spot")
    user.key("P")
    user.click((20, 20))
    user.wait()
    user.press(user.panel.save.save_model, tmp_path / "two.model")
    user.wait()
    assert user.panel.correct.label.currentText() == "<b>spot (L)" and shown(user)[0][20, 20] == 2
    assert load_model(tmp_path / "two.model").class_names[1] == "<b>spot"


def test_a_colour_pyramid_with_no_model_and_with_the_built_in_one(user):
    grey, truth = vessels("target")
    colour = np.stack([grey // 4 + 150, grey, grey // 3], axis=-1)
    user.viewer.add_image([colour, colour[::2, ::2]], rgb=True, translate=(500, -40), rotate=20)
    user.wait()
    user.key("N")
    assert "no model to ask yet" in user.messages[-1]
    user.press(user.panel.correct.tools["paint"])
    user.panel.correct.brush.setValue(1)
    user.click(place := np.argwhere(truth)[truth.sum() // 2])
    user.wait()
    user.key("R")
    user.wait()
    assert taught(user).points.tolist() == [[0, 0, *place]]
    model = train(colour, scribbles=taught(user), recipe="ridges")
    assert_shows(user, model.segment(colour).compute() | drawn(user)[0])
    user.press(user.panel.start.subjects["retina"])
    user.wait()
    model = load_model("retina").adapt(colour, scribbles=taught(user))
    assert_shows(user, model.segment(colour).compute() | drawn(user)[0])


def test_a_bare_image_is_outlined_and_its_pixel_size_survives_further_images(user, tmp_path):
    y, x = np.ogrid[:120, :160]
    disc, start = np.hypot(y - 60, x - 60) < 20, user.panel.start
    for name, grey in (("a", 50), ("b", 60)):
        tifffile.imwrite(tmp_path / f"{name}.tif", np.where(disc, grey, 200).astype(np.uint8))
    user.viewer.open(tmp_path / "a.tif", plugin="segtransfer")
    user.wait()
    user.press(start.subjects["Something else"], "6nm")
    user.wait()
    user.go_to(user.panel.correct.done)
    user.click((60, 60))
    user.wait()
    assert ((shown(user)[0] > 0) != disc).sum() < 0.2 * disc.sum()
    assert "region growing" in user.panel.notes.toPlainText()  # as the terminal is told
    assert "warning" in user.panel.status.text() and start.spacing.text() == "6nm"
    user.press(start.add_images, tmp_path / "b.tif")
    user.wait()
    assert [layer.name for layer in user.viewer.layers] == ["a.tif", "objects", "outline"]
    assert user.proofreading.objects.columns[0] == "area_um2" and shown(user)[0].any()
    user.press(user.panel.next)
    user.wait()
    assert user.session.image.name == "b.tif" and user.session.image.spacing_nm["x"] == 6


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
    user.press(user.panel.start.subjects[OWN], reference_file)
    user.wait(lambda: user.session.picture is not None and shown(user)[0].any())
    assert shown(user)[0].size < 1000**2
    first = user.session.picture
    assert not first.is_exact  # it comes before the volume is surveyed
    user.wait(lambda: user.session.picture is not first and not user.proofreading.is_busy)
    assert "Only the framed middle" in user.panel.status.text() and shown(user)[0].size < 1000**2
    user.viewer.scene.camera.zoom = 0.5
    user.viewer.dims.set_current_step(0, 2999)
    user.wait()
    user.key("P")
    user.click((3000, 3010))
    user.wait()
    assert user.proofreading.edits[0].covers(np.array([0, 2999, 3000, 3010]))
    values, region = shown(user)
    assert values[0, 3000 - region[1].start, 3010 - region[2].start]
    assert user.panel.status.text().startswith("Only the objects in view are known.")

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
    user.session.add(Mark(1, np.array([[0, 5, 30, 40]])))
    user.wait()
    first.name, layers["clicks"].name = "renamed", "mine"
    layers.remove("objects")
    user.key("P")
    user.click((70, 80))
    user.session.add(Mark(0, np.array([[0, 5, 50, 60]])))
    user.wait()
    assert user.panel.start.image.currentText() == "renamed" and len(layers["mine"].data) == 2
    expected = shown(user)[0].copy()

    user.viewer.add_image(target[0][:, ::-1], name="other", **NM)
    user.wait()
    user.pick(user.panel.start.image, "other")
    user.wait()
    assert user.session.marks == () and "mine" not in layers
    user.session.add(Mark(1, np.array([[0, 5, 10, 10]])))
    layers.remove("other")  # while its fit is under way
    user.wait()
    assert "Restored your 2 marks and 1 correction" in user.messages[-1]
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
        "image's shape": lambda: user.pick(panel.improve.truth, "small"),
        "model": lambda: user.press(panel.start.subjects[OWN], stack_file),
        "40,5,5nm": lambda: user.type(panel.start.spacing, "thick"),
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
    assert texts == ["Add “Pixel size” or “Minimum size”."]
    assert user.messages == [f"Not kept. {texts[0]}"]
    assert str(inner) == "Add spacing= or min_size=."
    controller.set_reference(Reference(recipe="mitochondria-filters"))
    user.session.add(Mark(1, np.array([[0, 5, 30, 40]])))
    user.wait()
    assert "Set “Pixel size” or the command line's --scale" in user.panel.notes.toPlainText()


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
    user.press(user.panel.start.subjects[OWN], reference_file)
    user.wait()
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

    user = make_user(*open_viewer(str(stack_file), model=str(reference_file)))
    user.wait()
    running, closed, run = threading.Event(), threading.Event(), SegmentJob.run

    def held(job, progress):
        running.set()
        closed.wait(60)
        return run(job, progress)

    monkeypatch.setattr(SegmentJob, "run", held)
    user.press(user.panel.save.run, tmp_path / "mask.tif")
    user.wait(running.is_set)
    user.press(user.panel.correct.tools["paint"])
    user.click((30, 40))
    user.viewer.close()
    closed.set()
    user.wait(lambda: not any(t.name.startswith("segtransfer ") for t in threading.enumerate()))
    assert not (tmp_path / "mask.tif").exists()
    assert "paint,1," in next((tmp_path / "autosave").glob("*/edits.csv")).read_text()
