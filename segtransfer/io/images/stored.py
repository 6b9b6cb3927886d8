"""What a format's reader finds in a file, before the user's overrides."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from segtransfer._errors import InputError
from segtransfer._types import Array, Shape
from segtransfer._wording import Option
from segtransfer.io.faults import listed, shape_text
from segtransfer.io.images.geometry import Geometry
from segtransfer.io.images.lazy import LazyArray

Series = int | str | None
PROVENANCE_KEY = "segtransfer"
ORDER_KEY = "spatial_axes"


@dataclass(frozen=True)
class Stored:
    """Pixels and what their file says about them.

    Attributes
    ----------
    axes
        One of ``tczyx`` per dimension, or ``?`` where the file does not say.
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
        The values as release a04305d read them, by which users' models and marks know the image.
    address, stamp
        Of a remote store: its URL with no credentials, and a text that changes with its metadata.
    has_mean_levels
        Whether the pyramid's levels may stand in for the image, being averages of it.
    provenance
        The model and settings, in a file that we wrote.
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


def known_axes(names: Sequence[str]) -> str:
    """Spell a file's axis names with our letters, and ``?`` for any other."""
    return "".join(n.lower() if n.lower() in set("tczyx") else "?" for n in names)


def pick_series(path: Path | str, images: Sequence[tuple[str, Shape]], series: Series) -> int:
    """Return the position of the image that ``series`` names or numbers; never guess."""
    names = [name for name, _ in images]
    if not images:
        raise InputError(f"{path} holds no image: an array of two or more dimensions is needed.")
    if series is None and len(images) == 1:
        return 0
    wanted = str(series).strip("/")
    if isinstance(series, str) and wanted in names:
        return names.index(wanted)
    if wanted.isdecimal() and int(wanted) < len(images):
        return int(wanted)
    choices = listed(
        (f"{i}: {name} ({shape_text(shape)})" for i, (name, shape) in enumerate(images)), 40
    )
    problem = "holds several images" if series is None else f"has no image {series!r}"
    raise InputError(
        "%s %s: %s. Pick one with %s or as %s/%s.",
        path,
        problem,
        choices,
        Option("series"),
        Path(path).name,
        names[0],
    )


def provenance_in(text: Any, key: str | None = PROVENANCE_KEY) -> dict[str, object] | None:
    """Return what we recorded in a file's text field, or None if that holds anything else."""
    with suppress(ValueError, KeyError, TypeError):
        record = json.loads(text)
        return dict(record[key] if key else record)
    return None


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
