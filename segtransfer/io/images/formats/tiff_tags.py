"""The pixel size and the info bar that microscopes' own programs note in a TIFF's tags."""

import re
from contextlib import suppress
from itertools import islice
from typing import Any

from segtransfer.io.images.geometry import Geometry, stated_spacing

_OLYMPUS_SIS = 33560
_Sizes = dict[str, tuple[Any, object]]


def instrument_geometry(tiff: Any, page: Any) -> Geometry | None:
    for reader in (_fei, _zeiss, _gatan, _jeol, _olympus, _lsm, _stk):
        # Each fails on the tags of every other maker.
        with suppress(AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError):
            if (geometry := stated_spacing(reader(tiff, page))).physical:
                return geometry.placed({}, (tiff.lsm_metadata or {}).get("TimeIntervall"))
    return None


def picture_rows(tiff: Any, page: Any) -> int | None:
    """Return the rows above an info bar, if the tags describe one."""
    with suppress(KeyError, TypeError, ValueError):
        rows = int(tiff.fei_metadata["Image"]["ResolutionY"])
        if page.imagelength / 2 < rows < page.imagelength:
            return rows
    return None


def _fei(tiff: Any, page: Any) -> _Sizes:
    scan = tiff.fei_metadata["Scan"]
    return {"y": (scan["PixelHeight"], "m"), "x": (scan["PixelWidth"], "m")}


def _zeiss(tiff: Any, page: Any) -> _Sizes:
    """Zeiss states an exact size for 1,024 columns, and often a rounded one for this image."""
    about = tiff.sem_metadata
    size = (about[""][3] * 1024 / page.imagewidth, "m")
    if "ap_image_pixel_size" in about:
        rounded = about["ap_image_pixel_size"][1:3]
        exact, stated = (stated_spacing(dict.fromkeys("yx", s)).sizes["x"] for s in (size, rounded))
        size = size if abs(exact / stated - 1) < 0.002 else rounded
    return dict.fromkeys("yx", size)


def _gatan(tiff: Any, page: Any) -> _Sizes:
    value = page.tags.valueof
    return {
        a: (value(65009 + n), value(65003 + n)) for n, a in enumerate("xyz") if value(65009 + n)
    }


def _jeol(tiff: Any, page: Any) -> _Sizes:
    """The resolution is the camera's, and the magnification is in the description."""
    optics = re.findall(r"<ImageFormingSystem>.*?</ImageFormingSystem>", page.description, re.S)[0]
    if "DIFF" in re.findall(r"<ModeString>([^<]*)", optics)[0].upper():
        return {}
    magnification = float(re.findall(r"<SelectorValue>([^<]*)", optics)[0])
    unit = {2: "inch", 3: "cm"}[int(page.resolutionunit)]
    return {a: (1 / r / magnification, unit) for a, r in zip("xy", page.resolution, strict=True)}


def sis_page(tiff: Any) -> int | None:
    """Return the page that has Olympus's tag: the first, or a preview after it."""
    pages = (page.aspage() for page in islice(tiff.pages, 2))
    return next((at for at, page in enumerate(pages) if _OLYMPUS_SIS in page.tags), None)


def _olympus(tiff: Any, page: Any) -> _Sizes:
    about = tiff.pages[sis_page(tiff)].aspage().tags.valueof(_OLYMPUS_SIS)
    return {axis: (about[f"pixelsize{axis}"], "m") for axis in "yx" if page.index == 0}


def _lsm(tiff: Any, page: Any) -> _Sizes:
    return {axis: (tiff.lsm_metadata[f"VoxelSize{axis.upper()}"], "m") for axis in "zyx"}


def _stk(tiff: Any, page: Any) -> _Sizes:
    about = tiff.stk_metadata
    unit = about["CalibrationUnits"] if about.get("SpatialCalibration", 1) else None
    sizes = {axis: (about[f"{axis.upper()}Calibration"], unit) for axis in "yx"}
    return sizes | {"z": (abs(about["ZDistance"][0]), unit)}
