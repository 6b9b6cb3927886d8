"""Phantoms of known size, and tiles so small that every object crosses some."""

import numpy as np
import pytest

from segtransfer._grid import TileGrid


class Space:
    """The centres of voxels in micrometres, with 0 in the middle."""

    def __init__(self, size, steps):
        self.steps, self.spacing = np.array(steps), ",".join(map(str, steps)) + "um"
        axes = [np.arange(-n / 2 + 0.13, n / 2, step) for n, step in zip(size, steps, strict=True)]
        self.points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).astype(np.float32)

    def ball(self, centre, radius):
        return np.linalg.norm(self.points - centre, axis=-1) < radius

    def tube(self, path, radius):
        inside = np.zeros(self.points.shape[:-1], bool)
        for start, along in zip(path, np.diff(path, axis=0), strict=False):
            offsets = self.points - np.float32(start)
            nearest = np.clip(offsets @ along / (along @ along), 0, 1)[..., None] * along
            inside |= np.linalg.norm(offsets - nearest, axis=-1) < radius
        return inside


@pytest.fixture
def space():
    return Space


@pytest.fixture
def small_tiles(monkeypatch):
    def use():
        def grid(shape):
            return TileGrid(shape, (32, 32, 64) if shape[0] > 1 else (1, 64, 96))

        monkeypatch.setattr("segtransfer.tiles.sweep.sweep_grid", grid)

    return use


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
