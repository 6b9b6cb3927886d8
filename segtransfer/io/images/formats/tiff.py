"""TIFF metadata: plain, ImageJ, OME and BigTIFF."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import prod
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.io.faults import note_orientation
from segtransfer.io.images.formats.tiff_pixels import level_array, list_series
from segtransfer.io.images.formats.tiff_tags import instrument_geometry, picture_rows
from segtransfer.io.images.geometry import (
    Geometry,
    in_seconds,
    resolution_spacing,
    stated_spacing,
    unit_nm,
)
from segtransfer.io.images.lazy import LazyArray, Mapped
from segtransfer.io.images.stored import Series, Stored, known_axes, pick_series, provenance_in

logger = logging.getLogger(__name__)

_DAMAGE = re.compile(
    "invalid page offset|invalid offset to first|corrupted|missing|failed to read", re.IGNORECASE
)
_JPEG = (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)
_PRINT_DPI = (72, 96, 150, 300, 600)


def read(path: Path, series: Series) -> Stored:
    with _refusing_damage(path), tifffile.TiffFile(path) as tiff:
        found = list_series(tiff)
        names = [(s.name or str(at), s.shape) for at, s in enumerate(found)]
        index = pick_series(path, names, series)
        chosen = found[index]
        page = chosen.keyframe
        levels = [level_array(path, index, at, level) for at, level in enumerate(chosen.levels)]
        record, ome = (tiff.imagej_metadata or {}).get("Info"), None
        with suppress(ElementTree.ParseError, IndexError):
            if tiff.is_ome:
                xml = ElementTree.fromstring(tiff.ome_metadata or "")
                record, ome = xml.findtext(".//{*}Description"), xml.findall(".//{*}Pixels")[index]
        geometry, fiji_unit_nm = _geometry(tiff, page, ome)
        note_orientation(path, page.tags.valueof(274))
        shown = [_as_shown(path, tiff, page, level, chosen.axes) for level in levels]
        # tifffile calls the samples of a pixel S, whether or not they are colours.
        colour = "S" in chosen.axes and (
            page.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
            or tuple(page.extrasamples) in ((1,), (2,))
        )
        if page.photometric == tifffile.PHOTOMETRIC.SEPARATED:
            raise InputError(f"{path} is CMYK, but grey or RGB is needed. Save it as RGB.")
        return Stored(
            shown[0],
            _axes(tiff, chosen.axes),
            geometry,
            colour=colour,
            palette=_palette(tiff, page),
            lossy=page.compression in _JPEG,
            other_files=_other_files(path, chosen),
            coarser=tuple(shown[1:]),
            picture_rows=picture_rows(tiff, page),
            as_released=None if shown[0] is levels[0] else levels[0],
            fiji_unit_nm=fiji_unit_nm,
            provenance=provenance_in(record),
        )


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    """tifffile only logs that a file is cut short, and goes on with the slices that it found."""
    complaints: list[str] = []
    thread = threading.get_ident()

    def collect(record: logging.LogRecord) -> bool:
        if threading.get_ident() != thread:
            return True
        complaints.append(record.getMessage())
        return False

    logging.getLogger("tifffile").addFilter(collect)
    try:
        yield
    finally:
        logging.getLogger("tifffile").removeFilter(collect)
        for complaint in complaints:
            if _DAMAGE.search(complaint) and "TiffTag" not in complaint:
                reason = " ".join(complaint.split("> ", 1)[-1].split())
                raise InputError(f"{path} is incomplete ({reason}). Copy or export it again.")


def _is_framed_by_ones(array: LazyArray) -> bool:
    """Whether the middle plane's first and last rows are all ones, unlike what lies between."""
    plane, height = tuple(length // 2 for length in array.shape[:-2]), array.shape[-2]
    bands = (array[*plane, top : top + 256].all() for top in range(0, height, 256))
    return bool(array[*plane, 0].all() and array[*plane, -1].all() and not all(bands))


def _as_shown(path: Path, tiff: Any, page: Any, array: LazyArray, axes: str) -> LazyArray:
    kinds = tifffile.PHOTOMETRIC
    if page.photometric == kinds.YCBCR and page.compression not in _JPEG:  # JPEG decodes to RGB
        if page.is_subsampled or not axes.endswith("S") or array.dtype != np.uint8:
            raise InputError(f"{path} has a kind of YCbCr that cannot be read. Save it as RGB.")
        return Mapped(array, _from_ycbcr, length=3)
    # Fiji writes WhiteIsZero for a table that only shows its values inverted, as in its masks.
    if page.photometric != kinds.MINISWHITE or tiff.is_imagej or 262 not in page.tags:
        return array
    if array.dtype == bool and not tiff.is_shaped:
        return Mapped(array, np.logical_not)
    if array.dtype == bool:  # tifffile tags every boolean array so, whatever its author means
        if not _is_framed_by_ones(array):
            return array
        logger.warning(
            "%s is stored with white as zero and has a black border, so it is read as viewers show "
            "it, with white for 1. Save it with 8 bits if that is wrong.",
            path.name,
        )
        return Mapped(array, np.logical_not)
    logger.warning(
        "%s is stored with white as zero, so most viewers show it inverted. Its values are used as "
        "they are stored, as Fiji does; in labels, 0 is the background.",
        path.name,
    )
    return array


def _from_ycbcr(values: Array) -> Array:
    mixing = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]])
    return ((values[..., :3] - np.array([0, 128, 128])) @ mixing).round().clip(0, 255)


