"""Open a CSV file, a workbook or a DataFrame as a table."""

import csv
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.io.faults import reading
from segtransfer.io.tables.header import MOST_TITLE_ROWS, Record, header_rank, no_header
from segtransfer.io.tables.numbers import EXACT
from segtransfer.io.tables.plain import plain_columns
from segtransfer.io.tables.table import FIRST_ROWS, Table
from segtransfer.io.tables.workbook import OTHER_WORKBOOKS, read_workbook, workbook_of
from segtransfer.io.text import text_opener

_KIND = "a CSV table"


def read_table(source: Any, wanted: Collection[str], example: str = "image,animal,group") -> Table:
    """Open a file, a DataFrame or a dictionary of columns.

    A file's header is the row with most of the ``wanted`` names. If it has none, the error shows
    ``example``.
    """
    if not isinstance(source, str | os.PathLike):
        return _Columns(source)
    if workbook_of(Path(source)):
        return read_workbook(Path(source), wanted, example)
    if Path(source).suffix.lower() in OTHER_WORKBOOKS:
        raise InputError(f"{source} is a workbook that cannot be read. Save it as .xlsx or CSV.")
    return _read_csv(Path(source), wanted, example)


def is_table(source: Any) -> bool:
    """Whether something is a DataFrame, or is named like a table's file."""
    if not isinstance(source, str | os.PathLike):
        return hasattr(source, "to_csv") or isinstance(source, Mapping)
    is_text = Path(source).suffix.lower() in (".csv", ".tsv", *OTHER_WORKBOOKS)
    return is_text or workbook_of(Path(source)) is not None


def title_of(source: Any) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "The DataFrame"


def _read_csv(path: Path, wanted: Collection[str], example: str) -> Table:
    opened = text_opener(path, _KIND)
    with reading(path, _KIND), opened() as file:
        lines = [line.lstrip("\ufeff") for line in islice(file, MOST_TITLE_ROWS + 1)]
        best, header, skipped, delimiter = (0, 0), [""], 0, ","
        for number, line in enumerate(lines, 1):
            for mark in (mark for mark in ",;\t| " if mark in line):
                cells = _split(line, mark)
                rank = header_rank(cells, wanted)
                # R quotes the names that it parts by spaces. A title has other words among them.
                is_title = mark == " " and not line.startswith('"') and rank[0] < rank[1]
                if rank > best and not is_title:
                    best, header, skipped, delimiter = rank, cells, number, mark
            if best[0] == len(wanted) > 1:  # no later row has more of the wanted names
                break
        if not skipped:
            raise no_header(str(path), "".join(lines).strip().partition("\n")[0], wanted, example)
        following = _split("".join(lines[skipped : skipped + 1]), delimiter)
    if lines[skipped - 1][0] == '"' and following[:1] == ["1"] and following[len(header) :]:
        header = ["", *header]  # R leaves the rows' names without a heading
    # R quotes all text, and so tells a missing value from the name NA.
    quotes_text = bool(re.fullmatch(r'".*"\s*', lines[skipped - 1]))
    return CsvTable(path, opened, skipped, header, delimiter, quotes_text)


class CsvTable(Table):
    """The rows of a text file after its first ``skipped`` lines."""

    def __init__(
        self,
        path: Path,
        opened: Callable[[], TextIO],
        skipped: int,
        header: list[str],
        delimiter: str,
        quotes_text: bool,
    ) -> None:
        super().__init__(str(path), header, (), delimiter)
        self._opened, self._skipped, self._quotes_text = opened, skipped, quotes_text

    @contextmanager
    def _body(self) -> Iterator[TextIO]:
        with reading(Path(self.title), _KIND), self._opened() as file:
            for _ in range(self._skipped):
                file.readline()
            yield file

    def lines(self) -> Iterator[str]:
        """Yield the rows as they are written, for copying a table of ours."""
        with self._body() as file:
            for line in file:
                row = line
                while row.count('"') % 2:
                    row += next(file, '"')
                yield row.removesuffix("\n")

    def _records(self) -> Iterator[Record]:
        mark = self._separator
        bare_na = re.compile(rf"(?<![^{mark}])NA(?![^{mark}\n])")
        with self._body() as file:
            for number, line in enumerate(file, self._skipped + 1):
                if self._quotes_text and "NA" in line:
                    line = bare_na.sub("n/a", line)
                if '"' in line or mark == " ":
                    yield number, _quoted(line, file, mark, f"{self.title}, row {number}")
                else:
                    yield number, line.rstrip("\n").split(mark)

    def _read(self, places: Sequence[int]) -> tuple[list[list[str]], Sequence[int]]:
        with self._body() as file:
            columns = plain_columns(file, self._separator, self._written, places or [0])
        if columns is None or self._separator == " ":
            return super()._read(places)
        count = sum(block.count("\0") + 1 for block in columns[0])
        return columns[: len(places)], range(self._skipped + 1, self._skipped + 1 + count)


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _quoted(line: str, rest: Iterator[str], delimiter: str, where: str) -> list[str]:
    """Read one row, which goes on in the following lines if a cell has line breaks."""
    end = "\uffff"
    cells = next(csv.reader(chain([line], rest, [end]), delimiter=delimiter, skipinitialspace=True))
    if cells and cells[-1].endswith(end):
        raise InputError(f"{where} opens a quotation mark that is never closed. Remove it.")
    return cells


class _Columns(Table):
    """A DataFrame or a dictionary of columns, whose numbers are taken as they are."""

    def __init__(self, source: Any) -> None:
        if not is_table(source):
            raise InputError(f"A file or a DataFrame is needed, not {type(source).__name__}.")
        if not isinstance(source, Mapping) and any(source.index.names):
            source = source.reset_index(drop=set(source.index.names) <= set(source.columns))
        self._values = [values for _, values in source.items()]
        super().__init__(title_of(source), list(map(str, source)), (), ",")
        self._lines = range(2, 2 + max(map(len, self._values), default=0))

    def _read(self, places: Sequence[int]) -> tuple[list[list[str]], Sequence[int]]:
        columns = (_spelled(self._values[at]) for at in places)
        return [["\0".join(cells)] if cells else [] for cells in columns], range(2, 2 + len(self))

    def numbers(self, column: str) -> Array:
        values = np.asarray(self._values[self._place(column)])
        if values.dtype.kind not in "biuf":
            return super().numbers(column)
        return np.where(np.isfinite(values), values, np.nan).astype(float)

    def _first_cells(self, column: str) -> list[str]:
        values = self._values[self.header.index(column)]
        return _spelled(getattr(values, "iloc", values)[:FIRST_ROWS])


def _spelled(values: Any) -> list[str]:
    """A whole number is spelled as one, since a gap in a DataFrame's column makes 1.0 of 1."""
    cells = []
    for value in values.tolist() if hasattr(values, "tolist") else values:
        if isinstance(value, float) and value == value:
            cells.append(str(int(value)) if value.is_integer() else f"{value}{EXACT}")
        else:
            cells.append("" if value is None or str(value) in ("nan", "<NA>") else str(value))
    return cells
