"""The list of edits, and its CSV file with the painted voxels beside it."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._grid import corner_of
from segtransfer._types import Array
from segtransfer.editing.masks import ObjectMask, united
from segtransfer.io.annotations.click_table import Row
from segtransfer.io.annotations.clicks import read_rows
from segtransfer.io.faults import listed
from segtransfer.io.images.image import Image
from segtransfer.io.images.names import folded
from segtransfer.io.tables import write_table

_POINTS = {"delete": 1, "add": 1, "merge": 2, "split": 2, "paint": 1, "erase": 1}
_POINTS |= {"interpolate": 2, "redraw": 1, "clear": 1, "unsure": 1}
OUTLINED = ("add", "redraw")
"""The actions that make an outline from their points, unless they hold one."""
_ONLY_DRAWN = ("clear", "unsure")
_BRUSHED = ("paint", "erase")
_PARTS = ("box", "outline")  # the actions of further rows in an edit's group
NO_POINTS = np.zeros((0, 4), np.int64)


@dataclass(frozen=True, eq=False)
class Edit:
    """One correction. All its points are (n, 4) voxels along t, z, y and x.

    Attributes
    ----------
    points, painted
        They name the objects, and are a brush's voxels.
    label
        The class of an object that the edit creates, or 0 for the likeliest.
    excluded, box
        They steer an outline: points that are not the object, and two corners around it. The box
        of a ``redraw`` that holds its outline says that nothing outside it changes.
    outline, is_flooded
        The voxels that the edit is about, and whether they were cut short where they leaked.
    """

    action: str
    points: Array
    painted: Array = field(default_factory=NO_POINTS.view)
    label: int = 0
    group: str = ""
    excluded: Array = field(default_factory=NO_POINTS.view)
    box: Array = field(default_factory=NO_POINTS.view)
    outline: ObjectMask | None = None
    is_flooded: bool = False

    @property
    def is_drawn(self) -> bool:
        """Whether it goes by its voxels alone, and so applies to any mask."""
        return self.outline is not None and self.action != "add"

    def covers(self, voxel: Array) -> bool:
        """Whether its outline holds a (t, z, y, x) voxel."""
        if self.outline is None or voxel[0] != self.points[0, 0]:
            return False
        return bool(self.outline.holds(voxel[None, 1:]).item())

    @cached_property
    def outline_rows(self) -> list[tuple[Array, str]]:
        """For each slice of the outline, its box's corner and its cell of the list."""
        sections = self.outline.sections() if self.outline else []
        frame = self.points[0, 0]
        return [(np.r_[frame, corner_of(one.region)], _encoded(one.where[0])) for one in sections]


def painted_path(path: Path) -> Path:
    return path.with_stem(f"{path.stem}-painted")


def read_edits(source: Any, image: Image, class_names: Sequence[str] = ()) -> list[Edit]:
    """Rows of one group are one edit, and edits are in the order of their first rows."""
    table, rows = read_rows(source, [image], class_names, ("action", "group", "outline"))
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
        labels = table.labels[members]
        edits[name] = Edit(action, points, label=max(int(labels.max()), 0), group=name)
        own = [rows[number] for number in members]
        if action in OUTLINED or any(folded(row.further["action"]) in _PARTS for row in own):
            edits[name] = _steered(edits[name], own, labels, image)
        if action in _ONLY_DRAWN and not edits[name].outline:
            raise InputError(
                f"{first.where}: this {action} has no outline rows, which say where it applies. "
                "Put them back, or remove the row."
            )
        if action in _BRUSHED and not edits[name].outline:
            brushed.setdefault(group, []).append(name)
    for name, voxels in _read_painted(source, image, brushed).items():
        edits[name] = replace(edits[name], painted=voxels)
    return list(edits.values())


def write_edits(
    path: Path,
    edits: Sequence[Edit],
    image: Image,
    painted: Path | None = None,
    groups: Sequence[str] = (),
) -> None:
    """The painted voxels are written first, so that the list never names any that are missing.

    Without ``groups``, the edits are numbered from 1.
    """
    named = list(zip(groups or range(1, len(edits) + 1), edits, strict=True))
    kept = [image.frames > 1, True, True, True]
    axes = list(itertools.compress("tzyx", kept))
    runs = [
        [group, *start[kept].tolist(), length]
        for group, edit in named
        for start, length in _runs(edit.painted)
    ]
    if runs:
        write_table(painted or painted_path(path), ["group", *axes, "length"], runs)
    rows: list[list[Any]] = []
    for group, edit in named:
        parts: list[tuple[str, Array, int | None, str | None]] = []
        parts += [(edit.action, point, edit.label or None, None) for point in edit.points]
        parts += [(edit.action, point, 0, None) for point in edit.excluded]
        parts += [("box", corner, None, None) for corner in edit.box]
        parts += [("outline", corner, None, cell) for corner, cell in edit.outline_rows]
        rows += [[action, group, *at[kept].tolist(), *cells] for action, at, *cells in parts]
    header = ["action", "group", *axes, "label", "outline"]
    if not any(edit.outline for edit in edits):
        has_labels = any(edit.label > 1 or len(edit.excluded) for edit in edits)
        header = header[: -1 if has_labels else -2]
    write_table(path, header, (row[: len(header)] for row in rows))


