"""Measure an image from a bounded sample of it: grey values, blank parts, lines, field of view."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from segtransfer._cache import CACHE
from segtransfer._grid import whole
from segtransfer._types import Array
from segtransfer.features.resample import axis_taps, resample
from segtransfer.io.images.image import Image
from segtransfer.preprocess.blank import blank_voxels
from segtransfer.preprocess.field_of_view import find_field_of_view
from segtransfer.preprocess.line_width import Lines, measure_lines
from segtransfer.preprocess.placement import spread_patches

_THUMBNAIL_SIDE = 384
_LARGEST_PHOTOGRAPH = 2**26  # pixels; finding a field of view reads the whole image
_IN_VIEW = 0.97  # keeps clear of the blurred rim


@dataclass(frozen=True, eq=False)
class FieldOfView:
    """The share in view of each pixel of a thumbnail that is ``step`` times as coarse."""

    share: Array
    step: float

    @property
    def diameter(self) -> float:
        """In image pixels, along the longer axis: cameras often cut off the top and the bottom."""
        return self.step * float(max(self.share.sum(axis).max() for axis in (0, 1)))

    def inside(self, y: slice, x: slice, step: float) -> Array:
        """Return which pixels, each ``step`` image pixels wide, are in view, as (1, y, x)."""
        parts = zip((y, x), self.share.shape, strict=True)
        taps = [axis_taps(part, step / self.step, length) for part, length in parts]
        share = self.share[None, taps[0].source, taps[1].source]
        return resample(share, [axis_taps(slice(0, 1), 1, 1), *taps]) > _IN_VIEW


@dataclass(frozen=True, eq=False)
class ImageStatistics:
    """What one frame looks like. All of it follows a linear change of the grey values.

    Attributes
    ----------
    channel
        The one to use, or None for the mean of all.
    limits
        Values beyond are hot pixels, and are clipped.
    natural
        Values so common that a flat area of one is content and not padding.
    lines
        Measured on the values less ``centre`` and over ``spread``.
    aspect
        The distance between slices in pixels, as their likeness suggests.
    """

    channel: int | None
    centre: float
    spread: float
    limits: tuple[float, float]
    natural: tuple[float, ...]
    field_of_view: FieldOfView | None
    lines: Lines
    aspect: float
    has_blanks: bool


def image_statistics(
    image: Image, frame: int, *, ridges: bool, channel: int | None, field_of_view: bool
) -> ImageStatistics:
    """Measure one frame. With ``ridges``, the channel is the one that shows lines best."""
    options = (frame, ridges, channel, field_of_view)
    return CACHE.computed(
        ("image statistics", image.identity, *options),
        lambda: _best_channel(image, *options),
        lambda found: found.field_of_view.share.nbytes if found.field_of_view else 0,
    )


def _best_channel(
    image: Image, frame: int, ridges: bool, channel: int | None, field_of_view: bool
) -> ImageStatistics:
    view = _field_of_view(image, frame) if field_of_view else None
    if channel is not None or not ridges or image.channels == 1:
        return _measure(image, frame, channel, view, ridges)
    if image.is_rgb and view is not None:
        return _measure(image, frame, 1, view, ridges)  # blood absorbs green most
    all_statistics = [
        _measure(image, frame, index, view, ridges) for index in range(image.channels)
    ]
    return max(all_statistics, key=lambda s: s.lines.energy * (s.spread**2 if image.is_rgb else 1))


def grey_values(block: Array, channel: int | None) -> Array:
    """Reduce a (c, z, y, x) block to one channel."""
    if channel is None and len(block) > 1:
        with np.errstate(all="ignore"):
            return block.mean(axis=0, dtype=np.float32)
    return block[channel or 0]


def _field_of_view(image: Image, frame: int) -> FieldOfView | None:
    shape = image.spatial_shape
    if image.is_3d or math.prod(shape) > _LARGEST_PHOTOGRAPH:
        return None
    step = math.ceil(max(shape) / _THUMBNAIL_SIDE)
    steps = (1, step, step)
    taps = [axis_taps(slice(0, -(-n // s)), s, n) for n, s in zip(shape, steps, strict=True)]
    thumbnail = sum(resample(plane, taps) for plane in image.read(whole(shape), frame))
    share = find_field_of_view(np.asarray(thumbnail)[0])
    return None if share is None else FieldOfView(share, step)


def _measure(
    image: Image, frame: int, channel: int | None, view: FieldOfView | None, ridges: bool
) -> ImageStatistics:
    patches, natural, has_blanks = _sample(image, frame, channel, view)
    values = _finite([_without_specks(patch[::3]) for patch in patches])
    if len(values) == 0:
        return ImageStatistics(
            channel, 0.0, 1.0, (-1.0, 1.0), (), view, measure_lines([]), 1.0, has_blanks
        )
    low, high = map(float, np.quantile(values, [1e-4, 1 - 1e-4]))
    margin = (high - low) / 4 or abs(high) or 1.0
    limits = (low - margin, high + margin)
    centre, spread = float(values.mean(dtype=float)), float(values.std(dtype=float)) or margin
    patches = [(np.clip(patch, *limits) - centre) / spread for patch in patches]
    aspect = image.aspect[0] if image.aspect else _measure_aspect(image, frame, channel, limits)
    lines = measure_lines(patches, finest=not ridges)
    return ImageStatistics(
        channel, centre, spread, limits, natural, view, lines, aspect, has_blanks
    )


def _measure_aspect(
    image: Image, frame: int, channel: int | None, limits: tuple[float, float]
) -> float:
    """Find the shift within a slice that changes it as much as going to the next slice does."""
    depth, height, width = image.spatial_shape
    shifts = [shift for shift in (1, 2, 3, 4, 6, 8, 12, 16) if shift < width]
    if depth == 1 or not shifts:
        return 1.0
    changes = np.zeros(1 + len(shifts))
    for z, y, x in itertools.islice(spread_patches((depth - 1, height, width), 384, 8, seed=0), 8):
        block = grey_values(image.read((slice(z.start, z.stop + 1), y, x), frame), channel)
        here, beside = np.clip(block.astype(float), *limits)
        pairs = [(here, beside), *((here[:, shift:], here[:, :-shift]) for shift in shifts)]
        if not any(blank_voxels(plane[None]).all() for plane in (here, beside)):
            changes += [np.nansum(np.abs(a - b)) / max(a.size, 1) for a, b in pairs]
    if not changes.any():
        return 1.0
    return round(float(np.interp(changes[0], np.maximum.accumulate(changes[1:]), shifts)), 1)


def _sample(
    image: Image, frame: int, channel: int | None, view: FieldOfView | None
) -> tuple[list[Array], tuple[float, ...], bool]:
    side, wanted = (384, 16) if image.is_3d else (1024, 4)
    regions = spread_patches(image.spatial_shape, side, wanted, seed=0)
    patches, flats, content, has_gaps = [], [], 0.0, False
    for region in itertools.islice(regions, 4 * wanted):
        with np.errstate(over="ignore"):
            patch = grey_values(image.read(region, frame), channel).astype(np.float32)
        missing = ~np.isfinite(patch)
        has_gaps |= bool(missing.any())
        if view is not None:
            missing |= ~view.inside(region[1], region[2], 1)
        flat = blank_voxels(patch) & ~missing
        patch[missing] = np.nan
        patches.append(patch[0])
        flats.append(flat[0])
        content += 1 - np.mean(flat | missing)
        if content > 0.75 * wanted:
            break
    natural = _natural_values(patches, flats)
    for patch, flat in zip(patches, flats, strict=True):
        if natural and flat.any():
            flat = blank_voxels(patch[None], natural=natural)[0] & flat
        patch[flat] = np.nan
        has_gaps |= bool(flat.any())
    return patches, natural, has_gaps


def _natural_values(patches: list[Array], flats: list[Array]) -> tuple[float, ...]:
    """Find the black of a fluorescence image or the colours of a drawing, as against padding."""
    if not any(flat.any() for flat in flats):
        return ()
    pairs = list(zip(patches, flats, strict=True))
    textured = _finite([patch[~flat] for patch, flat in pairs])
    if len(textured) < 0.01 * sum(patch.size for patch in patches) and len(textured) < 1000:
        textured = _finite(patches)
    values, counts = np.unique(textured, return_counts=True)
    common = values[counts > 0.15 * len(textured)]
    if counts[np.isin(values, common)].sum() > 0.9 * len(textured):  # a drawing: all flats count
        values, counts = np.unique(_finite(patches), return_counts=True)
        common = values[counts > 0.005 * counts.sum()]
    if len(values) < 2 or not len(common):
        return ()
    # Where the background is cut off, the other end of the range is saturation, as in a soma.
    return tuple(map(float, np.union1d(common, values[[0, -1]])))


def _without_specks(rows: Array) -> Array:
    """Take the median of three along each row, which a lone hot pixel does not survive."""
    if rows.shape[1] < 3:
        return rows
    left, middle, right = rows[:, :-2], rows[:, 1:-1], rows[:, 2:]
    return np.maximum(np.minimum(left, middle), np.minimum(np.maximum(left, middle), right))


def _finite(arrays: list[Array]) -> Array:
    return np.concatenate([array[np.isfinite(array)] for array in arrays])
