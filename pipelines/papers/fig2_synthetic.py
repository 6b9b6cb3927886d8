"""Fig. 2: two related quadratic boundaries, learnt with weak and with strong sharing.

The paper states neither its sample count nor its C, so the table covers several, and adds a
stronger sharing than the paper's. The figure shows the run nearest to the mean errors, for 10
target samples and C = 100.
"""

from itertools import product

import numpy as np
from experiment import count, options, run, save
from matplotlib.figure import Figure

from segtransfer import SharedSVC

LAMBDA2S, STRONGEST = (10.0, 1.5), 0.1
SIZES, COSTS = (10, 20), (1.0, 100.0)
EXTENT, LABEL_NOISE = 2.0, 0.3
AXIS = np.linspace(-EXTENT, EXTENT, 61)
GRID = np.stack(np.meshgrid(AXIS, AXIS), axis=-1).reshape(-1, 2)


def boundary(X, domain):
    """A parabola; the target's is turned by 10 degrees and moved."""
    angle = np.radians(0 if domain else 10)
    u, v = (X @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]).T
    return v - 0.7 * u**2 + (0.9 if domain else 0.6)


def draw(size, seed):
    rng, domain = np.random.default_rng(seed), np.repeat([1, 0], [3 * size, size])
    X = rng.uniform(-EXTENT, EXTENT, (len(domain), 2))
    heights = np.where(domain, boundary(X, 1), boundary(X, 0))
    return X, heights + rng.normal(0, LABEL_NOISE, len(X)) > 0, domain


def fit(C, lambda2, X, y, domain):
    return SharedSVC(C, lambda2=lambda2, kernel="poly", degree=2).fit(X, y, domain)


def target_errors(C, lambda2, draws):
    truth = boundary(GRID, 0) > 0
    return np.array([np.mean(fit(C, lambda2, *data).predict(GRID) != truth) for data in draws])


def plot(C, X, y, domain):
    figure = Figure(figsize=(13, 3.7), layout="constrained")
    panels = iter(figure.subplots(1, 4, sharey=True))
    for lambda2 in LAMBDA2S:
        model = fit(C, lambda2, X, y, domain)
        for t, name in ((1, "reference"), (0, "target")):
            axes = next(panels)
            axes.scatter(*X[domain == t].T, c=np.where(y[domain == t], "tab:red", "tab:blue"), s=14)
            curves = {"green": boundary(GRID, t), "black": model.decision_function(GRID, t)}
            for colour, values in curves.items():
                axes.contour(AXIS, AXIS, values.reshape(len(AXIS), -1), [0], colors=colour)
            axes.set(title=f"{name}, $\\lambda_2$ = {lambda2:g}", aspect="equal")
    figure.suptitle("Synthetic data: the true boundary in green, the learnt one in black")
    return figure


def main(arguments):
    draws = {n: [draw(n, [arguments.seed, i]) for i in range(arguments.runs)] for n in SIZES}
    rows, typical = [], {}
    for size, C in product(SIZES, COSTS):
        errors = {value: target_errors(C, value, draws[size]) for value in (*LAMBDA2S, STRONGEST)}
        gain = errors[LAMBDA2S[0]] - errors[LAMBDA2S[1]]
        typical[size, C] = sum(abs(own - own.mean()) for own in errors.values()).argmin()
        rows.append(
            {"target_samples": size, "C": C}
            | {f"error_at_{value:g}": own.mean() for value, own in errors.items()}
            | {"better_at_1.5": int((gain > 0).sum()), "worse_at_1.5": int((gain < 0).sum())}
        )
    size, C = min(SIZES), max(COSTS)
    save(arguments.out / "fig2_synthetic", rows, plot(C, *draws[size][typical[size, C]]))


if __name__ == "__main__":
    parser = options(__doc__)
    parser.add_argument("--runs", type=count, default=100)
    run(main, parser)
