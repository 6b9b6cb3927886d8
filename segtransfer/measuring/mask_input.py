"""Open a mask that any tool may have written, with its image and its regions."""

import logging
import math
from functools import partial
from typing import Any, Unpack

from segtransfer._grid import whole
from segtransfer._wording import Option
from segtransfer.io.annotations.click_labels import UNNAMED
from segtransfer.io.annotations.labels import open_classes, open_regions
from segtransfer.io.images.geometry import Geometry
from segtransfer.io.images.image import Image
from segtransfer.io.images.names import is_drawing
from segtransfer.io.images.opening import Opening, open_image
from segtransfer.objects.mask import Mask, read_greys
from segtransfer.preprocess.field_of_view import field_of_view_of

logger = logging.getLogger(__name__)


def open_mask(
    source: Any, image: Any, within: Any, classes: Any, ridges: bool, **opening: Unpack[Opening]
) -> tuple[Mask, Image | None, list[Any]]:
    """Return the mask, its image, and all that was opened. ``opening`` is for the image, if any."""
    picture = None if image is None else open_image(image, **opening)
    if picture is None and not is_drawing(source):
        source = open_image(source, **opening)
    labels = open_classes(source, picture, classes)
    own: Image | None = getattr(labels, "image", None)
    like = _with_spacing(own, picture, is_given=opening.get("spacing") is not None)
    regions = None if within is None else open_regions(within, like)
    names = labels.class_names
    record: Any = (own.stored.provenance if own else None) or {}
    if names == (UNNAMED,) and len(record.get("class_names") or ()) == 1:
        names = (str(record["class_names"][0]),)
    elif names == (UNNAMED,) and record.get("kind") == "instances":
        logger.info("Numbered objects do not record their classes. To get those, measure the mask.")
    has_ids = getattr(labels, "has_object_ids", False) or record.get("kind") == "instances"
    if ridges and regions is None and not like.is_3d:
        in_view = _in_view(picture) or record.get("in_view")
        if picture is None and in_view is None:
            logger.info(
                "Density refers to the whole picture. Give %s or %s to leave out a rim.",
                Option("image"),
                Option("within"),
            )
    else:
        in_view = None
    mask = Mask(
        like,
        whole(like.spatial_shape),
        names,
        labels.read,
        ids=labels.read_ids if has_ids else None,  # type: ignore[attr-defined]
        regions=regions.read if regions else None,
        greys=partial(read_greys, picture) if picture else None,
        in_view=in_view,
    )
    return mask, picture, [own or source, picture, regions and regions.image]


def _with_spacing(own: Image | None, picture: Image | None, is_given: bool) -> Image:
    """Return the mask, with the image's voxel size if that was given or the mask has none."""
    if own is None or picture is None:
        like = own or picture
        assert like is not None
        return like
    spacing: Geometry = picture.stored.geometry
    if spacing.sizes and (is_given or not own.spacing_nm):
        return open_image(own, spacing=spacing)
    if own.spacing_nm and picture.spacing_nm:
        sizes = [
            list(image.spacing_nm.values())[-1] for image in (own, picture) if image.spacing_nm
        ]
        if not math.isclose(*sizes, rel_tol=0.01):
            note = "The mask has pixels of %g nm and the image of %g nm. The mask's are used; "
            logger.warning(note + "%s overrides them.", *sizes, Option("spacing"))
    return own


def _in_view(image: Image | None) -> list[float] | None:
    if image is None:
        return None
    views = (field_of_view_of(image, frame, in_margin=True) for frame in range(image.frames))
    plane = whole(image.spatial_shape)[1:]
    return [view.area(*plane) if view else math.prod(image.spatial_shape) for view in views]
