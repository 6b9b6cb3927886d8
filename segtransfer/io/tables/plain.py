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

    Return None unless all rows are unquoted, as wide as the header, and have a number in one
    column, which an empty row, a comment or a repeated header has not.
    """
    columns: list[list[str]] = [[] for _ in places]
    may_be_number = np.array([not name[:1].isdigit() for name in header])
    last = ""
    while text := file.read(_BLOCK_CHARACTERS) + file.readline():
        data = np.frombuffer(text.removesuffix("\n").encode() + b"\n", np.uint8)
        is_line_end = data == ord("\n")
        stops = np.flatnonzero(is_line_end | (data == ord(delimiter)))
        if '"' in text or len(stops) != np.count_nonzero(is_line_end) * len(header):
            return None
        starts = np.r_[0, stops[:-1] + 1].reshape(-1, len(header))
        stops = stops.reshape(starts.shape)
        witness = np.argmax(_is_digit(data[starts[0]]) & may_be_number)
        if not (is_line_end[stops[:, -1]].all() and _is_digit(data[starts[:, witness]]).all()):
            return None
        for blocks, at in zip(columns, places, strict=True):
            blocks.append(_joined(data, starts[:, at], stops[:, at]))
        last = data[starts[-1, 0] : stops[-1, 1]].tobytes().decode()
    return columns if SUMMARY_CELLS.isdisjoint(last.split(delimiter)) else None


def _is_digit(characters: Array) -> Array:
    return (characters >= ord("0")) & (characters <= ord("9"))


def _joined(data: Array, starts: Array, stops: Array) -> str:
    lengths = stops + 1 - starts
    ends = np.cumsum(lengths)
    cells = data[np.arange(ends[-1]) + np.repeat(stops + 1 - ends, lengths)]
    cells[ends - 1] = 0
    return cells[:-1].tobytes().decode()
