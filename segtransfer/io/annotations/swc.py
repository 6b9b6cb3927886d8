"""SWC tracings, which are drawn onto an image's grid region by region."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from segtransfer._errors import InputError
from segtransfer._grid import grow, relative, shape_of
from segtransfer._types import Array, Region
from segtransfer._wording import Option
from segtransfer.io.faults import shape_text
from segtransfer.io.images.image import Image
from segtransfer.io.text import read_text

logger = logging.getLogger(__name__)
_LEAST_INSIDE = 0.9
_UNIT_LINE = "# Written by segtransfer, in "
_UNSURE_REACH = (1, 1, 1)


def read_swc(path: Path) -> tuple[Array, Array, Array]:
    """Return the nodes' (n, 3) z, y and x, their radii and their parents; a root is its own."""
    nodes: dict[float, tuple[int, list[float]]] = {}
    for number, line in enumerate(read_text(path, "an SWC tracing").split("\n"), 1):
        if not (content := line.partition("#")[0].strip()):
            continue
        cells = content.split() if len(content.split()) >= 7 else content.split(",")
        try:
            values = [float(re.sub(r",(?=\d)", ".", cell).rstrip(",")) for cell in cells[:7]]
        except ValueError:
            values = []
        if len(values) < 7 or not all(abs(value) < 1e15 for value in values):
            raise InputError(
                f"{path}, line {number} is {content[:60]!r}, but a node is seven numbers: "
                "id, type, x, y, z, radius, parent. Correct or remove the line."
            )
        if values[0] in nodes:
            raise InputError(f"{path}, line {number} repeats node {values[0]:g}. Renumber it.")
        nodes[values[0]] = number, values
    if not nodes:
        raise InputError(f"{path} has no nodes. Export the tracing again.")
    position = {node: at for at, node in enumerate(nodes)}
    parents = []
    for node, (number, values) in nodes.items():
        if values[6] > 0 and values[6] not in nodes:
            raise InputError(
                f"{path}, line {number} has the parent {values[6]:g}, which is not in the file. "
                "Export the whole tracing, or make it a root with -1."
            )
        parents.append(position.get(values[6], position[node]))
    table = np.array([values for _, values in nodes.values()])
    return table[:, 4:1:-1], table[:, 5].clip(0), np.array(parents)


def write_swc(path: Path, nodes: Iterable[tuple[Array, float, int]], unit: str) -> None:
    """Write nodes of a (z, y, x) place, a radius, and a parent that is counted from 1."""
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.write(f"{_UNIT_LINE}{unit}\n# id type x y z radius parent\n")
        for number, ((z, y, x), radius, parent) in enumerate(nodes, 1):
            file.write(f"{number} 0 {x:.7g} {y:.7g} {z:.7g} {radius:.5g} {parent}\n")


