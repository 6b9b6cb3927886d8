"""TIFF metadata: plain, ImageJ, OME and BigTIFF."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.io.faults import note_orientation, unsupported
from segtransfer.io.images.formats.tiff_pixels import (
    level_array,
    list_series,
    metadata_file,
    open_tiff,
)
from segtransfer.io.images.formats.tiff_tags import instrument_geometry, picture_rows, sis_page
from segtransfer.io.images.geometry import (
    Geometry,
    resolution_spacing,
    stated_spacing,
    unit_nm,
)
from segtransfer.io.images.lazy import LazyArray, Mapped, picked
from segtransfer.io.images.series import Part, Series, pick_part
from segtransfer.io.images.stored import Stored, lettered_axes, provenance_in

logger = logging.getLogger(__name__)

_DAMAGE = re.compile(
    "invalid page offset|invalid offset to first|corrupted|missing|failed to read", re.IGNORECASE
)
_JPEG = (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)
_PHOTOMETRICS = (0, 1, 2, 3, 4, 6, 32803, 34892)  # grey, RGB, palette, mask, YCbCr and raw
_SEPARATE = {"R": "tile", "M": "tile", "A": "angle", "P": "phase", "H": "lifetime"}
_SEPARATE |= {"L": "exposure", "V": "event", "J": "column", "K": "row"}
_PRINT_DPI = (72, 96, 150, 300, 600)


def read(path: Path, series: Series) -> Stored:
    with _refusing_damage(path), open_tiff(path) as tiff:
        if missing := metadata_file(tiff):
            logger.warning(
                "%s is one file of a set that %s describes. That is missing, so it is read alone, "
                "with no voxel size.",
                path.name,
                missing.name,
            )
        found = list_series(tiff)
        images = [(one.name, _letters(tiff, one.axes), one.shape) for one in found]
        words = _SEPARATE | ({"P": "position"} if tiff.is_lsm else {})
        words |= {"R": "position"} if tiff.is_mmstack else {}
        part = pick_part(
            path, images, words, series, is_meant=partial(_is_meant, path, tiff, found)
        )
        chosen, letters = found[part.image], images[part.image][1]
        page = chosen.keyframe
        levels = [level_array(path, part.image, *level) for level in enumerate(chosen.levels)]
        shown = [_as_shown(path, tiff, page, level, letters) for level in levels]
        released = None if shown[0] is levels[0] else picked(levels[0], letters, part.place)[0]
        arrays, axes = zip(*(picked(level, letters, part.place) for level in shown), strict=True)
        record, ome = (tiff.imagej_metadata or {}).get("Info"), None
        with suppress(ElementTree.ParseError, IndexError):
            if tiff.is_ome:
                xml = ElementTree.fromstring(tiff.ome_metadata or "")
                # Each of Micro-Manager's positions is an image to OME.
                index = part.place.get("R", 0) if tiff.is_mmstack else part.image
                record, ome = xml.findtext(".//{*}Description"), xml.findall(".//{*}Pixels")[index]
        geometry, fiji_unit_nm = _geometry(tiff, page, ome)
        note_orientation(path, page.tags.valueof(274))
        # tifffile calls the samples of a pixel S, whether or not they are colours.
        colour = "S" in letters and (
            page.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
            or tuple(page.extrasamples) in ((1,), (2,))
        )
        if page.photometric not in _PHOTOMETRICS:
            kind = getattr(page.photometric, "name", page.photometric)
            raise unsupported(path, f"the colour space {str(kind).replace('SEPARATED', 'CMYK')}")
        return Stored(
            arrays[0],
            lettered_axes(axes[0]),
            geometry,
            colour=colour,
            palette=_palette(tiff, page),
            lossy=page.compression in _JPEG,
            other_files=_other_files(path, chosen),
            coarser=arrays[1:],
            picture_rows=picture_rows(tiff, page),
            as_released=released,
            fiji_unit_nm=fiji_unit_nm,
            provenance=provenance_in(record),
        )


def _is_meant(path: Path, tiff: Any, found: list[Any], part: Part) -> bool:
    """Of a set with a file for each position, the file that was named says which is meant."""
    series = found[part.image]
    if sis_page(tiff) == 1 and len(tiff.pages) == 2:  # Olympus adds a smaller preview
        return series.size > sum(one.size for one in found) / 2
    if not (tiff.is_ome or tiff.is_mmstack):
        return False
    first = np.ravel_multi_index([part.place.get(axis, 0) for axis in series.axes], series.shape)
    page = series[int(first) // series.keyframe.size]
    return page is not None and path.samefile(page.parent.filehandle.path)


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
            if "MMStack series is missing files" in complaint:
                logger.warning(
                    "%s is read without the other files of its set, which are missing.", path.name
                )
            elif _DAMAGE.search(complaint) and "TiffTag" not in complaint:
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
    pages = series if series.is_multifile else [series.keyframe]
    files = {Path(page.parent.filehandle.path) for page in pages if page is not None}
    return tuple(sorted(files - {path}))


def _letters(tiff: Any, axes: str) -> str:
    """tifffile takes an ImageJ stack that does not name its axis for channels."""
    described = tiff.imagej_metadata or {}
    is_unnamed = described and not {"channels", "slices", "frames"} & described.keys()
    return axes.replace("C", "?") if is_unnamed else axes


def _geometry(tiff: Any, page: Any, ome: Any) -> tuple[Geometry, float | None]:
    """Return the geometry, and the unit in nanometres in which Fiji measures on this file."""
    geometry, fiji_unit_nm = _spacing(tiff, page, ome)
    # Fiji keeps an instrument's tags when the user calibrates anew, so its own sizes come first.
    if not (geometry.sizes and (tiff.is_imagej or tiff.is_ome)):
        geometry = instrument_geometry(tiff, page) or geometry
    described = tiff.imagej_metadata or {}
    with suppress(TypeError, ValueError):
        if described:
            origin = {axis: -float(described.get(f"{axis}origin", 0)) for axis in "zyx"}
            geometry = geometry.placed(origin)
        elif ome is not None and geometry.physical:
            plane: Any = next((one.attrib for one in ome.findall("{*}Plane")), {})
            origin = {}
            for axis in "zyx":
                key = f"Position{axis.upper()}"
                nanometres = float(plane.get(key, 0)) * (unit_nm(plane.get(f"{key}Unit")) or 0)
                origin[axis] = nanometres / geometry.size(axis)
            geometry = geometry.placed(origin)
    with suppress(TypeError, ValueError):
        if ome is not None:
            geometry = geometry.timed(ome.get("TimeIncrement"), ome.get("TimeIncrementUnit", "s"))
        geometry = geometry.timed(described.get("finterval"), described.get("tunit", "s"))
    return geometry, fiji_unit_nm


def _spacing(tiff: Any, page: Any, ome: Any) -> tuple[Geometry, float | None]:
    sizes: dict[str, tuple[Any, object]]
    if ome is not None:
        keys = {axis: f"PhysicalSize{axis.upper()}" for axis in "zyx"}
        sizes = {axis: (ome.get(key), ome.get(f"{key}Unit", "um")) for axis, key in keys.items()}
        if (spacing := stated_spacing(sizes)).sizes or spacing.unknown_units:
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
    x_unit, y_unit = unit, described.get("yunit", unit)
    # A tag in centimetres counts whatever unit ImageJ shows, unless y has a unit of its own.
    if length and tag_unit == "cm" and unit_nm(y_unit) == length:
        x_unit = y_unit = "cm"
    sizes = {"y": (1 / y, y_unit), "x": (1 / x, x_unit)}
    if "spacing" in described or described.get("slices", 1) > 1:  # ImageJ leaves out a step of 1
        sizes["z"] = (abs(float(described.get("spacing", 1))), described.get("zunit", unit))
    return stated_spacing(sizes), length or None


def _palette(tiff: Any, page: Any) -> Array | None:
    # In a microscope's file, or on more than 8 bits, a colour table only tints measured values.
    is_measured = tiff.is_imagej or tiff.is_ome or tiff.is_lsm or tiff.is_stk
    if page.photometric != tifffile.PHOTOMETRIC.PALETTE or is_measured or page.dtype.itemsize > 1:
        return None
    colours = page.colormap
    if colours is None:
        return None
    return (colours >> 8 if colours.max() > 255 else colours).T.astype(np.uint8)
