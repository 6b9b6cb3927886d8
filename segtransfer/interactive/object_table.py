"""The table of objects that a viewer shows. Sizes follow an edit at once, other measures later."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array, Progress, Region
from segtransfer.editing.corrected import CorrectedObjects
from segtransfer.filters.runs import compact
from segtransfer.io.images.image import Image
from segtransfer.measuring.kinds import WITH_UNIT
from segtransfer.measuring.measure import measure
from segtransfer.measuring.results import Measurements, ResultTable, total_rows
from segtransfer.model.model import Model

SCORE = "mean_score"
Key = tuple[int, int]
"""An object's frame and number."""
_NO_MEASURE = re.compile(r"id|class|frame|time_s|voxels|pixels|centroid_.*|bbox_.*|why_empty")
_QUANTITY = re.compile(r"([-+]?\d*\.?\d+(?:e[-+]?\d+)?)\s*(?:(nm|[uµμ]m|mm|px)\^?([23²³]?))?")
_POWERS = {"": "", "2": "²", "3": "³"}
_IN_MICROMETRES = {"nm": 1e-3, "mm": 1e3}


class ObjectRow(NamedTuple):
    """``score`` is the model's mean probability, or None once the user has edited the object.

    ``measures`` has the CSV's columns, and is empty while an edited object waits to be measured.
    """

    frame: int
    number: int
    class_name: str
    voxels: int
    score: float | None
    box: Region
    measures: Mapping[str, float] = {}

    @property
    def doubt(self) -> float:
        """Size counts a little, or the list would start with specks."""
        return 0.0 if self.score is None else (1.001 - self.score) * self.voxels**0.25


ObjectTable = dict[Key, ObjectRow]


@dataclass(frozen=True, eq=False)
class ListedObjects:
    """Objects with their table. Those under ``min_voxels`` are not listed or shown.

    ``columns`` are the measures. The first is the size, to which a voxel adds ``voxel_size``.
    ``totals`` are those of ``measure``, or None while edited objects wait to be measured.
    """

    model: Model | None
    edited: CorrectedObjects
    listed: ObjectTable
    columns: tuple[str, ...]
    voxel_size: float
    totals: dict[str, Any] | None = None
    min_voxels: int = 1
    _values: dict[str, Array] = field(default_factory=dict, init=False)

    def after(self, edited: CorrectedObjects, min_voxels: int) -> "ListedObjects":
        """Return these unedited objects as some edits have left them."""
        rows = after_edits(self.listed, edited).items()
        listed = {key: row for key, row in rows if row.voxels >= min_voxels}
        is_same = listed == self.listed and edited.class_names == self.edited.class_names
        totals = self.totals if is_same else None
        return replace(self, edited=edited, listed=listed, totals=totals, min_voxels=min_voxels)

    def with_measures(self, measured: Measurements) -> "ListedObjects":
        table = measured.table
        new = object_rows(dict(zip(table, row, strict=True)) for row in table.rows())
        columns = measure_columns(table)
        return replace(self, listed=self.listed | new, columns=columns, totals=measured.totals)

    def read(self, region: Region, frame: int) -> Array:
        small, numbers = compact(self.edited.read_ids(region, frame))
        return (numbers * np.array([(frame, n) in self.listed for n in numbers.tolist()]))[small]

    def without_small(self) -> CorrectedObjects:
        if self.min_voxels == 1:
            return self.edited
        return replace(self.edited, base=self.read, patches=(), renamed={})

    def value(self, row: ObjectRow, column: str) -> float:
        """Return one cell, or NaN if it is not known."""
        if column == SCORE:
            return math.nan if row.score is None else row.score
        if column == self.columns[0]:
            return row.voxels * self.voxel_size
        return row.number if column == "id" else row.measures.get(column, math.nan)

    def values(self, column: str) -> Array:
        """Return a column, in the order of ``listed``."""
        if column not in self._values:
            cells = [self.value(row, column) for row in self.listed.values()]
            self._values[column] = np.array(cells, float)
        return self._values[column]

    def measured(self, image: Image, progress: Progress, **outputs: Any) -> Measurements:
        """Objects that no edit has changed keep the model's score."""
        result = measure(
            self.edited,  # type: ignore[arg-type]
            image=image,
            ridges=self.model is not None and self.model.recipe.objects.measures == "ridges",
            sheath=self.model.sheath if self.model else None,
            min_size=f"{self.min_voxels}vx",
            progress=progress,
            **outputs,
        )
        if self.model is None:
            return result
        numbers = result.table["id"].tolist()
        frames = result.table.get("frame", np.zeros(len(numbers), int)).tolist()
        rows = (self.listed.get(key) for key in zip(frames, numbers, strict=True))
        scores = np.array([row.score if row else None for row in rows], float)
        columns = list(result.table.items())
        columns.insert(list(result.table).index("touches_border"), (SCORE, scores))
        return replace(result, table=ResultTable(columns))


