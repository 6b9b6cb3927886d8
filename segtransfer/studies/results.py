"""A batch's folder: its two tables of all images, and reading it back as a study."""

import csv
import itertools
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TextIO

from segtransfer._errors import InputError
from segtransfer._wording import counted, html_table
from segtransfer.io.atomic import atomic_path
from segtransfer.io.faults import listed, reading
from segtransfer.io.tables import csv_line, original_text
from segtransfer.measuring.results import RIDGE_TOTALS
from segtransfer.studies.ledger import Ledger, names_in, read_ledger
from segtransfer.studies.sample_sheet import column_key, find_column, read_rows, read_sheet

logger = logging.getLogger(__name__)

SUMMARY, COMBINED, REPORT = "summary.csv", "objects.csv", "report.html"
OVERVIEW_LEDGER = ".combined"  # hidden, and so never taken for an image's
_KEYS = ("image", "status", "mask", "name")
_OF_MASK = ("foreground_fraction", "mean_uncertainty", "objects")
_OF_FIT = ("model_mismatch", "model_suits")
_OWN_COLUMNS = {*_KEYS, *_OF_MASK, *RIDGE_TOTALS, *_OF_FIT, "specks", "corrected", "error"}
_MOST_REGIONS = 20
_UNEQUAL_SHARE = 0.25
_NEGATIVE = re.compile(r"-[\d.]+(e[-+]?\d+)?")


@dataclass(frozen=True)
class Outcome:
    """How one image of a batch went.

    Attributes
    ----------
    name, image
        What the names of its outputs start with, and its own path.
    status
        "skipped" means that it was finished already.
    mask, summary
        The name of its mask, and the values of its ``Summary``.
    error
        Why it failed.

    Examples
    --------
    >>> from segtransfer import load_model, run_batch
    >>> _ = open("broken.tif", "x").close()
    >>> run_batch(load_model("retina"), ["broken.tif"], "results")[0].status
    'failed'
    """

    name: str
    image: Path
    status: Literal["done", "skipped", "failed"]
    mask: str | None = None
    summary: Mapping[str, Any] = field(default_factory=dict)
    thumbnail: bytes = field(default=b"", repr=False)
    error: str | None = None


class Outcomes(list[Outcome]):
    """A list that shows itself as a table."""

    def _repr_html_(self) -> str:
        rows = (
            [o.name, o.status, *(o.summary.get(key, "") for key in _OF_MASK), o.error or ""]
            for o in self
        )
        return html_table([["image", "status", *_OF_MASK, "error"], *rows])


@dataclass
class StudyImage:
    """One row of ``summary.csv``: what the batch found, and as ``sample`` the user's columns."""

    name: str
    image: str
    status: str
    error: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    sample: dict[str, str] = field(default_factory=dict)
    ledger: Ledger = field(default_factory=Ledger)
    mask: str = ""

    @property
    def has_failed(self) -> bool:
        return self.status == "failed"

    @property
    def measured_volume(self) -> float:
        """Without a table, only the number of voxels is known."""
        return self.ledger.totals.get("measured_volume") or math.prod(self.ledger.shape)


def is_summary(path: Path) -> bool:
    """Whether a file is a batch's summary, also one that a spreadsheet or R has saved again."""
    try:
        rows = read_rows(path, ["status"])
    except InputError:
        return False
    return all(find_column(row, key) for row in rows[:1] for key in _KEYS[:3])


def read_study(folder: Path) -> list[StudyImage]:
    """Return the images of a folder, in the summary's order. The ledgers have the last word."""
    own = _OWN_COLUMNS | set(read_ledger(folder, OVERVIEW_LEDGER).summary.get("columns", ()))
    study = []
    for row in read_rows(folder / SUMMARY, ["status"]) if is_summary(folder / SUMMARY) else []:
        name = row.get("name") or row["mask"].rpartition("_mask.")[0] or Path(row["image"]).stem
        values = {k: cell for k, cell in row.items() if k in own and k not in (*_KEYS, "error")}
        sample = {key: cell for key, cell in row.items() if key not in own}
        entry = StudyImage(name, row["image"], row["status"], row.get("error", ""), values, sample)
        entry.mask = row["mask"]
        study.append(entry)
    listed_names = {entry.name for entry in study}
    study += [StudyImage(n, "", "skipped") for n in names_in(folder) if n not in listed_names]
    for entry in study:
        if not entry.has_failed and (ledger := read_ledger(folder, entry.name)).mask:
            entry.ledger, entry.mask, entry.values = ledger, ledger.mask, _values(ledger)
            entry.image = entry.image or _as_written(ledger.image)
    return [entry for entry in study if entry.has_failed or (folder / entry.mask).exists()]


