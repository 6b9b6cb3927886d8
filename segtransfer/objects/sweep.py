"""The second sweep over a mask: save each tile's object numbers and measure the objects."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from segtransfer._types import Array
from segtransfer.objects.instances import CORE, Numbering, TileKey, label_tile
from segtransfer.objects.measures import measure_pieces, merge_into, no_measures
from segtransfer.tiles.runner import Runner
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.volume import Volume


@dataclass(frozen=True)
class ObjectSweep:
    """Labels and measures the objects of one frame.

    Attributes
    ----------
    spacing
        Along z, y and x, in the unit of the results.
    scores
        Each foreground voxel's score for its own class.
    lines
        Centrelines, whose length and branch points are then measured.
    instances
        Receives the objects' numbers. It must have the grid of the numbering.
    """

    mask: Volume
    spacing: tuple[float, ...]
    is_3d: bool
    scores: Volume | None = None
    lines: Volume | None = None
    instances: TileStore | None = None

    def run(self, numbering: Numbering, runner: Runner) -> Iterator[Array]:
        """Yield ``MEASURES`` rows in batches, by number. Only crossing objects are held back."""
        crossing = no_measures(numbering.count - numbering.inner_count)
        for rows in runner.map("Measuring objects", self.tile, numbering.keys, len(numbering.keys)):
            places = rows["number"] - numbering.inner_count - 1
            merge_into(crossing, places[places >= 0], rows[places >= 0])
            yield rows[places < 0]
        yield crossing

    def tile(self, key: TileKey) -> Array:
        """Return a row for each piece in one tile that belongs to a numbered object."""
        padded = self.mask.read_padded(key.region, 1)
        block = np.ascontiguousarray(padded[CORE])
        pieces, numbers = label_tile(block, key)
        if self.instances is not None:
            labelled = numbers.astype(self.instances.layer.dtype)[pieces]
            self.instances.write(self.mask.frame, key.region, labelled)

        count, spacing = len(numbers), np.array(self.spacing)
        rows = measure_pieces(pieces, count, padded, key.region, spacing, self.is_3d)
        rows["number"] = numbers
        if self.scores is not None:
            inside = block != 0
            scores = self.scores.read(key.region)[inside]
            rows["score_sum"] = np.bincount(pieces[inside], scores, count)
        if self.lines is not None:
            from segtransfer.objects.skeleton import measure_lines

            points, lengths, branches = measure_lines(
                self.lines.read_padded(key.region, 2), spacing
            )
            owners = pieces[tuple(points.T)]
            rows["length"] = np.bincount(owners, lengths, count)
            rows["branches"] = np.bincount(owners[branches], minlength=count)
        return rows[numbers != 0]
