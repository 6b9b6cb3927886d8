"""Segment any region of an image: features, scores, clean-up, then full resolution."""

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from segtransfer import __version__
from segtransfer._errors import InputError
from segtransfer._grid import grow, relative, shape_of
from segtransfer._types import Array, Region, Shape
from segtransfer.features.extractor import Extractor
from segtransfer.filters.enlarging import enlarged_above, enlarged_at, is_enlargement
from segtransfer.filters.resample import Taps, axis_taps, resample
from segtransfer.io.faults import listed
from segtransfer.io.images.image import Image
from segtransfer.model.contents import Contents
from segtransfer.predictors.classifier.classifier import Classifier
from segtransfer.predictors.classifier.cleanup import cleanup_halo, log_odds, result_layers
from segtransfer.preprocess.calibration import Calibration
from segtransfer.preprocess.normalisation import normalisation_of
from segtransfer.preprocess.resampled import FeatureBlock, ResampledImage
from segtransfer.recipes.fields import changed
from segtransfer.recipes.recipe import Recipe
from segtransfer.samples.patches import domain_statistics, sampled_frames
from segtransfer.tiles.source import OWN_SCORES, Layer

LAYERS = ("mask", "scores", "uncertainty")
_POINTS_3D, _POINTS_2D = (32, 160, 160), (1, 800, 800)
_LARGEST_TILE = (160, 640, 640)
_NETWORK_POINTS_3D, _LARGEST_NETWORK_TILE = (24, 400, 400), (96, 1280, 1280)
_LARGEST_SIDE_2D = 4096
_FEWEST_VOXELS = 2**18  # for statistics of their own

Scored = Callable[[ResampledImage, Region], Iterable[tuple[FeatureBlock, Array]]]
"""Gives the pieces that cover a region of grid points, each with its (classes, z, y, x) scores."""


