import csv
import inspect
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from scipy import ndimage

from segtransfer import InputError, Model, measure, open_image, run_batch
from segtransfer._errors import Cancelled
from segtransfer._options import ObjectOptions, Resources
from segtransfer.jobs.record import recorded_in
from segtransfer.jobs.region import parse_roi
from segtransfer.model.segment_job import SegmentJob
from segtransfer.objects.mask import parse_min_size
from segtransfer.tiles.source import OWN_SCORES, Layer

SOURCE_FILE = str(Path(__file__).with_name("smoother.py"))
_shared = runpy.run_path(SOURCE_FILE)
Smoother, blobs = _shared["Smoother"], _shared["blobs"]
is_finished = _shared["is_finished"]
SCORES = Smoother.scores_of(blobs())
MASK = SCORES > 0.5


def read(path):
    return np.asarray(open_image(path))


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("extension", "workers"), [("tif", 1), ("ome.tif", 3), ("ome.zarr", 2)])
def test_every_output_is_right_and_calibrated(tmp_path, extension, workers):
    source = Smoother(open_image(blobs(), spacing="40,5,5nm"))
    paths = {
        name: tmp_path / f"{name}.{extension}" for name in ("scores", "uncertainty", "instances")
    }
    output = tmp_path / f"mask.{extension}"
    summary = SegmentJob(source, output, workers=workers, **paths).run()

    assert np.array_equal(read(output), MASK)
    assert np.array_equal(read(paths["scores"]), SCORES)
    labels, count = ndimage.label(MASK)
    assert len(set(zip(labels.flat, read(paths["instances"]).flat, strict=True))) == count + 1
    assert read(paths["instances"]).max() == summary.objects == count
    assert summary.foreground_fraction == MASK.mean()
    assert summary.mean_uncertainty == pytest.approx(read(paths["uncertainty"]).mean())
    assert (summary.tiles_computed, summary.tiles_reused) == (36, 0)
    assert set(tmp_path.iterdir()) == {output, *paths.values()}
    for path in tmp_path.iterdir():
        assert open_image(path).spacing_nm == {"z": 40, "y": 5, "x": 5}
    assert recorded_in(output)["summary"] == summary.recorded()
    assert is_finished(output, source)


def test_frames_are_segmented_and_numbered_on_their_own(tmp_path):
    movie = blobs((3, 40, 50))
    source = Smoother(open_image(movie, axes="tyx"))
    SegmentJob(source, tmp_path / "m.tif", table=tmp_path / "t.csv").run()
    expected = np.stack([Smoother.scores_of(frame) > 0.5 for frame in movie])
    assert open_image(tmp_path / "m.tif").axes == "tyx"
    assert np.array_equal(read(tmp_path / "m.tif"), expected)
    assert [(int(row["frame"]), int(row["id"])) for row in rows_of(tmp_path / "t.csv")] == [
        (t, n + 1) for t in range(3) for n in range(ndimage.label(expected[t])[1])
    ]


def test_a_region_is_a_crop_of_the_whole_result(tmp_path):
    source, output = Smoother(blobs()), tmp_path / "m.tif"
    summary = SegmentJob(source, output, roi="3:7,10:30,33:").run()
    assert np.array_equal(read(output), MASK[3:7, 10:30, 33:])
    assert summary.tiles_computed == 8
    assert summary.foreground_fraction == MASK[3:7, 10:30, 33:].mean()
    assert not is_finished(output, source)


def test_the_table_is_in_micrometres_and_in_the_inputs_coordinates(tmp_path):
    pixels = np.zeros((12, 40, 50), np.uint8)
    pixels[3:7, 11:21, 11:31] = 204  # grows by a voxel on every side
    pixels[10, 30, 40] = pixels[10:, 36:, 5:9] = 255
    source = Smoother(open_image(pixels, spacing="2,0.5,0.5um"))
    paths = {"table": tmp_path / "t.csv", "instances": tmp_path / "i.tif"}
    SegmentJob(source, tmp_path / "m.tif", min_size="14um3", roi="1:,2:,3:", **paths).run()
    box, corner = rows_of(paths["table"])
    assert box["class"] == "'=blob"
    assert float(box["volume_um3"]) == 12 * 6 * 11
    assert [float(box[f"centroid_{axis}_um"]) for axis in "zyx"] == [9, 7.75, 10.25]
    assert (box["bbox_x_start"], box["bbox_x_stop"]) == ("10", "32")
    assert float(box["mean_score"]) == pytest.approx(0.8)
    assert (box["touches_border"], corner["touches_border"]) == ("False", "True")
    assert (read(tmp_path / "m.tif")[9, 28, 37], read(paths["instances"])[9, 28, 37]) == (1, 0)


