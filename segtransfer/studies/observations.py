"""Gather what ``compare`` compares: a value for each image, from a batch or from any table."""

import logging
import os
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from segtransfer._errors import InputError
from segtransfer._wording import Option
from segtransfer.io.faults import listed, reading
from segtransfer.io.images.names import folded
from segtransfer.io.tables import original_text
from segtransfer.studies.corrections import changed_file
from segtransfer.studies.results import COMBINED, StudyImage, finished_images, with_samples
from segtransfer.studies.sample_sheet import (
    IMAGE_COLUMNS,
    MISSING,
    find_column,
    find_header,
    likely_unit,
    read_sheet,
    title_of,
)

logger = logging.getLogger(__name__)

_SIZE = re.compile(r"(volume|area)_(um|px)[23]")
_NO_MEASURE = re.compile(r"(?i)(id|label|frame|region|segment|object|(bbox|centroid|position)_.*)")
_USUAL = ("volume_fraction", "number_per_volume")
_USUAL_FOR_RIDGES = ("density", "length_density", "mean_width", "tortuosity")
_COUNTS = (
    "objects",
    "objects_at_border",
    "whole_objects",
    "specks",
    "unbiased_count",
    "branch_points",
    "tips",
    "fibres",
)
_SUMS = (*_COUNTS, "volume", "measured_volume", "length")
_RATIO = re.compile(r".*(fraction|tortuosity|dimension|uncertainty|mismatch|ratio).*|density")
_BORDER = ["touches_border", *(f"bbox_{axis}_{end}" for axis in "zyx" for end in ("start", "stop"))]


@dataclass
class Series:
    """One measure of one class.

    Attributes
    ----------
    images
        The rows of ``Observations.images``, with ``value``, ``weight`` and ``objects``.
    objects
        For a measure of objects: each one's ``row`` in ``images``, and its ``value``.
    method
        How the images are weighed: "volume", "equal", "objects", or "whole objects".
    """

    measure: str
    class_name: str
    images: pd.DataFrame
    method: str
    objects: pd.DataFrame | None = None
    is_corrected: bool = False


@dataclass
class Observations:
    """``images`` has ``name``, ``unit`` and ``group``, and for a batch the place in ``study``."""

    by: str
    unit: str
    images: pd.DataFrame
    series: list[Series] = field(default_factory=list)
    study: Sequence[StudyImage] = ()
    folder: Path | None = None
    warnings: list[str] = field(default_factory=list)


class _Table:
    """A table of objects, of which only the needed columns are read."""

    def __init__(self, source: Any, wanted: Collection[str]) -> None:
        self.title, self._source = title_of(source), source
        if not isinstance(source, str | os.PathLike):
            self._source = source.reset_index(drop=not any(source.index.names)).rename(columns=str)
            self.columns, self._delimiter = list(self._source.columns), ","
            return
        if Path(source).suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise InputError(f"{source} is a workbook. Save its sheet as CSV, and give that file.")
        with reading(Path(source), "a CSV table"), Path(source).open("rb") as file:
            start = file.read(1 << 16)
        is_utf_16 = start[:2] in (b"\xff\xfe", b"\xfe\xff")
        text = start.decode("utf_16" if is_utf_16 else "utf_8_sig", errors="replace")
        self._encoding = "utf_16" if is_utf_16 else "utf_8_sig"
        if "\ufffd" in text[:-4] and not is_utf_16:
            self._encoding, text = "cp1252", start.decode("cp1252", errors="replace")
        if "\0" in text:
            raise InputError(f"{source} is not text, but a CSV table is needed. Save it as one.")
        lines = "\n".join(text.splitlines())
        self._names, self._skipped, self._delimiter = find_header(lines, self.title, wanted)
        self.columns = [name for name in self._names if name]
        if doubled := [name for name in self.columns if self.columns.count(name) > 1]:
            raise InputError(f"{self.title} has two columns named {doubled[0]}. Rename one.")

    def read(
        self, texts: Collection[str], numbers: Collection[str], rows: int | None = None
    ) -> Any:
        """Return columns of text as categories, and the others as they come."""
        if isinstance(self._source, pd.DataFrame):
            table = self._source[list({*texts, *numbers})].iloc[:rows].copy()
        else:
            # A column with decimal commas or a stray word is read as text, and mended in `numbers`.
            mixed = warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning)
            with reading(Path(self.title), "a CSV table"), mixed:
                table = pd.read_csv(
                    self._source,
                    sep=self._delimiter,
                    encoding=self._encoding,
                    skiprows=self._skipped,
                    header=None,
                    names=[name or f" {number}" for number, name in enumerate(self._names)],
                    index_col=False,
                    usecols=list({*texts, *numbers}),
                    dtype=dict.fromkeys(texts, "category"),
                    keep_default_na=False,
                    na_values=["", *MISSING],
                    skipinitialspace=True,
                    nrows=rows,
                ).dropna(how="all")
        for column in texts:
            codes, names = pd.factorize(table[column])
            tidy = np.array([*(_as_text(name) for name in names), ""], object)
            table[column] = pd.Categorical(tidy[codes])
        is_header = np.all([table[column] == column for column in texts], axis=0)
        return table[~is_header] if len(texts) > 1 else table

    def numbers(self, cells: pd.Series) -> pd.Series:
        """Read a column with decimal points or commas, and name a cell that is no number."""
        if not pd.api.types.is_numeric_dtype(cells):
            texts = cells.dropna().astype(str).str.strip().str.replace("\u2212", "-")
            texts = texts.replace({"True": "1", "TRUE": "1", "False": "0", "FALSE": "0"})
            if self._delimiter != "," and not texts.str.contains(".", regex=False).any():
                texts = texts.str.replace(",", ".")
            values = pd.to_numeric(texts[texts != ""], errors="coerce")
            if values.isna().any():
                raise InputError(
                    f"{self.title} has {cells[values.isna().idxmax()]!r} as {cells.name}, but a "
                    "number is needed, with no unit or thousands separator. Correct or empty it."
                )
            cells = values.reindex(cells.index)
        return cells.astype(float).replace([np.inf, -np.inf], np.nan)


