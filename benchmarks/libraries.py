"""What a whole job costs with a library in place of one of our kernels.

    python benchmarks/libraries.py [PART ...]

Times are processor seconds with one worker, start-up included, and the best of three runs in
turns. ``stand_ins.py`` swaps the kernels, and needs opencv-python-headless for OpenCV's.
scikit-image's Gaussians and morphology are SciPy's.
"""

import shutil
from pathlib import Path

import numpy as np
import tifffile
from commands import filters_model, learnt_model, print_timings, repeated_crop, ridges_model, run
from protocol import part

from segtransfer import open_image

ROUNDS = 3
REPEATS = (4, 2, 1)  # of the EPFL crop: 252 M voxels
LEARNT_REPEATS = (8, 2, 2)  # 1 G voxels
MASK_REPEATS = (4, 4)  # along y and x
FILTERS = ("opencv_gaussians", "scipy_gaussians", "opencv_morphology", "scipy_morphology")


def compared(folder, work, command, stand_ins):
    """Yield a row for each stand-in. ``command`` is given the folder that its masks go to."""
    seconds = {name: [] for name in ("ours", *stand_ins)}
    for _ in range(ROUNDS):
        for name, times in seconds.items():
            shutil.rmtree(folder / name, ignore_errors=True)
            program = (Path(__file__).with_name("stand_ins.py"), name)
            times.append(run(*command(folder / name), "--workers=1", program=program).cpu_seconds)
    ours = min(seconds["ours"])
    yield work, f"{ours:.1f} s"
    for name in stand_ins:
        changed = sum(
            np.count_nonzero(tifffile.imread(mask) != tifffile.imread(folder / name / mask.name))
            for mask in (folder / "ours").glob("*mask.tif")
        )
        yield f"with {name}", f"{min(seconds[name]) / ours:.2f} times; {changed} voxels differ"


def segmenting(folder, work, model, repeats, stand_ins):
    tifffile.imwrite(image := folder / "stack.tif", volume := repeated_crop(repeats))

    def command(output):
        return "segment", model, image, "--spacing=5,5,5nm", "-o", output / "mask.tif"

    return compared(folder, f"{work}, {volume.size / 1e6:.0f} M voxels", command, stand_ins)


def filter_rows(folder):
    stand_ins = (*FILTERS, "scipy_resampling", "numpy_diffusion")
    return segmenting(folder, "segment, filters", filters_model(), REPEATS, stand_ins)


def learnt_rows(folder):
    return segmenting(folder, "segment, learnt", learnt_model(), LEARNT_REPEATS, ["numpy_halving"])


def ridge_rows(folder):
    model, inputs = ridges_model("chase", "stare"), [e.image for e in part("stare").entries]
    work, stand_ins = f"batch, ridges, {len(inputs)} photographs", (*FILTERS, "numpy_compression")
    return compared(folder, work, lambda output: ("batch", model, *inputs, "-o", output), stand_ins)


def measuring(folder, work, mask, option, stand_ins):
    tifffile.imwrite(path := folder / "objects.tif", mask.astype(np.uint8))

    def command(output):
        outputs = ("--table", output / "objects.csv", "--instances", output / "mask.tif")
        return "measure", path, option, *outputs

    return compared(folder, f"measure {option}, {work}", command, stand_ins)


def object_rows(folder):
    axons = np.asarray(open_image(part("myelin_sem", "all").entries[0].labels)) == 2
    stand_ins = ("qhull", "scipy_paths", "scipy_depths")
    yield from measuring(folder, "axons", np.tile(axons, MASK_REPEATS), "--split", stand_ins)
    vessels = np.asarray(open_image(part("vessels_3d", "all").entries[0].labels)) > 0
    stand_ins = ("scipy_catchments", "scipy_radii")
    yield from measuring(folder, "vessels", np.tile(vessels, MASK_REPEATS), "--ridges", stand_ins)


PARTS = {
    "objects": object_rows,
    "filters": filter_rows,
    "learnt": learnt_rows,
    "ridges": ridge_rows,
}

if __name__ == "__main__":
    print_timings(__doc__, PARTS)
