"""Pictures of the errors: true positives red, false positives green, false negatives blue."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._grid import TileGrid, shape_of, whole
from segtransfer._types import Array, PathLike, Progress, Region
from segtransfer.io.images.geometry import Geometry
from segtransfer.io.outputs.display import display_limits, sampled_limits, stretched
from segtransfer.io.outputs.raster import Raster
from segtransfer.io.outputs.writers import write_image
from segtransfer.quality.truth import MaskAndTruth

logger = logging.getLogger(__name__)

_RED, _GREEN, _BLUE = range(3)
_BRIGHTEST_GREY = 200  # leaves the colours brighter than any part of the image
_CANDIDATE_SLICES = 64
_PAINTED_AT_ONCE = (1, 2048, 2048)


def overlay_colours(
    image: Array | None, mask: Array, truth: Array, *, limits: tuple[float, float] | None = None
) -> Array:
    """Paint true positives pure red, false positives green and false negatives blue.

    Parameters
    ----------
    image
        Shown in grey elsewhere, or black if None. It has the mask's shape, or channels last too.
    mask, truth
        Of any one shape, with 0 for background.
    limits
        The image's values for black and the brightest grey; by default from its percentiles.

    Returns
    -------
    uint8 array of shape ``(*mask.shape, 3)``.
    """
    found, true = np.asarray(mask) != 0, np.asarray(truth) != 0
    colours = np.zeros((*found.shape, 3), np.uint8)
    if image is not None:
        grey = np.array(image, np.float32)
        grey = grey[..., :3].mean(axis=-1) if grey.ndim > found.ndim else grey
        grey = stretched(grey, limits or display_limits(grey))
        colours[...] = ((grey * _BRIGHTEST_GREY).astype(np.uint8) * ~(found | true))[..., None]
    for channel, where in [(_RED, found & true), (_GREEN, found & ~true), (_BLUE, true & ~found)]:
        colours[..., channel][where] = 255
    return colours


def write_overlay(
    path: PathLike, pair: MaskAndTruth, threshold: float | None, progress: Progress
) -> None:
    """Write the overlay as a streamed TIFF or OME-Zarr stack, or one slice of it as a PNG.

    With a ``threshold``, such as ``evaluate``'s at a false-positive rate, it shows
    ``scores >= threshold`` in place of the mask. The PNG of a stack shows the slice with the most
    foreground, out of at most 64 evenly spaced ones.
    """
    painter = _Painter(pair, threshold, sampled_limits(pair.image) if pair.image else (0, 1))
    files = (getattr(labels, "image", None) for labels in (pair.mask, pair.truth))
    spacings = (file.stored.geometry for file in (pair.image, *files) if file)
    spacing = next((spacing for spacing in spacings if spacing.sizes), Geometry())

    reader, shape, frames = painter.paint, pair.shape, pair.frames
    record: dict[str, Any] = {"threshold": threshold}
    if Path(path).suffix.lower() == ".png" and frames * shape[0] > 1:
        frame, z = painter.fullest_slice(progress)
        logger.info("The overlay shows slice %d%s.", z, f" of frame {frame}" if frames > 1 else "")
        record |= {"frame": frame, "z": z}
        shape, frames = (1, *shape[1:]), 1

        def reader(region: Region, _: int) -> Array:  # type: ignore[misc]
            return painter.paint((slice(z, z + 1), *region[1:]), frame)

    axes = "t" * (frames > 1) + "z" * (shape[0] > 1) + "yx"
    picture = Raster(reader, shape, np.uint8, axes, frames, channels=3, geometry=spacing)
    write_image(path, picture, kind="rgb", metadata=record, overwrite=True, progress=progress)


@dataclass(frozen=True)
class _Painter:
    pair: MaskAndTruth
    threshold: float | None
    limits: tuple[float, float]

    def paint(self, region: Region, frame: int) -> Array:
        """Return a region's colours as (3, z, y, x)."""
        image, found = self.pair.image, self._found(region, frame)
        truth = self.pair.read_truth(region, frame)
        pixels = None if image is None else np.moveaxis(image.read(region, frame), 0, -1)
        colours = np.empty((*found.shape, 3), np.uint8)
        for part in TileGrid(shape_of(region), _PAINTED_AT_ONCE):
            under = None if pixels is None else pixels[part]
            colours[part] = overlay_colours(under, found[part], truth[part], limits=self.limits)
        return np.moveaxis(colours, -1, 0)

    def fullest_slice(self, progress: Progress) -> tuple[int, int]:
        """Return the frame and z with the most found plus true voxels.

        Their union would favour the slice with the most errors.
        """
        depth, total = self.pair.shape[0], self.pair.frames * self.pair.shape[0]
        planes = range(0, total, math.ceil(total / _CANDIDATE_SLICES))
        foreground = {}
        for done, plane in enumerate(planes, 1):
            frame, z = divmod(plane, depth)
            region = (slice(z, z + 1), *whole(self.pair.shape[1:]))
            both = self._found(region, frame), self.pair.read_truth(region, frame)
            foreground[frame, z] = sum(int(np.count_nonzero(block)) for block in both)
            progress("Choosing a slice", done, len(planes))
        return max(foreground, key=foreground.__getitem__)

    def _found(self, region: Region, frame: int) -> Array:
        if self.threshold is None:
            return self.pair.read_mask(region, frame)
        above = self.pair.read_scores(region, frame) >= self.threshold
        return self.pair.restrict(above, region, frame)
