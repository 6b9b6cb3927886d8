"""Compare neighbouring slices: how far apart they are, and whether they are aligned."""

import itertools
from collections.abc import Iterator

import numpy as np

from segtransfer._grid import spread_patches
from segtransfer._types import Array
from segtransfer.preprocess.blank import blank_voxels
from segtransfer.preprocess.info_bar import in_rows
from segtransfer.preprocess.sampling import Sample, Sampler

_PAIRS = 8  # of slices, which stand for the stack
_MOST_SHIFT = 48  # pixels
_CLEAR_FIT = 1.15  # times the likeness with no shift; a smaller gain is chance


def slice_pairs(sampler: Sampler, sample: Sample, limits: tuple[float, float]) -> Iterator[Array]:
    """Yield (2, y, x) patches of two neighbouring slices, NaN where there is no tissue."""
    depth, height, width = sampler.image.spatial_shape
    if depth == 1:
        return
    places = [place for place in sample.places if place[0].stop < depth]
    spread = spread_patches((depth - 1, height, width), 384, _PAIRS, seed=0)
    for z, y, x in itertools.islice(places or spread, _PAIRS):
        block = sampler.read((slice(z.start, z.stop + 1), y, x))
        pair = np.clip(block.astype(float), *limits)
        if any(blank_voxels(plane[None]).all() for plane in pair):
            continue
        if sample.tissue and (empty := sample.tissue.plain(block)) is not None:
            pair[:, empty.any(axis=0)] = np.nan
        if sample.rows:
            pair[:, ~in_rows(sample.rows, y)] = np.nan
        yield pair


def measure_aspect(pairs: list[Array], width: int) -> float:
    """Find the shift within a slice that changes it as much as going to the next slice does."""
    shifts = [shift for shift in (1, 2, 3, 4, 6, 8, 12, 16) if shift < width]
    changes = np.zeros(1 + len(shifts))
    for here, beside in pairs:
        others = [(here, beside), *((here[:, shift:], here[:, :-shift]) for shift in shifts)]
        changes += [np.nansum(np.abs(a - b)) / max(a.size, 1) for a, b in others]
    if not shifts or not changes.any():
        return 1.0
    return round(float(np.interp(changes[0], np.maximum.accumulate(changes[1:]), shifts)), 1)


def measure_jump(pairs: list[Array]) -> float:
    """Return the typical shift between slices in pixels, counting only shifts that clearly fit."""
    jumps = []
    for pair in (pair[:, :256, :256] for pair in pairs):
        if min(pair.shape[1:]) < 64 or np.isfinite(pair).mean() < 0.5:
            continue
        first, second = np.fft.rfft2(np.nan_to_num(pair - np.nanmean(pair)))
        likeness = np.fft.irfft2(first * second.conj(), pair.shape[1:])
        y, x = np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in likeness.shape), indexing="ij")
        distance = np.hypot(y, x)
        best = np.argmax(np.where(distance <= _MOST_SHIFT, likeness, -np.inf))
        jumps.append(distance.flat[best] * (likeness.flat[best] > _CLEAR_FIT * likeness[0, 0]))
    return float(np.median(jumps)) if len(jumps) > 1 else 0.0
