import threading
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from segtransfer._grid import TileGrid, grow, intersect, relative, shape_of
from segtransfer.tiles.lazy import lazy_layer
from segtransfer.tiles.machine import core_limits, memory_limits
from segtransfer.tiles.source import Layer
from segtransfer.tiles.workers import map_bounded


def test_tiles_cover_each_voxel_once():
    grid, visits = TileGrid((5, 7, 9), (2, 7, 4)), np.zeros((5, 7, 9))
    for index, tile in enumerate(grid):
        visits[tile] += 1
        assert grid[index] == tile
    assert len(grid) == 9
    assert (visits == 1).all()
    with pytest.raises(IndexError):
        grid[9]


def test_a_huge_grid_is_not_listed():
    assert TileGrid((10**6,) * 3, (10,) * 3)[10**15 - 1] == (slice(10**6 - 10, 10**6),) * 3


def test_overlapping_finds_the_tiles_that_share_a_voxel():
    grid, region = TileGrid((5, 7, 9), (2, 3, 4)), np.s_[2:4, 2:4, 7:30]
    expected = [tile for tile in grid if all(shape_of(intersect(tile, region)))]
    assert list(grid.overlapping(region)) == expected
    assert not list(grid.overlapping(np.s_[1:1, 0:7, 0:9]))


def test_a_grown_region_stops_at_the_edge_and_can_be_cut_back():
    volume, region = np.arange(315).reshape(5, 7, 9), np.s_[0:2, 3:5, 6:9]
    outer = grow(region, (1, 1, 2), volume.shape)
    assert outer == np.s_[0:3, 2:6, 4:9]
    assert np.array_equal(volume[outer][relative(region, outer)], volume[region])


def test_map_bounded_keeps_order_and_reads_only_a_little_ahead():
    taken = []
    items = (taken.append(n) or n for n in range(100))
    for expected, result in enumerate(map_bounded(abs, items, 3)):
        assert result == expected
        assert len(taken) <= expected + 6


def test_map_bounded_passes_on_a_failure_and_leaves_no_threads():
    before = threading.active_count()
    with pytest.raises(ZeroDivisionError):
        list(map_bounded(lambda n: 1 / n, range(-5, 50), 2))
    assert threading.active_count() == before


def test_map_bounded_holds_blas_to_one_thread_and_restores_it():
    def blas_threads(_=None):
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2):
        before = blas_threads()
        assert all(threads <= {1} for threads in map_bounded(blas_threads, range(4), 2))
        assert blas_threads() == before


class Copier:
    """Gives back parts of a (t, c, z, y, x) array."""

    def __init__(self, values, axes, tile_shape=(2, 3, 4)):
        self.values, self.tile_shape, self.identity = values, tile_shape, axes
        self.image = SimpleNamespace(
            identity="copied", axes=axes, frames=len(values), spatial_shape=values.shape[2:]
        )
        self.layers = {"mask": Layer(values.dtype), "scores": Layer(values.dtype, 2)}

    def content(self, frame, region):
        return region

    def compute(self, frame, region):
        return {"mask": self.values[frame, 0][region], "scores": self.values[frame, :, *region]}


@pytest.mark.parametrize(
    ("axes", "name", "result"),
    [
        ("yxc", "mask", "yx"),
        ("yxc", "scores", "yxc"),
        ("xyzt", "mask", "xyzt"),
        ("tyx", "scores", "tcyx"),
    ],
)
def test_lazy_layers_have_the_axes_of_the_image(axes, name, result):
    shape = (2 if "t" in axes else 1, 2, 5 if "z" in axes else 1, 7, 9)
    values = np.random.default_rng(0).random(shape)
    expected = np.einsum(f"tczyx->{result}", values if name == "scores" else values[:, :1])
    assert np.array_equal(lazy_layer(Copier(values, axes), name).compute(), expected)


def test_a_lazy_layer_has_one_task_per_tile_and_one_for_the_source():
    source = Copier(np.broadcast_to(np.uint8(7), (1, 2, 5000, 5000, 5000)), "zyx", (50, 50, 50))
    lazy = lazy_layer(source, "mask")
    assert sorted(map(len, lazy.dask.layers.values())) == [1, 10**6]
    assert lazy[75, 75, 75].compute() == 7


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/slurm/job/step", "slurm/job/memory.max"),
        ("4:memory:/a", "memory/memory.limit_in_bytes"),
    ],
)
def test_the_memory_limit_of_an_enclosing_group_is_found(line, file, tmp_path):
    groups = tmp_path / "sys/fs/cgroup"
    texts = {
        tmp_path / "proc/self/cgroup": f"5:cpu:/other\n{line}\n",
        groups / "slurm/job/step/memory.max": "max\n",
        groups / "other/memory.max": "1\n",
        groups / file: "4000000000\n",
    }
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert list(memory_limits(tmp_path)) == [4 * 10**9]
    assert list(memory_limits(groups)) == []


def test_a_containers_share_of_the_processor_is_found(tmp_path):
    texts = {
        "proc/self/cgroup": "3:cpu,cpuacct:/a\n0::/job/step\n",
        "sys/fs/cgroup/cpu,cpuacct/a/cpu.cfs_quota_us": "-1\n",
        "sys/fs/cgroup/cpu,cpuacct/a/cpu.cfs_period_us": "100000\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "400000\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        "sys/fs/cgroup/job/step/cpu.max": "max 100000\n",
        "sys/fs/cgroup/job/cpu.max": "150000 100000\n",
    }
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(core_limits(tmp_path)) == [4, 2]
