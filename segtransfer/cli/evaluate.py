"""``segtransfer evaluate``."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from segtransfer._errors import InputError
from segtransfer.cli import options
from segtransfer.cli.options import flag, option
from segtransfer.cli.text import print_json, print_rows

_USUAL_RATE = 0.02


def evaluate(
    result: Annotated[str, Argument(metavar="MASK", help="The segmentation to score.")],
    *,
    truth: Annotated[str, option("LABELS", "The true labels.", "--truth")],
    mask: Annotated[
        str | None, option("MASK", "Where to score, such as a field of view.", "--mask")
    ] = None,
    image: Annotated[
        str | None, option("IMAGE", "The image to show under the overlay.", "--image")
    ] = None,
    scores: Annotated[
        str | None, option("FILE", "Probabilities, for the precision-recall curve.", "--scores")
    ] = None,
    overlay: Annotated[
        Path | None,
        option(
            "FILE", "Write TP red, FP green, FN blue: a stack, or one slice as .png.", "--overlay"
        ),
    ] = None,
    curve: Annotated[
        Path | None, option("FILE", "Plot precision and recall: .png, .svg or .pdf.", "--curve")
    ] = None,
    false_positive_rate: Annotated[
        float | None,
        option(
            "RATE",
            "Overlay the scores at this rate, such as 0.02, in place of the mask.",
            "--false-positive-rate",
            "--fpr",
        ),
    ] = None,
    classes: options.Classes = None,
    objects: Annotated[
        bool, flag("--objects/--no-objects", "Also match whole objects, at an IoU above 0.5.")
    ] = True,
    spacing: options.Spacing = None,
    axes: options.Axes = None,
    channel: options.Channel = None,
    series: options.Series = None,
    workers: options.Workers = None,
    memory: options.Memory = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Score a mask against the truth, and draw its errors.

    --spacing, --axes, --channel and --series describe --image, or MASK if there is no image.
    """
    if scores is None and (curve or false_positive_rate is not None):
        wanted = "--curve" if curve else "--false-positive-rate"
        raise InputError(f"{wanted} needs the probabilities that segment writes. Add --scores.")
    if overlay and curve and os.path.realpath(overlay) == os.path.realpath(curve):
        raise InputError(f"The overlay and the curve would both go to {curve}. Rename one.")

    from segtransfer.cli.session import session
    from segtransfer.evaluation import metrics
    from segtransfer.evaluation.overlay import write_overlay
    from segtransfer.evaluation.plots import check_plot_path, write_curve
    from segtransfer.io.images.opening import open_image
    from segtransfer.io.outputs.writers import check_destination, check_output

    opening: dict[str, Any] = {
        "spacing": spacing,
        "axes": axes,
        "channel": channel,
        "series": series,
    }
    with session(workers, memory) as progress:
        inputs = [result, truth, mask, image, scores]
        if overlay:
            check_output(overlay, inputs=inputs, overwrite=overwrite)
        if curve:
            check_destination(curve, inputs=inputs, overwrite=overwrite)
            check_plot_path(curve, overwrite=overwrite)
        found: Any = result
        if image is None and any(opening.values()):
            found = open_image(result, **opening)
        beside: dict[str, Any] = {"within": mask, "scores": scores, "classes": classes}
        beside |= {"image": None if image is None else open_image(image, **opening)}
        rate = _USUAL_RATE if false_positive_rate is None else false_positive_rate
        scored = metrics.evaluate(
            found, truth, false_positive_rate=rate, objects=objects, progress=progress, **beside
        )
        if overlay:
            if false_positive_rate is not None:
                beside["threshold"] = scored["at_false_positive_rate"]["threshold"]
            write_overlay(overlay, found, truth, overwrite=overwrite, progress=progress, **beside)
        if curve:
            write_curve(curve, scored, overwrite=overwrite)
    if json:
        print_json(scored)
        return
    _print_scores(scored)
    if overlay:
        print(f"Wrote {overlay}: true positives red, false positives green, false negatives blue.")
    if curve:
        print(f"Wrote {curve}.")


def _print_scores(scored: Mapping[str, Any]) -> None:
    groups = [("voxels", scored), *scored.get("classes", {}).items()]
    if point := scored.get("at_false_positive_rate"):
        groups.append((f"scores at FPR {point['false_positive_rate']:g}", point))
    if "objects" in scored:
        groups.append(("objects", scored["objects"]))
    rows = [["", "IoU", "F1", "precision", "recall", "TP", "FP", "FN", "TN"]]
    for name, values in groups:
        ratios = [values.get(key) for key in ("iou", "f1", "precision", "recall")]
        counts = [values.get(key) for key in ("tp", "fp", "fn", "tn")]
        rows.append([name, *("" if ratio is None else f"{ratio:.3f}" for ratio in ratios)])
        rows[-1] += ["" if count is None else f"{count:,}" for count in counts]
    print_rows(rows)
    if point:
        print(
            f"Average precision {scored['average_precision']:.3f}; the threshold at that "
            f"false-positive rate is {point['threshold']:.3g}."
        )
