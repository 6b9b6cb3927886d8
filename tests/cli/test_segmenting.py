"""segment, evaluate, and info on images."""

from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr

from segtransfer import InputError, load_model, open_image
from segtransfer._grid import TileGrid
from segtransfer.model import segmenter
from segtransfer.predictors.classifier import classifier


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(classifier, "_LARGEST_TILE", (16, 64, 64))


def test_every_output_agrees_with_the_mask(run):
    summary = run(
        "segment em.model ref.tif -o m.tif --scores s.tif --uncertainty u.tif --centrelines c.tif "
        "--instances i.ome.zarr --table t.csv --ome-zarr-version 0.4 --threshold 0.6 --json"
    ).json
    mask, scores, lines = (tifffile.imread(f"{name}.tif") for name in "msc")
    instances = np.asarray(open_image("i.ome.zarr"))
    assert mask.any() and np.array_equal(mask, scores > 0.6) and np.array_equal(mask, instances > 0)
    assert np.array_equal(mask, load_model("em.model").segment("ref.tif", threshold=0.6).compute())
    assert lines.any() and mask[lines > 0].all()
    assert summary["objects"] == instances.max() == len(Path("t.csv").read_text().splitlines()) - 1
    assert summary["mean_uncertainty"] == pytest.approx(tifffile.imread("u.tif").mean(), abs=1e-4)
    assert Path("i.ome.zarr/.zgroup").exists()
    described = run("info m.tif --json").json
    assert (described["shape"], described["axes"]) == ([24, 96, 112], "zyx")
    assert described["spacing_nm"] == pytest.approx(dict.fromkeys("zyx", 10))


def test_a_region_is_a_crop_and_a_dry_run_writes_nothing(run):
    assert "memory" in run("segment em.model ref.tif -o m.tif --dry-run").out
    assert not list(Path().glob("m.tif*"))
    run("segment em.model ref.tif -o m.tif")
    run("segment em.model ref.tif -o part.tif --roi 4:20,10:90,30:100")
    assert np.array_equal(
        tifffile.imread("part.tif"), tifffile.imread("m.tif")[4:20, 10:90, 30:100]
    )


def test_assumptions_are_noted_and_can_be_overridden(run):
    assert "no pixel size" in run("segment lines.model ref.png -o m.tif").err
    PIL.Image.fromarray(255 - np.asarray(PIL.Image.open("ref.png"))).save("negative.png")
    for polarity in ("bright", "dark"):
        run(f"segment lines.model negative.png -o {polarity}.tif --polarity {polarity}")
    f1 = [run(f"evaluate {p}.tif --truth m.tif --json").json["f1"] for p in ("bright", "dark")]
    assert f1[0] > 0.8 > f1[1]


def test_ridges_are_summarised_and_the_built_in_model_needs_no_training(run):
    assert "branch points" in run("segment retina ref.png -o m.png --table t.csv").out
    assert run("evaluate m.png --truth ref_labels.png --json").json["f1"] > 0.5


def test_info_describes_an_unfinished_output_until_it_is_resumed(run, small_tiles, monkeypatch):
    compute, calls = segmenter.Segmenter.compute, []

    def fail_once(*arguments):
        calls.append(arguments)
        if len(calls) == 4:
            raise InputError("The disk is full.")
        return compute(*arguments)

    monkeypatch.setattr(segmenter.Segmenter, "compute", fail_once)
    command = "segment em.model ref.tif -o m.tif --workers 1 --json"
    run(command, code=2)
    assert run("info m.tif --json").json["saved_tiles"] == 3
    assert "3 tiles" in run("info m.tif.unfinished").out
    assert run(command).json["tiles_reused"] == 3
    assert run("info m.tif --json").json["unfinished"] is None


@pytest.mark.parametrize("output", ["m.tif", "m.ome.tif", "m.ome.zarr"])
def test_a_mask_has_its_inputs_own_axes(run, output):
    for name in ("ref", "ref_labels"):
        volume = nibabel.Nifti1Image(
            tifffile.imread(f"{name}.tif").T, np.diag([0.01, 0.01, 0.02, 1])
        )
        volume.header.set_xyzt_units("micron")
        nibabel.save(volume, f"{name}.nii")
    run(f"segment em.model ref.nii -o {output}")
    run("segment em.model ref.tif -o plain.tif --spacing 20,10,10nm")
    written = zarr.open(output)["0"][:] if "zarr" in output else tifffile.imread(output)
    assert written.any() and np.array_equal(written.T, tifffile.imread("plain.tif"))
    image, mask = (run(f"info {file} --json").json for file in ("ref.nii", output))
    assert (mask["shape"], mask["axes"]) == (image["shape"], "xyz")
    assert mask["spacing_nm"] == pytest.approx(image["spacing_nm"])

    np.save("unnamed.npy", written)
    pairs = [(m, t) for m in (output, "plain.tif") for t in ("ref_labels.nii", "ref_labels.tif")]
    pairs.append(("unnamed.npy", "ref_labels.nii"))
    assert len({run(f"evaluate {m} --truth {t} --json").out for m, t in pairs}) == 1


def test_a_file_of_several_images_needs_a_pick(run):
    with tifffile.TiffWriter("two.tif") as file:
        for shape in ((30, 40), (50, 60)):
            file.write(np.ones(shape, np.uint8))
    assert "50x60" in run("info two.tif", code=2).err
    assert run("info two.tif --series 1 --json").json["shape"] == [50, 60]


