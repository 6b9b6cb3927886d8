"""A batch's HTML report, and the pictures of each image that it shows."""

import math
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import PIL.Image

from segtransfer._grid import shape_of
from segtransfer.io.annotations.labels import Labels
from segtransfer.io.annotations.questions import shown_classes
from segtransfer.io.atomic import atomic_path
from segtransfer.io.images.image import Image
from segtransfer.io.outputs.display import (
    Display,
    as_jpeg,
    central_slice,
    colours_of,
    painted,
    reduced,
)
from segtransfer.io.pages import write_page
from segtransfer.studies.results import COMBINED, StudyImage, columns_of, object_rows
from segtransfer.studies.wording import MEANINGS, measure_label, number_text, shown_factor

PICTURES = "report_files"
_SIDE = 360
_MOST_SLICES = 5
_MOST_CARDS = 48
_NOT_MEASURES = ("unit", "dimensions", "speck_size", "model_suits")
_PLOTTED = re.compile(r"(volume|area|nearest)_(um|px)\d?|sphericity|circularity")
_PLOTTED_RIDGES = ("density", "mean_width", "tortuosity", "fractal_dimension")


def is_report(path: Path) -> bool:
    """Whether a file is an earlier batch's report, which the next may replace."""
    with suppress(OSError), path.open("rb") as file:
        return b'name="generator" content="segtransfer' in file.read(256)
    return False


def write_pictures(folder: Path, name: str, image: Image, mask: Labels) -> tuple[bytes, list[int]]:
    """Save some slices at full resolution, and their outlines. Return a thumbnail and the slices.

    Of a very large slice only the centre is taken, and of a movie the middle frame.
    """
    depth, frame, display = image.spatial_shape[0], image.frames // 2, Display.of(image)
    count = min(depth, _MOST_SLICES)
    slices = [(2 * number + 1) * depth // (2 * count) for number in range(count)]
    palette = [0, 0, 0, *colours_of(np.arange(1, 256)).ravel().tolist()]
    thumbnail = b""
    for number, z in enumerate(slices):
        region = central_slice(image.spatial_shape, z)
        shown, labels = display.read(region, frame)[0], mask.read(region, frame)[0]
        start = folder / PICTURES / f"{name}_{number}"
        with atomic_path(f"{start}.jpg", is_locked=True) as temporary:
            temporary.write_bytes(as_jpeg(shown, quality=88))
        outline = PIL.Image.fromarray(_outline(labels))
        outline.putpalette(palette)
        with atomic_path(f"{start}.png", is_locked=True) as temporary:
            outline.save(temporary, transparency=0, compress_level=3)
        if number == count // 2:
            step = math.ceil(max(shape_of(region)) / _SIDE)
            marked = painted(shown, labels, outlined=False)
            thumbnail = as_jpeg(np.hstack([reduced(shown, step), reduced(marked, step)]))
    return thumbnail, slices


def _outline(labels: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Return the class on the pixels just outside each object, so that a thin vessel stays seen."""
    around = np.pad(labels, 1, mode="edge")
    sides = (around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:])
    highest = np.maximum.reduce(sides)
    return np.where(highest > labels, highest, 0).astype(np.uint8)


def write_report(
    path: Path,
    folder: Path,
    study: Sequence[StudyImage],
    model: Mapping[str, Any],
    warnings: Sequence[str],
) -> None:
    """Write the failures, the table of all measures, and the images that most need a look."""
    finished = [entry for entry in study if not entry.has_failed]
    own, measures = columns_of(finished)
    measures = [
        key
        for key in measures
        if key not in _NOT_MEASURES and any(e.values.get(key) not in (None, "") for e in finished)
    ]
    units = {entry.values.get("unit") for entry in finished} - {None, ""}
    unit = units.pop() if len(units) == 1 else None
    measures += ["unit"] if units else []
    dims = max((3 if e.ledger.shape[1:2] > [1] else 2 for e in finished), default=3)
    labels = {key: measure_label(key, unit, dims) for key in measures}
    rows = [_row(folder, entry, own, measures) for entry in finished]
    ranked = sorted(range(len(rows)), key=lambda number: _need(finished[number]), reverse=True)
    write_page(
        path,
        files(__package__) / "report.html",
        model=model,
        classes=shown_classes(model["classes"], model["recipe"]),
        warnings=warnings,
        counts=Counter(entry.status for entry in study),
        failures=[entry for entry in study if entry.has_failed],
        has_objects=any(row["table"] for row in rows),
        header=[*own, *labels.values()],
        meanings={labels[key]: MEANINGS[key] for key in measures if key in MEANINGS},
        rows=rows,
        cards=[(n, finished[n]) for n in ranked[:_MOST_CARDS] if finished[n].ledger.thumbnail],
        histograms=list(_histograms(folder, finished, labels)),
        pictures=PICTURES,
    )


def _need(entry: StudyImage) -> tuple[bool, float]:
    summary = entry.ledger.summary
    return summary.get("model_suits") is False, summary.get("mean_uncertainty") or 0


def _row(
    folder: Path, entry: StudyImage, own: Sequence[str], measures: Sequence[str]
) -> dict[str, Any]:
    values: list[Any] = [entry.sample.get(key, "") for key in own]
    for key in measures:
        value = entry.values.get(key)
        values.append(value * shown_factor(key) if isinstance(value, float) else value)
    table = f"{entry.name}_{COMBINED}"
    return {
        "name": entry.name,
        "link": _link(entry.name),
        "slices": entry.ledger.slices,
        "mask": _link(entry.mask),
        "table": _link(table) if (folder / table).exists() else None,
        "is_unsuited": entry.values.get("model_suits") is False,
        "cells": [(number_text(v), v if isinstance(v, int | float) else None) for v in values],
    }


def _link(name: str) -> str:
    return quote(name, safe="", errors="surrogateescape")


def _histograms(
    folder: Path, finished: Sequence[StudyImage], labels: Mapping[str, str]
) -> Iterator[dict[str, Any]]:
    values: dict[str, array[float]] = defaultdict(lambda: array("d"))
    for entry in finished:
        table = folder / f"{entry.name}_{COMBINED}"
        if ridges := entry.ledger.summary.get("ridges"):
            for key in (key for key in _PLOTTED_RIDGES if ridges.get(key) is not None):
                values[f"{labels[key]}, per image"].append(ridges[key] * shown_factor(key))
        elif entry.ledger.totals and table.exists():
            titles: dict[str, str] = {}
            for row in object_rows(table):
                plotted = () if titles else filter(_PLOTTED.fullmatch, filter(None, row))
                titles = titles or {key: f"{measure_label(key)}, per object" for key in plotted}
                for key, title in titles.items():
                    with suppress(ValueError, TypeError):  # an empty cell
                        values[title].append(float(row[key]))
    for title, found in values.items():
        if not len(data := np.array(found)[np.isfinite(found)]):
            continue
        low, high, bins = data.min(), data.max(), min(5 + int(len(data) ** 0.5), 40)
        is_wide = 0 < 100 * low < high
        counts = np.histogram(np.log(data) if is_wide else data, bins)[0]
        yield {
            "title": title + ", on a log scale" * bool(is_wide),
            "heights": (counts / counts.max()).round(3).tolist(),
            "ends": [number_text(float(end)) for end in (low, high)],
            "note": f"median {number_text(float(np.median(data)))}, n = {len(data):,}",
        }
