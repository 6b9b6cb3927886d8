"""Decide from a measure's declaration whether the images' values of it can be compared."""

import re

import pandas as pd

from segtransfer._wording import Option
from segtransfer.measuring.kinds import ClassShape, Measure, total_measure
from segtransfer.studies.comparing.design import CELL
from segtransfer.studies.comparing.observations import Observations
from segtransfer.studies.records import Record

# Up to these ratios of the largest to the smallest, sums are compared. One camera's field varies.
_ALIKE_IMAGES = 1.25
_ALIKE_GROUPS = 1.05  # of their images' mean size
UNLIKE_PIXELS = "the images' pixels differ in size", "Compare a size in µm instead."
_SHAPES = {"compact": "compact objects", "ridge": "vessels or neurites", "sheath": "a sheath"}


def is_comparable(found: Observations, name: str, measure: Measure, shape: ClassShape) -> bool:
    """If it is not, the measure is noted as left out, under ``name``."""
    objection = _objection(found, measure, shape)
    if objection:
        found.leave_out("measure", [name], *objection)
    return objection is None


def _objection(found: Observations, measure: Measure, shape: ClassShape) -> tuple[str, str] | None:
    dims, other = found.dims, f"Name another with {Option('measures')}."
    if measure.kind == "label":
        return "it is no measure", other
    if len(set(dims)) > 1 and (measure.kind != "ratio" or measure.needs_z_step):
        return "some images are stacks and others are not", "Compare one kind at a time."
    if not measure.suits(shape, dims[0]):
        return f"it does not suit {_SHAPES[shape]} in {dims[0]}D", other
    has_scale = bool(measure.unit) or measure.kind == "sum"
    if has_scale and found.unlike_scales:
        return "the images' pixel sizes are not known to be alike", found.unlike_scales
    if measure.is_in_pixels and found.has_unlike_pixels:
        return UNLIKE_PIXELS
    if measure.kind == "sum" and differ_in_size(found):
        return (
            "the images differ in size, and a count or a sum grows with that",
            "Compare a fraction, a density or number_per_volume instead.",
        )
    return None


def differ_in_size(found: Observations) -> bool:
    """Whether the images' measured fields differ by more than one camera's do."""
    if (sizes := found.totals.get("measured_volume")) is None:
        return False
    means = found.images.assign(size=sizes).groupby(CELL)["size"].mean()
    return sizes.max() > _ALIKE_IMAGES * sizes.min() or means.max() > _ALIKE_GROUPS * means.min()


def usable_images(found: Observations, name: str, key: str, class_name: str) -> pd.Index | None:
    """Return the images for which the batch could give the total ``key``, and note the others.

    If the others are most of a group, the measure ``name`` is left out. The remaining images would
    be those with the smallest objects, say, and would not stand for the group.
    """
    reasons = [
        _reason(record, key, found.total_column(key, class_name)) for record in found.records
    ]
    images = found.images.assign(reason=reasons or "")
    lacks = images["reason"] != ""
    is_hopeless = images.assign(lacks=lacks).groupby(CELL)["lacks"].mean().max() > 0.5
    for reason, own in images[lacks].groupby("reason", sort=False):
        clause, _, advice = str(reason).removesuffix(".").partition(". ")
        clause, advice = clause[0].lower() + clause[1:], advice and f"{advice}."
        if is_hopeless:
            found.leave_out("measure", [name], clause, advice)
            return None
        found.leave_out("image", own["name"], clause, advice, of=name)
    return images.index[~lacks]


def _reason(record: Record, key: str, column: str) -> str:
    """Say why an image's total is empty, unless it simply has nothing to measure."""
    if not record.totals and column not in record.values:
        return f"The batch made no table. Run it again with {Option('table', True)}."
    reason, measure = record.reasons.get(column, ""), total_measure(key)
    if measure and reason == measure.why_empty:
        return ""
    return re.sub(r"[\d,]+ of [\d,]+", "most", reason)  # so that all images have one reason