def test_an_empty_mask_gives_an_empty_table(tmp_path):
    job = SegmentJob(
        Smoother(blobs(), 2), tmp_path / "m.tif", table=tmp_path / "t.csv", ridges=True
    )
    assert job.run().objects == 0
    assert (tmp_path / "t.csv").read_text().startswith("id,class,voxels,volume_px3,")
    assert rows_of(tmp_path / "t.csv") == []


def test_ridges_are_thinned_and_measured(tmp_path):
    pixels = np.zeros((120, 220), np.uint8)
    pixels[20:23, 10:210] = pixels[20:110, 100:103] = 255
    source = Smoother(open_image(pixels, spacing="2um"), tile_shape=(1, 64, 64))
    paths = {"table": tmp_path / "t.csv", "centrelines": tmp_path / "c.png"}
    summary = SegmentJob(source, tmp_path / "m.png", ridges=True, **paths).run()
    (row,) = rows_of(paths["table"])
    assert float(row["length_um"]) == pytest.approx(2 * 287, rel=0.02)
    assert float(row["mean_width_um"]) == pytest.approx(10, rel=0.03)
    assert summary.ridges["branch_points"] == int(row["branch_points"]) == 1
    assert summary.ridges["length_density"] == pytest.approx(2 * 287 / (240 * 440), rel=0.02)
    assert np.flatnonzero(read(paths["centrelines"])[:, 50]).tolist() == [21]


class TwoClasses(Smoother):
    class_names = ("left", "right")

    def compute(self, frame, region):
        scores = super().compute(frame, region)["scores"]
        right = np.arange(region[2].start, region[2].stop) >= 25
        mask = ((scores > 0.5) * (1 + right)).astype(np.uint8)
        both = np.stack([scores * ~right, scores * right])
        return {"mask": mask, "scores": both, OWN_SCORES: scores * (mask > 0)}


def test_classes_keep_their_own_objects_and_scores(tmp_path):
    source = TwoClasses(np.full((6, 20, 50), 204, np.uint8))
    source.layers = {"mask": Layer(np.uint8), "scores": Layer(np.float32, 2)}
    source.layers[OWN_SCORES] = Layer(np.float32)
    paths = {"table": tmp_path / "t.csv", "scores": tmp_path / "s.tif"}
    assert SegmentJob(source, tmp_path / "m.tif", **paths).run().mean_uncertainty is None
    rows = rows_of(paths["table"])
    assert [row["class"] for row in rows] == ["left", "right"]
    assert [float(row["mean_score"]) for row in rows] == pytest.approx([0.8, 0.8])
    assert open_image(paths["scores"]).channels == 2


def test_a_dry_run_writes_nothing_and_the_budget_caps_the_workers(tmp_path, caplog):
    source = Smoother(blobs())
    source.tile_bytes = 10**9

    def estimate(memory):
        return SegmentJob(source, tmp_path / "new" / "m.tif", workers=8, memory=memory).estimate()

    roomy = estimate("4GB")
    assert (roomy.tiles, roomy.voxels, roomy.workers) == (36, MASK.size, 3)
    assert roomy.memory_bytes <= 4e9
    assert estimate("3.5GB").workers == 2  # the cache counts
    assert min(roomy.seconds, roomy.disk_bytes) > 0
    assert estimate("500MB").workers == 1
    assert "One tile may need" in caplog.text
    assert not any(tmp_path.iterdir())


