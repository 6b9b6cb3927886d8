"""What a batch gives back: its outcomes, and the two tables of all its images."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from segtransfer._errors import InputError
from segtransfer._wording import html_table
from segtransfer.io.tables import Table, csv_line, read_table, write_lines, write_table
from segtransfer.io.tables.reading import CsvTable
from segtransfer.measuring.kinds import WHY_EMPTY
from segtransfer.measuring.results import RIDGE_TOTALS
from segtransfer.studies.records import OF_FIT, OF_MASK, Record

SUMMARY = "summary.csv"
COMBINED = "objects.csv"
REPORT = "report.html"
_KEYS = ("image", "status", "mask", "name")
_OF_MAKING = ("model_id", "options_used", "spacing_used")
_GIVEN = "mask_given"
_NOTES = ("corrected", WHY_EMPTY, "error")
OWN_COLUMNS = {*_KEYS, *OF_MASK, *RIDGE_TOTALS, *OF_FIT, "specks", *_OF_MAKING, _GIVEN, *_NOTES}
"""The columns of a summary that are never the user's, besides the totals."""


@dataclass(frozen=True)
class Outcome:
    """How one image of a batch went.

    Attributes
    ----------
    name, image
        What the names of its outputs start with, and its own path.
    status
        "skipped" means that it was finished already.
    mask, summary
        The name of its mask, and the values of its ``Summary``.
    error
        Why it failed.

    Examples
    --------
    >>> from segtransfer import load_model, run_batch
    >>> _ = open("broken.tif", "x").close()
    >>> run_batch(load_model("retina"), ["broken.tif"], "results")[0].status
    'failed'
    """

    name: str
    image: Path
    status: Literal["done", "skipped", "failed"]
    mask: str | None = None
    summary: Mapping[str, Any] = field(default_factory=dict)
    error: str | None = None


class Outcomes(list[Outcome]):
    """A list that shows itself as a table."""

    def _repr_html_(self) -> str:
        rows = (
            [o.name, o.status, *(o.summary.get(key, "") for key in OF_MASK), o.error or ""]
            for o in self
        )
        return html_table([["image", "status", *OF_MASK, "error"], *rows])


def is_summary(path: Path) -> bool:
    """Whether a file is a batch's summary, also one that a spreadsheet or R has saved again."""
    try:
        return {*read_table(path, _KEYS).columns} >= {*_KEYS[:3]}
    except InputError:
        return False


def summary_rows(path: Path) -> dict[str, dict[str, str]]:
    """Return the rows of a summary by the images' names, which a spreadsheet may have changed."""
    if not is_summary(path):
        return {}
    table = read_table(path, _KEYS)
    table.load(table.columns)
    rows = {}
    for cells in zip(*map(table.text, table.columns), strict=True):
        row = dict(zip(table.columns, cells, strict=True))
        name = row["mask"].rpartition("_mask.")[0] or row.get("name") or Path(row["image"]).stem
        rows[Path(name).name] = row
    return rows


def edited_sample(sample: Mapping[str, str], cells: Mapping[str, str]) -> dict[str, str]:
    """Return the user's cells of a summary's row. A spreadsheet's 7 for 007 is no edit."""

    def is_same(one: str, other: str) -> bool:
        try:
            return Decimal(one) == Decimal(other)
        except InvalidOperation:
            return False

    return {key: sample[key] if is_same(c, sample.get(key, "")) else c for key, c in cells.items()}


def columns_of(records: Sequence[Record]) -> tuple[list[str], list[str]]:
    """Return the user's columns and the measures, each in the order of their first use."""
    found = dict.fromkeys([*OF_MASK, *(key for one in records for key in one.published_values)])
    own = dict.fromkeys(key for record in records for key in record.sample if key not in found)
    return list(own), sorted(found, key=lambda key: key in _NOTES)


def write_summary(path: Path, records: Sequence[Record]) -> None:
    own, measures = columns_of(records)
    given = [_GIVEN] if any(record.given for record in records) else []

    def row_of(record: Record) -> list[Any]:
        values, mask = record.published_values, "" if record.has_failed else record.mask
        return [
            *(record.image, record.status, mask, record.name),
            *map(record.sample.get, own),
            *map(values.get, measures),
            *(_making(record) if mask else [""] * len(_OF_MAKING)),
            *("; ".join(record.given) for _ in given),
            record.error,
        ]

    header = [*_KEYS, *own, *measures, *_OF_MAKING, *given, "error"]
    write_table(path, header, map(row_of, records))


def _making(record: Record) -> list[str]:
    options = " ".join(f"{name}={value}" for name, value in record.settings.options.items())
    return [record.settings.model, options, record.spacing]


def open_objects(path: Path) -> Table:
    return read_table(path, ["id", "class"], "id,class,area_um2")


def write_objects(path: Path, tables: Mapping[str, Path], records: Sequence[Record]) -> None:
    """Join the images' tables, which are given by name, with any edits."""
    found = object_columns(tables)
    own = [column for column in columns_of(records)[0] if column not in found]
    columns = [column for column in found if column not in ("image", "name")]

    def lines_of(record: Record) -> Iterator[str]:
        table, file = open_objects(tables[record.name]), record.files[record.outputs["table"]]
        is_as_written = file.content == file.written and table.delimiter == ","
        if is_as_written and table.header == columns and isinstance(table, CsvTable):
            lines = table.lines()
        else:
            rows = (dict(zip(table.columns, row, strict=True)) for row in table.rows())
            lines = (csv_line(map(row.get, columns)) for row in rows)
        start, end = csv_line([record.name]), csv_line([record.name, *map(record.sample.get, own)])
        return (f"{start},{line},{end}" for line in lines)

    header = csv_line(["image", *columns, "name", *own])  # the first keep their released places
    bodies = (
        lines_of(record) for record in records if record.name in tables and not record.is_withheld
    )
    write_lines(path, chain([header], chain.from_iterable(bodies)))


def object_columns(tables: Mapping[str, Path]) -> list[str]:
    """One table is open at a time, since each holds its text."""
    return list(dict.fromkeys(c for path in tables.values() for c in open_objects(path).columns))
