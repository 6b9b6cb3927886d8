"""One image layer being worked on: joins its session and its objects to the canvas."""

import time
from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.editing.edit_list import Edit
from segtransfer.interactive.live_audit import LiveAudit
from segtransfer.interactive.marks import Mark, thickened, without_voxels
from segtransfer.interactive.proofreading import Proofreading
from segtransfer.interactive.rendering import Show
from segtransfer.interactive.session import Session
from segtransfer.plugin.gestures import Gestures
from segtransfer.plugin.layer_source import OpenedLayer
from segtransfer.plugin.overlays import CLASS_COLOURS, Overlays
from segtransfer.plugin.placement import Placement
from segtransfer.plugin.tasks import notify

Mode = Literal["teach", "correct", "audit"]
TOOLS = {
    "select": "V",
    "delete": "D",
    "add": "A",
    "merge": "M",
    "split": "S",
    "paint": "P",
    "erase": "E",
}
"""What a click does to objects, and the key that chooses it."""

_ERASER_PIXELS = 12  # on screen
_CONTEXT_PIXELS = 400  # of the image, around a suggested point
_DOUBLE_CLICK_SECONDS = 1.0


class Annotator:
    """The mode says whether the mouse and keys teach the model, correct objects or answer an audit.

    Attributes
    ----------
    label, tool, brush
        The class of the next mark, the next edit's action, and the width of strokes in pixels.
    is_erasing
        Whether strokes rub marks out.
    selected
        The frame and the number of the object that the table points to.
    """

    def __init__(
        self,
        session: Session,
        proofreading: Proofreading,
        opened: OpenedLayer,
        placement: Placement,
        changed: Callable[[], None],
    ) -> None:
        self.session, self.proofreading = session, proofreading
        self.opened, self.placement, self._changed = opened, placement, changed
        self.mode: Mode = "teach"
        self.label, self.tool, self.brush = 1, "select", 1
        self.is_erasing = self.is_outlined = self.is_hidden = False
        self.audit: LiveAudit | None = None
        self.selected: tuple[int, int] | None = None
        self.first_point: Array | None = None
        self._ring: Array | None = None
        self._stroke: tuple[Mark, ...] = ()
        self._asked: list[int] | None = None
        self._retract: tuple[float, Callable[[], None]] | None = None
        keys: dict[str, Callable[[], None]] = {
            "N": self.next_point,
            "Escape": self.stop,
            "Control-Z": self.undo,
            "B": partial(self._show, "before"),
            "U": partial(self._show, "uncertainty"),
            "O": partial(self.toggle, "is_outlined"),
            "H": partial(self.toggle, "is_hidden"),
            "[": partial(self._resize_brush, 1 / 1.4),
            "]": partial(self._resize_brush, 1.4),
            "0": partial(self.pick_class, 0),
        }
        keys |= {str(n + 1): partial(self.pick_class, n) for n in range(len(CLASS_COLOURS))}
        keys |= {key: partial(self.pick_tool, tool) for tool, key in TOOLS.items()}
        actions = (self._click, self._scribble, self._erase, self._take_back)
        self._gestures = Gestures(placement, keys, *actions)
        self._gestures.attach(placement.layer)
        self.overlays = Overlays(placement, self._gestures.attach)
        self.activate()

    @property
    def is_active(self) -> bool:
        """Whether the mouse and keys reach us, which depends on the selected layer."""
        return self._gestures.is_attached(self.placement.viewer.layers.selection.active)

    @property
    def is_correcting(self) -> bool:
        return self.mode == "correct" and self.proofreading.objects is not None

    def activate(self) -> None:
        layers = self.placement.viewer.layers
        if not self.is_active and self.placement.layer in layers:
            layers.selection.active = self.placement.layer

    def toggle(self, name: str) -> None:
        setattr(self, name, not getattr(self, name))
        self._changed()

    def pick_class(self, label: int) -> None:
        """Answer the point that is being asked about, or else choose the class to click with."""
        if label >= len(self.session.class_names):
            return
        if self.mode != "audit":
            self.label, self.is_erasing = label, False
        if self.mode == "teach":
            self.session.answer(label)
        elif self.mode == "audit" and self.audit is not None:
            self.audit.answer(label)
        self.activate()
        self._changed()

    def pick_tool(self, tool: str) -> None:
        if self.is_correcting:
            self.tool, self.first_point = tool, None
        elif self.mode == "teach" and tool == "erase":
            self.is_erasing = not self.is_erasing
        self.activate()
        self._changed()

    def next_point(self) -> None:
        """Go to the next point to label, doubtful object or audit point."""
        self.activate()
        try:
            if self.mode == "teach":
                self.session.next_point()
            elif self.is_correcting:
                row = self.proofreading.next_doubtful()
                self.go_to_object((row.frame, row.number))
            elif self.mode == "audit" and self.audit is not None:
                self.audit.answer(-1)
        except InputError as error:
            notify(error)
        self._changed()

    def go_to_object(self, key: tuple[int, int]) -> None:
        objects = self.proofreading.objects
        if objects is not None and (row := objects.listed.get(key)):
            self.selected, self._ring = key, np.r_[row.frame, row.centre.round()].astype(int)
            self.placement.fly_to(self._ring)
            self._changed()

    def stop(self) -> None:
        self.first_point = self._ring = None
        self.session.suggestions.stop()
        self._changed()

    def undo(self) -> None:
        if self.mode == "teach":
            self.session.undo()
        elif self.mode == "audit" and self.audit is not None:
            self.audit.undo()
        elif self.first_point is not None:
            self.first_point = None
        elif self.is_correcting:
            self.proofreading.undo()
        self._changed()

    def refresh(self) -> None:
        """Bring the canvas up to date with the session, and the session with the canvas."""
        session, is_auditing = self.session, self.mode == "audit" and self.audit is not None
        point = session.suggestions.point if self.mode == "teach" else None
        point = self.audit.point if is_auditing and self.audit else point
        if point is not None and point.tolist() != self._asked:
            # Only the first point sets the zoom; after that it is the user's.
            self.placement.fly_to(point, _CONTEXT_PIXELS if self._asked is None else None)
        if point is not None or not session.suggestions.is_on:
            self._asked = None if point is None else point.tolist()
        if self.mode != "audit":  # the mask may now change, so its next start judges it anew
            self.audit = None
        self.label = min(self.label, len(session.class_names) - 1)
        # A fill would hide the membrane that is asked about, and a prediction would sway an audit.
        is_asking = point is not None
        is_hidden = self.is_hidden or (is_auditing and is_asking)
        self.overlays.show_picture(session.picture)
        self.overlays.set_style(is_hidden, self.is_outlined or is_asking)
        self.overlays.show_marks((session.marks if self.mode == "teach" else ()) + self._stroke)
        if self.is_correcting:
            point = self._ring if self.first_point is None else self.first_point
        self.overlays.show_question(point)
        self.overlays.follow_zoom()
        show = session.state.show
        if self.is_correcting or show == "objects":
            show = "objects" if self.is_correcting else "prediction"
        session.choose(view=self.placement.visible(), show=show, objects=self.proofreading.objects)

    def close(self) -> None:
        self.session.close()
        self.proofreading.close()
        self._gestures.detach()
        self.overlays.remove()

    def _show(self, show: Show) -> None:
        self.session.choose(show="prediction" if self.session.state.show == show else show)

    def _resize_brush(self, factor: float) -> None:
        self.brush = int(np.clip(round(self.brush * factor + (0.6 if factor > 1 else -0.3)), 1, 99))
        self._changed()

    def _click(self, voxel: Array) -> None:
        self._retract = None
        if self.mode == "teach" and self.is_erasing:
            self._erase(voxel)
        elif self.mode == "teach":
            self.session.add(Mark(self.label, voxel[None]))
            self._retract = (time.monotonic(), self.session.undo)
        elif self.is_correcting:
            self._correct(voxel)
        self._changed()

    def _correct(self, voxel: Array) -> None:
        self._ring = None
        if self.tool == "select":
            self.selected = self._object_shown_at(voxel)
        elif self.tool in ("paint", "erase"):
            self._scribble(voxel[None], is_done=True)
        elif self.tool in ("merge", "split") and self.first_point is None:
            self.first_point = voxel
            self._retract = (time.monotonic(), self.undo)
        else:
            points = [voxel] if self.first_point is None else [self.first_point, voxel]
            self.first_point = None
            self._edit(Edit(self.tool, np.array(points), label=self._new_label))

    def _edit(self, edit: Edit) -> None:
        self.proofreading.add(edit)
        self._retract = (time.monotonic(), partial(self.proofreading.retract, edit))

    @property
    def _new_label(self) -> int:
        return self.label if len(self.session.class_names) > 2 else 0

    def _object_shown_at(self, voxel: Array) -> tuple[int, int] | None:
        picture = self.session.picture
        if picture is None or picture.kind != "objects":
            return None
        at = voxel[1:] - [part.start for part in picture.view.region]
        is_shown = ((at >= 0) & (at < picture.values.shape)).all()
        return (int(voxel[0]), int(picture.values[*at])) if is_shown else None

    def _take_back(self) -> None:
        if self._retract and time.monotonic() - self._retract[0] < _DOUBLE_CLICK_SECONDS:
            self._retract[1]()
        self._retract = None

    def _scribble(self, voxels: Array, is_done: bool) -> None:
        if self.mode != "teach" and not self.is_correcting:
            return
        self._stroke = () if is_done else (Mark(self.label, voxels, is_stroke=True),)
        self._changed()
        if not is_done:
            return
        size = max(self.brush, self._eraser_size) if self.is_erasing else self.brush
        covered = thickened(voxels, size, self.placement.plane, self.placement.lengths)
        if self.is_correcting:
            action = "erase" if self.tool == "erase" else "paint"
            self._edit(Edit(action, voxels[:1], covered, self._new_label))
        elif not self.is_erasing:
            self.session.add(Mark(self.label, covered, is_stroke=True))
        elif (marks := without_voxels(self.session.marks, covered)) != self.session.marks:
            self.session.set_marks(marks)

    @property
    def _eraser_size(self) -> int:
        on_screen = self.placement.pixel * self.placement.viewer.scene.camera.zoom
        return int(np.clip(_ERASER_PIXELS / on_screen, 1, 99))

    def _erase(self, voxel: Array) -> None:
        """Remove the nearest mark on this slice, if it is under the pointer."""
        marks = self.session.marks
        if self.mode != "teach" or not marks:
            return
        weights = np.where(np.isin(range(4), self.placement.plane), 1, 1e6)
        gaps = [np.linalg.norm((m.points - voxel) * weights, axis=1).min() for m in marks]
        if min(gaps) <= self._eraser_size:
            nearest = marks[int(np.argmin(gaps))]
            self.session.set_marks(tuple(mark for mark in marks if mark is not nearest))
