"""What segmenting costs, from file to file and start-up included.

    python benchmarks/segmenting.py [PART ...]

Run it on an otherwise idle machine. The volumes are EPFL's crops, repeated or mirrored to size, and
take about 6 GB on disk; the largest stay in results/. The forest is timed on one crop, and its
start-up, training and writing are not counted.
"""

import cProfile
import math
import pstats
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import forest
import numpy as np
import psutil
import tifffile
from commands import (
    GIB,
    RESULTS,
    beside,
    best_of_two,
    best_seconds,
    filters_model,
    learn,
    learnt_model,
    mirrored,
    mirrored_ome_zarr,
    new_ome_zarr,
    print_timings,
    repeated_crop,
    ridges_model,
    run,
)
from distributed import Client
from protocol import part, whole

from segtransfer import load_model, open_image
from segtransfer.tiles.workers import single_threaded_blas

REPEATS = (4, 2, 1)  # of the EPFL crop: 252 M voxels
ONE_G = (1000, 1000, 1000)
FOUR_G = (1000, 2000, 2000)
TISSUE = (200, 200, 200)
TISSUE_CORNER = (410, 930, 890)  # across the borders of tiles
IDLE_SECONDS = 20
NEAR = 4  # voxels on either side of a border
DELAY_SECONDS = 0.05  # of each request to the server
NETWORK_TILE = (4, 480, 480)  # grid points, with the halo
STAGES = {
    "image statistics": ("statistics.py", "image_statistics"),
    "reading and resampling": ("resampled.py", "pixels"),
    "features": (None, "extract"),
    "projection": ("projection.py", "planes"),
    "scoring": ("classifier.py", "score"),
    "clean-up": ("cleanup.py", "cleaned_log_odds"),
    "full resolution": ("foreground.py", "foreground_of"),
}


