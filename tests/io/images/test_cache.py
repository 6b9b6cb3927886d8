"""Reading stays bounded, and no piece is decoded once per tile."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from segtransfer import open_image
from segtransfer.io import limits
from segtransfer.io.images import pieces as cache
from segtransfer.io.images import raw
from segtransfer.io.images.regions import grid

VOLUME = np.random.default_rng(0).integers(0, 256, (8, 64, 64), np.uint8)


class Slices(cache.PiecewiseArray):
    def __init__(self):
        super().__init__(VOLUME.shape, VOLUME.dtype, (1, 64, 64))
        self.decoded = Counter()

    def decode(self, piece):
        self.decoded[piece[0].start] += 1
        return VOLUME[piece].copy()


@pytest.mark.parametrize(
    ("memory", "disk", "most"), [(10**6, 10**6, 1), (9000, 10**6, 2), (99, 10**6, 1), (99, 0, 16)]
)
def test_slices_larger_than_the_cache_go_to_disk(monkeypatch, memory, disk, most):
    monkeypatch.setattr(cache, "_cache", cache.PieceCache())
    monkeypatch.setattr(limits, "CACHE_BYTES", memory)
    monkeypatch.setattr(limits, "SPILL_BYTES", disk)
    array = Slices()
    for tile in grid(VOLUME.shape, (8, 16, 16)):
        assert_array_equal(array[tile], VOLUME[tile])
        assert cache._cache._bytes <= memory
    assert max(array.decoded.values()) == most


def test_raw_reads_are_split_into_small_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(raw, "_WINDOW_BYTES", 40)
    np.save(tmp_path / "a.npy", VOLUME)
    region = np.s_[1:6, 3:20, 2:61]
    assert_array_equal(open_image(tmp_path / "a.npy").read(region)[0], VOLUME[region])
