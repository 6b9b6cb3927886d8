"""Segment what is on screen, paying for a tile's features once however often the model changes."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from segtransfer._cache import BoundedCache
from segtransfer._grid import TileGrid, intersect, relative, shape_of
from segtransfer._types import Array, Progress, Region, no_progress
from segtransfer.classifier.classifier import Machine
from segtransfer.classifier.cleanup import cleanup_halo
from segtransfer.features.kind import Rows
from segtransfer.io.images.image import Image
from segtransfer.model.segmenter import LAYERS
from segtransfer.preprocess.resampled import Piece, WorkingImage
from segtransfer.tiles.threads import map_bounded

if TYPE_CHECKING:
    from segtransfer.model.model import Model

_SIDE = 128  # cells
_MOST_CELLS = 1_200_000
_MOST_VOXELS = 2**23
_ROUGH_CELLS = 100_000  # in a slice; above this, a rough view scores one cell in four


class Previewer:
    """Gives what ``segment`` would, for regions of one image, within ``memory`` bytes of cache."""

    def __init__(self, image: Image, memory: int = 2**30) -> None:
        self.image = image
        self._pieces: BoundedCache[Piece] = BoundedCache(memory - memory // 16)
        self._scores: BoundedCache[Array] = BoundedCache(memory // 16)

    @property
    def cached_bytes(self) -> int:
        return self._pieces.size + self._scores.size

    def bounded(self, model: "Model", region: Region, frame: int = 0) -> Region:
        """Return the region, or its middle if the whole would be slow or overflow the cache."""
        working = model.segmenter(self.image).working(frame)
        halo = np.multiply(cleanup_halo(model._recipe.cleanup, working.depth), 2)
        cell_bytes = 4 * model._machine.projection.matrix.shape[1] + 5
        most_cells = min(_MOST_CELLS, self._pieces.limit / cell_bytes / 2)
        longest = max(shape_of(region))
        while True:
            lengths = np.minimum(shape_of(region), longest)
            cells = np.maximum(lengths / np.array(working.step) + halo, (1, _SIDE, _SIDE))
            fits = np.minimum(cells, working.shape).prod() <= most_cells
            if longest <= _SIDE or (fits and math.prod(lengths.tolist()) <= _MOST_VOXELS):
                break
            longest = int(longest * 0.95)
        return tuple(
            slice(start := (part.start + part.stop - length) // 2, start + length)
            for part, length in zip(region, lengths.tolist(), strict=True)
        )

    def has_shortcut(self, model: "Model", region: Region, frame: int = 0) -> bool:
        """Tell whether a rough view of the region would be much quicker than the exact one."""
        working = model.segmenter(self.image).working(frame)
        reaches_slices = cleanup_halo(model._recipe.cleanup, working.depth)[0] > 0
        return shape_of(region)[0] == 1 and (reaches_slices or _is_wide(working, region))

    def view(
        self,
        model: "Model",
        region: Region,
        frame: int = 0,
        layers: Sequence[str] = LAYERS,
        progress: Progress = no_progress,
        *,
        rough: bool = False,
    ) -> dict[str, Array]:
        """Return the layers on a (z, y, x) region of voxels. ``progress`` may cancel the work.

        A ``rough`` view is a first look at one slice: its scores stand in for those of the slices
        around it, and in a wide region each score stands for four cells.
        """
        segmenter = model.segmenter(self.image, layers=layers)
        machine = segmenter.machine
        space = hash((machine.projection.matrix.tobytes(), machine.projection.shift.tobytes()))

        def scored(working: WorkingImage, cells: Region) -> Iterator[tuple[Piece, Array]]:
            slices = range(cells[0].start, cells[0].stop)
            nearest = int(working.cells_of(np.array([region[0].start, 0, 0]))[0])
            stride = 2 if rough and _is_wide(working, region) else 1
            features = (working.key, space)

            def score_column(column: Region) -> list[tuple[Piece, Array]]:
                progress("Previewing", 0, len(columns))
                results = []
                wanted = [nearest] if rough else slices
                for piece in self._column(working, machine, features, wanted, column):
                    part = intersect(piece.region, cells)
                    inner = relative(part, piece.region)
                    key = (features, model._digest, stride, *((s.start, s.stop) for s in part))
                    if (scores := self._scores.get(key)) is None:
                        scores = _score(machine, piece, inner, stride)
                        self._scores.put(key, scores, scores.nbytes)
                    cropped = piece._replace(
                        region=part, guide=piece.guide[inner], valid=piece.valid[inner]
                    )
                    results.append((cropped, scores))
                if rough:  # the one slice is broadcast over all
                    return [(p._replace(region=(cells[0], *p.region[1:])), s) for p, s in results]
                return results

            side = (working.kind.grid or (1, _SIDE, _SIDE))[1:]
            columns = list(TileGrid(working.shape, (working.shape[0], *side)).overlapping(cells))
            for done, parts in enumerate(map_bounded(score_column, columns), 1):
                progress("Previewing", done, len(columns))
                yield from parts

        return segmenter.compute(frame, region, scored)

    def _column(
        self,
        working: WorkingImage,
        machine: Machine,
        features: Hashable,
        slices: Sequence[int],
        column: Region,
    ) -> list[Piece]:
        """Return one tile's projected features, slice by slice, computing those not cached."""
        keys = {z: (features, z, column[1].start, column[2].start) for z in slices}
        pieces = {z: self._pieces.get(key) for z, key in keys.items()}
        if missing := [z for z, piece in pieces.items() if piece is None]:
            for piece in working.pieces((slice(missing[0], missing[-1] + 1), *column[1:])):
                planes = piece.per_cell(machine.projection.planes(piece.rows.table))
                for z, part in _by_slice(piece, planes):
                    pieces[z] = part
                    size = part.rows.table.nbytes + part.guide.nbytes + part.valid.nbytes
                    self._pieces.put(keys[z], part, size)
        return [piece for piece in pieces.values() if piece is not None]


def _is_wide(working: WorkingImage, region: Region) -> bool:
    return math.prod(shape_of(region)[1:]) / math.prod(working.step[1:]) > _ROUGH_CELLS


def _by_slice(piece: Piece, planes: Array) -> Iterator[tuple[int, Piece]]:
    for at, z in enumerate(range(piece.region[0].start, piece.region[0].stop)):
        rows = Rows(1, np.ascontiguousarray(planes[:, at]).reshape(len(planes), -1))
        region = (slice(z, z + 1), *piece.region[1:])
        one = slice(at, at + 1)
        yield z, Piece(region, rows, piece.guide[one], piece.valid[one], piece.near_blanks)


def _score(machine: Machine, piece: Piece, inner: Region, stride: int) -> Array:
    planes = piece.per_cell(piece.rows.table)[:, *inner]
    chosen = np.ascontiguousarray(planes[..., ::stride, ::stride])
    scores = machine.score(chosen.reshape(len(chosen), -1)).reshape(-1, *chosen.shape[1:])
    if stride == 1:
        return scores
    height, width = planes.shape[2:]
    return scores.repeat(stride, axis=2).repeat(stride, axis=3)[..., :height, :width]
