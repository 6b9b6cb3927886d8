"""What a network is taught from: blocks of pixels, with labels or with a teacher's answers."""

from dataclasses import dataclass

import numpy as np

from segtransfer._types import Array


@dataclass(eq=False)
class Lesson:
    """A block of the working grid.

    Attributes
    ----------
    pixels
        The network's input, with ``pool`` x ``pool`` pixels to a grid point.
    depth
        The distance between its slices in grid steps, or None in 2D.
    chances : (classes, z, y, x)
        How likely each foreground class is.
    weights : (z, y, x)
        How much each grid point counts; 0 where it is blank or held out.
    is_given : (z, y, x)
        Where the chances come from the user, and so never change.
    clicks : (n, 3)
        Grid points to show often.
    """

    pixels: Array
    depth: float | None
    chances: Array
    weights: Array
    is_given: Array
    clicks: Array

    def teach(self, logits: Array) -> None:
        """Take a teacher's (classes, z, y, x) log-odds wherever the user has not spoken.

        They are doubled, so that the pupil learns the teacher's decision more than its doubt.
        """
        odds = np.exp(np.clip(2 * logits, -30, 30))
        np.copyto(self.chances, odds / (1 + odds.sum(axis=0)), where=~self.is_given)
