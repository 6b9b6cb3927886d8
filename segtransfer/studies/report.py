"""A batch's HTML report."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.io.annotations.questions import shown_classes
from segtransfer.io.faults import listed
from segtransfer.io.outputs.display import colours_of
from segtransfer.io.pages import write_page
from segtransfer.io.tables import Table
from segtransfer.measuring.kinds import WHY_EMPTY
from segtransfer.model.file import BUILT_IN_IDS
from segtransfer.studies.doubts import doubts_of, in_order_of_doubt
from segtransfer.studies.likeness import unlike_scales, unlike_settings, unsuited
from segtransfer.studies.pictures import PICTURES
from segtransfer.studies.records import BatchFolder, Record, Settings
from segtransfer.studies.results import COMBINED, SUMMARY, columns_of, open_objects
from segtransfer.studies.sample_sheet import likely_groups
from segtransfer.studies.wording import MEANINGS, measure_label, number_text, shown_factor

_MOST_CARDS = 48
_NOT_MEASURES = ("unit", "dimensions", "speck_size", "sheath", "model_suits", WHY_EMPTY)
_PLOTTED = re.compile(r"(volume|area|nearest)_(um|px)\d?|sphericity|circularity|g_ratio")
_PLOTTED_RIDGES = ("density", "mean_width", "tortuosity", "fractal_dimension")


def is_report(path: Path) -> bool:
    """Whether a file is an earlier batch's report, which the next may replace."""
    with suppress(OSError), path.open("rb") as file:
        return b'name="generator" content="segtransfer' in file.read(256)
    return False


def report_warnings(records: Sequence[Record]) -> list[str]:
    """Say what may make the images differ although their tissue does not."""
    finished = [record for record in records if not record.has_failed]
    scales = unlike_scales([record for record in finished if record.totals])
    unlike = [str(reason) for reason in (unlike_settings(finished), scales) if reason]
    by = likely_groups([record.sample for record in finished]) or ""
    judged = ((one.name, one.sample.get(by), one.summary.get("model_suits")) for one in finished)
    warnings = unlike + unsuited(judged)
    if withheld := [record.name for record in finished if record.is_withheld]:
        warnings.append(
            f"So that they spoil no mean, {SUMMARY} and {COMBINED} leave out the numbers of "
            f"{listed(withheld)}. The report and each image's own table have them."
        )
    return warnings


def write_report(
    path: Path, folder: BatchFolder, records: Sequence[Record], tables: Mapping[str, Path]
) -> None:
    """Write the failures, the table of all measures, and the images that most need a look."""
    finished = [record for record in records if not record.has_failed]
    values = [record.values for record in finished]
    own, measures = columns_of(finished)
    measures = [
        key
        for key in measures
        if key not in _NOT_MEASURES and any(row.get(key) is not None for row in values)
    ]
    units = {row.get("unit") for row in values} - {None}
    unit = units.pop() if len(units) == 1 else None
    measures += ["unit"] if units else []
    dims = max((3 if record.shape[1] > 1 else 2 for record in finished), default=3)
    labels = {key: measure_label(key, unit, dims) for key in measures}
    doubts = doubts_of(finished)
    rows = [_row(record, own, measures) for record in finished]
    ranked = in_order_of_doubt(finished, doubts)[:_MOST_CARDS]
    stored = {number: folder.read(finished[number].name, Record) for number in ranked}
    classes = dict.fromkeys(tuple(record.settings.classes) for record in finished)
    names = next(iter(classes)) if len(classes) == 1 else ()
    measured = [record for record in finished if record.name in tables]
    are_alike = not (unlike_settings(measured) or unlike_scales(measured))
    write_page(
        path,
        files(__package__) / "report.html",
        origins=dict.fromkeys(_origin(record.settings) for record in finished),
        verb="measured" if any(one.settings.are_given for one in finished) else "segmented",
        warnings=report_warnings(records),
        counts=Counter(record.status for record in records),
        failures=[record for record in records if record.error],
        has_objects=bool(tables),
        header=[*own, *labels.values()],
        meanings={labels[key]: MEANINGS[key] for key in measures if key in MEANINGS},
        rows=rows,
        doubts=doubts,
        key=dict(zip(names, colours_of(np.arange(len(names)) + 1).tolist(), strict=True)),
        cards=[(n, finished[n], r.thumbnail) for n, r in stored.items() if r and r.thumbnail],
        histograms=list(_histograms(measured, tables, labels)) if are_alike else [],
        pictures=PICTURES,
    )


