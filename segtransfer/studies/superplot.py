"""Draw a SuperPlot: objects or images faint, and the units that are tested bold."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from segtransfer.studies.observations import Series
from segtransfer.studies.wording import shown_factor

MOST_OBJECTS = 3000
# Okabe and Ito's colours, which people with any common colour blindness tell apart.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#777777")
# Text stays text that a journal can edit, and a dollar sign in a name starts no formula.
_STYLE = {"font.size": 9, "pdf.fonttype": 42, "svg.fonttype": "none", "text.parse_math": False}


def superplot(
    paths: Sequence[Path],
    series: Series,
    units: pd.DataFrame,
    groups: pd.DataFrame,
    comparisons: pd.DataFrame,
    *,
    label: str,
    is_adjusted: bool,
) -> None:
    """Save one figure under each path. The tables hold the rows of this measure and class."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter, NullFormatter

    factor, random = shown_factor(series.measure), np.random.default_rng(0)
    places = {group: number for number, group in enumerate(groups["group"])}
    is_paired = (comparisons["pairs"] > 0).any()
    units = units.dropna(subset="value")
    number = units.groupby("group").cumcount()
    count = units.groupby("group")["unit"].transform("size")
    if is_paired:  # so that a unit has one colour and one place in all groups
        number = pd.Series(pd.factorize(units["unit"])[0], units.index)
        count = units["unit"].nunique()
    units = units.assign(
        x=units["group"].map(places) + 0.6 * ((number + 0.5) / count - 0.5) - 0.05,
        spread=np.maximum(0.24 / count, 0.01),
        colour=[_COLOURS[n % len(_COLOURS)] for n in number],
    )
    faint = series.images[["group", "unit", "value"]]
    if series.objects is not None:
        some = series.objects.sample(min(len(series.objects), MOST_OBJECTS), random_state=0)
        faint = faint.loc[some["row"]].assign(value=some["value"].to_numpy())
    faint = faint.dropna().merge(units.drop(columns="value"), on=["group", "unit"])
    size = 55 if len(units) <= 12 * len(places) else 12

    with matplotlib.rc_context(_STYLE | {"svg.hashsalt": "segtransfer"}):  # type: ignore[arg-type]
        figure = Figure(figsize=(1.2 + 1.35 * max(len(places), 2), 3.3), layout="constrained")
        axes = figure.subplots()
        jitter = faint["spread"] * random.uniform(-1, 1, len(faint))
        alpha = 0.45 if len(faint) < 200 else 0.2
        axes.scatter(
            faint["x"] + jitter, faint["value"] * factor, 9, faint["colour"], alpha=alpha, lw=0
        )
        for _, own in units.groupby("unit") if is_paired else ():
            own = own.sort_values("x")
            axes.plot(own["x"], own["value"] * factor, color="#999999", lw=0.6, zorder=2)
        axes.scatter(
            units["x"], units["value"] * factor, size, units["colour"], ec="k", lw=0.7, zorder=3
        )
        values = np.r_[faint["value"], units["value"]]
        if len(values) and 0 < 200 * values.min() < values.max():
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            axes.yaxis.set_minor_formatter(NullFormatter())
        reach = (groups["high"] - groups["value"]).fillna(0) * factor
        bars = np.arange(len(places)) + 0.34
        axes.errorbar(
            bars, groups["value"] * factor, reach, fmt="_", color="k", ms=10, capsize=2.5, lw=1
        )
        key, name = ("p_holm", "Holm's p") if is_adjusted else ("p", "p")
        for group, p in comparisons.dropna(subset="p")[["group", key]].to_numpy():
            text = f"{name} < 0.0001" if p < 0.0001 else f"{name} = {p:#.2g}"
            axes.text(places[group], 1.02, text, ha="center", transform=axes.get_xaxis_transform())
        ticks = [f"{group}\nn = {n}" for group, n in groups[["group", "units"]].to_numpy()]
        axes.set_xticks(range(len(places)), ticks)
        axes.set(xlim=(-0.55, len(places) - 0.45), ylabel=label)
        axes.spines[["top", "right"]].set_visible(False)
        for path in paths:
            undated = {"Date" if path.suffix == ".svg" else "CreationDate": None}
            figure.savefig(path, metadata=undated)
