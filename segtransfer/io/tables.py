"""CSV tables in which users' text stays text when a spreadsheet opens them."""

import csv
import os
import re
from collections.abc import Iterable, Sequence

from segtransfer.io.atomic import atomic_path

_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")


def write_table(
    path: str | os.PathLike[str], header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Stream rows to a UTF-8 CSV file, atomically. None is an empty cell."""
    with (
        atomic_path(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_as_text, header))
        writer.writerows(map(_as_text, row) for row in rows)


def _as_text(cell: object) -> object:
    cell = os.fspath(cell) if isinstance(cell, os.PathLike) else cell
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def original_text(cell: str) -> str:
    """Remove the apostrophe that ``write_table`` puts before text that looks like a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
