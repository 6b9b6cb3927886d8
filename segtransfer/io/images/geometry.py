"""Where an image's voxels lie in space and time, as files and users spell it."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from segtransfer._errors import InputError

_NANOMETRES = {
    spelling: size
    for size, spellings in {
        1e-3: "pm picometer",
        0.1: "å a angstrom ångström",
        1.0: "nm nanometer",
        1e3: "um μm micron micrometer",
        1e6: "mm millimeter",
        1e7: "cm centimeter",
        2.54e7: "in inch inche",
        1e9: "m meter",
    }.items()
    for spelling in spellings.split()
}
_SECONDS = {
    spelling: size
    for size, spellings in {
        1e-9: "ns nsec nanosecond",
        1e-6: "us usec microsecond",
        1e-3: "ms msec millisecond",
        1.0: "s sec second",
        60.0: "min minute",
        3600.0: "h hr hour",
        86400.0: "d day",
    }.items()
    for spelling in spellings.split()
}
_NO_UNITS = ("", "none", "unknown", "px", "pixel", "pixels", "voxel", "voxels", "frame", "frames")
_FINEST_PRINT_NM = 5000  # 4800 dpi; anything coarser in a resolution tag is a print setting
_SIZE = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([^\d\s.]*)", re.IGNORECASE)


class MrcPlacing(NamedTuple):
    """What an MRC mask must repeat of its image's header, for viewers to lay it over that image.

    Attributes
    ----------
    start
        The header's first index by axis; ``start_is_origin`` if it states no other origin.
    mirror
        Where IMOD reverses the rows: the sum of a row's position here and in IMOD, in voxels.
    version
        20140, or 0 if IMOD gives the origin the opposite sign from other programs.
    """

    start: dict[str, int]
    start_is_origin: bool = False
    mirror: float | None = None
    version: int = 20140
    is_by_imod: bool = False


@dataclass(frozen=True)
class Geometry:
    """What a reader passes on to every writer and table.

    Attributes
    ----------
    sizes
        Of a voxel by axis: in nanometres if ``physical``, else relative to each other.
    origin
        By axis, where the first voxel lies, in voxels. So it follows a corrected voxel size.
    frame_seconds
        The time from one frame to the next.
    affine
        NIfTI's matrix from x, y and z to its world, and that world's unit.
    unknown_units
        The units that the file states, and that are no known length or time.
    """

    sizes: dict[str, float] = field(default_factory=dict)
    physical: bool = False
    origin: dict[str, float] = field(default_factory=dict)
    frame_seconds: float | None = None
    affine: tuple[tuple[tuple[float, ...], ...], str] | None = None
    mrc: MrcPlacing | None = field(default=None, compare=False)
    unknown_units: tuple[str, ...] = field(default=(), compare=False)

    @property
    def lacks_z_step(self) -> bool:
        return self.physical and "z" not in self.sizes

    def size(self, axis: str) -> float:
        """A size that the file leaves out is taken to be that along x."""
        return self.sizes.get(axis, self.sizes.get("x", 1.0))

    def placed(self, origin: Mapping[str, float], frame_seconds: Any = None) -> "Geometry":
        """Add the origin and the time step that a file states, unless they are 0 or not finite."""
        origin = {a: float(at) for a, at in origin.items() if a in "zyx" and 0 < abs(at) < math.inf}
        is_timed = frame_seconds is not None and 0 < frame_seconds < math.inf
        seconds = _tidy(frame_seconds) if is_timed else None
        return replace(self, origin=origin, frame_seconds=seconds)

    def timed(self, step: Any, unit: object) -> "Geometry":
        """Add the time from one frame to the next, if the file states one."""
        if step is None:
            return self
        name = unicodedata.normalize("NFKC", str(unit)).strip().lower().replace("μ", "u")
        if (factor := _SECONDS.get(name) or _SECONDS.get(name.removesuffix("s"))) is None:
            return replace(self, unknown_units=(*self.unknown_units, *_named([unit])))
        return self.placed(self.origin, float(step) * factor)

    def resized(self, given: "Geometry") -> "Geometry":
        """Take the voxel size that a user gave."""
        if given.origin or given.affine:
            return given
        return replace(self, sizes=given.sizes, physical=given.physical, affine=None)

    def cropped(self, corner: Sequence[int]) -> "Geometry":
        """Return the geometry of a part that starts at a (z, y, x) voxel."""
        origin = {a: self.origin.get(a, 0) + at for a, at in zip("zyx", corner, strict=True)}
        moved = self.placed(origin, self.frame_seconds)
        if self.affine is None:
            return moved
        matrix = np.array(self.affine[0])
        matrix[:, 3] = matrix @ [*corner[::-1], 1]
        return replace(moved, affine=(tuple(map(tuple, matrix.tolist())), self.affine[1]))


def _named(units: Iterable[object]) -> tuple[str, ...]:
    return tuple(
        sorted({str(unit) for unit in units if str(unit).strip().lower() not in _NO_UNITS})
    )


def unit_nm(unit: object) -> float | None:
    """Return the length of a unit in nanometres, or None if it is not a length."""
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), str(unit))
    text = unicodedata.normalize("NFKC", text).strip().lower()
    return _NANOMETRES.get(text.replace("metre", "meter").removesuffix("s"))


def stated_spacing(sizes: Mapping[str, tuple[Any, object]]) -> Geometry:
    """Interpret the size and unit that a file gives per axis, ignoring placeholders."""
    valid = {
        axis: (float(size), unit_nm(unit))
        for axis, (size, unit) in sizes.items()
        if axis in ("z", "y", "x") and size is not None and 0 < float(size) < math.inf
    }
    physical = {axis: _tidy(size * unit) for axis, (size, unit) in valid.items() if unit}
    unknown = _named(sizes[axis][1] for axis in valid.keys() - physical.keys())
    if {"y", "x"} <= physical.keys():
        return Geometry(physical, physical=True, unknown_units=unknown)
    relative = {axis: _tidy(size) for axis, (size, _) in valid.items()}
    is_aspect = {"y", "x"} <= relative.keys() and len(set(relative.values())) > 1 and not physical
    return Geometry(relative if is_aspect else {}, unknown_units=unknown)


def grid_geometry(axes: str, steps: Any, units: Any, offsets: Any = ()) -> Geometry:
    """Interpret a step per axis, in one unit or one each, and the origin in the same units."""
    units = units if np.ndim(units) else [units] * len(axes)
    geometry = stated_spacing(dict(zip(axes, zip(steps, units, strict=False), strict=False)))
    along = zip(axes, offsets, steps, strict=False)
    return geometry.placed({axis: offset / step for axis, offset, step in along if step})


def resolution_spacing(y: float, x: float, unit: str) -> Geometry:
    """Interpret pixels per unit, which are a calibration only when finer than any printer."""
    if min(y, x) <= 0 or (unit_nm(unit) or math.inf) / x >= _FINEST_PRINT_NM:
        return Geometry()
    return stated_spacing({"y": (1 / y, unit), "x": (1 / x, unit)})


def parse_spacing(spacing: Any, axes: str) -> Geometry:
    """Read ``"40,5,5nm"``, ``"3,1,1px"``, or numbers in nanometres, for ``"zyx"`` or ``"yx"``."""
    if isinstance(spacing, Geometry):
        return spacing
    problem = InputError(
        f"The spacing {spacing!r} does not fit this image: give positive sizes along "
        f"{','.join(axes)} and a unit (nm, um, mm, A or px), as in "
        f"{'40,5,5nm' if 'z' in axes else '5,5nm'}."
    )
    try:
        if isinstance(spacing, str):
            sizes, physical = _parse_text(spacing)
        elif isinstance(spacing, Mapping):
            sizes, physical = [float(spacing[axis]) for axis in axes], True
        else:
            sizes, physical = [float(size) for size in np.atleast_1d(spacing)], True
    except (KeyError, TypeError, ValueError, OverflowError):
        raise problem from None
    if len(sizes) == 1:
        sizes *= len(axes)
    if not len(axes) <= len(sizes) <= 3 or not all(0 < size < math.inf for size in sizes):
        raise problem
    return Geometry(dict(zip(axes, map(_tidy, sizes[-len(axes) :]), strict=True)), physical)


def _parse_text(text: str) -> tuple[list[float], bool]:
    parts = re.split(r"\s*[,;\u00d7]\s*|\s*(?<![pi])x\s*|\s+(?=[\d.])", text.strip(" ()[]"))
    matches = [match for part in parts if (match := _SIZE.fullmatch(part))]
    if len(matches) != len(parts):
        raise ValueError(text)
    units = [match[2] or matches[-1][2] or "nm" for match in matches]
    if all(unit.lower() in ("px", "pixel", "pixels") for unit in units):
        return [float(match[1]) for match in matches], False
    return [float(m[1]) * (unit_nm(u) or 0) for m, u in zip(matches, units, strict=True)], True


def _tidy(size: float) -> float:
    """Drop the noise of float32 headers and unit conversion, so that 4.6 nm stays 4.6."""
    return float(f"{size:.7g}")