def _steered(edit: Edit, rows: Sequence[Row], labels: Array, image: Image) -> Edit:
    """Sort the rows of an edit into its points, its "not this" points, its box and its outline."""
    actions = np.array([folded(row.further["action"]) for row in rows])
    is_point, corners = ~np.isin(actions, _PARTS), edit.points[actions == "box"]
    if len(corners) not in (0, 2):
        raise InputError(
            f"{rows[0].where}: a box needs two opposite corners, but has {len(corners)}. Give it "
            "two rows in the group of its add."
        )
    is_excluded = is_point & (labels == 0)
    if not len(corners) and not (is_point & ~is_excluded).any():
        is_excluded[:] = False  # with nothing else to go by, 0 stands for the likeliest class
    points = edit.points[is_point & ~is_excluded]
    if not len(points):
        points = (corners.sum(axis=0, keepdims=True) // 2) if len(corners) else edit.points[:1]
    stored = np.flatnonzero(actions == "outline").tolist()
    sections = [_decoded(rows[at], edit.points[at, 1:], image) for at in stored]
    outline = united(sections) if sections else None
    return replace(
        edit, points=points, excluded=edit.points[is_excluded], box=corners, outline=outline
    )


def _encoded(plane: Array) -> str:
    """Spell a box's width, and the lengths of its runs of background and object in turn."""
    changes = np.flatnonzero(np.diff(plane.ravel(), prepend=False))
    lengths = np.diff(changes, prepend=0, append=plane.size)
    return f"w{plane.shape[1]} {' '.join(map(str, lengths.tolist()))}"


def _decoded(row: Row, corner: Array, image: Image) -> ObjectMask:
    text = row.further.get("outline", "")
    if re.fullmatch(r"w[1-9]\d{0,8}( \d{1,12})+", text):
        width, *lengths = map(int, text[1:].split())
        height, rest = divmod(sum(lengths), width)
        stops = corner + np.array([1, height, width])
        if height and not rest and (stops <= image.spatial_shape).all():
            where = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(1, height, width)
            return ObjectMask(tuple(map(slice, corner.tolist(), stops.tolist())), where)
    raise InputError(
        f"{row.where} has an outline that is damaged or leaves the image. Remove the group's "
        "outline rows, and the object is outlined anew."
    )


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
        first = rows[block[0]]
        action = folded(first.further.get("action", ""))
        only_steers = action in OUTLINED and first.label == "0"
        return not only_steers and len(block) >= _POINTS.get(action, np.inf)

    edits = []
    for (_, group), blocks in _blocks(rows).items():
        if not all(map(is_whole, blocks)):
            edits.append(list(itertools.chain(*blocks)))
            continue
        first = rows[blocks[0][0]]
        actions = {folded(rows[block[0]].further["action"]) for block in blocks}
        if len(blocks) > 1 and len(actions) == 1 and actions != {"delete"} and _is_sorted(rows):
            raise InputError(
                f"{first.where}: the rows of group {group} lie apart in a sorted list, and may be "
                "one edit or several. Give each edit its own group, and keep its rows together."
            )
        edits += blocks
    return sorted(edits)


def _is_sorted(rows: Sequence[Row]) -> bool:
    columns = ([row.point.get(axis, 0) for row in rows] for axis in rows[0].point)
    return any(c[0] != c[-1] and c == sorted(c, reverse=c[0] > c[-1]) for c in columns)


def _action(rows: Sequence[Row]) -> str:
    actions = [folded(row.further.get("action", "")) for row in rows]
    main = next((action for action in actions if action and action not in _PARTS), "add")
    actions = [main if action in _PARTS else action for action in actions]
    if (action := actions[0]) not in _POINTS:
        raise InputError(
            f"{rows[0].where} has the action {action!r}, but one of {', '.join(_POINTS)} is "
            "needed. The columns of an edits list are action,group,z,y,x."
        )
    for row, own in zip(rows, actions, strict=True):
        if own not in (action, ""):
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
    table, rows = read_rows(path, [image], (), ("group",), ("length",))
    runs = []
    for row, start in zip(rows, table.points, strict=True):
        length = row.numbers.get("length", 1)
        if not 1 <= length <= image.spatial_shape[2] - start[3]:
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
