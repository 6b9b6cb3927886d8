"""Tell tissue from what a microscope records beside it: resin, lost slices and bars."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from segtransfer._jit import jit
from segtransfer._types import Array, Shape
from segtransfer.filters.gaussian import gaussian_derivatives, gaussian_radius
from segtransfer.filters.morphology import dilate, erode

# Lengths are in bins. A smaller window will do where its grey value is foreign to the tissue.
_RADIUS, _FOREIGN_RADIUS = 14, 3
_BLUR = gaussian_radius(1.0)
_BLOCK = 8
_QUIET = 0.55  # of the tissue's median slope
_BY_CHANCE = 0.015  # fewer of the blocks than this may seem structured in pure noise
_SLOPE_OF_NOISE = 0.246  # per median difference between pixels of white noise, in bins of one
_LARGEST_PLANE = 2**26
_TALLEST = 0.3  # of the picture
_SAME = 0.02  # of the range; enough for JPEG's errors in a plain area


@dataclass(frozen=True)
class Tissue:
    """One image's rule.

    Attributes
    ----------
    bin
        Pixels per bin.
    quiet
        The slope that an empty part stays below.
    levels
        The lowest and the highest grey value that a plain part of the tissue may have.
    """

    bin: int
    quiet: float
    levels: tuple[float, float]

    @property
    def reach(self) -> int:
        """How many pixels away a pixel can depend on."""
        return (2 * (_RADIUS + _BLUR) + 1) * self.bin

    def empty(self, block: Array) -> Array | None:
        """Mark the empty voxels of a block that starts on a whole bin, or return None for none."""
        marks = None
        for z in range(len(block)):
            level, slope = _level_and_slope(block[z], self.bin)
            is_quiet = slope < self.quiet  # not where it is NaN, which is blank already
            is_foreign = is_quiet & ((level < self.levels[0]) | (level > self.levels[1]))
            found = _windows(is_quiet, _RADIUS) | _windows(is_foreign, _FOREIGN_RADIUS)
            if found.any():
                marks = np.zeros(block.shape, bool) if marks is None else marks
                enlarged = found.repeat(self.bin, axis=0).repeat(self.bin, axis=1)
                marks[z] = enlarged[: block.shape[1], : block.shape[2]]
        return marks


def has_structure(patch: Array, bin: int) -> bool:
    """Whether some of a (y, x) patch shows more than noise."""
    return len(_structured_blocks(patch, bin)) > 3


def measure_tissue(patches: Sequence[Array], bin: int) -> Tissue | None:
    """Return the rule for (y, x) patches, in which NaN is left out, or None if none has tissue."""
    blocks = np.concatenate([_structured_blocks(patch, bin) for patch in patches])
    pixels = sum(np.count_nonzero(np.isfinite(patch)) for patch in patches)
    if len(blocks) < max(8, _BY_CHANCE * pixels / (_BLOCK * bin) ** 2):
        return None
    slopes, lows, highs = blocks[blocks[:, 0] > 0.3 * np.quantile(blocks[:, 0], 0.9)].T
    # Quantiles, since a few blocks lie across the rim of a grid bar or of the resin.
    low, high = np.quantile(lows, 0.1), np.quantile(highs, 0.9)
    margin = 0.3 * (high - low)
    return Tissue(
        bin, _QUIET * float(np.median(slopes)), (float(low - margin), float(high + margin))
    )


def _structured_blocks(patch: Array, bin: int) -> Array:
    """Return the median slope, the lowest and the highest level of blocks that are not noise."""
    level, slope = (_blocks(values, _BLOCK) for values in _level_and_slope(patch, bin))
    if not len(level):
        return np.zeros((0, 3))
    rows = patch[::bin].astype(np.float32)
    steps = _blocks(np.abs(np.diff(rows, append=rows[:, -2:-1]))[:, ::bin], _BLOCK)
    slopes, noise = np.median(slope, axis=1), np.median(steps, axis=1) * _SLOPE_OF_NOISE / bin
    return np.column_stack([slopes, level.min(axis=1), level.max(axis=1)])[slopes > 2 * noise]


def _blocks(plane: Array, side: int) -> Array:
    """Return each whole block of a plane as a row."""
    rows, columns = plane.shape[0] // side, plane.shape[1] // side
    blocks = plane[: rows * side, : columns * side].reshape(rows, side, columns, side)
    return blocks.transpose(0, 2, 1, 3).reshape(-1, side * side)


def _level_and_slope(plane: Array, bin: int) -> tuple[Array, Array]:
    if plane.dtype not in (np.uint8, np.uint16):
        with np.errstate(over="ignore"):
            plane = plane.astype(np.float32)
    bins = _binned(np.require(plane, requirements=["C", "W"]), bin)[None]
    level, dy, dx = gaussian_derivatives(bins, (0, 1.0, 1.0), ((0, 0, 0), (0, 1, 0), (0, 0, 1)))[
        :, 0
    ]
    with np.errstate(over="ignore", invalid="ignore"):
        return level, (np.abs(dy) + np.abs(dx)) * np.float32(np.pi / 4)


def _windows(allowed: Array, radius: int) -> Array:
    """Return the windows that are allowed throughout, widened by what smoothing took off them."""
    # Any window holds one of these blocks, even one that the border cuts. Most slices have none.
    if not _has_full_block(allowed, (radius + 1) // 2):
        return np.zeros(allowed.shape, bool)
    centres = erode(allowed[None], (0, radius, radius))
    return dilate(centres, (0, radius + _BLUR - 1, radius + _BLUR - 1))[0] > 0


@jit()
def _has_full_block(allowed: Array, side: int) -> bool:
    height, width = allowed.shape
    for top in range(0, max(height - side, 0) + 1, side):
        for left in range(0, max(width - side, 0) + 1, side):
            is_full, y = True, top
            while is_full and y < min(top + side, height):
                for x in range(left, min(left + side, width)):
                    is_full &= allowed[y, x]
                y += 1
            if is_full:
                return True
    return False


@jit()
def _binned(plane: Array, bin: int) -> Array:
    height, width = plane.shape
    out = np.empty(((height + bin - 1) // bin, (width + bin - 1) // bin), np.float32)
    line = np.empty(width, np.float32)
    for y in range(len(out)):
        line[:] = 0
        rows = min(bin, height - y * bin)
        for row in range(y * bin, y * bin + rows):
            values = plane[row]
            for x in range(width):
                line[x] += np.float32(values[x])
        for x in range(out.shape[1]):
            columns, total = min(bin, width - x * bin), np.float32(0)
            for column in range(np.uint64(x * bin), np.uint64(x * bin + columns)):
                total += line[column]
            out[y, x] = total / np.float32(rows * columns)
    return out


def picture_rows(read: Callable[[slice, slice], Array], shape: Shape) -> tuple[int, int]:
    """Return the first row and the end of what is not an info bar. ``read`` takes y and x."""
    height, width = shape[-2:]
    most = int(_TALLEST * height)
    if most < 8 or width < 32 or height * width > _LARGEST_PLANE:
        return 0, height
    heights = []
    for rows, inwards in ((slice(0, most), 1), (slice(height - most, height), -1)):
        outermost = slice(0, 4) if inwards == 1 else slice(height - 4, height)
        sample = read(outermost, slice(0, min(width, 512)))
        # Most images end here, having had a few pixels read.
        is_plain = np.mean(sample[:, 1:] == sample[:, :-1]) > 0.4
        heights.append(_bar_height(read(rows, slice(0, width))[::inwards]) if is_plain else 0)
    return heights[0], height - heights[1]


def _bar_height(band: Array) -> int:
    """Count the rows, from the first on, that are drawn in a few colours and hold some text."""
    band = np.nan_to_num(band.astype(np.float32), posinf=0, neginf=0)
    tolerance = _SAME * np.ptp(band)
    # Text is plain along its strokes and between them, or else has the highest or lowest value.
    is_drawn = np.abs(np.diff(band, prepend=band[:, :1])) <= tolerance / 4
    medians = np.median(band, axis=1, keepdims=True)
    for level in (medians, band.min(), band.max()):
        is_drawn |= np.abs(band - level) <= tolerance
    is_plain = np.mean(np.abs(band - medians) <= tolerance, axis=1) > 0.5
    run = max(24, band.shape[1] // 20)
    drawn_share = np.lib.stride_tricks.sliding_window_view(is_drawn, run, axis=1)[:, :: run // 2]
    in_bar = is_plain & (drawn_share.mean(axis=2).min(axis=1) > 0.35)
    mostly = np.cumsum(in_bar) > 0.6 * np.arange(1, len(band) + 1)
    height = int(np.flatnonzero(in_bar & mostly).max(initial=-1)) + 1
    if not 6 <= height <= len(band) - 4:  # a drawing is plain throughout
        return 0
    # Padding has no text, and may be of another height in the next slice.
    is_ink = np.abs(band - medians)[:height][in_bar[:height]] > 0.25 * np.ptp(band)
    return height if np.count_nonzero(is_ink) >= 20 else 0
