"""Turn a model's prediction, or corrected objects, on a region into what a viewer shows."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from segtransfer._grid import intersect, middle_of, whole
from segtransfer._types import Array, Progress, Region
from segtransfer.editing.corrected import CorrectedObjects
from segtransfer.filters.runs import compact
from segtransfer.interactive.preview import Previewer
from segtransfer.io.annotations.labels import Labels
from segtransfer.io.images.image import Image
from segtransfer.io.images.opening import open_image
from segtransfer.io.outputs.display import Display, painted
from segtransfer.model.model import Model
from segtransfer.model.segmenter import segmenter_for
from segtransfer.objects.mask import Mask
from segtransfer.objects.numbering import identify
from segtransfer.quality.overlay import overlay_colours
from segtransfer.tiles.source import RIMS
from segtransfer.tiles.workers import Runner

Show = Literal["prediction", "before", "uncertainty", "errors", "objects"]
COLOURS = 7
_MOST_SIDE, _FIRST_SIDE = 2800, 768
_NEAR = (1, 3, 6)  # in pairs of pixels; objects that a seam parts count as touching


@dataclass(frozen=True)
class Viewport:
    """The voxels on screen."""

    frame: int
    region: Region


@dataclass(frozen=True, eq=False)
class Picture:
    """A computed view.

    Attributes
    ----------
    values
        By ``kind``: a (z, y, x) mask or uncertainty, or the errors as (z, y, x, 4) colours. For
        objects it has their classes, or with one class the numbers of their colours.
    ids
        The objects' numbers.
    usual_widths
        By class, the width in pixels of a typical object among them.
    is_exact
        False for a first look, which the exact view replaces.
    is_cropped
        Whether ``view`` is only a part of what is on screen, and so is framed.
    iou
        Of the foreground with the truth, within ``view``; None where neither has any.
    """

    view: Viewport
    kind: Show
    values: Array
    is_exact: bool
    is_cropped: bool
    iou: float | None = None
    ids: Array | None = None
    usual_widths: dict[int, float] = field(default_factory=dict)


def paint(
    previewer: Previewer,
    model: Model,
    view: Viewport,
    show: Show,
    truth: Labels | None,
    rough: bool,
    progress: Progress,
) -> Picture:
    region = previewer.bounded(model, view.region, view.frame)
    names = ["mask", "uncertainty" if show == "uncertainty" else RIMS]
    layers = previewer.view(model, region, view.frame, names, progress, rough=rough)
    mask, iou = layers["mask"], None
    kind: Show = "uncertainty" if show == "uncertainty" else "prediction"
    values = layers.get("uncertainty", mask)
    if truth is not None:
        expected = truth.read(region, view.frame)
        if union := np.count_nonzero(mask | expected):
            iou = np.count_nonzero(np.logical_and(mask, expected)) / union
        if show == "errors":
            colours = overlay_colours(None, mask, expected)
            kind, values = "errors", np.concatenate([colours, colours.max(-1, keepdims=True)], -1)
    ids = None
    if show == "prediction":
        ids = numbered(previewer.image, mask, None if rough else layers.get(RIMS))
    shown = Viewport(view.frame, region)
    return Picture(shown, kind, values, not rough, region != view.region, iou, ids)


def numbered(image: Image, classes: Array, rims: Array | None = None) -> Array:
    """Number the objects of a part of an image, and part them along any rims."""
    from skimage.measure import label

    if rims is None or not classes.any():
        return label(classes, connectivity=1)
    region = whole(classes.shape)
    mask = Mask(image, region, (), lambda part, _: classes[part], rims=lambda part, _: rims[part])
    with tempfile.TemporaryDirectory() as folder, Runner(1) as runner:
        return identify(mask, Path(folder), runner, split=True).store.read(region)


def paint_objects(objects: CorrectedObjects, view: Viewport, base: Picture | None) -> Picture:
    """``base`` is the model's picture that the objects come from, unless all have been found."""
    region = middle_of(view.region, _MOST_SIDE)
    if (
        base is not None
        and base.is_cropped
        and intersect(base.view.region, region) == base.view.region
    ):
        region = base.view.region
    ids = objects.read_ids(region, view.frame)
    if len(objects.class_names) == 1:
        values, widths = _colours(ids), {1: _usual_width(ids)}
    else:
        values = _with_seams(objects.read(region, view.frame), ids)
        labels = range(1, len(objects.class_names) + 1)
        widths = {label: _usual_width(ids * (values == label)) for label in labels}
    is_exact = base is None or base.is_exact
    shown = Viewport(view.frame, region)
    return Picture(shown, "objects", values, is_exact, region != view.region, None, ids, widths)


