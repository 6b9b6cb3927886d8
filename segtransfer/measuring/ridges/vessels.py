"""Measure the segments of vessels and neurites, and count their order from a root."""

import logging
import math
from collections.abc import Container
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from segtransfer._errors import InputError
from segtransfer._types import Array, Shape
from segtransfer._wording import Option
from segtransfer.measuring.ridges.graph import CentrelineGraph
from segtransfer.measuring.rules import Rules
from segtransfer.objects.centrelines import Skeleton, tile_skeleton
from segtransfer.objects.curves import arc_length, mean_width
from segtransfer.objects.mask import Mask
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.workers import Runner

logger = logging.getLogger(__name__)

SEGMENTS = np.dtype(
    [
        ("owner", np.int64),
        ("length", np.float64),
        ("chord", np.float64),
        ("size", np.float64),
        ("ends", np.float64, (2, 3)),
        ("free_ends", np.int64),
        ("order", np.int64),
    ]
)
_FARTHEST_ROOT = 10  # pixels outside the outline
_LEAST_SLENDER = 6  # a ridge's length over its width, by its volume and surface; a ball has 2.3
_MOST_FILLED = 0.75  # the share of the image that one ridge can fill
_THIN = 6  # pixels of radius, below which anything is quickly thinned
_MOST_CROPPED = 1.5  # a round field's diameter over the shorter side of its picture
_OFF_CENTRE = 1.08  # how far such a field reaches from the picture's middle, in radii
_LEAST_OUTSIDE = 0.005  # the share of the centrelines that is more than stray marks


@dataclass(frozen=True)
class Vessels:
    """The centrelines of one frame. Each edge of the graph has a ``row`` in ``segments``.

    A ring's chord is 0. ``roots`` has a node of each tree, and first that at the given root.
    ``no_ridges`` are the numbers of the objects that were not thinned.
    """

    skeleton: Skeleton
    graph: CentrelineGraph
    segments: Array
    roots: list[int]
    dims: int
    no_ridges: Array

    @property
    def branch_owners(self) -> Array:
        """The object of each branch point."""
        return self.skeleton.owners[[n for n, degree in self.graph.degrees.items() if degree > 2]]

    @property
    def tip_owners(self) -> Array:
        """The object of each free end."""
        return self.skeleton.owners[[n for n, degree in self.graph.degrees.items() if degree == 1]]

    def reach_corners(self, shape: Shape) -> bool:
        """Whether the centrelines of a 2D image run on where a round field of view would end."""
        sides = np.array(shape[1:])
        radius = min(sides.max(), _MOST_CROPPED * sides.min()) / 2
        distances = np.linalg.norm(self.skeleton.voxels[:, 1:] - sides / 2, axis=1)
        return bool((distances > _OFF_CENTRE * radius).sum() > _LEAST_OUTSIDE * len(distances))

    def width_at(self, node: int) -> float:
        rows = self.segments[[edge.row for _, edge in self.graph.edges_at(node)]]
        return float(mean_width(rows["size"].sum(), rows["length"].sum(), self.dims))


def trace_vessels(
    mask: Mask, instances: TileStore, frame: int, rows: Array, rules: Rules, runner: Runner
) -> Vessels:
    """Only the centrelines are held in memory, which are a tiny share of the voxels."""
    grid, no_ridges = instances.grid, _no_ridges(mask, rows)
    thin = partial(tile_skeleton, instances, frame, no_ridges, mask.steps)
    tiles = runner.map("Thinning", thin, grid, len(grid))
    skeleton = Skeleton(*map(np.concatenate, zip(*tiles, strict=True)))
    graph = CentrelineGraph(skeleton, mask.steps, rules.prune)
    vessels = Vessels(skeleton, graph, _segments(mask, skeleton, graph), [], mask.dims, no_ridges)
    roots = _roots(vessels, rules.root)
    if rules.max_order is not None:
        _count_orders(vessels, roots)
        is_high = vessels.segments["order"] > rules.max_order
        graph.cut([edge for edge in graph.edges() if is_high[edge.row]])
        vessels = replace(vessels, segments=_segments(mask, skeleton, graph))
        roots = _roots(vessels, rules.root, preferred=set(roots))
    _count_orders(vessels, roots)
    vessels.roots.extend(roots)
    return vessels


def _no_ridges(mask: Mask, rows: Array) -> Array:
    """Return the numbers of the thick, compact objects, if they make up most of the mask."""
    dims, volumes = mask.dims, rows["voxels"] * mask.voxel_size
    radii = (dims - 1) * volumes / rows["surface"]  # of a tube with this volume and surface
    lengths = volumes / (np.pi * radii**2 if dims == 3 else 2 * radii)
    is_solid = rows["voxels"] > _MOST_FILLED * math.prod(mask.shape)
    is_compact = (lengths < _LEAST_SLENDER * 2 * radii) & (radii > _THIN * mask.steps.min())
    share = rows["voxels"][is_solid | is_compact].sum() / max(rows["voxels"].sum(), 1)
    if share <= 0.5:
        return rows["number"][:0]
    logger.warning(
        "%.0f %% of the mask is in solid or round objects, which are not ridges and get no "
        "centrelines. Check that the mask is not inverted, or measure it without %s.",
        100 * share,
        Option("ridges", True),
    )
    return rows["number"][is_solid | is_compact]


