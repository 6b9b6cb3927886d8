"""Plots of an evaluation."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from segtransfer._errors import InputError
from segtransfer._types import PathLike
from segtransfer.io.atomic import atomic_path

_FORMATS = ("png", "svg", "pdf")


def check_plot_path(path: PathLike, *, overwrite: bool = False) -> None:
    """Refuse a plot's path before any work is done."""
    path = Path(path)
    if path.suffix.lower()[1:] not in _FORMATS:
        raise InputError(f"A plot cannot be saved as {path}. End its name in .png, .svg or .pdf.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists; choose another name or pass --overwrite.")


def write_curve(path: PathLike, result: Mapping[str, Any], *, overwrite: bool = False) -> None:
    """Plot the precision-recall curve of ``evaluate``'s result, with its two operating points."""
    from matplotlib.figure import Figure

    check_plot_path(path, overwrite=overwrite)
    if "curve" not in result:
        raise InputError(
            "A precision-recall curve needs scores, and none were given; add --scores."
        )
    curve, point = result["curve"], result["at_false_positive_rate"]
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    axes.plot(
        [0, *curve["recall"]],
        [curve["precision"][0], *curve["precision"]],
        label=f"scores: average precision {result['average_precision']:.3f}",
    )
    for values, marker, name in [
        (result, "o", "mask"),
        (point, "s", f"false-positive rate {point['false_positive_rate']:.2g}"),
    ]:
        label = f"{name}: F1 {values['f1']:.3f}"
        axes.plot(values["recall"], values["precision"], marker, label=label, clip_on=False)
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02), aspect="equal")
    axes.grid(alpha=0.3)
    axes.legend(loc="best")
    with atomic_path(Path(path)) as temporary:
        figure.savefig(temporary, format=Path(path).suffix.lower()[1:], dpi=150)
