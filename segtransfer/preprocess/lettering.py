"""Paint out the captions and scale bars that are drawn on the tissue, in black or in white.

Tissue reaches those greys too where the detector saturates, but by degrees and with a ragged rim.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from segtransfer._grid import bounding_box, grow
from segtransfer._jit import jit
from segtransfer._types import Array
from segtransfer.filters.gaussian import gaussian_radius
from segtransfer.filters.morphology import dilate
from segtransfer.filters.resample import as_compiled
from segtransfer.preprocess.blank import fill_blanks

_SAME = 0.04  # of the range, by which JPEG's errors take ink from its end
_RUN = 6  # pixels of a straight edge, which even a small or a round letter has
_SHARP = 0.25  # of the range, by which the tissue two pixels off that edge differs from the ink
_LETTER = 16  # pixels around that edge, in which the ink is judged and painted out
_STRAIGHT = 0.1  # of the ink's rim there starts such an edge
_ABRUPT = 0.92  # of the way from the ink to the tissue is gone two pixels off that rim
_OFF = 4  # pixels off the rim, where the tissue is itself
_FOREIGN = 0.25  # of a colour's pixels pass for lettering, if the tissue has none of that colour
_FILL_SIGMAS = (2.5, 2.5)  # pixels; they span any stroke that is too thin to be blank
_FILL_REACH = sum(map(gaussian_radius, _FILL_SIGMAS))
LETTERING_REACH = 2 * _LETTER + _RUN + _FILL_REACH + 1


class Ink(NamedTuple):
    """The ends of an image's range of grey values, and which of them are ink in any shape."""

    black: float
    white: float
    is_foreign: tuple[bool, ...] = (False, False)

    def as_seen_in(self, patches: Sequence[Array]) -> "Ink | None":
        """Tell from (y, x) patches which colours are foreign, or return None for no lettering."""
        counts = np.zeros((2, 2))
        for patch in patches:
            for count, pair in zip(counts, self._marks(patch, np.isnan(patch)), strict=True):
                count += np.array([np.count_nonzero(0 if one is None else one) for one in pair])
        coloured, letters = counts.T
        is_foreign = tuple((letters > _FOREIGN * coloured).tolist())
        return self._replace(is_foreign=is_foreign) if letters.any() else None

    def painted_out(self, block: Array, blank: Array) -> Array:
        """Continue the tissue across any lettering, so that an object beneath it stays whole."""
        painted, middle = block, np.float32((self.black + self.white) / 2)
        for z in range(len(block)):
            found = [marks for _, marks in self._marks(block[z], blank[z]) if marks is not None]
            if found and (box := bounding_box(letters := np.any(found, axis=0)[None])):
                painted = block.astype(np.float32) if painted is block else painted
                box = grow(box, (0, _FILL_REACH + 1, _FILL_REACH + 1), letters.shape)
                part, shown = painted[z : z + 1][box], ~blank[z : z + 1][box]
                # Smoothed letters fade out over one more pixel.
                letters = (dilate(letters[box], (0, 1, 1)) > 0) & shown
                filled = fill_blanks(part - middle, shown & ~letters, _FILL_SIGMAS) + middle
                np.copyto(part, filled, where=letters)
        return painted

    def _marks(self, plane: Array, blank: Array) -> Iterator[tuple[Array, Array | None]]:
        """Yield for black and for white the pixels of that colour, and any that are lettering."""
        span, plane = self.white - self.black, as_compiled(plane)
        # Comparing in the plane's own type is many times as fast.
        near = np.array([self.black + _SAME * span, self.white - _SAME * span]).astype(plane.dtype)
        has_blanks = blank.any()
        for is_ink, is_foreign in zip(
            (plane <= near[0], plane > near[1]), self.is_foreign, strict=True
        ):
            if has_blanks:
                is_ink[blank] = False
            letters = is_ink if is_foreign else None
            if not is_foreign:
                edges = _straight_edges(plane, is_ink, blank, np.flatnonzero(is_ink), _SHARP * span)
                rim, straight, near, far = _rims_around(plane, is_ink, blank, edges).T
                is_drawn = (straight > np.maximum(_STRAIGHT * rim, _RUN)) & (near > _ABRUPT * far)
                if (edges := edges[is_drawn]).size:
                    around = np.zeros((1, *plane.shape), bool)
                    around.flat[edges] = True
                    letters = is_ink & (dilate(around, (0, _LETTER, _LETTER))[0] > 0)
            yield is_ink, letters


@jit()
def _straight_edges(
    plane: Array, is_ink: Array, blank: Array, places: Array, sharp: float
) -> Array:
    """Return those of some flat places at which a sharp edge of ink starts, along y or x."""
    height, width = plane.shape
    values, ink, hidden = plane.ravel(), is_ink.ravel(), blank.ravel()
    found = np.zeros(len(places), np.bool_)
    for number, at in enumerate(places):
        if not 2 * width <= at < (height - _RUN) * width:
            continue
        may_run = ink[at + _RUN - 1] | ink[at + (_RUN - 1) * width]
        if may_run and 2 <= at % width < width - _RUN:
            for along, off in ((1, width), (1, -width), (width, 1), (width, -1)):
                for here in range(at + (_RUN - 1) * along, at - 1, -along):
                    if not ink[here] or ink[here + off] or hidden[here + 2 * off]:
                        break
                    if abs(np.float32(values[here + 2 * off]) - values[here]) < sharp:
                        break
                else:
                    found[number] = True
    return places[found]


@jit()
def _rims_around(plane: Array, is_ink: Array, blank: Array, edges: Array) -> Array:
    """Measure the ink's rim around each of some flat places.

    The columns are its length, its straight part, and its summed steps at 2 and ``_OFF`` pixels.
    """
    height, width = plane.shape
    values, ink, hidden = plane.ravel(), is_ink.ravel(), blank.ravel()
    found, is_edge = np.zeros((len(edges), 4)), np.zeros(len(values), np.bool_)
    for at in edges:
        is_edge[at] = True
    for number, at in enumerate(edges):
        (y, x), rim, straight, near, far = divmod(at, width), 0, 0, 0.0, 0.0
        for row in range(max(y - _LETTER, _OFF), min(y + _LETTER + 1, height - _OFF)):
            first = row * width + max(x - _LETTER, _OFF)
            end = row * width + min(x + _LETTER + 1, width - _OFF)
            for here in range(first, end):
                if ink[here]:
                    straight += is_edge[here]
                    for off in (1, -1, width, -width):
                        close, beyond = here + 2 * off, here + _OFF * off
                        is_rim = not (ink[here + off] or ink[close] or ink[beyond])
                        if is_rim and not (hidden[close] or hidden[beyond]):
                            rim += 1
                            near += abs(np.float32(values[close]) - values[here])
                            far += abs(np.float32(values[beyond]) - values[here])
        found[number] = float(rim), float(straight), near, far
    return found
