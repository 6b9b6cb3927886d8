"""Draw a SuperPlot: objects or images faint, and the units that are tested bold."""

import io
import math
import textwrap
import warnings
from typing import Any

import numpy as np
import pandas as pd

from segtransfer.studies.comparing.findings import Findings, rows_of
from segtransfer.studies.comparing.observations import Series
from segtransfer.studies.comparing.prose import p_statement, stage_name

FORMATS = ("svg", "pdf")
MOST_OBJECTS = 3000
# Okabe and Ito's colours, which people with any common colour blindness tell apart.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#777777")
# Text stays text that a journal can edit, and a dollar sign in a name starts no formula.
_STYLE = {"font.size": 9, "pdf.fonttype": 42, "svg.fonttype": "none", "text.parse_math": False}
# DejaVu lacks Chinese, Japanese and Korean, for which each system has fonts of its own.
_FONTS = (
    *("DejaVu Sans", "Microsoft YaHei", "Malgun Gothic", "Arial Unicode MS", "PingFang SC"),
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "Droid Sans Fallback"),
)
_PAGE_WIDTH = 7.2  # inches, of a journal's two columns
_GROUP_WIDTH = 1.3  # inches
_NARROW_PANEL = 2.15  # inches, so that three visits of two groups fit in a row
_AXIS_WIDTH = 0.7  # inches, for the numbers and the label
_PANEL_HEIGHT = 3.3  # inches
_NAME_LETTERS = 14  # on one line under a group
_LOG_RATIO = 200  # values that span more than this are drawn on a log scale


def has_own_colours(findings: Findings) -> bool:
    """Whether there is a colour for every unit. If not, each group has one."""
    return _identities(findings, findings.observed.images).nunique() <= len(_COLOURS)


def _identities(findings: Findings, table: pd.DataFrame) -> pd.Series:
    """Equal names in two groups are one unit only if they are paired."""
    return table["unit"] if findings.design.is_paired else table["group"] + "\n" + table["unit"]


