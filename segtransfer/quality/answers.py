"""Read an audit's answered points, from one file or several."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.io.annotations.clicks import read_rows
from segtransfer.io.images.image import Image

COLUMNS = ("sample", "stratum", "share", "share_error")
WITHIN_MARK = "-within"


class AnswerRows(NamedTuple):
    """Per point. ``samples`` names the draws; the label is -1 where there is no answer."""

    points: Array
    labels: Array
    samples: Array
    strata: Array
    shares: Array
    errors: Array


def read_answers(sources: Any, image: Image, class_names: Sequence[str]) -> AnswerRows:
    """A point that is in several files counts once, with its last answer."""
    kept: dict[tuple[Any, ...], tuple[Any, ...]] = {}
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        clicks, rows = read_rows(source, [image], class_names, COLUMNS[:1], COLUMNS[1:])
        for point, label, row in zip(clicks.points.tolist(), clicks.labels, rows, strict=True):
            if label > len(class_names):
                raise InputError(
                    f"{row.where} has the label {row.label!r}, but the model knows only 0 "
                    f"(background) to {len(class_names)} ({class_names[-1]}). Correct it."
                )
            numbers = [row.numbers.get(name) for name in COLUMNS[1:]]
            if not row.further.get("sample") or None in numbers:
                raise InputError(
                    f"{row.where} is not a point of an audit, which has the columns "
                    f"{', '.join(COLUMNS)}. Points that were chosen by eye or suggested are not "
                    "random. Let audit draw the points, and fill in only their labels."
                )
            key = (row.further["sample"], *point)
            if label >= 0 or key not in kept:
                kept[key] = (point, label, row.further["sample"], *numbers)
    if not kept:
        raise InputError("The answers have no rows. Give the file of points that audit wrote.")
    answered = AnswerRows(*map(np.array, zip(*kept.values(), strict=True)))
    for name in np.unique(answered.samples):
        own = answered.samples == name
        shares = answered.shares[own][np.unique(answered.strata[own], return_index=True)[1]]
        if abs(shares.sum() - 1) > 0.002 or (shares < 0).any():
            raise InputError(
                f"The points of the sample {name} stand for {shares.sum():.1%} of the image, so "
                "rows were removed or changed. Keep every row, and leave a label empty to skip it."
            )
    return answered
