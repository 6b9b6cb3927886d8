"""Can a person answer the suggested points? Their distance from true outlines, and their spread.

    python benchmarks/suggestions.py [--pairs vnc:epfl] [--seeds 5]

The 30 points that follow 10 random clicks are judged, on the images that the clicks come from.
"""

import argparse
import logging

import numpy as np
from protocol import PAIRS, guided, part, whole
from scipy import ndimage

from segtransfer import train
from segtransfer._cache import CACHE
from segtransfer.interactive.preview import Previewer


def judged(pool, places):
    """Return the share near an outline, and the most on one object and in 2 % of an image."""
    reach = 0 if pool.recipe == "ridges" else 4
    near, objects = [], []
    for number, z, y, x in places:
        plane = pool.truths[number][z]
        around = np.s_[max(y - reach, 0) : y + reach + 1, max(x - reach, 0) : x + reach + 1]
        if not reach:  # on a line, the outline is the pixel on either side of its border
            around = np.s_[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2]
        near.append(plane[around].any() and not plane[around].all())
    if reach:
        numbered = ndimage.label(pool.truths[0])[0][*places[:, 1:].T]
        objects = np.bincount(numbered)[1:]
    half = np.multiply(pool.truths[0].shape[1:], 0.02**0.5 / 2)
    together = (np.abs(places[:, None, 2:] - places[:, 2:]) <= half).all(axis=2)
    together &= places[:, None, 0] == places[:, 0]
    return np.mean(near), max(objects, default=0), together.sum(axis=1).max()


def measure(source, target, seeds):
    data, pool, rows = part(source), part(target), []
    reference = train(data.images, data.truths, data.recipe, mask=data.masks)
    for seed in range(seeds):
        models = guided(lambda clicks: reference.adapt(pool.images, clicks), pool, [10, 40], seed)
        (_, first), (_, last) = models
        before, after = (
            {*map(tuple, pool.as_places(m.clicks(pool.images)))} for m in (first, last)
        )
        masks = (
            Previewer(image).view(last, whole(image), layers=["mask"])["mask"]
            for image in pool.images
        )
        rows.append([*judged(pool, np.array(list(after - before))), pool.score(masks)])
    return np.mean(rows, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", nargs="*", default=list(map(":".join, PAIRS)))
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    CACHE.resize(4 * 2**30)
    print("| pair | near an outline | most on one object | most in 2 % of an image | score |")
    for source, target in (pair.split(":") for pair in options.pairs):
        near, on_object, in_part, score = measure(source, target, options.seeds)
        cells = f"{near:.0%} | {on_object:.1f} | {in_part:.1f} | {score:.3f}"
        print(f"| {source} to {target} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
