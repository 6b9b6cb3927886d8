"""Score the product and its baselines by the protocol, with simulated clicks.

    python benchmarks/accuracy.py [--methods transfer forest] [--targets epfl] [--seeds 5]

Scores gather in results/accuracy.json, so methods can be run one at a time. With --development they
are taken on the images that the clicks come from: choose settings that way, never on the test part.
"""

import argparse
import json
import logging
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import forest
import numpy as np
from accuracy_report import write_report
from protocol import PAIRS, guided, part, whole

from segtransfer import train
from segtransfer._cache import CACHE
from segtransfer.interactive.preview import Previewer
from segtransfer.recipes.recipe import load_recipe

COUNTS = (10, 20, 40, 80)
METHODS = [
    *("transfer", "reference-only", "target-only", "pooled", "forest"),
    *("shuffled reference", "10 % wrong clicks", "random clicks", "the paper's features"),
]


@cache
def reference_model(name, features=None):
    data = part(name)
    recipe = {"base": data.recipe}
    if features:
        paper = load_recipe(f"paper-{data.recipe}").to_dict()
        recipe |= {key: paper[key] for key in ("features", "resolution")}
    return train(data.images, data.truths, recipe, mask=data.masks)


def shuffled(model, seed):
    """Return the reference with its labels in random order, to adapt from."""
    domain = model.domains[0]
    labels = np.random.default_rng(seed).permutation(domain.labelled.labels)
    domain = replace(domain, labelled=replace(domain.labelled, labels=labels))
    return replace(model, domains=(domain,))


def models(method, source, pool, counts, seed):
    """Yield ``(clicks, model)``. Each method is guided by its own suggestions."""
    reference = reference_model(source, "paper" if method == "the paper's features" else None)
    if method == "shuffled reference":
        reference = shuffled(reference, seed)

    def fit(clicks):
        if method == "target-only":
            return train(pool.images, clicks=clicks, recipe=pool.recipe)
        return reference.adapt(pool.images, clicks, sharing=1.0 if method == "pooled" else None)

    if method == "reference-only":
        yield from [(0, reference.adapt(pool.images))] if seed == 0 else []
    elif method == "random clicks":
        places = pool.random_clicks(40, np.random.default_rng(seed))
        yield 40, fit(pool.as_clicks(places, pool.labels_at(places)))
    else:
        counts = counts if method in METHODS[:5] else (40,)
        yield from guided(fit, pool, counts, seed, 0.1 * (method == "10 % wrong clicks"))


def measure_pair(method, source, target, split, counts, seeds):
    """Return the scores by click count, and for the product its calibration error."""
    scored, found = part(target, split), {}
    # A previewer gives exactly the mask that is written, and keeps features from model to model.
    viewers = [Previewer(image) for image in scored.images]
    for seed in range(seeds):
        if method == "forest":
            for count, score in forest.guided_scores(target, split, counts, seed):
                found.setdefault(str(count), []).append(score)
            continue
        for count, model in models(method, source, part(target), counts, seed):
            layers = ("mask", "scores") if (method, count) == ("transfer", 40) else ("mask",)
            views = [viewer.view(model, whole(viewer.image), layers=layers) for viewer in viewers]
            found.setdefault(str(count), []).append(scored.score(v["mask"] > 0 for v in views))
            if "scores" in layers:
                found.setdefault("calibration", []).append(calibration_error(views, scored))
    forest.forget()
    return found


def calibration_error(views, scored):
    """The mean gap between probability and frequency in bins of 0.1, over voxels above 0.05."""
    gaps = total = 0
    for view, truth, within in zip(views, scored.truths, scored.masks, strict=True):
        counted = within & (view["scores"] > 0.05)
        chances = view["scores"][counted]
        gaps += np.bincount((chances * 9.999).astype(int), chances - truth[counted], 10)
        total += len(chances)
    return float(np.abs(gaps).sum() / total)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--methods", nargs="*", default=METHODS, choices=METHODS, metavar="NAME")
    parser.add_argument("--targets", nargs="+", default=[target for _, target in PAIRS])
    parser.add_argument("--counts", nargs="+", type=int, default=COUNTS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--development", action="store_true")
    options = parser.parse_args()
    CACHE.resize(10 * 2**30)  # every method samples the same images
    logging.disable(logging.WARNING)
    path = Path("results", "development.json" if options.development else "accuracy.json")
    path.parent.mkdir(exist_ok=True)
    results = json.loads(path.read_text()) if path.exists() else {}
    for method in options.methods:
        done = {}
        for source, target in (pair for pair in PAIRS if pair[1] in options.targets):
            key = target if method in ("forest", "target-only") else (source, target)
            if key not in done:
                split = None if options.development else "test"
                done[key] = measure_pair(
                    method, source, target, split, options.counts, options.seeds
                )
            results.setdefault(f"{source} to {target}", {})[method] = done[key]
            path.write_text(json.dumps(results, indent=1))
            means = {count: round(float(np.mean(s)), 3) for count, s in done[key].items()}
            print(f"{source} to {target}, {method}: {means}", file=sys.stderr, flush=True)
    write_report(results, path.with_suffix(".png"))


if __name__ == "__main__":
    main()
