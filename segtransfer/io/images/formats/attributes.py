"""Axes and voxel size from the attributes of an array in HDF5, Zarr or N5."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from segtransfer.io.images.geometry import Geometry, grid_geometry
from segtransfer.io.images.lazy import LazyArray
from segtransfer.io.images.stored import Stored, known_axes, unknown_axes

ZARR_DOCUMENTS = ("zarr.json", ".zattrs", ".zarray")
_FIJI_COUNTS = {"t": "numFrames", "z": "numSlices", "c": "numChannels"}


def zarr_attributes(documents: Mapping[str, Any]) -> Any:
    return documents.get("zarr.json", {}).get("attributes") or documents.get(".zattrs", {})


def is_zarr_array(documents: Mapping[str, Any]) -> bool:
    return ".zarray" in documents or documents.get("zarr.json", {}).get("node_type") == "array"


def described(array: LazyArray, attributes: Mapping[str, Any], names: Any = None) -> Stored:
    """Take axes and voxel size from the attributes of ilastik, Fiji, CREMI or xarray."""
    names = names or attributes.get("_ARRAY_DIMENSIONS") or ()
    with suppress(KeyError, TypeError, ValueError):
        names = [axis["key"] for axis in json.loads(attributes["axistags"])["axes"]]
    axes = known_axes(names) if len(names) == array.ndim else "?" * array.ndim
    geometry, unknown = Geometry(), unknown_axes(names, array.shape)
    with suppress(KeyError, TypeError, ValueError):  # in nanometres, as in CREMI and funlib
        steps = np.ravel(attributes.get("voxel_size", attributes.get("resolution"))).astype(float)
        units, offsets = attributes.get("units", ["nm"] * 3), attributes.get("offset", ())
        if len(steps) > 1 and not (steps == 1).all():
            geometry = grid_geometry("xyz", steps[::-1], np.flip(units), np.flip(offsets))
    with suppress(KeyError, TypeError, ValueError):
        steps = np.ravel(attributes["element_size_um"]).astype(float)
        geometry = grid_geometry("xyz", steps[::-1], "um").placed(geometry.origin)
    return Stored(array, axes, geometry, unknown=unknown_value(attributes), unknown_axes=unknown)


def unknown_value(*owners: Mapping[str, Any]) -> float | None:
    """Return the value that CellMap's convention declares unlabelled, in an array or its group."""
    for attributes in owners:
        with suppress(KeyError, TypeError, ValueError):
            kind = attributes["cellmap"]["annotation"]["annotation_type"]
            return float(kind["encoding"]["unknown"])
    return None


def n5_described(levels: list[LazyArray], about: Mapping[str, Any]) -> Stored:
    """Follow the conventions of OpenOrganelle, Fiji, N5 Viewer, Paintera and Neuroglancer.

    N5 lists the fastest axis first, so most of its lists run against the array's axes.
    """
    shape, transform = levels[0].shape, about.get("transform") or {}
    order = slice(None, None, -1 if transform.get("ordering") == "F" else 1)
    names = transform.get("axes", [])[order] or about.get("axes", [])[::-1]
    # Fiji leaves out those of its axes that have length 1.
    counts = {axis: about.get(key, 1) for axis, key in _FIJI_COUNTS.items()}
    names = names or [*(axis for axis, count in counts.items() if count > 1), "y", "x"]
    axes = known_axes(names) if len(names) == len(shape) else "?" * len(shape)
    along = "tczyx"[-len(axes) :] if "?" in axes else axes
    if "scale" in transform:
        scale, units, shift = (
            transform.get(key, ())[order] for key in ("scale", "units", "translate")
        )
        geometry = grid_geometry(along, scale, units or None, shift)
    elif "pixelWidth" in about:
        steps = [about.get(f"pixel{side}", 0) for side in ("Width", "Height", "Depth")]
        geometry = grid_geometry("xyz", steps, about.get("pixelUnit", about.get("unit")))
        geometry = geometry.placed({axis: -about.get(f"{axis}Origin", 0) for axis in "zyx"})
        geometry = geometry.timed(about.get("frameInterval"), "s")
    else:
        geometry = _n5_resolution(about, along[::-1])
    unknown = unknown_axes(names, shape)
    return Stored(levels[0], axes, geometry, coarser=tuple(levels[1:]), unknown_axes=unknown)


def _n5_resolution(about: Mapping[str, Any], axes: str) -> Geometry:
    """Paintera's ``resolution`` is in nanometres, but a bare ``pixelResolution`` has no unit."""
    resolution = about.get("pixelResolution") or about.get("resolution") or []
    units = about.get("units") or (None if "pixelResolution" in about else "nm")
    if isinstance(resolution, dict):
        resolution, units = resolution["dimensions"], resolution.get("unit")
    steps = np.multiply(resolution, about.get("downsamplingFactors", 1) if len(resolution) else 1)
    finest = steps.reshape(-1, len(resolution) or 1)[:1].ravel()  # a group may list every level's
    return grid_geometry(axes, finest, units)
