import numpy as np
import pytest

from segtransfer import InputError
from segtransfer._grid import TileGrid
from segtransfer.filters.runs import runs_of
from segtransfer.tiles.source import Layer
from segtransfer.tiles.store import TileStore

VALUES = np.random.default_rng(0).random((2, 5, 7, 9), np.float32)
VALUES[:, 1] = 0


@pytest.fixture
def store(tmp_path):
    grid = TileGrid((5, 7, 9), (2, 4, 4))
    store = TileStore(tmp_path, grid, Layer(np.float32, 2), np.s_[1:5, 2:7, 0:9])
    for tile in grid:
        store.write(3, tile, VALUES[:, *tile], {"z": tile[0].start})
    return store


def test_any_region_of_the_window_reads_back(store):
    assert np.array_equal(store.read(np.s_[0:4, 1:4, 3:9], 3), VALUES[:, 1:5, 3:6, 3:9])
    assert store.verified_notes(3, store.grid[-1]) == {"z": 4}
    assert store.verified_notes(0, store.grid[-1]) is None


@pytest.mark.parametrize("is_sparse", [False, True])
def test_fractions_are_read_along_runs_across_tiles(is_sparse, tmp_path):
    values, grid = VALUES[0] * (VALUES[1] > 0.3), TileGrid((5, 7, 9), (2, 4, 4))
    store = TileStore(tmp_path, grid, Layer(np.float32), np.s_[1:5, 2:7, 0:9])
    for tile in grid:
        store.write(0, tile, values[tile], support=runs_of(values[tile] > 0) if is_sparse else None)
    expected = values[1:5, 3:6, 3:9]
    wanted = np.random.default_rng(1).random(expected.shape) < 0.7
    found = store.read_along(runs_of(wanted), np.s_[0:4, 1:4, 3:9])
    assert np.array_equal(found, expected[wanted])


def test_every_truncation_and_every_changed_byte_is_noticed(store, tmp_path):
    path = tmp_path / "3-4" / "4-8.tile"
    good = path.read_bytes()
    for n in range(len(good)):
        for damaged in (good[:n], good[:n] + bytes([good[n] ^ 1]) + good[n + 1 :], bytes(n)):
            path.write_bytes(damaged)
            assert store.verified_notes(3, store.grid[-1]) is None


def test_a_missing_tile_is_never_read_as_background(store, tmp_path):
    (tmp_path / "3-4" / "4-8.tile").unlink()
    with pytest.raises(InputError, match="removed or damaged"):
        store.read(np.s_[0:4, 0:5, 0:9], 3)


def test_fractions_that_are_mostly_zero_are_kept_as_runs_and_read_back(tmp_path):
    values, grid = VALUES[0] * (VALUES[1] > 0.8), TileGrid((5, 7, 9), (5, 7, 9))
    store = TileStore(tmp_path, grid, Layer(np.float32), grid[0])
    store.write(0, grid[0], values)
    assert b'"sparse"' in (tmp_path / "0-0" / "0-0.tile").read_bytes()
    assert np.array_equal(store.read(np.s_[0:4, 2:6, 3:9]), values[0:4, 2:6, 3:9])
