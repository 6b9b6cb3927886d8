"""Cells as names: which are missing, and what a spreadsheet has done to groups and animals."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

from segtransfer._errors import InputError
from segtransfer.io.images.names import folded
from segtransfer.io.tables.numbers import parse_number

logger = logging.getLogger(__name__)
FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
"""Text that a spreadsheet would run."""
_MISSING = re.compile(
    r"[-\u2010-\u2015\u2212?.]*|n[/.]a\.?|n\.d\.?|nan|<na>"
    r"|#(n/a|nv|div/0!|value!|ref!|num!|name\?|null!)",
    re.IGNORECASE,
)
_MONTH = "(jan|feb|m[aä]r|mrz|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])"
_DATE = re.compile(
    rf"\d\d?(-|\. ?){_MONTH}(-\d+)?|{_MONTH}-\d\d|\d{{4}}-\d\d-\d\d( 00:00:00)?"
    r"|\d\d?[./]\d\d?[./]\d{4}",
    re.IGNORECASE,
)
_ROUNDED = re.compile(r"\d\.\d{1,5}E\+[1-9]\d")  # as Excel saves a number of twelve digits or more
_ZEROS = re.compile(r"^0+(?=\d+$)|(?<=\d)\.0$")
_STRAY = re.compile(r"(?<!\d)\s+|\s+(?!\d)|\.$")  # a space between two numbers counts
_ALLELES = re.compile(r"(([a-z])/?\2)+")  # Aa and aa are two genotypes


def original_text(cell: str) -> str:
    """Remove the apostrophe that we write before text that looks like a formula."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def is_missing(cell: str) -> bool:
    """NA and null are not among these, since they may be names."""
    return bool(_MISSING.fullmatch(cell.strip()))


def is_date(name: str) -> bool:
    return bool(_DATE.fullmatch(name))


def as_names(cells: Iterable[str]) -> dict[str, str]:
    """Return the name that each of a column's cells holds, which is empty for a missing one."""
    cells = dict.fromkeys(cells)
    texts = {cell: unicodedata.normalize("NFC", original_text(cell.strip())) for cell in cells}
    has_signs = any(re.fullmatch(r"-*\+[-+]*", text) for text in texts.values())  # as for Cre
    names = {
        cell: "" if is_missing(cell) and not (has_signs and set(text) <= set("-\u2212")) else text
        for cell, text in texts.items()
    }
    if all(name in ("", "NA") or parse_number(name) is not None for name in names.values()):
        return {cell: "" if name == "NA" else name for cell, name in names.items()}
    return names


def blank_runs(cells: Sequence[str]) -> list[int]:
    """Return the rows that each value spans, if a column looks like merged cells; else nothing.

    A CSV file has a merged cell's value in its first row alone. Where single images are left out,
    most values are followed by another value.
    """
    starts = [at for at, cell in enumerate(cells) if cell]
    lengths = [stop - start for start, stop in pairwise([*starts, len(cells)])]
    spans: dict[str, list[int]] = {}
    for start, length in zip(starts, lengths, strict=True):
        spans.setdefault(cells[start], []).append(length)
    followed = sum(length > 1 for length in lengths)
    has_merged_name = any(min(own) > 1 for name, own in spans.items() if not is_missing(name))
    return lengths if followed > 1 and (has_merged_name or 2 * followed > len(lengths)) else []


def usual_spellings(cells: Iterable[str], column: str, title: str) -> dict[str, str]:
    """Return each group or animal as most rows spell it, where only case or spaces differ."""
    counts = Counter(cells)
    del counts[""]
    names, by_key = {"": ""}, dict[str, str]()
    for name, count in counts.most_common():
        key = _ZEROS.sub("", _STRAY.sub("", folded(name)))
        usual = names[name] = by_key.setdefault(key, name)
        if usual == name:
            continue
        if key.isdecimal() or _ALLELES.fullmatch(key):
            cause = ", as when a spreadsheet drops zeros" if key.isdecimal() else ""
            raise InputError(
                f"{title} has both {usual} and {name} as {column}{cause}. Spell each in one way, "
                "and give different ones names that differ more."
            )
        logger.info("%s: the %s %s is read as %s.", title, column, name, usual)
        counts[usual] += count
        del counts[name]
    _check_names(counts, column, title)
    return names


def _check_names(counts: Counter[str], column: str, title: str) -> None:
    """Refuse names that a spreadsheet has changed, or that may be missing values."""
    if rounded := next(filter(_ROUNDED.fullmatch, counts), None):
        raise InputError(
            f"{title} has {rounded} as {column}, as when a spreadsheet rounds a long number. "
            "Format the column as text, and type the numbers again."
        )
    dates = list(filter(is_date, counts))
    if dates and len(dates) < len(counts) and not re.search(r"(?i)date|day|visit|time", column):
        raise InputError(
            f"{title} has the date {dates[0]} as {column}, among names. A spreadsheet turns names "
            "such as 3-1 into dates. Format the column as text, and type the name again."
        )
    # A group that is called NA is about as large as the others.
    found = counts.pop("NA", 0)
    others = list(counts.values())
    if found and len(others) > 1 and not min(others) / 1.5 <= found <= max(others) * 1.5:
        raise InputError(
            f"{title} has NA as {column}, which may be a name or a missing value. Empty those "
            "cells if it is missing, or else spell the name out."
        )