def finished_images(folder: Path) -> list[StudyImage]:
    """Return the images of a batch's folder that have results, and warn of what is amiss."""
    study = read_study(folder) if folder.is_dir() else []
    if not (finished := [entry for entry in study if not entry.has_failed]):
        raise InputError(f"{folder} holds no results of a batch. Give the folder that batch wrote.")
    if failed := [entry.name for entry in study if entry.has_failed]:
        logger.warning("These images failed in the batch, and are left out: %s.", listed(failed))
    return finished


def with_samples(study: Sequence[StudyImage], samples: Any) -> list[StudyImage]:
    """Add a sample sheet's columns, if there is one, and put the images in the sheet's order."""
    if samples is None:
        return list(study)
    by_name = {entry.name: entry for entry in study}
    sheet = read_sheet(samples, {entry.name: entry.image for entry in study}, by_name)
    return [
        replace(by_name[n], sample=row | _others(by_name[n].sample, row))
        for n, row in sheet.items()
    ]


def _others(older: Mapping[str, str], newer: Mapping[str, str]) -> dict[str, str]:
    return {key: cell for key, cell in older.items() if not find_column(newer, key)}


def updated(
    folder: Path, outcomes: Sequence[Outcome], sheet: Mapping[str, Mapping[str, str]]
) -> list[StudyImage]:
    """Return a folder's images after a run. Those of earlier runs stay, with their failures."""
    study = read_study(folder)
    by_image = {entry.image: entry for entry in study}
    by_name = {entry.name: entry for entry in study}
    for outcome in outcomes:
        image = _as_written(str(outcome.image))
        entry = by_image.get(image) or by_name.get(outcome.name)
        # A failure does not take the row of another image that has the same name.
        if entry is None or (outcome.error and entry.image != image and Path(entry.image).exists()):
            study.append(entry := StudyImage(outcome.name, image, outcome.status))
        entry.name, entry.image, entry.status = outcome.name, image, outcome.status
        entry.error, entry.mask = outcome.error or "", outcome.mask or ""
        entry.ledger = Ledger() if entry.has_failed else read_ledger(folder, entry.name)
        entry.values = _values(entry.ledger)
    # Images that only a ledger knew, after a kill, take their place in this run's order.
    order = {outcome.name: number for number, outcome in enumerate(outcomes)}
    if all(entry.name in order for entry in study):
        study.sort(key=lambda entry: order[entry.name])
    taken = _OWN_COLUMNS | {key for entry in study for key in entry.values}
    taken |= {column for path in _tables(folder, study).values() for column in _header(path)}
    for entry in study:
        for column, cell in sheet.get(entry.name, {}).items():
            entry.sample[f"sample_{column}" if column_key(column) in taken else column] = cell
    return study


def study_warnings(study: Sequence[StudyImage], by: str | None) -> list[str]:
    """Say what may make groups differ although their tissue does not. ``by`` is their column."""
    finished, warnings = [entry for entry in study if not entry.has_failed], []
    settings = {
        (e.ledger.run["model"], e.ledger.run["threshold"]) for e in finished if e.ledger.run
    }
    if len({model for model, _ in settings}) > 1 or (
        len(settings) > 1 and not any(entry.ledger.run.get("adapted") for entry in finished)
    ):
        warnings.append(
            "The images of this folder were segmented with different models or thresholds. Use one "
            "for all the images that you compare."
        )
    judged = [entry for entry in finished if "model_suits" in entry.ledger.summary]
    unsuited = [entry for entry in judged if not entry.ledger.summary["model_suits"]]
    if not unsuited:
        return warnings
    warnings.append(
        f"The model does not suit {len(unsuited)} of {counted(len(judged), 'image')}, which look "
        f"unlike those that it was fitted to: {listed(entry.name for entry in unsuited)}. Their "
        "masks may be far off. Click in these images, adapt the model, and run the batch again."
    )
    sizes, counts = (Counter(e.sample.get(by or "") for e in some) for some in (judged, unsuited))
    shares = {group: counts[group] / size for group, size in sizes.items() if group}
    if shares and max(shares.values()) - min(shares.values()) >= _UNEQUAL_SHARE:
        by_group = listed(f"{counts[group]} of {sizes[group]} in {group}" for group in shares)
        warnings.append(
            f"DO NOT COMPARE THESE GROUPS YET. The model suits some better than others (unsuited "
            f"images by {by}: {by_group}), so its errors alone can make them differ. Adapt it with "
            "clicks from every group, or correct the comparison by an audit."
        )
    return warnings


def _as_written(path: str) -> str:
    return path.encode(errors="backslashreplace").decode()