def _segments(mask: Mask, skeleton: Skeleton, graph: CentrelineGraph) -> Array:
    edges, degrees = list(graph.edges()), graph.degrees
    segments, rows = np.zeros(len(edges), SEGMENTS), np.full(len(skeleton.voxels), -1)
    lengths, ends = segments["length"], segments["ends"]
    for row, edge in enumerate(edges):
        path = graph.path(edge.voxels)
        lengths[row], ends[row, 0], ends[row, 1] = arc_length(path), path[0], path[-1]
        edge.row = rows[edge.voxels] = row
    nodes = np.array([(edge.start, edge.end) for edge in edges], np.int64).reshape(-1, 2)
    segments["owner"] = skeleton.owners[nodes[:, 0]]
    segments["chord"] = np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1) * (
        nodes[:, 0] != nodes[:, 1]
    )
    tips = [node for node, degree in degrees.items() if degree == 1]
    segments["free_ends"] = np.isin(nodes, tips).sum(axis=1)
    sizes = _voxels_by_segment(skeleton, rows, tips, mask.steps)
    segments["size"][: len(sizes)] = sizes * mask.voxel_size
    return segments


def _voxels_by_segment(skeleton: Skeleton, rows: Array, tips: list[int], steps: Array) -> Array:
    """A voxel goes to the nearest segment of its object, unless it is of a twig that was pruned."""
    on_line, catchments = rows >= 0, skeleton.catchments
    if not len(kept := np.flatnonzero(on_line)):
        return np.zeros(0)
    # A fourth coordinate keeps the objects out of each other's reach.
    owners = np.unique(np.r_[skeleton.owners[kept], catchments[:, 3]], return_inverse=True)[1]
    apart = owners * 4 * (skeleton.radii.max() + steps.max())
    places = np.column_stack([np.r_[skeleton.voxels[kept], catchments[:, :3]] * steps, apart])
    line, others = places[: len(kept)], places[len(kept) :]
    gaps, nearest = KDTree(line).query(others)
    is_near = gaps <= 2 * skeleton.radii[kept[nearest]]
    sizes = np.bincount(kept[nearest], catchments[:, 4] * is_near, len(rows))
    # A rounded end lies beyond the line, and would widen it. So a tip counts as half a usual step.
    shares = np.ones(len(rows))
    shares[tips] = 0
    inner, counts, ends = (
        np.bincount(rows[on_line], weights[on_line])
        for weights in (sizes * shares, shares, 1 - shares)
    )
    whole = np.bincount(rows[on_line], sizes[on_line])
    return np.where(counts > 0, inner * (1 + ends / 2 / np.maximum(counts, 1)), whole)


def _roots(
    vessels: Vessels, place: tuple[float, ...] | None, preferred: Container[int] = ()
) -> list[int]:
    """A tree starts at the node nearest to a given place, or else at its widest free end."""
    graph = vessels.graph
    given = None if place is None else _nearest_node(vessels, np.array(place))
    sections = (vessels.segments["size"] / vessels.segments["length"].clip(1e-12)).tolist()

    def rank(node: int) -> tuple[bool, bool, bool, float]:
        is_tip = graph.degrees[node] == 1
        return node == given, node in preferred, is_tip, sections[graph.edges_at(node)[0][1].row]

    roots = [max(nodes, key=rank) for nodes in graph.trees()]
    return sorted(roots, key=lambda root: root != given)


def _nearest_node(vessels: Vessels, place: Array) -> int:
    """Return the nearer end of the segment whose outline is nearest to a place."""
    graph = vessels.graph
    gaps = np.linalg.norm(graph.places - place, axis=1) - graph.radii
    edge = min(graph.edges(), key=lambda edge: gaps[edge.voxels].min(), default=None)
    if edge is None or gaps[edge.voxels].min() > _FARTHEST_ROOT * graph.steps[2]:
        raise InputError(
            "There is no vessel or neurite at the root. Give a voxel on it, with the row before "
            "the column, in pixels from 0."
        )
    return edge.start if 2 * gaps[edge.voxels].argmin() < len(edge.voxels) else edge.end


def _count_orders(vessels: Vessels, roots: list[int]) -> None:
    """A segment at a root has the order 1, and each branch point on the way to it adds 1."""
    orders = vessels.segments["order"]
    for root in roots:
        passed = {root: 0}
        for near, far, edge in vessels.graph.walk(root):
            orders[edge.row] = passed[near] + 1
            passed.setdefault(far, passed[near] + 1)
