"""How well the tissue's mask agrees with the clean one when something else is in the picture.

    python benchmarks/artefacts.py

The artefacts are simulated on real images. Each model is adapted, with its clicks, to the spoilt
image; "learnt" is an EPFL network from 40 simulated clicks, as it is.
"""

import logging

import numpy as np
from commands import learnt_model
from protocol import part

from segtransfer import load_model, open_image, train


def noise(shape, level, spread):
    return np.random.default_rng(0).normal(level, spread, shape).clip(0, 255).astype(np.uint8)


def spoilt_stacks(stack):
    """Yield a name, the stack with that artefact beside or in it, and where its tissue is whole."""
    depth, height, width = stack.shape
    bar = np.zeros((depth, 70, width), np.uint8)
    bar[:, 20:45] = 255 * (np.random.default_rng(0).random((1, 25, width)) < 0.3)
    own = np.s_[:, :height, :width]
    yield "an info bar", np.concatenate([stack, bar], axis=1), own
    yield "empty resin", np.concatenate([stack, noise(stack.shape, 215, 5)], axis=2), own
    yield "a grid bar", np.concatenate([stack, noise((depth, height, 300), 8, 2)], axis=2), own
    lost = stack.copy()
    lost[5::12] = noise(lost[5::12].shape, 10, 3)
    yield "lost slices", lost, np.arange(depth) % 12 != 5


def iou(first, second):
    return np.count_nonzero(first & second) / np.count_nonzero(first | second)


def main():
    logging.disable(logging.WARNING)
    source, target = part("cdeep3m"), part("epfl")
    reference, learnt = (
        train(source.images, source.truths),
        load_model(learnt_model()),
    )
    stack = np.asarray(target.images[0])[:32]
    places = target.random_clicks(80, np.random.default_rng(0))
    places = places[(places[:, 1] < 32) & (places[:, 1] % 12 != 5)]
    clicks = np.column_stack([places[:, 1:], target.labels_at(places)])

    def masks(pixels):
        image = open_image(pixels, spacing="5,5,5nm")
        return [m.segment(image).compute() for m in (reference.adapt(image, clicks), learnt)]

    print("| artefact | filters | learnt |\n|---|---|---|")
    clean = masks(stack)
    for name, pixels, own in spoilt_stacks(stack):
        scores = (iou(a[own], b[own]) for a, b in zip(clean, masks(pixels), strict=True))
        print(f"| {name} | " + " | ".join(f"{score:.2f}" for score in scores) + " |", flush=True)

    photograph, chase = np.asarray(part("stare").images[0]), part("chase")
    framed = np.pad(photograph, [(150, 150), (200, 200), (0, 0)], constant_values=255)
    models = (train(chase.images, chase.truths, "ridges", mask=chase.masks), load_model("retina"))
    scores = (
        iou(m.segment(photograph).compute(), m.segment(framed).compute()[150:-150, 200:-200])
        for m in models
    )
    print("| a white margin round a fundus | " + " | ".join(f"{s:.2f}" for s in scores) + " |")


if __name__ == "__main__":
    main()
