"""Read numbers as people write them. Only 1,450 and 1.450 can mean two things."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

EXACT = "\x1f"
"""Ends a workbook's number, whose point is a decimal point. ``str.strip`` removes it."""
DOUBTFUL = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_OTHER = {".": ",", ",": "."}
_SPACING = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
_NUMBERS = {
    ".": re.compile(r"[-+]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)(e[-+]?\d+)?"),
    ",": re.compile(r"[-+]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)(e[-+]?\d+)?"),
}
_WORDS = {"true": 1.0, "false": 0.0, "inf": math.inf, "infinity": math.inf, "-inf": -math.inf}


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
    match = DOUBTFUL.fullmatch(_tidy(cell))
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


def likely_mark(cells: Sequence[str], elsewhere: set[str], delimiter: str) -> str | None:
    """Return the decimal mark of a column that proves none, or None if it is ambiguous.

    ``elsewhere`` has the marks that the table's other columns prove.
    """
    doubtful = {cell: mark for cell in cells if (mark := doubtful_mark(cell))}
    if len(set(doubtful.values())) != 1:
        return None if doubtful else "."
    mark = next(iter(doubtful.values()))
    is_usual = mark == ("," if delimiter == ";" else ".")
    is_proved, is_disproved = elsewhere == {mark}, elsewhere == {_OTHER[mark]}
    # 850 beside 1,450: no whole number has four digits, and they are nearer to 1450 than to 1.45.
    whole = [abs(int(cell)) for cell in cells if re.fullmatch(r"-?\d+", cell.strip())]
    smallest = min(abs(_readings(cell)[mark]) for cell in doubtful)
    is_grouped = smallest * math.sqrt(1000) < max(whole, default=0) < 1000
    # A program that writes 1.450 for 1.45 writes 3.000 for 3.
    is_padded = bool(whole) and any(cell.strip().endswith("0") for cell in doubtful)
    if is_disproved:
        return _OTHER[mark] if is_grouped or not is_usual else None
    if is_usual:
        return mark if is_proved or delimiter == "," or not (is_grouped or is_padded) else None
    if is_proved:
        return None if is_grouped else mark
    return _OTHER[mark] if is_grouped else None
