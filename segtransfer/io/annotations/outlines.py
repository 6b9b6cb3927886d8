"""Fiji's ROIs and IMOD's models: outlines as labels, and Fiji's points as clicks."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from segtransfer._errors import InputError
from segtransfer._grid import shape_of
from segtransfer._types import Array, Region
from segtransfer._wording import Option
from segtransfer.io.annotations.click_labels import BACKGROUND_NAMES, UNNAMED, check_spelling
from segtransfer.io.annotations.click_table import Row
from segtransfer.io.faults import listed, reading, shape_text
from segtransfer.io.images.image import Image
from segtransfer.io.images.names import folded
from segtransfer.io.images.registry import optional_library

logger = logging.getLogger(__name__)


class Outline(NamedTuple):
    """Rings of (y, x), with a pixel's corner at whole numbers. A ring within another is a hole.

    ``group`` is the number by which ``--classes`` names its class.
    """

    frame: int
    z: int
    rings: list[Array]
    group: int


class Outlines:
    """Labels from outlines. With ``has_object_ids``, each outline is one object."""

    def __init__(
        self,
        outlines: Sequence[Outline],
        image: Image,
        names: tuple[str, ...],
        values: Any,
        has_object_ids: bool,
    ) -> None:
        self.spatial_shape, self.frames = image.spatial_shape, image.frames
        self.class_names, self.has_object_ids = names or (UNNAMED,), has_object_ids
        numbered = values or (range(1, len(names) + 1) if len(names) > 1 else None)
        labels = {value: n for n, value in enumerate(numbered or (), 1)}
        self._by_slice: dict[tuple[int, int], list[Any]] = defaultdict(list)
        for number, (frame, z, rings, group) in enumerate(outlines, 1):
            if label := labels.get(group, 0) if numbered else 1:
                self._by_slice[frame, z].append((number, label, rings))

    def read(self, region: Region, frame: int = 0) -> Array:
        return self._drawn(region, frame, 1).astype(np.uint8)

    def read_ids(self, region: Region, frame: int = 0) -> Array:
        return self._drawn(region, frame, 0)

    def _drawn(self, region: Region, frame: int, field: int) -> Array:
        from skimage.draw import polygon

        block = np.zeros(shape_of(region), np.int32)
        corner = np.array([part.start for part in region[1:]]) + 0.4999  # to the pixels' centres
        for z, plane in enumerate(block, region[0].start):
            for entry in self._by_slice.get((frame, z), ()):
                moved = ((ring - corner).T for ring in entry[2])
                rings = [polygon(y, x, plane.shape) for y, x in moved]
                flat = np.concatenate([np.ravel_multi_index(ring, plane.shape) for ring in rings])
                pixels, counts = np.unique(flat, return_counts=True)
                plane.flat[pixels[counts % 2 == 1]] = entry[field]
        return block


def open_outlines(path: Path, image: Image, names: tuple[str, ...], values: Any) -> Outlines:
    is_model = path.suffix.lower() == ".mod"
    with reading(path, "an IMOD model" if is_model else "Fiji's ROIs"):
        if is_model:
            outlines = list(_imod_outlines(path, image))
        else:
            outlines = list(_fiji_outlines(path, image, names, values))
    if not outlines:
        raise InputError(
            "%s has no closed outline. Points go to %s, and not to labels.", path, Option("clicks")
        )
    size = np.array(image.spatial_shape[1:])
    for frame, z, rings, _ in outlines:
        is_beside = all((ring.min(axis=0) > size).any() for ring in rings)
        if is_beside or not (0 <= z < image.spatial_shape[0] and frame < image.frames):
            raise InputError(
                f"{path} has an outline on slice {z} at y = {rings[0][0, 0]:.0f}, x = "
                f"{rings[0][0, 1]:.0f}, outside the image of {shape_text(image.spatial_shape)}. "
                "Give the image that it was drawn on."
            )
    return Outlines(outlines, image, names, values, not (is_model or image.is_3d))


def fiji_points(path: Path, image: Image, class_names: Sequence[str]) -> list[Row]:
    """A point's class is its ROI's name, or its counter if several are used, or else the first."""
    import roifile

    with reading(path, "Fiji's ROIs"):
        rois = [roi for roi in _rois(path) if roi.roitype == roifile.ROI_TYPE.POINT]
    if not rois:
        raise InputError(
            "%s has no points. Outlines go to %s, and not to clicks.", path, Option("labels")
        )
    known, rows = {*BACKGROUND_NAMES, UNNAMED, *map(folded, class_names)}, []
    is_counted = any(roi.counters is not None and roi.counters.any() for roi in rois)
    for roi in rois:
        name = _without_number(roi.name, known)
        if folded(name) not in known:
            check_spelling(name, f"An ROI of {path}", class_names)
        points = roi.coordinates()
        counters = np.zeros(len(points), int) if roi.counters is None else roi.counters
        planes = [0] * len(points) if roi.counter_positions is None else roi.counter_positions
        marks = zip(points, counters, planes, strict=True)
        for number, ((x, y), counter, plane) in enumerate(marks, 1):
            label = name if folded(name) in known else str(counter if is_counted else 1)
            where = f"{path}, point {number} of {roi.name or 'its ROI'}"
            frame, z = _place(roi, image, where, int(plane))
            rows.append(Row(where, None, {"t": frame, "z": z, "y": y // 1, "x": x // 1}, label))
    if not any(row.label == "0" or folded(row.label) in BACKGROUND_NAMES for row in rows):
        logger.info(
            "%s: every point is taken for an object. For background, name an ROI background, or "
            "use counter 0 beside another.",
            path.name,
        )
    return rows


def _without_number(name: str, class_names: Collection[str]) -> str:
    """Drop the number that tells the ROIs of one class apart, as in "mito 12"."""
    return name if folded(name) in class_names else re.sub(r"[\W\d_]+$", "", name)


def _rois(path: Path) -> list[Any]:
    import roifile

    found = roifile.roiread(path)
    return found if isinstance(found, list) else [found]


def _place(roi: Any, image: Image, where: str, plane: int = 0) -> tuple[int, int]:
    """Return the frame and the slice. Fiji counts from 1, through channels, slices and frames."""
    depth, plane = image.spatial_shape[0], plane or roi.position
    if plane:
        channels = 1 if image.stored.colour else image.stored_channels
        return divmod((plane - 1) // channels, depth)
    if depth > 1 and not roi.z_position:
        raise InputError(
            f"{where} does not say its slice. In Fiji, add each ROI to the ROI Manager while its "
            "slice is shown, and save them again."
        )
    return max(roi.t_position - 1, 0), max(roi.z_position - 1, 0)


def _fiji_outlines(
    path: Path, image: Image, names: Sequence[str], values: Any
) -> Iterator[Outline]:
    """An ROI is of the class that its name starts with, or else of its group."""
    import roifile

    kinds, numbers = roifile.ROI_TYPE, values or range(1, len(names) + 1)
    closed = (kinds.POLYGON, kinds.RECT, kinds.OVAL, kinds.FREEHAND, kinds.TRACED)
    for roi in (roi for roi in _rois(path) if roi.roitype in closed):
        where, plain = f"{path}, {roi.name}", _without_number(roi.name, ())
        if folded(plain) in BACKGROUND_NAMES:
            continue
        fitting = [name for name in names if folded(roi.name).startswith(folded(name))]
        group = roi.group
        if fitting:
            group = numbers[names.index(max(fitting, key=len))]
        else:
            check_spelling(plain, f"An ROI of {path}", names if len(names) > 1 else ())
        if len(names) > 1 and not group:
            raise InputError(
                f"The ROI {where} is of none of the classes ({listed(names)}). Start its name "
                "with one of them, give it a group, or remove it."
            )
        rings = [np.asarray(ring, float)[:, ::-1] for ring in roi.coordinates(multi=True)]
        yield Outline(*_place(roi, image, where), rings, group)


def _imod_outlines(path: Path, image: Image) -> Iterator[Outline]:
    """An IMOD object is a class. IMOD counts rows from the bottom, as most MRC files do."""
    model = optional_library("imodmodel", path).ImodModel.from_file(path)
    placing = image.stored.geometry.mrc
    is_from_bottom = placing.mirror is None if placing else image.path is None
    for group, item in enumerate(model.objects, 1):
        if item.header.flags.open or item.header.flags.scattered:
            logger.info("%s: object %d is of lines or points, and is left out.", path.name, group)
            continue
        by_slice = defaultdict(list)
        for contour in (contour for contour in item.contours if len(contour.points) > 2):
            x, y, z = np.asarray(contour.points, float).T
            rows = y if is_from_bottom else image.spatial_shape[1] - y
            by_slice[round(np.median(z))].append(np.column_stack([rows, x]))
        yield from (Outline(0, z, rings, group) for z, rings in by_slice.items())
