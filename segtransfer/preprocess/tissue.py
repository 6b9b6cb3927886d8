"""Tell tissue from what a microscope records beside it: resin, lost slices and grid bars."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from segtransfer._jit import jit
from segtransfer._types import Array
from segtransfer.filters.gaussian import gaussian_derivatives, gaussian_radius
from segtransfer.filters.morphology import dilate, erode, opening
from segtransfer.filters.resample import as_compiled
from segtransfer.preprocess.blank import blank_voxels
from segtransfer.preprocess.info_bar import in_rows

_RADIUS = 14  # bins; a smaller plain window may lie within a cell
_FOREIGN_RADIUS = 3  # bins; enough where the window's grey value is foreign to the tissue
_BLUR = gaussian_radius(1.0)
_BLOCK = 8  # bins a side, in which structure is told from noise
_FAINT = 0.3  # of the slope of the clearest blocks; fainter ones do not describe the tissue
_LEVEL_MARGIN = 0.3  # of the tissue's range of grey values, beyond which one is foreign
_QUIET = 0.55  # of the tissue's median slope
_BY_CHANCE = 0.015  # fewer of the blocks than this may seem structured in pure noise
_SLOPE_OF_NOISE = 0.246  # per median difference between pixels of white noise, in bins of one
_BULGING = (0.65, 0.95)  # how much of its box a round object in a corner fills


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

    def plain(self, block: Array) -> Array | None:
        """Mark the plain voxels of a block that starts on a whole bin, or return None for none."""
        level, slope = _level_and_slope(binned(block, self.bin))
        is_quiet = slope < self.quiet  # not where it is NaN, which is blank already
        is_foreign = is_quiet & self._is_foreign(level)
        found = _windows(is_quiet, _RADIUS) | _windows(is_foreign, _FOREIGN_RADIUS)
        return self.enlarged(found, block.shape[1:]) if found.any() else None

    def surroundings(
        self, plane: Array, natural: Sequence[float], rows: tuple[int, int] | None = None
    ) -> Array:
        """Mark the bins of a (y, x) plane's plain parts that lie beside the tissue, and not in it.

        The inside of an axon or a vacuole is as plain as resin, and only its place tells it apart.
        ``rows`` are those of the picture, if the plane has an info bar.
        """
        from scipy import ndimage

        bins = binned(plane, self.bin)
        level, slope = _level_and_slope(bins)
        is_padding = blank_voxels(bins[None], 2, natural)
        if rows is not None:
            first, end = (row // self.bin for row in rows)
            is_padding[:, ~in_rows((first, end), slice(0, len(bins)))] = True
        is_padding = dilate(is_padding, (0, _BLUR + 1, _BLUR + 1))[0] > 0
        is_quiet = (slope < self.quiet) & ~is_padding
        parts, count = ndimage.label(
            opening(is_quiet[None], (0, _FOREIGN_RADIUS, _FOREIGN_RADIUS))[0]
        )
        beyond = np.pad(is_padding, 1, constant_values=True)
        top, bottom = beyond[:-2, 1:-1], beyond[2:, 1:-1]
        left, right = beyond[1:-1, :-2], beyond[1:-1, 2:]

        def touching(edge: Array) -> Array:
            return np.bincount(parts[edge], minlength=count + 1) > 0

        sides = np.array([touching(edge) for edge in (top, bottom, left, right)])
        is_across = (sides[0] & sides[1]) | (sides[2] & sides[3])
        is_in_corner = touching((top | bottom) & (left | right))
        is_beside = np.zeros(count + 1, bool)
        for number, box in enumerate(ndimage.find_objects(parts), 1):
            part = parts[box] == number
            if is_in_corner[number]:
                is_beside[number] = is_across[number] or not _is_bulging(part)
            elif sides[:, number].sum() > 1:  # a band, such as a grid bar or a fold
                is_beside[number] = self._is_foreign(level[box][part]).mean() > 0.5
        is_outside = is_beside[parts] | is_padding
        return dilate(is_outside[None], (0, _BLUR - 1, _BLUR - 1))[0] > 0

    def enlarged(self, bins: Array, shape: Sequence[int]) -> Array:
        """Return the pixels of (..., y, x) bins."""
        pixels = bins.repeat(self.bin, axis=-2).repeat(self.bin, axis=-1)
        return pixels[..., : shape[0], : shape[1]]

    def _is_foreign(self, level: Array) -> Array:
        return (level < self.levels[0]) | (level > self.levels[1])


def _is_bulging(part: Array) -> bool:
    """An object bulges into the tissue, whose own edge is straight or bulges into the resin."""
    from scipy import ndimage

    return bool(_BULGING[0] < ndimage.binary_fill_holes(part).mean() < _BULGING[1])


def has_structure(patch: Array, bin: int) -> bool:
    """Whether some of a (y, x) patch shows more than noise."""
    return len(_structured_blocks(patch, bin)) > 3


def measure_tissue(patches: Sequence[Array], bin: int) -> Tissue | None:
    """Return the rule for (y, x) patches, in which NaN is left out, or None if none has tissue."""
    blocks = np.concatenate([_structured_blocks(patch, bin) for patch in patches])
    pixels = sum(np.count_nonzero(np.isfinite(patch)) for patch in patches)
    if len(blocks) < max(8, _BY_CHANCE * pixels / (_BLOCK * bin) ** 2):
        return None
    slopes, lows, highs = blocks[blocks[:, 0] > _FAINT * np.quantile(blocks[:, 0], 0.9)].T
    # Quantiles, since a few blocks lie across the rim of a grid bar or of the resin.
    low, high = np.quantile(lows, 0.1), np.quantile(highs, 0.9)
    margin = _LEVEL_MARGIN * (high - low)
    return Tissue(
        bin, _QUIET * float(np.median(slopes)), (float(low - margin), float(high + margin))
    )


def _structured_blocks(patch: Array, bin: int) -> Array:
    """Return the median slope, the lowest and the highest level of blocks that are not noise."""
    level, slope = (_blocks(values, _BLOCK) for values in _level_and_slope(binned(patch, bin)))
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


def binned(planes: Array, bin: int) -> Array:
    """Return the float32 means of the bins of (..., y, x) planes."""
    means = _bin_means(as_compiled(planes.reshape(-1, *planes.shape[-2:])), bin)
    return means.reshape(planes.shape[:-2] + means.shape[1:])


def _level_and_slope(bins: Array) -> tuple[Array, Array]:
    orders = ((0, 0, 0), (0, 1, 0), (0, 0, 1))
    block = bins.reshape(-1, *bins.shape[-2:])
    level, dy, dx = gaussian_derivatives(block, (0, 1.0, 1.0), orders).reshape(3, *bins.shape)
    with np.errstate(over="ignore", invalid="ignore"):
        return level, (np.abs(dy) + np.abs(dx)) * np.float32(np.pi / 4)


def _windows(allowed: Array, radius: int) -> Array:
    """Return the windows that are allowed throughout, widened by what smoothing took off them."""
    windows, reach = np.zeros(allowed.shape, bool), radius + _BLUR - 1
    # Any window holds one of these blocks, even one that the border cuts. Most slices have none.
    if (slices := _with_full_block(allowed, (radius + 1) // 2)).any():
        centres = erode(allowed[slices], (0, radius, radius))
        windows[slices] = dilate(centres, (0, reach, reach)) > 0
    return windows


@jit()
def _with_full_block(allowed: Array, side: int) -> Array:
    depth, height, width = allowed.shape
    found = np.zeros(depth, np.bool_)
    for z in range(depth):
        for top in range(0, max(height - side, 0) + 1, side):
            for left in range(0, max(width - side, 0) + 1, side):
                is_full, y = not found[z], top
                while is_full and y < min(top + side, height):
                    for x in range(left, min(left + side, width)):
                        is_full &= allowed[z, y, x]
                    y += 1
                found[z] |= is_full
    return found


@jit()
def _bin_means(block: Array, bin: int) -> Array:
    depth, height, width = block.shape
    out = np.empty((depth, (height + bin - 1) // bin, (width + bin - 1) // bin), np.float32)
    line = np.empty(width, np.float32)
    for z, y in np.ndindex(out.shape[:2]):
        line[:] = 0
        rows = min(bin, height - y * bin)
        for row in range(y * bin, y * bin + rows):
            values = block[z, row]
            for x in range(width):
                line[x] += np.float32(values[x])
        means, filled = out[z, y], width // bin
        means[:] = 0
        for column in range(bin):  # many short sums side by side, since each waits for itself
            for x in range(filled + (column < width % bin)):
                means[x] += line[np.uint64(x * bin + column)]
        for x in range(filled):
            means[x] /= np.float32(rows * bin)
        if width % bin:
            means[filled] /= np.float32(rows * (width % bin))
    return out
