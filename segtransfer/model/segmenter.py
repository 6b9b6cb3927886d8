"""Apply a fitted machine to any region of an image: features, scores, clean-up, full resolution."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from segtransfer._grid import grow, relative, shape_of
from segtransfer._types import Array, Region, Shape
from segtransfer.classifier.classifier import Machine
from segtransfer.classifier.cleanup import cleanup_halo, log_odds, result_layers
from segtransfer.features.resample import Taps, axis_taps, resample
from segtransfer.io.images.image import Image
from segtransfer.preprocess.calibration import Look
from segtransfer.preprocess.resampled import Piece, WorkingImage
from segtransfer.recipes.recipe import Recipe
from segtransfer.tiles.source import Layer

LAYERS = ("mask", "scores", "uncertainty")
_CELLS_3D, _CELLS_2D = (32, 160, 160), (1, 800, 800)
_LARGEST_TILE = (160, 640, 640)
_LARGEST_SIDE_2D = 4096

Scored = Callable[[WorkingImage, Region], Iterable[tuple[Piece, Array]]]
"""Gives the pieces that cover a region of cells, each with its (classes, z, y, x) scores."""


@dataclass(frozen=True, eq=False)
class Segmenter:
    """A ``TileSource``. Make one with ``Model.segmenter``."""

    image: Image
    recipe: Recipe
    look: Look
    machine: Machine
    threshold: float
    class_names: Sequence[str]
    layer_names: Sequence[str]
    identity: str
    metadata: Mapping[str, Any]
    _frames: dict[int, WorkingImage] = field(default_factory=dict)

    @property
    def layers(self) -> dict[str, Layer]:
        scores = Layer(np.float32, len(self.class_names))
        known = {"mask": Layer(np.uint8), "scores": scores, "uncertainty": Layer(np.float32)}
        return {name: known[name] for name in self.layer_names}

    @cached_property
    def tile_shape(self) -> Shape:
        """Tiles of equal size, as large as memory allows, since each pays for its halo."""
        working = self.working(0)
        halo = working.kind.halo(working.depth)
        cells, limits = tuple(np.maximum(_CELLS_3D, np.multiply(halo, 4))), _LARGEST_TILE
        if not self.image.is_3d:
            cells, limits = _CELLS_2D, (1, _LARGEST_SIDE_2D, _LARGEST_SIDE_2D)
        sides = np.minimum(np.multiply(cells, working.step), limits)
        return tuple(
            min(length, 16 * math.ceil(length / math.ceil(length / side) / 16))
            for length, side in zip(self.image.spatial_shape, sides, strict=True)
        )

    @property
    def tile_bytes(self) -> int:
        working = self.working(0)
        halo = np.add(working.kind.halo(working.depth), self._halo(working))
        depth, height, width = np.minimum(
            np.divide(self.tile_shape, working.step) + 2 * halo, working.shape
        )
        per_cell = 20 * working.kind.pool**2 + 32 + 12 * len(self.class_names)
        features = 4 * working.kind.count * (8 if self.image.is_3d else 3)
        per_voxel = sum(np.dtype(kind).itemsize * count for kind, count in self.layers.values())
        voxels = math.prod(self.tile_shape)
        return int(height * width * (depth * per_cell + features) + (per_voxel + 1) * voxels)

    def working(self, frame: int) -> WorkingImage:
        if frame not in self._frames:
            self._frames[frame] = WorkingImage(self.image, frame, self.recipe, self.look)
        return self._frames[frame]

    def compute(self, frame: int, region: Region, scored: Scored | None = None) -> dict[str, Array]:
        """Return the layers on any region of voxels; ``scored`` lets a viewer reuse features."""
        working = self.working(frame)
        taps = [
            axis_taps(part, 1 / step, length)
            for part, step, length in zip(region, working.step, working.shape, strict=True)
        ]
        cells = tuple(along.source for along in taps)
        outer = grow(cells, self._halo(working), working.shape)
        scores = np.empty((len(self.class_names), *shape_of(outer)), np.float32)
        guide, valid = np.empty(scores.shape[1:], np.float32), np.empty(scores.shape[1:], bool)
        near_blanks = False
        for piece, values in (scored or self._scored)(working, outer):
            place = relative(piece.region, outer)
            scores[:, *place], guide[place], valid[place] = values, piece.guide, piece.valid
            near_blanks |= piece.near_blanks
        odds = log_odds(scores, guide, valid, self.recipe.cleanup, working.depth)
        inner = relative(cells, outer)
        odds, valid = odds[:, *inner], valid[inner]
        odds[:, ~valid] = np.minimum(odds[:, ~valid], -2 * self.recipe.cleanup.slope)
        layers = self._at_full_resolution(odds, taps)
        for z in range(region[0].start, region[0].stop) if near_blanks else ():
            blank = working.blank((slice(z, z + 1), *region[1:]))[0]
            for values in layers.values():
                values[..., z - region[0].start, :, :][..., blank] = 0
        return layers

    def _halo(self, working: WorkingImage) -> Shape:
        return cleanup_halo(self.recipe.cleanup, working.depth)

    def _scored(self, working: WorkingImage, region: Region) -> Iterable[tuple[Piece, Array]]:
        for piece in working.pieces(region):
            planes = self.machine.projection.planes(piece.rows.table)
            yield piece, piece.per_cell(self.machine.score(planes))

    def _at_full_resolution(self, odds: Array, taps: Sequence[Taps]) -> dict[str, Array]:
        """Interpolate a slice at a time, so that only the finished layers take a tile's memory."""
        shape = tuple(len(along.indices) for along in taps)
        layers = {
            name: np.empty((count, *shape) if count > 1 else shape, kind)
            for name, (kind, count) in self.layers.items()
        }
        in_plane = (axis_taps(slice(0, 1), 1, 1), *taps[1:])
        enlarged: dict[int, Array] = {}
        for z, (sources, weights) in enumerate(zip(*taps[0][1:], strict=True)):
            enlarged = {
                source: enlarged[source]
                if source in enlarged
                else np.concatenate([resample(plane[None], in_plane) for plane in odds[:, source]])
                for source in set(sources.tolist())
            }
            plane = weights[0] * enlarged[sources[0]]
            for source, weight in zip(sources[1:], weights[1:], strict=True):
                plane += weight * enlarged[source]
            for name, values in result_layers(plane, self.threshold, layers).items():
                layers[name][..., z, :, :] = values
        return layers
