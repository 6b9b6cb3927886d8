"""Centreline voxels as a graph of segments between ends and branch points, without spurs."""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from segtransfer._jit import jit
from segtransfer._types import Array
from segtransfer.objects.centrelines import Skeleton
from segtransfer.objects.curves import arc_length, smoothed_path

_STEPS = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if any(step)])
_SQUARES = (_STEPS**2).sum(axis=1)
# Bit a of entry b: neighbour b is reached through neighbour a in two steps shorter than its own.
_DETOURS = (1 << np.arange(len(_STEPS))) @ (
    (_SQUARES[:, None] < _SQUARES) & (((_STEPS[:, None] - _STEPS) ** 2).sum(axis=2) < _SQUARES)
)
_SPUR = 2.0  # radii of its vessel: a shorter twig is a bump on the wall
_PINHOLE = 8.0  # radii: a shorter loop runs around a fault in the mask


@dataclass(eq=False, slots=True)
class Edge:
    """A stretch between two nodes. ``steps_length`` is that of the staircase of its voxels."""

    start: int
    end: int
    voxels: Array
    steps_length: float
    row: int = -1

    def voxels_from(self, node: int) -> Array:
        return self.voxels if self.start == node else self.voxels[::-1]


class CentrelineGraph:
    """Nodes are indices of the skeleton's voxels. Two nodes can have several edges between them."""

    def __init__(self, skeleton: Skeleton, steps: Array, shortest_twig: float) -> None:
        self.places, self.radii, self.steps = skeleton.voxels * steps, skeleton.radii, steps
        self.adjacent: dict[int, dict[int, list[Edge]]] = {}
        self.degrees: dict[int, int] = {}
        voxels, ends = _traced(*_neighbours(skeleton))
        for start, end in itertools.pairwise(ends.tolist()):
            self._add(int(voxels[start]), int(voxels[end - 1]), voxels[start:end])
        self._prune(0)
        self._join_crossings()
        self._prune(0)
        if shortest_twig:
            self._prune(shortest_twig)

    def edges_at(self, node: int) -> list[tuple[int, Edge]]:
        """Return a node's edges, each with the node at its other end."""
        return [(other, edge) for other, edges in self.adjacent[node].items() for edge in edges]

    def edges(self) -> Iterator[Edge]:
        done = set()
        for node in self.adjacent:
            yield from (edge for other, edge in self.edges_at(node) if other not in done)
            done.add(node)

    def walk(self, root: int) -> Iterator[tuple[int, int, Edge]]:
        """Yield every edge that a node is connected to, breadth first, from its nearer end."""
        waiting, reached, walked = deque([root]), {root}, set()
        while waiting:
            node = waiting.popleft()
            for other, edge in self.edges_at(node):
                if other not in reached:
                    reached.add(other)
                    waiting.append(other)
                if edge not in walked:
                    walked.add(edge)
                    yield node, other, edge

    def trees(self) -> Iterator[list[int]]:
        """Yield the nodes of each connected part."""
        seen: set[int] = set()
        for first in self.adjacent:
            if first not in seen:
                nodes = list(dict.fromkeys([first, *(far for _, far, _ in self.walk(first))]))
                seen.update(nodes)
                yield nodes

    def path(self, voxels: Array) -> Array:
        return smoothed_path(self.places[voxels], self.steps, 0.0)

    def cut(self, edges: Iterable[Edge]) -> None:
        """Remove some edges, and join those that then meet in twos."""
        for edge in edges:
            self._remove(edge)
        for node in list(self.adjacent):
            if self.degrees.get(node) == 0:
                self._forget(node)
            elif self.degrees.get(node) == 2:
                self._dissolve(node)

    def _add(self, start: int, end: int, voxels: Array, length: float | None = None) -> None:
        edge = Edge(
            start, end, voxels, arc_length(self.places[voxels]) if length is None else length
        )
        between = self.adjacent.setdefault(start, {}).setdefault(end, [])
        between.append(edge)
        self.adjacent.setdefault(end, {})[start] = between
        for node in (start, end):
            self.degrees[node] = self.degrees.get(node, 0) + 1

    def _remove(self, edge: Edge) -> None:
        between = self.adjacent[edge.start][edge.end]
        between.remove(edge)
        for node, other in ((edge.start, edge.end), (edge.end, edge.start)):
            self.degrees[node] -= 1
            if not between:
                self.adjacent[node].pop(other, None)

    def _forget(self, node: int) -> None:
        for _, edge in self.edges_at(node):
            self._remove(edge)
        del self.adjacent[node], self.degrees[node]

    def _prune(self, shortest: float) -> None:
        """Take the shortest spur off each junction in turn, so that a forked end keeps one tip."""
        waiting, degrees = list(self.adjacent), self.degrees
        while waiting:
            node = waiting.pop()
            if degrees.get(node, 0) < 2:
                continue
            if degrees[node] == 2:
                waiting += self._dissolve(node)
                continue
            spurs = []
            for other, edge in self.edges_at(node):
                limit = _PINHOLE if other == node else _SPUR * (degrees[other] == 1)
                if limit and (
                    edge.steps_length < limit * self.radii[node]
                    or (shortest and arc_length(self.path(edge.voxels)) < shortest)
                ):
                    spurs.append((edge.steps_length, other, edge))
            if spurs:
                _, other, edge = min(spurs, key=lambda spur: spur[:2])
                self._remove(edge)
                for end in {node, other}:
                    if not degrees[end]:
                        self._forget(end)
                waiting += [node, *self.adjacent.get(node, ())]

    def _dissolve(self, node: int) -> list[int]:
        """Make one segment of the two that meet at a node, and return its ends."""
        edges = self.edges_at(node)
        if len(edges) == 1:  # a ring
            return []
        (first, one), (last, other) = edges
        self._forget(node)
        self._add(
            first, last, np.concatenate([one.voxels_from(node)[::-1], other.voxels_from(node)])
        )
        return [first, last]

    def _join_crossings(self) -> None:
        """Count as one the two junctions within a width that thinning leaves at a crossing."""
        nodes = np.fromiter(self.adjacent, np.int64)
        for node in nodes[np.argsort(-self.radii[nodes], kind="stable")].tolist():
            while self.degrees.get(node, 0) > 2 and (near := self._near_junction(node)):
                other, link = near
                self._remove(link)
                for end, edge in self.edges_at(other):
                    end = node if end == other else end
                    self._add(node, end, edge.voxels_from(other), edge.steps_length)
                self._forget(other)

    def _near_junction(self, node: int) -> tuple[int, Edge] | None:
        for other, edge in self.edges_at(node):
            if other != node and self.degrees[other] > 2:
                width = self.radii[node] + self.radii[other]
                if (
                    edge.steps_length < width
                    and math.dist(self.places[node], self.places[other]) < width
                ):
                    return other, edge
        return None


