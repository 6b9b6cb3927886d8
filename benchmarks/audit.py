"""How often an audit's 95 % intervals hold the truth, with simulated answers.

    python benchmarks/audit.py [--audits 300] [--development]

The good EM model has learnt from 40 simulated clicks, and is kept in results/. The poor models are
references that got no click. To make hundreds of audits quick, each stack is segmented once, and
the audits and the true values are of every fourth slice and every second row and column.
"""

import argparse
import logging
from types import SimpleNamespace

import numpy as np
from commands import learnt_model
from protocol import part, whole

from segtransfer import evaluate, load_model, train
from segtransfer._types import no_progress
from segtransfer.quality.intervals import MEASURES, Answers, estimates
from segtransfer.quality.strata import Audited, blocks_of, draw_sample, take_census

POINTS = 200


def reference(name):
    data = part(name)
    return train(data.images, data.truths, data.recipe, mask=data.masks)


def segmented(model, data):
    """Return a stand-in for the segmenter that has the layers at hand, and the truth."""
    image = data.images[0]
    kept = np.s_[::4, ::2, ::2] if image.is_3d else np.s_[:]
    layers = model.segmenter(image, layers=("mask", "scores")).compute(0, whole(image))
    layers, truth = {name: a[kept] for name, a in layers.items()}, data.truths[0][kept]
    source = SimpleNamespace(
        image=SimpleNamespace(frames=1, spatial_shape=truth.shape),
        tile_shape=truth.shape,
        class_names=model.class_names,
        compute=lambda frame, region: layers,
    )
    return source, layers["mask"], truth


def simulated_answers(source, mask, truth, seed):
    census = take_census(Audited(source, None, None), POINTS, seed, no_progress)
    points, *design = draw_sample(census, POINTS, set(), seed)
    at, ones = tuple(points[:, 1:].T), np.ones(POINTS, bool)
    return Answers(ones, *design, mask[at], truth[at], ones, blocks_of(points))


def row(source, mask, truth, audits):
    scores = evaluate(mask, truth, objects=False) | {"volume_fraction": truth.mean()}
    true = np.array([scores[key] for key in MEASURES])
    results = (estimates(simulated_answers(source, mask, truth, s), None) for s in range(audits))
    best, low, high = np.array([[list(r[key].values()) for key in MEASURES] for r in results]).T
    held = ((true >= low.T) & (true <= high.T)).mean(axis=0)
    plain = 2 * 1.96 * np.sqrt(true[0] * (1 - true[0]) / POINTS)
    widths = (high - low).mean(axis=1)
    cells = [f"{true[3]:.2f}", f"{true[0]:.2%}", f"{best[0].mean():.2%}"]
    return [
        *cells,
        *(f"{h:.0%}" for h in held),
        f"{widths[0] / plain:.2f}",
        f"±{widths[3] / 2:.2f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--audits", type=int, default=300)
    parser.add_argument("--development", action="store_true", help="audit the clicked images")
    options = parser.parse_args()
    logging.disable(logging.INFO)
    split = None if options.development else "test"
    cases = {
        "EPFL, learnt": (load_model(learnt_model()), "epfl"),
        "EPFL, no clicks": (reference("vnc"), "epfl"),
        "STARE, `retina`": (load_model("retina"), "stare"),
        "STARE, from neurites with no clicks": (reference("deepneurite"), "stare"),
    }
    header = ["model", "IoU", "true fraction", "mean estimate", *MEASURES, "width", "IoU interval"]
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for name, (model, target) in cases.items():
        cells = row(*segmented(model, part(target, split)), options.audits)
        print("| " + " | ".join([name, *cells]) + " |", flush=True)


if __name__ == "__main__":
    main()
