"""Write a table whole or not at all, so that users' text stays text in a spreadsheet."""

import codecs
import math
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array, PathLike
from segtransfer.io.atomic import atomic_path
from segtransfer.io.tables.names import FORMULA
from segtransfer.io.tables.workbook import OTHER_WORKBOOKS, write_workbook

_DELIMITERS = {".tsv": "\t", **dict.fromkeys((".xlsx", ".xlsm", *OTHER_WORKBOOKS), "")}
_BLOCK_LINES = 1000  # that are encoded at once
_COLUMN_ROWS = 10_000  # rows of each column that are spelled at once
_NEGATIVE = re.compile(r"-\d+(\.\d+)?(e[-+]?\d+)?")


def write_table(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Stream rows to a CSV or TSV file or a workbook, by the ending. None and NaN are empty."""
    ending, everything = Path(path).suffix.lower(), chain([header], rows)
    if delimiter := _DELIMITERS.get(ending, ","):
        write_lines(path, (csv_line(row, delimiter) for row in everything))
    elif ending == ".xlsx":
        with atomic_path(path) as temporary:
            write_workbook(temporary, (list(map(_value, row)) for row in everything), str(path))
    else:
        raise InputError(f"A table cannot be written as {ending}. End {path} in .csv or .xlsx.")


def write_columns(path: PathLike, columns: Mapping[str, Array]) -> None:
    """Write a table of arrays, with nine digits for each float."""
    delimiter = _DELIMITERS.get(Path(path).suffix.lower(), ",")

    def rows() -> Iterator[Sequence[Any]]:
        for start in range(0, max(map(len, columns.values()), default=0), _COLUMN_ROWS):
            parts = (column[start : start + _COLUMN_ROWS] for column in columns.values())
            cells = (_spelled(part, delimiter) if delimiter else _rounded(part) for part in parts)
            yield from zip(*cells, strict=True)

    if delimiter:
        write_lines(path, chain([csv_line(columns, delimiter)], map(delimiter.join, rows())))
    else:
        write_table(path, list(columns), rows())


def write_lines(path: PathLike, lines: Iterator[str]) -> None:
    """Excel needs a byte order mark to show what is not ASCII. Other programs prefer none."""
    is_ascii = True
    with atomic_path(path) as temporary:
        with temporary.open("wb") as file:
            while block := list(islice(lines, _BLOCK_LINES)):
                text = "\r\n".join([*block, ""])
                is_ascii &= text.isascii()
                file.write(text.encode())
        if not is_ascii:
            with atomic_path(temporary) as new, new.open("wb") as file, temporary.open("rb") as old:
                file.write(codecs.BOM_UTF8)
                shutil.copyfileobj(old, file)


def csv_line(row: Iterable[object], delimiter: str = ",") -> str:
    """Return a row as ``write_table`` writes it, without the end of the line."""
    return delimiter.join(_cell(value, delimiter) for value in map(_value, row))


def _value(cell: Any) -> Any:
    """Return text that UTF-8 can hold, a number or None."""
    if isinstance(cell, str | os.PathLike):
        return os.fspath(cell).encode(errors="backslashreplace").decode()
    return None if isinstance(cell, float | np.floating) and math.isnan(cell) else cell


def _cell(value: Any, delimiter: str) -> str:
    text = "" if value is None else str(value)
    if isinstance(value, str) and FORMULA.match(text) and not _NEGATIVE.fullmatch(text):
        text = f"'{text}"
    needs_quotes = delimiter in text or '"' in text or "\n" in text or "\r" in text
    return '"{}"'.format(text.replace('"', '""')) if needs_quotes else text


def _rounded(column: Array) -> list[Any]:
    if column.dtype.kind != "f":
        return column.tolist()
    return [float(f"{value:.9g}") for value in column.tolist()]


def _spelled(column: Array, delimiter: str) -> list[str]:
    """Spell each distinct value once."""
    if column.dtype.kind not in "biuf":
        return list(map(cache(lambda value: _cell(_value(value), delimiter)), column.tolist()))
    values, index = np.unique(column, return_inverse=True)
    if column.dtype.kind == "f":
        digits = ("%.9g " * len(values) % tuple(values.tolist())).split()
        cells = [f"{text}.0" if text.lstrip("-").isdigit() else text for text in digits]
        cells[-1] = cells[-1].removeprefix("nan")
    else:
        cells = list(map(str, values.tolist()))
    return np.array(cells, object)[index].tolist()
