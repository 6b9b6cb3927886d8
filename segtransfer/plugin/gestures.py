"""The mouse and keys on the canvas.

Keys are bound to the image's layer alone, and none is one that napari uses on an image.
"""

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
    """A drag pans, unless the tool takes it or a key is held. Space pans with any tool.

    ``clicked`` gets a voxel, and whether the right button and Shift were used. ``dragged`` gets
    the path so far, whether it is finished, and whether Ctrl was held. ``doubled`` follows the
    first click of a double-click, which zooms and is no correction.
    """

    def __init__(
        self,
        placement: Placement,
        keys: Mapping[Any, Callable[[], object]],
        clicked: Callable[[Array, bool, bool], None],
        dragged: Callable[[Array, bool, bool], None],
        doubled: Callable[[], None],
    ) -> None:
        self._placement, self._image = placement, placement.layer
        self._clicked, self._dragged, self._doubled = clicked, dragged, doubled
        self._layers: list[Any] = []
        self._keymap = dict(self._image.keymap)
        self._takes_drags = self._is_panning = False
        for key, action in keys.items():
            self._image.bind_key(key, lambda _, action=action: attempt(action), overwrite=True)
        self._image.bind_key("Space", self._pan_while_held, overwrite=True)
        self.attach(self._image)

    def attach(self, layer: Any) -> None:
        """Take the mouse also while this layer is selected."""
        self._layers.append(layer)
        layer.mouse_drag_callbacks.append(self._pressed)
        layer.mouse_double_click_callbacks.append(self._pressed_again)

    def set_tool(self, takes_drags: bool, brush: int | None) -> None:
        """Show a brush of some pixels' width as napari's own circle."""
        self._takes_drags, layer = takes_drags, self._image
        if layer.mode == "pan_zoom":
            layer.mouse_pan = self._is_panning or not takes_drags
            layer.cursor_size = (brush or 1) * self._placement.pixel
            layer.cursor = "circle" if brush else "cross" if takes_drags else "standard"

    def detach(self) -> None:
        self.set_tool(False, None)
        for layer in self._layers:
            layer.mouse_drag_callbacks.remove(self._pressed)
            layer.mouse_double_click_callbacks.remove(self._pressed_again)
        self._layers = []
        self._image.keymap.clear()
        self._image.keymap.update(self._keymap)

    def _pan_while_held(self, layer: Any) -> Iterator[None]:
        self._is_panning = layer.mouse_pan = True
        yield
        self._is_panning, layer.mouse_pan = False, not self._takes_drags

    def _pressed(self, layer: Any, event: Any) -> Iterator[None]:
        is_shifted, button = "Shift" in event.modifiers, event.button
        if layer.mode != "pan_zoom" or len(event.dims_displayed) != 2 or self._is_panning:
            return
        has_ctrl = "Control" in event.modifiers or "Meta" in event.modifiers  # Cmd on macOS
        if len(event.modifiers) > (is_shifted or has_ctrl) or button not in (_LEFT, _RIGHT):
            return
        is_ours = button == _LEFT and (is_shifted or has_ctrl or not layer.mouse_pan)
        start, voxel = np.array(event.pos), self._placement.voxel_at(event.position)
        path, has_moved = self._placement.nearest_voxel(event.position)[None], False
        while event.type != "mouse_release":
            yield
            has_moved |= np.abs(event.pos - start).max() > _STEADY_PIXELS
            last = self._placement.nearest_voxel(event.position)
            path = np.concatenate([path, line_between(path[-1], last)])
            if is_ours and has_moved:
                attempt(partial(self._dragged, path, event.type == "mouse_release", has_ctrl))
        if not (has_moved or has_ctrl) and voxel is not None:
            attempt(partial(self._clicked, voxel, button == _RIGHT, is_shifted))

    def _pressed_again(self, layer: Any, event: Any) -> None:
        if event.button == _LEFT:
            self._doubled()
