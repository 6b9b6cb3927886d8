"""Ridges in 3D: train on DIADEM's OP_1 with its SWC tracing, and find the centrelines of OP_2.

A tracing gives no reliable width, so centrelines are scored: a point of either kind counts as
matched within 4 pixels of one of the other kind. OP_2 shows other neurons that were not traced, so
precision is also given within 12 pixels of the tracing. The picture goes to results/.
"""

import logging
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from protocol import part, whole
from scipy.spatial import KDTree

from segtransfer import train
from segtransfer.objects.skeleton import centrelines

TOLERANCE, NEAR = 4.0, 12.0


def distances(points, others, aspect):
    return KDTree(others * aspect).query(points * aspect)[0]


def main():
    logging.disable(logging.WARNING)
    source, target = part("diadem"), part("diadem", "test")
    image = target.images[0]
    reference = train(source.images, [entry.labels for entry in source.entries], "ridges")
    traced = np.argwhere(centrelines(target.truths[0]))

    found = np.argwhere(centrelines(reference.adapt(image).segment(image).compute()))
    to_tracing = distances(found, traced, image.aspect)
    print(f"recall: {np.mean(distances(traced, found, image.aspect) <= TOLERANCE):.2f}")
    print(f"precision: {np.mean(to_tracing <= TOLERANCE):.2f}")
    print(f"precision near the tracing: {np.mean(to_tracing[to_tracing <= NEAR] <= TOLERANCE):.2f}")

    figure = Figure(figsize=(14, 7), layout="constrained")
    panels = zip(figure.subplots(1, 2), (traced, found), ("tracing", "ours"), strict=True)
    for panel, points, title in panels:
        panel.imshow(image.read(whole(image))[0].max(axis=0), cmap="gray")
        panel.plot(points[:, 2], points[:, 1], "r.", markersize=1.5)
        panel.set(title=title, xticks=[], yticks=[])
    Path("results").mkdir(exist_ok=True)
    figure.savefig("results/tracing.png")


if __name__ == "__main__":
    main()
