"""What the job derives from the finished mask: centrelines, numbered objects and their table."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from segtransfer._grid import shape_of, whole
from segtransfer._types import Array, Region
from segtransfer.tiles.runner import Runner
from segtransfer.tiles.source import Layer
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.volume import Volume, sweep_grid

_ROWS_AT_ONCE = 10_000


def derived_store(mask: TileStore, folder: Path, dtype: type[np.generic]) -> TileStore:
    """Return a store for something cheap enough to derive again after an interruption."""
    folder.mkdir()
    shape = shape_of(mask.window)
    return TileStore(folder, sweep_grid(shape), Layer(dtype), whole(shape), durable=False)


def thin_mask(mask: TileStore, lines: TileStore, frames: int, runner: Runner) -> None:
    """Fill ``lines`` with the mask's centrelines."""
    tiles = ((frame, tile) for frame in range(frames) for tile in lines.grid)
    thin = partial(_thin_tile, mask, lines)
    for _ in runner.map("Thinning", thin, tiles, frames * len(lines.grid)):
        pass


def _thin_tile(mask: TileStore, lines: TileStore, place: tuple[int, Region]) -> None:
    from segtransfer.objects.skeleton import tile_centrelines

    frame, tile = place
    lines.write(frame, tile, tile_centrelines(_volume(mask, frame), tile))


def _volume(store: TileStore, frame: int) -> Volume:
    return Volume(store.read, shape_of(store.window), frame)


@dataclass
class ObjectTable:
    """Numbers and measures the objects while its rows are read.

    Attributes
    ----------
    spacing
        Along z, y and x in micrometres, or None to measure in pixels along x.
    aspect
        The voxel's proportions, for when there is no spacing.
    lines
        Centrelines, which add the columns for ridges.
    totals
        Objects, voxels, length and branches, summed over the rows read so far.
    """

    mask: TileStore
    frames: int
    spacing: tuple[float, ...] | None
    aspect: tuple[float, ...]
    class_names: Sequence[str]
    min_voxels: int
    scores: TileStore | None
    lines: TileStore | None
    instances: TileStore | None
    totals: Counter[str] = field(default_factory=Counter)

    @property
    def unit(self) -> str:
        """The unit of lengths, as in the headers."""
        return "um" if self.spacing else "px"

    @property
    def dims(self) -> int:
        """3 for a stack, also where only one slice of it is measured, and else 2."""
        return 3 if self.mask.grid.shape[0] > 1 else 2

    @property
    def frame_extent(self) -> float:
        """The volume, or in 2D the area, of the segmented part of one frame."""
        return math.prod(shape_of(self.mask.window)) * self._voxel_size

    @property
    def _steps(self) -> tuple[float, ...]:
        return self.spacing or self.aspect

    @property
    def _voxel_size(self) -> float:
        return math.prod(self._steps[-self.dims :])

    def header(self) -> list[str]:
        """Return the columns' names, with their units."""
        from segtransfer.objects.measures import no_measures

        return list(self._columns(no_measures(0), 0))

    def rows(self, runner: Runner) -> Iterator[tuple[object, ...]]:
        """Yield one row per object, by frame and then by number."""
        from segtransfer.objects.instances import number_objects
        from segtransfer.objects.sweep import ObjectSweep

        grid = sweep_grid(shape_of(self.mask.window))
        for frame in range(self.frames):
            mask = _volume(self.mask, frame)
            numbering = number_objects(mask, grid, runner, self.min_voxels)
            sweep = ObjectSweep(mask, self._steps, self.dims == 3, instances=self.instances)
            if self.scores:
                sweep = replace(sweep, scores=_volume(self.scores, frame))
            if self.lines:
                sweep = replace(sweep, lines=_volume(self.lines, frame))
            for batch in sweep.run(numbering, runner):
                sums = {name: batch[name].sum().item() for name in ("voxels", "length", "branches")}
                self.totals.update(sums, objects=len(batch))
                for start in range(0, len(batch), _ROWS_AT_ONCE):
                    columns = self._columns(batch[start : start + _ROWS_AT_ONCE], frame)
                    yield from zip(*map(_cells, columns.values()), strict=True)

    def _columns(self, rows: Array, frame: int) -> dict[str, Array]:
        unit, dims = self.unit, self.dims
        origin = np.array([part.start for part in self.mask.window])
        size = rows["voxels"] * self._voxel_size
        centroids = (rows["position_sum"] / rows["voxels"][:, None] + origin) * self._steps
        axes = list(enumerate("zyx"))[-dims:]
        on_border = (rows["first"] == 0) | (rows["last"] + 1 == shape_of(self.mask.window))

        columns = {"frame": np.full(len(rows), frame)} if self.frames > 1 else {}
        columns["id"] = rows["number"]
        columns["class"] = np.array(self.class_names, object)[rows["label"] - 1]
        columns["voxels" if dims == 3 else "pixels"] = rows["voxels"]
        columns[f"volume_{unit}3" if dims == 3 else f"area_{unit}2"] = size
        columns[f"surface_{unit}2" if dims == 3 else f"perimeter_{unit}"] = rows["surface"]
        columns |= {f"centroid_{axis}_{unit}": centroids[:, i] for i, axis in axes}
        for i, axis in axes:
            columns[f"bbox_{axis}_start"] = rows["first"][:, i] + origin[i]
            columns[f"bbox_{axis}_stop"] = rows["last"][:, i] + origin[i] + 1
        if self.scores:
            columns["mean_score"] = rows["score_sum"] / rows["voxels"]
        columns["touches_border"] = on_border[:, -dims:].any(axis=1)
        if self.lines:
            columns[f"length_{unit}"] = rows["length"]
            columns[f"mean_width_{unit}"] = self._mean_width(size, rows["length"])
            columns["branch_points"] = rows["branches"]
            columns[f"length_density_per_{unit}{2 if dims == 3 else ''}"] = (
                rows["length"] / self.frame_extent
            )
        return columns

    def ridge_summary(self) -> dict[str, object]:
        """Return the ridge measures of all objects together, once the rows have been read."""
        length = self.totals["length"]
        size = self.totals["voxels"] * self._voxel_size
        return {
            "unit": self.unit,
            "length": length,
            "mean_width": _cells(self._mean_width(np.array([size]), np.array([length])))[0],
            "branch_points": self.totals["branches"],
            "length_density": length / (self.frames * self.frame_extent),
        }

    def _mean_width(self, size: Array, length: Array) -> Array:
        """The width of the ribbon, or in 3D of the round tube, that has this size and length."""
        section = size / np.where(length > 0, length, np.nan)
        return section if self.dims == 2 else 2 * np.sqrt(section / np.pi)


def _cells(column: Array) -> list[object]:
    if column.dtype.kind != "f":
        return column.tolist()
    return [None if math.isnan(value) else float(f"{value:.9g}") for value in column.tolist()]
