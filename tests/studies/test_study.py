"""A batch as a study: its sample sheet, its corrections, its warnings and its audit."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage

from segtransfer import InputError, audit, compare, measure, open_image, run_batch, train
from segtransfer.cli import main
from segtransfer.model.suitability import mismatch
from segtransfer.studies.sample_sheet import read_sheet

IMAGES = {"01": "/data/day1/01.ome.tif", "a_x": "/data/a/x.png", "b_x": "/data/b/x.png"}
SHEETS = {
    "plain": "image,group,dose\n01,é,1.5\na_x,b,\nb_x,b,-2\n",
    "Excel in Europe": "sep=;\r\nMy study;;\r\nImage ;group;dose\r\n1;é;1,5\r\n"
    "A/X.PNG;b;\r\nb_x;b ;-2\r\n;;\r\n",
    "write.csv": '"","image","group","dose"\n"1","01.ome.tif","é",1.5\n'
    '"2","a/x","b",NA\n"3","b_x","b",-2\n',
    "write.table": '"image" "group" "dose"\n"1" "01" "é" 1.5\n"2" "a_x" "b" NA\n"3" "b_x" "b" -2\n',
    "Windows paths": "file\tgroup\tdose\nD:\\day1\\01.ome.tif\té\t1.5\n"
    "D:\\a\\x.png\tb\t\nb\\x.png\tb\t-2\n",
}


@pytest.mark.parametrize("form", SHEETS)
def test_a_sheet_is_read_as_people_save_it(form, tmp_path):
    (path := tmp_path / "s.csv").write_bytes(SHEETS[form].encode("utf-8-sig"))
    found = read_sheet(path, IMAGES, IMAGES)
    assert {name: list(row.values()) for name, row in found.items()} == {
        "01": ["é", "1.5"],
        "a_x": ["b", ""],
        "b_x": ["b", "-2"],
    }


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("01,a\na_x,a\nc_x,a", "no row for b_x.*fit no image: c_x"),
        ("01,a\na_x,a\nb_x,a\na/x.png,b", "two rows for the image a_x"),
        ("01,a\nx.png,a", "fits several"),
    ],
)
def test_a_missing_doubled_or_ambiguous_image_is_named(rows, message, tmp_path):
    (path := tmp_path / "s.csv").write_text(f"image,group\n{rows}")
    with pytest.raises(InputError, match=message):
        read_sheet(path, IMAGES, IMAGES)


def test_the_tables_join_on_name_and_hold_all_totals(study):
    summary, objects = pd.read_csv("out/summary.csv"), pd.read_csv("out/objects.csv")
    assert len(objects.merge(summary, on=["name", "animal", "group"])) == summary["objects"].sum()
    totals = measure("out/sharp0_mask.tif", ridges=True).totals
    del totals["classes"], totals["why_empty"]
    totals = {key: value for key, value in totals.items() if value is not None}
    row = summary.set_index("name").loc["sharp0"]
    assert {key: row[key] for key in totals} == pytest.approx(totals)


def test_a_summary_that_r_saved_keeps_its_columns_and_its_failure(study, again):
    Path("bad.tif").write_text("not an image")
    again(["bad.tif"])
    table = pd.read_csv("out/summary.csv").assign(weight=-1.5)
    table.to_csv("out/summary.csv", sep=";", decimal=",", na_rep="NA", quoting=2)
    again("eyes/sharp0.tif")
    summary = pd.read_csv("out/summary.csv")
    pd.testing.assert_frame_equal(summary[table.columns[4:]], table[table.columns[4:]])
    assert set(pd.read_csv("out/objects.csv")["weight"]) == {-1.5}
    assert "1 failed" in Path("out/report.html").read_text("utf-8")


def test_a_correction_reaches_the_tables_and_overwrite_undoes_it(study, again):
    path, before = (
        Path("out/sharp1_instances.tif"),
        pd.read_csv("out/summary.csv", index_col="name"),
    )
    objects = tifffile.imread(path)
    tifffile.imwrite(path, np.where(objects == 1, 0, objects))
    compare("out")
    row = pd.read_csv("out/summary.csv", index_col="name").loc["sharp1"]
    assert row["objects"] == objects.max() - 1
    assert row["volume_fraction"] == pytest.approx((objects > 1).mean())
    for table in ("sharp1_objects.csv", "objects.csv"):
        rows = pd.read_csv(f"out/{table}").query("id == 1")
        assert len(rows) == (7 if table == "objects.csv" else 0)
    assert "1 image were then edited" in compare("out").methods
    again("eyes/sharp1.tif", overwrite=True)
    after = pd.read_csv("out/summary.csv", index_col="name")
    assert after["volume_fraction"].equals(before["volume_fraction"]) and "corrected" not in after
    assert pd.read_csv("out/sharp1_objects.csv")["id"].min() == 1


def test_a_copy_with_new_times_is_no_correction(study, again):
    Path("out/sharp1_instances.tif").touch()
    again("eyes/sharp1.tif")
    assert "corrected" not in pd.read_csv("out/summary.csv")


def test_classes_keep_their_corrected_objects_and_are_compared_apart(ridge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = ridge.truth * np.where(ndimage.binary_opening(ridge.truth, np.ones((4, 4))), 2, 1)
    model = train(ridge.pixels, labels, "ridges", classes="thin,wide")
    for number in range(4):
        tifffile.imwrite(f"{number}.tif", np.rot90(ridge.pixels, number)[:128, :128])
    sheet = pd.DataFrame({"image": range(4), "animal": range(4), "group": list("aabb")})
    options = {"table": True, "instances": True, "samples": sheet}
    run_batch(model, "?.tif", "out", **options)
    table, objects = pd.read_csv("out/0_objects.csv"), tifffile.imread("out/0_instances.tif")
    tifffile.imwrite("out/0_instances.tif", objects * (objects != 1))
    run_batch(model, "0.tif", "out", **options)
    assert pd.read_csv("out/0_objects.csv")["class"].tolist() == table["class"][1:].tolist()
    points = audit("out", n=200)
    at = zip(points["image"], points["y"], points["x"], strict=True)
    truth = [
        tifffile.imread(f"out/{name}_mask.tif")[y, x] * (name != "0" or objects[y, x] != 1)
        for name, y, x in at
    ]
    plain, audited = (
        compare("out", measures="volume_fraction", answers=answers).table
        for answers in (None, points.answered(truth))
    )
    assert plain["class"].tolist() == ["thin", "wide"]
    np.testing.assert_allclose(audited["difference"], plain["difference"])


def test_an_unsuited_model_is_warned_of_and_louder_by_group(
    em_reference, em_source, tmp_path, caplog
):
    for name, blur in (("a", 0), ("b", 4), ("c", 4)):
        pixels = ndimage.gaussian_filter(em_source.pixels[:, ::-1], (0, blur, blur))
        tifffile.imwrite(tmp_path / f"{name}.tif", pixels)
    image = open_image(tmp_path / "b.tif", spacing=em_source.spacing)
    assert em_reference.segment_to_file(image, tmp_path / "m.tif").model_mismatch > 1
    assert "Click in this image" in caplog.text
    sheet = pd.DataFrame({"image": [*"abc"], "group": ["sharp", "blurred", "blurred"]})
    run_batch(
        em_reference,
        tmp_path / "[abc].tif",
        tmp_path / "out",
        samples=sheet,
        spacing=em_source.spacing,
    )
    assert pd.read_csv(tmp_path / "out/summary.csv")["model_suits"].tolist() == [True, False, False]
    for text in (caplog.text, (tmp_path / "out/report.html").read_text("utf-8")):
        assert "0 of 1 in sharp, 2 of 2 in blurred" in text
    assert mismatch(em_reference, em_source.open(np.zeros_like(pixels))) is None


def answered(points, truths):
    places = zip(points["image"], points["y"], points["x"], strict=True)
    return points.answered([int(truths[name][y, x]) for name, y, x in places])


def test_the_audit_removes_a_difference_that_only_the_masks_have(study, capsys):
    assert compare("out", measures="density").table["p"][0] < 0.05
    assert main(["audit", "out", "-n", "400", "-o", "points.csv"]) == 0
    points = pd.read_csv("points.csv")
    assert (
        points["image"].value_counts().tolist() == [50] * 8 and points["image"][:20].nunique() > 4
    )
    points["label"] = [int(study[p.image][p.y, p.x]) for p in points.itertuples()]
    points.to_csv("points.csv", sep=";", decimal=",")
    capsys.readouterr()
    assert (
        main(["compare", "out", "--measure", "density", "--answers", "points.csv", "--json"]) == 0
    )
    (row,) = json.loads(capsys.readouterr().out)["comparisons"]
    assert row["low"] < 0 < row["high"] and row["corrected"]
    groups = audit("out", answers="points.csv")["groups"]
    control, blurred = groups["control"], groups["<b>flou é"]
    assert control["density"]["estimate"] == pytest.approx(row["reference_mean"])
    assert blurred["iou"]["high"] < control["iou"]["estimate"]
    with pytest.raises(InputError, match="rows were removed"):
        audit("out", answers=points[1:])


@pytest.mark.parametrize("count", [4, 80])
def test_the_audit_is_unbiased_also_with_fewer_points_than_images_and_no_model(study, count):
    for path in Path("out/.segtransfer").glob("*.model"):
        path.unlink()
    draws = [answered(audit("out", n=count, seed=seed), study) for seed in range(320 // count)]
    found = audit("out", answers=draws)["volume_fraction"]
    assert found["low"] < np.mean(list(study.values())) < found["high"] < 2 * found["low"]


def test_a_moved_image_and_a_wrong_option_are_named(study, again):
    with pytest.raises(InputError, match="threshold="):
        audit("out", threshold=0.3)
    again("eyes/sharp0.tif")
    shutil.rmtree("eyes")
    with pytest.raises(InputError, match=r"sharp0\.tif is not there"):
        audit("out")
