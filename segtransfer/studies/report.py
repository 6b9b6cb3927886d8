"""A batch's summary table, and its self-contained HTML report."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

import numpy as np

from segtransfer._grid import shape_of
from segtransfer._wording import html_table
from segtransfer.io.images.image import Image
from segtransfer.io.outputs.display import Display, as_jpeg, central_slice, painted, reduced
from segtransfer.io.pages import write_page
from segtransfer.io.tables import read_table, write_table
from segtransfer.measuring.results import RIDGE_TOTALS
from segtransfer.studies.ledger import Ledger

_MEASURES = ("foreground_fraction", "mean_uncertainty", "objects")
_MARKS = (b"image,status,mask,", b'name="generator" content="segtransfer')
_SIDE = 360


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
            [o.name, o.status, *(o.summary.get(key, "") for key in _MEASURES), o.error or ""]
            for o in self
        )
        return html_table([["image", "status", *_MEASURES, "error"], *rows])


def recorded_outcome(name: str, ledger: Ledger, status: Literal["done", "skipped"]) -> Outcome:
    return Outcome(name, Path(ledger.image), status, ledger.mask, ledger.summary, ledger.thumbnail)


def is_batch_file(path: Path) -> bool:
    """Whether a file is an earlier batch's summary or report, which the next may replace."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(256)
    return any(mark in start for mark in _MARKS)


def write_summary(path: Path, older: Path, outcomes: Sequence[Outcome]) -> None:
    """Write one row per image. The rows of other images, and columns that a user added, stay."""
    ridges = RIDGE_TOTALS if any(o.summary.get("ridges") for o in outcomes) else ()
    header, earlier = read_table(older) if is_batch_file(older) else ([], [])
    rows: dict[str, dict[str, Any]] = {row["image"]: row for row in earlier}
    for outcome in outcomes:
        image = str(outcome.image).encode(errors="backslashreplace").decode()
        rows.setdefault(image, {}).update(
            {
                "image": image,
                "status": outcome.status,
                "mask": outcome.mask,
                "error": outcome.error,
            },
            **{key: outcome.summary.get(key) for key in (*_MEASURES, "specks")},
            **{key: (outcome.summary.get("ridges") or {}).get(key) for key in RIDGE_TOTALS},
        )
    ours = [
        "image",
        "status",
        "mask",
        *_MEASURES,
        *(RIDGE_TOTALS if "length" in header else ridges),
        *(["specks"] if any(o.summary.get("specks") is not None for o in outcomes) else []),
        "error",
    ]
    header = list(dict.fromkeys([*ours, *header]))
    write_table(path, header, ([row.get(column) for column in header] for row in rows.values()))


def write_report(
    path: Path, outcomes: Sequence[Outcome], model: Mapping[str, Any], plots: bytes | None
) -> None:
    """Write the failures, the plots, and the thumbnails with the least certain image first."""
    finished = [outcome for outcome in outcomes if outcome.status != "failed"]
    write_page(
        path,
        files(__package__) / "report.html",
        model=model,
        plots=plots,
        counts=Counter(outcome.status for outcome in outcomes),
        failures=[outcome for outcome in outcomes if outcome.status == "failed"],
        finished=sorted(finished, key=lambda outcome: -(outcome.summary["mean_uncertainty"] or 0)),
    )


def thumbnail(image: Image, mask: Image) -> bytes:
    """Return a JPEG of the middle slice, or of its centre if it is very large."""
    region, frame = central_slice(image.spatial_shape), image.frames // 2
    step = math.ceil(max(shape_of(region)) / _SIDE)
    shown, labels = Display.of(image).read(region, frame)[0], mask.read(region, frame)[0, 0]
    classes = len((mask.stored.provenance or {}).get("class_names") or ())  # type: ignore[arg-type]
    marked = painted(shown, labels if classes > 1 else labels != 0, outlined=False)
    return as_jpeg(np.hstack([reduced(shown, step), reduced(marked, step)]))
