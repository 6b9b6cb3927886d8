"""Take the totals from a batch's summary, which away from its folder must do for the records."""

import re

import pandas as pd

from segtransfer._errors import InputError
from segtransfer.io.faults import listed
from segtransfer.io.tables import Table
from segtransfer.measuring.kinds import class_shape
from segtransfer.studies.comparing.comparability import differ_in_size
from segtransfer.studies.comparing.image_totals import total_key
from segtransfer.studies.comparing.observations import Observations


def is_summary(table: Table) -> bool:
    return {"status", "mask", "foreground_fraction"} <= set(table.columns)


def add_summary(found: Observations, table: Table) -> None:
    """Add the totals of the rows that ``found.images`` indexes, and how they were measured."""
    table.load(table.columns)
    rows = found.images.index

    def values_of(column: str) -> list[str]:
        return list(dict.fromkeys(table.text(column)[rows])) if column in table.columns else [""]

    for column in ("model_id", "options_used"):
        if len(values := values_of(column)) > 1:
            raise InputError(
                f"The images were not measured alike, and cannot be compared: {column} is "
                f"{listed(value or 'empty' for value in values)}. Run the batch on all of them "
                "with one model and the same options."
            )
    if found.study is None:
        endings = (re.fullmatch(r"volume_fraction_(?!region_\d)(.+)", c) for c in table.columns)
        known = dict.fromkeys(table.columns) | {"sheath": values_of("sheath")[0] or None}
        names = [ending[1] for ending in endings if ending] or [""]
        found.shapes = {name: class_shape(known, name) for name in names}
        found.dims = [3 if dims.startswith("3") else 2 for dims in values_of("dimensions")]
        found.length_unit = "um" if values_of("unit") == ["um"] else "px"
    numeric = [c for c in table.columns if table.is_numeric(c) or c == "model_suits"]
    totals = {column: table.numbers(column)[rows] for column in numeric if total_key(found, column)}
    found.totals = pd.DataFrame(totals, rows)
    has_other_fields = found.length_unit == "px" and differ_in_size(found)
    if found.study is None and (has_other_fields or len(values_of("unit")) > 1):
        found.unlike_scales = "Give the batch's folder, which records each image's size."
