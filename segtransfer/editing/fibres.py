"""Outline an axon and its sheath together: from a click, a box, a stroke or their outer rim.

SAM 2 often takes a whole fibre for its axon, and misses the sheath of a small one. Here a network
of fibres looks again, at several magnifications and with the contrast of that place alone.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from segtransfer._grid import box_of, corner_of, grow, shape_of, whole
from segtransfer._types import Array, Region
from segtransfer.editing.masks import ObjectMask, apart, depth_in, distinct, united
from segtransfer.editing.sheaths import thickness
from segtransfer.io.images.image import Image
from segtransfer.model.model import Model, load_model
from segtransfer.model.surveying import calibration_for, finds_fibres
from segtransfer.objects.mask import read_greys
from segtransfer.predictors.cleanup import probabilities
from segtransfer.preprocess.resampled import ResampledImage

_SIDE = 64  # points of a crop
_MIDDLE = (_SIDE - 1) / 2
_RADII = np.hypot(*(np.indices((_SIDE, _SIDE)) - _MIDDLE))
_FIBRE_RADIUS = 15  # points, at which the network knows a fibre best
_HINT = 1.2 * np.exp(-(((_RADII - 12) / 3) ** 2) / 2)
"""A dark ring that is added to a crop, since the user has said that there is a fibre."""
_ZOOMS = 2.0 ** (np.arange(-5, 5) / 2)  # of the image's own scale, for a click
_BOX_ZOOMS = (0.85, 1.0, 1.15)
_STEPS = (0.25, 32.0)  # the fewest and the most pixels to a point
_LEAST_AXON = 0.3  # as a probability
_LEEWAY = 0.4  # by which a sheath's thickness may vary
_STROKE_STEP = 2  # of the image's own scale, between the points that are tried
_MOST_TRIED = 150  # points of a stroke
_LEAST_MERIT = 0.5  # of a fibre on a stroke, which also crosses the gaps between fibres
_FAINTEST = 0.1  # of the clearest fibre's contrast there, since noise in a gap may pass for one
USUAL_RIM = 0.35
"""Of the way from a sheath's grey to its axon's, where the one ends. People differ in this."""


class Fibre(NamedTuple):
    axon: ObjectMask
    sheath: ObjectMask


class _Reading(NamedTuple):
    """The axon and the whole fibre that one crop shows."""

    axon: ObjectMask
    fibre: ObjectMask
    merit: float


class FibreFinder:
    """Uses the built-in network, unless the model has one of fibres. Points are (t, z, y, x)."""

    def __init__(self, image: Image, model: Model | None) -> None:
        model = model if model is not None and finds_fibres(model) else _built_in()
        assert model.student is not None
        self._image, self._unet = image, model.student.network.unet
        resampled = ResampledImage(image, 0, model.recipe, calibration_for(model, image))
        self._scale, self._sign = resampled.scale, 1 if resampled.polarity == "dark" else -1

    def at(self, point: Array) -> list[Fibre]:
        """Return the readings of a click in an axon, the likeliest first."""
        return _ranked(self._readings_at(point))

    def in_box(self, corners: Array) -> list[Fibre]:
        centre, box = corners.mean(axis=0), box_of(corners[:, 1:])
        steps = np.divide(shape_of(box)[1:], 2 * _FIBRE_RADIUS)
        readings = (self._reading(centre, steps * zoom, box) for zoom in _BOX_ZOOMS)
        return _ranked([one for one in readings if one])

    def along(self, path: Array) -> list[Fibre]:
        """Return the fibres whose axons a stroke crosses."""
        step = max(round(_STROKE_STEP * self._scale), math.ceil(len(path) / _MOST_TRIED))
        merits, fibres = [], []
        for readings in map(self._readings_at, path[::step]):
            merit = max((one.merit for one in readings), default=0)
            if merit > _LEAST_MERIT and (ranked := _ranked(readings)):
                merits.append(merit)
                fibres.append(ranked[0])
        contrasts = np.array([self._contrast(int(path[0, 0]), fibre) for fibre in fibres])
        are_clear = contrasts > _FAINTEST * contrasts.max(initial=0)
        covers = [
            united(one).holds(path[:, 1:]) & ok for one, ok in zip(fibres, are_clear, strict=True)
        ]
        return [fibres[at] for at in apart(merits, covers)]

    def _contrast(self, frame: int, fibre: Fibre) -> float:
        axon, sheath = (
            np.median(read_greys(self._image, box, frame)[where]) for box, where in fibre
        )
        return self._sign * (float(axon) - float(sheath))

    def _readings_at(self, point: Array) -> list[_Reading]:
        steps = np.unique(np.clip(self._scale * _ZOOMS, *_STEPS))
        readings = (self._reading(point, np.array([step, step])) for step in steps)
        return [one for one in readings if one]

    def _reading(self, centre: Array, steps: Array, box: Region | None = None) -> _Reading | None:
        """Look at one crop, with so many pixels to a point along y and x."""
        reach = np.ceil(steps * _MIDDLE).astype(int).tolist()
        window = grow(box_of(centre[1:].astype(int)), (0, *reach), self._image.spatial_shape)
        greys = np.nan_to_num(read_greys(self._image, window, int(centre[0]))[0].astype(np.float32))
        corner = centre[2:] - steps * _MIDDLE
        greys = ndimage.uniform_filter(self._sign * greys, np.round(steps).clip(1).astype(int))
        crop = _resampled(greys, steps, corner - corner_of(window[1:]), _RADII.shape, "reflect")
        near = crop[_RADII < _FIBRE_RADIUS]
        if not near.std():
            return None
        pixels = ((crop - near.mean()) / near.std() - _HINT).astype(np.float32)
        (features,) = self._unet.extract(pixels[None, None], whole((1, *crop.shape)), None)
        if (found := _central_fibre(*probabilities(features.table[:2])[0])) is None:
            return None
        window = box or window
        place = (corner_of(window[1:]) - corner) / steps
        axon, fibre = (_resampled(one, 1 / steps, place, shape_of(window)[1:]) for one in found[:2])
        if axon.max() <= 0.5:
            return None
        inner, outer = (ObjectMask(window, one[None] > 0.5).trimmed() for one in (axon, fibre))
        return _Reading(inner, outer, found[2])


@cache
def _built_in() -> Model:
    """Each click makes a finder, and should not load the model and its network again."""
    return load_model("myelin")


def _resampled(
    plane: Array, steps: Array, corner: Array, shape: tuple[int, ...], mode: str = "constant"
) -> Array:
    values = plane.astype(np.float32)
    return ndimage.affine_transform(values, np.diag(steps), corner, shape, order=1, mode=mode)


def _central_fibre(myelin: Array, axons: Array) -> tuple[Array, Array, float] | None:
    """Return the axon in a crop's middle, its fibre and their merit, from the probabilities."""
    myelin, axons, middle = myelin.reshape(_RADII.shape), axons.reshape(_RADII.shape), _SIDE // 2
    pieces = ndimage.label(axons > np.maximum(myelin, _LEAST_AXON))[0]
    axon = pieces == pieces[middle, middle]
    if not pieces[middle, middle] or axon[1:-1, 1:-1].sum() < axon.sum():
        return None
    axon = ndimage.binary_fill_holes(axon)
    distances = ndimage.distance_transform_edt(~axon)
    nearest = ndimage.distance_transform_edt(pieces == 0, None, False, True)
    own = myelin * axon[*nearest]
    width = thickness(own, distances)
    sheath = np.maximum(
        own * (distances < (1 + _LEEWAY) * width), distances < (1 - _LEEWAY) * width
    )
    fibre = axon | (ndimage.gaussian_filter(sheath, 1.5) > 0.5)
    if fibre[1:-1, 1:-1].sum() < fibre.sum():  # the crop cuts its sheath short
        return None
    ringed = np.quantile(ndimage.maximum_filter(myelin, 3)[np.ceil(distances) == 2], 0.25)
    depth = depth_in(axon)
    return axon, fibre, float(axons[axon].mean() * ringed * depth[middle, middle] / depth.max())


