"""The page of a comparison: its figures, its tables, and a Methods paragraph from the records."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd
import scipy

from segtransfer import __version__
from segtransfer._wording import counted
from segtransfer.io.annotations.questions import shown_classes
from segtransfer.io.outputs.destinations import check_destination
from segtransfer.io.pages import write_page
from segtransfer.jobs.staging import Output, Staging
from segtransfer.studies.differences import OVERLAPPING
from segtransfer.studies.ledger import model_copy
from segtransfer.studies.observations import Observations, Series
from segtransfer.studies.results import write_rows
from segtransfer.studies.superplot import MOST_OBJECTS, superplot
from segtransfer.studies.wording import measure_label, number_text, shown_factor

_MOST_ROWS_SHOWN = 2000
_SOURCES = {
    "Ablavsky et al. 2012": "Ablavsky, Becker and Fua (2012). Transfer learning by sharing support "
    "vectors. Technical report, EPFL.",
    "Derrick et al. 2017": "Derrick, Russ, Toher and White (2017). Test statistics for the "
    "comparison of means for two samples which include both paired observations and independent "
    "observations. Journal of Modern Applied Statistical Methods 16(1).",
    "Lord et al. 2020": "Lord, Velle, Mullins and Fritz-Laylin (2020). SuperPlots: communicating "
    "reproducibility and variability in cell biology. Journal of Cell Biology 219(6):e202001064.",
}
_WEIGHING = {
    "volume": "the mean of its images, weighted by their measured size",
    "equal": "the mean of its images",
    "objects": "the mean of all its objects",
    "whole objects": "the mean of those of its objects that no border cuts, weighted by the "
    "Miles-Lantuéjoul rule",
}


@dataclass(frozen=True)
class Findings:
    """All that a comparison has found. ``order`` lists the groups, the reference first."""

    observed: Observations
    order: Sequence[str]
    table: pd.DataFrame
    groups: pd.DataFrame
    units: pd.DataFrame
    images: pd.DataFrame
    audit: Mapping[str, Any]
    paired: bool

    def label(self, measure: str, class_name: str = "") -> str:
        """Spell a measure with its unit, and with its class if there are several."""
        totals = self.observed.study[0].ledger.totals if self.observed.study else {}
        text = measure_label(measure, totals.get("unit"), totals.get("dimensions", 3))
        has_classes = len({series.class_name for series in self.observed.series} - {""}) > 1
        return f"{class_name}: {text}" if has_classes and class_name else text


def comparison_rows(findings: Findings) -> list[list[str]]:
    """Return the comparisons in words, or if there are none, the groups."""
    if not len(findings.table):
        return _value_rows(findings, findings.groups)
    rows = [["measure", "group", "mean", "reference", "mean", "difference (95 % interval)"]]
    rows[0] += ["p", "Holm's p", "units", "test"]
    for row in findings.table.to_dict("records"):
        keys = ("mean", "reference_mean", "difference", "low", "high")
        mean, other, change, low, high = (
            number_text(row[k] * shown_factor(row["measure"])) for k in keys
        )
        rows.append(
            [
                findings.label(row["measure"], row["class"]) + ", audited" * row["corrected"],
                *(row["group"], mean, row["reference"], other),
                f"{change} ({low} to {high})" if low else change,
                *(_p_text(row[key]) for key in ("p", "p_holm")),
                f"{row['units']} and {row['reference_units']}",
                row["test"],
            ]
        )
    return rows


def _p_text(p: float) -> str:
    return "" if pd.isna(p) else "< 0.0001" if p < 0.0001 else f"{p:#.2g}"


def _value_rows(findings: Findings, table: pd.DataFrame) -> list[list[str]]:
    columns = [column for column in table if column not in ("measure", "class", "weight")]
    titles = {"unit": findings.observed.unit, "group": findings.observed.by, "name": "image"}
    rows = [["measure", *(titles.get(column, column) for column in columns)]]
    for row in table.head(_MOST_ROWS_SHOWN).to_dict("records"):
        for key in row.keys() & {"value", "sd", "low", "high"}:
            row[key] *= shown_factor(row["measure"])
        label = findings.label(row["measure"], row["class"])
        rows.append([label, *(number_text(row[column]) for column in columns)])
    return rows


def methods_text(findings: Findings) -> str:
    """Describe the segmentation as far as the batch recorded it, and then the statistics."""
    return " ".join([*_segmentation(findings), *_audit(findings), *_statistics(findings)])


def _and(words: Iterable[str]) -> str:
    *others, last = dict.fromkeys(words)
    return f"{', '.join(others)} and {last}" if others else last


def _segmentation(findings: Findings) -> Iterator[str]:
    observed = findings.observed
    study = [observed.study[n] for n in observed.images.index] if observed.study else []
    runs: dict[str, list[Any]] = {}
    for run in (entry.ledger.run for entry in study if entry.ledger.run):
        keys = ("version", "model", "adapted", "objects", *["threshold"] * (not run["adapted"]))
        runs.setdefault(repr([*map(run.get, keys), bool(run["within"])]), []).append(run)
    for run, *alike in runs.values():
        classes = _and(shown_classes(run["classes"], run["recipe"]))
        program = f"segtransfer {run['version'] or ''}".strip()
        setting = (
            "adapted to each image without clicks"
            if run["adapted"]
            else f"threshold {run['threshold']:g}"
        )
        yield (
            f"{counted(len(alike) + 1, 'image')} {'were' if alike else 'was'} segmented with "
            f"{program} ({'classes' if run['classes'][1:] else 'class'} {classes}, model "
            f"{run['model']}, recipe {run['recipe']}, {setting})"
            + ", within given regions" * bool(run["within"])
            + "."
        )
        if observed.folder and (copy := model_copy(observed.folder, run["model"])).exists():
            yield from _model(copy)
        options = dict(run["objects"])
        if options.pop("split", False):
            yield "Touching objects were split."
        if size := options.pop("min_size", None):
            yield f"Objects smaller than {size} were left out of the tables."
        if options:
            yield f"Objects were measured with {_and(f'{k} = {v}' for k, v in options.items())}."
    if corrected := sum(bool(entry.ledger.corrected) for entry in study):
        yield f"The results of {counted(corrected, 'image')} were then edited and measured again."
    if unsuited := sum(entry.ledger.summary.get("model_suits") is False for entry in study):
        yield f"The program judged the model not to suit {counted(unsuited, 'image')}."


def _model(path: Path) -> Iterator[str]:
    from segtransfer.model.model import load_model

    model = load_model(path).describe()
    target, *references = model["domains"]
    counts = {"click": target["clicks"], "scribbled point": target["scribbled"]}
    labels = [counted(count, noun) for noun, count in counts.items() if count]
    if sum(target["samples"].values()) > sum(counts.values()):
        labels.append("dense labels")
    images = counted(len(target["images"]), "image")
    text = f"The model was fitted to {images} with {_and(labels) if labels else 'no labels'}"
    if used := [reference for reference in references if reference["sharing"]]:
        text += f", sharing support vectors with {counted(len(used), 'reference set')}"
        text += " (Ablavsky et al. 2012)"
    yield text + (
        ", and a U-Net that was trained from it made the masks." if model["learnt"] else "."
    )
    if windows := model.get("windows"):
        yield f"Its labels include {counted(windows, 'window')} labelled in full."
    if credits := [credit["credit"] for credit in model["credits"] if credit.get("credit")]:
        yield f"Its training data are credited to {_and(f'[{one}]' for one in credits)}."


def _audit(findings: Findings) -> Iterator[str]:
    if not findings.audit:
        return
    points = sum(group["points"] for group in findings.audit.values())
    scores = (
        f"{_interval(group['precision'])} and {_interval(group['recall'])} in {name}"
        for name, group in findings.audit.items()
    )
    yield (
        f"The masks were audited at {counted(points, 'answered point')} of a stratified random "
        f"sample. Their precision and recall, with 95 % intervals, were {'; '.join(scores)}."
    )
    corrected = _names(findings, (s for s in findings.observed.series if s.is_corrected))
    yield f"Each image's {corrected} was corrected by the errors found at its points."


def _interval(values: Mapping[str, Any]) -> str:
    if values["estimate"] is None:
        return "unknown"
    return "{estimate:.2f} ({low:.2f} to {high:.2f})".format(**values)


def _names(findings: Findings, series: Iterable[Series]) -> str:
    return _and(re.sub(r" \([^(]*\)$", "", findings.label(one.measure)) for one in series)


def _statistics(findings: Findings) -> Iterator[str]:
    observed, table = findings.observed, findings.table
    sizes = observed.images.groupby("group").agg(
        units=("unit", "nunique"), images=("name", "nunique")
    )
    has_images = not observed.images["name"].equals(observed.images["unit"])
    counts = (
        f"{group}, n = {sizes['units'][group]}"
        + f" with {counted(sizes['images'][group], 'image')}" * has_images
        for group in findings.order
    )
    yield f"The unit of analysis was the {observed.unit.lower()} ({'; '.join(counts)})."
    for method, words in _WEIGHING.items():
        if series := [one for one in observed.series if one.method == method]:
            yield f"For {_names(findings, series)}, each unit's value was {words}."
    if not len(tested := table[table["test"] != "none"]):
        yield "The groups were described, and no test was made."
        return
    cited = {OVERLAPPING: f"{OVERLAPPING} (Derrick et al. 2017)"}
    tests = _and(f"the {cited.get(t, t)}".replace("the Welch", "Welch") for t in tested["test"])
    yield (
        f"{_and(tested['group'])} {'was' if tested['group'].nunique() == 1 else 'were'} compared "
        f"with {findings.order[0]} by {tests}, two-sided, with 95 % confidence intervals for the "
        f"difference of means (segtransfer {__version__}, SciPy {scipy.__version__})."
    ).join(["Group " if tested["group"].nunique() == 1 else "Groups ", ""])
    if len(tested) > 1:
        yield (
            f"P-values were adjusted for all {len(tested)} tests by Holm's method; the intervals "
            "were not adjusted."
        )
    if len(tested) < len(table):
        yield f"{counted(len(table) - len(tested), 'comparison')} could not be tested."


def write_paper(
    path: Path, findings: Findings, methods: str, inputs: Sequence[Any], overwrite: bool
) -> None:
    """Write the page, and beside it each figure as SVG and PDF and each table as CSV."""
    tables = {"comparisons": findings.table, "groups": findings.groups}
    tables |= {"units": findings.units, "images": findings.images}
    names = {name: f"{path.stem}_{name}.csv" for name in tables}
    stems: list[str] = []
    for series in findings.observed.series:
        has_class = findings.label(series.measure, series.class_name) != findings.label(
            series.measure
        )
        stem = re.sub(r"\W+", "_", series.measure + f"_{series.class_name}" * has_class)[:80]
        stems.append(f"{stem}_{len(stems)}" if stem.lower() in map(str.lower, stems) else stem)
        names |= {
            f"{stems[-1]}.{kind}": f"{path.stem}_{stems[-1]}.{kind}" for kind in ("svg", "pdf")
        }
    outputs = {
        key: Output(path.with_name(name)) for key, name in (names | {"page": path.name}).items()
    }
    files_read = [
        one for one in inputs if not isinstance(one, str | Path) or not Path(one).is_dir()
    ]
    for output in outputs.values():
        check_destination(output.path, inputs=files_read, overwrite=True)
    links = {key: quote(name, safe="", errors="surrogateescape") for key, name in names.items()}

    with Staging(outputs, "compare", overwrite).open() as staging:
        for name, table in tables.items():
            cells = table.astype(object).where(table.notna(), None).to_numpy().tolist()
            write_rows(staging.staged[name], [list(table), *cells])
        figures = []
        for stem, series in zip(stems, findings.observed.series, strict=True):
            own = [
                table[(table["measure"] == series.measure) & (table["class"] == series.class_name)]
                for table in (findings.units, findings.groups, findings.table)
            ]
            label = findings.label(series.measure, series.class_name)
            label += ", audited" * series.is_corrected
            paths = [staging.staged[f"{stem}.{kind}"] for kind in ("svg", "pdf")]
            superplot(paths, series, *own, label=label, is_adjusted=findings.table["p"].count() > 1)
            figure = {"label": label, "svg": paths[0].read_bytes(), "stem": stem}
            figures.append(figure | {"legend": _legend(findings, series)})
        text = methods + " The figures are SuperPlots (Lord et al. 2020)."
        shown = {
            name: _value_rows(findings, tables[name]) for name in ("groups", "units", "images")
        }
        write_page(
            staging.staged["page"],
            files(__package__) / "paper.html",
            by=findings.observed.by,
            unit=findings.observed.unit.lower(),
            warnings=list(dict.fromkeys(findings.observed.warnings)),
            comparisons=comparison_rows(findings) if len(findings.table) else None,
            tests=findings.table["p"].count(),
            tables=shown,
            lengths={name: len(table) for name, table in tables.items()},
            audit=[
                [
                    name,
                    group["points"],
                    *(_interval(group[k]) for k in ("precision", "recall", "iou")),
                ]
                for name, group in findings.audit.items()
            ],
            figures=figures,
            links=links,
            methods=text,
            sources=[source for short, source in _SOURCES.items() if short in text],
        )
        staging.publish()


def _legend(findings: Findings, series: Series) -> str:
    faint = "images"
    if series.objects is not None:
        faint = "objects"
        if len(series.objects) > MOST_OBJECTS:
            faint = f"a random {MOST_OBJECTS:,} of the {len(series.objects):,} objects"
    text = (
        f"Each bold point is one {findings.observed.unit.lower()}, and the faint ones are {faint}."
    )
    if series.is_corrected:
        text += " A corrected value of a single image is noisy, and may even be negative."
    return f"{text} Bars show each group's mean and its 95 % interval."