def _origin(settings: Settings) -> str:
    classes = ", ".join(shown_classes(settings.classes, settings.recipe))
    if settings.are_given:
        return f"The masks were made elsewhere, and show: {classes}."
    model = BUILT_IN_IDS.get(settings.model, settings.model)
    return f"Model {model}, recipe {settings.recipe}; it finds: {classes}."


def _row(record: Record, own: Sequence[str], measures: Sequence[str]) -> dict[str, Any]:
    found, reasons = record.values, record.reasons
    cells: list[tuple[str, Any, str]] = [(record.sample.get(key, ""), None, "") for key in own]
    for key in measures:
        value = found.get(key)
        value = value * shown_factor(key) if isinstance(value, float) else value
        number = value if isinstance(value, int | float) else None
        cells.append((number_text(value), number, reasons.get(key, "")))
    return {
        "name": record.name,
        "link": _link(record.name),
        "slices": record.slices,
        "mask": _link(record.mask),
        "table": _link(record.outputs.get("table", "")),
        "outlines": _link(record.outputs.get("outlines", "")),
        "cells": cells,
        "why_empty": found.get(WHY_EMPTY),
    }


def _link(name: str) -> str:
    return quote(name, safe="", errors="surrogateescape")


def _histograms(
    records: Sequence[Record], tables: Mapping[str, Path], labels: Mapping[str, str]
) -> Iterator[dict[str, Any]]:
    plotted: dict[str, list[Array]] = defaultdict(list)
    for record in records:
        found = _of_ridges(record, labels) if record.settings.ridges else None
        with suppress(InputError):  # an edited table may have text among its numbers
            for title, pairs in found or _of_objects(record, open_objects(tables[record.name])):
                plotted[title].append(pairs)
    for title, parts in plotted.items():
        pairs = np.concatenate(parts)
        data, weights = pairs[np.isfinite(pairs).all(axis=1) & (pairs[:, 1] > 0)].T
        if not len(data):
            continue
        low, high, bins = data.min(), data.max(), min(5 + int(len(data) ** 0.5), 40)
        is_wide = 0 < 100 * low < high
        counts = np.histogram(np.log(data) if is_wide else data, bins, weights=weights)[0]
        median = np.quantile(data, 0.5, weights=weights, method="inverted_cdf")
        yield {
            "title": f"{title}, on a log scale" if is_wide else title,
            "heights": (counts / counts.max()).round(3).tolist(),
            "ends": [number_text(float(end)) for end in (low, high)],
            "note": f"median {number_text(float(median))}, n = {len(data):,}",
        }


def _of_ridges(record: Record, labels: Mapping[str, str]) -> Iterator[tuple[str, Array]]:
    """Yield titles, each with the image's value and its weight."""
    classes = record.totals["classes"]
    for name, totals in classes.items():
        for key in (key for key in _PLOTTED_RIDGES if totals.get(key) is not None):
            title = f"{name}: " * (len(classes) > 1) + labels.get(key, measure_label(key))
            yield f"{title}, per image", np.array([[totals[key] * shown_factor(key), 1]])


def _of_objects(record: Record, table: Table) -> Iterator[tuple[str, Array]]:
    """Yield titles, each with the values of one class's whole objects and their weights."""
    columns = list(filter(_PLOTTED.fullmatch, table.columns))
    if not {"class", "border_weight"} <= {*table.columns}:
        return
    table.load([*columns, "class", "border_weight"])
    names, weights = table.text("class"), table.numbers("border_weight")
    classes = record.totals["classes"]
    for name, totals in classes.items():
        for key in columns if totals.get("corrected_mean_volume") is not None else ():
            title = f"{name}: " * (len(classes) > 1) + f"{measure_label(key)}, per whole object"
            yield title, np.column_stack([table.numbers(key), weights])[names == name]
