"""Accuracy against effort: simulated clicks and then twelve corrected windows, on the test parts.

    python benchmarks/effort.py structures [--sets epfl platelet] [--seeds 3] [--no-learning]
    python benchmarks/effort.py corrective
    python benchmarks/effort.py transfer [--plot docs/images/effort.png]

``structures`` runs that recipe with no reference. ``corrective`` clicks on the mask's errors.
``transfer`` runs ``mitochondria`` on EPFL with and without a reference, beside the forest.
Each run has one core. Scores gather in results/effort.json, and finished runs are not repeated.
"""

import argparse
import json
import logging
import resource
import time
from functools import cache
from pathlib import Path

import forest
import numpy as np
from filelock import FileLock
from protocol import corrective, guided, part, score

from segtransfer import train
from segtransfer._cache import CACHE
from segtransfer.tiles.workers import default_workers

RESULTS = Path("results/effort.json")
SETS = ("epfl", "cdeep3m", "myelin_sem", "platelet")
CLICKS = (10, 20, 40)
# The references. Clicks go to EPFL's test stack, whose other stack is then the same microscope's.
TRANSFER = {"none": None, "another microscope": "vnc", "the same microscope": "epfl"}


def with_windows(model, pool, seed, learn):
    windows = model.suggest_windows(pool.images, 12, seed=seed)
    labels = [truth.astype(np.uint8) for truth in pool.truths]
    return model.adapt(pool.images, labels=labels, mask=windows, learn=learn, seed=seed)


def structures(name, seed, learn):
    pool, test = part(name), part(name, "test")
    _, model = next(
        guided(lambda c: train(pool.images, None, "structures", clicks=c), pool, [40], seed)
    )
    if not learn:
        return {"40 clicks": score(model, test)}
    start = time.process_time()
    model = with_windows(model, pool, seed, True)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    model.save(RESULTS.with_name(f"{name}-windows-{seed}.model"))
    return {"windows, learnt": score(model, test), "seconds": seconds, "GiB": peak / 2**20}


def clicks_on_errors(least_depth, seed):
    pool = part("epfl")
    models = corrective(lambda clicks: train(pool.images, clicks=clicks), pool, seed, least_depth)
    scores = [score(model, pool) for model in models]
    rounds = {f"round {number}": value for number, value in enumerate(scores)}
    return rounds | {"largest loss": max(-np.diff(scores).min(), 0)}


@cache
def reference(name):
    return train(part(name).images, part(name).truths)


def transfer(source, seed):
    """As in everyday use, the stack that gets the clicks is the one that is segmented."""
    pool, start = part("epfl", "test"), source and reference(source)

    def fit(clicks):
        return start.adapt(pool.images, clicks) if start else train(pool.images, clicks=clicks)

    models = dict(guided(fit, pool, CLICKS, seed))
    models = ({0: start.adapt(pool.images)} if start else {}) | models
    scores = {str(count): score(model, pool) for count, model in models.items()}
    windows = models[40].suggest_windows(pool.images, 12, seed=seed)
    corrected = models[40].adapt(pool.images, labels=pool.truths, mask=windows, seed=seed)
    scores["windows"] = score(corrected, pool)
    if start:
        return scores
    clicks = {str(count): pool.as_places(models[count].clicks(pool.images)) for count in CLICKS}
    clicks["windows"] = corrected.target.labelled.places[:, [0, 2, 3, 4]]
    same = {key: forest.score_of("epfl", "test", places, seed) for key, places in clicks.items()}
    return scores | {f"forest {key}": value for key, value in same.items()}


def recorded(title, seed, work, *arguments):
    """Run the work unless its result is there. Several processes may share the file."""

    def read():
        return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}

    if str(seed) not in read().get(title, {}):
        found = work(*arguments)
        print(title, seed, {key: round(value, 3) for key, value in found.items()}, flush=True)
        with FileLock(RESULTS.with_suffix(".lock")):
            results = read()
            results.setdefault(title, {})[str(seed)] = found
            RESULTS.write_text(json.dumps(results, indent=1))


def means(runs):
    columns = {key: [run[key] for run in runs.values()] for key in next(iter(runs.values()))}
    return {key: (np.mean(v), np.std(v, ddof=len(v) > 1)) for key, v in columns.items()}


def plot(results, path):
    from matplotlib.figure import Figure

    steps, figure = ["0", *map(str, CLICKS), "windows"], Figure((6.4, 4.2), layout="constrained")
    axes = figure.subplots()
    lines = [(f"reference: {title}", f"transfer, {title}", "") for title in TRANSFER]
    for label, title, prefix in [*lines, ("forest, same labels", "transfer, none", "forest ")]:
        found = means(results[title])
        places = [n for n, step in enumerate(steps) if prefix + step in found]
        middle, spread = np.transpose([found[prefix + steps[n]] for n in places])
        axes.errorbar(places, middle, spread, marker="o", capsize=3, label=label)
    axes.set_xticks(range(len(steps)), [*steps[:-1], "40 and twelve\nwindows"])
    axes.set(xlabel="simulated clicks", ylabel="IoU of the instant mask", ylim=(0, 1))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["structures", "corrective", "transfer"])
    parser.add_argument("--sets", nargs="*", default=SETS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--no-learning", action="store_true", help="stop after the 40 clicks")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    logging.disable(logging.INFO)
    RESULTS.parent.mkdir(exist_ok=True)
    if options.what != "structures" or options.no_learning:  # learning's memory is measured
        CACHE.resize(3 * 2**30)
    learn = not options.no_learning
    runs = {
        "structures": {f"{n}{', learnt' * learn}": (structures, n, learn) for n in options.sets},
        "corrective": {"careful": (clicks_on_errors, 6), "fussy": (clicks_on_errors, 0)},
        "transfer": {f"transfer, {title}": (transfer, name) for title, name in TRANSFER.items()},
    }[options.what]
    with default_workers(1):
        for seed in range(options.seeds):
            for title, (work, first, *rest) in runs.items():
                recorded(title, seed, work, first, seed, *rest)
    results = json.loads(RESULTS.read_text())
    for title in runs:
        cells = (f"{key} {m:.3f} ± {s:.3f}" for key, (m, s) in means(results[title]).items())
        print(f"{title}, {len(results[title])} seeds: {', '.join(cells)}")
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
