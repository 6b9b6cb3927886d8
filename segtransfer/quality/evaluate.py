"""``evaluate``: scores of a mask against the truth, and pictures of its errors."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Unpack

from segtransfer._errors import InputError
from segtransfer._types import PathLike, Progress, no_progress
from segtransfer._wording import Option, html_table
from segtransfer.io.annotations.label_values import ClassesSource
from segtransfer.io.images.opening import ImageSource, Opening, open_image, refuse_separate_images
from segtransfer.io.outputs.destinations import check_destination
from segtransfer.io.outputs.writers import check_output
from segtransfer.quality.curve import write_curve
from segtransfer.quality.metrics import score_mask
from segtransfer.quality.overlay import write_overlay
from segtransfer.quality.truth import open_mask_and_truth

_USUAL_RATE = 0.02


class Scores(dict[str, Any]):
    """JSON values that show themselves as a table."""

    def rows(self) -> Iterator[list[str]]:
        groups = [
            ("any class" if "classes" in self else "voxels", self),
            *self.get("classes", {}).items(),
        ]
        if point := self.get("at_false_positive_rate"):
            groups.append((f"scores at FPR {point['false_positive_rate']:g}", point))
        if "objects" in self:
            groups.append(("objects", self["objects"]))
        yield ["", "IoU", "F1", "precision", "recall", "TP", "FP", "FN", "TN"]
        for name, values in groups:
            ratios = [values.get(key) for key in ("iou", "f1", "precision", "recall")]
            counts = [values.get(key) for key in ("tp", "fp", "fn", "tn")]
            yield [
                name,
                *("" if ratio is None else f"{ratio:.3f}" for ratio in ratios),
                *("" if count is None else f"{count:,}" for count in counts),
            ]

    def _repr_html_(self) -> str:
        return html_table(self.rows())


def evaluate(
    mask: ImageSource,
    truth: ImageSource,
    *,
    within: ImageSource | None = None,
    scores: ImageSource | None = None,
    image: ImageSource | None = None,
    classes: ClassesSource | None = None,
    overlay: PathLike | None = None,
    curve: PathLike | None = None,
    false_positive_rate: float | None = None,
    objects: bool = True,
    workers: int | None = None,
    overwrite: bool = False,
    progress: Progress = no_progress,
    **opening: Unpack[Opening],
) -> Scores:
    """Compare a mask with the truth, reading both one tile at a time.

    Parameters
    ----------
    mask, truth
        Paths, arrays or images of one shape, with 0 for background. The truth may be an SWC file.
    within
        A mask of the voxels that count, such as a retina's field of view.
    scores
        Higher for foreground: probabilities, or any other scale.
    image
        Is shown under the overlay, and lends its axes to arrays and files that do not name theirs.
    classes
        Names for the truth's values, as for ``train``. Without them, a mask that we wrote lends its
        own. Otherwise all non-zero values are one class, and several values number its objects.
    overlay
        A file for the errors: true positives red, false positives green, false negatives blue.
    curve
        A ``.png``, ``.svg`` or ``.pdf`` file for the precision-recall curve of the scores.
    false_positive_rate
        The rate at which the scores are judged; 0.02 by default. If it is given, the overlay
        shows the scores at this rate in place of the mask.
    objects
        Whether to match whole objects too, which takes up to three more passes.
    workers
        The cores to use; all by default.
    overwrite
        Replace an overlay or a curve that exists.
    progress
        Called with a stage's name, the units done and their total.
    **opening
        Keywords of ``open_image``, for the image or else for the mask.

    Returns
    -------
    dict
        ``tp fp fn tn precision recall f1 iou`` set all foreground against background. ``classes``
        has the same for each of several classes. ``objects`` has ``tp fp fn precision recall f1``
        for objects matched at an IoU above 0.5. Scores add ``average_precision``, ``curve``, and
        ``at_false_positive_rate``, with the lowest ``threshold`` that keeps ``score >= threshold``
        within that rate. A ratio of 0 to 0 is 0, but an empty mask scores 1 against an empty truth.

    Examples
    --------
    >>> import numpy as np
    >>> from segtransfer import evaluate
    >>> evaluate(np.array([[1, 1], [0, 0]]), np.array([[1, 0], [0, 0]]))["iou"]
    0.5
    """
    rate = _USUAL_RATE if false_positive_rate is None else false_positive_rate
    if not 0 <= rate <= 1:
        raise InputError(
            f"The false-positive rate is {rate}, but a fraction from 0 to 1 is needed; write 2 % "
            "as 0.02."
        )
    if scores is None and (curve or false_positive_rate is not None):
        wanted = "A curve" if curve else "A false-positive rate"
        raise InputError(
            "%s needs the probabilities that segment writes. Add %s.", wanted, Option("scores")
        )
    if overlay and curve and os.path.realpath(overlay) == os.path.realpath(curve):
        raise InputError(f"The overlay and the curve would both go to {curve}. Rename one.")
    inputs = [mask, truth, within, image, scores]
    if overlay:
        check_output(overlay, inputs=inputs, overwrite=overwrite)
    if curve:
        check_destination(curve, inputs=inputs, overwrite=overwrite)
        if Path(curve).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"A plot cannot be saved as {curve}. End it in .png, .svg or .pdf.")
    if image is not None:
        image = open_image(image, **opening)
    elif any(value is not None for value in opening.values()):
        mask = open_image(mask, **opening)
    else:
        refuse_separate_images(mask)

    pair = open_mask_and_truth(
        mask, truth, within=within, scores=scores, image=image, classes=classes
    )
    result = Scores(score_mask(pair, rate, objects, workers, progress))
    if overlay:
        threshold = None
        if false_positive_rate is not None:
            threshold = result["at_false_positive_rate"]["threshold"]
        write_overlay(overlay, pair, threshold, progress)
    if curve:
        write_curve(curve, result)
    return result
