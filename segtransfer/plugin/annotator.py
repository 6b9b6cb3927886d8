"""One image layer being annotated: joins its session to the canvas."""

from collections.abc import Callable
from functools import partial

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.interactive.marks import Mark
from segtransfer.interactive.session import Session
from segtransfer.interactive.view import Show
from segtransfer.plugin.background import notify
from segtransfer.plugin.gestures import Gestures
from segtransfer.plugin.layer_source import Opened
from segtransfer.plugin.overlays import CLASS_COLOURS, Overlays
from segtransfer.plugin.placement import Placement

_ERASER_PIXELS = 12  # on screen
_CONTEXT_PIXELS = 400  # of the image, around a suggested point


class Annotator:
    """``label`` is the class that the next click gets."""

    def __init__(
        self, session: Session, opened: Opened, placement: Placement, changed: Callable[[], None]
    ) -> None:
        self.session, self.opened, self.placement = session, opened, placement
        self.label = 1
        self._changed = changed
        self._stroke: tuple[Mark, ...] = ()
        self._asked: Array | None = None
        keys: dict[str, Callable[[], None]] = {
            "N": self.next_point,
            "Escape": session.stop_asking,
            "Control-Z": session.undo,
            "B": partial(self._toggle, "before"),
            "U": partial(self._toggle, "uncertainty"),
        }
        keys |= {str(n + 1): partial(self.pick_class, n) for n in range(len(CLASS_COLOURS))}
        self._gestures = Gestures(placement, keys, self._click, self._scribble, self._erase)
        self._gestures.attach(placement.layer)
        self.overlays = Overlays(placement, self._gestures.attach)
        self.activate()

    @property
    def is_active(self) -> bool:
        """Whether the mouse and keys reach us, which depends on the selected layer."""
        return self._gestures.is_attached(self.placement.viewer.layers.selection.active)

    def activate(self) -> None:
        layers = self.placement.viewer.layers
        if not self.is_active and self.placement.layer in layers:
            layers.selection.active = self.placement.layer

    def pick_class(self, label: int) -> None:
        """Answer the point that is being asked about, or else choose the class to click with."""
        if label < len(self.session.class_names):
            self.label = label
            self.session.answer(label)
            self.activate()
            self._changed()

    def next_point(self) -> None:
        self.activate()
        try:
            self.session.next_point()
        except InputError as error:
            notify(error)

    def refresh(self) -> None:
        """Bring the canvas up to date with the session, and the session with the canvas."""
        session, point = self.session, self.session.suggestions.point
        if point is not None and point is not self._asked:
            # Only the first point sets the zoom; after that it is the user's.
            self.placement.fly_to(point, _CONTEXT_PIXELS if self._asked is None else None)
        if point is not None or not session.suggestions.is_on:
            self._asked = point
        self.label = min(self.label, len(session.class_names) - 1)
        self.overlays.show_picture(session.picture)
        self.overlays.show_marks(session.marks + self._stroke)
        self.overlays.show_question(point)
        self.overlays.follow_zoom()
        session.choose(view=self.placement.visible())

    def close(self) -> None:
        self.session.close()
        self._gestures.detach()
        self.overlays.remove()

    def _toggle(self, show: Show) -> None:
        self.session.choose(show="prediction" if self.session.state.show == show else show)

    def _click(self, voxel: Array) -> None:
        self.session.add(Mark(self.label, voxel[None]))

    def _scribble(self, voxels: Array, is_done: bool) -> None:
        stroke = Mark(self.label, voxels, is_stroke=True)
        self._stroke = () if is_done else (stroke,)
        if is_done:
            self.session.add(stroke)
        self._changed()

    def _erase(self, voxel: Array) -> None:
        """Remove the nearest mark on this slice, if it is under the pointer."""
        view, marks = self.placement.visible(), self.session.state.marks
        if view is None or not marks:
            return
        flat = [True, *(part.stop - part.start == 1 for part in view.region)]
        weights = np.where(flat, 1e6, 1)
        gaps = [np.linalg.norm((m.points - voxel) * weights, axis=1).min() for m in marks]
        on_screen = self.placement.pixel * self.placement.viewer.scene.camera.zoom
        if min(gaps) <= max(1, _ERASER_PIXELS / on_screen):
            nearest = marks[int(np.argmin(gaps))]
            self.session.set_marks(tuple(mark for mark in marks if mark is not nearest))