def measure_columns(header: Iterable[str]) -> tuple[str, ...]:
    """Return the size, the score and then the other measures among a table's columns."""
    size, *others = (name for name in header if not _NO_MEASURE.fullmatch(name))
    return (size, SCORE, *(name for name in others if name != SCORE))


def object_rows(rows: Iterable[Mapping[str, Any]]) -> ObjectTable:
    """Take the rows of a table that ``measure`` made, as text or as numbers."""
    table, names = {}, None
    for row in rows:
        names = names or [name for name in row if not _NO_MEASURE.fullmatch(name)]
        measures = {name: _as_number(row[name]) for name in names}
        box = tuple(
            slice(int(row.get(f"bbox_{a}_start", 0)), int(row.get(f"bbox_{a}_stop", 1)))
            for a in "zyx"
        )
        key, voxels = (int(row.get("frame", 0)), int(row["id"])), row.get("voxels") or row["pixels"]
        score = None if math.isnan(given := measures.get(SCORE, math.nan)) else given
        table[key] = ObjectRow(*key, row["class"], int(voxels), score, box, measures)
    return table


def _as_number(cell: Any) -> float:
    if cell in (None, ""):
        return math.nan
    return float(cell == "True") if cell in ("True", "False") else float(cell)


def after_edits(unedited: ObjectTable, objects: CorrectedObjects) -> ObjectTable:
    """Follow the voxels that moved. The box of an object that lost some may stay too large."""
    listed = dict(unedited)
    for frame, source, target, count, box in objects.moves:
        old = listed.pop((frame, source), None)
        if count is None and old is not None:
            count, box = old.voxels, old.box
        elif count is not None and old is not None and count < old.voxels:
            listed[frame, source] = _resized(old, -count, old.box)
        if target and count:
            name = objects.class_names[objects.labels.get((frame, target), 1) - 1]
            fresh = ObjectRow(frame, target, name, 0, None, box)
            listed[frame, target] = _resized(listed.get((frame, target), fresh), count, box)
    return listed


def _resized(row: ObjectRow, count: int, box: Region) -> ObjectRow:
    sides = zip(row.box, box, strict=True)
    box = tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in sides)
    return row._replace(voxels=row.voxels + count, score=None, box=box, measures={})


def title_of(column: str) -> str:
    """Return a column's name in words. Its unit is shown in each cell."""
    name = match[1] if (match := WITH_UNIT.fullmatch(column)) else column
    return "score" if column == SCORE else name.replace("_", " ")


def readable(value: float, column: str) -> str:
    """Spell a value with three digits, in the unit of the exported table."""
    if math.isnan(value):
        return ""
    if column.startswith("touches_"):
        return "yes" if value else "no"
    if column in ("id", SCORE):
        return f"{value:.0f}" if column == "id" else f"{value:.2f}"
    unit = ""
    if match := WITH_UNIT.fullmatch(column):
        _, per, name, power = match.groups()
        unit = f" {'/' if per else ''}{name.replace('u', 'µ')}{_POWERS[power]}"
    digits = np.format_float_positional(value, 3, fractional=False, trim="-")
    return (f"{value:,.0f}" if abs(value) >= 1000 else digits) + unit


def parse_limit(text: str, column: str) -> float:
    """Read a filter's limit. A bare number is in the unit that the CSV's column has."""
    text = {"yes": "1", "no": "0"}.get(text := text.strip().lower(), text)
    quantity, own = _QUANTITY.fullmatch(text), WITH_UNIT.fullmatch(column)
    if quantity and not quantity[2]:
        return float(quantity[1])
    if quantity and own and not own[2]:
        number, unit, power = quantity.groups()
        if (unit == "px") == (own[3] == "px") and power in ("", own[4], _POWERS[own[4]]):
            return float(number) * _IN_MICROMETRES.get(unit, 1) ** int(own[4] or 1)
    example = f"0.5 {own[3]}{own[4]}" if own and not own[2] else "0.5"
    raise InputError(f"{text!r} is no limit for the {title_of(column)}. Write it like {example}.")


def totals_text(totals: dict[str, Any]) -> str:
    """Spell the totals of ``measure``, for the panel and for an export alike."""
    rows = (f"{title}: {value.removesuffix('.')}." for title, value in total_rows(totals))
    return " ".join(row[:1].upper() + row[1:] for row in rows)
