"""The tools that correct objects: which correction a click or a drag makes."""

from dataclasses import replace
from functools import partial

import numpy as np

from segtransfer._errors import InputError
from segtransfer._grid import middle_of, shape_of
from segtransfer._types import Array
from segtransfer.editing.corrected import CorrectedObjects
from segtransfer.editing.edit_list import NO_POINTS, Edit
from segtransfer.editing.masks import ObjectMask
from segtransfer.editing.redrawing import confirming, drawing
from segtransfer.editing.sheaths import FibreClasses
from segtransfer.interactive import corrections
from segtransfer.interactive.outlining import Outlining
from segtransfer.interactive.proofreading import Correction, Proofreading
from segtransfer.interactive.rendering import Viewport
from segtransfer.interactive.session import Session
from segtransfer.interactive.window_loop import UNSCORED, CorrectedWindow
from segtransfer.plugin.placement import Placement

TOOLS = {
    "outline": "A",
    "split": "S",
    "merge": "M",
    "delete": "D",
    "paint": "P",
    "erase": "E",
    "polygon": "G",
    "fill": "F",
    "unsure": "Q",
    "interpolate": "I",
}
"""What a click or a drag does, and the key that chooses it."""
BRUSHES = ("paint", "erase", "unsure")
_OF_TWO_POINTS = ("split", "merge", "interpolate")
_FROM_ABOVE = "This needs a view of one slice, from above. Go to one first."
_LARGEST_WINDOW = 2048  # pixels a side


