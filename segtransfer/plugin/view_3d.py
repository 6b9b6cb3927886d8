"""Show all the objects in napari's 3D view, from a copy that is coarse enough for any volume."""

from functools import partial
from typing import Any

import numpy as np
from napari.layers import Labels

from segtransfer._types import Array, Progress
from segtransfer.measuring.pictures import coarse_copy
from segtransfer.plugin.controller import Controller
from segtransfer.plugin.overlays import OURS, object_colours
from segtransfer.tiles.workers import Runner

_CELLS, _MOST_SIDE = 4_000_000, 512


class View3D:
    """Other layers are hidden meanwhile, since napari would load the whole image to draw it."""

    def __init__(self, controller: Controller) -> None:
        self._controller, self._viewer = controller, controller.viewer
        self._layer: Any = None
        self._hidden: list[Any] = []
        self._flat_view: tuple[Any, float] | None = None

    @property
    def is_on(self) -> bool:
        return self._layer is not None

    def toggle(self) -> None:
        annotator = self._controller.annotator
        if self.is_on or annotator is None or (objects := annotator.proofreading.objects) is None:
            self._leave()
            return
        steps, shape = annotator.proofreading.steps, objects.edited.spatial_shape
        size, view = steps * shape, annotator.placement.visible()
        factors = np.maximum(max(np.cbrt(size.prod() / _CELLS), size.max() / _MOST_SIDE) / steps, 1)
        frame = view.frame if view else 0

        def work(progress: Progress) -> Array:
            with Runner(progress=progress) as runner:
                return coarse_copy(partial(objects.read, frame=frame), shape, factors, runner)

        def show(numbers: Array) -> None:
            placement = annotator.placement
            options: dict[str, Any] = {"name": "objects in 3D", "metadata": {OURS: "3D"}}
            options["scale"] = placement.indices(np.r_[1, factors])
            options["translate"] = placement.indices(np.r_[frame, (factors - 1) / 2])
            values = placement.arranged(numbers.astype(np.uint32))
            camera = self._viewer.scene.camera
            self._flat_view = (camera.center, camera.zoom)
            self._hidden = [layer for layer in self._viewer.layers if layer.visible]
            for layer in self._hidden:
                layer.visible = False
            self._layer = Labels(
                values, opacity=1, colormap=object_colours(), **options, **placement.transform()
            )
            self._viewer.add_layer(self._layer)
            self._viewer.dims.ndisplay = 3
            self._viewer.scene.camera.angles = (20, 0, 35)
            self._viewer.fit_to_view(margin=0.1)

        self._controller.start("3D", work, show)

    def refresh(self) -> None:
        if self.is_on and (self._viewer.dims.ndisplay == 2 or self._controller.annotator is None):
            self._leave()

    def _leave(self) -> None:
        layer, self._layer, self._viewer.dims.ndisplay = self._layer, None, 2
        if layer in self._viewer.layers:
            self._viewer.layers.remove(layer)
        for other in self._hidden:
            other.visible = True
        if self._flat_view is not None:
            self._viewer.scene.camera.center, self._viewer.scene.camera.zoom = self._flat_view
        self._hidden, self._flat_view = [], None
        if self._controller.annotator is not None:
            self._controller.annotator.activate()
