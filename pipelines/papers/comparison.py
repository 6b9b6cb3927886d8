"""The protocol of Figs. 3 and 4: 2,000 reference samples and a few of the target."""

import time
from collections import defaultdict

import numpy as np
from experiment import draw_balanced, note
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.metrics import average_precision_score, precision_recall_curve

from segtransfer import SharedSVC
from segtransfer.rivals import AdaptivePoolingMED, DualTaskSVC, MultiKT, MultiTaskSVC
from segtransfer.svm.kernels import Kernel, mean_distance
from segtransfer.svm.selection import select_cost

REFERENCE_SAMPLES = 2000
RECALLS = np.linspace(0.02, 1, 50)
OURS = "Shared support vectors"


def draw_training_set(reference, target, percent, rng):
    """Return X, y and domain: half of each domain's samples are positive."""
    sizes = REFERENCE_SAMPLES, round(REFERENCE_SAMPLES * percent / 100)
    tables = reference, target
    rows = [draw_balanced(y, size, rng) for (_, y), size in zip(tables, sizes, strict=True)]
    X, y = (np.concatenate([reference[i][rows[0]], target[i][rows[1]]]) for i in (0, 1))
    return X.astype(np.float64), y, np.repeat([1, 0], [len(part) for part in rows])


def methods(X, y, domain, seed):
    """Return each method's estimator and what it is fitted on.

    These are the paper's seven, and the dual-task limit, which shows far stronger sharing.
    All share the paper's sigma and C, and each selects its own parameter on the target.
    """
    sigma = mean_distance(X)
    C = select_cost(X, y, domain, Kernel("rbf", sigma), seed)
    common, both = {"sigma": sigma, "random_state": seed}, (X, y, domain)
    return {
        OURS: (SharedSVC(C, lambda2="auto", **common), both),
        "MED, adaptive pooling": (AdaptivePoolingMED(C, "auto", **common), both),
        "Multi-KT": (MultiKT("auto", reference_C=C, sigma=sigma), both),
        "Multi-task, no bias": (MultiTaskSVC(C, lambda2="auto", **common), both),
        "Dual-task": (DualTaskSVC(C, **common), both),
        "Reference and target pooled": (SharedSVC(C, **common), (X, y)),
        "Reference only": (SharedSVC(C, **common), (X[domain == 1], y[domain == 1])),
        "Target only": (SharedSVC("auto", **common), (X[domain == 0], y[domain == 0])),
    }


def fit_seconds(estimator, data):
    start = time.process_time()
    estimator.fit(*data)
    return time.process_time() - start


def with_selected_parameters(estimator):
    automatic = [name for name, value in estimator.get_params().items() if value == "auto"]
    chosen = {name: getattr(estimator, f"{name}_", "auto") for name in automatic}
    return clone(estimator).set_params(**chosen)


def measure(estimator, data, test):
    with_selection = fit_seconds(estimator, data)
    one_fit = fit_seconds(with_selected_parameters(estimator), data)
    scores = estimator.decision_function(test[0])
    precision, recall, _ = precision_recall_curve(test[1], scores)
    curve = np.interp(RECALLS, recall[::-1], precision[::-1])
    return average_precision_score(test[1], scores), with_selection, one_fit, curve


def compare(references, target, test, percents, runs, seed):
    """Return the table's rows and the figure. Each data set is a pair of features and labels."""
    figure = Figure(
        figsize=(4.3 * len(percents), 3.8 * len(references) + 0.6), layout="constrained"
    )
    grid = figure.subplots(len(references), len(percents), sharex=True, sharey=True, squeeze=False)
    rows = []
    for (name, reference), panels in zip(references.items(), grid, strict=True):
        for percent, axes in zip(percents, panels, strict=True):
            note(f"{name}, {percent} % in the target")
            results = defaultdict(list)
            for run in range(runs):
                rng = np.random.default_rng([seed, run])
                training = draw_training_set(reference, target, percent, rng)
                for method, (estimator, data) in methods(*training, seed).items():
                    results[method].append(measure(estimator, data, test))
            rows += [{"reference": name, "percent": percent} | r for r in summarise(results)]
            plot_curves(axes, results)
            axes.set_title(f"{name}, {percent} % in the target")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return rows, figure


def summarise(results):
    ours = np.array([run[0] for run in results[OURS]])
    for method, runs in results.items():
        precision, with_selection, one_fit = np.array([run[:3] for run in runs]).T
        yield {
            "method": method,
            "average_precision": precision.mean(),
            "deviation": precision.std(),
            "runs_lost_to_shared": int((precision < ours).sum()),
            "selection_cpu_s": np.median(with_selection),
            "fit_cpu_s": np.median(one_fit),
        }


def plot_curves(axes, results):
    for number, (method, runs) in enumerate(results.items()):
        curves = np.array([run[3] for run in runs])
        style = {"color": "black", "linewidth": 2.2} if method == OURS else {"linewidth": 1.2}
        axes.errorbar(
            RECALLS,
            curves.mean(axis=0),
            curves.std(axis=0),
            errorevery=(number, 10),
            elinewidth=0.8,
            linestyle="-" if number < 5 else "--",
            label=method,
            **style,
        )
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1))
    axes.label_outer()