def forest_seconds(data):
    """Return the time for all of a part's images, with a forest trained on 40 clicks."""
    bins, places = forest.binning(data.images[0]), data.random_clicks(40, np.random.default_rng(0))

    def features(entry):
        image = open_image(entry.image)
        return forest.features(image.read(whole(image)), bins, image.is_3d)

    rows = np.empty((len(places), 0))
    for number in np.unique(places[:, 0]):
        stack, here = features(data.entries[number]), places[:, 0] == number
        rows = rows if rows.size else np.empty((len(places), stack.shape[-1]))
        rows[here] = stack[tuple((places[here, 1:] // bins).T)]
    trees = forest.new_forest(0).fit(rows, data.labels_at(places))

    start = time.perf_counter()
    for entry in data.entries:
        stack = features(entry)
        trees.predict(stack.reshape(-1, stack.shape[-1]))
    return time.perf_counter() - start


def stack_rows(folder):
    image, options = folder / "large.tif", ["--spacing=5,5,5nm", "-o", folder / "mask.tif"]
    tifffile.imwrite(image, volume := repeated_crop(REPEATS))
    ours = best_of_two("segment", filters_model(), image, *options).seconds
    peer = forest_seconds(part("epfl")) * np.prod(REPEATS)
    yield f"segment, filters, {volume.size / 1e6:.0f} M voxels", beside(ours, "the forest", peer)


def photograph_rows(folder):
    for source, target in (("chase", "stare"), ("stare", "chase")):
        model, inputs = ridges_model(source, target), [e.image for e in part(target, "all").entries]
        outputs = (folder / f"{target}-{turn}" for turn in (1, 2))  # finished images are skipped
        ours = min(run("batch", model, *inputs, "-o", new) for new in outputs).seconds
        peer = forest_seconds(part(target)) / len(part(target).entries)
        work = f"batch, ridges, per photograph of {target}, with the report"
        yield work, beside(ours / len(inputs), "the forest", peer)


class SlowServer(ThreadingHTTPServer):
    request_queue_size = 128


class SlowHandler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.asked[self.path] += 1
        time.sleep(DELAY_SECONDS)
        super().do_GET()

    def log_message(self, *_):
        pass


def url_rows(folder):
    volume, mask = repeated_crop(REPEATS), folder / "mask.tif"
    new_ome_zarr(folder / "a.ome.zarr", volume.shape)[:] = volume
    with SlowServer(("127.0.0.1", 0), partial(SlowHandler, directory=folder)) as server:
        server.asked = Counter()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        local, remote = (
            best_of_two("segment", filters_model(), f"{place}/a.ome.zarr", "-o", mask).seconds
            for place in (folder, f"http://127.0.0.1:{server.server_port}")
        )
        server.shutdown()
    work = f"segment from a URL, {DELAY_SECONDS} s per request, {volume.size / 1e6:.0f} M voxels"
    yield work, beside(remote, "the same on disk", local)
    fetches = [count for path, count in server.asked.items() if "/c/" in path]
    yield "fetches per chunk", f"{np.mean(fetches) / 2:.2f}"  # there were two runs


def start_rows(folder):
    def python_seconds(*arguments):
        command = [sys.executable, *arguments]
        return best_seconds(partial(subprocess.run, command, check=True, capture_output=True), 15)

    ours, peer = python_seconds("-m", "segtransfer", "--help"), python_seconds("-c", "import numpy")
    yield "segtransfer --help", beside(ours, "importing NumPy", peer)
    command = ("segment", learnt_model(), part("epfl", "test").entries[0].image)
    ours = min(run(*command, "-o", folder / "mask.tif") for _ in range(6)).seconds
    yield "segment, a learnt model, 31 M voxels", f"{ours:.1f} s"


def product_rate():
    """Return the operations per second of a large matrix product on one core."""
    square = np.ones((1500, 1500), np.float32)
    with single_threaded_blas():
        return 2 * len(square) ** 3 / best_seconds(lambda: square @ square)


def profile(model, path):
    def segment():
        image = open_image(path)
        segmenter = model.segmenter(image)
        segmenter.compute(0, whole(image))
        return np.prod(segmenter.resampled(0).shape)

    grid_points, profiler = segment(), cProfile.Profile()
    profiler.runcall(segment)
    stats = pstats.Stats(profiler)
    times = {
        stage: sum(
            row[3]
            for (file, _, function), row in stats.stats.items()
            if function == name and file.endswith(module or "")
        )
        for stage, (module, name) in STAGES.items()
    }
    return grid_points, times, stats.total_tt


def stage_rows(folder):
    """Where one core's time goes, and how near the largest stages are to the hardware."""
    large, rate = np.ones((2, 2**25), np.float32), product_rate()
    bandwidth = large.nbytes / best_seconds(lambda: np.copyto(*large))
    for file, target in ((filters_model(), "epfl"), (ridges_model("chase", "stare"), "stare")):
        model = load_model(file)
        with single_threaded_blas():
            points, times, total = profile(model, part(target).entries[0].image)
        shares = ", ".join(f"{stage} {taken / total:.0%}" for stage, taken in times.items())
        yield f"{model.recipe.name}, one image", f"{total:.2f} s: {shares}"
        scored = 2 * points * model.classifier.machines[0].expansion.vectors.size / times["scoring"]
        yield "its scoring", f"{scored / rate:.0%} of a matrix product's rate"
        written = 4 * points * model.extractors.count / times["features"]
        yield "its table of features", f"{written / bandwidth:.0%} of the memory's bandwidth"


def operations(architecture, points):
    """Count the convolutions' multiplications and additions."""
    total = 0
    for name, layer in architecture.layers().items():
        level = {"stem": 0, "head": 0, "bottom": len(architecture.widths) - 1}.get(name)
        level = int(name[-1]) if level is None else level
        total += 2 * layer.inputs * layer.outputs * layer.kernel**2 * points / 4**level
    return total


def network_rows(folder):
    network = load_model(learnt_model()).student.network.unet
    pool = network.architecture.pool
    shape = (1, *np.multiply(NETWORK_TILE, (1, pool, pool)))
    pixels = np.random.default_rng(0).standard_normal(shape, np.float32)
    inner = tuple(slice(0, length) for length in NETWORK_TILE)
    with single_threaded_blas():
        seconds = best_seconds(lambda: list(network.extract(pixels, inner, 1.0)))
    rate = operations(network.architecture, math.prod(NETWORK_TILE)) / seconds
    share = f"{rate / product_rate():.2f} of a matrix product's rate"
    yield "the network alone, one core", f"{rate / 1e9:.0f} GFLOP/s, {share}"


def crop():
    return np.asarray(part("epfl", "test").images[0])


def segment(folder, volume, *options, how=run, ending="ome.zarr"):
    outputs = ["-o", folder / f"mask.{ending}", "--instances", folder / f"objects.{ending}"]
    return how("segment", learnt_model(), volume, *outputs, *options)


@contextmanager
def cluster(folder, workers):
    """Give the option that names a new cluster, and its processes with the scheduler's first."""
    file = folder / "scheduler.json"
    common = [f"--scheduler-file={file}", "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
    roles = [["scheduler", "--port=0"], *[["worker", "--nthreads=1", "--no-nanny"]] * workers]
    commands = ([sys.executable, "-m", "dask", *role, *common] for role in roles)
    processes = [psutil.Popen(command, stderr=subprocess.DEVNULL) for command in commands]
    try:
        with Client(scheduler_file=file, set_as_default=False) as client:
            client.wait_for_workers(workers)
            address = client.scheduler.address
        yield f"--scheduler={address}", processes
    finally:
        for process in processes:
            process.kill()
            process.wait()
        file.unlink(missing_ok=True)


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def whole_job(folder, volume, *options):
    outputs = ["-o", folder / "mask.ome.zarr", "--split", "--table", folder / "objects.csv"]
    return run("segment", learnt_model(), volume, *outputs, *options)


def kept_volume(shape, ending="ome.zarr"):
    """Return the crop mirrored to a shape. It is written once, and stays beside the models."""
    if not (path := RESULTS / f"timed-{math.prod(shape) // 10**9}G.{ending}").exists():
        unfinished = path.with_name(f"unfinished.{ending}")
        if ending == "tif":
            tifffile.imwrite(unfinished, mirrored(crop(), shape, slice(None)))
        else:
            mirrored_ome_zarr(unfinished, crop(), shape)
        unfinished.rename(path)
    return path


def job_rows(folder):
    """Each time is the best of three, the first of which may compile."""
    per_crop = min(forest_seconds(part("epfl")) for _ in range(3))
    peer = per_crop * math.prod(ONE_G) / part("epfl").truths[0].size
    yield "the forest", f"{math.prod(ONE_G) / peer / 1e6:.1f} M voxels/s"
    objects = ["--split", "--table", folder / "objects.csv"]
    for ending in ("tif", "ome.zarr"):
        files = [kept_volume(ONE_G, ending), "--spacing=5,5,5nm", "-o", folder / f"mask.{ending}"]
        for work, options in (("the mask alone", []), ("with --split --table", objects)):
            cost = min(run("segment", learnt_model(), *files, *options) for _ in range(3))
            result = beside(cost.seconds, "the forest", peer)
            yield f"{work}, 1 G voxels, {ending}", f"{result}; {cost.cpu_seconds:.1f} s of CPU"
    tile_shape = load_model(learnt_model()).segmenter(kept_volume(ONE_G)).tile_shape
    ratio = border_error_ratio(open_image(folder / "mask.ome.zarr"), tile_shape)
    yield f"errors within {NEAR} voxels of a tile's border, against elsewhere", f"{ratio:.2f}"


def workers_rows(folder):
    """Two jobs at once share only the hardware, and so show the most that two threads can gain."""
    volume = kept_volume(FOUR_G)

    def seconds(workers, place=folder):
        place.mkdir(exist_ok=True)
        return whole_job(place, volume, f"--workers={workers}").seconds

    one, two = np.min([(seconds(1), seconds(2)) for _ in range(3)], axis=0)
    yield "two threads against one, 4 G voxels", f"{one / two:.2f} ({two:.1f} s)"
    with ThreadPoolExecutor(2) as pool:
        both = np.mean(list(pool.map(partial(seconds, 1), [folder / "a", folder / "b"])))
    yield "two jobs of one thread at once, against one after the other", f"{2 * one / both:.2f}"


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
    volume = kept_volume(FOUR_G)
    with cluster(folder, 2) as (option, processes):
        groups = [processes[:1], processes[1:]]
        before = [cpu_seconds(group) for group in groups]
        starter = whole_job(folder, volume, option)
        scheduler, workers = np.subtract([cpu_seconds(group) for group in groups], before)
        fixed = whole_job(folder, volume, option, "--roi=:8,:64,:64").cpu_seconds
        start = cpu_seconds(groups[0])
        time.sleep(IDLE_SECONDS)
        idle = (cpu_seconds(groups[0]) - start) / IDLE_SECONDS * starter.seconds
    total = starter.cpu_seconds + scheduler + workers
    yield "4 G voxels with --split --table, on a local cluster", f"{starter.seconds:.0f} s"
    yield "its workers' CPU time", f"{workers:.0f} s"
    yield "the scheduler's", f"{scheduler:.1f} s, {scheduler / total:.1%}"
    share = f"{starter.cpu_seconds:.1f} s, {starter.cpu_seconds / total:.1%}"
    yield "the starting process's", share
    yield "the two together", f"{(scheduler + starter.cpu_seconds) / total:.1%}"
    yield "what that process takes for a tiny region", f"{fixed:.1f} s"
    yield "what the scheduler takes for as long with no job", f"{idle:.1f} s"
    growing = scheduler - idle + starter.cpu_seconds - fixed
    yield "the two together, less those costs", f"{growing / total:.1%}"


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
        yield work, f"{among / alone:.1f} ({among:.1f} s)"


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
        yield f"peak memory, {work}", f"{cost.peak_bytes / GIB:.2f} GiB of --memory {budget}GiB"


def learning_rows(folder):
    cost = learn()
    result = f"{cost.seconds:.0f} s, {cost.peak_bytes / GIB:.2f} GiB"
    yield "adapt --learn on EPFL", result


PARTS = {
    "stacks": stack_rows,
    "photographs": photograph_rows,
    "url": url_rows,
    "start": start_rows,
    "stages": stage_rows,
    "network": network_rows,
    "learning": learning_rows,
    "job": job_rows,
    "workers": workers_rows,
    "large": large_rows,
    "sparse": sparse_rows,
    "memory": memory_rows,
}

if __name__ == "__main__":
    print_timings(__doc__, PARTS)
