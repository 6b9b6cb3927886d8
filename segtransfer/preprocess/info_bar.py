"""Find the bar of text that a microscope puts above or below its picture."""

from collections.abc import Callable

import numpy as np

from segtransfer._types import Array, Shape

_LARGEST_PLANE = 2**26  # pixels; a larger one is a montage, which has no bar
_TALLEST = 0.3  # of the picture
_SAME = 0.02  # of the range; enough for JPEG's errors in a plain area
_PLAIN_EDGE = 0.4  # of the outermost pixels equal their neighbour, if there is a bar
_DRAWN = 0.35  # the least share of drawn pixels in any stretch of a bar's row
_PLAIN_ROWS = 0.6  # the least share of a bar's rows that are plain; the others are dense with text
_LOWEST = 6  # rows, in which text could be read
_INK = 0.25  # of the range, by which text differs from its row
_LEAST_INK = 20  # pixels; padding has none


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
        is_plain = np.mean(sample[:, 1:] == sample[:, :-1]) > _PLAIN_EDGE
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
    in_bar = is_plain & (drawn_share.mean(axis=2).min(axis=1) > _DRAWN)
    mostly = np.cumsum(in_bar) > _PLAIN_ROWS * np.arange(1, len(band) + 1)
    height = int(np.flatnonzero(in_bar & mostly).max(initial=-1)) + 1
    if not _LOWEST <= height <= len(band) - 4:  # a drawing is plain throughout
        return 0
    # Padding has no text, and may be of another height in the next slice.
    is_ink = np.abs(band - medians)[:height][in_bar[:height]] > _INK * np.ptp(band)
    return height if np.count_nonzero(is_ink) >= _LEAST_INK else 0


def in_rows(rows: tuple[int, int], part: slice) -> Array:
    """Return which rows of a part lie in the picture."""
    y = np.arange(part.start, part.stop)
    return (y >= rows[0]) & (y < rows[1])