def _usual_width(ids: Array) -> float:
    """Wider objects weigh more, so that specks do not decide it."""
    sampled = ids[:, ::2, ::2]
    widths = 2 * np.sqrt(np.unique(sampled[sampled > 0], return_counts=True)[1])
    if not len(widths):
        return 0.0
    return float(np.quantile(widths, 0.5, weights=widths, method="inverted_cdf"))


def _colours(ids: Array) -> Array:
    """An object has the colour of its number, unless it touches an earlier one that has it."""
    small, numbers = compact(ids)
    plane = np.atleast_2d(small.squeeze())[::2, ::2].astype(np.int64)
    pairs = []
    for gap in _NEAR:
        for one, other in ((plane[gap:], plane[:-gap]), (plane[:, gap:], plane[:, :-gap])):
            first, second = one[differ := one != other], other[differ]
            pairs.append(np.maximum(first, second) * len(numbers) + np.minimum(first, second))
    colours = np.where(numbers, 1 + (numbers.astype(np.int64) - 1) % COLOURS, 0).astype(np.uint8)
    later, earlier = np.divmod(np.unique(np.concatenate(pairs)), len(numbers))
    objects, starts = np.unique(later, return_index=True)
    for number, neighbours in zip(objects, np.split(earlier, starts[1:]), strict=False):
        taken = set(colours[neighbours].tolist())
        if numbers[number] and colours[number] in taken:
            colours[number] = min(set(range(1, COLOURS + 1)) - taken, default=colours[number])
    return colours[small]


def _with_seams(classes: Array, ids: Array) -> Array:
    """Leave a line free where two objects of one class touch."""
    shown = classes.astype(np.uint8)
    for axis in range(3):
        own, numbers, lines = (np.moveaxis(one, axis, 0) for one in (classes, ids, shown))
        lines[1:][(own[1:] == own[:-1]) & (numbers[1:] != numbers[:-1])] = 0
    return shown


def first_look(model: Model, image: Image, view: Viewport) -> Picture:
    """Segment the middle of the screen as its own image, which needs no survey of the rest."""
    region = middle_of(view.region, _FIRST_SIDE)
    pixels = image.read(region, view.frame)
    alone = open_image(pixels, axes="czyx", spacing=image.stored.geometry)
    segmenter = segmenter_for(model, alone, ("mask",), None)
    mask = segmenter.compute(0, whole(alone.spatial_shape), flat=True)["mask"]
    shown, ids = Viewport(view.frame, region), numbered(image, mask)
    return Picture(shown, "prediction", mask, False, region != view.region, ids=ids)


def side_by_side(
    previewer: Previewer, models: Sequence[Model | None], view: Viewport, progress: Progress
) -> list[Array]:
    """Return the middle of the screen as (rows, columns, 3) colours, once with each model."""
    region = middle_of(view.region, _FIRST_SIDE)
    under, pictures = Display.of(previewer.image).read(region, view.frame), []
    flat = int(np.argmin(under.shape[:3]))
    for model in models:
        mask = np.zeros(under.shape[:3], np.uint8)
        if model is not None:
            mask = previewer.view(model, region, view.frame, ["mask"], progress)["mask"]
        pictures.append(painted(under.squeeze(flat), mask.squeeze(flat)))
    return pictures
