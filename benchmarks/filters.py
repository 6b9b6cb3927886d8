"""Gaussian filters, the steerable bank and morphology beside scipy.ndimage, on one core."""

import timeit
from functools import partial

import numpy as np
from scipy import ndimage

from segtransfer.filters.gaussian import gaussian
from segtransfer.filters.morphology import opening
from segtransfer.filters.steerable import TRUNCATE, steerable_features

TARGET = 8
SIGMAS = (1, 2, 4)


def compare(work, peer, ours, theirs, note="") -> dict:
    """Take the best of three alternating rounds, so that both meet the same machine."""
    ours()  # compiles
    rounds = [
        (min(timeit.repeat(ours, number=1, repeat=3)), timeit.timeit(theirs, number=1))
        for _ in range(3)
    ]
    ours_s, peer_s = map(min, zip(*rounds, strict=True))
    return {
        "work": work,
        "peer": peer,
        "ours_s": ours_s,
        "peer_s": peer_s,
        "target": TARGET,
        "note": note,
    }


def scipy_bank(image):
    """The 14 derivatives per scale, sharing the y passes as ours do."""
    derivatives = []
    for sigma in SIGMAS:
        for y_order in range(5):
            rows = ndimage.gaussian_filter1d(image, sigma, 1, y_order, truncate=TRUNCATE)
            for x_order in range(y_order == 0, 5 - y_order):
                derivatives.append(
                    ndimage.gaussian_filter1d(rows, sigma, 2, x_order, truncate=TRUNCATE)
                )
    return derivatives


def measure() -> list[dict]:
    rng = np.random.default_rng(0)
    stack, image = (
        rng.standard_normal(shape, np.float32) for shape in [(64, 256, 256), (1, 700, 700)]
    )
    rows = []
    for name, block, along_z in ("64x256x256", stack, 1), ("700x700", image, 0):
        for sigma in 0.7, 2, 8:
            sigmas = (sigma * along_z, sigma, sigma)
            ours = partial(gaussian, block, sigmas)
            theirs = partial(ndimage.gaussian_filter, block, sigmas, truncate=3)
            rows.append(compare(f"Gaussian, sigma {sigma}, {name}", "scipy.ndimage", ours, theirs))
        ours = partial(opening, block, (4 * along_z, 4, 4))
        theirs = partial(ndimage.grey_opening, block, (1 + 8 * along_z, 9, 9))
        rows.append(compare(f"Box opening, radius 4, {name}", "scipy.ndimage", ours, theirs))
    ours, theirs = partial(steerable_features, image, SIGMAS), partial(scipy_bank, image)
    note = "SciPy shares its y passes too, and does not steer"
    rows.append(
        compare("Steerable bank, 42 features, 700x700", "scipy.ndimage", ours, theirs, note)
    )
    return rows


if __name__ == "__main__":
    for row in measure():
        print(f"{row['peer_s'] / row['ours_s']:5.1f}x", row)
