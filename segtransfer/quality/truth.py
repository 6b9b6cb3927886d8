"""Open a mask, its truth and what goes with them, and check that they belong together."""

from dataclasses import dataclass
from types import EllipsisType
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array, Region, Shape
from segtransfer._wording import Option
from segtransfer.io.annotations.label_values import parse_classes
from segtransfer.io.annotations.labels import Labels, counted_voxels, open_labels, recorded_classes
from segtransfer.io.faults import shape_text
from segtransfer.io.images.image import Image
from segtransfer.io.images.names import is_drawing
from segtransfer.io.images.opening import find_stored, open_image


@dataclass(frozen=True)
class MaskAndTruth:
    """Lazy inputs of one shape. Outside ``within``, the mask and the truth read as background."""

    mask: Labels
    truth: Labels
    within: Labels | None
    scores: Image | None
    image: Image | None

    @property
    def shape(self) -> Shape:
        return self.mask.spatial_shape

    @property
    def frames(self) -> int:
        return self.mask.frames

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.truth.class_names

    def counted(self, region: Region, frame: int) -> Array | EllipsisType:
        """Return the index of the voxels that count in a block."""
        counts = counted_voxels(self.truth, self.within, region, frame)
        return ... if counts is None else counts

    def read_mask(self, region: Region, frame: int) -> Array:
        block = self.mask.read(region, frame)
        return self.restrict(block if len(self.class_names) > 1 else block != 0, region, frame)

    def read_truth(self, region: Region, frame: int) -> Array:
        return self.restrict(self.truth.read(region, frame), region, frame)

    def read_scores(self, region: Region, frame: int) -> Array:
        """Return the score for any foreground, which with several classes is their sum."""
        assert self.scores is not None
        block = self.scores.read(region, frame)
        classes = recorded_classes(self.scores) or self.class_names
        foreground = block[1:] if len(block) == len(classes) + 1 else block
        return foreground.sum(axis=0, dtype=np.float32)

    def restrict(self, block: Array, region: Region, frame: int) -> Array:
        """Return labels as uint8, with 0 outside ``within``."""
        block = block.view(np.uint8)
        counts = counted_voxels(self.truth, self.within, region, frame)
        return block if counts is None else block * counts


def open_mask_and_truth(
    mask: Any, truth: Any, *, within: Any, scores: Any, image: Any, classes: Any
) -> MaskAndTruth:
    """Open each input lazily, and refuse any whose shape is not the mask's."""
    image = None if image is None else open_image(image)
    opened_mask = open_labels(mask, image or _truth_with_axes(mask, truth))
    mask_image = getattr(opened_mask, "image", None)
    like = image or mask_image
    ours = recorded_classes(mask_image)
    opened_truth = open_labels(truth, like, classes=classes or (ours if len(ours) > 1 else None))
    names = opened_truth.class_names
    if not isinstance(mask, Labels) and (own := _mask_classes(opened_mask, ours, names, classes)):
        opened_mask = open_labels(mask_image, classes=own)

    pair = MaskAndTruth(
        opened_mask,
        opened_truth,
        None if within is None else open_labels(within, like),
        None if scores is None else _open_scores(scores, like),
        image,
    )
    expected = (pair.frames, *pair.shape)
    for name, other in {"truth": pair.truth, "scores": pair.scores, "region": pair.within}.items():
        if other is not None and (other.frames, *other.spatial_shape) != expected:
            raise InputError(
                f"The shape of the {name} is {shape_text((other.frames, *other.spatial_shape))} "
                f"(t, z, y, x), but the mask's is {shape_text(expected)}; give files of the same "
                "image."
            )
    if len(pair.mask.class_names) > len(names) > 1:
        raise InputError(
            "The mask has more classes than the truth; name them all with %s.", Option("classes")
        )
    return pair


def _mask_classes(mask: Any, ours: tuple[str, ...], names: tuple[str, ...], classes: Any) -> Any:
    """Return the classes to read the mask with, or None where all its values are the one class."""
    if len(ours) > 1 and set(names) <= set(ours):
        # Our own masks number their classes in the model's order, whatever the truth's values are.
        return {name: ours.index(name) + 1 for name in names}
    if len(names) > 1:
        return classes or names
    picks_a_value = parse_classes(classes)[1] is not None
    has_several = len(ours) > 1 or (picks_a_value and not ours and mask.has_object_ids)
    return classes if picks_a_value and has_several else None


def _truth_with_axes(mask: Any, truth: Any) -> Image | None:
    """Return the truth if it names its axes and the mask, of the same shape, does not."""
    if any(isinstance(s, Labels | Image) or is_drawing(s) for s in (mask, truth)):
        return None
    ours, theirs = find_stored(mask)[0], find_stored(truth)[0]
    lends = "?" in ours.axes and "?" not in theirs.axes and ours.array.shape == theirs.array.shape
    return open_image(truth) if lends else None


def _open_scores(scores: Any, like: Image | None) -> Image:
    """An array that has the shape of the image's labels has their axes too."""
    if like is not None and not isinstance(scores, Image):
        lengths = {a: n for a, n in zip(like.axes, like.shape, strict=True) if a != "c"}
        if getattr(scores, "shape", None) == tuple(lengths.values()):
            return open_image(scores, axes="".join(lengths))
    return open_image(scores)
