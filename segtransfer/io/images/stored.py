"""What a format's reader finds in a file, before the user's overrides."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from segtransfer._types import Array, Shape
from segtransfer.io.images.geometry import Geometry
from segtransfer.io.images.lazy import LazyArray
from segtransfer.io.images.series import CHANNEL_AXES, Series

PROVENANCE_KEY = "segtransfer"
ORDER_KEY = "spatial_axes"
ASSUMED_KEY = "assumed_z_step"
_SYNONYMS = {
    name: axis
    for axis, names in {
        "t": "t time frame frames timepoint",
        "c": "c c' c^ channel channels ch band rgb s",
        "z": "z plane pln slice slices section depth",
        "y": "y row height",
        "x": "x col column width",
    }.items()
    for name in names.split()
}
_NAMELESS = re.compile(r"(none|\?|(phony_)?(d|dim|axis)[-_]?\d+)?")


@dataclass(frozen=True)
class Stored:
    """Pixels and what their file says about them.

    Attributes
    ----------
    axes
        One of ``tczyx`` per dimension, or ``?`` where the file does not say.
    unknown_axes
        What the file calls those of the ``?`` axes that it does name.
    colour
        The channels are red, green and blue, or grey, with or without alpha after them.
    palette
        (n, 3) colours, where the values are indices that mean nothing without them.
    other_files
        Further files that hold some of the pixels, as in a stack that spans several TIFFs.
    coarser
        The pyramid's further levels.
    fiji_unit_nm
        The unit in which Fiji measures coordinates on this file, if not in pixels.
    unknown
        In labels, the value that their metadata gives to voxels that nobody labelled.
    picture_rows
        How many rows are picture, where the tags say that an info bar follows.
    transparent
        The palette's index that shows nothing.
    as_released
        The values as an earlier release read them, by which users' models and marks know the image.
    address, stamp
        Of a remote store: its URL with no credentials, and a text that changes with its metadata.
    has_mean_levels
        Whether the pyramid's levels may stand in for the image, being averages of it.
    provenance
        The model and settings, in a file that we wrote.
    series
        Which of its file's images was asked for.
    """

    array: LazyArray
    axes: str
    geometry: Geometry = field(default_factory=Geometry)
    colour: bool = False
    palette: Array | None = None
    lossy: bool = False
    other_files: tuple[Path, ...] = ()
    coarser: tuple[LazyArray, ...] = ()
    fiji_unit_nm: float | None = None
    unknown: float | None = None
    provenance: dict[str, object] | None = None
    picture_rows: int | None = None
    transparent: int | None = None
    as_released: LazyArray | None = None
    address: str | None = None
    stamp: str = ""
    has_mean_levels: bool = True
    unknown_axes: tuple[str, ...] = ()
    series: Series = None


def known_axes(names: Sequence[object]) -> str:
    """Spell a file's axis names with our letters, and ``?`` for any other."""
    return "".join(_SYNONYMS.get(str(name).lower(), "?") for name in names)


def lettered_axes(letters: Iterable[str]) -> str:
    """Spell the axes of a format's library, to which colours and wavelengths are channels too."""
    return known_axes(["c" if letter in CHANNEL_AXES else letter for letter in letters])


def unknown_axes(names: Sequence[object], shape: Shape) -> tuple[str, ...]:
    """Return the names of long axes, such as "angle", that stand beside a known y and x."""
    letters = known_axes(names)
    if len(letters) != len(shape) or not {"y", "x"} <= set(letters):
        return ()
    unknown = (
        str(n) for n, a, size in zip(names, letters, shape, strict=True) if a == "?" and size > 1
    )
    return tuple(name for name in unknown if not _NAMELESS.fullmatch(name.lower()))


def provenance_in(text: Any, key: str | None = PROVENANCE_KEY) -> dict[str, object] | None:
    """Return what we recorded in a file's text field, or None if that holds anything else."""
    with suppress(ValueError, KeyError, TypeError):
        record = json.loads(text)
        return dict(record[key] if key else record)
    return None


def without_assumed_step(stored: Stored) -> Stored:
    """Forget a z step that we wrote only because viewers need one, unless it has been changed."""
    sizes = dict(stored.geometry.sizes)
    if not (stored.provenance or {}).get(ASSUMED_KEY) or sizes.pop("z", 0) != sizes.get("x"):
        return stored
    return replace(stored, geometry=replace(stored.geometry, sizes=sizes))


def with_true_names(stored: Stored) -> Stored:
    """Restore the order of axes that we recorded, since TIFF and PNG know only z, y and x."""
    order = (stored.provenance or {}).get(ORDER_KEY)
    if not isinstance(order, str) or sorted(order) != sorted(set(stored.axes) & set("zyx")):
        return stored
    old = "zyx"[-len(order) :]
    table, sizes = str.maketrans(old, order), stored.geometry.sizes
    if sizes:
        sizes = {axis.translate(table): sizes.get(axis, sizes["x"]) for axis in [*sizes, *old]}
    origin = {axis.translate(table): at for axis, at in stored.geometry.origin.items()}
    geometry = replace(stored.geometry, sizes=sizes, origin=origin)
    return replace(stored, axes=stored.axes.translate(table), geometry=geometry)
