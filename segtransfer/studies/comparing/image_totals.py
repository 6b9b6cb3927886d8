"""Series of the images' totals, such as a volume fraction, with one for each class."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from segtransfer._wording import Option
from segtransfer.measuring.kinds import total_measure, usual_totals
from segtransfer.studies.comparing.comparability import is_comparable, usable_images
from segtransfer.studies.comparing.observations import Observations, Series, Weighing
from segtransfer.studies.wording import measure_label, shown_factor

_WEIGHINGS = {"measured_volume": Weighing.BY_SIZE, "length": Weighing.BY_LENGTH}


def usual_total_columns(found: Observations) -> list[str]:
    """Return the totals to compare where the user names none."""
    has_sheaths = "sheath" in found.shapes.values()
    columns = (
        found.total_column(key, name)
        for name, shape in found.shapes.items()
        for key in usual_totals(shape, has_sheaths)
    )
    return [column for column in columns if column in found.totals]


def total_key(found: Observations, column: str) -> tuple[str, str, str] | None:
    """Part a column into a declared total, a class and a region's ending, if it is a total."""
    for name in ("", *found.shapes):
        parts = re.fullmatch(rf"(.+?){re.escape(name and f'_{name}')}(_region_\d+)?", column)
        if parts and total_measure(parts[1]):
            return parts[1], name, parts[2] or ""
    return None


def total_series(found: Observations, column: str) -> Iterator[Series]:
    """Yield a total for each class, or for the one that its column names."""
    parts = total_key(found, column)
    assert parts is not None
    key, only, region = parts
    names = [only] if only else list(found.shapes)
    if len(names) > 1 and not any(f"{key}_{name}{region}" in found.totals for name in names):
        advice = f"Run the batch with {Option('table', True)}, and compare a measure of one class."
        found.leave_out("measure", [column], "it would pool the classes", advice)
        return
    for name in names:
        if series := _of_class(found, key, name, region):
            yield series


def _of_class(found: Observations, key: str, class_name: str, region: str) -> Series | None:
    measure = total_measure(key, found.dims[0], found.length_unit)
    assert measure is not None
    name = found.series_name(key + region, class_name)
    if not is_comparable(found, name, measure, found.shapes[class_name]):
        return None
    if usable_images(found, name, key, class_name) is None:
        return None

    def cells(total: str) -> pd.Series:
        column = total if total == "measured_volume" else found.total_column(total, class_name)
        return found.totals.get(column + region, pd.Series(np.nan, found.images.index))

    values, weights = cells(key), cells(measure.weight or "")
    weighing = _WEIGHINGS.get(measure.weight or "", Weighing.BY_COUNT)
    if not (weights[values.notna()] > 0).all():
        weights, weighing = pd.Series(1.0, values.index), Weighing.EQUAL
    if values.isna().all():
        found.leave_out("measure", [name], "no image has a value of it")
        return None
    label = measure_label(key, found.length_unit, found.dims[0])
    return Series(
        measure=key + region,
        class_name=class_name,
        name=name,
        label=found.series_label(label + region.replace("_", " "), class_name),
        factor=shown_factor(key),
        images=found.images.assign(value=values, weight=weights, objects=cells("objects")),
        weighing=weighing,
    )
