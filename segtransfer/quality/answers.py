"""Read an audit's answered points, from one file or several."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.io.annotations.click_labels import number_labels
from segtransfer.io.annotations.click_table import Row, parse_table
from segtransfer.io.annotations.clicks import read_rows
from segtransfer.io.images.image import Image
from segtransfer.jobs.record import digest

COLUMNS = ("sample", "stratum", "share", "share_error")
WITHIN_MARK = "-within"
STUDY_SAMPLE = re.compile(r"study-\w+(?:-of(?P<images>\d+))?-(?P<points>\d+)")
"""The name of a study's draw, which says how many points it has, and from how many images."""

_Placed: TypeAlias = tuple[Row, int, list[int], int]
"""A row, with its image's number, its (t, z, y, x) point and its label."""


class AnswerRows(NamedTuple):
    """Per point. ``samples`` names the draws; the label is -1 where there is no answer."""

    points: Array
    labels: Array
    samples: Array
    strata: Array
    shares: Array
    errors: Array
    images: Array


def image_code(sample: str, name: str) -> str:
    """Stands for an image in a page, whose user must not learn the name."""
    return "image-" + digest([sample, name])[:10]


def read_answers(
    sources: Any, audited: Image | Mapping[str, Sequence[int]], class_names: Sequence[str]
) -> AnswerRows:
    """Read the points of an image, or of a study whose images' shapes are given by name.

    A point that is in several files counts once, with its last answer.
    """
    kept: dict[tuple[Any, ...], tuple[Any, ...]] = {}
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        if isinstance(audited, Image):
            placed = _in_image(source, audited, class_names)
        else:
            placed = _in_study(source, audited, class_names)
        for row, image, point, label in placed:
            if label > len(class_names):
                raise InputError(
                    f"{row.where} has the label {row.label!r}, but the model knows only 0 "
                    f"(background) to {len(class_names)} ({class_names[-1]}). Correct it."
                )
            key = (row.further["sample"], image, *point)
            if label >= 0 or key not in kept:
                numbers = (row.numbers.get(name, 0) for name in COLUMNS[1:])
                kept[key] = (point, label, row.further["sample"], *numbers, image)
    if not kept:
        raise InputError("The answers have no rows. Give the file of points that audit wrote.")
    answered = AnswerRows(*map(np.array, zip(*kept.values(), strict=True)))
    for name in np.unique(answered.samples):
        if not _is_complete(name, answered):
            raise InputError(
                f"The sample {name} is not whole, so rows were removed or changed. Keep every row, "
                "and leave a label empty to skip it."
            )
    return answered


def _check_drawn(row: Row, in_study: bool) -> None:
    sample, needed = row.further.get("sample", ""), COLUMNS[: 3 if in_study else 4]
    is_drawn = sample and row.numbers.keys() >= {*needed[1:]}
    if not is_drawn or bool(STUDY_SAMPLE.fullmatch(sample)) != in_study:
        raise InputError(
            f"{row.where} is not a point of an audit of {'a batch' if in_study else 'one image'}, "
            f"which has the columns {', '.join(needed)}. Points that were chosen by eye or "
            "suggested are not random. Let audit draw the points, and fill in only their labels."
        )


def _in_image(source: Any, image: Image, class_names: Sequence[str]) -> Iterator[_Placed]:
    clicks, rows = read_rows(source, [image], class_names, COLUMNS[:1], COLUMNS[1:])
    for row, point, label in zip(rows, clicks.points.tolist(), clicks.labels, strict=True):
        _check_drawn(row, in_study=False)
        yield row, 0, point, label


def _in_study(
    source: Any, shapes: Mapping[str, Sequence[int]], class_names: Sequence[str]
) -> Iterator[_Placed]:
    rows = parse_table(source, COLUMNS[:1], COLUMNS[1:])[0]
    answered = {at: row for at, row in enumerate(rows) if row.label not in ("", "-1", "NA")}
    labels = dict(zip(answered, number_labels([*answered.values()], class_names)[0], strict=True))
    samples, names = {row.further.get("sample", "") for row in rows}, list(shapes)
    numbers = {image_code(s, name): n for s in samples for n, name in enumerate(names)}
    numbers |= {name.lstrip("0"): n for n, name in enumerate(names)}
    numbers |= {name: n for n, name in enumerate(names)}
    for at, row in enumerate(rows):
        _check_drawn(row, in_study=True)
        number, point = numbers.get(row.image or ""), [int(row.point.get(a, 0)) for a in "tzyx"]
        along = () if number is None else zip(point, shapes[names[number]], strict=False)
        if number is None or not all(0 <= place < size for place, size in along):
            raise InputError(
                f"{row.where} lies in no image of the batch. Give the folder from which the points "
                "were drawn, with all its images."
            )
        yield row, number, point, labels.get(at, -1)


def _is_complete(sample: str, answered: AnswerRows) -> bool:
    own = answered.samples == sample
    if of_study := STUDY_SAMPLE.fullmatch(sample):
        return own.sum() == int(of_study["points"])
    shares = answered.shares[own][np.unique(answered.strata[own], return_index=True)[1]]
    return abs(shares.sum() - 1) <= 0.002 and (shares >= 0).all()
