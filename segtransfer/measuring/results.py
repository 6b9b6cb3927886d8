"""All the measures of a mask: what ``measure`` returns, and what ``segment`` writes as a table."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from segtransfer._options import ObjectOptions
from segtransfer._types import Array
from segtransfer._wording import counted, html_table
from segtransfer.io.tables import write_table
from segtransfer.objects.mask import Mask, parse_min_size
from segtransfer.tiles.workers import Runner

if TYPE_CHECKING:
    from segtransfer.measuring.properties import FrameMeasures
    from segtransfer.objects.numbering import Instances

RIDGE_TOTALS = (
    *("length", "mean_width", "branch_points", "length_density"),
    *("density", "tortuosity", "fractal_dimension", "unit"),
)
_ROWS_AT_ONCE = 10_000
_ROWS_SHOWN = 20


class ResultTable(dict[str, Array]):
    """Columns by name, as ``pandas.DataFrame`` takes them."""

    @classmethod
    def joined(cls, parts: Sequence[dict[str, Array]], frame_seconds: float | None) -> Self:
        """Stack the tables of the frames, numbering those if there are several."""
        table = cls()
        if len(parts) > 1:
            table["frame"] = np.repeat(
                np.arange(len(parts)), [len(part["class"]) for part in parts]
            )
        timed = {"time_s": table["frame"] * frame_seconds} if table and frame_seconds else {}
        table.update({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
        table.update(timed)
        return table

    def rows(self) -> Iterator[tuple[Any, ...]]:
        for start in range(0, len(self["class"]), _ROWS_AT_ONCE):
            parts = (column[start : start + _ROWS_AT_ONCE] for column in self.values())
            yield from zip(*map(_cells, parts), strict=True)

    def write(self, path: Path) -> None:
        write_table(path, list(self), self.rows())

    def _repr_html_(self) -> str:
        shown = ResultTable({name: column[:_ROWS_SHOWN] for name, column in self.items()})
        rows = (["" if cell is None else cell for cell in row] for row in shown.rows())
        return html_table([list(self), *rows]) + f"<p>{len(self['class']):,} rows</p>"


@dataclass(frozen=True)
class Measurements:
    """The objects of a mask. ``docs/measuring.md`` defines each measure.

    Attributes
    ----------
    table
        One row per object, as columns by name. ``pandas.DataFrame`` takes it as it is.
    segments
        For ridges, one row per stretch between branch points or ends; otherwise None.
    totals
        What ``segtransfer measure --json`` prints, with ``classes`` and ``regions``.

    Examples
    --------
    >>> import numpy as np
    >>> from segtransfer import measure
    >>> found = measure(np.eye(4) > 0)
    >>> found.objects, found.volume_fraction, found.table["pixels"].tolist()
    (4, 0.25, [1, 1, 1, 1])
    """

    table: ResultTable
    segments: ResultTable | None
    totals: dict[str, Any]

    @property
    def objects(self) -> int:
        return self.totals["objects"]

    @property
    def volume_fraction(self) -> float:
        return self.totals["volume_fraction"]

    def _repr_html_(self) -> str:
        return html_table(total_rows(self.totals)) + self.table._repr_html_()


def find_objects(mask: Mask, options: ObjectOptions, scratch: Path, runner: Runner) -> "Instances":
    """Number a mask's objects. ``segment``, ``batch`` and ``measure`` all come through here."""
    from segtransfer.objects.numbering import identify

    min_voxels = parse_min_size(options.min_size, mask.image)
    return identify(mask, scratch, runner, min_voxels=min_voxels, split=options.split)


def measure_objects(
    mask: Mask, objects: "Instances", options: ObjectOptions, runner: Runner, ridges: bool
) -> tuple[Measurements, list["FrameMeasures"]]:
    """Measure numbered objects, for all three commands. Each frame's raw measures come too."""
    from segtransfer.measuring.properties import measure_frame

    frames = range(mask.image.frames)
    found = [measure_frame(mask, objects.store, frame, runner, ridges) for frame in frames]
    return measurements_of(mask, found), found


def measurements_of(mask: Mask, frames: Sequence["FrameMeasures"]) -> Measurements:
    # These load SciPy, which a job without a table does not wait for.
    from segtransfer.measuring.columns import object_columns, segment_columns
    from segtransfer.measuring.totals import totals_of

    segments, seconds = None, mask.image.stored.geometry.frame_seconds
    if frames[0].vessels is not None:
        segments = ResultTable.joined([segment_columns(mask, frame) for frame in frames], seconds)
    table = ResultTable.joined([object_columns(mask, frame) for frame in frames], seconds)
    return Measurements(table, segments, totals_of(mask, frames))


def total_rows(totals: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the totals in words."""
    unit, dims = totals["unit"], totals["dimensions"]
    size_unit = f"{unit}{dims}"
    objects = f"{totals['objects']:,}"
    if specks := totals["specks"]:
        limit = np.format_float_positional(totals["speck_size"], 2, fractional=False, trim="-")
        limit += size_unit if unit == "um" else ""
        objects += f", with {counted(specks, 'speck')} that a minimum size of {limit} leaves out"
    yield "objects", objects
    if "length" in totals:
        yield "density", f"{totals['density']:.2%} of the field of view"
        yield "length", f"{totals['length']:,.1f} {unit}"
        yield "mean width", f"{totals['mean_width'] or 0:.3g} {unit}"
        yield "branch points", f"{totals['branch_points']:,}"
        for key in ("tortuosity", "fractal_dimension"):
            if totals[key] is not None:
                yield key.replace("_", " "), f"{totals[key]:.3f}"
    else:
        extent = "volume" if dims == 3 else "area"
        yield f"{extent} fraction", f"{totals['volume_fraction']:.2%}"
        corrected = f"{totals['unbiased_count']:,.1f} objects when corrected for the border"
        yield f"number per {size_unit}", f"{totals['number_per_volume']:.3g}, from {corrected}"
    classes = totals["classes"] if len(totals["classes"]) > 1 else {}
    regions = totals.get("regions", {})
    regions = {f"region {name}": group for name, group in regions.items() if 1 < len(regions) <= 20}
    for name, group in (*classes.items(), *regions.items()):
        yield name, f"{counted(group['objects'], 'object')}, {group['volume_fraction']:.2%}"


def _cells(column: Array) -> list[object]:
    if column.dtype.kind != "f":
        return column.tolist()
    return [None if math.isnan(value) else float(f"{value:.9g}") for value in column.tolist()]
