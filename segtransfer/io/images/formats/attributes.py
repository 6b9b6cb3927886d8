"""Axes and voxel size from the attributes of HDF5, Zarr, OME-Zarr and N5."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from segtransfer.io.images.geometry import Geometry, grid_geometry, in_seconds
from segtransfer.io.images.lazy import LazyArray
from segtransfer.io.images.stored import PROVENANCE_KEY, Stored, known_axes

ZARR_DOCUMENTS = ("zarr.json", ".zattrs", ".zarray")
_BY_TYPE = {"time": "t", "channel": "c"}
_PRIMARIES = ["FF0000", "00FF00", "0000FF"]


def zarr_attributes(documents: Mapping[str, Any]) -> Any:
    return documents.get("zarr.json", {}).get("attributes") or documents.get(".zattrs", {})


def is_zarr_array(documents: Mapping[str, Any]) -> bool:
    return ".zarray" in documents or documents.get("zarr.json", {}).get("node_type") == "array"


def described(array: LazyArray, attributes: Mapping[str, Any], names: Any = None) -> Stored:
    """Take axes and voxel size from the attributes of ilastik, Fiji, CREMI or xarray."""
    names = names or attributes.get("_ARRAY_DIMENSIONS") or ()
    with suppress(KeyError, TypeError, ValueError):
        names = [axis["key"] for axis in json.loads(attributes["axistags"])["axes"]]
    axes = known_axes([str(name) for name in names])
    axes, geometry = axes if len(axes) == array.ndim else "?" * array.ndim, Geometry()
    with suppress(KeyError, TypeError, ValueError):  # in nanometres, as in CREMI and funlib
        steps = np.ravel(attributes.get("voxel_size", attributes.get("resolution"))).astype(float)
        units, offsets = attributes.get("units", ["nm"] * 3), attributes.get("offset", ())
        if len(steps) > 1 and not (steps == 1).all():
            geometry = grid_geometry("xyz", steps[::-1], np.flip(units), np.flip(offsets))
    with suppress(KeyError, TypeError, ValueError):
        steps = np.ravel(attributes["element_size_um"]).astype(float)
        geometry = grid_geometry("xyz", steps[::-1], "um").placed(geometry.origin)
    return Stored(array, axes, geometry, unknown=unknown_value(attributes))


def unknown_value(*owners: Mapping[str, Any]) -> float | None:
    """Return the value that CellMap's convention declares unlabelled, in an array or its group."""
    for attributes in owners:
        with suppress(KeyError, TypeError, ValueError):
            kind = attributes["cellmap"]["annotation"]["annotation_type"]
            return float(kind["encoding"]["unknown"])
    return None


def n5_geometry(about: dict[str, Any], axes: str) -> Geometry:
    """Follow the conventions of OpenOrganelle, N5 Viewer, Paintera and Neuroglancer."""
    axes = "tczyx"[-len(axes) :] if "?" in axes else axes
    if transform := about.get("transform"):
        scale, units = transform["scale"], transform["units"]
        return grid_geometry(axes, scale, units, transform.get("translate", ()))
    resolution = about.get("pixelResolution") or about.get("resolution") or []
    units = about.get("units") or "nm"
    if isinstance(resolution, dict):
        resolution, units = resolution["dimensions"], resolution.get("unit")
    steps = np.multiply(resolution, about.get("downsamplingFactors", 1) if len(resolution) else 1)
    finest = steps.reshape(-1, len(resolution) or 1)[:1].ravel()  # a group may list every level's
    return grid_geometry(axes[::-1], finest, units)


def level_paths(attributes: Mapping[str, Any]) -> list[str]:
    """Return where a group's levels are, finest first; nothing if it is no image."""
    multiscales = attributes.get("ome", attributes).get("multiscales") or [{"datasets": []}]
    return [dataset["path"] for dataset in multiscales[0]["datasets"]]


def pyramid(
    attributes: Mapping[str, Any], levels: list[LazyArray], own: Mapping[str, Any], first: int
) -> Stored:
    """``levels`` are the arrays from level ``first`` on, and ``own`` that one's attributes."""
    ome = attributes.get("ome", attributes)
    multiscale = ome["multiscales"][0]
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
    units = [axis.get("unit") for axis in axes]
    geometry = grid_geometry(letters, scale, units, shift)
    seconds = in_seconds(scale[at], units[at]) if (at := letters.find("t")) >= 0 else None
    channels = ome.get("omero", {}).get("channels", [])
    is_tinted = [str(channel.get("color")).upper() for channel in channels] == _PRIMARIES
    # Three dyes are often shown in these colours too, but then they have names.
    names = {str(channel.get("label", "")).lower() for channel in channels}
    is_plain = names <= {"", "r", "g", "b", "red", "green", "blue", "0", "1", "2"}
    return Stored(
        levels[0],
        letters,
        geometry.placed(geometry.origin, seconds),
        colour=is_tinted and is_plain and levels[0].dtype == np.uint8,
        coarser=tuple(levels[1:]),
        unknown=unknown_value(own, attributes),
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
