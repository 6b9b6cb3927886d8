"""A batch's summary table, and its self-contained HTML report."""

import base64
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

from segtransfer import __version__
from segtransfer.io.atomic import atomic_path
from segtransfer.io.tables import write_table

_MEASURES = ("foreground_fraction", "mean_uncertainty", "objects")
_RIDGE_MEASURES = ("length", "mean_width", "branch_points", "length_density", "unit")
_MARKS = (b"image,status,mask,", b'name="generator" content="segtransfer')


@dataclass(frozen=True)
class Outcome:
    """How one image went: its mask's name and what the job found, or the error."""

    name: str
    image: Path
    status: Literal["done", "skipped", "failed"]
    mask: str | None = None
    summary: Mapping[str, Any] = field(default_factory=dict)
    thumbnail: bytes = field(default=b"", repr=False)
    error: str | None = None


def is_batch_file(path: Path) -> bool:
    """Whether a file is an earlier batch's summary or report, which the next may replace."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(256)
    return any(mark in start for mark in _MARKS)


def write_summary(path: Path, outcomes: Sequence[Outcome]) -> None:
    """Write one row per image, in the order given."""
    ridges = _RIDGE_MEASURES if any(o.summary.get("ridges") for o in outcomes) else ()
    rows = (
        [
            *(outcome.image, outcome.status, outcome.mask),
            *map(outcome.summary.get, _MEASURES),
            *map((outcome.summary.get("ridges") or {}).get, ridges),
            outcome.error,
        ]
        for outcome in outcomes
    )
    write_table(path, ["image", "status", "mask", *_MEASURES, *ridges, "error"], rows)


def write_report(path: Path, outcomes: Sequence[Outcome], model: Mapping[str, Any]) -> None:
    """Write the failures, then the thumbnails with the least certain image first."""
    import jinja2

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    template = (files(__package__) / "report.html").read_text(encoding="utf-8")
    finished = [outcome for outcome in outcomes if outcome.status != "failed"]
    page = environment.from_string(template).generate(
        version=__version__,
        model=model,
        counts=Counter(outcome.status for outcome in outcomes),
        failures=[outcome for outcome in outcomes if outcome.status == "failed"],
        finished=sorted(finished, key=lambda outcome: -outcome.summary["mean_uncertainty"]),
    )
    with (
        atomic_path(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        file.writelines(page)
