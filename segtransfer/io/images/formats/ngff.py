"""What OME-Zarr's metadata says of an image, wherever its arrays are stored."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from segtransfer.io.images.formats.chunked import unknown_value
from segtransfer.io.images.geometry import in_seconds, stated_spacing
from segtransfer.io.images.lazy import LazyArray
from segtransfer.io.images.stored import PROVENANCE_KEY, Stored, known_axes

_BY_TYPE = {"time": "t", "channel": "c"}
_PRIMARIES = ["FF0000", "00FF00", "0000FF"]


def level_paths(attributes: Mapping[str, Any]) -> list[str]:
    """Return where a group's levels are, finest first; nothing if it is no image."""
    multiscales = attributes.get("ome", attributes).get("multiscales") or [{"datasets": []}]
    return [dataset["path"] for dataset in multiscales[0]["datasets"]]


def pyramid(
    attributes: Mapping[str, Any],
    open_level: Callable[[str], tuple[LazyArray, Mapping[str, Any]]],
    first: int = 0,
) -> Stored:
    """``open_level`` gives the array at a path, and that one's attributes."""
    ome = attributes.get("ome", attributes)
    multiscale = ome["multiscales"][0]
    levels, notes = zip(*map(open_level, level_paths(attributes)[first:]), strict=True)
    # Before 0.4 the axes were bare names, and before 0.3 always these five.
    axes = [{"name": a} if isinstance(a, str) else a for a in multiscale.get("axes", "tczyx")]
    letters = _letters(axes)
    if len(letters) != levels[0].ndim:
        raise ValueError(f"it names {len(letters)} axes for {levels[0].ndim} dimensions")
    scale, shift = np.ones(len(axes)), np.zeros(len(axes))
    for owner in (multiscale["datasets"][first], multiscale):
        for transform in owner.get("coordinateTransformations") or []:
            scale = scale * transform.get("scale", 1)
            shift = shift * transform.get("scale", 1) + transform.get("translation", 0)
    sizes = {
        a: (size, axis.get("unit")) for a, size, axis in zip(letters, scale, axes, strict=True)
    }
    origin = dict(zip(letters, shift / np.where(scale, scale, 1), strict=True))
    channels = ome.get("omero", {}).get("channels", [])
    is_tinted = [str(channel.get("color")).upper() for channel in channels] == _PRIMARIES
    # Three dyes are often shown in these colours too, but then they have names.
    names = {str(channel.get("label", "")).lower() for channel in channels}
    is_plain = names <= {"", "r", "g", "b", "red", "green", "blue", "0", "1", "2"}
    return Stored(
        levels[0],
        letters,
        stated_spacing(sizes).placed(origin, in_seconds(*sizes.get("t", (None, None)))),
        colour=is_tinted and is_plain and levels[0].dtype == np.uint8,
        coarser=tuple(levels[1:]),
        unknown=unknown_value(notes[0], attributes),
        provenance=attributes.get(PROVENANCE_KEY),
        has_mean_levels=str(multiscale.get("type")).lower() not in ("nearest", "mode", "stride"),
    )


def _letters(axes: list[dict[str, Any]]) -> str:
    """Spatial axes with other names are in the order z, y, x."""
    letters = list(known_axes([_BY_TYPE.get(axis.get("type", ""), axis["name"]) for axis in axes]))
    spatial = [at for at, axis in enumerate(axes) if axis.get("type") == "space"]
    if 2 <= len(spatial) <= 3 and any(letters[at] == "?" for at in spatial):
        for at, letter in zip(spatial, "zyx"[-len(spatial) :], strict=True):
            letters[at] = letter
    return "".join(letters)