class Tracing:
    """Labels from an SWC file: a tapered tube per edge, never thinner than one voxel."""

    has_object_ids = True

    def __init__(self, path: Path, image: Image, class_names: tuple[str, ...]) -> None:
        if image.frames > 1:
            raise InputError(f"{path} traces one stack, but the image has {image.frames} frames.")
        self.spatial_shape, self.frames, self.class_names = image.spatial_shape, 1, class_names
        self._aspect = np.array(image.aspect or (1, 1, 1))
        points, radii, self._parents = read_swc(path)
        edges = (np.ones(len(points)), (np.arange(len(points)), self._parents))
        from scipy import sparse  # only now, since most commands start without SciPy

        graph = sparse.coo_array(edges, (len(points),) * 2)
        self._trees = sparse.csgraph.connected_components(graph, directed=False)[1]
        if not image.is_3d:
            points[:, 0] = 0
        voxel = _voxel_in_file_units(path, points, image)
        self._points, self._radii = points / voxel, radii / voxel[2]
        if self._radii.max() > max(self.spatial_shape):
            raise InputError(
                f"{path} has a radius of {radii.max():g}, wider than the image. Check its units."
            )
        ends = np.stack([self._points, self._points[self._parents]])
        reach = np.maximum(self._radii, self._radii[self._parents])[:, None] / self._aspect
        self._low = np.floor(ends.min(axis=0) - reach).astype(np.int64)
        self._high = np.ceil(ends.max(axis=0) + reach).astype(np.int64) + 1

    def read(self, region: Region, frame: int = 0) -> Array:
        """Return a (z, y, x) region as uint8, 1 inside the tracing."""
        return (self.read_ids(region) != 0).view(np.uint8)

    def read_near(self, region: Region) -> Array:
        """Return the tubes with their surroundings, of which a tracing says nothing.

        Its radii are rough, and a microscope smears a neurite over the slices beside it.
        """
        outer = grow(region, _UNSURE_REACH, self.spatial_shape)
        from scipy import ndimage

        near = ndimage.maximum_filter(self.read(outer), 2 * np.array(_UNSURE_REACH) + 1)
        return near[relative(region, outer)] > 0

    def read_ids(self, region: Region, frame: int = 0) -> Array:
        """Return a region with each tree's number, from 1."""
        labels = np.zeros(shape_of(region), np.int32)
        origin = np.array([part.start for part in region])
        low = np.maximum(self._low, origin)
        high = np.minimum(self._high, origin + labels.shape)
        for node in np.flatnonzero((low < high).all(axis=1)).tolist():
            box = tuple(map(slice, low[node] - origin, high[node] - origin))
            voxels = np.ix_(*map(np.arange, low[node], high[node]))
            labels[box][self._inside_edge(node, voxels)] = self._trees[node] + 1
        return labels

    def _inside_edge(self, node: int, voxels: tuple[Array, ...]) -> Array:
        parent = self._parents[node]
        edge = self._points[parent] - self._points[node]
        offsets = [at - start for at, start in zip(voxels, self._points[node], strict=True)]
        weights = self._aspect**2
        along = sum(o * e * w for o, e, w in zip(offsets, edge, weights, strict=True))
        along = np.clip(along / max(float(edge**2 @ weights), 1e-12), 0, 1)
        squared = sum(
            w * (o - along * e) ** 2 for o, e, w in zip(offsets, edge, weights, strict=True)
        )
        inside = squared <= (self._radii[node] * (1 - along) + self._radii[parent] * along) ** 2
        # The centreline takes the nearest voxel at each step along the edge's longest axis.
        longest = int(np.abs(edge).argmax())
        along = np.clip(offsets[longest] / (edge[longest] or 1), 0, 1)
        on_line = np.ones(inside.shape, bool)
        for offset, step in zip(offsets, edge, strict=True):
            on_line &= np.floor(along * step - offset + 0.5) == 0
        return inside | on_line


def _voxel_in_file_units(path: Path, points: Array, image: Image) -> Array:
    """Take the unit that a comment states, or else the one that fills the image best."""
    readings = {"pixels": np.ones(3)}
    if image.spacing_nm and image.aspect:
        nanometres = np.array(image.aspect) * image.spacing_nm["x"]
        readings |= {"micrometres": nanometres / 1000, "nanometres": nanometres}
    text = read_text(path, "an SWC tracing")
    stated = text.partition("\n")[0].removeprefix(_UNIT_LINE)
    if re.search(r"^\s*#.*\b(in|units?\W*)\s*(um|[µμ]m|micron|micromet)", text, re.I | re.M):
        stated = "micrometres" if "micrometres" in readings else stated
    if stated in readings:
        readings = {stated: readings[stated]}
    elif stated == "micrometres":
        raise InputError(
            "%s is in micrometres, but the image has no voxel size. Give its %s.",
            path,
            Option("spacing"),
        )
    inside = {
        unit: ((points / voxel >= -1) & (points / voxel <= image.spatial_shape)).all(axis=1).mean()
        for unit, voxel in readings.items()
    }
    fitting = [unit for unit in readings if inside[unit] >= _LEAST_INSIDE]
    if not fitting:
        raise InputError(
            "%s spans %s to %s (z, y, x), outside the image of %s. If it is in micrometres, give "
            "its %s.",
            path,
            shape_text(tuple(points.min(axis=0).astype(int))),
            shape_text(tuple(points.max(axis=0).astype(int))),
            shape_text(image.spatial_shape),
            Option("spacing"),
        )
    unit = min(fitting, key=lambda unit: (readings[unit][2], readings[unit][0]))
    if len(readings) > 1:
        logger.info("%s is read in %s, in which it fits the image best.", path.name, unit)
    if inside[unit] < 1:
        logger.warning("%s leaves the image; the part outside is ignored.", path.name)
    return readings[unit]
