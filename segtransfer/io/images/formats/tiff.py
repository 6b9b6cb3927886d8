"""TIFF metadata: plain, ImageJ, OME and BigTIFF."""

import json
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
from segtransfer.io.images.formats.tiff_pixels import level_array, list_series
from segtransfer.io.images.spacing import Spacing, resolution_spacing, stated_spacing, unit_nm
from segtransfer.io.images.stored import PROVENANCE_KEY, Series, Stored, known_axes, pick_series

_DAMAGE = re.compile(
    "invalid page offset|invalid offset to first|corrupted|missing|failed to read", re.IGNORECASE
)
_PRINT_DPI = (72, 96, 150, 300, 600)


def read(path: Path, series: Series) -> Stored:
    with _refusing_damage(path), tifffile.TiffFile(path) as tiff:
        found = list_series(tiff)
        names = [(s.name or str(at), s.shape) for at, s in enumerate(found)]
        index = pick_series(path, names, series)
        chosen = found[index]
        page = chosen.keyframe
        levels = [level_array(path, index, at, level) for at, level in enumerate(chosen.levels)]
        spacing, fiji_unit_nm = _spacing(tiff, page, index)
        # tifffile calls the samples of a pixel S, whether or not they are colours.
        colour = "S" in chosen.axes and (
            page.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
            or tuple(page.extrasamples) in ((1,), (2,))
        )
        if page.photometric == tifffile.PHOTOMETRIC.SEPARATED:
            raise InputError(f"{path} is CMYK, but grey or RGB is needed. Save it as RGB.")
        return Stored(
            levels[0],
            _axes(tiff, chosen.axes),
            spacing,
            colour=colour,
            palette=_palette(tiff, page),
            lossy=page.compression in (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG),
            other_files=_other_files(path, chosen),
            coarser=tuple(levels[1:]),
            fiji_unit_nm=fiji_unit_nm,
            provenance=_provenance(tiff),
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


def _other_files(path: Path, series: Any) -> tuple[Path, ...]:
    pages = series if series.is_multifile else ()
    files = {Path(page.parent.filehandle.path) for page in pages if page is not None}
    return tuple(sorted(files - {path}))


def _axes(tiff: Any, axes: str) -> str:
    described = tiff.imagej_metadata or {}
    if described and not {"channels", "slices", "frames"} & described.keys():
        axes = axes.replace("C", "?")
    return known_axes(axes.replace("S", "C"))


def _spacing(tiff: Any, page: Any, index: int) -> tuple[Spacing, float | None]:
    sizes: dict[str, tuple[Any, object]]
    if tiff.is_ome:
        with suppress(ElementTree.ParseError, IndexError):
            pixels = ElementTree.fromstring(tiff.ome_metadata).findall(".//{*}Pixels")[index]
            keys = {axis: f"PhysicalSize{axis.upper()}" for axis in "zyx"}
            sizes = {a: (pixels.get(k), pixels.get(f"{k}Unit", "um")) for a, k in keys.items()}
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


def _provenance(tiff: Any) -> dict[str, object] | None:
    with suppress(ValueError, KeyError, TypeError, AttributeError, ElementTree.ParseError):
        if tiff.is_ome:
            text = ElementTree.fromstring(tiff.ome_metadata).findtext(".//{*}Description", "")
        else:
            text = tiff.imagej_metadata["Info"]
        return dict(json.loads(text)[PROVENANCE_KEY])
    return None