def _neighbours(skeleton: Skeleton) -> tuple[Array, Array]:
    """Return the neighbours of all voxels in a row, and where those of each one begin.

    A neighbour is of the same object, and cannot be reached by two shorter steps.
    """
    voxels = skeleton.voxels + 1
    height, width = voxels.max(axis=0, initial=0)[1:] + 2
    strides = np.array([height * width, width, 1])
    keys, owners = voxels @ strides, skeleton.owners
    order = np.argsort(keys)
    ranked, beside = keys[order], np.empty((len(keys), len(_STEPS)), np.int32)
    present = np.zeros(len(keys), np.int64)  # a bit for each step
    for step, offset in enumerate(_STEPS @ strides):
        found = beside[:, step] = order.take(np.searchsorted(ranked, keys + offset), mode="clip")
        present |= ((keys[found] == keys + offset) & (owners[found] == owners)) << step
    is_kept = np.column_stack(
        [present & (1 << step | detour) == 1 << step for step, detour in enumerate(_DETOURS)]
    )
    return beside[is_kept], np.r_[0, np.cumsum(is_kept.sum(axis=1))]


@jit()
def _traced(neighbours: Array, begins: Array) -> tuple[Array, Array]:
    """Return the voxels of all paths between ends and junctions in a row, and where each begins."""
    degrees = begins[1:] - begins[:-1]
    is_walked = np.zeros(len(neighbours), np.bool_)  # for each step from a voxel to a neighbour
    paths, ends, count = np.empty(len(neighbours) + 1, np.int32), [0], 0
    for rings in (False, True):  # what is left after the ends and junctions are closed rings
        for start in range(len(degrees)):
            if (degrees[start] == 2) != rings:
                continue
            for step in range(begins[start], begins[start + 1]):
                if is_walked[step]:
                    continue
                here, paths[count] = start, start
                while True:
                    before, here = here, neighbours[step]
                    back = begins[here]
                    while neighbours[back] != before:
                        back += 1
                    is_walked[step] = is_walked[back] = True
                    count += 1
                    paths[count] = here
                    if here == start or degrees[here] != 2:
                        break
                    step = 2 * begins[here] + 1 - back
                count += 1
                ends.append(count)
    return paths[:count].copy(), np.array(ends)
