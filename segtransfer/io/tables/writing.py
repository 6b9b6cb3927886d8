"""Write a table whole or not at all, so that users' text stays text in a spreadsheet."""

import codecs
import csv
import io
import math
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array, PathLike
from segtransfer.io.atomic import atomic_path
from segtransfer.io.tables.names import FORMULA
from segtransfer.io.tables.workbook import OTHER_WORKBOOKS, write_workbook

_BLOCK_ROWS = 200  # rows that are spelled at once
_COLUMN_ROWS = 10_000  # rows of each column that are spelled at once
_PLAIN_BELOW = 9e8  # above this, nine digits need an exponent where Python spells a float without
_NEGATIVE = re.compile(r"-\d+(\.\d+)?(e[-+]?\d+)?")
# Each finds a sign that may start a cell, unless it is that of a negative number.
_SIGNS = {
    sign: re.compile(rf"\{sign}(?<![\w.].)(?!(?<=[,\n]-)\d+(\.\d+)?(e[-+]?\d+)?[,\r])")
    for sign in "=+@-"
}


def write_table(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Stream rows to a CSV or TSV file or a workbook, by the ending. None and NaN are empty."""
    ending, everything = Path(path).suffix.lower(), chain([header], rows)
    if ending in (*OTHER_WORKBOOKS, ".xlsm"):
        raise InputError(f"A table cannot be written as {ending}. End {path} in .csv or .xlsx.")
    with atomic_path(path) as temporary:
        if ending == ".xlsx":
            write_workbook(temporary, (list(map(_value, row)) for row in everything), str(path))
        else:
            _write_text(temporary, everything, "\t" if ending == ".tsv" else ",")


def write_columns(path: PathLike, columns: Mapping[str, Array]) -> None:
    """Write a table of arrays, with nine digits for each float."""
    spell = _rounded if Path(path).suffix.lower() == ".xlsx" else _spelled

    def rows() -> Iterator[Sequence[object]]:
        for start in range(0, max(map(len, columns.values()), default=0), _COLUMN_ROWS):
            parts = (column[start : start + _COLUMN_ROWS] for column in columns.values())
            yield from zip(*map(spell, parts), strict=True)

    write_table(path, list(columns), rows())


def csv_line(row: Sequence[object]) -> str:
    """Return a row as ``write_table`` writes it, without the end of the line."""
    return _lines([row], ",").removesuffix("\r\n")


def _write_text(path: Path, rows: Iterator[Sequence[Any]], delimiter: str) -> None:
    """Excel needs a byte order mark to show what is not ASCII. Other programs prefer none."""
    is_ascii = True
    with path.open("wb") as file:
        while block := list(islice(rows, _BLOCK_ROWS)):
            text = _lines(block, delimiter)
            is_ascii &= text.isascii()
            file.write(text.encode())
    if not is_ascii:
        with atomic_path(path) as marked, marked.open("wb") as file, path.open("rb") as bare:
            file.write(codecs.BOM_UTF8)
            shutil.copyfileobj(bare, file)


def _lines(rows: Sequence[Sequence[Any]], delimiter: str) -> str:
    if delimiter == "," and (text := _plain_lines(rows)):
        return text
    writer = csv.writer(buffer := io.StringIO(), delimiter=delimiter)
    writer.writerows([_escaped(_value(cell)) for cell in row] for row in rows)
    return buffer.getvalue()


def _plain_lines(rows: Sequence[Sequence[Any]]) -> str | None:
    """Join rows that are all text and need no quotes or apostrophes, which is far quicker."""
    try:
        text = "\r\n".join(map(",".join, rows)) + "\r\n"
    except TypeError:
        return None
    separators = text.count(",") + text.count("\r") + text.count("\n")
    if separators != sum(map(len, rows)) + len(rows) or '"' in text or "\t" in text:
        return None
    if any(sign in text and pattern.search(text) for sign, pattern in _SIGNS.items()):
        return None
    return text if text.isascii() else _value(text)


def _value(cell: Any) -> Any:
    """Return text that UTF-8 can hold, a number or None."""
    if isinstance(cell, str | os.PathLike):
        return os.fspath(cell).encode(errors="backslashreplace").decode()
    return None if isinstance(cell, float | np.floating) and math.isnan(cell) else cell


def _escaped(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and FORMULA.match(cell) and not _NEGATIVE.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def _rounded(column: Array) -> list[Any]:
    if column.dtype.kind != "f":
        return column.tolist()
    return [None if math.isnan(value) else float(f"{value:.9g}") for value in column.tolist()]


def _spelled(column: Array) -> list[Any]:
    if column.dtype == object:
        return column.tolist()
    values, index = np.unique(column, return_inverse=True)
    if column.dtype.kind == "f" and not (np.abs(values) >= _PLAIN_BELOW).any():
        digits = ("%.9g " * len(values) % tuple(values.tolist())).split()
        cells = [text if "." in text or "e" in text else f"{text}.0" for text in digits]
        cells[-1] = cells[-1].removeprefix("nan.0")
    else:
        cells = ["" if cell is None else str(cell) for cell in _rounded(values)]
    return np.array(cells, object)[index].tolist()
