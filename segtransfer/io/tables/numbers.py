"""Read numbers as people write them. Only 1,450 and 1.450 can mean two things."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain

EXACT = "\x1f"
"""Ends a workbook's number, whose point is a decimal point. ``str.strip`` removes it."""
_DOUBTFUL = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_OTHER = {".": ",", ",": "."}
_SPACING = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
_NUMBERS = {
    ".": re.compile(r"[-+]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)(e[-+]?\d+)?"),
    ",": re.compile(r"[-+]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)(e[-+]?\d+)?"),
}
_WORDS = {
    **dict.fromkeys(("true", "wahr", "vrai", "verdadero"), 1.0),  # in a spreadsheet's language
    **dict.fromkeys(("false", "falsch", "faux", "falso"), 0.0),
    **dict.fromkeys(("inf", "-inf", "infinity"), math.nan),
}


def _tidy(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).strip(" \t\n").removeprefix("'")
    return text.replace("\u2212", "-").lower()


def _readings(cell: str) -> dict[str, float]:
    """Return a cell's value under each decimal mark that it allows."""
    text = _tidy(cell)
    if text.endswith(EXACT):
        return dict.fromkeys(_NUMBERS, float(text.strip()))
    if text in _WORDS:
        return dict.fromkeys(_NUMBERS, _WORDS[text])
    text = _SPACING.sub("", text)
    return {
        mark: float(text.replace(_OTHER[mark], "").replace(mark, "."))
        for mark, pattern in _NUMBERS.items()
        if pattern.fullmatch(text)
    }


def parse_number(cell: str, mark: str = ".") -> float | None:
    """Return a cell's value, or None. ``mark`` is the decimal mark if the cell allows both."""
    readings = _readings(cell)
    return readings.get(mark, readings.get(_OTHER[mark]))


def doubtful_mark(cell: str) -> str | None:
    """Return the mark of a cell that may have decimals or a thousands separator."""
    match = _DOUBTFUL.fullmatch(_tidy(cell))
    return match[1] if match else None


def shown_marks(cells: Iterable[str], enough: int = 2) -> set[str]:
    """Return the decimal marks that cells such as 0,5 or 1,234.5 prove, up to ``enough``."""
    marks: set[str] = set()
    for cell in cells:
        if ("." in cell or "," in cell) and len(readings := _readings(cell)) == 1:
            marks.update(readings)
            if len(marks) == enough:
                break
    return marks


def likely_mark(
    cells: Sequence[str], others: Sequence[Sequence[str]], delimiter: str
) -> str | None:
    """Return the decimal mark of a column that proves none, or None if it is ambiguous.

    ``others`` are the table's columns of numbers.
    """
    marks = set(filter(None, map(doubtful_mark, cells)))
    if len(marks) != 1:
        return None if marks else "."
    mark, elsewhere = marks.pop(), shown_marks(chain(*others))
    is_usual = mark == ("," if delimiter == ";" else ".")
    is_grouped = _looks_grouped(cells, mark)
    if elsewhere == {_OTHER[mark]}:
        return _OTHER[mark] if is_grouped or not is_usual else None
    shows_groups = is_grouped or any(_looks_grouped(other, mark) for other in others)
    if not delimiter and shows_groups and elsewhere != {mark}:  # text in a workbook
        return _OTHER[mark]
    if is_usual:
        is_sure = elsewhere == {mark} or delimiter == ","
        return mark if is_sure or not (is_grouped or _looks_padded(cells)) else None
    if elsewhere == {mark}:
        return None if is_grouped else mark
    return _OTHER[mark] if is_grouped or (shows_groups and not elsewhere) else None


def _looks_grouped(cells: Sequence[str], mark: str) -> bool:
    """As in 850 and 1,450: whole numbers stay below 1000, and are nearer to 1450 than to 1.45."""
    marked = [abs(_readings(cell)[mark]) for cell in cells if doubtful_mark(cell) == mark]
    largest = max(_whole_numbers(cells), default=0)
    return bool(marked) and min(marked) * math.sqrt(1000) < largest < 1000


def _looks_padded(cells: Sequence[str]) -> bool:
    """As in 3 and 1.450: a program that writes 1.450 for 1.45 would write 3.000 for 3."""
    has_zero = any(doubtful_mark(cell) and cell.strip().endswith("0") for cell in cells)
    return has_zero and bool(_whole_numbers(cells))


def _whole_numbers(cells: Sequence[str]) -> list[float]:
    return [abs(float(cell)) for cell in cells if re.fullmatch(r"-?\d+", cell.strip())]
