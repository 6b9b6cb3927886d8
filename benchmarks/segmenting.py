"""The commands from file to file, start-up included, beside the forest on the same cores.

The forest's start-up, training and writing are not counted, and for EM it is timed on one crop.
"""

import logging
import tempfile
import time
from pathlib import Path

import forest
import numpy as np
import tifffile
from commands import adapted, best_of_two, filters_model, learnt_model, run
from protocol import part, whole

from segtransfer import open_image

REPEATS, LEARNT_REPEATS = (4, 2, 1), (8, 2, 2)  # of the EPFL crop: 252 M and 1 G voxels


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
    epfl = part("epfl")
    per_crop = forest_seconds(epfl)
    for name, model, repeats, target in (
        ("filters", filters_model(), REPEATS, 18),
        ("a learnt model", learnt_model(), LEARNT_REPEATS, 35),
    ):
        volume = np.tile(np.asarray(epfl.images[0]), repeats)
        tifffile.imwrite(large := folder / "large.tif", volume)
        ours = best_of_two(
            "segment", model, large, "--spacing=5,5,5nm", "-o", folder / "m.tif"
        ).seconds
        peer = per_crop * np.prod(repeats)
        rates = [f"{volume.size / 1e6 / taken:.1f}" for taken in (ours, peer)]
        yield {
            "work": f"segment, mitochondria, {name}, {volume.size / 1e6:.0f} M voxels",
            "peer": "the forest",
            "ours_s": ours,
            "peer_s": peer,
            "target": target,
            "note": "{} against {} M voxels/s".format(*rates),
        }


def photograph_row(folder, source, target):
    adapted(part(source), part(target)).save(folder / "ridges.model")
    photographs = part(target, "all").entries
    inputs = [entry.image for entry in photographs]
    outputs = (folder / f"{target}-{turn}" for turn in (1, 2))  # a finished image would be skipped
    ours = min(run("batch", folder / "ridges.model", *inputs, "-o", new) for new in outputs).seconds
    return {
        "work": f"batch, ridges, per photograph of {target}",
        "peer": "the forest",
        "ours_s": ours / len(photographs),
        "peer_s": forest_seconds(part(target)) / len(part(target).entries),
        "target": 4,
        "note": f"{len(photographs)} photographs, with the HTML report",
    }


def measure() -> list[dict]:
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pairs = [("chase", "stare"), ("stare", "chase")]
        return [*stack_rows(folder), *(photograph_row(folder, *pair) for pair in pairs)]
