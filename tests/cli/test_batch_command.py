import csv
import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile

from segtransfer import open_image
from segtransfer.studies import batch


def summary(folder="out"):
    return list(csv.DictReader(Path(folder, "summary.csv").read_text("utf-8").splitlines()))


def statuses():
    return [row["status"] for row in summary()]


def test_shared_names_and_a_corrupt_file(run):
    for folder, image in (("a", "ref.png"), ("b", "new.png")):
        Path(folder).mkdir()
        shutil.copy(image, f"{folder}/x.png")
        run(f"segment lines.model {image} -o {folder}.tif")
    Path("a/bad.tif").write_text("not an image")
    assert "bad.tif" in run("batch lines.model a b -o out", code=1).err
    assert statuses() == ["failed", "done", "done"]
    for folder in "ab":
        written = tifffile.imread(f"out/{folder}_x_mask.tif")
        assert np.array_equal(written, tifffile.imread(f"{folder}.tif"))

    report = Path("out/report.html").read_text("utf-8")
    least_certain = sorted(summary()[1:], key=lambda row: -float(row["mean_uncertainty"]))
    assert re.findall(r'alt="([ab]_x) and', report) == [row["name"] for row in least_certain]
    assert "bad.tif" in report
    assert re.findall(r'src="(.{10})', report) == ["data:image"] * 2


def test_only_what_is_missing_is_done_again(run):
    command = "batch lines.model ref.png new.png -o out"
    run(command)
    first, stamp = summary(), Path("out/ref_mask.tif").stat().st_mtime_ns
    Path("out/new_mask.tif").unlink()
    run(command)
    assert summary() == [first[0] | {"status": "skipped"}, first[1]]
    assert Path("out/ref_mask.tif").stat().st_mtime_ns == stamp

    for options, status in [("", "done"), ("", "skipped"), ("--min-size 50px", "done")]:
        run(f"{command} --table --scores {options}")
        assert statuses() == [status] * 2
    assert float(summary()[0]["length"]) > 0

    assert "--overwrite" in run(f"{command} --adapt", code=1).err  # another model's masks
    run(f"{command} --adapt --overwrite")
    assert statuses() == ["skipped", "done"]  # the model was fitted to the first already


def test_overrides_give_the_mask_that_segment_gives(run):
    run("batch lines.model new.png -o out --scale 1.5 --threshold 0.7")
    run("segment lines.model new.png -o m.tif --scale 1.5 --threshold 0.7")
    assert np.array_equal(tifffile.imread("out/new_mask.tif"), tifffile.imread("m.tif"))


def test_names_stay_text(run):
    shutil.copy("ref.png", "=1+1.png")
    run("train ref.png --labels ref_labels.png --classes <b> --recipe ridges -o a.model")
    run("batch a.model =1+1.png -o out")
    assert summary()[0]["mask"] == "'=1+1_mask.tif"
    report = Path("out/report.html").read_text("utf-8")
    assert "&lt;b&gt;" in report and "<b>" not in report


def test_a_large_stack_of_slices_gets_all_the_cores(run, monkeypatch):
    monkeypatch.setattr(batch, "_SMALL_VOXELS", 1000)
    Path("stacks/cell").mkdir(parents=True)
    for z, plane in enumerate(tifffile.imread("ref.tif")):
        tifffile.imwrite(f"stacks/cell/{z}.tif", plane)
    run("batch em.model stacks --stacks --spacing 10,10,10nm -o out --format ome.zarr")
    run("segment em.model ref.tif -o m.tif")
    assert run("evaluate out/cell_mask.ome.zarr --truth m.tif --json").json["iou"] == 1


def test_a_summary_that_is_not_ours_is_kept(run):
    Path("summary.csv").write_text("my notes")
    run("batch lines.model ref.png -o .", code=2)
    assert Path("summary.csv").read_text() == "my notes"


def pipeline(name, command, monkeypatch):
    script = Path(__file__).parents[2] / "pipelines" / f"batch_{name}.py"
    monkeypatch.setattr(sys, "argv", [script.name, *command.split()])
    return runpy.run_path(str(script))["main"]()


def test_the_em_pipeline_joins_the_tables(run, monkeypatch):
    shutil.copy("ref.tif", "copy.tif")
    assert pipeline("em", "em.model ref.tif copy.tif -o out", monkeypatch) == 0
    objects = list(csv.DictReader(Path("out/mitochondria.csv").read_text("utf-8").splitlines()))
    assert len(objects) == sum(int(row["objects"]) for row in summary())
    assert {row["stack"] for row in objects} == {"ref", "copy"}


def test_the_retina_pipeline_adapts_to_the_clicked_photographs(run, monkeypatch):
    header, *rows = Path("lines.csv").read_text().splitlines()
    Path("named.csv").write_text("\n".join([f"image,{header}", *(f"new.png,{r}" for r in rows)]))
    assert pipeline("retina", "ref.png new.png --clicks named.csv -o out", monkeypatch) == 0
    run("adapt retina new.png --clicks lines.csv -o a.model")
    run("segment a.model new.png -o m.png")
    assert run("evaluate out/new_mask.png --truth m.png --json").json["iou"] == 1


@pytest.mark.parametrize("edited", ["new_objects.csv", "new_instances.tif", "new_mask.tif"])
def test_an_edited_result_is_replaced_only_when_asked(run, edited):
    command, path = "batch lines.model new.png -o out --table --instances", Path("out", edited)
    run(command)
    original = path.read_bytes()
    if path.suffix == ".csv":
        path.write_text("my corrections")
    else:
        tifffile.imwrite(path, tifffile.imread(path)[::-1])
    corrected = path.read_bytes()
    run(command)
    run(f"{command} --scores")
    assert Path("out/new_scores.tif").exists()
    run(f"{command} --min-size 50px", code=int("mask" not in edited))
    assert path.read_bytes() == corrected
    run(f"{command} --overwrite")
    assert path.read_bytes() != corrected
    assert "mask" in edited or path.suffix == ".tif" or path.read_bytes() == original


def test_a_table_of_other_settings_is_not_taken_for_finished(run):
    command = "batch lines.model new.png -o out"
    run(f"{command} --table --threshold 0.1")
    run(f"{command} --instances --threshold 0.8 --overwrite")
    run(f"{command} --instances --table --threshold 0.8")
    run("segment lines.model new.png -o m.tif --table t.csv --threshold 0.8")
    assert Path("out/new_objects.csv").read_text() == Path("t.csv").read_text()


def test_a_run_on_one_image_keeps_the_others_rows(run):
    run("batch lines.model ref.png new.png -o out --table")
    header, *rows = Path("out/summary.csv").read_text().splitlines()
    Path("out/summary.csv").write_text("\n".join([f"{header},dose", *(f"{r},-1.5" for r in rows)]))
    first = summary()
    run("batch lines.model new.png -o out")
    assert summary() == [first[0], first[1] | {"status": "skipped"}]
    assert "ref_mask.tif" in Path("out/report.html").read_text()


def test_a_renamed_class_reaches_the_results(run):
    for name in ("old", "new"):
        run(f"train ref.png --labels ref_labels.png --classes {name} --recipe ridges -o {name}")
    run("batch old new.png -o out --table")
    assert "--overwrite" in run("batch new new.png -o out --table", code=1).err
    run("batch new new.png -o out --table --overwrite")
    assert set(pd.read_csv("out/objects.csv")["class"]) == {"new"}
    assert open_image("out/new_mask.tif").stored.provenance["class_names"] == ["new"]
