"""How ``segment --split --table`` scales, from OME-Zarr to OME-Zarr, with a learnt model.

    python benchmarks/scaling.py [job] [workers] [large] [sparse] [memory] [learning]

The volumes are the EPFL test crop, mirrored to size; they take about 5 GB on disk. Every run is a
process of its own, start-up included. SEGTRANSFER_DATA names the folder of the data sets.
"""

import argparse
import math
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import tifffile
from commands import (
    GIB,
    best_of_two,
    filters_model,
    learn,
    learnt_model,
    mirrored,
    mirrored_ome_zarr,
    new_ome_zarr,
    run,
)
from distributed import LocalCluster
from protocol import part

from segtransfer import load_model, open_image

ONE_G, FOUR_G, TISSUE = (1000, 1000, 1000), (1000, 2000, 2000), (200, 200, 200)
TISSUE_CORNER = (410, 930, 890)  # across the borders of tiles
IDLE_SECONDS = 20
NEAR = 4  # voxels on either side of a border


def crop():
    return np.asarray(part("epfl", "test").images[0])


def segment(folder, volume, *options, how=run, ending="ome.zarr"):
    outputs = ["-o", folder / f"mask.{ending}", "--instances", folder / f"objects.{ending}"]
    return how("segment", learnt_model(), volume, *outputs, *options)


@contextmanager
def cluster(workers):
    """Give the option that names a new cluster. Its scheduler runs in this process."""
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=workers, threads_per_worker=1, **local) as started:
        yield f"--scheduler={started.scheduler_address}"


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def whole_job(folder, volume, *options):
    outputs = ["-o", folder / "mask.ome.zarr", "--split", "--table", folder / "objects.csv"]
    return run("segment", learnt_model(), volume, *outputs, *options)


def job_rows(folder):
    volume = mirrored_ome_zarr(folder / "volume.ome.zarr", crop(), ONE_G)
    whole_job(folder, volume, "--roi=0:64,0:512,0:512")  # compiles what is not cached yet
    mask = run("segment", learnt_model(), volume, "-o", folder / "mask.ome.zarr").seconds
    job = whole_job(folder, volume).seconds
    yield "the mask alone, 1 G voxels", f"{mask:.1f} s", ""
    yield "with --split --table", f"{job:.1f} s, {job / mask:.2f} times", "at most 2.5 times"


def workers_rows(folder):
    volume = mirrored_ome_zarr(folder / "volume.ome.zarr", crop(), ONE_G)
    whole_job(folder, volume, "--roi=0:64,0:512,0:512")  # compiles what is not cached yet
    one, two = (whole_job(folder, volume, f"--workers={count}").seconds for count in (1, 2))
    yield "two threads against one, 1 G voxels", f"{one / two:.2f} ({two:.1f} s)", "at least 1.8"
    times = []
    for count in (1, 2):
        with cluster(count) as option:
            times.append(whole_job(folder, volume, option).seconds)
    one, two = times
    yield "the same on a local cluster", f"{one / two:.2f} ({two:.1f} s)", "at least 1.8"
    tile_shape = load_model(learnt_model()).segmenter(volume).tile_shape
    ratio = border_error_ratio(open_image(folder / "mask.ome.zarr"), tile_shape)
    yield f"errors within {NEAR} voxels of a tile's border, against elsewhere", f"{ratio:.2f}", "1"


def border_error_ratio(mask, tile_shape):
    shape, truth = mask.spatial_shape, part("epfl", "test").truths[0]
    near = [np.zeros(length, bool) for length in shape]
    for marks, step in zip(near, tile_shape, strict=True):
        for border in range(step, len(marks), step):
            marks[border - NEAR : border + NEAR] = True
    errors, voxels = np.zeros(2), np.zeros(2)
    for top in range(0, shape[0], 64):
        slices = slice(top, top + 64)
        found = mask.read((slices, slice(None), slice(None)))[0] > 0
        wrong = found != mirrored(truth, shape, slices)
        beside = near[0][slices, None, None] | near[1][:, None] | near[2]
        errors += np.count_nonzero(wrong & beside), np.count_nonzero(wrong & ~beside)
        voxels += np.count_nonzero(beside), np.count_nonzero(~beside)
    return errors[0] / voxels[0] / (errors[1] / voxels[1])