def test_overlays_show_the_counts_of_the_mask_or_of_the_scores(run):
    run("segment lines.model new.png -o m.tif --scores s.tif")
    command = "evaluate m.tif --truth new_labels.png --image new.png --scores s.tif"
    of_mask = run(f"{command} --overlay mask.png --curve curve.svg --json").json
    of_scores = run(f"{command} --overlay rate.png --fpr 0.05 --json").json[
        "at_false_positive_rate"
    ]
    for name, scores in (("mask.png", of_mask), ("rate.png", of_scores)):
        pixels = np.asarray(PIL.Image.open(name))
        painted = [(pixels == 255 * colour).all(axis=-1).sum() for colour in np.eye(3)]
        assert painted == [scores["tp"], scores["fp"], scores["fn"]]
    assert 0.045 < of_scores["fp"] / (of_scores["fp"] + of_scores["tn"]) <= 0.05
    assert Path("curve.svg").stat().st_size > 0
    assert f"{of_mask['iou']:.3f}" in run(command).out


def test_workers_chunks_and_a_cluster_do_not_change_the_mask(run, small_tiles):
    from distributed import LocalCluster

    source = load_model("em.model").segmenter("ref.tif")
    assert len(TileGrid(source.image.spatial_shape, source.tile_shape)) == 8
    run("segment em.model ref.tif -o one.tif --workers 1")
    run("segment em.model ref.tif -o three.tif --workers 3")
    run("segment em.model ref.tif -o tight.tif --memory 50MB")
    for name, chunks in {"odd": (5, 37, 19), "flat": (1, 96, 112)}.items():
        zarr.create_array(f"{name}.zarr", data=tifffile.imread("ref.tif"), chunks=chunks)
        run(f"segment em.model {name}.zarr -o {name}.tif --spacing 10,10,10nm")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    options["scheduler_kwargs"] = {"dashboard": False}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        run("segment em.model ref.tif -o cluster.tif --scheduler", cluster.scheduler_address)
        run("batch em.model ref.tif new.tif -o . --scheduler", cluster.scheduler_address)
    expected = tifffile.imread("one.tif")
    assert expected.any()
    for name in ("three", "tight", "odd", "flat", "cluster", "ref_mask"):
        assert np.array_equal(tifffile.imread(f"{name}.tif"), expected), name


def test_the_second_file_of_an_input_is_never_replaced(run):
    stack, names = tifffile.imread("ref.tif")[:2], ["p0.ome.tif", "p1.ome.tif"]
    planes = "".join(
        f'<TiffData FirstZ="{z}" PlaneCount="1">'
        f'<UUID FileName="{name}">urn:uuid:{z}</UUID></TiffData>'
        for z, name in enumerate(names)
    )
    for z, name in enumerate(names):
        description = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{z}"><Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" '
            'Type="uint8" SizeX="112" SizeY="96" SizeZ="2" SizeC="1" SizeT="1">'
            f'<Channel ID="Channel:0:0" SamplesPerPixel="1"/>{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(name, stack[z], description=description, metadata=None)
    image, raw = open_image("p0.ome.tif"), Path("p1.ome.tif").read_bytes()
    assert np.array_equal(image, stack)
    for command in (
        "segment em.model p0.ome.tif -o",
        "evaluate p0.ome.tif --truth ref.tif --overlay",
    ):
        assert "change the input" in run(f"{command} p1.ome.tif --overwrite", code=2).err
    assert Path("p1.ome.tif").read_bytes() == raw
    stamp = image.stamp()
    Path("p1.ome.tif").write_bytes(raw + b"\0")
    assert image.stamp() != stamp


def test_a_zarr_group_with_other_data_is_never_replaced(run):
    zarr.create_group("experiment.zarr").create_array("raw", data=np.eye(4))
    run("segment lines.model new.png -o mask.zarr")
    run("segment lines.model new.png -o mask.zarr --overwrite")
    zarr.open_group("mask.zarr").create_array("raw", data=np.eye(4))
    for name in ("experiment.zarr", "mask.zarr"):
        assert (
            "did not write" in run(f"segment lines.model new.png -o {name} --overwrite", code=2).err
        )
        assert np.array_equal(zarr.open(name)["raw"][:], np.eye(4))


@pytest.mark.parametrize(
    "command",
    [
        "segment lines.model new.png -o s3://bucket/mask.tif",
        "segment lines.model new.png -o m.tif --table gs://bucket/t.csv",
        "batch lines.model new.png -o s3://bucket/results",
        "adapt lines.model new.png -o s3://bucket/a.model",
        "demo -o s3://bucket/demo",
    ],
)
def test_a_url_does_not_become_a_local_folder(run, command):
    before = set(Path().iterdir())
    assert "is a URL" in run(command, code=2).err
    assert set(Path().iterdir()) == before


def test_messages_name_the_flag_in_a_shell_and_the_keyword_in_python(run):
    assert "pass --overwrite." in run("segment lines.model new.png -o ref.png", code=2).err
    with pytest.raises(InputError, match="pass overwrite=True"):
        load_model("lines.model").segment_to_file("new.png", "ref.png")
