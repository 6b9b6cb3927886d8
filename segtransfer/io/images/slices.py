"""A folder or glob of slices, as one stack."""

import logging
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from math import prod
from pathlib import Path

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array, Region, Shape
from segtransfer.io.faults import listed, shape_text
from segtransfer.io.images.geometry import Geometry
from segtransfer.io.images.image import Image
from segtransfer.io.images.lazy import LazyArray, Stacked
from segtransfer.io.images.names import natural_key
from segtransfer.io.images.registry import read_file, reader_name
from segtransfer.io.images.stored import Stored

logger = logging.getLogger(__name__)


def read_slices(source: Path, files: list[Path]) -> Stored:
    """Stack files in the order of the numbers in their names."""
    if not files:
        raise InputError(f"{source} holds no images. Give an image, or a folder of its slices.")
    files = _without_odd_ones(source, sorted(files, key=natural_key))
    first = read_file(files[0])
    if len(files) == 1 or (first.other_files and len(files) <= prod(first.array.shape[:-2])):
        return first
    slices = [read_file(file) for file in files]
    shapes = [_plane_shape(stored) for stored in slices]
    usual = Counter(shapes).most_common(1)[0][0]
    for file, shape in zip(files, shapes, strict=True):
        if shape != usual:
            raise InputError(
                f"{file} is {shape_text(shape)}, but the other slices are {shape_text(usual)}. "
                "Remove it, or bring the slices to one size."
            )
    axes = first.axes[-len(usual) :].replace("??", "yx")
    if set(axes) - set("cyx"):
        raise InputError(
            f"{source} holds stacks ({files[0].name} is {shape_text(usual)}), but a folder is "
            "read as the 2D slices of one image. Give the files one by one."
        )
    for file, stored in zip(files, slices, strict=True):
        if stored.array.dtype != first.array.dtype:
            raise InputError(
                f"{file} is {stored.array.dtype}, but {files[0].name} is {first.array.dtype}. "
                "Save all slices with one type."
            )
    if not (in_space := _by_position(slices)):
        _check_numbering(source, files)
    slices = in_space or slices
    first, released = slices[0], None
    if any(stored.as_released for stored in slices):
        released = Stacked([stored.as_released or stored.array for stored in slices], len(usual))
    array = Stacked([stored.array for stored in slices], len(usual))
    stack = replace(first, axes="z" + axes, coarser=(), lossy=any(s.lossy for s in slices))
    if any(not np.array_equal(s.palette, first.palette) for s in slices):  # type: ignore[arg-type]
        array = Stacked([_Colours(stored) for stored in slices])
        stack = replace(stack, axes="zyxc", colour=True, palette=None)
    if not first.geometry.physical and "z" not in first.geometry.sizes:
        stack = replace(stack, geometry=Geometry(unknown_units=first.geometry.unknown_units))
    return replace(stack, array=array, as_released=released)


def _by_position(slices: list[Stored]) -> list[Stored]:
    """Sort slices that each say where they lie, as DICOM's do, whose names mean nothing."""
    places = [s.geometry.origin.get("z", 0) * s.geometry.size("z") for s in slices]
    steps = np.diff(np.sort(places))
    if not slices[0].geometry.physical or steps.min() <= 0 or np.ptp(steps) > 0.02 * steps.min():
        return []
    first, *others = (slices[at] for at in np.argsort(places))
    step = float(f"{steps.mean():.7g}")
    geometry = replace(first.geometry, sizes=first.geometry.sizes | {"z": step})
    geometry = geometry.placed(geometry.origin | {"z": min(places) / step})
    return [replace(first, geometry=geometry), *others]


def _plane_shape(stored: Stored) -> Shape:
    """Leave out the leading axes of length one that a slice cut from a stack often keeps."""
    shape = stored.array.shape
    while len(shape) > 2 and shape[0] == 1 and stored.axes[-len(shape)] not in "yx":
        shape = shape[1:]
    return shape


def _without_odd_ones(source: Path, files: list[Path]) -> list[Path]:
    """Leave out an overview or a thumbnail that lies among numbered slices."""

    def pattern(file: Path) -> tuple[str | None, ...]:
        return (reader_name(file), *(text for text, _ in natural_key(file)))

    usual, count = Counter(map(pattern, files)).most_common(1)[0]
    odd = {file for file in files if pattern(file) != usual}
    numbered = [file for file in odd if any(map(str.isdecimal, file.stem))]
    if odd and count > 1 and not numbered:
        names = listed(sorted(file.name for file in odd))
        logger.warning("%s: left out %s, not numbered like the slices.", source.name, names)
        return [file for file in files if file not in odd]
    return files


def _check_numbering(source: Path, files: list[Path]) -> None:
    keys = [natural_key(file) for file in files]
    patterns = Counter(tuple(text for text, _ in key) for key in keys)
    columns = list(zip(*([number for _, number in key] for key in keys), strict=False))
    varying = [column for column in columns if len(set(column)) > 1]
    for (before, key), (after, next_key) in pairwise(zip(files, keys, strict=True)):
        if key == next_key:
            raise InputError(
                f"{before.name} and {after.name} in {source} are the same slice. Remove one."
            )
    # Time stamps may vary beside the slice number; channels and tiles repeat their numbers.
    counters = [column for column in varying if len(set(column)) == len(column)]
    if (len(patterns) > 1 and max(patterns.values()) > 1) or (varying and not counters):
        raise InputError(
            f"The files of {source} ({listed((file.name for file in files), 4)}) are not one "
            "numbered series. Pick the slices of one stack with a quoted glob, as in 'a_*.tif'."
        )
    if len(varying) != 1 or len(patterns) > 1:
        logger.info("%s: slices in the order %s.", source.name, listed((f.name for f in files), 4))
        return
    steps = [after - before for before, after in pairwise(varying[0])]
    step = min(steps)
    for at, found in enumerate(steps):
        if found != step:
            raise InputError(
                f"{source} has a gap: slice {varying[0][at] + step} is missing between "
                f"{files[at].name} and {files[at + 1].name}. Add it, or renumber the slices."
            )


class _Colours(LazyArray):
    """One slice as RGB, for a stack whose slices each have their own palette."""

    def __init__(self, stored: Stored) -> None:
        super().__init__((*_plane_shape(stored), 3), np.uint8)
        self.image = Image(stored)

    def read(self, box: Region) -> Array:
        colours = self.image.read((slice(0, 1), *box[:2]))[:, 0].transpose(1, 2, 0)
        return np.broadcast_to(colours, (*colours.shape[:2], 3))[..., box[2]].astype(np.uint8)
