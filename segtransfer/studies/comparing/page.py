"""Write the page of a comparison, with its figures and tables beside it."""

import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

from segtransfer.io.outputs.destinations import check_destination
from segtransfer.io.pages import write_page
from segtransfer.io.tables import write_table
from segtransfer.jobs.staging import Output, Staging
from segtransfer.quality.audit import score_text
from segtransfer.quality.intervals import MEASURES
from segtransfer.studies.comparing.findings import Findings
from segtransfer.studies.comparing.methods import SOURCES
from segtransfer.studies.comparing.observations import Series
from segtransfer.studies.comparing.prose import comparison_rows, result_sentences, value_rows
from segtransfer.studies.comparing.superplot import (
    FORMATS,
    MOST_OBJECTS,
    has_own_colours,
    superplot,
)


def write_comparison(
    path: Path, findings: Findings, methods: str, inputs: Sequence[Any], overwrite: bool
) -> None:
    """Write the page, and beside it each figure as SVG and PDF and each table as CSV."""
    observed, design = findings.observed, findings.design
    tables, figures = findings.tables(), _figures(findings)
    names = {name: f"{path.stem}_{name}.csv" for name in tables}
    for key in (f"{stem}.{kind}" for stem in figures for kind in FORMATS):
        names[key] = f"{path.stem}_{key}"
    outputs = {key: Output(path.with_name(name)) for key, name in names.items()}
    outputs["page"] = Output(path)
    read = [one for one in inputs if not isinstance(one, str | Path) or not Path(one).is_dir()]
    for output in outputs.values():
        check_destination(output.path, inputs=read, overwrite=True)

    with Staging(outputs, "compare", overwrite).open() as staging:
        for name, table in tables.items():
            cells = table.astype(object).where(table.notna(), None).to_numpy().tolist()
            write_table(staging.staged[name], list(table), cells)
        shown = []
        for stem, (series, change_from) in figures.items():
            drawn = superplot(findings, series, change_from)
            for kind, content in drawn.items():
                staging.staged[f"{stem}.{kind}"].write_bytes(content)
            label = f"Change in {series.title}" if change_from else series.title
            legend = _legend(findings, series, change_from)
            shown.append({"label": label, "legend": legend, "stem": stem, "svg": drawn["svg"]})
        methods += " The figures are SuperPlots (Lord et al. 2020)."
        values = {"groups": findings.groups, "units": findings.units, "images": findings.images}
        write_page(
            staging.staged["page"],
            files(__package__) / "page.html",
            by=design.columns.by,
            visit=design.columns.visit,
            unit=design.unit,
            results=result_sentences(findings),
            warnings=dict.fromkeys([*map(str, observed.left_out), *observed.warnings]),
            comparisons=comparison_rows(findings) if len(findings.table) else None,
            tests=findings.tests,
            tables={name: value_rows(findings, table) for name, table in values.items()},
            lengths={name: len(table) for name, table in tables.items()},
            audit=[
                [name, group["points"], *(score_text(group[key]) for key in MEASURES[1:])]
                for name, group in observed.audit.items()
            ],
            figures=shown,
            links={
                key: quote(name, safe="", errors="surrogateescape") for key, name in names.items()
            },
            methods=methods,
            sources=[source for short, source in SOURCES.items() if short in methods],
        )
        staging.publish()


def _figures(findings: Findings) -> dict[str, tuple[Series, str]]:
    """Return each figure's measure and the visit that it shows changes from, by its file's stem."""
    design = findings.design
    figures: dict[str, tuple[Series, str]] = {}
    for series in findings.observed.series:
        for change_from in ["", design.visits[0]] if design.has_changes else [""]:
            stem = re.sub(r"\W+", "_", series.name.removesuffix(")"))[:80]
            stem += "_change" if change_from else ""
            if stem.lower() in map(str.lower, figures):
                stem += f"_{len(figures)}"
            figures[stem] = series, change_from
    return figures


def _legend(findings: Findings, series: Series, change_from: str) -> str:
    unit = findings.design.unit
    faint = "images"
    if series.objects is not None:
        count = len(series.objects)
        faint = (
            f"a random {MOST_OBJECTS:,} of the {count:,} objects"
            if count > MOST_OBJECTS
            else "objects"
        )
    text = f"Each bold point is one {unit}, and the faint ones are {faint}."
    if change_from:
        text = f"Each point is the change in one {unit}."
    if has_own_colours(findings):
        text += f" Each {unit} has its own colour."
    if series.is_corrected:
        text += " A corrected value of a single image is noisy, and may even be negative."
    return f"{text} Bars show each group's mean and its 95 % interval."
