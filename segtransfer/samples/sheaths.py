"""Find in dense labels which class is the sheath of another, as myelin is of axons."""

import math
from collections.abc import Sequence

import numpy as np

from segtransfer.filters.gaussian import gaussian
from segtransfer.filters.lumens import find_lumens
from segtransfer.filters.resample import shrunk
from segtransfer.preprocess.calibration import Sheaths
from segtransfer.samples.calibrated import Frame
from segtransfer.samples.dense import Annotated, labels_at

_PATCHES = 16  # of all frames together
_SIDE = 256  # grid points
_LEAST_AREA = 50  # grid points; the slopes of a smaller pocket tell nothing
_FEWEST_LUMENS = 5
_USUAL = 0.7  # of a sheath's lumens hold one class; the others are gaps that look like lumens


def sheaths_in(
    frames: Sequence[Frame], annotations: Sequence[Annotated], known: Sheaths
) -> Sheaths:
    """Return the pairs of a wall's class and its lumen's. Too few lumens leave ``known`` as is."""
    count = 1 + max(int(one.numbers.max()) for one in annotations)
    if count < 3:
        return known
    votes = np.zeros((count, count), int)
    for frame in frames:
        annotated, resampled = annotations[frame.image], frame.resampled
        for region in annotated.patches(resampled, _SIDE, math.ceil(_PATCHES / len(frames)), 0):
            labels = labels_at(frame, annotated, region)[0][0]
            pixels = gaussian(resampled.channel_pixels(region).values, (0, 1.0, 1.0))
            grey = shrunk(pixels, resampled.pool)[0]
            for wall in range(1, count):
                lumens = find_lumens(labels == wall, grey, _LEAST_AREA)
                for number in np.unique(lumens[lumens > 0]):
                    if (held := np.bincount(labels[lumens == number]).argmax()) < count:
                        votes[wall, held] += 1
    pairs = dict(known)
    for wall in np.flatnonzero(votes.sum(axis=1) >= _FEWEST_LUMENS).tolist():
        pairs.pop(wall, None)
        label = int(votes[wall].argmax())
        if label and votes[wall, label] >= _USUAL * votes[wall].sum():
            pairs[wall] = label
    return tuple(sorted(pairs.items()))
