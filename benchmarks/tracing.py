"""Ridges in 3D: train on DIADEM's OP_1 with its SWC tracing, and find the centrelines of OP_2.

A tracing gives no reliable width, so centrelines are scored: a point of either kind counts as
matched within 4 pixels of one of the other kind. The picture goes to results/.
"""

import logging
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from protocol import guided, part, whole
from scipy.spatial import KDTree

from segtransfer import train
from segtransfer.blocks.skeleton import centrelines

TOLERANCE, SEEDS = 4.0, 5


def matched(points, others, aspect):
    return np.mean(KDTree(others * aspect).query(points * aspect)[0] <= TOLERANCE)


def main():
    logging.disable(logging.WARNING)
    source, target = part("diadem"), part("diadem", "test")
    image = target.images[0]
    reference = train(source.images, [entry.labels for entry in source.entries], "ridges")
    traced = np.argwhere(centrelines(target.truths[0]))

    def fit(clicks):
        return reference.adapt(image, clicks)

    runs = {
        "no clicks": [fit(None)],
        "guided 40": [next(guided(fit, target, [40], seed))[1] for seed in range(SEEDS)],
    }
    print("| OP_1 to OP_2 | precision | recall |\n|---|---|---|")
    for name, models in runs.items():
        masks = (model.segmenter(image).compute(0, whole(image))["mask"] for model in models)
        found = [np.argwhere(centrelines(mask)) for mask in masks]
        precision = np.mean([matched(points, traced, image.aspect) for points in found])
        recall = np.mean([matched(traced, points, image.aspect) for points in found])
        print(f"| {name} | {precision:.2f} | {recall:.2f} |", flush=True)

    figure = Figure(figsize=(14, 7), layout="constrained")
    panels = zip(figure.subplots(1, 2), (traced, found[0]), ("tracing", "ours"), strict=True)
    for panel, points, title in panels:
        panel.imshow(image.read(whole(image))[0].max(axis=0), cmap="gray")
        panel.plot(points[:, 2], points[:, 1], "r.", markersize=1.5)
        panel.set(title=title, xticks=[], yticks=[])
    Path("results").mkdir(exist_ok=True)
    figure.savefig("results/tracing.png")


if __name__ == "__main__":
    main()
