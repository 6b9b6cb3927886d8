"""What measuring and editing objects cost: beside scikit-image, in bulk, and on hard shapes.

    python benchmarks/object_speed.py [PART ...]

Times are processor seconds with one worker, and ours include the start of the process.
"""

import time

import numpy as np
import pandas as pd
import tifffile
from commands import GIB, beside, mirrored, print_timings, run
from protocol import part
from scipy import ndimage
from skimage import feature, measure, segmentation

PEER_SHAPE = (64, 640, 768)
PEER_COLUMNS = ("label", "area", "centroid", "bbox", "axis_major_length", "axis_minor_length")
MEMORY = "0.75GiB"
BALLS = 20  # along each axis
BALL_SIDE = 16
DELETES = 4000


def cost(folder, mask, *options):
    """Measure a corner first, which compiles what is not cached yet."""
    for name, pixels in (("corner", mask[:40, :70, :70]), ("mask", mask)):
        tifffile.imwrite(path := folder / f"{name}.tif", pixels.astype(np.uint8))
        common = ["--table", folder / "objects.csv", "--workers=1", "--spacing=5,5,5nm"]
        found = run("measure", path, *common, *options)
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


def peer_rows(folder):
    mask = mirrored(part("epfl", "test").truths[0] > 0, PEER_SHAPE, slice(None))
    ours, start = cost(folder, mask, "--split"), time.process_time()
    depth = ndimage.distance_transform_edt(mask)
    peaks = feature.peak_local_max(depth, min_distance=20, labels=measure.label(mask))
    markers = np.zeros(mask.shape, np.int32)
    markers[*peaks.T] = np.arange(1, len(peaks) + 1)
    labels = segmentation.watershed(-depth, markers, mask=mask)
    measure.regionprops_table(labels, properties=PEER_COLUMNS)
    work = f"`measure --split --table`, {mask.size / 1e6:.0f} M voxels"
    yield work, beside(ours.cpu_seconds, "scikit-image", time.process_time() - start)


def many_rows(folder):
    for work, mask, options in (
        ("200,000 tiny objects", specks(200_000), []),
        ("`--ridges`, a dense network of 17 M voxels", network((64, 512, 512)), ["--ridges"]),
    ):
        yield work, f"{min(cost(folder, mask, *options).cpu_seconds for _ in range(2)):.1f} s"


def deleting_rows(folder):
    z, y, x = np.indices((BALL_SIDE,) * 3) - BALL_SIDE // 2
    ball = z**2 + y**2 + x**2 < 25
    numbers = np.arange(1, BALLS**3 + 1, dtype=np.uint16).reshape((BALLS,) * 3)
    tifffile.imwrite(objects := folder / "objects.tif", np.kron(numbers, ball))
    chosen = np.random.default_rng(0).permutation(np.argwhere(numbers))[:DELETES]
    edits = pd.DataFrame(BALL_SIDE * chosen + BALL_SIDE // 2, columns=list("zyx"))
    edits.assign(action="delete", group=range(DELETES)).to_csv(folder / "edits.csv", index=False)
    options = ["--edits", folder / "edits.csv", "-o", folder / "edited.tif", "--workers=1"]
    seconds = min(run("edit", objects, *options).cpu_seconds for _ in range(2))
    left = np.count_nonzero(tifffile.imread(folder / "edited.tif"))
    assert left == (numbers.size - DELETES) * ball.sum()
    yield f"`edit`, {DELETES:,} deletes among {numbers.size:,} objects", f"{seconds:.1f} s"


def hard_rows(folder):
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
        yield f"{work}: {peak}", beside(large.cpu_seconds, "a tenth of it", small.cpu_seconds)


PARTS = {"peer": peer_rows, "many": many_rows, "deleting": deleting_rows, "hard": hard_rows}

if __name__ == "__main__":
    print_timings(__doc__, PARTS)
