"""What ``measure`` reads, sums and writes."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import tifffile
from scipy import ndimage

from segtransfer import Cancelled, InputError, measure, open_image, run_batch
from segtransfer.cli import main

TWO = np.zeros((40, 60), np.uint8)
TWO[5:15, 5:25], TWO[5:15, 25:35], TWO[25:30, 40:50] = 3, 9, 9


def test_values_are_a_mask_or_ids_or_classes():
    assert measure((TWO > 0) * 255).table["pixels"].tolist() == [300, 50]
    ids = measure(TWO.astype(np.int64) * 2**33, instances="i.tif").table
    assert (ids["id"] // 2**33).tolist() == [3, 9] and ids["pixels"].tolist() == [200, 150]
    assert np.array_equal(tifffile.imread("i.tif") // 2**33, TWO)
    named = measure(TWO, classes="mito,er").totals["classes"]
    assert [(name, c["objects"], c["volume"]) for name, c in named.items()] == [
        ("mito", 1, 200),
        ("er", 2, 150),
    ]


def test_cells_cut_a_mask_and_get_totals_of_their_own():
    cells = np.zeros(TWO.shape, np.uint16)
    cells[:20, :20], cells[:20, 20:], cells[35:] = 700, 5, 8
    found = measure(TWO > 0, within=cells)
    assert sorted(zip(found.table["region"], found.table["pixels"], strict=True)) == [
        (5, 150),
        (700, 150),
    ]
    fractions = {name: r["volume_fraction"] for name, r in found.totals["regions"].items()}
    assert fractions == {"5": 150 / 800, "8": 0, "700": 150 / 400}
    assert found.volume_fraction == 300 / 1500 and np.isnan(found.table["nearest_px"]).all()
    kept = measure(TWO, within=cells)  # numbered objects stay whole
    assert kept.table["region"].tolist() == [700, 5] and kept.table["pixels"].tolist() == [200, 100]
    assert kept.totals["regions"]["5"]["volume_fraction"] == 150 / 800


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("second_cell", [np.s_[32:, 30:, 30:], np.s_[:4, 30:], np.s_[:0]])
def test_objects_keep_their_voxels_wherever_a_second_cell_lies(second_cell, split):
    classes, cells = np.zeros((40, 40, 40), np.uint8), np.ones((40, 40, 40), np.uint8)
    classes[2:6, 2:6, 2:6], classes[20:38, 10:14, 10:14] = 2, 1
    cells[second_cell], cells[0, 0, 0] = 2, 0
    table = measure(classes, classes="mito,vesicle", within=cells, split=split).table
    found = sorted(zip(table["class"], table["voxels"], strict=True))
    assert found == [("mito", 288), ("vesicle", 64)]


@pytest.mark.parametrize("count", [2, 3])
def test_cells_may_fill_the_image(count):
    cells = 1 + np.indices(TWO.shape)[1] * count // 60
    assert list(measure(TWO > 0, within=cells).totals["regions"]) == list("123")[:count]


@pytest.mark.parametrize("mask", [TWO > 0, TWO >= 0, np.indices(TWO.shape)[0] < 30])
def test_a_boolean_array_saved_by_tifffile_keeps_its_meaning(mask):
    tifffile.imwrite("m.tif", mask)
    assert measure("m.tif").volume_fraction == mask.mean()


def test_a_one_bit_mask_of_white_objects_is_read_as_it_is_shown(caplog):
    tifffile.imwrite("m.tif", TWO == 0, photometric="miniswhite")
    assert measure("m.tif").objects == 2 and "white as zero" in caplog.text


def test_a_batch_reports_an_image_whose_regions_are_empty(ridge_model, ridge):
    tifffile.imwrite("a.tif", ridge.pixels)
    tifffile.imwrite("none.tif", np.zeros((256, 256), np.uint8))
    (outcome,) = run_batch(ridge_model, "a.tif", "out", within="none.tif")
    assert outcome.status == "done" and Path("out/report.html").exists()


def test_the_count_is_unbiased_where_most_objects_touch_the_border():
    places = np.indices((24, 24, 24)) - 11.5
    lattice = np.tile(np.linalg.norm(places, axis=0) < 9, (4, 4, 4))
    counts = []
    for corner in np.random.default_rng(0).integers(24, size=(40, 3)):
        totals = measure(lattice[tuple(slice(at, at + 40) for at in corner)]).totals
        counts.append([totals["objects"] / 40**3, totals["number_per_volume"]])
    plain, unbiased = np.mean(counts, axis=0) * 24**3
    assert plain > 2 and unbiased == pytest.approx(1, rel=0.07)


def test_specks_are_told_from_objects_and_the_advice_removes_them(capsys):
    mask = np.zeros((100, 100), np.uint8)
    mask[10:40, 10:40] = mask[50:70, 50:90] = mask[90, ::10] = 1
    tifffile.imwrite("m.tif", mask)
    assert main(["measure", "m.tif", "--spacing", "0.1um"]) == 0
    advice = re.search(r"12, with 10 specks that a minimum size of (\S+)", capsys.readouterr().out)
    assert main(["measure", "m.tif", "--spacing", "0.1um", "--min-size", advice[1], "--json"]) == 0
    totals = json.loads(capsys.readouterr().out)
    assert (totals["objects"], totals["specks"], totals["volume_fraction"]) == (2, 0, 0.17)


def test_a_movie_and_an_empty_mask():
    movie = open_image(np.stack([TWO > 0, TWO == 3, TWO < 0]), axes="tyx")
    found = measure(movie, within=np.ones(TWO.shape, bool), ridges=True, picture="p.png")
    assert found.table["frame"].tolist() == [0, 0, 1] and found.volume_fraction == 550 / 7200
    outputs = {"table": "t.csv", "swc": "t.swc", "meshes": "m.ply", "picture": "e.png"}
    empty = measure(np.zeros((9, 20, 20), np.uint8), split=True, **outputs)
    assert empty.objects == 0 and pd.read_csv("t.csv").empty
    json.dumps(empty.totals, allow_nan=False)


def test_segment_and_measure_agree_within_cells(em, em_model):
    cells = np.zeros(em.truth.shape, np.uint8)
    cells[:, :70], cells[:, 90:, 30:] = 1, 2
    options = {"within": cells, "split": True, "min_size": "20vx"}
    summary = em_model.segment_to_file(em.open(), "m.tif", table="a.csv", **options)
    assert np.array_equal(tifffile.imread("m.tif"), em.mask(em_model) * (cells > 0))
    found = measure("m.tif", image=em.pixels, table="b.csv", **options)
    assert found.totals == summary.totals and set(found.table["region"]) == {1, 2}
    assert pd.read_csv("a.csv").drop(columns="mean_score").equals(pd.read_csv("b.csv"))
    assert summary.foreground_fraction == pytest.approx(found.volume_fraction, rel=0.01)


def test_meshes_are_closed_face_outwards_and_keep_the_volume(space):
    from napari_builtins.io import napari_get_obj_reader

    grid = space((40, 50, 90), (2, 0.5, 0.5))
    mask = grid.ball((0, 0, -20), 15) | grid.ball((3, 5, 25), 9)
    mask[0, 0, 0] = True
    table = measure(mask, spacing=grid.spacing, meshes="m.obj").table
    measure(mask, spacing=grid.spacing, meshes="m.ply")
    ((layer, _, kind),) = napari_get_obj_reader("m.obj")("m.obj")
    assert kind == "surface" and Path("m.obj").read_text().count("\no object_") == 3
    body = Path("m.ply").read_bytes().partition(b"end_header\n")[2]
    vertices = np.frombuffer(body, "3<f4,3u1", len(layer[0]))["f0"].astype(float)
    faces = np.frombuffer(body, "u1,3<i4", offset=15 * len(vertices))["f1"]
    assert len(faces) == len(layer[1])
    assert np.linalg.det(vertices[faces]).sum() / 6 == pytest.approx(
        table["volume_um3"].sum(), rel=0.03
    )
    edges = {tuple(edge) for edge in faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).tolist()}
    assert edges == {edge[::-1] for edge in edges}
    assert vertices.max(axis=0) == pytest.approx((79, 40, 35), abs=1.5)


def test_pictures_need_no_truth(em):
    measure(em.truth, image=em.open(), picture="p.png", overlay="o.tif")
    overlay = tifffile.imread("o.tif").astype(int)
    assert np.array_equal(np.ptp(overlay, axis=-1) > 0, em.truth > 0)
    colours = np.ptp(np.asarray(PIL.Image.open("p.png"))[..., :3].astype(int), axis=-1) > 40
    assert min(half.mean() for half in np.array_split(colours, 2, axis=1)) > 0.01


def test_a_batch_has_one_table_and_plots(ridge_model, ridge, capsys):
    for folder in ("in", "regions"):
        Path(folder).mkdir()
    for name, rows in (("=a", 256), ("b", 128)):
        tifffile.imwrite(f"in/{name}.tif", ridge.pixels)
        tifffile.imwrite(f"regions/{name}.tif", np.indices((256, 256))[0] < rows)
    ridge_model.save("m.model")
    assert (
        main(["batch", "m.model", "--split", "in", "--within", "regions", "--table", "-o", "out"])
        == 0
    )
    table = pd.read_csv("out/objects.csv")
    assert list(table)[:2] == ["image", "id"] and set(table["image"]) == {"'=a", "b"}
    assert table[table["image"] == "b"]["bbox_y_stop"].max() == 128
    assert len(table) == pd.read_csv("out/summary.csv")["objects"].sum()
    assert "Histogram of" in Path("out/report.html").read_text()
    run_batch(ridge_model, "in", "out", within="regions", table=True)
    assert len(pd.read_csv("out/objects.csv")) < len(table)  # no longer split
    Path("out/objects.csv").write_text("mine")
    run_batch(ridge_model, "in", "out", within="regions", table=True)
    assert Path("out/objects.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table": "old.csv"}, "exists"),
        ({"instances": "m.tif", "overwrite": True}, "input"),
        ({"table": "t.csv", "segments": "t.csv"}, "both"),
        ({"meshes": "m.obj"}, "2D"),
        ({"meshes": "m.stl"}, ".obj or .ply"),
        ({"root": "3,4"}, "swc="),
        ({"root": "3,400", "swc": "t.swc"}, "no voxel"),
        ({"within": np.ones((4, 4))}, "4x4"),
        ({"image": np.ones((4, 4))}, "4x4"),
        ({"min_size": "1um2"}, "no voxel size"),
    ],
)
def test_mistakes_leave_nothing_behind(options, message):
    tifffile.imwrite("m.tif", TWO)
    Path("old.csv").write_text("kept")
    with pytest.raises(InputError, match=message):
        measure("m.tif", **options)
    assert sorted(map(str, Path().iterdir())) == ["m.tif", "old.csv"]


def test_stopping_leaves_nothing_behind():
    def stop(stage, done, total):
        if stage == "Drawing":
            raise Cancelled

    with pytest.raises(Cancelled):
        measure(np.stack([TWO] * 9), table="t.csv", picture="p.png", progress=stop)
    assert not list(Path().iterdir())


def test_a_cluster_gives_the_same(small_tiles):
    from distributed import Client

    small_tiles()
    mask = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(150, 200)), 4) > 0.04
    tifffile.imwrite("m.tif", mask)
    options = {"split": True, "ridges": True, "within": "m.tif", "image": "m.tif"}
    expected = measure("m.tif", **options).totals
    with Client(processes=False, n_workers=1, dashboard_address=None) as client:
        assert measure("m.tif", scheduler=client, **options).totals == expected
