"""Convert between the viewer's world, a layer's indices and our (t, z, y, x) voxels."""

import itertools
from typing import Any

import numpy as np

from segtransfer._types import Array
from segtransfer.interactive.view import View


class Placement:
    """Where an image layer lies in a viewer. ``axes`` has one of tzyx per layer dimension."""

    def __init__(self, viewer: Any, layer: Any, axes: str, shape: tuple[int, ...]) -> None:
        self.viewer, self.layer, self.axes = viewer, layer, axes
        self._columns = ["tzyx".index(axis) for axis in axes]
        self._lengths = np.ones(4, np.int64)
        self._lengths[self._columns] = shape

    def indices(self, voxels: Array) -> Array:
        """Return the layer's indices of (..., 4) voxels."""
        return voxels[..., self._columns]

    def arranged(self, values: Array) -> Array:
        """Give (z, y, x) values, with or without colours after them, the layer's axes."""
        absent = [column for column in range(4) if column not in self._columns]
        order = [*absent, *self._columns, *range(4, values.ndim + 1)]
        return values[None].transpose(order)[(0,) * len(absent)]

    def transform(self) -> dict[str, Any]:
        """Return the layer options that put another layer's indices where the image's are."""
        ndim = self.layer.ndim
        origin = np.array(self.layer.data_to_world(np.zeros(ndim)))
        affine = np.eye(ndim + 1)
        affine[:-1, -1] = origin
        affine[:-1, :-1] = np.transpose(
            [self.layer.data_to_world(e) - origin for e in np.eye(ndim)]
        )
        return {"affine": affine, "units": self.layer.units}

    @property
    def pixel(self) -> float:
        """The width of a voxel in the world."""
        return float(self.layer.extent.step[self._columns.index(3)])

    def voxel_at(self, position: Any) -> Array | None:
        """Return the voxel at a place in the world, or None outside the image."""
        voxel = self._voxel(position)
        return voxel if ((voxel >= 0) & (voxel < self._lengths)).all() else None

    def visible(self) -> View | None:
        """Return the voxels on screen, or None if there are none or they are not a flat slice."""
        dims, camera = self.viewer.dims, self.viewer.scene.camera
        if dims.ndisplay != 2 or dims.ndim < self.layer.ndim:
            return None
        half = np.divide(self.viewer.canvas.size, 2 * camera.zoom)
        corners = np.tile(np.array(dims.point, float), (4, 1))
        signs = np.array(list(itertools.product((-1, 1), repeat=2)))
        corners[:, list(dims.displayed)] = camera.center[-2:] + signs * half
        voxels = np.array([self._voxel(corner) for corner in corners])
        starts = np.maximum(voxels.min(axis=0), 0).tolist()
        stops = np.minimum(voxels.max(axis=0) + 1, self._lengths).tolist()
        if np.any(np.greater_equal(starts, stops)) or stops[0] - starts[0] > 1:
            return None
        return View(starts[0], tuple(map(slice, starts[1:], stops[1:])))

    def fly_to(self, voxel: Array, span: float | None = None) -> None:
        """Centre a voxel; with ``span``, zoom so that the canvas is at most that many across."""
        dims, camera = self.viewer.dims, self.viewer.scene.camera
        dims.ndisplay = 2
        place = np.array(dims.point, float)
        place[-self.layer.ndim :] = self.layer.data_to_world(self.indices(voxel))
        dims.point = tuple(place)
        camera.center = tuple(place[list(dims.displayed)])
        if span is not None:
            camera.zoom = max(camera.zoom, min(self.viewer.canvas.size) / (span * self.pixel))

    def _voxel(self, position: Any) -> Array:
        voxel = np.zeros(4, np.int64)
        voxel[self._columns] = np.round(self.layer.world_to_data(position))
        return voxel