@dataclass(frozen=True, eq=False)
class Segmenter:
    """A ``TileSource``. Make one with ``segmenter_for``."""

    image: Image
    recipe: Recipe
    calibration: Calibration
    extractor: Extractor
    classifier: Classifier
    threshold: float
    class_names: Sequence[str]
    layer_names: Sequence[str]
    identity: str
    metadata: Mapping[str, Any]
    _frames: dict[int, ResampledImage] = field(default_factory=dict)

    @property
    def layers(self) -> dict[str, Layer]:
        scores = Layer(np.float32, len(self.class_names))
        known = {"mask": Layer(np.uint8), "scores": scores, "uncertainty": Layer(np.float32)}
        known[OWN_SCORES] = Layer(np.float32)
        return {name: known[name] for name in self.layer_names}

    @property
    def is_ridges(self) -> bool:
        return self.recipe.is_ridges

    @cached_property
    def tile_shape(self) -> Shape:
        """Tiles of equal size, as large as memory allows, since each pays for its halo."""
        resampled = self.resampled(0)
        halo = self.extractor.halo(resampled.depth)
        grid_points, limits = tuple(np.maximum(_POINTS_3D, np.multiply(halo, 4))), _LARGEST_TILE
        if self.classifier.on_network:  # its halo is wide, but lies in the plane alone
            grid_points, limits = _NETWORK_POINTS_3D, _LARGEST_NETWORK_TILE
        if not self.image.is_3d:
            grid_points, limits = _POINTS_2D, (1, _LARGEST_SIDE_2D, _LARGEST_SIDE_2D)
        sides = np.minimum(np.multiply(grid_points, resampled.step), limits)
        return tuple(
            min(length, 16 * math.ceil(length / math.ceil(length / side) / 16))
            for length, side in zip(self.image.spatial_shape, sides, strict=True)
        )

    @property
    def tile_bytes(self) -> int:
        resampled = self.resampled(0)
        halo = np.add(self.extractor.halo(resampled.depth), self._halo(resampled))
        depth, height, width = np.minimum(
            np.divide(self.tile_shape, resampled.step) + 2 * halo, resampled.shape
        )
        per_point = 20 * resampled.pool**2 + 32 + 12 * len(self.class_names)
        features = self.extractor.bytes_per_point(resampled.depth)
        per_voxel = sum(np.dtype(kind).itemsize * count for kind, count in self.layers.values())
        voxels = math.prod(self.tile_shape)
        return int(height * width * (depth * per_point + features) + (per_voxel + 1) * voxels)

    def resampled(self, frame: int) -> ResampledImage:
        if frame not in self._frames:
            self._frames[frame] = ResampledImage(self.image, frame, self.recipe, self.calibration)
        return self._frames[frame]

    def voxels_in_view(self, frame: int, region: Region) -> float | None:
        view = self.resampled(frame).statistics.field_of_view
        return view.area(region[1], region[2]) if view else None

    def content(self, frame: int, region: Region) -> Region | None:
        return self.resampled(frame).content(region)

    def prefetch(self, frame: int, region: Region) -> None:
        if self.image.stored.address is not None:
            resampled = self.resampled(frame)
            along = zip(region, resampled.step, strict=True)
            points = tuple(
                slice(int(s.start / step), math.ceil(s.stop / step)) for s, step in along
            )
            halo = np.add(self.extractor.halo(resampled.depth), self._halo(resampled))
            resampled.prefetch(points, tuple(halo.tolist()))

    def compute(self, frame: int, region: Region, scored: Scored | None = None) -> dict[str, Array]:
        """Return the layers on any region of voxels; ``scored`` lets a viewer reuse features."""
        resampled = self.resampled(frame)
        taps = [
            axis_taps(part, 1 / step, length)
            for part, step, length in zip(region, resampled.step, resampled.shape, strict=True)
        ]
        odds, near_blanks = self.log_odds(frame, tuple(along.source for along in taps), scored)
        layers = self._at_full_resolution(odds, taps)
        for z, blank in enumerate(resampled.blank_slices(region) if near_blanks else ()):
            for values in layers.values():
                np.copyto(values[..., z, :, :], 0, where=blank)
        return layers

    def log_odds(
        self, frame: int, grid_points: Region, scored: Scored | None = None
    ) -> tuple[Array, bool]:
        """Return each class's log-odds on a region of the grid, and whether blanks are near."""
        resampled = self.resampled(frame)
        outer = grow(grid_points, self._halo(resampled), resampled.shape)
        scores = np.empty((len(self.class_names), *shape_of(outer)), np.float32)
        guide, valid = np.empty(scores.shape[1:], np.float32), np.empty(scores.shape[1:], bool)
        near_blanks = False
        for block, values in (scored or self._scored)(resampled, outer):
            place = relative(block.region, outer)
            scores[:, *place], guide[place], valid[place] = values, block.guide, block.valid
            near_blanks |= block.near_blanks
        odds = log_odds(scores, guide, valid, self.recipe.cleanup, resampled.depth)
        inner = relative(grid_points, outer)
        odds, valid = odds[:, *inner], valid[inner]
        odds[:, ~valid] = np.minimum(odds[:, ~valid], -2 * self.recipe.cleanup.slope)
        return odds, near_blanks

    def _halo(self, resampled: ResampledImage) -> Shape:
        return cleanup_halo(self.recipe.cleanup, resampled.depth)

    def _scored(
        self, resampled: ResampledImage, region: Region
    ) -> Iterable[tuple[FeatureBlock, Array]]:
        for block in resampled.feature_blocks(self.extractor, region):
            planes = self.classifier.projection.planes(block.features.table)
            yield block, block.per_point(self.classifier.score(planes))

    def _at_full_resolution(self, odds: Array, taps: Sequence[Taps]) -> dict[str, Array]:
        """Interpolate a slice at a time, so that only the finished layers take a tile's memory."""
        if {*self.layer_names} <= {"mask", OWN_SCORES} and len(odds) == 1 and is_enlargement(taps):
            return self._within_outlines(odds[0], taps)
        shape = tuple(len(along.indices) for along in taps)
        layers = {
            name: np.empty((count, *shape) if count > 1 else shape, kind)
            for name, (kind, count) in self.layers.items()
        }
        in_plane = (axis_taps(slice(0, 1), 1, 1), *taps[1:])
        enlarged: dict[int, Array] = {}
        for z, (sources, weights) in enumerate(zip(*taps[0][1:], strict=True)):
            enlarged = {
                source: enlarged[source]
                if source in enlarged
                else np.concatenate([resample(plane[None], in_plane) for plane in odds[:, source]])
                for source in set(sources.tolist())
            }
            plane = weights[0] * enlarged[sources[0]]
            for source, weight in zip(sources[1:], weights[1:], strict=True):
                plane += weight * enlarged[source]
            for name, values in result_layers(plane, self.threshold, layers).items():
                layers[name][..., z, :, :] = values
        return layers

    def _within_outlines(self, odds: Array, taps: Sequence[Taps]) -> dict[str, Array]:
        """The same for one class, without a visit to the voxels of the background."""
        level = np.float32(math.log(self.threshold / (1 - self.threshold)))
        layers = {"mask": enlarged_above(odds, taps, level)}
        if OWN_SCORES in self.layer_names:
            layers[OWN_SCORES] = np.zeros(layers["mask"].shape, np.float32)
            for z, plane in enumerate(layers["mask"]):
                y, x = np.divmod(np.flatnonzero(plane.view(bool)), plane.shape[1])
                values = enlarged_at(odds, taps, z, y, x)[None]
                scores = result_layers(values, self.threshold, ["scores"])["scores"]
                layers[OWN_SCORES][z, y, x] = scores
        return layers


