"""Ridges in 3D: train on DIADEM's OP_1 with its SWC tracing, and segment OP_1 and OP_2.

A tracing gives no reliable width, so the mask is compared with its centre line: how much of each
lies within 6 pixels of the other. OP_2 also shows neurons that were not traced. The picture goes to
results/.
"""

import logging
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from protocol import part, whole
from scipy import ndimage
from scipy.spatial import KDTree

from segtransfer import train
from segtransfer.objects.centrelines import centrelines

TOLERANCE = 6.0


def share_near(points, others, aspect):
    return np.mean(KDTree(others * aspect).query(points * aspect)[0] <= TOLERANCE)


def main():
    logging.disable(logging.INFO)
    source, figure = part("diadem"), Figure(figsize=(12, 12), layout="constrained")
    stacks = {"OP_1": source, "OP_2": part("diadem", "test")}
    print(
        "| model | stack | mask near tracing | tracing near mask | objects |\n" + "|---" * 5 + "|"
    )
    for learn, panels in zip((False, True), figure.subplots(2, 2), strict=True):
        model = train(source.images, [e.labels for e in source.entries], "ridges", learn=learn)
        for panel, (name, data) in zip(panels, stacks.items(), strict=True):
            image, kind = data.images[0], "learnt" if learn else "filters"
            mask = model.segment(image).compute()
            found, traced = np.argwhere(mask), np.argwhere(centrelines(data.truths[0]))
            near = share_near(found, traced, image.aspect), share_near(traced, found, image.aspect)
            objects = ndimage.label(mask, np.ones((3, 3, 3)))[1]
            print(f"| {kind} | {name} | {near[0]:.2f} | {near[1]:.2f} | {objects} |", flush=True)
            panel.imshow(image.read(whole(image))[0].max(axis=0), cmap="gray")
            panel.contour(mask.any(axis=0), [0.5], colors="red", linewidths=0.5)
            panel.set(title=f"{name}, {kind}", xticks=[], yticks=[])
    Path("results").mkdir(exist_ok=True)
    figure.savefig("results/tracing.png")


if __name__ == "__main__":
    main()
