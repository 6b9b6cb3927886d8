"""The plugin's state in one viewer: the chosen layers, their session and the tasks under way."""

import logging
from collections.abc import Callable
from typing import Any

from napari.utils.notifications import show_info

from segtransfer._cache import CACHE
from segtransfer._errors import InputError
from segtransfer._types import Progress
from segtransfer.interactive.reference import Reference
from segtransfer.interactive.session import Session
from segtransfer.io.annotations.labels import open_labels
from segtransfer.plugin.annotator import Annotator
from segtransfer.plugin.background import Mailbox, Task, notify
from segtransfer.plugin.gl_context import free_layers_in_canvas_context
from segtransfer.plugin.layer_source import LayerSource, Opened
from segtransfer.plugin.placement import Placement

_CACHE_BYTES = 3 * 2**29  # the features of a full screen, and of the patches for suggestions
_GEOMETRY = ("data", "scale", "translate", "rotate", "shear", "affine", "units", "axis_labels")


class Controller:
    """Lives on the GUI thread. ``listeners`` are called after each change."""

    def __init__(self, viewer: Any) -> None:
        self.viewer, self.mailbox = viewer, Mailbox()
        self.annotator: Annotator | None = None
        self.layer: Any = None
        self.listeners: list[Callable[[], None]] = []
        self._reference = Reference()
        self._truth: Any = None
        self._overrides = ("", "")
        self._tasks: dict[str, Task] = {}
        camera, dims, layers = viewer.scene.camera.events, viewer.dims.events, viewer.layers
        self._events = [
            *(camera.center, camera.zoom, dims.point, dims.order, dims.ndisplay),
            *(layers.events.inserted, layers.events.removed, layers.events.renamed),
            *(layers.selection.events.active, viewer.canvas.events.size),
        ]
        for event in self._events:
            event.connect(self.changed)
        CACHE.resize(max(CACHE.limit, _CACHE_BYTES))
        free_layers_in_canvas_context(viewer)
        if (logger := logging.getLogger("segtransfer")).level == logging.NOTSET:
            logger.setLevel(logging.INFO)  # the panel shows what a fit had to assume

    @property
    def is_busy(self) -> bool:
        is_computing = self.annotator is not None and self.annotator.session.is_busy
        is_running = any(task.is_running for task in self._tasks.values())
        return is_computing or is_running or not self.mailbox.is_empty

    def changed(self) -> None:
        """From any thread, or from within an event of napari's: refresh soon."""
        self.mailbox.post(self._refresh)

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
        self._leave_image()
        self.layer, self._overrides = layer, (axes, spacing)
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

        def open_session(progress: Progress) -> tuple[Opened, Session]:
            opened = source.open()
            return opened, Session(opened.image, self.changed, self.mailbox.post_error)

        def begin(result: tuple[Opened, Session]) -> None:
            opened, session = result
            placement = Placement(self.viewer, layer, source.axes, source.shape)
            self.annotator = Annotator(session, opened, placement, self.changed)
            if count := len(session.state.marks):
                show_info(f"Restored your {count} earlier marks on {source.name}.")
            session.choose(reference=self._reference, view=placement.visible())
            self.set_truth(self._truth)

        self.start("image", open_session, begin)

    def set_reference(self, reference: Reference) -> None:
        self._reference = reference
        if self.annotator is not None:
            self.annotator.session.choose(reference=reference, threshold=None)

    def set_truth(self, layer: Any) -> None:
        self._truth = layer
        self.cancel("truth")
        if self.annotator is None:
            return
        session = self.annotator.session
        if layer is None:
            show = session.state.show
            session.choose(truth=None, show="prediction" if show == "errors" else show)
            return
        data = layer.data[0] if layer.multiscale else layer.data
        session.choose(truth=None)
        self.start(
            "truth",
            lambda _: open_labels(data, session.image),
            lambda labels: session.choose(truth=labels),
        )

    def stop(self) -> None:
        """Stop all work without waiting for it. Clicks are on disk, and a run can be resumed."""
        self.mailbox.is_closed = True
        self.listeners.clear()
        if self.annotator is not None:
            self.annotator.session.close()

    def close(self) -> None:
        """Stop, and leave a viewer that stays open as it was found."""
        self.stop()
        for event in self._events:
            event.disconnect(self.changed)
        self._leave_image()

    def _leave_image(self) -> None:
        self.cancel("image")
        self.cancel("truth")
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

    def _refresh(self) -> None:
        if self.layer is not None and self.layer not in self.viewer.layers:
            self._leave_image()
        if self.annotator is not None:
            self.annotator.refresh()
        for listener in self.listeners:
            listener()