def large_rows(folder):
    volume = mirrored_ome_zarr(folder / "volume.ome.zarr", crop(), FOUR_G)
    with cluster(2) as option:
        groups = [[psutil.Process()], psutil.Process().children(recursive=True)]
        before = [cpu_seconds(group) for group in groups]
        starter = whole_job(folder, volume, option)
        scheduler, workers = np.subtract([cpu_seconds(group) for group in groups], before)
        fixed = whole_job(folder, volume, option, "--roi=:8,:64,:64").cpu_seconds
        start = time.process_time()
        time.sleep(IDLE_SECONDS)
        idle = (time.process_time() - start) / IDLE_SECONDS * starter.seconds
    total = starter.cpu_seconds + scheduler + workers
    yield "4 G voxels with --split --table, on a local cluster", f"{starter.seconds:.0f} s", ""
    yield "its workers' CPU time", f"{workers:.0f} s", ""
    yield "the scheduler's", f"{scheduler:.1f} s, {scheduler / total:.1%}", ""
    share = f"{starter.cpu_seconds:.1f} s, {starter.cpu_seconds / total:.1%}"
    yield "the starting process's", share, ""
    yield "the two together", f"{(scheduler + starter.cpu_seconds) / total:.1%}", "under 2 %"
    yield "what that process takes for a tiny region", f"{fixed:.1f} s", ""
    yield "what the scheduler takes for as long with no job", f"{idle:.1f} s", ""
    growing = scheduler - idle + starter.cpu_seconds - fixed
    yield "the two together, less those costs", f"{growing / total:.1%}", ""


def sparse_rows(folder):
    tissue = mirrored(crop(), TISSUE, slice(None))
    place = tuple(slice(at, at + n) for at, n in zip(TISSUE_CORNER, TISSUE, strict=True))
    new_ome_zarr(folder / "alone.ome.zarr", TISSUE)[:] = tissue
    new_ome_zarr(folder / "volume.ome.zarr", FOUR_G)[place] = tissue
    tifffile.imwrite(folder / "alone.tif", tissue)
    tifffile.memmap(folder / "volume.tif", shape=FOUR_G, dtype="u1", bigtiff=True)[place] = tissue
    share = math.prod(TISSUE) / math.prod(FOUR_G)
    for ending in ("ome.zarr", "tif"):
        options = {"how": best_of_two, "ending": ending}
        alone, among = (
            segment(folder, folder / f"{name}.{ending}", "--spacing=5,5,5nm", **options).cpu_seconds
            for name in ("alone", "volume")
        )
        work = f"CPU time of 4 G voxels with {share:.1%} tissue against the tissue alone, {ending}"
        yield work, f"{among / alone:.1f} ({among:.1f} s)", "at most 10"


def memory_rows(folder):
    volume = mirrored_ome_zarr(folder / "volume.ome.zarr", crop(), (200, 2600, 2600))
    wide = folder / "wide.tif"
    plane = mirrored(crop(), (1, 30_000, 30_000), slice(None))[0]
    tifffile.imwrite(wide, plane, compression="zlib", compressionargs={"level": 1})
    everything = ["--split", "--table", folder / "t.csv", "--scores", folder / "s.ome.zarr"]
    for work, image, model, budget, options in (
        ("a stack, learnt", volume, learnt_model(), 1.5, []),
        ("a stack, learnt, split, with scores and a table", volume, learnt_model(), 3, everything),
        ("a stack, filters", volume, filters_model(), 1, ["--roi=:64,:,:"]),
        ("a TIFF of 30,000 x 30,000, learnt", wide, learnt_model(), 1, ["--spacing=5nm"]),
    ):
        outputs = ["-o", folder / "m.tif", "--instances", folder / "i.ome.zarr"]
        cost = run("segment", model, image, *outputs, f"--memory={budget}GiB", *options)
        yield f"peak memory, {work}", f"{cost.peak_bytes / GIB:.2f} GiB", f"--memory {budget}GiB"


def learning_rows(folder):
    cost = learn()
    result = f"{cost.seconds:.0f} s, {cost.peak_bytes / GIB:.2f} GiB"
    yield "adapt --learn on EPFL", result, "at most 300 s and 3 GiB"


PARTS = {
    "learning": learning_rows,
    "job": job_rows,
    "workers": workers_rows,
    "large": large_rows,
    "sparse": sparse_rows,
    "memory": memory_rows,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--scratch", help="where the volumes are written; not a folder in memory")
    arguments = parser.parse_args()
    print("| measure | result | target |\n|---|---|---|")
    for name in arguments.parts:
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
            for row in PARTS[name](Path(folder)):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