def _values(ledger: Ledger) -> dict[str, Any]:
    """Flatten an image's totals. Those of a class or a region end in its name or number."""
    summary, totals = ledger.summary, ledger.totals
    values = {key: summary.get(key) for key in _OF_MASK} | (summary.get("ridges") or {})
    values |= {key: summary[key] for key in ("specks", *_OF_FIT) if summary.get(key) is not None}
    groups = {"": totals}
    if len(classes := totals.get("classes", {})) > 1:
        groups |= {f"_{name}": group for name, group in classes.items()}
    if 1 < len(regions := totals.get("regions", {})) <= _MOST_REGIONS:
        groups |= {f"_region_{name}": group for name, group in regions.items()}
    for ending, group in groups.items():
        values |= {key + ending: one for key, one in group.items() if not isinstance(one, dict)}
    return values | ({"corrected": ledger.corrected} if ledger.corrected else {})


def columns_of(study: Sequence[StudyImage]) -> tuple[list[str], list[str]]:
    """Return the user's columns and the measures, each in the order of their first use."""
    measures = list(dict.fromkeys([*_OF_MASK, *(key for entry in study for key in entry.values)]))
    own = dict.fromkeys(key for entry in study for key in entry.sample if key not in measures)
    return list(own), measures


def write_summary(path: Path, study: Sequence[StudyImage]) -> None:
    own, measures = columns_of(study)
    rows = (
        [
            *(entry.image, entry.status, entry.mask, entry.name),
            *(_cell(entry.sample.get(key, "")) for key in own),
            *(_cell(entry.values.get(key)) for key in measures),
            entry.error,
        ]
        for entry in study
    )
    write_rows(path, [[*_KEYS, *own, *measures, "error"], *rows])


def write_objects(path: Path, folder: Path, study: Sequence[StudyImage], always: bool) -> bool:
    """Join the images' tables as they now are, with any edits. Return whether that was done."""
    tables = _tables(folder, study)
    measures = dict.fromkeys(column for table in tables.values() for column in _header(table))
    own = [column for column in columns_of(study)[0] if column not in measures]
    columns = [column for column in measures if column not in ("image", "name")]

    if not (tables or always):
        return False
    header = ["image", *columns, "name", *own]  # the first keep their released places
    keys = {
        e.name: [e.name, *(_cell(e.sample.get(k, "")) for k in own)]
        for e in study
        if not e.has_failed
    }
    classes = [entry.ledger.run.get("classes") for entry in study]
    with _open_table(path, [header, keys, classes]) as file:
        file.write(csv_line(header) + "\r\n")
        for name, table in tables.items():
            start, end = csv_line([name]), csv_line(keys[name])
            if _is_plain(table) and _header(table) == columns:  # far quicker, for a million rows
                with reading(table, "a CSV table"), table.open(encoding="utf-8-sig") as lines:
                    rows = (line.rstrip("\n") for line in itertools.islice(lines, 1, None))
                    file.writelines(f"{start},{row},{end}\r\n" for row in rows if row.strip(","))
            else:
                cells = ([_cell(row.get(key)) for key in columns] for row in object_rows(table))
                file.writelines(f"{start},{csv_line(row)},{end}\r\n" for row in cells)
    return True


def write_rows(path: Path, rows: Sequence[Sequence[Any]]) -> None:
    """Write a small table, whose first row is the header."""
    with _open_table(path, rows) as file:
        file.writelines(f"{csv_line(row)}\r\n" for row in rows)


@contextmanager
def _open_table(path: Path, texts: object) -> Iterator[TextIO]:
    """Excel shows accents only after a byte order mark, so a table that has any gets one."""
    encoding = "utf-8" if repr(texts).isascii() else "utf-8-sig"
    with atomic_path(path) as temporary, temporary.open("w", encoding=encoding, newline="") as file:
        yield file


def object_rows(path: Path) -> Iterator[dict[str, str]]:
    """Yield the rows of an image's table, with decimal points even if Excel has saved it again."""
    if _is_plain(path):
        with reading(path, "a CSV table"), path.open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                yield row | ({"class": original_text(row["class"])} if row.get("class") else {})
        return
    try:
        yield from read_rows(path, ["id", "class"])
    except InputError:
        logger.warning("%s is not a table of objects any more, so it is left out.", path)


def _is_plain(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline().removeprefix(b"\xef\xbb\xbf").startswith((b"id,", b"frame,"))


def _header(path: Path) -> list[str]:
    if not _is_plain(path):
        return list(next(object_rows(path), ()))
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return next(csv.reader(file))


def _tables(folder: Path, study: Sequence[StudyImage]) -> dict[str, Path]:
    """A table from before its mask was replaced is left out. Only a current one counts specks."""
    current = (e for e in study if not e.has_failed and e.values.get("specks") not in (None, ""))
    paths = {entry.name: folder / f"{entry.name}_{COMBINED}" for entry in current}
    return {name: path for name, path in paths.items() if path.is_file()}


def _cell(value: Any) -> Any:
    """A negative number must not be written back as text."""
    return float(value) if isinstance(value, str) and _NEGATIVE.fullmatch(value) else value
