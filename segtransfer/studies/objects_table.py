"""One table of all the images' objects, and plots of their distributions."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from segtransfer.io.tables import read_table, write_table
from segtransfer.studies.report import Outcome

COMBINED = "objects.csv"
_PLOTTED = re.compile(r"(volume|area|length|mean_width|nearest)_(um|px)\d?|sphericity|circularity")
_PER_IMAGE = ("density", "mean_width", "tortuosity", "fractal_dimension")


def combine_tables(folder: Path, outcomes: Sequence[Outcome], target: Path) -> bytes | None:
    """Join the tables as they now are, edits included. Return a PNG of the distributions."""
    finished = [outcome for outcome in outcomes if outcome.status != "failed"]
    paths = {outcome.name: folder / f"{outcome.name}_{COMBINED}" for outcome in finished}
    tables = {name: path for name, path in paths.items() if path.is_file()}
    if not tables:
        return None
    header = list(dict.fromkeys(["image", *(key for p in tables.values() for key in _header(p))]))
    values: dict[str, list[float]] = defaultdict(list)

    def rows() -> Iterator[list[Any]]:
        for name, path in tables.items():
            for row in read_table(path)[1]:
                for key in filter(_PLOTTED.fullmatch, row):
                    values[key] += _numbers(row[key])
                yield [name, *(row.get(key) for key in header[1:])]

    write_table(target, header, rows())
    plots = {f"{key}, per object": found for key, found in values.items()}
    if ridges := [o.summary["ridges"] for o in finished if o.summary.get("ridges")]:
        plots = {
            f"{key}, per image": [one[key] for one in ridges if one.get(key) is not None]
            for key in _PER_IMAGE
        }
    return _histograms({title: found for title, found in plots.items() if found})


def _header(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return next(csv.reader(file), [])


def _numbers(cell: Any) -> list[float]:
    try:
        return [float(cell)] if np.isfinite(float(cell)) else []
    except ValueError:
        return []


def _histograms(plots: Mapping[str, Sequence[float]]) -> bytes | None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    if not plots:
        return None
    figure = Figure(figsize=(3.4 * len(plots), 2.8), layout="constrained")
    panels = figure.subplots(1, len(plots), squeeze=False)[0]
    for panel, (title, values) in zip(panels, plots.items(), strict=True):
        count, low, high = min(5 + int(len(values) ** 0.5), 40), min(values), max(values)
        is_wide = 0 < 100 * low < high
        panel.hist(values, np.geomspace(low, high, count) if is_wide else count, color="#3b7ea1")
        panel.set(xlabel=title, xscale="log" if is_wide else "linear")
        panel.set_title(f"median {np.median(values):.3g}, n = {len(values):,}", fontsize=10)
        panel.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return buffer.getvalue()
