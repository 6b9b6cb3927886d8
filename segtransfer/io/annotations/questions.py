"""Points for a person to answer: as a CSV file, or as a page that shows each and returns that."""

import base64
import hashlib
import os
import shlex
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._grid import intersect, relative, whole
from segtransfer._types import PathLike, Progress
from segtransfer._wording import Option, as_flag
from segtransfer.io.annotations.click_labels import UNNAMED
from segtransfer.io.annotations.clicks import Clicks, click_rows, image_keys
from segtransfer.io.images.image import Image
from segtransfer.io.outputs.destinations import check_destination
from segtransfer.io.outputs.display import Display, as_jpeg, reduced
from segtransfer.io.pages import write_page
from segtransfer.io.tables import csv_line, write_table

_REACH = 144  # shown pixels on each side of a point
_SLICES = 2  # on each side
MOST_ON_A_PAGE = 2000
_command = ContextVar[Sequence[str]]("command", default=())


@contextmanager
def next_command(*words: object, **flags: object) -> Iterator[None]:
    """Have a page show the command that takes its answers. The last flag is given their file."""
    given = [[as_flag(Option(name)), value] for name, value in flags.items() if value is not None]
    token = _command.set([str(word) for word in chain(["segtransfer"], words, *given)][:-1])
    try:
        yield
    finally:
        _command.reset(token)


def shown_classes(names: Sequence[str], recipe: str) -> list[str]:
    """Return the classes' names for people. An unnamed class is called what its recipe finds."""
    known = {"mitochondria": "mitochondrion", "ridges": "vessel"}
    found = known.get(recipe.removeprefix("paper-"))
    return [found] if found and list(names) == [UNNAMED] else list(names)


def is_page(path: PathLike) -> bool:
    return Path(path).suffix.lower() in (".html", ".htm")


def check_questions(path: PathLike, count: int, inputs: Sequence[Any], overwrite: bool) -> None:
    check_destination(path, inputs=inputs, overwrite=overwrite)
    if is_page(path) and count > MOST_ON_A_PAGE:
        raise InputError(
            f"A page holds up to {MOST_ON_A_PAGE:,} points, but {count:,} were asked for. Ask for "
            "fewer, or write a .csv file."
        )


def write_questions(
    path: PathLike,
    points: Clicks,
    images: Sequence[Image],
    *,
    scale: float,
    purpose: str,
    recipe: str = "",
    progress: Progress,
) -> None:
    """``scale`` is the model's pixel in the images' pixels. ``purpose`` is "adapt" or "audit"."""
    header, rows = click_rows(points, images)
    if not is_page(path):
        write_table(path, header, rows)
        return
    keys, displays = image_keys(images), [Display.of(image) for image in images]
    views = []
    for name, (frame, *voxel) in zip(points.image, points.points.tolist(), strict=True):
        views.append(
            views_of(displays[keys.index(name) if len(keys) > 1 else 0], frame, voxel, scale)
        )
        progress("Making the page", len(views), len(points))
    write_points(path, header, rows, views, shown_classes(points.class_names, recipe), purpose)


def write_points(
    path: PathLike,
    header: Sequence[str],
    rows: Sequence[Sequence[Any]],
    views: Sequence[Mapping[str, Any]],
    class_names: Sequence[str],
    purpose: str,
) -> None:
    """Write the page, which returns these rows with the labels in their last column."""
    questions = [{"row": csv_line(row), **view} for row, view in zip(rows, views, strict=True)]
    file = f"{Path(path).stem}.csv"
    words = [*command, file] if (command := _command.get()) else []
    write_page(
        path,
        files(__package__) / "questions.html",
        purpose=purpose,
        class_names=["background", *class_names],
        command=subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words),
        data={
            "id": hashlib.sha256(ascii(questions).encode()).hexdigest(),
            "file": file,
            "header": csv_line(header),
            "questions": questions,
        },
    )


def views_of(display: Display, frame: int, voxel: Sequence[int], scale: float) -> dict[str, Any]:
    """The point is in the middle of every view, which is black beyond the image."""
    image, (z, *centre) = display.image, voxel
    step = max(round(scale), 1)
    depth, tall, _ = image.aspect or (1, 1, 1)
    side, starts = (2 * _REACH + 1) * step, np.subtract(centre, _REACH * step + step // 2).tolist()
    plane = [slice(start, start + side) for start in starts]
    apart = max(round(2 * scale / depth), 1)
    nearby = range(z - _SLICES * apart, z + _SLICES * apart + 1, apart)
    slices, views = [at for at in nearby if 0 <= at < image.spatial_shape[0]], []
    for at in slices:
        wanted = (slice(at, at + 1), *plane)
        there = intersect(wanted, whole(image.spatial_shape))
        colours = np.zeros((1, side, side, 3), np.uint8)
        colours[relative(there, wanted)] = display.read(there, frame)
        views.append(base64.b64encode(as_jpeg(reduced(colours[0], step))).decode())
    place = {"t": frame} if image.frames > 1 else {}
    place |= dict(zip("zyx"[not image.is_3d :], voxel[not image.is_3d :], strict=True))
    where = ", ".join(f"{axis} = {at}" for axis, at in place.items())
    return {
        "where": f"{image.name}: {where}" if image.name else where,
        "views": views,
        "offsets": [at - z for at in slices],
        "tall": tall,
    }
