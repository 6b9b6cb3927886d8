"""The list of edits, and its CSV file with the painted voxels beside it."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.io.annotations.click_table import Row, parse_number
from segtransfer.io.annotations.clicks import read_rows
from segtransfer.io.images.image import Image
from segtransfer.io.tables import write_table

_POINTS = {"delete": 1, "add": 1, "merge": 2, "split": 2, "paint": 1, "erase": 1}
_BRUSHED = ("paint", "erase")


@dataclass(frozen=True, eq=False)
class Edit:
    """``points`` name objects, and ``painted`` are a brush's voxels; both are (n, 4) t, z, y, x.

    ``label`` is the class of an object that the edit creates, or 0 for the likeliest.
    """

    action: str
    points: Array
    painted: Array = field(default_factory=lambda: np.zeros((0, 4), np.int64))
    label: int = 0
    group: str = ""


def painted_path(path: Path) -> Path:
    return path.with_stem(f"{path.stem}-painted")


def read_edits(source: Any, image: Image, class_names: Sequence[str] = ()) -> list[Edit]:
    """Rows of one group are one edit, and edits are in the order of their first rows."""
    table, rows = read_rows(source, [image], class_names, ("action", "group"))
    groups: dict[str, list[int]] = {}
    for number, row in enumerate(rows):
        groups.setdefault(_group(row) or f"in {row.where}", []).append(number)
    edits, painted = [], None
    for group, members in groups.items():
        first, points = rows[members[0]], table.points[members]
        action = _action([rows[number] for number in members])
        if len(points) < _POINTS[action] or len(set(points[:, 0])) > 1:
            raise InputError(
                f"{first.where}: a {action} needs {_POINTS[action]} or more points in one frame, "
                f"but has {len(points)}. Give its rows the same group, and other edits another."
            )
        label = max(int(table.labels[members].max()), 0)
        if action not in _BRUSHED:
            edits.append(Edit(action, points, label=label, group=group))
            continue
        painted = _read_painted(source, image, first) if painted is None else painted
        edits.append(Edit(action, points, painted.get(group, points), label, group))
    return edits


def write_edits(path: Path, edits: Sequence[Edit], image: Image) -> None:
    """The painted voxels are written first, so that the list never names any that are missing."""
    kept = [image.frames > 1, True, True, True]
    axes = list(itertools.compress("tzyx", kept))
    runs = [
        [group, *start[kept].tolist(), length]
        for group, edit in enumerate(edits, 1)
        for start, length in _runs(edit.painted)
    ]
    if runs:
        write_table(painted_path(path), ["group", *axes, "length"], runs)
    has_labels = any(edit.label > 1 for edit in edits)
    rows = (
        [edit.action, group, *point[kept].tolist(), *[edit.label or None] * has_labels]
        for group, edit in enumerate(edits, 1)
        for point in edit.points
    )
    write_table(path, ["action", "group", *axes, *["label"] * has_labels], rows)


def _group(row: Row) -> str:
    """A spreadsheet may turn 3 into 3.0."""
    text = row.further.get("group", "")
    number = parse_number(text)
    return text if number is None else f"{number:.15g}"


def _action(rows: Sequence[Row]) -> str:
    action = rows[0].further.get("action", "").lower()
    if action not in _POINTS:
        raise InputError(
            f"{rows[0].where} has the action {action!r}, but one of {', '.join(_POINTS)} is "
            "needed. The columns of an edits list are action,group,z,y,x."
        )
    for row in rows:
        if row.further["action"].lower() not in (action, ""):
            raise InputError(
                f"{row.where} is in the group of a {action}, but has the action "
                f"{row.further['action']!r}. Give each edit a group of its own."
            )
    return action


def _runs(voxels: Array) -> list[tuple[Array, int]]:
    """Return the first voxel and the length of each unbroken stretch along x."""
    voxels = np.unique(voxels, axis=0)
    starts = np.flatnonzero((np.diff(voxels, axis=0, prepend=-2) != (0, 0, 0, 1)).any(axis=1))
    return list(zip(voxels[starts], np.diff(starts, append=len(voxels)).tolist(), strict=True))


def _read_painted(source: Any, image: Image, asking: Row) -> dict[str, Array]:
    path = painted_path(Path(source)) if isinstance(source, str | os.PathLike) else None
    if path is None or not path.exists():
        raise InputError(
            f"{asking.where} was made with a brush, but its voxels are missing. Keep "
            f"{path.name if path else 'the file NAME-painted.csv'} beside the list."
        )
    table, rows = read_rows(path, [image], (), ("group", "length"))
    runs: dict[str, list[Array]] = {}
    for row, start in zip(rows, table.points, strict=True):
        length = parse_number(row.further.get("length") or "1")
        if length is None or not 1 <= length <= image.spatial_shape[2] - start[3]:
            raise InputError(f"{row.where} has a length that leaves the image. Correct it.")
        runs.setdefault(_group(row), []).append(start + np.outer(range(int(length)), (0, 0, 0, 1)))
    return {group: np.concatenate(parts) for group, parts in runs.items()}
