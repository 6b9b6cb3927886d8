"""All the measures of a mask: what ``measure`` returns, and what ``segment`` writes as a table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from segtransfer._grid import whole
from segtransfer._types import Array, Region
from segtransfer._wording import counted, html_table
from segtransfer.io.images.opening import open_image
from segtransfer.io.tables import write_columns
from segtransfer.measuring.kinds import WHY_EMPTY
from segtransfer.measuring.rules import Rules
from segtransfer.objects.mask import Mask, Reader
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.workers import Runner

if TYPE_CHECKING:
    from segtransfer.measuring.properties import FrameMeasures
    from segtransfer.objects.numbering import Instances

RIDGE_TOTALS = (
    *("length", "mean_width", "branch_points", "length_density"),
    *("density", "tortuosity", "fractal_dimension", "unit"),
)
_ROWS_SHOWN = 20
_REGIONS_SHOWN = 20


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
        for name in list(parts[0]):  # each column is let go as soon as it is copied
            table[name] = np.concatenate([part.pop(name) for part in parts])
        table.update(timed)
        return table

    def rows(self) -> Iterator[tuple[Any, ...]]:
        return zip(*(column.tolist() for column in self.values()), strict=True)

    def write(self, path: Path) -> None:
        write_columns(path, self)

    def _repr_html_(self) -> str:
        shown = ResultTable({name: column[:_ROWS_SHOWN] for name, column in self.items()}).rows()
        rows = (["" if str(cell) == "nan" else cell for cell in row] for row in shown)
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


def find_objects(
    mask: Mask,
    rules: Rules,
    scratch: Path,
    runner: Runner,
    *,
    measured: bool,
    by_image: bool = False,
) -> tuple["Instances", list["FrameMeasures"]]:
    """Number a mask's objects and, if they are to be ``measured``, give each frame's measures.

    ``segment``, ``batch`` and ``measure`` all come through here. ``by_image`` lets the mask's
    picture part the clumps that splitting by shape leaves.
    """
    from segtransfer.objects.numbering import identify

    sizes = {"min_voxels": rules.min_voxels, "hole_voxels": rules.hole_voxels}
    if by_image and rules.split and (ids := _parted_by_image(mask, rules, scratch, runner)):
        instances = identify(replace(mask, ids=ids), scratch, runner)
    else:
        instances = identify(mask, scratch, runner, split=rules.split, **sizes)
    if not (measured or rules.exclude_border):
        return instances, []
    from segtransfer.measuring.properties import measure_objects

    return measure_objects(mask, instances, rules, scratch, runner)


def _parted_by_image(mask: Mask, rules: Rules, scratch: Path, runner: Runner) -> Reader | None:
    """Return the objects' numbers, or None if the picture cannot part this mask any further."""
    is_plain = len(mask.class_names) == 1 and not (mask.ids or mask.rims or mask.has_ridges)
    if mask.picture is None or not is_plain:
        return None
    from segtransfer.objects.numbering import identify
    from segtransfer.predictors.clumps import parted_clumps, shows_membranes

    picture = open_image(mask.picture, spacing=mask.image.stored.geometry)
    if not shows_membranes(picture):
        return None
    by_shape = identify(mask, scratch / "shape", runner, split=True, hole_voxels=rules.hole_voxels)
    parts = by_shape.store.read(whole(mask.shape))
    if np.array_equal(ids := parted_clumps(parts, picture, runner.report), parts):
        return None
    is_kept = np.bincount(ids.ravel()) >= rules.min_voxels
    is_kept[0] = False
    return partial(_part_of, (np.cumsum(is_kept) * is_kept)[ids])


def _part_of(values: Array, region: Region, frame: int) -> Array:
    return values[region]


def measurements_of(mask: Mask, frames: Sequence["FrameMeasures"]) -> Measurements:
    # These load SciPy, which a job without a table does not wait for.
    from segtransfer.measuring.columns import object_columns, segment_columns
    from segtransfer.measuring.totals import totals_of

    segments, seconds = None, mask.image.stored.geometry.frame_seconds
    totals = totals_of(mask, frames)
    if frames[0].vessels is not None:
        segments = ResultTable.joined([segment_columns(mask, frame) for frame in frames], seconds)
    table = ResultTable.joined([object_columns(mask, frame) for frame in frames], seconds)
    return Measurements(table, segments, totals)


def save_outlines(
    path: Path, mask: Mask, instances: TileStore, frames: Sequence["FrameMeasures"], runner: Runner
) -> None:
    """Write the outlines of the objects that the table lists, for Fiji or QuPath."""
    from segtransfer.io.outputs.outlines import write_outlines
    from segtransfer.objects.outlines import traced_outlines

    rows = (found.sums.rows[found.is_listed] for found in frames)
    write_outlines(path, traced_outlines(mask, instances, rows, runner), mask.picture or mask.image)


def total_rows(totals: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the totals in words, class by class, with the reason for each that is empty."""
    unit, dims, classes = totals["unit"], totals["dimensions"], totals["classes"]
    for name, group in classes.items():
        prefix = f"{name} " if len(classes) > 1 else ""
        if "objects" in group:
            yield f"{prefix}objects", _objects_text(group, unit, dims)
        for key, (title, template) in _shown_totals(unit, dims, "density" in group).items():
            if key in group and (key != "mean_g_ratio" or group["fibres"] or len(classes) == 2):
                reason = group[WHY_EMPTY].get(key)
                text = f"none. {reason}" if reason else template.format(group[key], **group)
                yield prefix + title, text
    regions = totals.get("regions", {})
    for number, region in regions.items() if 1 < len(regions) <= _REGIONS_SHOWN else ():
        for name, group in region["classes"].items():
            count = f"{counted(group['objects'], 'object')}, " if "objects" in group else ""
            suffix = f", {name}" if len(classes) > 1 else ""
            yield f"region {number}{suffix}", f"{count}{group['volume_fraction']:.2%}"


def _objects_text(group: dict[str, Any], unit: str, dims: int) -> str:
    text = f"{group['objects']:,}"
    if group["specks"]:
        text += f", with {counted(group['specks'], 'speck')}"
    if group["specks"] and group["speck_size"]:
        limit = np.format_float_positional(group["speck_size"], 2, fractional=False, trim="-")
        text += f" that a minimum size of {limit}{f'um{dims}' if unit == 'um' else ''} leaves out"
    return text


def _shown_totals(unit: str, dims: int, has_ridges: bool) -> dict[str, tuple[str, str]]:
    """Return the title of each total, and a template for its value and the other totals."""
    if has_ridges:
        return {
            "density": ("density", "{:.2%} of the field of view"),
            "length": ("length", f"{{:,.1f}} {unit}"),
            "mean_width": ("mean width", f"{{:.3g}} {unit}"),
            "branch_points": ("branch points", "{:,}"),
            "tips": ("tips", "{:,}"),
            "tortuosity": ("tortuosity", "{:.3f}"),
            "fractal_dimension": ("fractal dimension", "{:.3f}"),
        }
    extent, corrected = "volume" if dims == 3 else "area", "corrected for the border"
    size = "{:,.0f}" if unit == "px" else "{:.3g}"
    return {
        "volume_fraction": (f"{extent} fraction", "{:.2%}"),
        "number_per_volume": (
            f"number per {unit}{dims}",
            f"{{:.3g}}, from {{unbiased_count:,.1f}} objects when {corrected}",
        ),
        "corrected_mean_volume": (f"mean {extent}", f"{size} {unit}{dims}, {corrected}"),
        "mean_g_ratio": ("g-ratio", f"{{:.3f}}, {corrected}; whole fibres: {{fibres:,}}"),
    }