class Corrector:
    """``points`` are the clicks so far of a tool that takes several."""

    def __init__(
        self, session: Session, proofreading: Proofreading, outline: Outlining, placement: Placement
    ) -> None:
        self._session, self._proofreading, self._windows = session, proofreading, session.windows
        self.outline, self._placement = outline, placement
        self.tool, self.label, self.points = "outline", 1, NO_POINTS

    @property
    def brush(self) -> int:
        return self._session.workspace.settings.brush

    @property
    def takes_drags(self) -> bool:
        return self.tool not in ("outline", "fill")

    @property
    def fibre(self) -> FibreClasses | None:
        """The classes of an axon and its sheath, if there are such and one of them is chosen."""
        classes = self._fibre_classes
        return classes if classes and self.label in classes else None

    @property
    def _fibre_classes(self) -> FibreClasses | None:
        names = [name.lower() for name in self._session.class_names]
        has_both = {"axon", "myelin"} <= set(names)
        return FibreClasses(names.index("axon"), names.index("myelin")) if has_both else None

    def pick_tool(self, tool: str) -> None:
        self.cancel()
        self.tool = tool

    def set_brush(self, width: int) -> None:
        self._session.workspace.update(brush=int(np.clip(width, 1, 200)))

    def cancel(self) -> None:
        self.points = NO_POINTS
        self.outline.leave()

    def click(self, voxel: Array, is_right: bool, is_shifted: bool) -> Correction | None:
        """Return the correction that a double-click has to take back."""
        if is_shifted and self.tool == "outline":
            self.outline.steer(voxel, is_object=not is_right)
        elif is_right or self.tool == "delete":
            return None if self._proofreading.remove_unsure(voxel) else self._deleted(voxel[None])
        elif self.tool == "outline":
            return self._outlined(Edit("redraw", voxel[None], label=self.label))
        elif self.tool in BRUSHES:
            self.drag(voxel[None])
        elif self.tool == "fill":
            view = self._place().region
            return self._proofreading.request(partial(corrections.filled, voxel, self.label, view))
        else:
            self.points = np.vstack([self.points, voxel])
            if self.tool in _OF_TWO_POINTS and len(self.points) == 2:
                self.drag(self.points)
        return None

    def drag(self, path: Array, has_ctrl: bool = False) -> None:
        proofreading, placement, ends = self._proofreading, self._placement, path[[0, -1]]
        self.points = NO_POINTS
        if self.tool in BRUSHES:
            mask = corrections.stroke(path, self.brush, placement.plane, placement.lengths)
            label = self.label if self.tool == "paint" else 0
            proofreading.add(drawing(self.tool, int(path[0, 0]), mask, label))
        elif self.tool == "polygon":
            edit = corrections.polygon(path, self.label)
            if self.fibre and self.label == self.fibre.myelin:
                self._outlined(edit)
            else:
                proofreading.request(partial(corrections.traced, edit, self.fibre))
        elif self.tool in _OF_TWO_POINTS:
            image = proofreading.image
            is_whole = proofreading.found is not None or not image.is_3d
            proofreading.request(partial(corrections.regrouped, self.tool, ends, image, is_whole))
        elif self.tool == "outline" and has_ctrl:
            if np.ptp(path[:, 1]):
                raise InputError(_FROM_ABOVE)
            stroke = Edit("redraw", path, label=self.label)
            self.outline.start(stroke, self._session.model, self.fibre, is_stroke=True)
        elif self.tool == "outline":
            middle = ends.sum(axis=0, keepdims=True) // 2
            self._outlined(Edit("redraw", middle, label=self.label, box=ends))
        elif self.tool == "delete":
            self._deleted(path)

    def clear_window(self) -> None:
        place = self._window_place()
        everything = ObjectMask(place.region, np.ones(shape_of(place.region), bool))
        self._proofreading.add(drawing("clear", place.frame, everything))

    def confirm_window(self) -> None:
        """Fix all that is in the open window, or without one in the view."""
        place, windows, opened = self._window_place(), self._windows, self._windows.current
        if self.outline.is_outlining or not self._proofreading.knows(place):
            raise InputError("The objects here are still being worked out. Wait for them.")
        correction, count = self._proofreading.begin(), len(self._session.class_names) - 1

        def making(objects: CorrectedObjects) -> list[Edit]:
            ids = objects.read_ids(place.region, place.frame)
            classes = objects.read(place.region, place.frame)
            start = CorrectedWindow(place.frame, place.region, ids, classes, classes, UNSCORED)
            window = replace(opened or start, ids=ids, classes=classes, is_in_edits=True)
            window = replace(window, class_count=count)
            correction.told = lambda is_done: windows.keep(replace(window, is_done=is_done))
            correction.told(self._proofreading.is_in_force(correction))
            return list(confirming(place.frame, place.region, ids, classes))

        self._proofreading.request(making, correction)
        windows.open(None)

    def lay_in(self, window: CorrectedWindow) -> CorrectedWindow:
        """Make corrections of a window that an earlier release kept apart from the objects."""
        if not window.is_in_edits:
            edits = confirming(window.frame, window.region, window.ids, window.classes)
            self._proofreading.add(*edits)
            self._windows.keep(window := replace(window, is_in_edits=True))
        return window

    def open_window(self, window: CorrectedWindow | None) -> None:
        window = window and self.lay_in(window)
        self._windows.open(window)
        if window is not None:
            self._placement.fit(window.frame, window.region, margin=1.15)

    def _deleted(self, path: Array) -> Correction:
        model, fibre, image = self._session.model, self._fibre_classes, self._session.image
        is_vessel = model is not None and model.recipe.objects.outline == "line"
        return self._proofreading.request(
            partial(corrections.deleted_along, path, is_vessel, fibre, image)
        )

    def _outlined(self, prompts: Edit) -> Correction:
        return self.outline.start(prompts, self._session.model, self.fibre)

    def _place(self) -> Viewport:
        view = self._placement.visible()
        if view is None or shape_of(view.region)[0] > 1:
            raise InputError(_FROM_ABOVE)
        return view

    def _window_place(self) -> Viewport:
        if (window := self._windows.current) is not None:
            return Viewport(window.frame, window.region)
        if (view := self._place()).region != middle_of(view.region, _LARGEST_WINDOW):
            raise InputError("Too much is in view to vouch for. Zoom in, or go to a window.")
        return view