def segmenter_for(
    model: Contents, image: Image, layers: Sequence[str], threshold: float | None
) -> Segmenter:
    """Return the source of a model's tiles on an image."""
    if not layers or not set(layers) <= {*LAYERS, OWN_SCORES}:
        raise InputError(f"There is no layer {listed(layers)}. Choose from {listed(LAYERS)}.")
    threshold = changed(model.settings, threshold=threshold).threshold or model.threshold
    (image,) = model.hinting([image])
    geometry = (image.axes, image.spacing_nm, image.aspect, image.channel)
    identity = repr((model.digest, threshold, image.fingerprint(), geometry))
    metadata = {
        "segtransfer": __version__,
        "model": model.digest,
        "recipe": model.recipe.name,
        "class_names": list(model.class_names),
        "threshold": threshold,
        "image": image.name,
    }
    return Segmenter(
        image,
        model.active.recipe,
        model.target.calibration,
        model.active.extractor,
        _classifier_for(model.active, image),
        threshold,
        model.class_names,
        tuple(dict.fromkeys(layers)),
        hashlib.sha256(identity.encode()).hexdigest()[:32],
        metadata,
    )


def _classifier_for(model: Contents, image: Image) -> Classifier:
    """Standardise anew for another voxel size, at which noise and fine texture differ."""
    recipe, target, classifier = model.recipe, model.target, model.classifier
    if classifier.on_network or normalisation_of(recipe).as_ridges:
        return classifier
    if math.prod(image.spatial_shape) < _FEWEST_VOXELS:
        return classifier
    calibration = target.calibration
    resampled = ResampledImage(image, 0, recipe, calibration)
    aspect = calibration.aspect_for(image, resampled.statistics) if image.is_3d else 1e9
    ratios = np.array([resampled.scale / calibration.scale, aspect / (calibration.aspect or 1e9)])
    if np.abs(np.log(ratios)).max() < 0.25 or model.domain_of([image]) is target:
        return classifier
    if not resampled.statistics.lines.texture.any():  # blank
        return classifier
    frames = sampled_frames([image], recipe, calibration)
    own, _ = domain_statistics(frames, recipe, model.extractor)
    return replace(
        classifier, projection=classifier.projection.restandardised(target.unlabelled, own)
    )
