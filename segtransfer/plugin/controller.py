"""The plugin's state in one viewer: the chosen layers, their session and the tasks under way."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from napari.layers import Layer
from napari.utils.notifications import show_info, show_warning

from segtransfer._cache import CACHE, USUAL_BYTES
from segtransfer._errors import InputError
from segtransfer._types import Progress
from segtransfer._wording import counted
from segtransfer.interactive import found_objects
from segtransfer.interactive.archive import SUFFIX, open_session
from segtransfer.interactive.autosave import Workspace
from segtransfer.interactive.object_table import ListedObjects
from segtransfer.interactive.outlining import Outlining
from segtransfer.interactive.proofreading import Proofreading
from segtransfer.interactive.reference import Reference, file_reference
from segtransfer.interactive.series import add_images, given_mask, open_series
from segtransfer.interactive.session import Session
from segtransfer.interactive.worker import Notes
from segtransfer.io.annotations.mask_values import GivenMask
from segtransfer.io.images.names import is_present
from segtransfer.model.encoder_use import uses_encoder
from segtransfer.plugin.annotator import CLASS_KEYS, Annotator, Mode
from segtransfer.plugin.file_menu import OPEN_PANELS, LayerData, read_layers
from segtransfer.plugin.layer_source import LayerSource, OpenedLayer, full_data, labels_of
from segtransfer.plugin.overlays import free_layers_in_canvas_context
from segtransfer.plugin.placement import Placement
from segtransfer.plugin.tasks import Mailbox, Task, attempt, notify

FIND, LEARN, AUDIT, WINDOW, REVIEW = "find objects", "learn", "audit", "window", "review"
_MODES: dict[str, Mode] = {"Measure": "select", "Audit": "audit", "Save": "look"}
_OWNERS = {"N": "Improve", "W": "Correct"}  # the steps that these keys open
_CARRIED = ("is_live", "is_outlined")  # from one image of a series to the next
_FOUND_UNASKED = {False: 2**25, True: 2**22}  # voxels, by whether the model needs the encoder
_SERIES = "segtransfer series"
_CACHE_BYTES = 3 * 2**29  # the features of a full screen, and of the patches for suggestions
_GEOMETRY = ("data", "scale", "translate", "rotate", "shear", "affine", "units", "axis_labels")


class Controller:
    """Lives on the GUI thread. ``listeners`` are called after each change.

    ``step_keys`` has, by step and key, what a key does that means something else in each step.
    ``warnings`` are all that were logged since the image or the model last changed.
    """

    def __init__(self, viewer: Any) -> None:
        self.viewer, self.mailbox = viewer, Mailbox()
        self.annotator: Annotator | None = None
        self.layer: Any = None
        self.listeners: list[Callable[[], None]] = []
        self.step, self.warnings = "Start", list[str]()
        self._teaching: object = None
        self._is_sought = False
        self._mask: Callable[[], GivenMask] | None = None
        self.step_keys: dict[tuple[str, str], Callable[[], object]] = {}
        self._carried: dict[str, Any] = {}
        self.series: Workspace | None = None
        self.reference, self._is_reference_new = Reference(), False
        self.truth: Any = None
        self._overrides, self._has_typed = ("", ""), False
        self._tasks: dict[str, Task] = {}
        camera, dims, layers = viewer.scene.camera.events, viewer.dims.events, viewer.layers
        self._events = [
            *(camera.center, camera.zoom, dims.point, dims.order, dims.ndisplay),
            *(layers.events.inserted, layers.events.removed, layers.events.renamed),
            *(layers.selection.events.active, viewer.canvas.events.size),
        ]
        for event in self._events:
            event.connect(self.changed)
        OPEN_PANELS.append(self._open_dropped)
        CACHE.resize(max(CACHE.limit, _CACHE_BYTES))
        free_layers_in_canvas_context(viewer)
        if (logger := logging.getLogger("segtransfer")).level == logging.NOTSET:
            logger.setLevel(logging.INFO)  # the panel shows what a fit had to assume
        self._handlers = [
            Notes(self._warn, lambda one: one.levelno >= logging.WARNING),
            Notes(
                lambda text: self.mailbox.post(partial(show_warning, text)),
                lambda one: getattr(one, "at_once", False),  # such as the notice of a download
            ),
        ]
        for handler in self._handlers:
            logger.addHandler(handler)

    @property
    def is_busy(self) -> bool:
        return self._is_working or not self.mailbox.is_empty

    @property
    def _is_working(self) -> bool:
        is_computing = self.annotator is not None and self.annotator.is_busy
        return is_computing or any(task.is_running for task in self._tasks.values())

    def changed(self) -> None:
        """From any thread, or from within an event of napari's: refresh soon."""
        self.mailbox.post(self._refresh)

    def go_to(self, step: str) -> None:
        self.step = step
        if self.annotator is not None:
            self.annotator.set_mode(_MODES.get(step, "correct"))
        self.changed()

    def task(self, name: str) -> Task | None:
        """Return the task of this name if it is still running."""
        task = self._tasks.get(name)
        return task if task and task.is_running else None

    def start(
        self, name: str, work: Callable[[Progress], Any], done: Callable[[Any], None]
    ) -> None:
        """Start a task, in place of an earlier one of the same name."""
        self.cancel(name)
        self._tasks[name] = Task(self.mailbox, work, done, self.changed)
        self.changed()

    def cancel(self, name: str) -> None:
        if task := self.task(name):
            task.cancel()

    def set_image(self, layer: Any, axes: str = "", spacing: str = "") -> None:
        """Annotate another layer, or none. A run that is under way goes on."""
        self._has_typed &= layer is self.layer
        self._leave_image()
        self.layer, self._overrides = layer, (axes, spacing)
        if layer is None or layer.metadata.get(_SERIES) is not self.series:
            self.series = None
        self.changed()
        if layer is None:
            return
        for name in _GEOMETRY:
            getattr(layer.events, name).connect(self._image_changed)
        try:
            source = LayerSource(layer, axes, spacing)
        except InputError as error:
            notify(error)
            return
        series, chosen = self.series, self.reference if self._is_reference_new else None
        failed = self.mailbox.post_error

        def read(progress: Progress) -> tuple[OpenedLayer, Session, Proofreading, bool]:
            opened = source.open()
            session = Session(opened.image, self.changed, failed, series)
            is_origin = False
            if chosen is not None and session.workspace.settings.recipe:
                with suppress(InputError):  # the fit will report it
                    is_origin = session.workspace.has_origin(chosen)
            proofreading = Proofreading(opened.image, self.changed, failed, session.history)
            return opened, session, proofreading, is_origin

        def begin(result: tuple[OpenedLayer, Session, Proofreading, bool]) -> None:
            opened, session, proofreading, is_origin = result
            typed = session.workspace.settings.opening
            again = (str(typed.get("axes", "")).replace("c", ""), str(typed.get("spacing", "")))
            if any(again) and not self._has_typed and again != self._overrides:
                self.set_image(layer, *again)
                return
            placement = Placement(self.viewer, layer, source.axes, source.shape)
            outline = Outlining(proofreading, self.changed, failed)
            self.annotator = Annotator(
                session, proofreading, outline, opened, placement, self.changed, self._press
            )
            if is_origin and self.reference is chosen:  # the same command goes on with the work
                self._is_reference_new = False
            self._resume(self.annotator, source.name)
            self.set_truth(self.truth)

        self.start("image", read, begin)

    def override(self, axes: str, spacing: str) -> None:
        """Read the image with the axes and the voxel size that the user typed."""
        self._has_typed = True
        self.set_image(self.layer, axes, spacing)

    def set_reference(self, reference: Reference, *, is_chosen: bool = True) -> None:
        """One that the user has not chosen gives way to the one that the image was left with."""
        self.reference, self._is_reference_new = reference, is_chosen and self.annotator is None
        if self.annotator is not None:
            self.annotator.session.start_from(reference)
            self.annotator.is_changing |= is_chosen
            if is_chosen and self.series is not None:
                self.series.update(masks=None, classes=None)
        self.changed()

    def open_files(self, paths: Sequence[str]) -> None:
        """Open an image, a series of images, a session or a model."""
        if len(paths) == 1 and paths[0].lower().endswith(".model"):
            self.set_reference(file_reference(paths[0]))
            return
        opening: dict[str, Any] = {}
        if len(paths) == 1 and paths[0].lower().endswith(SUFFIX):
            self._leave_image()
            paths, opening = open_session(Path(paths[0]))
            self._is_reference_new = False
        self.series = open_series(paths) if len(paths) > 1 else None
        if self.series is not None:
            self.turn(0)
        else:
            self._add_layers(read_layers(paths[0], as_labels=False), opening)

    def add_images(self, paths: Sequence[str]) -> None:
        """Add images to the series. An image that was open alone starts one with them."""
        if self.series is not None:
            add_images(self.series, paths)
            self.changed()
        elif (annotator := self.annotator) and (path := annotator.opened.path) and paths:
            self._start_series(annotator, list(dict.fromkeys([path, *paths])))
        elif paths:
            self.open_files(paths)

    def turn(self, by: int) -> None:
        """Show another image of the series in place of this one, passing over missing files."""
        if (series := self.series) is None:
            return
        count, start = len(series.series), series.settings.current + by
        places = ((start + (-n if by < 0 else n)) % count for n in range(count))
        number = next((at for at in places if is_present(series.series[at])), start % count)
        if (annotator := self.annotator) is not None:
            self._carried = {name: getattr(annotator, name) for name in _CARRIED}
            if annotator.session.has_model and annotator.has_lessons:
                annotator.update_rest()
        layers = read_layers(series.series[number], as_labels=False)
        self._leave_image()
        series.update(current=number)
        self._add_layers(layers, series.settings.opening)

    def find_objects(self, split: bool | None) -> None:
        """Segment the whole image with the model as it is now."""
        if (annotator := self.annotator) is not None:
            model = partial(annotator.session.model_for, annotator.session.state)
            find = annotator.proofreading.find
            self._seek(annotator, lambda progress: find(progress, model(progress), split))

    def take_mask(self, read: Callable[[], GivenMask]) -> None:
        """Correct another program's objects, on the image that is open or being opened."""
        self._mask = read
        if (annotator := self.annotator) is not None:
            self._mask, take = None, annotator.proofreading.take_mask
            self._seek(annotator, lambda progress: take(read(), progress))
            self.go_to("Correct")

    def _seek(self, annotator: Annotator, work: Callable[[Progress], ListedObjects]) -> None:
        def done(found: ListedObjects) -> None:
            annotator.is_changing, session = False, annotator.session
            annotator.proofreading.use(found)
            if found.model is None and len(names := found.edited.class_names) > 1:
                session.choose(names=dict(enumerate(names, 1)) | session.state.names)

        self._is_sought = True
        self.start(FIND, work, done)

    def _follow_model(self, annotator: Annotator) -> None:
        """Let go of the objects of an earlier model, and find those of a small image unasked."""
        session, proofreading = annotator.session, annotator.proofreading
        if (teaching := _teaching(session)) != self._teaching:
            self._teaching, self.warnings = teaching, []
            if proofreading.mask is None:
                self.cancel(FIND)
                annotator.is_changing = True
        if annotator.is_changing:
            has_picture = session.state.view is not None and session.picture is not None
            is_looking = session.state.view is None and annotator.placement.visible() is not None
            if has_picture or not (is_looking or session.is_busy):
                annotator.is_changing = self._is_sought = False
                proofreading.use(None)
        is_waiting = session.is_busy or session.suggestions.is_on or self.task(FIND)
        if proofreading.found is not None or self._is_sought or is_waiting:
            return
        if session.has_nothing_to_fit:
            proofreading.use(found_objects.blank(session.image))
        elif (model := session.model) is not None and session.picture is not None:
            voxels = session.image.frames * math.prod(session.image.spatial_shape)
            if voxels <= _FOUND_UNASKED[uses_encoder(model)]:
                self.find_objects(proofreading.split)

    def _start_series(self, annotator: Annotator, paths: Sequence[str]) -> None:
        """The image that was open alone brings along what was typed and chosen for it."""
        layer, own = self.layer, annotator.session.workspace.settings
        if len(paths) > 1:
            self.series = series = open_series(paths)
            if series.settings.recipe is None:
                marked = {annotator.session.image.fingerprint(): series.series.index(paths[0])}
                series.update(opening=own.opening, names=own.names, marked=marked)
                series.update(threshold=own.threshold, dropped=own.dropped, round=own.round)
            layer.metadata[_SERIES] = series  # so that the series' own layer takes its place
            self.turn(0)

    def _warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            self.changed()

    def _add_layers(self, read: list[LayerData], opening: dict[str, Any]) -> None:
        layers = [Layer.create(*data) for data in read]
        self._leave_image()
        for old in [one for one in self.viewer.layers if _SERIES in one.metadata]:
            self.viewer.layers.remove(old)
        for layer in layers:
            layer.metadata.update({_SERIES: self.series} if self.series else {})
            self.viewer.add_layer(layer)
        self.viewer.fit_to_view()
        self._has_typed = False
        self.set_image(layers[min(int(opening.get("channel", -1)), len(layers) - 1)])

    def _open_dropped(self, path: str) -> None:
        self.mailbox.post(partial(attempt, partial(self.open_files, [path])))

    def _resume(self, annotator: Annotator, name: str) -> None:
        session, saved = annotator.session, annotator.session.workspace.settings
        restored = [counted(len(session.state.marks), "mark")] if session.state.marks else []
        if saved.recipe is None:
            session.choose(reference=self.reference)
        elif self._is_reference_new:
            session.start_from(self.reference)
            annotator.proofreading.use(None)
        elif self.reference.stored and self.reference.stored == session.state.reference.stored:
            session.choose(reference=self.reference)  # it is loaded already
        elif not session.state.reference.is_recipe:
            restored.append(f"model ({session.state.reference.title})")
        self.reference, self._is_reference_new = session.state.reference, False
        if self._has_typed or "channel" in annotator.opened.options:
            attempt(lambda: session.workspace.update(opening=annotator.opened.options))
        if annotator.proofreading.edits:
            restored.append(counted(annotator.proofreading.count, "correction"))
        if annotator.windows.windows:
            restored.append(counted(len(annotator.windows.windows), "window"))
        for choice, value in self._carried.items():
            setattr(annotator, choice, value)
        self._carried = {}
        if self.series is not None and saved.min_size not in ("", annotator.proofreading.min_size):
            attempt(partial(annotator.proofreading.set_min_size, saved.min_size))
        self._teaching, self._is_sought, self.warnings = _teaching(session), False, []
        series, proofreading = self.series, annotator.proofreading
        has_own_objects = proofreading.was_found and proofreading.mask is None
        self._show_earlier_windows(annotator)
        if self._mask is not None:
            self.take_mask(self._mask)
        elif series and series.settings.masks and not has_own_objects:
            self.take_mask(partial(given_mask, series, series.series[series.settings.current]))
        elif annotator.proofreading.was_found:
            self._seek(annotator, annotator.proofreading.find)
        if self.step == "Start" and (annotator.proofreading.edits or not self.reference.is_recipe):
            self.go_to("Correct")
        if restored and self.series is None:
            show_info(f"Restored your {' and '.join(restored)} on {name}.")

    def _show_earlier_windows(self, annotator: Annotator) -> None:
        """Objects that were saved with an earlier release do not change unasked."""
        earlier = [one for one in annotator.windows.windows.values() if not one.is_in_edits]
        if not annotator.proofreading.was_found:
            for window in earlier:
                annotator.corrector.lay_in(window)
        elif earlier:
            self._warn(
                f"The saved objects lack what you drew in {counted(len(earlier), 'window')}. Pick "
                "one from the list in step 2 to lay it over them."
            )

    def set_truth(self, layer: Any) -> None:
        self.truth = layer
        self.cancel("truth")
        if self.annotator is None:
            return
        session = self.annotator.session
        show = session.state.show
        session.choose(truth=None, show="prediction" if show == "errors" and not layer else show)
        if layer is None:
            return
        data, axes = full_data(layer), self.annotator.placement.axes
        self.start(
            "truth",
            lambda _: labels_of(data, axes, session.image),
            lambda labels: session.choose(truth=labels),
        )

    def stop(self) -> None:
        """Stop all work without waiting for it. Clicks are on disk, and a run can be resumed."""
        self.mailbox.is_closed = True
        self.listeners.clear()
        for handler in self._handlers:
            logging.getLogger("segtransfer").removeHandler(handler)
        if self._open_dropped in OPEN_PANELS:
            OPEN_PANELS.remove(self._open_dropped)
            if not OPEN_PANELS:
                CACHE.resize(USUAL_BYTES)
        if self.annotator is not None:
            self.annotator.stop_work()

    def close(self) -> None:
        """Stop, and leave a viewer that stays open as it was found."""
        self.stop()
        for event in self._events:
            event.disconnect(self.changed)
        self._leave_image()

    def _leave_image(self) -> None:
        for name in ("image", "truth", "marks", FIND, LEARN, AUDIT, WINDOW, REVIEW):
            self.cancel(name)
        if self.layer is not None:
            for name in _GEOMETRY:
                getattr(self.layer.events, name).disconnect(self._image_changed)
        annotator, self.annotator, self.layer = self.annotator, None, None
        if annotator is not None:
            annotator.close()

    def _image_changed(self) -> None:
        self.mailbox.post(self._reopen)

    def _reopen(self) -> None:
        self.set_image(self.layer, *self._overrides)

    def _press(self, key: str) -> None:
        if self.step not in _MODES and key in _OWNERS:
            self.go_to(_OWNERS[key])
        if action := self.step_keys.get((self.step, key)):
            action()
        elif self.annotator is not None and key in CLASS_KEYS:
            self.annotator.pick_class(CLASS_KEYS.index(key))
        self.changed()

    def _note_status(self, series: Workspace, annotator: Annotator) -> None:
        counts = {
            "mark": len(annotator.session.state.marks),
            "window": len(annotator.windows.done),
            "correction": annotator.proofreading.count,
        }
        work = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
        saved, fingerprint = series.settings, annotator.session.image.fingerprint()
        if saved.status.get(saved.current) != (work or "seen"):
            marked = saved.marked | ({fingerprint: saved.current} if work else {})
            with suppress(InputError):  # the session reports that nothing can be saved
                series.update(status=saved.status | {saved.current: work or "seen"}, marked=marked)

    def _refresh(self) -> None:
        if self.layer is not None and self.layer not in self.viewer.layers:
            self._leave_image()
        if self.annotator is not None:
            self.annotator.set_mode(_MODES.get(self.step, "correct"))
            self._follow_model(self.annotator)
            self.reference = self.annotator.session.state.reference
            self.annotator.refresh()
            session = self.annotator.session
            is_idle = not self._is_working
            if is_idle and self.step == "Correct":
                self.annotator.prepare_outlines()
            session.encoding.follow(session.model, session.state.view if is_idle else None)
            if self.series is not None:
                self._note_status(self.series, self.annotator)
        for listener in self.listeners:
            listener()


def _teaching(session: Session) -> tuple[object, ...]:
    return (*session.state.teaching, session.state.threshold)
