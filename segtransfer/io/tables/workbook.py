"""Read and write Excel's workbooks."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from segtransfer._errors import InputError
from segtransfer.io import limits
from segtransfer.io.faults import listed, reading
from segtransfer.io.tables.header import MOST_TITLE_ROWS, Record, header_rank, no_header
from segtransfer.io.tables.numbers import EXACT
from segtransfer.io.tables.table import Table
from segtransfer.io.text import refuse_url

OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
_MOST_ROWS = 1_048_576  # of a sheet
_MOST_CHARACTERS = 32_767  # of a cell
_UNCALCULATED = "\0"  # stands for a formula with no value
_DIGITS = re.compile(r"(0+)(?:\.(0+))?(E\+0+)?")  # a number format such as 000 or 0.00


def workbook_of(path: Path) -> Path | None:
    """Return the workbook that a path names, also as ``book.xlsx/Sheet2``."""
    for book in (path, path.parent):
        if book.suffix.lower() in (".xlsx", ".xlsm") and not book.is_dir():
            return book
    return None


def read_workbook(path: Path, wanted: Collection[str], example: str) -> Table:
    """Open the sheet that the path names, or else the one that has the wanted header."""
    book = workbook_of(path) or path
    sheets = _sheets(book)
    if book != path:
        if path.name not in sheets:
            raise InputError(f"{book} has no sheet {path.name}. Name one of {listed(sheets)}.")
        sheets = {path.name: sheets[path.name]}
    headers = {}
    for name, rows in sheets.items():
        ranks = [header_rank(cells, wanted) for _, cells in rows[:MOST_TITLE_ROWS]]
        if (best := max(ranks, default=(0, 0)))[0]:
            at = ranks.index(best)
            # A sheet of notes that explains the columns names them below a header of its own.
            is_first = all(sum(map(bool, cells)) < best[1] for _, cells in rows[:at])
            headers[name] = ((best[0], is_first), at)
    if not headers:
        start = next(
            (cell for rows in sheets.values() for _, row in rows for cell in row if cell), ""
        )
        raise no_header(str(path), start, wanted, example)
    highest = max(rank for rank, _ in headers.values())
    name, *others = (name for name, (rank, _) in headers.items() if rank == highest)
    if others:
        raise InputError(
            f"{book} has such a table in the sheets {listed([name, *others])}. Name one, as in "
            f"{book / name}, or put all the rows in one sheet."
        )
    (_, header), *rows = sheets[name][headers[name][1] :]
    for number, cells in rows:
        if _UNCALCULATED in cells:
            raise InputError(
                f"{path}, row {number} has a formula that was never calculated. Open the workbook "
                "in a spreadsheet, and save it."
            )
    return Table(str(path), header, rows, "")


def _sheets(path: Path) -> dict[str, list[Record]]:
    """Return the rows of each visible sheet that are not empty."""
    import openpyxl

    refuse_url(path)
    # The library warns of each feature that it would drop on saving.
    with reading(path, "an Excel workbook"), warnings.catch_warnings(action="ignore"):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > limits.MAX_TEXT_BYTES:
            raise InputError(f"{path} is too large a workbook. Save its table as CSV.")
        written = calculated = openpyxl.load_workbook(path)
        if any(cell.data_type == "f" for one in written.worksheets for cell in _cells(one)):
            calculated = openpyxl.load_workbook(path, data_only=True)
        visible = [sheet for sheet in written.worksheets if sheet.sheet_state == "visible"]
        return {sheet.title: _rows(sheet, calculated[sheet.title]) for sheet in visible}


def _cells(sheet: Any) -> Iterable[Any]:
    """``iter_rows`` would make every cell up to the last one that was ever formatted."""
    return sheet._cells.values()  # noqa: SLF001


def _rows(written: Any, calculated: Any) -> list[Record]:
    rows: dict[int, dict[int, str]] = {}
    for cell in _cells(calculated):
        if cell.value is not None:
            rows.setdefault(cell.row, {})[cell.column] = _shown(cell.value, cell.number_format)
        elif cell.data_type == "n" and written.cell(cell.row, cell.column).data_type == "f":
            rows.setdefault(cell.row, {})[cell.column] = _UNCALCULATED
    for merged in calculated.merged_cells.ranges:
        value = rows.get(merged.min_row, {}).get(merged.min_col, "")
        for number in rows.keys() & range(merged.min_row, merged.max_row + 1):
            rows[number][merged.min_col] = value
    columns = sorted({column for row in rows.values() for column in row})
    return [(number, [rows[number].get(at, "") for at in columns]) for number in sorted(rows)]


def _shown(value: Any, number_format: str) -> str:
    """Spell a cell with the zeros that its format shows, as in 007 and 1.10, but never rounded."""
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    text = str(int(value)) if value == int(value) else str(value)
    if digits := _DIGITS.fullmatch(number_format):
        before, after = len(digits[1]), len(digits[2] or "")
        style = f"0{before + bool(after) + after}.{after}{'E' if digits[3] else 'f'}"
        text = format(value, style) if float(format(value, style)) == value else text
    return text + EXACT if "." in text else text


def write_workbook(path: Path, rows: Iterable[Sequence[object]], title: str) -> None:
    """Write one sheet, in which text is formatted as text and never a formula."""
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("table")

    def as_cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", value))
        cell.data_type, cell.number_format = "s", "@"
        return cell

    try:
        for number, row in enumerate(rows, 1):
            if number > _MOST_ROWS or any(len(str(cell)) > _MOST_CHARACTERS for cell in row):
                raise InputError(f"{title} would be too large for Excel. End its name in .csv.")
            sheet.append(list(map(as_cell, row)))
    finally:
        book.save(path)  # also removes the library's temporary file
