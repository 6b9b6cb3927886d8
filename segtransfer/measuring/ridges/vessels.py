"""Measure the segments of vessels and neurites."""

from dataclasses import dataclass
from functools import partial

import networkx as nx
import numpy as np
from scipy.spatial import KDTree

from segtransfer._types import Array
from segtransfer.measuring.ridges.graph import centreline_graph
from segtransfer.objects.centrelines import Skeleton, tile_skeleton
from segtransfer.objects.curves import arc_length, smoothed_path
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
        path = smoothed_path(skeleton.voxels[voxels] * steps, steps)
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


def _voxels_by_segment(skeleton: Skeleton, rows: Array, tips: list[int], steps: Array) -> Array:
    """A voxel goes to the nearest segment, unless it is of a speck that has no centreline."""
    sizes, on_line = np.zeros(len(rows)), rows >= 0
    for label in np.unique(skeleton.labels[on_line]):
        kept = np.flatnonzero(on_line & (skeleton.labels == label))
        catchments = skeleton.catchments[skeleton.catchments[:, 3] == label]
        gaps, nearest = KDTree(skeleton.voxels[kept] * steps).query(catchments[:, :3] * steps)
        is_near = gaps <= 2 * skeleton.radii[kept[nearest]]
        sizes += np.bincount(kept[nearest], catchments[:, 4] * is_near, len(rows))
    # A rounded end lies beyond the line, and would widen it. So a tip counts as half a usual step.
    shares = np.ones(len(rows))
    shares[tips] = 0
    inner, counts, ends = (
        np.bincount(rows[on_line], weights[on_line])
        for weights in (sizes * shares, shares, 1 - shares)
    )
    whole = np.bincount(rows[on_line], sizes[on_line])
    return np.where(counts > 0, inner * (1 + ends / 2 / np.maximum(counts, 1)), whole)
