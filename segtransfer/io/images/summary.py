"""Summarise an image for ``info``."""

import copy
import logging
from math import prod
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer.io.images.image import NO_CHUNKS, Image
from segtransfer.io.images.opening import open_image

_MOST_SCANNED = 2**27


def open_for_summary(source: str, **opening: Any) -> Image:
    """Nearly every LIF project holds several images. Its first is described, beside their list."""
    try:
        return open_image(source, **opening)
    except InputError as error:
        if opening.get("series") is not None or not source.lower().endswith(".lif"):
            raise
        opening["series"] = 0
        first = open_image(source, **opening)
        logging.getLogger(__name__).info("%s The first is described here.", error)
        return first


def image_summary(image: Image) -> dict[str, Any]:
    """Return what JSON can hold about an image; the range of a large one comes from a sample."""
    image = copy.copy(image)
    image.may_lack_chunks = True  # its metadata is still worth showing
    sampled = prod(image.shape) > _MOST_SCANNED
    regions = image.sample_regions() if sampled else image.regions()
    extremes = []
    for frame, region in regions:
        values = image.read_stored(region, frame)
        if values.dtype.kind == "f":
            values = values[np.isfinite(values)]
        if values.size:
            extremes += [values.min().item() + 0, values.max().item() + 0]  # + 0: bool to int
    is_blank = len(set(extremes)) <= 1 and image.stored.provenance is None
    if is_blank and image.stored.array.has_no_chunks():
        logging.getLogger(__name__).warning(NO_CHUNKS, image.name)
    stated = image.stored.geometry.sizes
    return {
        "name": image.name,
        "fingerprint": image.fingerprint(),
        "shape": list(image.shape),
        "axes": image.axes,
        "dtype": image.dtype.name,
        "spacing_nm": image.spacing_nm and {axis: stated.get(axis) for axis in image.spacing_nm},
        "aspect": image.aspect and list(image.aspect),
        "origin_voxels": image.stored.geometry.origin or None,
        "frame_seconds": image.stored.geometry.frame_seconds,
        "picture_rows": image.stored.picture_rows,
        "min": min(extremes, default=None),
        "max": max(extremes, default=None),
        "range_is_sampled": sampled,
        "rgb": image.is_rgb,
        "levels": 1 + len(image.stored.coarser),
        "made_by": image.stored.provenance,
    }
