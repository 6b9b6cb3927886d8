"""Write the centrelines of vessels or neurites as an SWC file."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from scipy import ndimage

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.io.annotations.swc import write_swc
from segtransfer.io.faults import shape_text
from segtransfer.measuring.properties import FrameMeasures
from segtransfer.measuring.ridges.vessels import Vessels
from segtransfer.objects.curves import arc_positions, mean_width, smoothed_path
from segtransfer.objects.mask import Mask

_NODE_SPACING = 3.0  # pixels
_FARTHEST_ROOT = 10  # pixels outside the outline


def root_place(root: str | Sequence[float], mask: Mask) -> Array:
    """Return the place of a voxel that is given as ``([z,] y, x)``."""
    axes, shape = ",".join("zyx"[-mask.dims :]), mask.shape[-mask.dims :]
    try:
        voxel = np.array(
            re.split(r"[,\s]+", root.strip()) if isinstance(root, str) else root, float
        )
    except (TypeError, ValueError):
        voxel = np.zeros(0)
    if voxel.shape != (mask.dims,) or not ((voxel >= 0) & (voxel < shape)).all():
        raise InputError(
            f"The root {root!r} is no voxel of the mask, which is {shape_text(shape)}. Give it as "
            f"{axes}, in pixels from 0."
        )
    return np.r_[np.zeros(3 - mask.dims), voxel] * mask.steps


def write_tracing(path: Path, mask: Mask, found: FrameMeasures, place: Array | None) -> None:
    vessels, root = found.vessels, None
    assert vessels is not None
    if place is not None:
        root, gap = _nearest(vessels, place) or (None, np.inf)
        if gap > _FARTHEST_ROOT * mask.steps[2]:
            raise InputError(
                "There is no vessel or neurite at the root. Give a voxel on it, with the row "
                "before the column, in pixels from 0."
            )
    # With no voxel size, tracing programs count z in slices.
    unit, scale = ("micrometres", 1.0) if mask.unit == "um" else ("pixels", mask.steps)
    nodes = ((at / scale, radius, parent) for at, radius, parent in _trees(vessels, root))
    write_swc(path, nodes, unit)


def _nearest(vessels: Vessels, place: Array) -> tuple[int, float] | None:
    """Return the node of the segment nearest to a place, and the gap to that one's outline."""
    best = None
    for first, last, edge in vessels.graph.edges(data=True):
        voxels = edge["voxels"]
        gaps = np.linalg.norm(vessels.skeleton.voxels[voxels] * vessels.steps - place, axis=1)
        gaps -= vessels.skeleton.radii[voxels]
        if best is None or gaps.min() < best[1]:
            other = last if edge["start"] == first else first
            best = edge["start"] if 2 * gaps.argmin() < len(gaps) else other, gaps.min()
    return best


def _trees(vessels: Vessels, root: int | None = None) -> Iterator[tuple[Array, float, int]]:
    """Yield each node's place, radius and parent, counted from 1 with -1 for none.

    A tree starts at ``root``, or at its widest free end. A loop is cut, and keeps its length.
    """
    graph, count = vessels.graph, 0
    parts = nx.connected_components(graph) if root is None else [{root}]
    for part in parts:
        start = max(part, key=lambda node: (graph.degree(node) == 1, _width_at(vessels, node)))
        count += 1
        numbers = {start: count}
        yield vessels.skeleton.voxels[start] * vessels.steps, _width_at(vessels, start) / 2, -1
        for first, last, key in nx.edge_bfs(graph, start):
            parent = numbers[first]
            for place, radius in _nodes_along(vessels, graph.edges[first, last, key], first):
                yield place, radius, parent
                parent = count = count + 1
            numbers.setdefault(last, count)


def _width_at(vessels: Vessels, node: int) -> float:
    rows = vessels.segments[[row for _, _, row in vessels.graph.edges(node, data="row")]]
    return float(mean_width(rows["size"].sum(), rows["length"].sum(), vessels.dims))


def _nodes_along(
    vessels: Vessels, edge: dict[str, Any], first: int
) -> Iterator[tuple[Array, float]]:
    voxels = edge["voxels"][:: 1 if edge["start"] == first else -1]
    path = smoothed_path(vessels.skeleton.voxels[voxels] * vessels.steps, vessels.steps)
    along, row = arc_positions(path), vessels.segments[edge["row"]]
    count = max(round(along[-1] / (_NODE_SPACING * vessels.steps.min())), 1)
    shares = np.linspace(0, 1, count + 1)[1:]
    places = np.column_stack([np.interp(shares * along[-1], along, axis) for axis in path.T])
    # Distances to the outline give the taper, and the segment's size the exact mean.
    taper = ndimage.gaussian_filter1d(vessels.skeleton.radii[voxels], 2)
    radii = taper / taper.mean() * mean_width(row["size"], row["length"], vessels.dims) / 2
    return zip(places, np.interp(shares, np.linspace(0, 1, len(radii)), radii), strict=True)
