"""The list of edits, and its CSV file with the painted voxels beside it."""

import itertools
import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.io.annotations.click_table import Row, parse_number
from segtransfer.io.annotations.clicks import read_rows
from segtransfer.io.faults import listed
from segtransfer.io.images.image import Image
from segtransfer.io.tables import write_table

logger = logging.getLogger(__name__)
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
    edits: dict[str, Edit] = {}
    brushed: dict[str, list[str]] = {}
    for members in _rows_by_edit(rows):
        first, points = rows[members[0]], table.points[members]
        action = _action([rows[number] for number in members])
        if len(points) < _POINTS[action] or len(set(points[:, 0])) > 1:
            raise InputError(
                f"{first.where}: a {action} needs {_POINTS[action]} or more points in one frame, "
                f"but has {len(points)}. Give its rows the same group, and other edits another."
            )
        name = group = _group(first)
        if not group or group in edits:
            name = f"{group} in {first.where}".strip()
        label = max(int(table.labels[members].max()), 0)
        edits[name] = Edit(action, points, label=label, group=name)
        if action in _BRUSHED:
            brushed.setdefault(group, []).append(name)
    for name, voxels in _read_painted(source, image, brushed).items():
        edits[name] = replace(edits[name], painted=voxels)
    return list(edits.values())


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
    """A group is text, so 1.1 is not 1.10. But a spreadsheet may have turned 3 into 3.0."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", row.further.get("group", ""))


def _blocks(rows: Sequence[Row]) -> dict[tuple[int, str], list[list[int]]]:
    """Return the blocks of consecutive rows that each group has, under each header line."""
    blocks: dict[tuple[int, str], list[list[int]]] = {}
    keys = [(row.headers, _group(row) or row.where) for row in rows]
    for key, members in itertools.groupby(range(len(rows)), keys.__getitem__):
        blocks.setdefault(key, []).append(list(members))
    return blocks


def _rows_by_edit(rows: Sequence[Row]) -> list[list[int]]:
    """A group recurs where lists were pasted together, or where a list was sorted by place."""

    def is_whole(block: list[int]) -> bool:
        return len(block) >= _POINTS.get(rows[block[0]].further.get("action", "").lower(), np.inf)

    edits, parted, joined = [], [], []
    for (_, group), blocks in _blocks(rows).items():
        if all(map(is_whole, blocks)):
            edits += blocks
            parted += [group] if len(blocks) > 1 else []
        else:
            edits.append(list(itertools.chain(*blocks)))
            joined += [group] if len(blocks) > 1 and len(edits[-1]) > 2 else []
    for groups, reading in ((parted, "separate edits"), (joined, "one edit")):
        if groups:
            logger.warning(
                "The rows of group %s lie apart, and are read as %s. If that is wrong, give each "
                "edit its own group and keep its rows together.",
                listed(groups),
                reading,
            )
    return sorted(edits)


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


def _read_painted(source: Any, image: Image, brushed: dict[str, list[str]]) -> dict[str, Array]:
    """Return each edit's voxels. ``brushed`` has the names of the edits that share a group."""
    if not brushed:
        return {}
    path = painted_path(Path(source)) if isinstance(source, str | os.PathLike) else None
    if path is None or not path.exists():
        raise InputError(
            f"Edit {listed(brushed)} was made with a brush, but its voxels are missing. Keep "
            f"{path.name if path else 'the file NAME-painted.csv'} beside the list."
        )
    table, rows = read_rows(path, [image], (), ("group", "length"))
    runs = []
    for row, start in zip(rows, table.points, strict=True):
        length = parse_number(row.further.get("length") or "1")
        if length is None or not 1 <= length <= image.spatial_shape[2] - start[3]:
            raise InputError(f"{row.where} has a length that leaves the image. Correct it.")
        runs.append(start + np.outer(range(int(length)), (0, 0, 0, 1)))
    strokes: dict[str, list[Array]] = {}
    for (_, group), blocks in _blocks(rows).items():
        strokes.setdefault(group, []).extend(np.vstack([runs[n] for n in b]) for b in blocks)
    painted: dict[str, Array] = {}
    for group in brushed.keys() & strokes.keys():
        names, parts = brushed[group], strokes[group]
        if len(names) > 1 and len(parts) != len(names):
            raise InputError(
                f"{len(names)} brushed edits have the group {group}, and {path} does not tell "
                "their voxels apart. Give each its own group, in both files."
            )
        painted |= dict(zip(names, parts if len(names) > 1 else [np.vstack(parts)], strict=True))
    return painted
