"""The measures of single objects, on phantoms and beside scikit-image."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage.measure import regionprops

from segtransfer import measure
from segtransfer.measuring import crops

STEPS = [(1, 1, 1), (3, 1, 1), (4, 0.8, 0.8)]


def only_row(mask, **options):
    (row,) = pd.DataFrame(measure(mask, **options).table).to_dict("records")
    return row


@pytest.mark.parametrize("steps", STEPS)
def test_a_ball(space, small_tiles, steps):
    small_tiles()
    grid = space((56, 56, 56), steps)
    row = only_row(grid.ball(0, 22), spacing=grid.spacing)
    assert row["volume_um3"] == pytest.approx(4 / 3 * np.pi * 22**3, rel=0.02)
    assert row["surface_um2"] == pytest.approx(4 * np.pi * 22**2, rel=0.02)
    assert row["sphericity"] == pytest.approx(1, abs=0.02)
    for name in ("feret", "length", "axis_major", "axis_middle", "axis_minor"):
        assert row[f"{name}_um"] == pytest.approx(44, rel=0.05)


@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("seed", range(3))
def test_an_ellipsoid_at_any_angle(space, steps, seed):
    grid = space((90, 90, 90), steps)
    own = grid.points @ Rotation.random(rng=seed).as_matrix()
    row = only_row(np.linalg.norm(own / (40, 22, 13), axis=-1) < 1, spacing=grid.spacing)
    names = ("axis_major", "axis_middle", "axis_minor", "feret", "length")
    assert [row[f"{name}_um"] for name in names] == pytest.approx([80, 44, 26, 80, 80], rel=0.05)
    surface = 4 * np.pi * np.mean(np.array([40 * 22, 40 * 13, 22 * 13]) ** 1.6075) ** (1 / 1.6075)
    expected = np.cbrt(36 * np.pi * (4 / 3 * np.pi * 40 * 22 * 13) ** 2) / surface
    assert row["sphericity"] == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("steps", STEPS[:2])
@pytest.mark.parametrize("seed", range(2))
def test_length_follows_a_bend_and_passes_a_side_branch(space, steps, seed):
    grid, turn = space((96, 96, 96), steps), Rotation.random(rng=seed).as_matrix()
    angles = np.linspace(0, np.pi, 13)
    arc = 35 * np.column_stack([0 * angles, np.sin(angles), np.cos(angles)])
    mask = grid.tube(arc @ turn, 6) | grid.tube(np.array([[0, 35, 0], [0, 15, 0]]) @ turn, 5)
    row = only_row(mask, spacing=grid.spacing)
    assert row["length_um"] == pytest.approx(np.pi * 35 + 12, rel=0.05)
    assert row["feret_um"] == pytest.approx(82, rel=0.05)


@pytest.mark.parametrize("degrees", [0, 20, 45, 80])
def test_a_bar_and_a_disc_in_2d(space, degrees):
    grid, angle = space((140, 140), (0.5, 1)), np.radians(degrees)
    own = grid.points @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    bar = only_row((np.abs(own) < (60, 8)).all(axis=-1), spacing=grid.spacing)
    assert bar["length_um"] == pytest.approx(120, rel=0.02)
    assert bar["feret_um"] == pytest.approx(np.hypot(120, 16), rel=0.02)
    disc = only_row(grid.ball(0, 18.2), spacing=grid.spacing)
    assert disc["perimeter_um"] == pytest.approx(2 * np.pi * 18.2, rel=0.02)
    assert disc["circularity"] == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("shape", [(150, 200), (40, 50, 70)])
def test_measures_agree_with_regionprops(small_tiles, shape):
    small_tiles()
    random = np.random.default_rng(0)
    field = ndimage.gaussian_filter(random.normal(size=shape), 4)
    ids, image = 7 * ndimage.label(field > 1.2 * field.std())[0], random.random(shape)
    table = pd.DataFrame(measure(ids, image=image, min_size=60).table).set_index("id")
    regions = [region for region in regionprops(ids, image) if region.area >= 60]
    assert list(table.index) == [region.label for region in regions] and len(regions) > 5
    centres = np.array([region.centroid for region in regions])
    for region in regions:
        row, axes = table.loc[region.label], "zyx"[-len(shape) :]
        assert row["voxels" if len(shape) == 3 else "pixels"] == region.area
        assert [row[f"centroid_{axis}_px"] for axis in axes] == pytest.approx(region.centroid)
        assert (
            tuple(row[f"bbox_{a}_{end}"] for end in ("start", "stop") for a in axes) == region.bbox
        )
        assert row["mean_grey"] == pytest.approx(region.intensity_mean)
        greys = region.image_intensity[region.image]
        assert [row[f"{name}_grey"] for name in ("std", "min", "max")] == pytest.approx(
            [greys.std(), greys.min(), greys.max()]
        )
        assert row["solidity"] == pytest.approx(region.solidity)
        assert row["aspect_ratio"] == pytest.approx(
            region.axis_major_length / region.axis_minor_length
        )
        assert row["axis_major_px"] == pytest.approx(region.axis_major_length)
        assert row["axis_minor_px"] == pytest.approx(region.axis_minor_length, abs=1e-4)
        assert row["feret_px"] == pytest.approx(region.feret_diameter_max, abs=0.5)
        gaps = np.sort(np.linalg.norm(centres - region.centroid, axis=1))
        assert row["nearest_px"] == pytest.approx(gaps[1])


def test_a_huge_object_is_read_coarsely(space, small_tiles, monkeypatch):
    mask = space((70, 100, 150), (1, 1, 1)).tube(np.array([[-20, -35, -60], [20, 35, 60]]), 8)
    exact = only_row(mask)
    small_tiles()
    monkeypatch.setattr(crops, "_MOST_VOXELS", 100_000)
    coarse = only_row(mask)
    assert coarse["surface_px2"] == pytest.approx(exact["surface_px2"])
    for name in ("feret_px", "length_px"):
        assert coarse[name] == pytest.approx(exact[name], rel=0.03) and coarse[name] != exact[name]
