"""Segment what is on screen, paying for each tile's features once however often the model changes."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from segtransfer._types import Array, Progress, Region, no_progress
from segtransfer.blocks.grid import TileGrid, intersect, relative, shape_of
from segtransfer.blocks.threads import map_bounded
from segtransfer.features.kind import Rows
from segtransfer.io.image import Image
from segtransfer.workflow.memory import BoundedCache
from segtransfer.workflow.segmenter import LAYERS
from segtransfer.workflow.working import Piece, WorkingImage

if TYPE_CHECKING:
    from segtransfer.workflow.model import Model

_SIDE = 128  # cells


class Previewer:
    """Gives what ``segment`` would, for regions of one image, within ``memory`` bytes of cache."""

    def __init__(self, image: Image, memory: int = 2**30) -> None:
        self.image = image
        self._pieces: BoundedCache[Piece] = BoundedCache(memory)

    def view(
        self,
        model: "Model",
        region: Region,
        frame: int = 0,
        layers: Sequence[str] = LAYERS,
        progress: Progress = no_progress,
    ) -> dict[str, Array]:
        """Return the layers on a (z, y, x) region of voxels. ``progress`` may cancel the work."""
        machine = model._machine
        space = hash((machine.projection.matrix.tobytes(), machine.projection.shift.tobytes()))

        def scored(working: WorkingImage, cells: Region) -> Iterator[tuple[Piece, Array]]:
            def score_column(column: Region) -> list[tuple[Piece, Array]]:
                keys = {
                    z: (working.key, space, z, column[1].start, column[2].start)
                    for z in range(cells[0].start, cells[0].stop)
                }
                pieces = {z: self._pieces.get(key) for z, key in keys.items()}
                if missing := [z for z, piece in pieces.items() if piece is None]:
                    for piece in working.pieces((slice(missing[0], missing[-1] + 1), *column[1:])):
                        planes = piece.per_cell(machine.projection.planes(piece.rows.table))
                        for z, part in _by_slice(piece, planes):
                            pieces[z] = part
                            self._pieces.put(keys[z], part, part.rows.table.nbytes)
                    progress("Computing features", 0, 1)
                parts = [_cropped(piece, cells) for piece in pieces.values() if piece is not None]
                return [(part, part.per_cell(machine.score(part.rows.table))) for part in parts]

            side = (working.kind.grid or (1, _SIDE, _SIDE))[1:]
            grid = TileGrid(working.shape, (working.shape[0], *side))
            columns = list(grid.overlapping(cells))
            for done, parts in enumerate(map_bounded(score_column, columns), 1):
                progress("Previewing", done, len(columns))
                yield from parts

        return model.segmenter(self.image, layers=layers).compute(frame, region, scored)


def _by_slice(piece: Piece, planes: Array) -> Iterator[tuple[int, Piece]]:
    for at, z in enumerate(range(piece.region[0].start, piece.region[0].stop)):
        rows = Rows(1, np.ascontiguousarray(planes[:, at]).reshape(len(planes), -1))
        region = (slice(z, z + 1), *piece.region[1:])
        yield z, Piece(region, rows, piece.guide[at : at + 1], piece.valid[at : at + 1])


def _cropped(piece: Piece, cells: Region) -> Piece:
    region = intersect(piece.region, cells)
    if shape_of(region) == shape_of(piece.region):
        return piece
    inner = relative(region, piece.region)
    table = piece.per_cell(piece.rows.table)[:, *inner].reshape(len(piece.rows.table), -1)
    return Piece(region, Rows(1, table), piece.guide[inner], piece.valid[inner])
