"""Series of the objects' means, such as their size, with one for each class."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from segtransfer._wording import Option
from segtransfer.io.tables import Table
from segtransfer.measuring.kinds import WHY_EMPTY, Measure, column_measure
from segtransfer.studies.comparing.comparability import UNLIKE_PIXELS, is_comparable, usable_images
from segtransfer.studies.comparing.design import Request
from segtransfer.studies.comparing.observations import Observations, Series, Weighing
from segtransfer.studies.wording import measure_label

BORDER_COLUMNS = ("touches_border", "border_weight")


def object_series(
    found: Observations, table: Table, objects: pd.DataFrame, column: str, request: Request
) -> Iterator[Series]:
    """Yield a column's mean for each class.

    ``objects`` has the ``class`` of the table's rows, and their ``row`` in ``found.images``.
    """
    is_ours = "touches_border" in table.columns
    measure = column_measure(column) if is_ours else None
    label = measure_label(column) if column_measure(column) else column
    values = objects.assign(value=table.numbers(column)[objects.index], weight=1.0)
    for class_name, shape in found.shapes.items():
        name, own = found.series_name(column, class_name), values[objects["class"] == class_name]
        if measure and not measure.suits(shape, found.dims[0]) and _suits_another(found, measure):
            continue
        if measure and not is_comparable(found, name, measure, shape):
            continue
        if found.has_unlike_pixels and (named := column_measure(column)) and named.is_in_pixels:
            found.leave_out("measure", [name], *UNLIKE_PIXELS)
            continue
        weighing = Weighing.OBJECTS
        is_weighted = is_ours and shape == "compact" and (measure is None or measure.weight)
        if is_weighted and not request.keep_cut:
            if not _has_border_weights(found, table, name):
                continue
            weighing = Weighing.WHOLE_OBJECTS
            own = own.assign(weight=table.numbers("border_weight")[own.index])
            if measure and measure.rests_on:
                if (usable := usable_images(found, name, measure.rests_on, class_name)) is None:
                    continue
                own = own[own["row"].isin(usable)]
        own = own[own["value"].notna() & (own["weight"] > 0)]
        if not len(own):
            whole = " whole" if weighing is Weighing.WHOLE_OBJECTS else ""
            found.leave_out("measure", [name], f"no{whole} object has a value of it")
            continue
        parts = own.assign(value=own["value"] * own["weight"], objects=1)
        sums = parts.groupby("row")[["value", "weight", "objects"]].sum()
        sums = sums.reindex(found.images.index, fill_value=0)
        yield Series(
            measure=column,
            class_name=class_name,
            name=name,
            label=found.series_label(label, class_name),
            factor=1,
            images=found.images.join(sums.assign(value=sums["value"] / sums["weight"])),
            weighing=weighing,
            objects=own[["row", "value"]],
        )


def _suits_another(found: Observations, measure: Measure) -> bool:
    return any(measure.suits(shape, found.dims[0]) for shape in found.shapes.values())


def _has_border_weights(found: Observations, table: Table, name: str) -> bool:
    """Older tables lack the weights, or weigh a fibre by its axon alone."""
    has_old_fibres = "g_ratio" in table.columns and WHY_EMPTY not in table.columns
    is_complete = table.find("border_weight") and np.isfinite(table.numbers("border_weight")).all()
    if is_complete and not has_old_fibres:
        return True
    found.leave_out(
        "measure",
        [name],
        "the table has no border_weight to make up for the objects that the border cuts",
        f"Give the batch's folder or measure again, or give {Option('keep_cut', True)} to take cut "
        "objects as they were measured.",
    )
    return False