def superplot(findings: Findings, series: Series, change_from: str) -> dict[str, bytes]:
    """Return a figure in each format, with a panel for each visit or for the change to it."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.font_manager import get_font_names
    from matplotlib.ticker import FuncFormatter, NullFormatter

    design = findings.design
    visits = design.visits[1:] if change_from else design.visits
    is_crowded = _AXIS_WIDTH + _GROUP_WIDTH * len(design.groups) > _PAGE_WIDTH
    panel_width = min(_GROUP_WIDTH * max(len(design.groups), 2), _PAGE_WIDTH - _AXIS_WIDTH)
    if len(design.groups) < 3 <= len(visits):
        panel_width = _NARROW_PANEL
    across = min(len(visits), max(int((_PAGE_WIDTH - _AXIS_WIDTH) / panel_width), 1))
    down = math.ceil(len(visits) / across)
    size = (_AXIS_WIDTH + across * panel_width, down * (_PANEL_HEIGHT + 1.5 * is_crowded))
    fonts = [font for font in _FONTS if font in get_font_names()]
    style: Any = _STYLE | {"svg.hashsalt": "segtransfer", "font.family": [*fonts, "sans-serif"]}

    with matplotlib.rc_context(style), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure = Figure(figsize=size, layout="constrained")
        panels = figure.subplots(down, across, sharey=True, squeeze=False)
        drawn = [
            _panel(axes, findings, series, (visit, change_from), is_crowded=is_crowded)
            for axes, visit in zip(panels.flat, visits, strict=False)
        ]
        for axes in panels.flat[len(visits) :]:
            axes.remove()
        for axes in panels[:, 0]:
            axes.set_ylabel(textwrap.fill(series.title, 42))
        values, first = np.concatenate(drawn), panels[0, 0]
        if len(values) and 0 < _LOG_RATIO * values.min() < values.max() and not change_from:
            first.set_yscale("log")
            first.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            first.yaxis.set_minor_formatter(NullFormatter())
        files = {kind: io.BytesIO() for kind in FORMATS}
        for kind, file in files.items():
            undated = {"Date" if kind == "svg" else "CreationDate": None}
            figure.savefig(file, format=kind, metadata=undated)
    if any("missing from" in str(warning.message) for warning in caught):
        findings.observed.warnings.append(
            "No font on this computer has all the letters of the names, so the PDF figures show "
            "boxes. Use the SVG figures, which keep their text."
        )
    return {kind: file.getvalue() for kind, file in files.items()}


def _panel(
    axes: Any, findings: Findings, series: Series, stage: tuple[str, str], *, is_crowded: bool
) -> Any:
    """Draw one visit or change, and return the values that are drawn."""
    design, factor = findings.design, series.factor
    units, groups, comparisons = (
        rows_of(table[(table["visit"] == stage[0]) & (table["change_from"] == stage[1])], series)
        for table in (findings.units, findings.groups, findings.table)
    )
    units = units.dropna(subset="value").merge(_places(findings), on=["group", "unit"])
    faint = _faint_points(series, stage[0]).iloc[: 0 if stage[1] else None]
    faint = faint.merge(units.drop(columns="value"), on=["group", "unit"])
    jitter = faint["spread"] * np.random.default_rng(0).uniform(-1, 1, len(faint))
    alpha = 0.45 if len(faint) < 200 else 0.2
    axes.scatter(
        faint["x"] + jitter, faint["value"] * factor, 9, faint["colour"], alpha=alpha, lw=0
    )
    for _, own in units.sort_values("x").groupby("unit") if design.is_paired else ():
        axes.plot(own["x"], own["value"] * factor, color="#999999", lw=0.6, zorder=2)
    size = 12 if is_crowded or len(units) > 12 * len(groups) else 55
    axes.scatter(
        units["x"], units["value"] * factor, size, units["colour"], ec="k", lw=0.7, zorder=3
    )

    places, reach = np.arange(len(groups)), (groups["high"] - groups["value"]).fillna(0) * factor
    bar = {"fmt": "_", "color": "k", "ms": 5 if is_crowded else 10, "capsize": 2.5, "lw": 1}
    axes.errorbar(places + 0.34, groups["value"] * factor, reach, **bar)
    if stage[1]:
        axes.axhline(0, color="#999999", lw=0.6, zorder=0)
    turn = 90 if is_crowded else 0
    for row in comparisons.dropna(subset="p").to_dict("records"):
        axes.text(
            *(design.groups.index(row["group"]), 1.02, p_statement(row, findings.tests > 1)),
            ha="center",
            va="bottom",
            rotation=turn,
            transform=axes.get_xaxis_transform(),
        )
    ticks = [
        f"{group[:40]}, n = {count}"
        if is_crowded
        else f"{textwrap.fill(group, _NAME_LETTERS)}\nn = {count}"
        for group, count in groups[["group", "units"]].to_numpy()
    ]
    axes.set_xticks(places, ticks, rotation=turn)
    axes.set(xlim=(-0.55, len(groups) - 0.45), xlabel=textwrap.fill(stage_name(design, *stage), 32))
    axes.spines[["top", "right"]].set_visible(False)
    return np.r_[faint["value"], units["value"]]


def _places(findings: Findings) -> pd.DataFrame:
    """Give each unit of each group a place and a colour, which it keeps in all figures."""
    design = findings.design
    units = findings.observed.images[["group", "unit"]].drop_duplicates()
    group = units["group"].map(design.groups.index)
    identity = pd.Series(pd.factorize(_identities(findings, units))[0], units.index)
    number = identity if design.is_paired else units.groupby("group").cumcount()
    count = 1 + (identity.max() if design.is_paired else number.groupby(group).transform("max"))
    colours = identity if has_own_colours(findings) else group
    return units.assign(
        x=group + 0.6 * ((number + 0.5) / count - 0.5) - 0.05,
        spread=np.maximum(0.24 / count, 0.01),
        colour=[_COLOURS[n % len(_COLOURS)] for n in colours],
    )


def _faint_points(series: Series, visit: str) -> pd.DataFrame:
    points = series.images
    if series.objects is not None:
        some = series.objects.sample(min(len(series.objects), MOST_OBJECTS), random_state=0)
        points = points.loc[some["row"]].assign(value=some["value"].to_numpy())
    return points.loc[points["visit"] == visit, ["group", "unit", "value"]].dropna()
