"""Score ``--learn`` by the learnt protocol, with simulated clicks.

    python benchmarks/learning.py [--pairs vnc:epfl :platelet] [--seeds 3] [--development]

The reference learns from its dense labels. After 40 guided clicks, one ``adapt --learn`` follows on
the clicked images, and then 20 further clicks. ``:name`` starts from clicks alone. Each run has one
core. Scores and references gather in results/, so pairs can be run one at a time.
"""

import argparse
import json
import logging
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from protocol import PAIRS, guided, part, score

from segtransfer import load_model, train
from segtransfer._cache import CACHE
from segtransfer.tiles.workers import default_workers

RESULTS = Path("results")
OTHERS = ("epfl", "cardiac_fib", "platelet", "myelin_sem", "vessmap", "vessels_3d")
STEPS = ("instant", "learnt", "20 more clicks")


def reference_file(name):
    path = RESULTS / f"{name}-learnt.model"
    if not path.exists():
        data = part(name)
        with default_workers(1):
            train(data.images, data.truths, data.recipe, mask=data.masks, learn=True).save(path)
    return path


def run(source, target, split, seed):
    logging.disable(logging.INFO)
    CACHE.resize(3 * 2**30)
    pool, scored = part(target), part(target, split)
    reference = load_model(reference_file(source)) if source else None

    def fit(clicks):
        if reference is None:
            return train(pool.images, clicks=clicks, recipe=pool.recipe)
        return reference.adapt(pool.images, clicks)

    with default_workers(1):
        instant = next(guided(fit, pool, [40], seed))[1]
        start = time.perf_counter()
        learnt = further = instant.adapt(pool.images, learn=True, seed=seed)
        seconds = time.perf_counter() - start
        for _ in range(2):
            asked = further.suggest(pool.images, 10, seed=seed)
            further = further.adapt(
                pool.images, asked.answered(pool.labels_at(pool.as_places(asked)))
            )
        learnt.save(RESULTS / f"{source}-to-{target}-{seed}.model")
        scores = [score(model, scored) for model in (instant, learnt, further)]
    return dict(zip(STEPS, scores, strict=True)) | {
        "seconds": seconds,
        "kept": learnt.describe()["learnt"],
    }


def print_table(results):
    print("| pair | " + " | ".join(STEPS) + " | network kept |\n" + "|---" * 5 + "|")
    for pair, runs in results.items():
        columns = ([one[step] for one in runs.values()] for step in STEPS)
        cells = [
            f"{np.mean(s):.3f}" + (f" ± {np.std(s, ddof=1):.3f}" if s[1:] else "") for s in columns
        ]
        kept = sum(one["kept"] for one in runs.values())
        print(f"| {pair} | {' | '.join(cells)} | {kept} of {len(runs)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    every = [*map(":".join, PAIRS), *(f":{name}" for name in OTHERS)]
    parser.add_argument("--pairs", nargs="*", default=every)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--development", action="store_true", help="score the clicked images")
    options = parser.parse_args()
    RESULTS.mkdir(exist_ok=True)
    path = RESULTS / ("learning-development.json" if options.development else "learning.json")
    results = json.loads(path.read_text()) if path.exists() else {}
    pairs, split = (
        [pair.split(":") for pair in options.pairs],
        None if options.development else "test",
    )
    with ProcessPoolExecutor(options.processes, get_context("spawn")) as processes:
        list(processes.map(reference_file, dict.fromkeys(source for source, _ in pairs if source)))
        runs = {
            (f"{source or 'no reference'} to {target}", seed): processes.submit(
                run, source, target, split, seed
            )
            for seed in range(options.seeds)
            for source, target in pairs
        }
        for (pair, seed), running in runs.items():
            results.setdefault(pair, {})[str(seed)] = found = running.result()
            path.write_text(json.dumps(results, indent=1))
            print(pair, seed, {key: round(value, 3) for key, value in found.items()}, flush=True)
    print_table(results)


if __name__ == "__main__":
    main()
