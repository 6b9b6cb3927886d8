"""Reading stays bounded, and no piece is decoded once per tile."""

import mmap
import os
import threading
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from segtransfer import open_image
from segtransfer._cache import BoundedCache
from segtransfer._grid import TileGrid, whole
from segtransfer.io import limits
from segtransfer.io.images import pieces as cache
from segtransfer.io.images import raw

VOLUME = np.random.default_rng(0).integers(0, 256, (8, 64, 64), np.uint8)


class Slices(cache.PiecewiseArray):
    def __init__(self):
        super().__init__("slices", VOLUME.shape, VOLUME.dtype, (1, 64, 64))
        self.decoded = Counter()

    def decode(self, piece):
        self.decoded[piece[0].start] += 1
        return VOLUME[piece].copy()


@pytest.mark.parametrize(
    ("memory", "disk", "most"), [(10**6, 10**6, 1), (10_000, 10**6, 2), (99, 10**6, 1), (99, 0, 16)]
)
def test_slices_larger_than_the_cache_go_to_disk(monkeypatch, memory, disk, most):
    monkeypatch.setattr(cache, "_cache", cache.PieceCache())
    monkeypatch.setattr(cache, "CACHE", kept := BoundedCache(memory))
    monkeypatch.setattr(limits, "SPILL_BYTES", disk)
    array = Slices()
    for tile in TileGrid(VOLUME.shape, (8, 16, 16)):
        assert_array_equal(array[tile], VOLUME[tile])
        assert kept.size <= memory
    assert max(array.decoded.values()) == most


def test_raw_reads_are_split_into_small_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(raw, "_WINDOW_BYTES", 40)
    np.save(tmp_path / "a.npy", VOLUME)
    region = np.s_[1:6, 3:20, 2:61]
    assert_array_equal(open_image(tmp_path / "a.npy").read(region)[0], VOLUME[region])


def test_appending_is_safe_where_mapping_moves_the_files_position(monkeypatch):
    """Windows moves it. Here a reader maps the file between an append's seek and its write."""
    scratch, mapped, contiguous = raw.ScratchFile(), mmap.mmap, np.ascontiguousarray
    layout = (VOLUME.shape, VOLUME.dtype, whole(VOLUME.shape))
    first = scratch.append(VOLUME)
    reader = threading.Thread(target=scratch.read, args=(first, *layout))

    def moving_map(descriptor, *arguments, **options):
        os.lseek(descriptor, 0, os.SEEK_SET)
        return mapped(descriptor, *arguments, **options)

    def interrupted(values):
        reader.start()
        reader.join(0.2)
        return contiguous(values)

    with monkeypatch.context() as patch:
        patch.setattr(mmap, "mmap", moving_map)
        patch.setattr(np, "ascontiguousarray", interrupted)
        second = scratch.append(~VOLUME)
        reader.join()
    assert_array_equal(scratch.read(first, *layout), VOLUME)
    assert_array_equal(scratch.read(second, *layout), ~VOLUME)
