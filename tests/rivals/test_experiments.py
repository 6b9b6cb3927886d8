"""The papers' experiments run from their command lines, on small generated data."""

import csv
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from matplotlib.figure import Figure
from PIL import Image
from scipy.ndimage import gaussian_filter

SCRIPTS = Path(__file__).parents[2] / "pipelines" / "papers"


@pytest.fixture
def experiment(tmp_path, monkeypatch):
    """Run a script in this process and return the rows of its table with its figure's panels."""
    monkeypatch.syspath_prepend(SCRIPTS)
    monkeypatch.setattr("comparison.REFERENCE_SAMPLES", 200)
    figures, save_figure = {}, Figure.savefig

    def keep_figure(figure, path, **options):
        save_figure(figure, path, **options)
        figures[Path(path)] = figure

    monkeypatch.setattr(Figure, "savefig", keep_figure)

    def run(name, *arguments):
        out = tmp_path / name
        monkeypatch.setattr(sys, "argv", [name, "-o", str(out), *map(str, arguments)])
        runpy.run_path(str(SCRIPTS / f"{name}.py"), run_name="__main__")
        (table,) = out.glob("*.csv")
        rows = list(csv.DictReader(table.read_text().splitlines()))
        return rows, figures[table.with_suffix(".png")].axes

    return run


def check_curves(rows, panels):
    """The area under each precision-recall curve is the average precision of its row."""
    curves = [curve for panel in panels for curve in panel.containers]
    assert [curve.get_label() for curve in curves] == [row["method"] for row in rows]
    areas = [curve.lines[0].get_ydata().mean() for curve in curves]
    assert areas == pytest.approx([float(row["average_precision"]) for row in rows], abs=0.02)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)


def smooth_noise(shape, sigma, rng):
    field = gaussian_filter(rng.normal(size=shape), sigma)
    return field / field.std()


def test_fig2_is_seeded(experiment):
    first, panels = experiment("fig2_synthetic", "--runs", 2)
    assert first == experiment("fig2_synthetic", "--runs", 2)[0]
    assert [len(panel.collections[0].get_offsets()) for panel in panels] == [30, 10, 30, 10]
    boundaries = [curve for panel in panels for curve in panel.collections[1:]]
    assert [len(curve.get_paths()[0]) > 10 for curve in boundaries] == [True] * 8
    assert max(float(row["error_at_1.5"]) for row in first) < 0.3


def test_fig3_compares_all_methods(experiment, tmp_path):
    rng = np.random.default_rng(0)
    for folder in ("vnc", "cdeep3m/train", "epfl/train", "epfl/test"):
        mask = smooth_noise((10, 200, 200), 10, rng) > 1
        (tmp_path / "em" / folder).mkdir(parents=True)
        for name, stack in {"image": rng.normal(150 - 60 * mask, 10), "labels": mask}.items():
            path = tmp_path / "em" / folder / f"{name}.tif"
            tifffile.imwrite(path, stack.astype(np.uint8), metadata={"axes": "ZYX"})
    rows, panels = experiment("fig3_mitochondria", "--data", tmp_path, "--runs", 1)
    assert len(rows) == 2 * 3 * 8
    assert float(rows[-8]["average_precision"]) > 0.8
    check_curves(rows, panels)


def test_figs_4_and_5_read_drive_as_its_owners_lay_it_out(experiment, tmp_path):
    rng, drive = np.random.default_rng(0), tmp_path / "DRIVE"
    view = np.hypot(*np.mgrid[-48:48, -48:48]) < 45
    for number, split in [(21, "training"), (22, "training"), (1, "test")]:
        neurites, vessels = (abs(smooth_noise(view.shape, 7, rng)) < 0.12 for _ in range(2))
        folder = tmp_path / "ridges" / "deepneurite"
        save(folder / "images" / f"{number}.png", rng.normal(50 + 100 * neurites, 8))
        save(folder / "labels" / f"{number}.png", 255 * neurites)
        photograph = (rng.normal(140 - 40 * vessels, 8) * view)[..., None] * [1.4, 1, 0.4]
        save(drive / split / "images" / f"{number:02}_{split}.tif", photograph)
        save(drive / split / "1st_manual" / f"{number:02}_manual1.gif", 255 * (vessels & view))
        save(drive / split / "mask" / f"{number:02}_{split}_mask.gif", 255 * view)
    folders = "--data", tmp_path, "--drive", drive
    rows, panels = experiment("fig4_ridges", *folders, "--runs", 1)
    assert float(rows[0]["average_precision"]) > 0.8
    check_curves(rows, panels)
    for row, panel in zip(*experiment("fig5_overlays", *folders), strict=True):
        colours = np.asarray(panel.images[0].get_array(), int)
        found, missed = (np.sum(colours[..., n] > colours[..., 1]) for n in (0, 2))
        assert found / (found + missed) == pytest.approx(float(row["recall"]), abs=1e-3)
        assert float(row["false_positive_rate"]) == pytest.approx(0.02, abs=1e-3)


def test_categories_take_any_table(experiment, tmp_path):
    label = np.arange(90) % 3
    X = np.random.default_rng(0).normal(size=(90, 2)) + 4 * (label > 0)[:, None]
    np.savetxt(tmp_path / "t.csv", np.c_[X, label], delimiter=",", header="a,b,label", comments="")
    table = "--table", tmp_path / "t.csv"
    rows, (panel,) = experiment("categories", *table, "--categories", 1, 2, "--runs", 1)
    assert min(float(row["positives_6"]) for row in rows) > 0.9
    drawn = {line.get_label(): line.get_ydata()[-1] for line in panel.lines}
    listed = {row["method"]: float(row["positives_6"]) for row in rows[:4]}
    assert drawn == pytest.approx(listed, abs=1e-3)
    with pytest.raises(SystemExit, match="2"):
        experiment("categories", *table, "--categories", 1, 7)


def test_cytometry_reads_its_manifest(experiment, tmp_path):
    group, label = np.arange(360) // 120, np.arange(360) % 5
    X = np.random.default_rng(0).normal(size=(360, 2)) + 8 * label[:, None]
    cells, header = np.c_[group, label, X], "group,label,a,b"
    np.savetxt(tmp_path / "flowcap_gvhd.csv.gz", cells, delimiter=",", header=header, comments="")
    manifest = SCRIPTS.parents[1] / "data_manifests" / "flowcap_gvhd.toml"
    rows, (panel,) = experiment("cytometry", "--data", tmp_path, "--manifests", manifest)
    assert [row["samples"] for row in rows] == ["3"] * 5
    assert float(rows[-1]["error_percent"]) < 5
    errors = [float(row["error_percent"]) for row in rows]
    assert panel.lines[-1].get_ydata() == pytest.approx(errors, abs=0.01)
