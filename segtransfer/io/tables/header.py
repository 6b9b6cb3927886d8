"""Find a table's header below any titles, and tell its data from the other rows below that."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import TypeAlias

from segtransfer._errors import InputError
from segtransfer.io.images.names import folded

Record: TypeAlias = tuple[int, list[str]]
"""A row's number in its file, and its cells."""
MOST_TITLE_ROWS = 50
_PIXELS = re.compile(r"(?<=^[tzyx])_?[(\[](px|pixels?)[)\]]$")
_UNIT = re.compile(r"[(\[].*[)\]]|([numμc]?m|px|pixels?|voxels?|s|%)\^?[23]?|-|")
_SUMMARIES = ("Total", "Totals", "Grand Total", "Sum", "Mean", "Average", "SD", "Min", "Max")
SUMMARY_CELLS = {
    spell(word) + end
    for word in _SUMMARIES
    for spell in (str, str.lower, str.upper)
    for end in ("", ":")
}
_MAY_BE_NAMES = {"sd", "min", "max"}  # of animals and patients, unless a mean is beside them
_PARTED_NUMBER = re.compile(r"(^|,)-?[1-9]\d{0,2},\d{3}[.,]")


@lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """Spell a column's name so that case, spaces for underscores and "x (px)" do not count."""
    return _PIXELS.sub("", "_".join(folded(name).strip("\ufeff\u200b#\"' ").split()))


def find_column(columns: Iterable[str], *names: str) -> str | None:
    """Return the first of some names that is among the columns, as it is spelled there."""
    known = {column_key(column): column for column in columns}
    return next((known[key] for key in map(column_key, names) if key in known), None)


def header_rank(cells: Sequence[str], wanted: Collection[str]) -> tuple[int, int]:
    """The header has the most wanted names and then the most names. Other rows may rank (0, 0)."""
    keys = set(map(column_key, cells)) - {""}
    found = len(keys.intersection(map(column_key, wanted)))
    return (found, len(keys)) if found and len(keys) > 1 else (0, 0)


def no_header(title: str, start: str, wanted: Collection[str], example: str) -> InputError:
    found = f"starts with {start[:60]!r}" if start else "is empty"
    return InputError(
        f"{title} {found}, but needs a header with the column {next(iter(wanted))} and others, "
        f"such as {example}."
    )


def data_rows(
    records: Iterable[Record], header: list[str], title: str, delimiter: str
) -> Iterator[Record]:
    """Yield rows as wide as the header, without empty rows, comments, units and totals.

    A repeated header, as in tables that were pasted together, comes as a row of no cells.
    """
    width, keys = len(header), list(map(column_key, header))
    last = max(at for at, name in enumerate(header) if name)
    previous: list[str] = []
    held: list[Record] = []  # they are totals if they end the table
    seen: set[str] = set()
    for record in records:
        number, cells = record
        if len(cells) != len(previous) or len(cells) != width:
            if not "".join(cells).strip() or _is_comment(cells):
                continue
            if not previous and all(_UNIT.fullmatch(folded(cell).strip()) for cell in cells):
                continue
            _check_width(cells, previous, width, delimiter, f"{title}, row {number}")
            previous, cells = cells, (cells + [""] * width)[:width]
            record = number, cells
        if not cells[last].strip() and (not "".join(cells).strip() or _is_comment(cells)):
            continue
        if (
            cells[last].strip().lower() == header[last].lower()
            and list(map(column_key, cells)) == keys
        ):
            yield number, []
        elif cells[0] in SUMMARY_CELLS or cells[1] in SUMMARY_CELLS:
            held.append(record)
        elif held:
            seen.update(cell for _, row in held for cell in row[:2])
            yield from (*held, record)
            held = []
        else:
            yield record
    words = [cell for _, row in held for cell in row[:2] if cell in SUMMARY_CELLS]
    is_name = len(set(words) - seen) < len(words)  # a group may be called Total
    if is_name or set(map(str.lower, words)) <= _MAY_BE_NAMES:
        yield from held
    else:
        yield from (record for record in held if sum(map(_is_word, record[1])) > 1)


def _is_comment(cells: Sequence[str]) -> bool:
    marks = ("#", "```") if len(cells) == 1 else ("# ", "```")
    return cells[0].startswith(marks) and not any(cells[1:])


def _is_word(cell: str) -> bool:
    return bool(re.search(r"[^\W\deE]", cell))


def _check_width(
    cells: list[str], previous: list[str], width: int, delimiter: str, where: str
) -> None:
    """Empty cells beyond the header do no harm, unless 1,450 has pushed them there."""
    longer = max(cells, previous, key=len)
    is_uneven = bool(previous) and len(cells) != len(previous) and len(longer) > width
    is_pushed = is_uneven and longer[width - 1] and _PARTED_NUMBER.search(delimiter.join(longer))
    if is_pushed or "".join(cells[width:]).strip():
        other = "the header" if len(cells) > width else "the row above"
        raise InputError(
            f"{where} has {len(cells)} cells, but {other} has "
            f"{width if len(cells) > width else len(previous)}. Write numbers with no thousands "
            "separator, and quote any cell that holds the separator."
        )
