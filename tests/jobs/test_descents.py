"""A network's job on a stack: what neighbouring tiles share, and what a cluster takes over."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr

from segtransfer import InputError, load_model, open_image
from segtransfer._cache import CACHE
from segtransfer._errors import Cancelled
from segtransfer._grid import TileGrid, whole
from segtransfer.examples import em_stack
from segtransfer.io.images.formats.store_arrays import ZarrArray
from segtransfer.model.segment_job import SegmentJob, layers_for
from segtransfer.predictors.network import inference

SHAPE, CHUNKS = (96, 96, 160), (12, 32, 32)
ON_THIS_MACHINE = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}


@pytest.fixture
def model(without_weights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(inference, "_LARGEST_TILE", (16, 96, 96))
    stack = em_stack("target", SHAPE)[0]
    stack[40:44] = stack[70:, :, :40] = 0  # lost slices and padding change what a tile reads
    zarr.create_array("in.zarr", data=stack, chunks=CHUNKS, attributes={"resolution": [7] * 3})
    return load_model("mitochondria")


@pytest.fixture
def decoded(monkeypatch):
    """Count how often this process decodes each chunk of the input."""
    counts, decode = Counter(), ZarrArray.decode

    def counting(array, box):
        if "in.zarr" in str(array.path):
            counts.update(map(repr, TileGrid(SHAPE, CHUNKS).overlapping(box)))
        return decode(array, box)

    monkeypatch.setattr(ZarrArray, "decode", counting)
    return counts


def test_the_scores_are_those_of_single_tiles_with_any_workers_and_after_a_stop(model):
    source = model.segmenter("in.zarr", layers=("scores",))
    expected = np.empty(SHAPE, np.float32)
    for tile in (grid := TileGrid(SHAPE, source.tile_shape)):
        expected[tile] = source.compute(0, tile)["scores"]
    assert grid.counts == (6, 1, 2) and expected.std() > 0.01

    def stop(stage, done, total):
        if stage == "Segmenting" and done:
            raise Cancelled

    with pytest.raises(Cancelled):
        model.segment_to_file("in.zarr", "m5.tif", scores="s5.tif", workers=1, progress=stop)
    for workers in (5, 1, 2):
        names = {"output": f"m{workers}.tif", "scores": f"s{workers}.tif"}
        summary = model.segment_to_file("in.zarr", **names, workers=workers)
        assert summary.tiles_reused == (6 if workers == 5 else 0)
        assert np.array_equal(tifffile.imread(names["scores"]), expected)


def test_a_column_of_tiles_scores_each_slice_and_decodes_each_chunk_once(
    model, decoded, monkeypatch
):
    zarr.open_array("in.zarr")[:] = em_stack("target", SHAPE)[0]
    monkeypatch.setattr(inference, "_LARGEST_TILE", (16, 160, 160))
    source = model.segmenter("in.zarr", layers=layers_for({}))
    slices, extract, scored = source.resampled(0).shape[0], inference.UNet.extract, []

    def counting(unet, block, inner, depth):
        scored.append(inner[0].stop - inner[0].start)
        return extract(unet, block, inner, depth)

    monkeypatch.setattr(inference.UNet, "extract", counting)
    decoded.clear()
    SegmentJob(source, "m.tif", workers=1).run()
    assert len(scored) == 6 and sum(scored) == slices
    assert len(decoded) == len(TileGrid(SHAPE, CHUNKS)) and set(decoded.values()) == {1}


def test_a_cluster_surveys_the_image_and_gives_the_same_files(model, decoded):
    from distributed import LocalCluster

    zarr.open_array("in.zarr")[:] = em_stack("target", SHAPE)[0]
    with LocalCluster(n_workers=1, threads_per_worker=2, **ON_THIS_MACHINE) as cluster:
        there = model.segment_to_file("in.zarr", "there.tif", scheduler=cluster.scheduler_address)
    assert set(decoded.values()) == {1} and len(decoded) == 15  # one plane, to tell the file by
    CACHE.clear()
    here = model.segment_to_file("in.zarr", "here.tif")
    assert here == there and here.model_mismatch > 0
    assert Path("here.tif").read_bytes() == Path("there.tif").read_bytes()
    assert open_image("here.tif").read(whole(SHAPE)).any()


def test_the_same_command_twice_does_not_end_the_first_one_s_job_on_a_cluster(model):
    from distributed import LocalCluster

    refused = []

    def run(progress):
        where = {"scheduler": cluster.scheduler_address, "workers": 1}
        return model.segment_to_file("in.zarr", Path.cwd() / "m.tif", progress=progress, **where)

    def run_again(stage, done, total):
        if stage == "Segmenting" and done and not refused:
            with pytest.raises(InputError, match="Another job is writing") as refusal:
                run(lambda *_: None)
            refused.append(refusal)

    with LocalCluster(n_workers=1, threads_per_worker=1, **ON_THIS_MACHINE) as cluster:
        assert run(run_again).tiles_computed > 6 and refused
