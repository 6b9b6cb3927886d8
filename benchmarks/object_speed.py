"""The cost of ``measure``: beside scikit-image, beside an earlier release, and on hard shapes.

    python benchmarks/object_speed.py [peer] [release] [start] [hard] [--release FOLDER]

FOLDER holds the ``segtransfer`` package of the release, as ``git archive`` unpacks it. Times are
processor seconds with one worker, and ours include the start of the process. Against the
release, they are the best of several runs in turns.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from commands import GIB, mirrored, run
from protocol import part
from scipy import ndimage
from skimage import feature, measure, segmentation

PEER_SHAPE = (64, 640, 768)
PEER_COLUMNS = ("label", "area", "centroid", "bbox", "axis_major_length", "axis_minor_length")
MEMORY = "0.75GiB"


def cost(folder, mask, *options, package=None):
    """Measure a corner first, which compiles what is not cached yet."""
    for name, pixels in (("corner", mask[:40, :70, :70]), ("mask", mask)):
        tifffile.imwrite(path := folder / f"{name}.tif", pixels.astype(np.uint8))
        common = ["--table", folder / "objects.csv", "--workers=1", "--spacing=5,5,5nm"]
        found = run("measure", path, *common, *options, folder=package)
    return found


def specks(count):
    """Cubes of three voxels a side, each of which lacks a few."""
    side = round((count / 20) ** 0.5)
    cells = np.zeros((20, 4, side, 4, side, 4), bool)
    cells[:, :3, :, :3, :, :3] = np.random.default_rng(0).random((20, 3, side, 3, side, 3)) < 0.9
    return cells.reshape(80, 4 * side, 4 * side)


def network(shape):
    """Tubes that fill a tenth of the volume: where two smooth random fields are both near 0."""
    random = np.random.default_rng(0)
    fields = [
        ndimage.gaussian_filter(random.standard_normal((64, 256, 256), "f4"), 4) for _ in "ab"
    ]
    return mirrored(np.hypot(*(field / field.std() for field in fields)) < 0.45, shape, slice(None))


def peer_rows(folder, release):
    mask = mirrored(part("epfl", "test").truths[0] > 0, PEER_SHAPE, slice(None))
    ours, start = cost(folder, mask, "--split"), time.process_time()
    depth = ndimage.distance_transform_edt(mask)
    peaks = feature.peak_local_max(depth, min_distance=20, labels=measure.label(mask))
    markers = np.zeros(mask.shape, np.int32)
    markers[*peaks.T] = np.arange(1, len(peaks) + 1)
    labels = segmentation.watershed(-depth, markers, mask=mask)
    measure.regionprops_table(labels, properties=PEER_COLUMNS)
    work = f"`measure --split --table`, {mask.size / 1e6:.0f} M voxels"
    yield work, "scikit-image", ours.cpu_seconds, time.process_time() - start


def release_rows(folder, release):
    for work, mask, options in (
        ("200,000 tiny objects", specks(200_000), []),
        ("`--ridges`, a dense network of 17 M voxels", network((64, 512, 512)), ["--ridges"]),
    ):
        costs = [cost(folder, mask, *options, package=at) for at in (None, release) * 2]
        yield work, "the release", *(min(one.cpu_seconds for one in costs[n::2]) for n in (0, 1))


def start_rows(folder, release):
    """Both run one model of the release. These are seconds on the clock, with all cores."""
    model = Path(__file__).resolve().parents[1] / "tests/released/4d7ddea/models/mitochondria.model"
    command = ("segment", model, part("epfl", "test").entries[0].image, "-o", folder / "mask.tif")
    costs = [run(*command, folder=at).seconds for at in (None, release) * 6]
    yield "a learnt `segment`, 31 M voxels", "the release", min(costs[::2]), min(costs[1::2])


def hard_rows(folder, release):
    """Each shape at two sizes, of which the second has ten times the voxels."""
    shapes = ((64, 400, 400), (160, 800, 800))
    for work, masks, options in (
        ("a solid mask, `--split`", (np.ones(shape, bool) for shape in shapes), ["--split"]),
        ("a solid mask, `--ridges`", (np.ones(shape, bool) for shape in shapes), ["--ridges"]),
        ("a network, `--split`", map(network, shapes), ["--split"]),
        ("a network, `--ridges`", map(network, shapes), ["--ridges"]),
        ("a million specks", map(specks, (100_000, 1_000_000)), []),
    ):
        small, large = (cost(folder, mask, *options, f"--memory={MEMORY}") for mask in masks)
        peak = f"{large.peak_bytes / GIB:.2f} GiB with `--memory {MEMORY}`"
        yield f"{work}: {peak}", "a tenth of it", large.cpu_seconds, small.cpu_seconds


PARTS = {"peer": peer_rows, "release": release_rows, "start": start_rows, "hard": hard_rows}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["peer", "hard"])
    parser.add_argument("--release", type=Path)
    arguments = parser.parse_args()
    if {"release", "start"} & {*arguments.parts} and arguments.release is None:
        parser.error("Give --release FOLDER.")
    print("| work | beside | ours (s) | that (s) | that over ours |\n" + "|---" * 5 + "|")
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as folder:
            for work, peer, ours, theirs in PARTS[name](Path(folder), arguments.release):
                cells = f"{ours:.1f} | {theirs:.1f} | {theirs / ours:.2f}"
                print(f"| {work} | {peer} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
