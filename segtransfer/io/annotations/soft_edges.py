"""Tell a mask whose edges were smoothed from numbered objects, and find the level of its outline.

Between two flat parts, a smoothed mask passes through the values between theirs. Numbers jump.
"""

import logging
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array, Region
from segtransfer.io.images.image import Image

logger = logging.getLogger(__name__)

_FEW_VALUES = 8  # so many may well be classes, one of which is a thin rim
_LEAST_ON_SLOPES = 0.2  # of the runs of middling values; noise has a third
_ENOUGH_RUNS = 20_000
_LEAST_RANGE = 16  # whole numbers below this count things, and are no shades of grey
_BLANK = 0.002  # of the range, which rounds to 0 in a byte
_LOW = 0.3  # of the range: what is below is surely background
_HIGH = 0.7  # and what is above is surely an object
_MOST_UNSURE = 2.5  # voxels between those, for each sure one; a blurred point has 2.4
_MOST_UNSURE_IN_NOISE = 0.75
_TAIL = 0.1  # of the range, within which a slope has flat steps and ripples at either end
_MOST_FLAT = 0.05  # flat voxels between the tail and _HIGH, for each sure one
_DIP = 0.02  # of the range, by which a grain of noise is darker than both its neighbours
_MOST_DIPS = 0.04  # among the unsure voxels, for each sure one; micrographs have about 0.1
_OVERSHOOT = 0.25  # of the range, by which resampling may exceed a mask's two values


@dataclass(frozen=True)
class Shades:
    """Reads one number for each voxel: its alpha, or how far its colour is from the background."""

    image: Image
    is_alpha: bool = False
    background: tuple[int, ...] | None = None

    @classmethod
    def of(cls, image: Image, sample: list[tuple[int, Region]]) -> "Shades":
        if image.stored.colour and image.stored_channels in (2, 4):
            alpha = cls(image, is_alpha=True)
            if any(np.ptp(alpha.read(region, frame)) for frame, region in sample):
                return alpha
        if not image.is_rgb:
            return cls(image)
        frame, region = sample[0]
        colours = image.read(region, frame).reshape(3, -1)
        if colours.any(axis=0).all():  # there is no black
            return cls(image, background=tuple(np.median(colours, axis=1).astype(int).tolist()))
        return cls(image)

    def read(self, region: Region, frame: int) -> Array:
        if self.is_alpha:
            return self.image.read_stored(region, frame)[-1]
        values = self.image.read(region, frame)
        if self.background is not None:
            values = np.abs(values - np.reshape(self.background, (3, 1, 1, 1)))
        return np.nan_to_num(values.max(axis=0), posinf=0, neginf=0)


def outline_level(
    shades: Shades, sample: list[tuple[int, Region]], values: Collection[float], title: str
) -> float | None:
    """Return the shade above which a soft mask's objects lie, or None if its edges are sharp.

    ``values`` are those of the sample.
    """
    has_many = len(values) > _FEW_VALUES
    has_fractions = has_many and any(value % 1 for value in values)
    # Ripples at the ends of a slope hide it, but a very slight blur has nothing else.
    if not (has_fractions or any(_has_slopes(shades, sample, tail) for tail in (_TAIL, 0))):
        return None
    blocks = (shades.read(region, frame) for frame, region in shades.image.regions())
    ends = np.array([(block.min(), block.max()) for block in blocks], float)
    low, high = ends.min(), ends.max()
    is_probability = shades.image.dtype.kind == "f" and high <= 1 + _OVERSHOOT
    if low < -_OVERSHOOT * high or (high - low < _LEAST_RANGE and not is_probability):
        return None
    low, high = (0.0, 1.0) if is_probability else (max(low, 0.0), high)
    blocks = (shades.read(region, frame) for frame, region in shades.image.regions())
    bands = [_bands((block - low) / (high - low)) for block in blocks]
    blank, below, unsure, sure, flat, dips = np.sum(bands, axis=0)
    has_levels = flat > _MOST_FLAT * sure and not is_probability
    if has_levels and not has_many:
        return None
    is_noisy = 4 * blank < below  # as probabilities are, but also any micrograph or photograph
    most_unsure = (_MOST_UNSURE_IN_NOISE if is_noisy else _MOST_UNSURE) * sure
    is_picture = (is_noisy and shades.image.is_rgb) or (has_many and dips > _MOST_DIPS * sure)
    if has_levels or is_picture or unsure > min(below, most_unsure):
        raise InputError(
            f"{title} has shades of grey, but labels have sharp edges, or soft ones around one "
            "clear level. If it is the image or scores, threshold it first. If it is numbered "
            "objects or classes that were resized, resize them with the nearest neighbour."
        )
    level = (low + high) / 2
    logger.info("%s has soft edges, so its objects are outlined halfway, at %g.", title, level)
    return level


def _has_slopes(shades: Shades, sample: list[tuple[int, Region]], tail: float) -> bool:
    """Whether many runs of middling values are one pixel, between a lower one and a higher one."""
    on_slopes = middling = 0
    for frame, region in sample:
        block = shades.read(region, frame)
        for line in (block.ravel(), block.swapaxes(1, 2).ravel()):
            starts = np.flatnonzero(np.r_[True, line[1:] != line[:-1]])
            values, is_single = line[starts].astype(float), np.diff(starts)[1:] == 1
            rises, margin = values[1:] > values[:-1], tail * np.ptp(values)
            is_middling = (values > values.min() + margin) & (values < values.max() - margin)
            on_slopes += int(((rises[1:] == rises[:-1]) & is_single & is_middling[1:-1]).sum())
            middling += int(is_middling.sum())
        if middling > _ENOUGH_RUNS:
            break
    return on_slopes > _LEAST_ON_SLOPES * middling


def _bands(shares: Array) -> Array:
    """Count the voxels that are blank, background, unsure, sure, on a level, and in a dip."""
    middle = shares[:, 1:-1, 1:-1]
    is_level, is_dip = np.ones(middle.shape, bool), np.zeros(middle.shape, bool)
    for before, after in (
        (shares[:, :-2, 1:-1], shares[:, 2:, 1:-1]),
        (shares[:, 1:-1, :-2], shares[:, 1:-1, 2:]),
    ):
        is_level &= (middle == before) & (middle == after)
        is_dip |= middle + _DIP < np.minimum(before, after)
    flat = np.count_nonzero(is_level & (middle > _TAIL) & (middle < _HIGH))
    dips = np.count_nonzero(is_dip & (middle > _LOW) & (middle < _HIGH))
    below, sure = np.count_nonzero(shares <= _LOW), np.count_nonzero(shares >= _HIGH)
    blank, unsure = np.count_nonzero(shares <= _BLANK), shares.size - below - sure
    return np.array([blank, below, unsure, sure, flat, dips])