def test_a_million_tiles_start_without_being_listed(tmp_path):
    source = Smoother(np.broadcast_to(np.uint8(255), (400, 1600, 1600)))
    job, totals = SegmentJob(source, tmp_path / "m.ome.zarr", workers=2), set()

    def cancel_early(stage, done, total):
        totals.add(total)
        if done == 3:
            raise Cancelled

    with pytest.raises(Cancelled):
        job.run(cancel_early)
    assert totals == {10**6}
    assert 3 <= len(list(tmp_path.rglob("*.tile"))) <= 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "in.tif", "overwrite": True}, "input"),
        ({"output": "old.tif"}, "exists"),
        ({"output": "m.png"}, "PNG"),
        ({"output": "m.jpg"}, "extension"),
        ({"scores": "m.tif"}, "both"),
        ({"table": "t.ods"}, ".csv or .xlsx"),
        ({"min_size": 5}, "instances="),
        ({"workers": 0}, "at least 1"),
        ({"ome_zarr_version": "0.3"}, "0.4"),
        ({"split": "test"}, "subset"),
    ],
)
def test_mistakes_are_refused_before_any_work(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("in.tif", blobs())
    Path("old.tif").write_text("kept")
    with pytest.raises(InputError, match=message):
        SegmentJob(Smoother("in.tif", log="log"), **{"output": "m.tif", **options}).run()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.tif", "old.tif"]
    assert Path("old.tif").read_text() == "kept"


def test_writing_a_tiff_imports_no_heavy_library(tmp_path):
    script = f"""
import inspect
import runpy, sys
from segtransfer.model.segment_job import SegmentJob
shared = runpy.run_path({SOURCE_FILE!r})
SegmentJob(shared["Smoother"](shared["blobs"]()), "m.tif", scores="s.tif").run()
print({{"dask.array", "zarr", "sklearn", "matplotlib"}} & set(sys.modules))
"""
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout.strip() == "set()", result.stderr


def test_options_are_read_as_people_write_them():
    stack, photo = open_image(blobs(), spacing="40,5,5nm"), open_image(blobs((40, 50)))
    assert parse_roi(" 2:4, :, 5: ", stack) == np.s_[2:4, 0:40, 5:50]
    assert parse_roi("X=:7,z=1:2", stack) == np.s_[1:2, 0:40, 0:7]
    assert parse_roi("1:2,3:4", photo) == parse_roi(np.s_[1:2, 3:4], photo) == np.s_[0:1, 1:2, 3:4]
    sizes = [Resources(memory=text).memory_bytes for text in ("2GB", "1.5 GiB", "500m", 10**9)]
    assert sizes == [2 * 10**9, 3 * 2**29, 5 * 10**8, 10**9]
    for text in ("0.001um3", "0.001 µm³", "1e6nm^3", "0.001", 0.001, "1000vx"):
        assert parse_min_size(text, stack) == 1000
    assert parse_min_size("12", photo) == parse_min_size("12 px", photo) == 12
    assert parse_min_size("1um2", open_image(photo, spacing="100nm")) == 100


@pytest.mark.parametrize(
    ("option", "texts"),
    [
        ("roi", ["", "1:2", "1:2,3:4", "0:99,:,:", "5:5,:,:", "y=1:2,y=3:4", "-1:,:,:", "y=1:2,:"]),
        ("memory", ["", "2", "lots", "-1GB", "2XB", float("inf")]),
        ("min_size", ["", "big", "-1", "1um2", "1um3", "3 miles"]),
    ],
)
def test_unreadable_options_get_one_line(option, texts):
    for text in texts:
        with pytest.raises(InputError, match=r"^[^\n]+$"):
            SegmentJob(Smoother(blobs()), "m.tif", table="t.csv", **{option: text})


def test_shared_keywords_are_listed_and_an_unknown_one_is_refused():
    for call in (Model.segment_to_file, measure, run_batch):
        assert vars(ObjectOptions()).keys() <= inspect.signature(call).parameters.keys()
    with pytest.raises(TypeError, match="work_dir"):
        measure(MASK, work_dir="work")


def test_a_file_changed_after_a_stop_between_renames_is_not_replaced(tmp_path, monkeypatch):
    def move_and_stop(staged, target):
        staged.replace(target)
        raise KeyboardInterrupt

    files = {"instances": tmp_path / "i.tif", "table": tmp_path / "t.csv"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("segtransfer.jobs.staging.move_into_place", move_and_stop)
        measure(MASK, **files)
    files["instances"].write_text("my corrections")
    with pytest.raises(InputError, match="exists"):
        measure(MASK, **files)
