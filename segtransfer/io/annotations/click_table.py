"""Parse a table of clicks as we, Excel, napari or Fiji save it."""

import csv
import io
import logging
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.io import limits
from segtransfer.io.faults import listed, reading
from segtransfer.io.images.image import Image
from segtransfer.io.tables import original_text, read_text

logger = logging.getLogger(__name__)
_SYNONYMS = {"file": "image", "filename": "image", "labels": "label", "time": "t"}
_COLUMNS = re.compile(r"image|[tzyx]|label|class|counter|slice|frame|axis-\d")
_FIJI_COLUMNS = {"slice", "counter", "area", "mean"}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_GROUPING = re.compile(r"(?<=\d)[ \u00a0\u202f'](?=\d{3}\b)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_DATA_LINE = re.compile(r"\d.*")
_MOST_TITLE_LINES = 50


class Row(NamedTuple):
    """One click as written. ``point`` is keyed by axis letter, or by napari's axis number.

    ``headers`` counts the header lines above it, of which tables pasted together have several.
    """

    where: str
    image: str | None
    point: dict[str, float]
    label: str
    further: Mapping[str, str] = {}
    headers: int = 1


def parse_number(text: str) -> float | None:
    """Read a number with a decimal point or comma."""
    text = _GROUPING.sub("", text.replace("\u2212", "-").removeprefix("'"))
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def parse_table(
    path: Path, text: str | None = None, further: Sequence[str] = ()
) -> tuple[list[Row], bool]:
    """Return the rows of a CSV file, or of ``text`` that goes by its name, and if Fiji wrote it."""
    lines = io.StringIO(read_text(path, "a CSV table of clicks") if text is None else text)
    with reading(path, "a CSV table"):
        header_line, delimiter, header = _find_header(path, lines, further)
        fiji = "x" in header and bool(_FIJI_COLUMNS.intersection(header))
        columns = _locate(path, header, fiji, needs_label=not further)
        if len(_DATA_LINE.findall(lines.getvalue(), lines.tell())) > limits.MAX_CLICKS:
            raise InputError(f"{path} has over {limits.MAX_CLICKS:,} clicks. Give dense labels.")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows: list[Row] = []
        grouped: dict[str, list[str]] = {axis: [] for axis in "yx" if axis in columns}
        headers = 1
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            is_header = list(map(_column_name, cells)) == header
            headers += is_header
            if is_header or not any(cells):
                continue
            if cells[0].startswith("#") and not any(cells[1:]):
                continue
            where = f"{path}, row {header_line + reader.line_num}"
            if any(cells[len(header) :]):
                raise InputError(
                    f"{where} has {len(cells)} cells, but the header has {len(header)}. "
                    "Quote any cell that holds the separator."
                )
            cells += [""] * (len(header) - len(cells))
            row = _row(where, {name: cells[at] for name, at in columns.items()})
            others = {name: cells[header.index(name)] for name in further if name in header}
            rows.append(row._replace(further=others, headers=headers))
            for axis, texts in grouped.items():
                texts.append(cells[columns[axis]])
    if not fiji:
        _refuse_thousands(rows, grouped)
    return rows, fiji


def _column_name(cell: str) -> str:
    name = unicodedata.normalize("NFKC", cell).strip(" \t\"'#\ufeff\u200b").lower()
    name = re.sub(r"\s*[(\[](px|pixels?)[)\]]$", "", name)
    return _SYNONYMS.get(name, name)


def _find_header(
    path: Path, lines: io.StringIO, further: Sequence[str]
) -> tuple[int, str, list[str]]:
    first = ""
    for number, line in zip(range(1, _MOST_TITLE_LINES + 1), lines, strict=False):
        first = first or line.strip()
        for delimiter in ",;\t| ":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [_column_name(cell) for cell in cells]
            if delimiter == " " and not all(_COLUMNS.fullmatch(name) for name in names if name):
                continue  # a title that mentions x and y
            if {"x", "y"} <= set(names) or {"axis-0", "axis-1"} <= set(names):
                return number, delimiter, names
    found = f"starts with {first[:60]!r}" if first else "is empty"
    if further:
        raise InputError(f"{path} {found}, but needs a header with {', '.join(further)}, y and x.")
    raise InputError(
        f"{path} {found}, but clicks need a header with x, y and label. "
        "Add the line image,z,y,x,label (no z in 2D)."
    )


def _locate(path: Path, header: list[str], fiji: bool, needs_label: bool) -> dict[str, int]:
    """Return the position of each column that is used, with the labels' under ``label``."""
    columns = {name: at for at, name in enumerate(header) if _COLUMNS.fullmatch(name)}
    for name in columns:
        if header.count(name) > 1 and not (fiji and name == "label"):
            raise InputError(f"{path} has two columns named {name}. Remove or rename one.")
    if "shape-type" in header:
        raise InputError(f"{path} holds napari shapes, but points are needed. Save a points layer.")
    # Fiji's own Label column, before X, is the title of the image.
    titles = fiji and columns.get("label", len(header)) < columns["x"]
    choices = ("class", "counter", "label") if titles else ("label", "class", "counter")
    source = next((name for name in choices if name in columns), None)
    if source is None and needs_label:
        raise InputError(
            f"{path} has the columns {listed(filter(None, header))}, but no label. "
            "Add a label column: 0 for background, 1 for the object."
        )
    if source == "counter":
        logger.info("%s: Fiji's counter is the label, so counter 0 is background.", path)
    if source is not None:
        columns["label"] = columns[source]
    numbered = sorted(name for name in columns if name.startswith("axis-"))
    if {"x", "y"} <= columns.keys():
        used = ["y", "x", "z" if "z" in columns else "slice", "t" if "t" in columns else "frame"]
    elif numbered == [f"axis-{at}" for at in range(len(numbered))]:
        used = numbered
    else:
        raise InputError(f"{path} has the columns {listed(numbered)}, with a gap. Save it again.")
    return {name: columns[name] for name in ("image", "label", *used) if name in columns}


def _row(where: str, cells: dict[str, str]) -> Row:
    image, label = original_text(cells.pop("image", "")), original_text(cells.pop("label", ""))
    if re.search(r"(?i)\.(tiff?|png|jpe?g)(:|$)", label):
        raise InputError(f"{where} has the image title {label!r} as its label. Add a class column.")
    point = {}
    for name, text in cells.items():
        if not text and name in ("z", "t", "slice", "frame"):
            continue
        value = parse_number(text)
        if value is None:
            raise InputError(f"{where} has {text[:40]!r} as {name}, but a pixel index is needed.")
        if name in ("slice", "frame"):  # Fiji counts these from 1
            point["z" if name == "slice" else "t"] = value - 1
        else:
            point[name.removeprefix("axis-")] = value
    return Row(where, image or None, point, label)


def _refuse_thousands(rows: list[Row], columns: dict[str, list[str]]) -> None:
    """Among whole numbers, 1,234 is more likely a grouped 1234 than a place near pixel 1."""
    texts = [text for column in columns.values() for text in column]
    grouped = [bool(_THOUSANDS.fullmatch(text)) for text in texts]
    others = [text for text, found in zip(texts, grouped, strict=True) if not found]
    if any(grouped) and others and all(map(str.isdecimal, others)):
        at = grouped.index(True)
        raise InputError(
            f"{rows[at % len(rows)].where} has {texts[at]!r}, which may have a thousands "
            "separator or decimals. Write whole pixel indices with no separator."
        )


def fiji_to_pixels(points: Array, image: Image, where: str) -> Array:
    """Convert Fiji's (y, x), which are in the image's unit unless its scale was removed."""
    unit, spacing = image.stored.fiji_unit_nm, image.spacing_nm
    if unit is None or spacing is None:
        return points
    pixel = np.array([spacing["y"], spacing["x"]]) / unit
    scaled = points / pixel - [image.stored.geometry.origin.get(axis, 0) for axis in "yx"]
    fits, scaled_fits = ((p < image.spatial_shape[1:]).all() for p in (points, scaled))
    if np.allclose(pixel, 1) or not scaled_fits:
        return points
    if fits:
        # The reading that crowds every click into a corner is that much less likely.
        log_odds = -len(points) * np.log10(pixel).sum()
        if (points % 0.5 == 0).all():
            if (pixel % 0.5 != 0).any() or (scaled % 1 != 0).any():
                return points
            log_odds = 0  # whole pixels in both readings
        if abs(log_odds) < 3:
            raise InputError(
                f"{where}: X and Y may be in pixels or in the calibrated unit. In Fiji, remove the "
                "scale (Analyze > Set Scale), save the image and measure again; or keep only "
                "the columns z, y, x and label, in pixels from 0."
            )
        if log_odds < 0:
            return points
    logger.info("Fiji's X and Y are read in the calibrated unit of %s.", image.name)
    return scaled
