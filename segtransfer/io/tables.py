"""Small text files, and CSV tables in which users' text stays text in a spreadsheet."""

import csv
import io
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from segtransfer._errors import InputError
from segtransfer.io import limits
from segtransfer.io.address import is_url, without_secrets
from segtransfer.io.atomic import atomic_path
from segtransfer.io.faults import reading

_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")


def read_text(path: Path, kind: str) -> str:
    """Return the text of a file in UTF-8, UTF-16 or Windows-1252, with plain line ends."""
    from charset_normalizer import from_bytes

    if is_url(path):
        raise InputError(f"{without_secrets(str(path))} is a URL. Download it, and give that file.")
    with reading(path, kind), path.open("rb") as file:
        data = file.read(limits.MAX_TEXT_BYTES + 1)
    if len(data) > limits.MAX_TEXT_BYTES:
        raise InputError(
            f"{path} is above the limit of {limits.MAX_TEXT_BYTES // 2**20} MiB for {kind}. "
            "Check that it is the right file."
        )
    match = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if match is None or "\0" in str(match):
        raise InputError(f"{path} is not text, but {kind} is needed. Save it as UTF-8 text.")
    return str(match).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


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


def write_lines(path: Path, lines: Iterable[str], is_ascii: bool) -> None:
    """Stream the lines of a CSV file. Excel needs a byte order mark to show what is not ASCII."""
    encoding = "utf-8" if is_ascii else "utf-8-sig"
    with atomic_path(path) as temporary, temporary.open("w", encoding=encoding, newline="") as file:
        file.writelines(f"{line}\r\n" for line in lines)


def csv_line(row: Sequence[object]) -> str:
    """Return a row as ``write_table`` writes it, without the end of the line."""
    csv.writer(buffer := io.StringIO()).writerow(map(_as_text, row))
    return buffer.getvalue().removesuffix("\r\n").encode(errors="backslashreplace").decode()


def _as_text(cell: object) -> object:
    cell = os.fspath(cell) if isinstance(cell, os.PathLike) else cell
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def original_text(cell: str) -> str:
    """Remove the apostrophe that ``write_table`` puts before text that looks like a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def read_table(path: Path) -> tuple[list[str], list[dict[str, Any]]]:
    """Return the header and rows of a table of ours, as ``write_table`` takes them."""
    reader = csv.DictReader(io.StringIO(read_text(path, "a CSV table")), restval="")
    rows = [{key: _as_value(cell) for key, cell in row.items() if key} for row in reader]
    return list(reader.fieldnames or ()), rows


def _as_value(cell: str) -> str | float:
    """A negative number must not be written back as text."""
    return float(cell) if re.fullmatch(r"-[\d.]+(e[-+]?\d+)?", cell) else original_text(cell)
