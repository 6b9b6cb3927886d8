"""Measure the segments of vessels and neurites, and turn their graph into trees."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from segtransfer._types import Array
from segtransfer.measuring.ridges.graph import centreline_graph
from segtransfer.measuring.shapes import arc_length, arc_positions, smoothed_path
from segtransfer.objects.centrelines import Skeleton, tile_skeleton
from segtransfer.objects.mask import Mask
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.workers import Runner

SEGMENTS = np.dtype(
    [
        ("owner", np.int64),
        ("length", np.float64),
        ("chord", np.float64),
        ("size", np.float64),
        ("ends", np.float64, (2, 3)),
        ("free_ends", np.int64),
    ]
)
_NODE_SPACING = 3.0  # pixels


@dataclass(frozen=True)
class Vessels:
    """The centrelines of one frame. Each edge of the graph has a ``row`` in ``segments``.

    ``lengths`` is each centreline voxel's share of the length. A ring's chord is 0.
    """

    skeleton: Skeleton
    graph: nx.MultiGraph
    segments: Array
    lengths: Array
    steps: Array
    dims: int

    @property
    def branch_owners(self) -> Array:
        """The object of each branch point."""
        return self.skeleton.owners[[node for node, degree in self.graph.degree if degree > 2]]

    def nearest(self, place: Array) -> tuple[int, float] | None:
        """Return the node of the segment nearest to a place, and the gap to that one's outline."""
        best = None
        for first, last, edge in self.graph.edges(data=True):
            voxels = edge["voxels"]
            gaps = np.linalg.norm(self.skeleton.voxels[voxels] * self.steps - place, axis=1)
            gaps -= self.skeleton.radii[voxels]
            if best is None or gaps.min() < best[1]:
                other = last if edge["start"] == first else first
                best = edge["start"] if 2 * gaps.argmin() < len(gaps) else other, gaps.min()
        return best

    def trees(self, root: int | None = None) -> Iterator[tuple[Array, float, int]]:
        """Yield each node's place, radius and parent, counted from 1 with -1 for none.

        A tree starts at ``root``, or at its widest free end. A loop is cut, and keeps its length.
        """
        graph, count = self.graph, 0
        parts = nx.connected_components(graph) if root is None else [{root}]
        for part in parts:
            start = max(part, key=lambda node: (graph.degree(node) == 1, self._width_at(node)))
            count += 1
            numbers = {start: count}
            yield self.skeleton.voxels[start] * self.steps, self._width_at(start) / 2, -1
            for first, last, key in nx.edge_bfs(graph, start):
                parent = numbers[first]
                for place, radius in self._nodes_along(graph.edges[first, last, key], first):
                    yield place, radius, parent
                    parent = count = count + 1
                numbers.setdefault(last, count)

    def _width_at(self, node: int) -> float:
        rows = self.segments[[row for _, _, row in self.graph.edges(node, data="row")]]
        return float(mean_width(rows["size"].sum(), rows["length"].sum(), self.dims))

    def _nodes_along(self, edge: dict[str, Any], first: int) -> Iterator[tuple[Array, float]]:
        voxels = edge["voxels"][:: 1 if edge["start"] == first else -1]
        path, row = _path(self.skeleton, voxels, self.steps), self.segments[edge["row"]]
        along = arc_positions(path)
        count = max(round(along[-1] / (_NODE_SPACING * self.steps.min())), 1)
        shares = np.linspace(0, 1, count + 1)[1:]
        places = np.column_stack([np.interp(shares * along[-1], along, axis) for axis in path.T])
        # Distances to the outline give the taper, and the segment's size the exact mean.
        taper = ndimage.gaussian_filter1d(self.skeleton.radii[voxels], 2)
        radii = taper / taper.mean() * mean_width(row["size"], row["length"], self.dims) / 2
        return zip(places, np.interp(shares, np.linspace(0, 1, len(radii)), radii), strict=True)


def trace_vessels(mask: Mask, instances: TileStore, frame: int, runner: Runner) -> Vessels:
    """Only the centrelines are held in memory, which are a tiny share of the voxels."""
    steps, grid = mask.steps, instances.grid
    classes, numbers = mask.volume(mask.classes, frame), mask.volume(instances.read, frame)
    tiles = runner.map("Thinning", partial(tile_skeleton, classes, numbers, steps), grid, len(grid))
    skeleton = Skeleton(*map(np.concatenate, zip(*tiles, strict=True)))
    graph = centreline_graph(skeleton, steps)
    segments = np.zeros(graph.number_of_edges(), SEGMENTS)
    lengths, rows = np.zeros(len(skeleton.voxels)), np.full(len(skeleton.voxels), -1)
    for row, (first, last, edge) in enumerate(graph.edges(data=True)):
        voxels, edge["row"] = edge["voxels"], row
        path = _path(skeleton, voxels, steps)
        length = arc_length(path)
        chord = np.linalg.norm(path[-1] - path[0]) * (first != last)
        free_ends = sum(graph.degree(node) == 1 for node in (first, last))
        owner = skeleton.owners[voxels[len(voxels) // 2]]
        segments[row] = (owner, length, chord, 0, path[[0, -1]], free_ends)
        np.add.at(lengths, voxels, length / len(voxels))
        rows[voxels] = row
    tips = [node for node, degree in graph.degree if degree == 1]
    sizes = _voxels_by_segment(skeleton, rows, tips, steps)
    segments["size"][: len(sizes)] = sizes * mask.voxel_size
    return Vessels(skeleton, graph, segments, lengths, steps, mask.dims)


def mean_width(size: Any, length: Any, dims: int) -> Any:
    """The width of the ribbon, or in 3D of the round tube, that has this size and length."""
    section = size / np.where(length > 0, length, np.nan)
    return section if dims == 2 else 2 * np.sqrt(section / np.pi)


def _path(skeleton: Skeleton, voxels: list[int], steps: Array) -> Array:
    return smoothed_path(skeleton.voxels[voxels] * steps, steps)


def _voxels_by_segment(skeleton: Skeleton, rows: Array, tips: list[int], steps: Array) -> Array:
    """A voxel goes to the nearest segment, unless it is of a speck that has no centreline."""
    sizes, on_line = np.zeros(len(rows)), rows >= 0
    for label in np.unique(skeleton.labels[on_line]):
        kept = np.flatnonzero(on_line & (skeleton.labels == label))
        loads = skeleton.loads[skeleton.loads[:, 3] == label]
        gaps, nearest = KDTree(skeleton.voxels[kept] * steps).query(loads[:, :3] * steps)
        is_near = gaps <= 2 * skeleton.radii[kept[nearest]]
        sizes += np.bincount(kept[nearest], loads[:, 4] * is_near, len(rows))
    # A rounded end lies beyond the line, and would widen it. So a tip counts as half a usual step.
    shares = np.ones(len(rows))
    shares[tips] = 0
    inner, counts, ends = (
        np.bincount(rows[on_line], weights[on_line])
        for weights in (sizes * shares, shares, 1 - shares)
    )
    whole = np.bincount(rows[on_line], sizes[on_line])
    return np.where(counts > 0, inner * (1 + ends / 2 / np.maximum(counts, 1)), whole)
