"""One image layer being worked on: joins its session and its corrections to the canvas."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
from app_model.types import KeyBinding, KeyCode, KeyMod

from segtransfer._grid import corner_of
from segtransfer._types import Array
from segtransfer.editing.edit_list import NO_POINTS
from segtransfer.editing.masks import ObjectMask
from segtransfer.editing.redrawing import unsure_voxels
from segtransfer.interactive.lessons import are_same
from segtransfer.interactive.live_audit import LiveAudit
from segtransfer.interactive.marks import Mark, line_through
from segtransfer.interactive.object_table import Key
from segtransfer.interactive.outlining import Outlining
from segtransfer.interactive.proofreading import Correction, Proofreading
from segtransfer.interactive.rendering import Picture
from segtransfer.interactive.session import Session
from segtransfer.model.encoder_use import is_learnt
from segtransfer.plugin.corrector import BRUSHES, TOOLS, Corrector
from segtransfer.plugin.gestures import Gestures
from segtransfer.plugin.layer_source import OpenedLayer
from segtransfer.plugin.overlays import Overlays
from segtransfer.plugin.placement import Placement
from segtransfer.plugin.whole_result import whole_result

Mode = Literal["correct", "select", "audit", "look"]
CLASS_KEYS = "JKL3456789"
"""From the background on. napari has 1 and 2 for itself."""
STEP_KEYS = ("N", "W", "J", "K")
"""Keys whose meaning a step may give."""

_NEAR_PIXELS = 12  # on screen
_CONTEXT_PIXELS = 400  # of the image, around a suggested point
_DOUBLE_CLICK_SECONDS = 1.0


class Annotator:
    """The mode says what a click does: correct, pick a row of the table, or nothing.

    The objects on screen change only where the user corrects them, or asks for another model.

    Attributes
    ----------
    is_live
        Whether each correction teaches the model at once.
    is_changing
        The found objects are of an earlier model, and give way once the new one has a picture.
    """

    def __init__(
        self,
        session: Session,
        proofreading: Proofreading,
        outline: Outlining,
        opened: OpenedLayer,
        placement: Placement,
        changed: Callable[[], None],
        step_key: Callable[[str], None],
    ) -> None:
        self.session, self.proofreading, self.windows = session, proofreading, session.windows
        self.opened, self.placement, self._changed = opened, placement, changed
        self.corrector = Corrector(session, proofreading, outline, placement)
        self.mode: Mode = "correct"
        self.is_outlined = self.is_hidden = self.is_live = self.is_changing = False
        self.audit: LiveAudit | None = None
        self.selected: Key | None = None
        self._path = NO_POINTS
        self._asked: list[int] | None = None
        self._retract: tuple[float, Correction] | None = None
        keys: dict[Any, Callable[[], object]] = {
            "Escape": self.stop,
            "Enter": self.finish,
            KeyBinding.from_int(KeyMod.CtrlCmd | KeyCode.KeyZ): self.undo,
            KeyBinding.from_int(KeyMod.CtrlCmd | KeyMod.Shift | KeyCode.KeyZ): self.redo,
            "T": outline.read_otherwise,
            "R": self.update_rest,
            "U": self._toggle_uncertainty,
            "B": partial(self.toggle, "is_outlined"),
            "H": partial(self.toggle, "is_hidden"),
            "[": partial(self._resize, 1 / 1.3),
            "]": partial(self._resize, 1.3),
        }
        keys |= {key: partial(self.pick_class, n) for n, key in enumerate(CLASS_KEYS)}
        keys |= {key: partial(step_key, key) for key in STEP_KEYS}
        keys |= {key: partial(self.pick_tool, tool) for tool, key in TOOLS.items()}
        self._gestures = Gestures(placement, keys, self._click, self._drag, self._take_back)
        result = partial(whole_result, session, proofreading, placement)
        self.overlays = Overlays(placement, self._gestures.attach, result)
        self.activate()

    @property
    def is_active(self) -> bool:
        """Whether the keys reach us, which depends on the selected layer."""
        return self.placement.viewer.layers.selection.active is self.placement.layer

    @property
    def is_busy(self) -> bool:
        return self.session.is_busy or self.proofreading.is_busy or self.corrector.outline.is_busy

    @property
    def is_outdated(self) -> bool:
        """Whether the objects were found by another model than the present one."""
        found = self.proofreading.found
        return (
            found is not None and found.model is not None and not self.session.has_made(found.model)
        )

    @property
    def has_lessons(self) -> bool:
        """Whether there are corrections that the model has not been taught yet."""
        return not are_same(self.proofreading.lessons, self.session.state.lessons)

    @property
    def picture(self) -> Picture | None:
        is_plain = self.session.state.show == "prediction"
        return self.proofreading.picture if is_plain else self.session.picture

    def activate(self) -> None:
        if not self.is_active and self.placement.layer in self.placement.viewer.layers:
            self.placement.viewer.layers.selection.active = self.placement.layer

    def set_mode(self, mode: Mode) -> None:
        if mode != self.mode:
            self.corrector.cancel()
            self.mode = mode

    def toggle(self, name: str) -> None:
        setattr(self, name, not getattr(self, name))
        self._changed()

    def pick_class(self, label: int) -> None:
        """Answer the point that is being asked about, or else choose the class to draw with."""
        if label >= len(self.session.class_names):
            return
        if self.audit is not None:
            self.audit.answer(label)
        elif self.session.suggestions.is_on:
            self.session.answer(label)
        elif label:
            self.corrector.label = label
        self.activate()
        self._changed()

    def pick_tool(self, tool: str) -> None:
        self.corrector.pick_tool(tool)
        self._show_tool()  # a drag may come before the next refresh
        self.activate()
        self._changed()

    def update_rest(self) -> None:
        """Teach the model the corrections, and show what it then finds elsewhere."""
        if self.proofreading.mask is None:
            self.is_changing |= self.is_outdated
            if self.has_lessons:
                self.session.teach(self.proofreading.lessons, self.proofreading.scene())
        self._changed()

    def finish(self) -> None:
        """Close the polygon, or else say that all in the window is right."""
        if self.corrector.tool == "polygon" and len(self.corrector.points):
            self.corrector.drag(self.corrector.points)
        elif self.mode == "correct":
            self.corrector.confirm_window()
        self._changed()

    def stop(self) -> None:
        if not len(self.corrector.points):
            self.windows.open(None)
        self.corrector.cancel()
        self.selected = None
        self.session.suggestions.stop()
        self.session.encoding.cancel()
        self._changed()

    def undo(self) -> None:
        if self.audit is not None:
            self.audit.undo()
        elif len(self.corrector.points):
            self.corrector.points = self.corrector.points[:-1]
        else:
            self.session.history.undo()
        self._changed()

    def redo(self) -> None:
        self.session.history.redo()
        self._changed()

    def refresh(self) -> None:
        """Bring the canvas up to date with the session, and the session with the canvas."""
        if self.mode != "audit":  # the mask may now change, so its next start judges it anew
            self.audit = None
        session, proofreading, corrector = self.session, self.proofreading, self.corrector
        corrector.label = min(corrector.label, len(session.class_names) - 1)
        if self.is_live and self.has_lessons and proofreading.mask is None:
            session.choose(lessons=proofreading.lessons, scene=proofreading.scene())
        self._draw(self._asked_point())
        view, state = self.placement.visible(), session.state
        is_plain = state.show == "prediction" and not state.is_comparing and state.truth is None
        is_settled = is_plain and proofreading.found is not None and not self.is_changing
        session.choose(view=None if is_settled else view)
        predicted = session.picture if proofreading.found is None else None
        is_for_network = (model := session.model) is not None and is_learnt(model)
        proofreading.look_at(view, predicted, session.class_names[1:], is_for_network)

    def prepare_outlines(self) -> None:
        self.overlays.prepare_rim("outline")
        if not self.corrector.fibre:
            self.corrector.outline.prepare(self.session.model)

    def stop_work(self) -> None:
        self.session.close()
        self.proofreading.close()
        self.corrector.outline.close()

    def close(self) -> None:
        self.stop_work()
        self._gestures.detach()
        self.overlays.remove()

    def _draw(self, asked: Array | None) -> None:
        session, overlays, corrector = self.session, self.overlays, self.corrector
        picture, is_correcting = self.picture, self.mode == "correct"
        overlays.set_colours(session.workspace.settings.colours, len(session.class_names) > 2)
        overlays.show_picture(picture)
        # A fill would hide the membrane that is asked about, and a prediction would sway an audit.
        is_hidden = self.is_hidden or (asked is not None and self.mode == "audit")
        overlays.set_style(is_hidden, self.is_outlined or asked is not None)
        overlays.show_question(asked)
        overlays.show_marks(session.marks if is_correcting else ())
        brush = self._show_tool()
        overlays.show_path(self._path if len(self._path) else line_through(corrector.points), brush)
        window = self.windows.current
        overlays.show_frame((window.frame, window.region) if window else None)
        if picture is not None:
            frame, region = picture.view.frame, picture.view.region
            unsure = unsure_voxels(self.proofreading.edits, frame, region)
            overlays.show_rim("unsure", frame, ObjectMask(region, unsure))
            overlays.show_rim("outline", frame, self._highlighted(picture))
        overlays.follow_zoom()

    def _show_tool(self) -> int | None:
        """Return the brush's width, if the tool is a brush."""
        corrector, is_correcting = self.corrector, self.mode == "correct"
        brush = corrector.brush if is_correcting and corrector.tool in BRUSHES else None
        self._gestures.set_tool(is_correcting and corrector.takes_drags, brush)
        return brush

    def _highlighted(self, picture: Picture) -> ObjectMask | None:
        """Return the outline that further clicks steer, or the object of the table's row."""
        if (latest := self.corrector.outline.latest) is not None and latest.correction.edits:
            return latest.correction.edits[-1].outline
        frame, number = self.selected or (-1, 0)
        if self.mode == "select" and picture.ids is not None and picture.view.frame == frame:
            return ObjectMask(picture.view.region, picture.ids == number)
        return None

    def _asked_point(self) -> Array | None:
        """Return the point that waits for an answer, and fly to it if it is new."""
        suggestions = self.session.suggestions
        point = suggestions.point if self.mode == "correct" else None
        if self.audit is not None:
            point = self.audit.point
        if point is not None and point.tolist() != self._asked:
            # Only the first point sets the zoom; after that it is the user's.
            self.placement.fly_to(point, _CONTEXT_PIXELS if self._asked is None else None)
        if point is not None or not suggestions.is_on:
            self._asked = None if point is None else point.tolist()
        return point

    def _toggle_uncertainty(self) -> None:
        is_shown = self.session.state.show == "uncertainty"
        self.session.choose(show="prediction" if is_shown else "uncertainty")

    def _resize(self, factor: float) -> None:
        """Resize the axon of a fibre that has just been traced, or else the brush."""
        corrector = self.corrector
        if (latest := corrector.outline.latest) and latest.prompts.outline:
            corrector.outline.move_rim(is_outwards=factor > 1)
        else:
            corrector.set_brush(round(corrector.brush * factor + (0.6 if factor > 1 else -0.3)))
        self._changed()

    def _click(self, voxel: Array, is_right: bool, is_shifted: bool) -> None:
        correction, self._retract = None, None
        self.activate()
        if self.mode == "select" and not is_right:
            self.selected = self._object_at(voxel)
        elif self.mode == "correct" and is_right and (mark := self._mark_near(voxel)):
            self.session.set_marks(tuple(one for one in self.session.marks if one is not mark))
        elif self.mode in ("correct", "select"):
            correction = self.corrector.click(voxel, is_right, is_shifted)
        self._retract = (time.monotonic(), correction) if correction else None
        self._changed()

    def _take_back(self) -> None:
        if self._retract and time.monotonic() - self._retract[0] < _DOUBLE_CLICK_SECONDS:
            self.proofreading.retract(self._retract[1])
        self._retract = None

    def _drag(self, path: Array, is_done: bool, has_ctrl: bool) -> None:
        if self.mode != "correct":
            return
        self._path, (first, last) = path, path[[0, -1]]
        if self.corrector.tool == "outline" and not has_ctrl:
            corners = [np.r_[first[:3], last[3]], last, np.r_[last[:3], first[3]]]
            self._path = line_through(np.array([first, *corners, first]))
        self._changed()
        if is_done:
            self._path = NO_POINTS
            self.activate()
            self.corrector.drag(path, has_ctrl)

    def _object_at(self, voxel: Array) -> Key | None:
        if (picture := self.proofreading.picture) is None or picture.ids is None:
            return None
        at = voxel[1:] - corner_of(picture.view.region)
        number = picture.ids[*at] if ((at >= 0) & (at < picture.ids.shape)).all() else 0
        return (int(voxel[0]), int(number)) if number else None

    def _mark_near(self, voxel: Array) -> Mark | None:
        """Return the nearest mark on this slice, if it is under the pointer."""
        reach = _NEAR_PIXELS / (self.placement.pixel * self.placement.viewer.scene.camera.zoom)
        weights = np.where(np.isin(range(4), self.placement.plane), 1, 1e6)
        gaps = {
            m: np.linalg.norm((m.points - voxel) * weights, axis=1).min()
            for m in self.session.marks
        }
        return min(
            (m for m in gaps if gaps[m] <= max(reach, 1)), key=gaps.__getitem__, default=None
        )