def _as_text(value: Any) -> str:
    """An animal's number becomes 1.0 in a DataFrame that has a gap."""
    is_whole = isinstance(value, float) and value.is_integer()
    text = str(int(value) if is_whole else value)
    return unicodedata.normalize("NFC", original_text(text.strip()))


def from_table(
    source: Any, samples: Any, by: str, unit: str | None, measures: Sequence[str]
) -> Observations:
    """Every row is an object. Groups and units are in the table, or in a sheet of its images."""
    table = _Table(source, [*IMAGE_COLUMNS, by, *measures])
    image, kind = (
        find_column(table.columns, "name", *IMAGE_COLUMNS),
        find_column(table.columns, "class"),
    )
    if (
        image
        and find_column(table.columns, "image")
        and not find_column(table.columns, "id", "status")
    ):
        image = find_column(
            table.columns, "image"
        )  # in a table from elsewhere, an object has a name
    sheet: Mapping[str, Mapping[str, str]] = {}
    if samples is not None:
        if image is None:
            raise InputError(
                f"{table.title} has no column image, by which to join the sample sheet."
            )
        names = list(table.read([image], [])[image].unique())
        sheet = read_sheet(samples, dict(zip(names, names, strict=True)), names)
    of_sheet = list(next(iter(sheet.values()), ()))
    by, unit = _design([*table.columns, *of_sheet], by, unit)
    keys = list({key for key in (image, kind, by, unit) if key and key not in of_sheet})
    chosen = _chosen(measures or _usual_columns(table, keys), table.columns)
    objects = table.read(keys, chosen)
    if not len(objects):
        raise InputError(f"{table.title} has no rows. Give a table with one row for each object.")
    for key in {by, unit} & set(of_sheet):
        objects[key] = objects[image].map({name: row[key] for name, row in sheet.items()})
    design = pd.DataFrame(
        {"name": objects[image or unit], "unit": objects[unit], "group": objects[by]}
    )
    rows = design.groupby(list(design), sort=False, observed=True).ngroup()
    images = design[~rows.duplicated()].astype(str).reset_index(drop=True)
    if sheet:
        order = {name: number for number, name in enumerate(sheet)}
        images = images.sort_values("name", key=lambda names: names.map(order), kind="stable")
    found = Observations(by, unit, _checked(images, by, unit))
    classes = objects[kind] if kind and kind != by else pd.Series("", objects.index)
    for measure in chosen:
        values = pd.DataFrame(
            {"row": rows, "value": table.numbers(objects[measure]), "weight": 1.0}
        )
        for name in classes.unique():
            found.series.append(
                _of_objects(found, measure, name, values[classes == name], "objects")
            )
    if "touches_border" in table.columns:
        found.warnings.append(
            "Objects that the border cuts are taken as they were measured, which makes sizes too "
            "small. Give the batch's folder in place of its table to correct for that."
        )
    return found


def _usual_columns(table: _Table, keys: Collection[str]) -> list[str]:
    if sizes := list(filter(_SIZE.fullmatch, table.columns)):
        return sizes
    others = [c for c in table.columns if c not in keys and not _NO_MEASURE.fullmatch(c)]
    start = table.read([], others, rows=200)
    is_number = {c: start[c].dropna().astype(str).str.fullmatch(r"[-+\d.,eE]+") for c in others}
    if numeric := [
        column for column in others if len(is_number[column]) and is_number[column].mean() > 0.5
    ]:
        return numeric
    raise InputError(
        "%s has no column of numbers. Name one with %s.", table.title, Option("measures")
    )


