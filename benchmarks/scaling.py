"""Time and memory of ``segtransfer segment --instances`` on a volume far larger than memory.

The volume is the EPFL test crop, mirrored to 4.2 G voxels and written to disk (about 5 GB in all).
The model is cdeep3m's, adapted with 40 simulated clicks on the EPFL training crop. Every run is a
process of its own, start-up included. SEGTRANSFER_DATA names the folder of the data sets.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import tifffile

from segtransfer import load_model, open_image, train
from segtransfer.examples import simulated_clicks

TENTH = (288, 1280, 1152)
ORIGIN = (13, 101, 57)  # keeps the tiles' borders off the mirror planes
NEAR = 4  # voxels on either side of a border
GIB = 2**30


def mirrored_slices(crop, shape):
    """Yield the slices of a volume that repeats a crop, mirrored so that it has no seams."""
    z, y, x = (
        np.pad(np.arange(have), (0, start + want), "symmetric")[start : start + want]
        for have, want, start in zip(crop.shape, shape, ORIGIN, strict=True)
    )
    return (crop[index][y][:, x] for index in z)


def write_volume(path, image, shape):
    sizes = {f"PhysicalSize{a.upper()}": nm / 1000 for a, nm in image.spacing_nm.items()}
    slices, metadata = mirrored_slices(np.asarray(image), shape), {"axes": "ZYX", **sizes}
    tifffile.imwrite(path, slices, shape=shape, dtype=image.dtype, bigtiff=True, metadata=metadata)
    return path


def resident_bytes(process):
    """Linux and Windows keep the peak; elsewhere, polling has to find it."""
    with suppress(OSError, IndexError):
        status = Path(f"/proc/{process.pid}/status").read_text()
        return 1024 * int(status.split("VmHWM:")[1].split()[0])
    memory = process.memory_info()
    return getattr(memory, "peak_wset", memory.rss)


def segment(folder, image, workers):
    """Return a run's seconds and peak resident bytes."""
    command = [sys.executable, "-m", "segtransfer", "segment", folder / "model", image]
    command += ["-o", folder / "mask.tif", "--instances", folder / "instances.tif", "--overwrite"]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([*command, "--workers", str(workers)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, resident_bytes(process))
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"Segmenting {image} failed.")
    return time.perf_counter() - start, peak


def border_error_ratio(mask, truth, tile_shape):
    """Return the error rate next to the borders between tiles, over the rate elsewhere."""
    shape = mask.spatial_shape
    near = [np.zeros(length, bool) for length in shape]
    for marks, step in zip(near, tile_shape, strict=True):
        for border in range(step, len(marks), step):
            marks[border - NEAR : border + NEAR] = True
    in_plane = near[1][:, None] | near[2]
    errors, voxels = np.zeros(2), np.zeros(2)
    for z, true in enumerate(mirrored_slices(truth, shape)):
        wrong = (mask.read((slice(z, z + 1), *(slice(0, n) for n in shape[1:])))[0, 0] > 0) != true
        beside = in_plane | near[0][z]
        errors += np.count_nonzero(wrong & beside), np.count_nonzero(wrong & ~beside)
        voxels += np.count_nonzero(beside), np.count_nonzero(~beside)
    return errors[0] / voxels[0] / (errors[1] / voxels[1]) if voxels[0] else math.nan


def adapted_model(data):
    reference, target = data / "em/cdeep3m/train", data / "em/epfl/train"
    clicks = simulated_clicks(tifffile.imread(target / "labels.tif") > 0, 40)
    return train(reference / "image.tif", reference / "labels.tif").adapt(
        target / "image.tif", clicks
    )


def rows(data, folder, scale):
    """Yield what was measured, its value and its target."""
    adapted_model(data).save(folder / "model")
    crops = {part: data / "em/epfl" / part / "image.tif" for part in ("train", "test")}
    segment(folder, crops["test"], 2)  # compiles the kernels, if they are not cached yet
    for part, path in crops.items():
        yield (
            f"peak memory, EPFL {part} crop",
            f"{segment(folder, path, 2)[1] / GIB:.2f} GiB",
            "< 2",
        )

    crop = open_image(crops["test"])
    tenth = tuple(round(length * scale ** (1 / 3)) for length in TENTH)
    full = (10 * tenth[0], *tenth[1:])
    volume = write_volume(folder / "volume.ome.tif", crop, tenth)
    (one, _), (two, peak) = segment(folder, volume, 1), segment(folder, volume, 2)
    size = f"{math.prod(tenth) / 1e9:.3g} G voxels"
    yield f"time and peak memory, {size}", f"{two:.1f} s, {peak / GIB:.2f} GiB", ""
    yield f"two workers against one, {size}", f"{one / two:.2f}x", ">= 1.7"

    seconds, peak = segment(folder, write_volume(volume, crop, full), 2)
    size = f"{math.prod(full) / 1e9:.3g} G voxels"
    yield f"peak memory, {size}", f"{peak / GIB:.2f} GiB", "< 2"
    yield f"time, {size}", f"{seconds:.1f} s, {math.prod(full) / seconds / 1e6:.1f} M voxels/s", ""
    yield "time for ten times the voxels", f"{seconds / two:.2f}x", "<= 11"

    truth = tifffile.imread(data / "em/epfl/test/labels.tif") > 0
    tile_shape = load_model(folder / "model").segmenter(volume).tile_shape
    ratio = border_error_ratio(open_image(folder / "mask.tif"), truth, tile_shape)
    yield (
        f"errors within {NEAR} voxels of a tile border, against elsewhere",
        f"{ratio:.2f}x",
        "<= 1.2",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="share of the full voxel count")
    parser.add_argument("--scratch", help="where the volume is written; not a folder in memory")
    arguments = parser.parse_args()
    if "SEGTRANSFER_DATA" not in os.environ:
        parser.error("set SEGTRANSFER_DATA to the folder that holds em/epfl and em/cdeep3m")
    data = Path(os.environ["SEGTRANSFER_DATA"])
    with tempfile.TemporaryDirectory(dir=arguments.scratch, ignore_cleanup_errors=True) as folder:
        print("| measure | result | target |\n|---|---|---|")
        for row in rows(data, Path(folder), arguments.scale):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
