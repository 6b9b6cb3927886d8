"""Parse a table of clicks as we, Excel, napari or Fiji save it."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.io import limits
from segtransfer.io.faults import listed
from segtransfer.io.images.image import Image
from segtransfer.io.tables import Table, column_key, read_table

logger = logging.getLogger(__name__)
_SYNONYMS = {"file": "image", "filename": "image", "labels": "label", "time": "t"}
_NAMES = (*"xyzt", "image", "label", "class", "counter", "slice", "frame", *_SYNONYMS)
_NAPARI_AXES = tuple(f"axis-{number}" for number in range(10))
_FIJI_COLUMNS = {"slice", "counter", "area", "mean"}


class Row(NamedTuple):
    """One click as written. ``point`` is keyed by axis letter, or by napari's axis number.

    ``further`` and ``numbers`` have the other columns that were asked for, where they are filled.
    ``headers`` counts the header lines above it, of which tables pasted together have several.
    """

    where: str
    image: str | None
    point: dict[str, float]
    label: str
    further: Mapping[str, str] = {}
    numbers: Mapping[str, float] = {}
    headers: int = 1


def parse_table(
    source: Any, further: Sequence[str] = (), numbers: Sequence[str] = ()
) -> tuple[list[Row], bool]:
    """Return the rows of a table, with other columns as text or numbers, and if Fiji wrote it."""
    others = [*further, *numbers]
    example = ",".join([*others, "z,y,x"] if others else ["image,z,y,x,label"])
    table = read_table(source, [*_NAMES, *_NAPARI_AXES, *others], f"{example} (no z in 2D)")
    header = table.header = [_SYNONYMS.get(key, key) for key in map(column_key, table.header)]
    fiji = "x" in header and bool(_FIJI_COLUMNS.intersection(header))
    if fiji and "label" in header[: header.index("x")] and _has_other_labels(header):
        header[header.index("label")] = ""  # Fiji's own Label column is the title of the image
    table.may_have_thousands = not fiji
    if table.delimiter == ",":
        table.delimiter = "\t"  # among whole pixels, 1.450 is as doubtful as beside tabs
    axes, label = _axes(table, example), _label_column(table, is_needed=not others)
    texts = [name for name in ("image", label, *further) if name in table.columns]
    measures = [name for name in numbers if name in header]
    table.load([*texts, *axes, *measures])
    if len(table) > limits.MAX_CLICKS:
        raise InputError(f"{table.title} has over {limits.MAX_CLICKS:,} clicks. Give dense labels.")
    cells = {name: table.text(name) for name in texts}
    values = {name: table.numbers(name).tolist() for name in (*axes, *measures)}
    headers = 1 + np.searchsorted(table.repeats, np.arange(len(table)), "right")
    rows = []
    for at, count in enumerate(headers.tolist()):
        where, own = table.where(at), {name: column[at] for name, column in cells.items()}
        if re.search(r"(?i)\.(tiff?|png|jpe?g)(:|$)", text := own.get(label, "")):
            raise InputError(
                f"{where} has the image title {text!r} as its label. Add a class column."
            )
        point = _point(where, {name: values[name][at] for name in axes})
        filled = {name: values[name][at] for name in measures if not math.isnan(values[name][at])}
        rows.append(Row(where, own.get("image") or None, point, text, own, filled, count))
    return rows, fiji


def _has_other_labels(header: list[str]) -> bool:
    return sum(name in ("label", "class", "counter") for name in header) > 1


def _axes(table: Table, example: str) -> list[str]:
    """Return the columns of the coordinates."""
    if "shape-type" in table.header:
        raise InputError(
            f"{table.title} holds napari shapes, but points are needed. Save a points layer."
        )
    if {"x", "y"} <= set(table.header):
        return ["y", "x", *filter(None, (table.find("z", "slice"), table.find("t", "frame")))]
    numbered = [name for name in _NAPARI_AXES if name in table.header]
    if len(numbered) < 2 or tuple(numbered) != _NAPARI_AXES[: len(numbered)]:
        raise InputError(
            f"{table.title} has the columns {listed(table.columns)}, but needs a header with x "
            f"and y, such as {example} (no z in 2D)."
        )
    return numbered


def _label_column(table: Table, is_needed: bool) -> str:
    column = table.find("label", "class", "counter")
    if column is None and is_needed:
        raise InputError(
            f"{table.title} has the columns {listed(table.columns)}, but no label. "
            "Add a label column: 0 for background, 1 for the object."
        )
    if column == "counter":
        logger.info("%s: Fiji's counter is the label, so counter 0 is background.", table.title)
    return column or ""


def _point(where: str, values: dict[str, float]) -> dict[str, float]:
    point = {}
    for name, value in values.items():
        if math.isnan(value):
            if name not in ("z", "t", "slice", "frame"):
                raise InputError(f"{where} has no value as {name}, but a pixel index is needed.")
        elif name in ("slice", "frame"):  # Fiji counts these from 1
            point["z" if name == "slice" else "t"] = value - 1
        else:
            point[name.removeprefix("axis-")] = value
    return point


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