def from_batch(
    folder: Path, samples: Any, by: str, unit: str | None, measures: Sequence[str], keep_cut: bool
) -> Observations:
    """A measure is one of the images' totals, or else a column of their objects."""
    study = with_samples(finished_images(folder), samples)
    rows = pd.DataFrame([e.sample | {"image": e.name, "name": e.name} for e in study]).fillna("")
    by, unit = _design(list(rows), by, unit)
    images = pd.DataFrame({"name": rows["name"], "unit": rows[unit], "group": rows[by]})
    found = Observations(by, unit, _checked(images, by, unit), study=study, folder=folder)
    if stale := [
        e.name for e in study if changed_file(folder, e.ledger)[1] != e.ledger.corrected_stamp
    ]:
        found.warnings.append(
            f"The files of {listed(stale)} have changed since they were measured. Run the batch "
            "again, so that any corrections reach its tables."
        )
    totals = pd.DataFrame([entry.values for entry in study]).loc[found.images.index]
    if "volume_fraction" not in totals or totals["volume_fraction"].isna().any():
        totals["volume_fraction"] = totals["foreground_fraction"]
    table = _Table(folder / COMBINED, ["image"]) if (folder / COMBINED).is_file() else None
    of_objects = table.columns if table else []
    usual = [*(_USUAL_FOR_RIDGES if "density" in totals else _USUAL)]
    usual += [] if "density" in totals else list(filter(_SIZE.fullmatch, of_objects))
    available = [*totals, *(column for column in of_objects if column not in rows)]
    chosen = _chosen(measures or [name for name in usual if name in available], available)
    units = set(totals.get("unit", pd.Series()).dropna())
    if len(units) > 1 and (
        sized := [m for m in chosen if m not in _COUNTS and not _RATIO.fullmatch(m)]
    ):
        raise InputError(
            "Some images have a pixel size and others have none, so %s cannot be compared. Run the "
            "batch with %s for those that lack it.",
            *(sized[0], Option("spacing")),
        )
    series = [
        one for measure in chosen if measure in totals for one in _of_totals(found, totals, measure)
    ]
    # The pieces of a network of vessels are no objects of a size of their own, so all are kept.
    if table and (columns := [measure for measure in chosen if measure not in totals]):
        series += _of_batch_objects(found, table, columns, keep_cut or "density" in totals)
    found.series = sorted(series, key=lambda one: chosen.index(one.measure))
    counts = totals.get("objects", pd.Series(np.nan, totals.index))
    for one in (one for one in found.series if one.objects is None):
        one.images["objects"] = pd.to_numeric(totals.get(f"objects_{one.class_name}", counts))
    return found


def _of_totals(found: Observations, totals: pd.DataFrame, measure: str) -> Iterator[Series]:
    study = [found.study[number] for number in totals.index]
    classes = study[0].ledger.run.get("classes") or list(study[0].ledger.totals.get("classes", ()))
    columns = {name: f"{measure}_{name}" for name in classes if f"{measure}_{name}" in totals}
    volumes = pd.to_numeric(
        totals.get("measured_volume", pd.Series(np.nan, totals.index)), "coerce"
    )
    if volumes.isna().any():
        volumes = pd.Series(
            [np.prod(entry.ledger.shape, dtype=float) for entry in study], totals.index
        )
    if measure in _SUMS and volumes.max() > 1.1 * volumes.min():
        found.warnings.append(
            f"The images differ in size, and {measure} grows with that. Compare a fraction or a "
            "density in its place."
        )
    for name, column in (columns or {classes[0] if len(classes) == 1 else "": measure}).items():
        values = pd.to_numeric(totals[column], "coerce")
        images = found.images.assign(value=values, weight=1.0 if measure in _SUMS else volumes)
        yield Series(measure, name, images, "equal" if measure in _SUMS else "volume")


def _of_batch_objects(
    found: Observations, table: _Table, measures: Sequence[str], keep_cut: bool
) -> Iterator[Series]:
    key = "name" if "name" in table.columns else "image"
    border = [column for column in _BORDER if column in table.columns]
    objects = table.read([key, "class"], [*measures, *border])
    rows = objects[key].map({name: row for row, name in found.images["name"].items()})
    objects, rows = objects[rows.notna()], rows.dropna().astype(int)
    shapes = [entry.ledger.shape for entry in found.study]
    weights = None
    if not keep_cut and len(border) > 1 and all(shapes):
        weights = _whole_object_weights(table, objects, np.array(shapes)[rows])
    for name in objects["class"].unique():
        own, method = objects["class"] == name, "objects"
        if weights is not None:
            units = found.images.loc[rows[own], ["unit", "group"]].assign(
                weight=weights[own].to_numpy()
            )
            if units.groupby(["unit", "group"])["weight"].sum().all():
                method = "whole objects"
            if (cut := (weights[own] == 0).mean()) > 0.5 or method == "objects":
                taken = "are left out" if method != "objects" else "are taken as they were measured"
                found.warnings.append(
                    f"The border cuts {cut:.0%} of the objects, which {taken}, so measures of size "
                    "are not reliable. Larger or thicker images would help."
                )
        for measure in measures:
            values = pd.DataFrame({"row": rows, "value": table.numbers(objects[measure])})
            is_weighted = method != "objects" and measure != "touches_border"
            values["weight"] = weights if is_weighted else 1.0
            yield _of_objects(
                found, measure, name, values[own], method if is_weighted else "objects"
            )


