"""How far each object is from the other classes, and how much of its surface is near them.

A surface is the middles of its voxels' exposed faces. A first sweep saves those of each tile. In a
second, each tile searches ever more distant tiles, for as long as those can hold a nearer face.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from segtransfer._grid import corner_of, shape_of
from segtransfer._types import Array
from segtransfer.measuring.voxel_sums import crofton_weights, runs_within
from segtransfer.objects.mask import Mask
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.workers import Runner

_CELL = 6  # pixels; the faces of an object within such a cube are first judged by one of them


@dataclass(frozen=True)
class _Surfaces:
    """Each object has its entry in ``numbers``, ``labels`` and ``regions``."""

    instances: TileStore
    frame: int
    folder: Path
    steps: Array
    dims: int
    classes: int
    numbers: Array
    labels: Array
    regions: Array

    def save(self, index: int) -> Array:
        """Save a tile's faces. Return for each class the first and the last corner of their box."""
        tile, whole = self.instances.grid[index], self.instances.grid.shape
        padded = tuple(slice(part.start - 1, part.stop + 1) for part in tile)
        runs = self.instances.read_runs(padded, self.frame)
        runs = runs._replace(values=np.searchsorted(self.numbers, runs.values) + 1)
        shape, own = shape_of(padded), runs_within(runs_within(runs, padded, tile), tile, padded)
        halves, objects, weights = self._faces(own.voxels(), runs.painted(shape))
        halves += 2 * corner_of(padded)
        is_cut: Any = ((halves < 0) | (halves > 2 * np.subtract(whole, 1))).any(axis=1)
        boxes = np.tile([[np.inf] * 3, [-np.inf] * 3], (self.classes, 1, 1))
        for label in np.unique(self.labels[objects]).tolist():
            of_class = self.labels[objects] == label
            arrays = (halves.astype(np.int32), objects, weights, is_cut)
            np.savez(self._path(index, label), *(array[of_class] for array in arrays))
            boxes[label - 1] = halves[of_class].min(axis=0), halves[of_class].max(axis=0)
        return boxes * self.steps / 2

    def _faces(self, voxels: Array, block: Array) -> tuple[Array, Array, Array]:
        """Return twice the middle of each exposed face of some voxels, its object and its weight.

        A voxel's surface by Crofton's formula is shared among its exposed faces.
        """
        steps, areas = crofton_weights(tuple(self.steps), self.dims == 3)
        face_areas = (np.abs(steps).sum(axis=1) == 1) / (np.abs(steps) @ self.steps)
        flat, offsets = block.ravel(), steps @ block.strides // block.itemsize
        across = np.flatnonzero(face_areas)
        is_exposed = np.column_stack([flat[voxels + to] != flat[voxels] for to in offsets[across]])
        index, sides = np.nonzero(is_exposed)
        voxels, ways, surfaces, exposed = voxels[index], across[sides], 0, 0
        for offset, area, face_area in zip(offsets, areas, face_areas, strict=True):
            is_other = flat[voxels + offset] != flat[voxels]
            surfaces, exposed = surfaces + area * is_other, exposed + face_area * is_other
        halves = 2 * np.column_stack(np.unravel_index(voxels, block.shape)) + steps[ways]
        return halves, flat[voxels] - 1, (face_areas[ways] * surfaces / exposed).astype(np.float32)

    def relate(self, boxes: Array, reach: float, index: int) -> Array:
        """Return rows of an object, a class, the distance, the surface within reach, and all."""
        rows = [np.zeros((0, 5))]
        for label in np.flatnonzero(np.isfinite(boxes[index, :, 0, 0])).tolist():
            for other, *columns in self._relate_class(boxes, reach, index, label + 1):
                rows.append(np.insert(np.column_stack(columns), 1, other, axis=1))
        return np.concatenate(rows)

    def _relate_class(
        self, boxes: Array, reach: float, index: int, label: int
    ) -> Iterator[tuple[int, Array, Array, Array, Array]]:
        places, owners, weights, is_cut = self._load(index, label)
        objects, owners = np.unique(owners, return_inverse=True)
        cells = ((places - places.min(axis=0)) // (_CELL * self.steps.min())).astype(np.int64).T
        keys = np.ravel_multi_index(
            (owners, *cells[:3]), (len(objects), *cells[:3].max(axis=1) + 1)
        )
        _, leaders, leader_of = np.unique(keys, return_index=True, return_inverse=True)
        from_leader = np.linalg.norm(places - places[leaders][leader_of], axis=1)
        for other in set(range(1, self.classes + 1)) - {label}:
            search = partial(self._nearest, boxes[:, other - 1], other)
            has_any = np.isin(self.regions[objects], self.regions[self.labels == other])
            rough = search(places[leaders], np.where(has_any[owners[leaders]], np.inf, 0))
            distances = np.full(len(objects), np.inf)
            np.minimum.at(distances, owners[leaders], rough)
            # The triangle inequality tells of most faces whether they matter.
            limits = np.maximum(distances[owners], reach)
            is_near = rough[leader_of] + from_leader <= reach
            at_least = rough[leader_of] - from_leader
            asked = (at_least < distances[owners]) | ((at_least <= reach) & ~is_near)
            exact = search(places[asked], limits[asked] * (1 + 1e-9) + 1e-12)
            np.minimum.at(distances, owners[asked], exact)
            is_near[asked] = exact <= reach
            near = np.bincount(owners, weights * (is_near & ~is_cut))
            yield other, objects, distances, near, np.bincount(owners, weights)

    def _nearest(self, boxes: Array, label: int, places: Array, limits: Array) -> Array:
        """Return each place's distance from a class, or infinity if that is not below its limit."""
        best = limits.astype(float)
        if not len(places):
            return best
        gaps = _gaps(boxes[:, 0], boxes[:, 1], places[:, :3].min(axis=0), places[:, :3].max(axis=0))
        for index in np.argsort(gaps).tolist():
            if gaps[index] >= best.max():
                break
            asked = np.flatnonzero(_gaps(places[:, :3], places[:, :3], *boxes[index]) < best)
            if len(asked):
                targets, points, most = (
                    self._load(index, label)[0],
                    places[asked],
                    best[asked].max(),
                )
                targets = targets[
                    _gaps(targets, targets, points.min(axis=0), points.max(axis=0)) < most
                ]
                tree = KDTree(targets, leafsize=32, balanced_tree=False, compact_nodes=True)
                found = tree.query(points, distance_upper_bound=min(most, self._far))[0]
                best[asked] = np.minimum(best[asked], found)
        return np.where(best < limits, best, np.inf)

    @property
    def _far(self) -> float:
        """Further than any two voxels are apart."""
        return 2 * float(np.linalg.norm(self.steps * self.instances.grid.shape))

    def _load(self, index: int, label: int) -> tuple[Array, Array, Array, Array]:
        """A place has a fourth coordinate, which keeps the regions out of each other's reach."""
        with np.load(self._path(index, label)) as saved:
            halves, objects, weights, is_cut = saved.values()
        places = np.column_stack([halves * self.steps / 2, 2 * self._far * self.regions[objects]])
        return places, objects, weights, is_cut

    def _path(self, index: int, label: int) -> Path:
        return self.folder / f"{index}-{label}.npz"


def measure_contacts(
    mask: Mask,
    instances: TileStore,
    frame: int,
    rows: Array,
    regions: Array,
    reach: float,
    folder: Path,
    runner: Runner,
) -> tuple[Array, Array]:
    """Return (objects, classes) distances, and surfaces within ``reach``. The own class has NaN."""
    folder.mkdir(parents=True)
    classes, tiles = len(mask.class_names), range(len(instances.grid))
    regions = np.unique(regions, return_inverse=True)[1]
    objects = (rows["number"].copy(), rows["label"].copy(), regions)
    surfaces = _Surfaces(instances, frame, folder, mask.steps, mask.dims, classes, *objects)
    boxes = np.array(list(runner.map("Finding surfaces", surfaces.save, tiles, len(tiles))))
    relate = partial(surfaces.relate, boxes, reach * (1 + 1e-9) + 1e-12)
    distances = np.full((len(rows), classes), np.inf)
    near, whole = np.zeros((2, len(rows), classes))
    for found in runner.map("Measuring contacts", relate, tiles, len(tiles)):
        at = (found[:, 0].astype(np.int64), found[:, 1].astype(np.int64) - 1)
        np.minimum.at(distances, at, found[:, 2])
        np.add.at(near, at, found[:, 3])
        np.add.at(whole, at, found[:, 4])
    areas = rows["surface"][:, None] * near / np.where(whole > 0, whole, np.nan)
    return np.where(np.isfinite(distances), distances, np.nan), areas


def _gaps(lows: Array, highs: Array, low: Array, high: Array) -> Array:
    """Return the distances of some boxes from one."""
    return np.linalg.norm(np.maximum(np.maximum(lows - high, low - highs), 0), axis=1)