def _other_files(path: Path, series: Any) -> tuple[Path, ...]:
    pages = series if series.is_multifile else ()
    files = {Path(page.parent.filehandle.path) for page in pages if page is not None}
    return tuple(sorted(files - {path}))


def _axes(tiff: Any, axes: str) -> str:
    described = tiff.imagej_metadata or {}
    if described and not {"channels", "slices", "frames"} & described.keys():
        axes = axes.replace("C", "?")
    return known_axes(axes.replace("S", "C"))


def _geometry(tiff: Any, page: Any, ome: Any) -> tuple[Geometry, float | None]:
    """Return the geometry, and the unit in nanometres in which Fiji measures on this file."""
    geometry, fiji_unit_nm = _spacing(tiff, page, ome)
    # Fiji keeps an instrument's tags when the user calibrates anew, so its own sizes come first.
    if not (geometry.sizes and (tiff.is_imagej or tiff.is_ome)):
        geometry = instrument_geometry(tiff, page) or geometry
    with suppress(TypeError, ValueError):
        if described := tiff.imagej_metadata:
            origin = {axis: -float(described.get(f"{axis}origin", 0)) for axis in "zyx"}
            seconds = in_seconds(described.get("finterval"), described.get("tunit", "s"))
            geometry = geometry.placed(origin, seconds)
        elif ome is not None:
            plane: Any = next((one.attrib for one in ome.findall("{*}Plane")), {})
            origin = {}
            for axis in "zyx" if geometry.physical else "":
                key = f"Position{axis.upper()}"
                nanometres = float(plane.get(key, 0)) * (unit_nm(plane.get(f"{key}Unit")) or 0)
                origin[axis] = nanometres / geometry.size(axis)
            seconds = in_seconds(ome.get("TimeIncrement"), ome.get("TimeIncrementUnit", "s"))
            geometry = geometry.placed(origin, seconds)
    return geometry, fiji_unit_nm


def _spacing(tiff: Any, page: Any, ome: Any) -> tuple[Geometry, float | None]:
    sizes: dict[str, tuple[Any, object]]
    if ome is not None:
        keys = {axis: f"PhysicalSize{axis.upper()}" for axis in "zyx"}
        sizes = {axis: (ome.get(key), ome.get(f"{key}Unit", "um")) for axis, key in keys.items()}
        if (spacing := stated_spacing(sizes)).sizes:
            return spacing, 1e3 if spacing.physical else None
    x, y = page.resolution
    tag_unit = {2: "inch", 3: "cm", 4: "mm", 5: "um"}.get(int(page.resolutionunit), "")
    described = tiff.imagej_metadata or {}
    unit = described.get("unit", "")
    length = unit_nm(unit) or 0
    printed = length >= 1e7 and round(x * 2.54e7 / length) in _PRINT_DPI
    if not described or (not unit and tag_unit) or printed or min(x, y) <= 0:
        spacing = resolution_spacing(y, x, tag_unit)
        return spacing, unit_nm(tag_unit) if spacing.sizes else None
    sizes = {"y": (1 / y, described.get("yunit", unit)), "x": (1 / x, unit)}
    if length and tag_unit == "cm":  # the tag's own unit counts, whatever unit is shown
        sizes = {"y": (1 / y, tag_unit), "x": (1 / x, tag_unit)}
    if "spacing" in described or described.get("slices", 1) > 1:  # ImageJ leaves out a step of 1
        sizes["z"] = (abs(float(described.get("spacing", 1))), described.get("zunit", unit))
    return stated_spacing(sizes), length or None


def _palette(tiff: Any, page: Any) -> Array | None:
    # In ImageJ and OME files a colour table only tints the display of measured values.
    if page.photometric != tifffile.PHOTOMETRIC.PALETTE or tiff.is_imagej or tiff.is_ome:
        return None
    colours = page.colormap
    if colours is None or prod(colours.shape) > 3 * 256:
        return None
    return (colours >> 8 if colours.max() > 255 else colours).T.astype(np.uint8)