def _whole_object_weights(table: _Table, objects: pd.DataFrame, shapes: Any) -> pd.Series:
    """Miles and Lantuéjoul's rule: one over the chance that an object of that extent is whole."""
    weights = 1.0 - table.numbers(objects["touches_border"])
    for axis, lengths in zip("zyx", shapes.T[1:], strict=True):
        if f"bbox_{axis}_start" in objects:
            start, stop = (
                table.numbers(objects[f"bbox_{axis}_{end}"]) for end in ("start", "stop")
            )
            weights *= lengths / (lengths - (stop - start) - 1).clip(lower=1)
    return weights


def _of_objects(found: Observations, measure: str, name: str, objects: Any, method: str) -> Series:
    objects = objects[objects["value"].notna() & (objects["weight"] > 0)]
    objects = objects[objects["row"].isin(found.images.index)]
    sums = (
        objects.assign(value=objects["value"] * objects["weight"], objects=1).groupby("row").sum()
    )
    sums = sums.reindex(found.images.index, fill_value=0)
    images = found.images.join(sums.assign(value=sums["value"] / sums["weight"]))
    return Series(measure, name, images, method, objects[["row", "value"]])


def _design(columns: Sequence[str], by: str, unit: str | None) -> tuple[str, str]:
    """Return the columns of the groups and of the units, as the table spells them."""
    shown = listed(dict.fromkeys(columns), 30)
    groups, units = (
        find_column(columns, by),
        find_column(columns, unit) if unit else likely_unit(columns),
    )
    if groups is None:
        raise InputError(
            "There is no column %r among %s. Name the groups' column with %s, or add %s.",
            *(by, shown, Option("by"), Option("samples")),
        )
    if units is None:
        raise InputError(
            "There is no column %r among %s. Name the column of the animals or patients with %s. "
            "If every image is of another one, give %s.",
            *(unit or "animal", shown, Option("unit"), Option("unit", "image")),
        )
    if units == groups or (units in ("id", "segment") and "class" in columns):
        raise InputError(
            "The column %r cannot be the unit. Objects of one animal are not independent, so give "
            "%s the column of the animals or patients.",
            *(units, Option("unit")),
        )
    if (likely := likely_unit(columns)) and folded(units) in (*IMAGE_COLUMNS, "eye", "cell"):
        raise InputError(
            "The images or eyes of one %s are not independent, so cannot be the unit. Give %s.",
            *(likely, Option("unit", likely)),
        )
    return groups, units


def _checked(images: pd.DataFrame, by: str, unit: str) -> pd.DataFrame:
    """Leave out the images with no group, and refuse what looks like a slip of the keyboard."""
    if len(ungrouped := images["name"][images["group"] == ""]):
        logger.warning("These images have no %s, and are left out: %s.", by, listed(ungrouped))
    images = images[images["group"] != ""]
    if len(nameless := images["name"][images["unit"] == ""]):
        raise InputError(f"These images have no {unit}: {listed(nameless)}. Fill it in.")
    for column, title in (("group", by), ("unit", unit)):
        spellings = pd.Series(images[column].unique())
        if (
            len(alike := spellings[spellings.map(folded).duplicated(keep=False)])
            and title not in IMAGE_COLUMNS
        ):
            raise InputError(f"The column {title} has {listed(alike)}. Spell each in one way.")
    if not len(images):
        raise InputError(f"No image has a {by}. Fill in that column of the sample sheet.")
    return images


def _chosen(measures: Sequence[str], available: Sequence[str]) -> list[str]:
    chosen = {measure: find_column(available, measure) for measure in measures}
    for measure in (measure for measure, column in chosen.items() if column is None):
        hint = (
            ""
            if "specks" in available or "foreground_fraction" not in available
            else " A batch measures more with %s."
        )
        raise InputError(
            "There is no measure %r. Choose from: %s." + hint,
            *(measure, listed(dict.fromkeys(available), 80), *[Option("table", True)] * bool(hint)),
        )
    return list(dict.fromkeys(filter(None, chosen.values())))
