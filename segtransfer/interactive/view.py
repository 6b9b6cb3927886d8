"""Turn a model's prediction on a region into what a viewer shows."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from segtransfer._types import Array, Progress, Region
from segtransfer.evaluation.overlay import overlay_colours
from segtransfer.interactive.preview import Previewer
from segtransfer.io.annotations.labels import Labels
from segtransfer.model.model import Model

Show = Literal["prediction", "before", "uncertainty", "errors"]


@dataclass(frozen=True)
class View:
    """The voxels on screen."""

    frame: int
    region: Region


@dataclass(frozen=True, eq=False)
class Picture:
    """A computed view.

    Attributes
    ----------
    values
        By ``kind``: a (z, y, x) mask or uncertainty, or the errors as (z, y, x, 4) colours.
    is_exact
        False for a first look, which the exact view replaces.
    is_cropped
        Whether ``view`` is only the middle of what is on screen.
    iou
        Of the foreground with the truth, within ``view``; None where neither has any.
    """

    view: View
    kind: Literal["prediction", "uncertainty", "errors"]
    values: Array
    is_exact: bool
    is_cropped: bool
    iou: float | None


def paint(
    previewer: Previewer,
    model: Model,
    view: View,
    show: Show,
    truth: Labels | None,
    rough: bool,
    progress: Progress,
) -> Picture:
    region = previewer.bounded(model, view.region, view.frame)
    names = ["mask", "uncertainty"] if show == "uncertainty" else ["mask"]
    layers = previewer.view(model, region, view.frame, names, progress, rough=rough)
    mask, iou = layers["mask"], None
    kind = "uncertainty" if show == "uncertainty" else "prediction"
    values = layers[names[-1]]
    if truth is not None:
        expected = truth.read(region, view.frame)
        if union := np.count_nonzero(mask | expected):
            iou = np.count_nonzero(np.logical_and(mask, expected)) / union
        if show == "errors":
            colours = overlay_colours(None, mask, expected)
            kind, values = "errors", np.concatenate([colours, colours.max(-1, keepdims=True)], -1)
    shown = View(view.frame, region)
    return Picture(shown, kind, values, not rough, region != view.region, iou)  # type: ignore[arg-type]
