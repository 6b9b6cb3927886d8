"""Centreline voxels as a graph of segments between ends and branch points, without spurs."""

import itertools
from typing import Any

import networkx as nx
import numpy as np

from segtransfer._types import Array
from segtransfer.objects.centrelines import Skeleton
from segtransfer.objects.curves import arc_length

_STEPS = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if any(step)])
_SQUARES = (_STEPS**2).sum(axis=1)
# Entry (a, b): neighbour b is reached through neighbour a in two steps, each shorter than its own.
_DETOURS = (_SQUARES[:, None] < _SQUARES) & (
    ((_STEPS[:, None] - _STEPS) ** 2).sum(axis=2) < _SQUARES
)
_SPUR = 2.0  # radii of its vessel: a shorter twig is a bump on the wall
_PINHOLE = 8.0  # radii: a shorter loop runs around a fault in the mask


def centreline_graph(skeleton: Skeleton, steps: Array) -> nx.MultiGraph:
    """Nodes are indices of voxels. An edge has its ``voxels``, from the node named ``start``."""
    graph, places = _traced(_neighbours(skeleton)), skeleton.voxels * steps
    _prune(graph, places, skeleton.radii)
    _join_crossings(graph, places, skeleton.radii)
    _prune(graph, places, skeleton.radii)
    return graph


def _neighbours(skeleton: Skeleton) -> list[list[int]]:
    """A neighbour does not count if it can be reached by two shorter steps."""
    voxels = skeleton.voxels + 1
    height, width = voxels.max(axis=0, initial=0)[1:] + 2
    strides = np.array([height * width, width, 1]) * 256
    keys = voxels @ strides + skeleton.labels
    order = np.argsort(keys)
    ranked, found = keys[order], np.empty((len(keys), len(_STEPS)), np.int32)
    for column, offset in enumerate(_STEPS @ strides):
        at = np.minimum(np.searchsorted(ranked, keys + offset), len(keys) - 1)
        found[:, column] = np.where(ranked[at] == keys + offset, order[at], -1)
    joined = (found >= 0) & ~((found >= 0) @ _DETOURS)
    flat, ends = found[joined].tolist(), np.cumsum(joined.sum(axis=1)).tolist()
    return [flat[start:end] for start, end in itertools.pairwise([0, *ends])]


def _traced(neighbours: list[list[int]]) -> nx.MultiGraph:
    graph, walked = nx.MultiGraph(), set()
    is_seen = [False] * len(neighbours)
    # Ends and junctions first; what is left after them are closed rings.
    for start in sorted(range(len(neighbours)), key=lambda voxel: len(neighbours[voxel]) == 2):
        for second in () if is_seen[start] else neighbours[start]:
            if (start, second) in walked:
                continue
            path = [start, second]
            while path[-1] != start and len(around := neighbours[path[-1]]) == 2:
                is_seen[path[-1]] = True
                path.append(around[around[0] == path[-2]])
            walked.add((path[-1], path[-2]))
            graph.add_edge(start, path[-1], start=start, voxels=path)
    return graph


def _prune(graph: nx.MultiGraph, places: Array, radii: Array) -> None:
    """Take the shortest spur off each junction in turn, so that a forked end keeps one tip."""
    waiting = list(graph)
    while waiting:
        node = waiting.pop()
        if node not in graph or graph.degree(node) < 2:
            continue
        if graph.degree(node) == 2:
            waiting += _dissolve(graph, node)
            continue
        spurs = []
        for _, other, key, voxels in graph.edges(node, keys=True, data="voxels"):
            limit = _PINHOLE if other == node else _SPUR * (graph.degree(other) == 1)
            if limit and (length := arc_length(places[voxels])) < limit * radii[node]:
                spurs.append((length, other, key))
        if spurs:
            _, other, key = min(spurs)
            graph.remove_edge(node, other, key)
            graph.remove_nodes_from([end for end in {node, other} if not graph.degree(end)])
            waiting += [node, *graph.adj.get(node, ())]


def _dissolve(graph: nx.MultiGraph, node: int) -> list[int]:
    """Make one segment of the two that meet at a node, and return its ends."""
    edges = list(graph.edges(node, data=True))
    if len(edges) == 1:  # a ring
        return []
    (_, first, one), (_, last, other) = edges
    inward, outward = voxels_from(one, node)[::-1], voxels_from(other, node)
    graph.remove_node(node)
    graph.add_edge(first, last, start=first, voxels=inward + outward)
    return [first, last]


def _join_crossings(graph: nx.MultiGraph, places: Array, radii: Array) -> None:
    """Where vessels cross, thinning leaves two junctions within one width. They count as one."""
    for node in sorted(graph, key=lambda node: -radii[node]):
        while node in graph and graph.degree(node) > 2:
            near = [
                (other, key)
                for _, other, key, voxels in graph.edges(node, keys=True, data="voxels")
                if other != node and graph.degree(other) > 2
                if max(arc_length(places[voxels]), np.linalg.norm(places[node] - places[other]))
                < radii[node] + radii[other]
            ]
            if not near:
                break
            other, key = near[0]
            graph.remove_edge(node, other, key)
            for _, end, edge in list(graph.edges(other, data=True)):
                voxels = voxels_from(edge, other)
                graph.add_edge(node, node if end == other else end, start=node, voxels=voxels)
            graph.remove_node(other)


def voxels_from(edge: dict[str, Any], node: int) -> list[int]:
    """Return an edge's voxels, starting at one of its nodes."""
    return edge["voxels"] if edge["start"] == node else edge["voxels"][::-1]
