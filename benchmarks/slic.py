"""3D SLIC beside SimpleITK (speed) and scikit-image (boundary recall), each on one thread.

The image is the middle of the EPFL test crop, found through the SEGTRANSFER_DATA variable.
"""

import os
import timeit
from pathlib import Path

import numpy as np
import SimpleITK
import tifffile
from scipy import ndimage
from skimage import segmentation

from segtransfer.filters.slic import COMPACTNESS, slic
from segtransfer.filters.supervoxels import supervoxel_means

STEP = 8
ITERATIONS = 10
SHAPE = (48, 320, 320)


def read_middle(path: Path) -> np.ndarray:
    stack = tifffile.imread(path)
    return stack[
        tuple(slice((n - k) // 2, (n + k) // 2) for n, k in zip(stack.shape, SHAPE, strict=True))
    ]


def quality(labels: np.ndarray, truth: np.ndarray) -> str:
    """Ragged outlines raise recall by chance, so their share of all voxels is given beside it."""
    outlines = segmentation.find_boundaries(labels)
    wanted = segmentation.find_boundaries(truth)
    near = ndimage.binary_dilation(outlines)
    best = (supervoxel_means(truth, labels) > 0.5)[labels]
    return (
        f"{len(np.unique(labels))} supervoxels, boundary recall {outlines[wanted].mean():.3f} "
        f"({near[wanted].mean():.3f} within one voxel), outline share {outlines.mean():.3f}, "
        f"best possible IoU {(best & truth).sum() / (best | truth).sum():.3f}"
    )


def simpleitk_slic(block: np.ndarray) -> np.ndarray:
    method = SimpleITK.SLICImageFilter()
    method.SetSuperGridSize([STEP] * 3)
    method.SetSpatialProximityWeight(COMPACTNESS)
    method.SetMaximumNumberOfIterations(ITERATIONS)
    method.SetEnforceConnectivity(True)
    method.SetNumberOfThreads(1)
    method.SetNumberOfWorkUnits(1)
    return SimpleITK.GetArrayFromImage(method.Execute(SimpleITK.GetImageFromArray(block)))


def skimage_slic(block: np.ndarray) -> np.ndarray:
    # It divides the grey values by their range, so this compactness is the same as ours.
    compactness = COMPACTNESS / np.ptp(block)
    return segmentation.slic(
        block, block.size // STEP**3, compactness, ITERATIONS, channel_axis=None
    )


def measure() -> list[dict]:
    if "SEGTRANSFER_DATA" not in os.environ:
        raise SystemExit("Set SEGTRANSFER_DATA to the folder that holds em/epfl.")
    folder = Path(os.environ["SEGTRANSFER_DATA"], "em", "epfl", "test")
    grey, truth = read_middle(folder / "image.tif"), read_middle(folder / "labels.tif") > 0
    block = ((grey - grey.mean()) / grey.std()).astype(np.float32)

    def our_slic() -> np.ndarray:
        return slic(block, STEP, iterations=ITERATIONS)

    ours = quality(our_slic(), truth)  # also compiles
    ours_s = min(timeit.repeat(our_slic, number=1, repeat=3))
    rows = []
    for peer, method, target in (
        ("SimpleITK", simpleitk_slic, 12),
        ("scikit-image", skimage_slic, 1),
    ):
        start = timeit.default_timer()
        labels = method(block)
        peer_s = timeit.default_timer() - start
        rows.append(
            {
                "work": f"3D SLIC of {SHAPE} voxels, step {STEP}, {ITERATIONS} iterations",
                "peer": peer,
                "ours_s": ours_s,
                "peer_s": peer_s,
                "target": target,
                "note": f"Ours: {ours}. {peer}: {quality(labels, truth)}.",
            }
        )
    return rows


if __name__ == "__main__":
    for row in measure():
        print(f"{row['peer_s'] / row['ours_s']:5.1f}x", row)
