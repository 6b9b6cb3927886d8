"""The g-ratios of a model's masks beside those of the labels, and the tips of a traced neuron.

    python benchmarks/fibres.py [sheaths] [tips] [--model FILE]

FILE segments myelin and axons. Without it, one is trained with filters on the first five images of
myelin_sem. The last five are scored. Fibres are paired where their axons have an IoU above 0.5.
The tips are those of DIADEM's OP_1, without pieces under 100 voxels.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
from protocol import part

from segtransfer import load_model, measure, open_image, train
from segtransfer.io.annotations.swc import read_swc

LEAST_AXON = "12vx"
SCALE = 0.5  # sheaths are only a few pixels thick


def fibres(mask):
    """Return each pixel's object, and by object the g-ratio of whole fibres, or NaN."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "objects.tif")
        options = {"classes": "1=myelin,2=axon", "sheath": "myelin", "min_size": LEAST_AXON}
        table = measure(mask, instances=path, **options).table
        ids = np.asarray(open_image(path)).astype(np.int64)
    ratios = np.full(ids.max() + 1, np.nan)
    ratios[table["id"]] = np.where(table["touches_border"], np.nan, table["g_ratio"])
    return ids.ravel(), ratios


def sheath_rows(file):
    known, scored = part("myelin_sem"), part("myelin_sem", "test")
    if file is None:
        labels = [entry.labels for entry in known.entries]
        model = train(known.images, labels, known.recipe, classes=known.classes, scale=SCALE)
    else:
        model = load_model(file)
    values = np.array([0, 2, 1] if model.class_names[0] == "axon" else [0, 1, 2], np.uint8)
    print(
        "| image | true fibres | paired | true g-ratio | ours | correlation |\n" + "|---" * 6 + "|"
    )
    pooled, means = [], []
    for image, truth in zip(scored.images, scored.truths, strict=True):
        mask = values[model.segment(image).compute()]
        (true_ids, true), (ids, ours) = fibres(truth[0]), fibres(mask)
        pairs, shared = np.unique(true_ids * len(ours) + ids, return_counts=True)
        first, second = np.divmod(pairs, len(ours))
        is_pair = 3 * shared > np.bincount(true_ids)[first] + np.bincount(ids)[second]
        paired = np.column_stack([true[first[is_pair]], ours[second[is_pair]]])
        pooled.append(paired[np.isfinite(paired).all(axis=1)])
        means.append((np.isfinite(true).sum(), np.nanmean(true), np.nanmean(ours)))
        print_fibres(image.name, *means[-1], pooled[-1])
    count, true, ours = np.array(means).T
    print_fibres("all", int(count.sum()), true.mean(), ours.mean(), np.concatenate(pooled))


def print_fibres(name, count, true, ours, paired):
    correlation = np.corrcoef(*paired.T)[0, 1] if len(paired) > 2 else np.nan
    print(f"| {name} | {count} | {len(paired)} | {true:.3f} | {ours:.3f} | {correlation:.2f} |")


def tip_rows(_):
    data = part("diadem")
    image, tracing = data.images[0], data.entries[0].labels
    parents = read_swc(Path(tracing))[2]
    tips = len(parents) - len(np.unique(parents))
    print(
        f"| mask | `--prune` | tips | length |\n{'|---' * 4}|\n| the tracing itself | | {tips} | |"
    )
    model = train([image], [tracing], "ridges")
    with tempfile.TemporaryDirectory() as folder:
        swc = Path(folder, "tree.swc")
        for name, mask in (
            ("drawn from it", data.truths[0]),
            ("ours", model.segment(image).compute()),
        ):
            for prune in (None, "5px", "10px", "20px"):
                options = {"swc": swc, "min_size": "100vx", "prune": prune, "overwrite": True}
                measure(open_image(mask, spacing=image.stored.geometry), **options)
                nodes, _, parents = read_swc(swc)
                length = np.linalg.norm((nodes - nodes[parents]) * image.aspect, axis=1).sum()
                tips = len(nodes) - len(np.unique(parents))
                print(f"| {name} | {prune or ''} | {tips} | {length:.0f} |", flush=True)


PARTS = {"sheaths": sheath_rows, "tips": tip_rows}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--model")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in arguments.parts:
        PARTS[name](arguments.model)


if __name__ == "__main__":
    main()
