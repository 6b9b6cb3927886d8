"""What OME-Zarr's metadata says of an image, from version 0.1 to 0.6."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from segtransfer._wording import Option
from segtransfer.io.faults import unsupported
from segtransfer.io.images.formats.attributes import unknown_value
from segtransfer.io.images.geometry import Geometry, grid_geometry
from segtransfer.io.images.lazy import LazyArray
from segtransfer.io.images.stored import PROVENANCE_KEY, Stored, known_axes, unknown_axes

logger = logging.getLogger(__name__)

_BY_TYPE = {"time": "t", "channel": "c"}
_PRIMARIES = ["FF0000", "00FF00", "0000FF"]
_KNOWN_VERSION = re.compile(r"0\.[1-6](\D.*)?")


def level_paths(place: object, attributes: Mapping[str, Any]) -> list[str]:
    """Return where a group's levels are, finest first; nothing if it is no image."""
    ome = attributes.get("ome", attributes)
    multiscale = (ome.get("multiscales") or [{"datasets": []}])[0]
    version = str(ome.get("version") or multiscale.get("version") or "0.1")
    if (ome is not attributes or "multiscales" in ome) and not _KNOWN_VERSION.fullmatch(version):
        raise unsupported(place, f"version {version} of OME-Zarr")
    return [dataset["path"] for dataset in multiscale["datasets"]]


def images_described(attributes: Mapping[str, Any]) -> Sequence[Mapping[str, Any]]:
    """Return a group's attributes once for each image in them, as if that were the only one."""
    ome = attributes.get("ome", attributes)
    by_path = {one["datasets"][0]["path"]: one for one in (ome.get("multiscales") or ())[::-1]}
    if len(by_path) < 2:
        return [attributes]
    return [{**attributes, "ome": {**ome, "multiscales": [one]}} for one in by_path.values()][::-1]


def member_paths(attributes: Mapping[str, Any]) -> list[str]:
    """Return the wells of a plate, the fields of a well, or the finest levels of several images."""
    ome = attributes.get("ome", attributes)
    if len(images := images_described(attributes)) > 1:
        return [level_paths("", image)[0] for image in images]
    members = ome.get("plate", {}).get("wells") or ome.get("well", {}).get("images") or []
    return [member["path"] for member in members]


def pyramid(
    name: str,
    attributes: Mapping[str, Any],
    levels: list[LazyArray],
    own: Mapping[str, Any],
    first: int,
) -> Stored:
    """``levels`` are the arrays from level ``first`` on, and ``own`` that one's attributes."""
    ome = attributes.get("ome", attributes)
    multiscale = ome["multiscales"][0]
    transforms = multiscale["datasets"][first].get("coordinateTransformations") or []
    if systems := multiscale.get("coordinateSystems"):  # since 0.6, a level names its system
        output = transforms[0].get("output") if transforms else None
        wanted = output.get("name") if isinstance(output, dict) else output
        axes = next((one for one in systems if one["name"] == wanted), systems[0])["axes"]
    else:  # before 0.4 the axes were bare names, and before 0.3 always these five
        axes = [{"name": a} if isinstance(a, str) else a for a in multiscale.get("axes", "tczyx")]
        transforms = [*transforms, *(multiscale.get("coordinateTransformations") or [])]
    names = _names(axes)
    if len(names) != levels[0].ndim:
        raise ValueError(f"it names {len(names)} axes for {levels[0].ndim} dimensions")
    channels = ome.get("omero", {}).get("channels", [])
    is_tinted = [str(channel.get("color")).upper() for channel in channels] == _PRIMARIES
    # Three dyes are often shown in these colours too, but then they have names.
    labels = {str(channel.get("label", "")).lower() for channel in channels}
    is_plain = labels <= {"", "r", "g", "b", "red", "green", "blue", "0", "1", "2"}
    return Stored(
        levels[0],
        known_axes(names),
        _geometry(name, known_axes(names), [axis.get("unit") for axis in axes], transforms),
        colour=is_tinted and is_plain and levels[0].dtype == np.uint8,
        coarser=tuple(levels[1:]),
        unknown=unknown_value(own, attributes),
        provenance=attributes.get(PROVENANCE_KEY),
        has_mean_levels=str(multiscale.get("type")).lower() not in ("nearest", "mode", "stride"),
        unknown_axes=unknown_axes(names, levels[0].shape),
    )


def _names(axes: list[dict[str, Any]]) -> list[str]:
    """Spatial axes with other names are in the order z, y, x."""
    names = [_BY_TYPE.get(axis.get("type", ""), axis["name"]) for axis in axes]
    spatial = [at for at, axis in enumerate(axes) if axis.get("type") == "space"]
    if 2 <= len(spatial) <= 3 and "?" in known_axes([names[at] for at in spatial]):
        for at, letter in zip(spatial, "zyx"[-len(spatial) :], strict=True):
            names[at] = letter
    return names


def _geometry(name: str, axes: str, units: list[Any], transforms: list[Any]) -> Geometry:
    scale, shift = np.ones(len(axes)), np.zeros(len(axes))
    for step in _steps(transforms):
        if step.get("type") != "identity" and not step.keys() & {"scale", "translation"}:
            logger.warning(
                "%s is placed by a transformation of the type %r, which segtransfer does not "
                "follow, so it has no voxel size. Give one with %s.",
                name,
                step.get("type"),
                Option("spacing"),
            )
            return Geometry()
        scale = scale * step.get("scale", 1)
        shift = shift * step.get("scale", 1) + step.get("translation", 0)
    geometry = grid_geometry(axes, scale, units, shift)
    return geometry.timed(scale[at], units[at]) if (at := axes.find("t")) >= 0 else geometry


def _steps(transforms: list[Any]) -> Iterator[dict[str, Any]]:
    for step in transforms:
        yield from _steps(step["transformations"]) if step.get("type") == "sequence" else [step]