def _ranked(readings: list[_Reading]) -> list[Fibre]:
    """Return the readings' consensus, and then those that differ from it."""
    if not readings:
        return []
    readings = sorted(readings, key=lambda one: -one.merit)
    region = united([one.fibre for one in readings]).region
    masks = np.array([[one.axon.within(region), one.fibre.within(region)] for one in readings])
    consensus = np.average(masks, axis=0, weights=[one.merit + 1e-6 for one in readings]) > 0.5
    fibres = [fibre for axon, both in (consensus, *masks) if (fibre := _fibre(region, axon, both))]
    return [fibres[at] for at in distinct([fibre.axon for fibre in fibres])]


def _fibre(region: Region, axon: Array, both: Array) -> Fibre | None:
    parts = [ObjectMask(region, where) for where in (axon, both & ~axon)]
    return Fibre(*(one.trimmed() for one in parts)) if all(one.voxels for one in parts) else None


def traced_fibre(image: Image, frame: int, outline: ObjectMask, level: float) -> Fibre | None:
    """Find the axon within a fibre's outer rim, by its grey and by a sheath's even thickness."""
    inside, greys = outline.where[0], read_greys(image, outline.region, frame)[0]
    depth = depth_in(inside)
    depth = depth / max(radius := depth.max(), 1)
    greys = ndimage.gaussian_filter(np.nan_to_num(greys.astype(np.float32)), max(0.7, radius / 30))
    is_wall, is_core = (depth > 0.12) & (depth <= max(0.35, 1.5 / radius)), depth > 0.65
    if not is_wall.any() or not (span := np.median(greys[is_core]) - np.median(greys[is_wall])):
        return None
    likeness = (greys - np.median(greys[is_wall])) / span - level
    share = ((likeness > 0) & (depth > 0.2)).sum() / inside.sum()
    width = np.quantile(depth[inside], 1 - share).clip(0.2, 0.7)
    votes = np.where(depth * radius > 1, likeness.clip(-0.5, 0.5) + (depth / width - 1) / 2, -1)
    axon = ndimage.gaussian_filter(votes, math.sqrt(width * radius) / 2) > 0
    return _fibre(outline.region, ndimage.binary_fill_holes(axon & inside)[None], outline.where)
