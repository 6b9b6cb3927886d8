"""Cut columns out of a large CSV file at once, where none of its rows needs a closer look."""

from collections.abc import Sequence
from typing import TextIO

import numpy as np

from segtransfer._types import Array
from segtransfer.io.tables.header import SUMMARY_CELLS

_BLOCK_CHARACTERS = 2**18


def plain_columns(
    file: TextIO, delimiter: str, header: Sequence[str], places: Sequence[int]
) -> list[list[str]] | None:
    """Return some columns as blocks of cells that are joined by NUL.

    Return None unless all rows are as wide as the header, and have a number in one column, which
    an empty row, a comment or a repeated header has not.
    """
    columns: list[list[str]] = [[] for _ in places]
    may_be_number = np.array([not name[:1].isdigit() for name in header])
    last: list[str] = []
    while text := file.read(_BLOCK_CHARACTERS) + file.readline():
        data = np.frombuffer(text.removesuffix("\n").encode() + b"\n", np.uint8)
        bounds = _cell_bounds(data, delimiter, len(header))
        if bounds is None or ('"' in text and "NA" in text):  # R's NA depends on its quotes
            return None
        starts, stops = bounds
        witness = np.argmax(_is_digit(data[starts[0]]) & may_be_number)
        if not _is_digit(data[starts[:, witness]]).all():
            return None
        for blocks, at in zip(columns, places, strict=True):
            blocks.append(_joined(data, starts[:, at], stops[:, at]))
        last = [data[starts[-1, at] : stops[-1, at]].tobytes().decode() for at in (0, 1)]
    return columns if SUMMARY_CELLS.isdisjoint(last) else None


def _cell_bounds(data: Array, delimiter: str, width: int) -> tuple[Array, Array] | None:
    """Return where each row's cells start and stop, if only whole cells are quoted."""
    is_line_end, quotes = data == ord("\n"), np.flatnonzero(data == ord('"'))
    stops = np.flatnonzero(is_line_end | (data == ord(delimiter)))
    if len(quotes):
        stops = stops[np.logical_xor.accumulate(data == ord('"'))[stops] == 0]
    rows = np.count_nonzero(is_line_end)
    if len(stops) != rows * width or not is_line_end[stops[width - 1 :: width]].all():
        return None
    starts = np.r_[0, stops[:-1] + 1]
    if len(quotes):
        is_quoted = (data[starts] == ord('"')) & (data[stops - 1] == ord('"'))
        if len(quotes) != 2 * np.count_nonzero(is_quoted):
            return None
        starts, stops = starts + is_quoted, stops - is_quoted
    return starts.reshape(rows, width), stops.reshape(rows, width)


def _is_digit(characters: Array) -> Array:
    return (characters >= ord("0")) & (characters <= ord("9"))


def _joined(data: Array, starts: Array, stops: Array) -> str:
    lengths = stops + 1 - starts
    ends = np.cumsum(lengths)
    cells = data[np.arange(ends[-1]) + np.repeat(stops + 1 - ends, lengths)]
    cells[ends - 1] = 0
    return cells[:-1].tobytes().decode()
