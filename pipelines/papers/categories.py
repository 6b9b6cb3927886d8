"""Section 5.2: learn a new category from 1 to 6 examples, with another category as the reference.

Each task is one category against a common background class. The target has as many background
samples as positives, and is scored on up to 50 others of each. Accuracies are averaged over all
ordered pairs of categories. By default the data are scikit-learn's digits: 3, 5, 8 and 9 are the
categories and the other digits the background.
"""

from collections import defaultdict
from itertools import permutations
from pathlib import Path

import numpy as np
from experiment import count, note, options, read_columns, run, save
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

from segtransfer import InputError, SharedSVC
from segtransfer.rivals import MultiKT
from segtransfer.svm.kernels import Kernel, mean_distance
from segtransfer.svm.selection import LAMBDA2S, select_cost

POSITIVES = range(1, 7)
REFERENCE_SIZE, TEST_SIZE = 80, 50  # of each class


def one_run(X, labels, pair, background, rng):
    """Yield the number of positives, the method and its accuracy."""
    known, new = (rng.permutation(np.flatnonzero(labels == category)) for category in pair)
    others = rng.permutation(background)
    size = min(REFERENCE_SIZE, len(known), len(others) // 2)
    reference, others = np.r_[known[:size], others[:size]], others[size:]
    held = slice(max(POSITIVES), min(max(POSITIVES) + TEST_SIZE, len(new), len(others)))
    y = np.isin(labels, pair)
    test = np.r_[new[held], others[held]]
    sigma = mean_distance(X[reference])
    C = select_cost(X[reference], y[reference], np.ones(2 * size), Kernel("rbf", sigma), 0)
    for n in POSITIVES:
        target = np.r_[new[:n], others[:n]]
        rows = np.r_[reference, target]
        both = X[rows], y[rows], np.repeat([1, 0], [len(reference), len(target)])
        models = {
            "Target only": SharedSVC(C, sigma=sigma).fit(X[target], y[target]),
            "Reference only": SharedSVC(C, sigma=sigma).fit(X[reference], y[reference]),
            "Multi-KT": MultiKT(C, C, sigma=sigma).fit(*both),
            "Shared, lambda2 cross-validated": SharedSVC(C, 1, "auto", sigma=sigma).fit(*both),
        }
        for lambda2 in LAMBDA2S:
            models[f"Shared, lambda2 = {lambda2:g}"] = SharedSVC(C, 1, lambda2, sigma=sigma).fit(
                *both
            )
        for method, model in models.items():
            yield n, method, model.score(X[test], y[test])


def plot(rows):
    figure = Figure(figsize=(7, 4.3), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "Positives in the target", "ylabel": "Accuracy"})
    sweep = []
    for method, *accuracies in (row.values() for row in rows):
        if "=" in method:
            sweep.append(accuracies)
        else:
            axes.plot(POSITIVES, accuracies, marker="o", label=method)
    low, high = np.min(sweep, axis=0), np.max(sweep, axis=0)
    axes.fill_between(POSITIVES, low, high, color="0.85", label="Shared, range over lambda2")
    axes.legend()
    return figure


def main(arguments):
    labels, X = (
        read_columns(arguments.table, "label")
        if arguments.table
        else load_digits(return_X_y=True)[::-1]
    )
    categories = sorted(set(arguments.categories))
    background = np.flatnonzero(~np.isin(labels, categories))
    sizes = [int((labels == category).sum()) for category in categories]
    if len(categories) < 2 or min(sizes) < 10 or len(background) < 20:
        raise InputError(
            f"Categories {categories} have {sizes} rows and the background has {len(background)}. "
            "Give --categories two or more labels of 10 rows each, and leave 20 rows over."
        )
    accuracies = defaultdict(lambda: defaultdict(list))
    for number, pair in enumerate(permutations(categories, 2)):
        note(f"From {pair[0]} to {pair[1]}")
        for repeat in range(arguments.runs):
            rng = np.random.default_rng([arguments.seed, number, repeat])
            for n, method, accuracy in one_run(X, labels, pair, background, rng):
                accuracies[method][n].append(accuracy)
    rows = [
        {"method": method} | {f"positives_{n}": np.mean(values) for n, values in by_size.items()}
        for method, by_size in accuracies.items()
    ]
    save(arguments.out / "categories", rows, plot(rows))


if __name__ == "__main__":
    parser = options(__doc__)
    parser.add_argument("--table", type=Path, help="a CSV file of numbers with a column 'label'")
    parser.add_argument("--categories", type=int, nargs="+", default=[3, 5, 8, 9])
    parser.add_argument("--runs", type=count, default=10)
    run(main, parser)
