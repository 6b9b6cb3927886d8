"""The tables and the plot of the accuracy benchmark."""

import numpy as np
from matplotlib.figure import Figure

CURVES = {"transfer": "C3", "pooled": "C1", "target-only": "C0", "forest": "C2"}


def write_report(results, figure_path):
    rows = [("reference-only", "0")]
    rows += [(method, count) for count in ("20", "40", "80") for method in CURVES]
    methods = dict.fromkeys(method for pair in results.values() for method in pair)
    rows += [(method, "40") for method in methods if method not in (*CURVES, "reference-only")]
    print("| method | clicks | " + " | ".join(results) + " |\n" + "|---" * (len(results) + 2) + "|")
    for method, count in [*rows, ("transfer", "calibration")]:
        cells = [_spread(pair.get(method, {}).get(count)) for pair in results.values()]
        if any(cells):
            print(f"| {method} | {count} | " + " | ".join(cells) + " |")
    _plot(results).savefig(figure_path, dpi=90)


def _spread(scores):
    if not scores:
        return ""
    return f"{np.mean(scores):.3f}" + (f" ± {np.std(scores, ddof=1):.3f}" if scores[1:] else "")


def _plot(results):
    figure = Figure(figsize=(11, 6.2), layout="constrained")
    panels = figure.subplots(2, 3, sharex=True, sharey=True).ravel()
    for panel, (pair, methods) in zip(panels, results.items(), strict=False):
        for method, colour in CURVES.items():
            curve = {int(n): s for n, s in methods.get(method, {}).items() if n.isdigit()}
            means, deviations = ([f(s) for s in curve.values()] for f in (np.mean, np.std))
            layer = 3 if method == "transfer" else 2
            panel.errorbar(list(curve), means, deviations, fmt="o-", color=colour, zorder=layer,
                           capsize=3, markersize=4, label=method)  # fmt: skip
        if "reference-only" in methods:
            level = methods["reference-only"]["0"][0]
            panel.axhline(level, color="grey", linestyle="--", label="reference-only")
        panel.set(title=pair, xscale="log", ylim=(0, 0.9))
        panel.set_xticks([10, 20, 40, 80], ["10", "20", "40", "80"])
        panel.minorticks_off()
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("IoU")
    panels[3].set_ylabel("F1")
    figure.supxlabel("simulated guided clicks", fontsize="medium")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    return figure
