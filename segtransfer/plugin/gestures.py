"""The mouse and keys on the canvas. They act while the image or one of our layers is selected."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from segtransfer._types import Array
from segtransfer.interactive.marks import line_between
from segtransfer.plugin.placement import Placement
from segtransfer.plugin.tasks import attempt

_LEFT, _RIGHT = 1, 2
_STEADY_PIXELS = 4  # a press that moves further is a drag


class Gestures:
    """A click labels a point, Shift and drag scribbles, and a plain drag still pans.

    ``scribbled`` gets the stroke so far, and whether it is finished. ``doubled`` follows the first
    click of a double-click, which zooms and is no mark.
    """

    def __init__(
        self,
        placement: Placement,
        keys: Mapping[str, Callable[[], None]],
        clicked: Callable[[Array], None],
        scribbled: Callable[[Array, bool], None],
        right_clicked: Callable[[Array], None],
        doubled: Callable[[], None],
    ) -> None:
        self._placement, self._keys = placement, keys
        self._clicked, self._scribbled, self._right_clicked = clicked, scribbled, right_clicked
        self._doubled = doubled
        self._keymaps: list[tuple[Any, dict[Any, Any]]] = []

    def attach(self, layer: Any) -> None:
        self._keymaps.append((layer, dict(layer.keymap)))
        layer.mouse_drag_callbacks.append(self._pressed)
        layer.mouse_double_click_callbacks.append(self._pressed_again)
        for key, action in self._keys.items():
            layer.bind_key(key, lambda _, action=action: attempt(action), overwrite=True)

    def is_attached(self, layer: Any) -> bool:
        return any(layer is other for other, _ in self._keymaps)

    def detach(self) -> None:
        for layer, keymap in self._keymaps:
            layer.mouse_drag_callbacks.remove(self._pressed)
            layer.mouse_double_click_callbacks.remove(self._pressed_again)
            layer.keymap.clear()
            layer.keymap.update(keymap)
        self._keymaps = []

    def _pressed(self, layer: Any, event: Any) -> Iterator[None]:
        if layer.mode != "pan_zoom" or len(event.dims_displayed) != 2:
            return
        button, start = event.button, np.array(event.pos)
        if button == _LEFT and "Shift" in event.modifiers:
            yield from self._scribble(event)
            return
        voxel = None if event.modifiers else self._placement.voxel_at(event.position)
        yield
        while event.type == "mouse_move":
            if np.abs(event.pos - start).max() > _STEADY_PIXELS:
                voxel = None
            yield
        if voxel is not None and button in (_LEFT, _RIGHT):
            attempt(partial(self._clicked if button == _LEFT else self._right_clicked, voxel))

    def _pressed_again(self, layer: Any, event: Any) -> None:
        if event.button == _LEFT:
            self._doubled()

    def _scribble(self, event: Any) -> Iterator[None]:
        stroke, last = np.zeros((0, 4), np.int64), None
        while True:
            voxel = self._placement.voxel_at(event.position)
            if voxel is not None:
                piece = voxel[None] if last is None else line_between(last, voxel)
                stroke = np.concatenate([stroke, piece])
            last, is_done = voxel, event.type == "mouse_release"
            if len(stroke):
                attempt(partial(self._scribbled, stroke, is_done))
            if is_done:
                return
            yield
