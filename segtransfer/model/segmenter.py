"""Segment any region of an image: features, scores, clean-up, then full resolution."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from segtransfer import __version__
from segtransfer._errors import InputError
from segtransfer._grid import shape_of
from segtransfer._types import Array, Progress, Region, Shape, no_progress
from segtransfer.filters.resample import Taps, axis_taps, resample
from segtransfer.io.faults import listed
from segtransfer.io.images.image import Image
from segtransfer.model.encoder_use import outlines_objects
from segtransfer.model.state import ModelState
from segtransfer.model.surveying import as_fibres, calibration_for, least_size
from segtransfer.predictors.classifier.classifier import Classifier
from segtransfer.predictors.cleanup import result_layers
from segtransfer.predictors.descent import Descent
from segtransfer.predictors.foreground import foreground_of
from segtransfer.predictors.network.inference import UNet
from segtransfer.predictors.predictor import Predictor, Scored
from segtransfer.predictors.vessel_edges import EDGE_BYTES, edge_log_odds
from segtransfer.preprocess.calibration import Calibration
from segtransfer.preprocess.normalisation import normalisation_of
from segtransfer.preprocess.resampled import ResampledImage
from segtransfer.recipes.fields import changed
from segtransfer.recipes.recipe import Recipe
from segtransfer.samples.calibrated import CalibratedImages
from segtransfer.samples.patches import domain_statistics
from segtransfer.tiles.source import BLANK, OWN_SCORES, RIMS, RUNS, Framing, Layer, Parting

LAYERS = ("mask", "scores", "uncertainty")
_POINTS_2D, _LARGEST_SIDE_2D = (1, 800, 800), 4096
_FEWEST_VOXELS = 2**18  # for statistics of their own


@dataclass(frozen=True, eq=False)
class Segmenter:
    """A ``TileSource``. Make one with ``segmenter_for``."""

    image: Image
    recipe: Recipe
    calibration: Calibration
    predictor: Predictor
    class_names: Sequence[str]
    layer_names: Sequence[str]
    identity: str
    metadata: Mapping[str, Any]
    _frames: dict[int, ResampledImage] = field(default_factory=dict)
    _descent: Descent | None = None

    @property
    def layers(self) -> dict[str, Layer]:
        scores = Layer(np.float32, len(self.class_names))
        known = {"mask": Layer(np.uint8), "scores": scores, "uncertainty": Layer(np.float32)}
        known[OWN_SCORES] = Layer(np.float32)
        if self.parting == "rims":
            known[RIMS] = Layer(np.uint8)
        return {name: known[name] for name in self.layer_names if name in known}

    @property
    def parting(self) -> Parting:
        return self.predictor.parting

    @property
    def threshold(self) -> float:
        return self.predictor.threshold

    @property
    def measures(self) -> str:
        return self.recipe.objects.measures

    @cached_property
    def tile_shape(self) -> Shape:
        """Tiles of equal size, as large as memory allows, since each pays for its halo."""
        resampled = self.resampled(0)
        sides = np.minimum(np.multiply(_POINTS_2D, resampled.step), _LARGEST_SIDE_2D)
        if self.image.is_3d:
            sides = self.predictor.tile_shape(resampled)
        return tuple(
            min(length, 16 * math.ceil(length / math.ceil(length / side) / 16))
            for length, side in zip(self.image.spatial_shape, sides, strict=True)
        )

    @property
    def tile_bytes(self) -> int:
        resampled = self.resampled(0)
        halo = np.array(self.predictor.halo(resampled))
        depth, height, width = np.minimum(
            np.divide(self.tile_shape, resampled.step) + 2 * halo, resampled.shape
        )
        per_point = (
            (16 + 4 * resampled.channels) * resampled.pool**2 + 32 + 12 * len(self.class_names)
        )
        per_point += EDGE_BYTES * self.predictor.redraws(resampled)
        features = self.predictor.operator.bytes_per_point(resampled.depth)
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

    def framing(self, region: Region, has_blanks: bool) -> Framing:
        """The margins are read off the middle column and row of the middle slice."""
        resampled, margins = self.resampled(0), []
        if not has_blanks:
            return Framing(is_aligned=resampled.is_aligned)
        z, y, x = (slice(at := (part.start + part.stop) // 2, at + 1) for part in region)
        for line in ((z, region[1], x), (z, y, region[2])):
            blank = resampled.blank(line).ravel()
            # A mask ends up to a grid point short of what is blank.
            runs = (int(np.argmin(blank)), int(np.argmin(blank[::-1])))
            margins += [run and run + math.ceil(resampled.step[2]) for run in runs]
        top, bottom, left, right = margins
        return Framing((top, bottom, left, right), resampled.is_aligned)

    def content(self, frame: int, region: Region) -> Region | None:
        return self.resampled(frame).content(region)

    def prefetch(self, frame: int, region: Region) -> None:
        if self.image.stored.address is not None:
            resampled = self.resampled(frame)
            points = tuple(along.source for along in resampled.taps_to(region))
            resampled.prefetch(points, self.predictor.halo(resampled))

    def descending(self, frame: int) -> "Segmenter | None":
        """Only the network's tiles are so quick that several in a row can be waited for.

        Chunks that are wider than a tile, or on a server, are cached for the tiles beside it.
        """
        image, is_quick = self.image, isinstance(self.predictor.operator, UNet)
        is_wide = image.chunks and np.greater(image.chunks, self.tile_shape)[1:].any()
        if not (is_quick and image.is_3d) or is_wide or image.stored.address is not None:
            return None
        return replace(self, _descent=Descent(self.predictor, self.resampled(frame)))

    def compute(
        self, frame: int, region: Region, scored: Scored | None = None, flat: bool = False
    ) -> dict[str, Any]:
        """Return the layers on any region of voxels. The further arguments are ``log_odds``'s."""
        resampled, shape, classes = self.resampled(frame), shape_of(region), len(self.class_names)
        taps = resampled.taps_to(region)
        points = tuple(along.source for along in taps)
        with_rims, scored = RIMS in self.layers, scored or self._descent
        odds, near_blanks = self.predictor.log_odds(resampled, points, scored, flat, with_rims)
        if self.predictor.redraws(resampled):
            odds = np.array([resample(one, taps) for one in odds]) + edge_log_odds(
                resampled, region
            )
            taps = [axis_taps(slice(0, length), 1, length) for length in shape]
        layers: dict[str, Any] = self._fractions(odds[:classes], taps)
        counts: list[int] = []

        def cleared_blanks() -> Iterator[Array]:
            for z, blank in enumerate(resampled.blank_slices(region)):
                counts.append(int(np.count_nonzero(blank)))
                for values in layers.values():
                    np.copyto(values[..., z, :, :], 0, where=blank)
                yield blank

        blanks, with_scores = cleared_blanks() if near_blanks else None, OWN_SCORES in self.layers
        found = foreground_of(odds, taps, classes, self.threshold, with_scores, blanks)
        for name, runs in (("mask", found.mask), (RIMS, found.rims)):
            if name in self.layers:
                layers[name] = runs if RUNS in self.layer_names else runs.painted(shape, np.uint8)
        if with_scores:
            layers[OWN_SCORES] = found.scores
        return layers | ({BLANK: np.array(counts)} if counts and BLANK in self.layer_names else {})

    def _fractions(self, odds: Array, taps: Sequence[Taps]) -> dict[str, Array]:
        """Interpolate a slice at a time, so that only the finished layers take a tile's memory."""
        shape = tuple(len(along.indices) for along in taps)
        layers = {
            name: np.empty((count, *shape) if count > 1 else shape, kind)
            for name, (kind, count) in self.layers.items()
            if name in ("scores", "uncertainty")
        }
        odds, (source, indices, weights) = np.ascontiguousarray(odds), taps[0]
        for z in range(shape[0]) if layers else ():
            of_slice = (Taps(source, indices[z : z + 1], weights[z : z + 1]), *taps[1:])
            plane = np.concatenate([resample(one, of_slice) for one in odds])
            for name, values in result_layers(plane, self.threshold, layers).items():
                layers[name][..., z, :, :] = values
        return layers


def segmenter_for(
    model: ModelState,
    image: Image,
    layers: Sequence[str],
    threshold: float | None,
    progress: Progress = no_progress,
) -> Segmenter:
    """Return the source of a model's tiles on an image. ``progress`` may cancel a slow one."""
    if not layers or not set(layers) <= {*LAYERS, OWN_SCORES, RIMS, BLANK, RUNS}:
        raise InputError(f"There is no layer {listed(layers)}. Choose from {listed(LAYERS)}.")
    threshold = changed(model.settings, threshold=threshold).threshold or model.threshold
    (image,) = model.with_hints([image])
    geometry = (image.axes, image.spacing_nm, image.aspect, image.channel)
    predictor = _predictor_for(model, image).with_threshold(threshold)
    decisive: tuple[object, ...] = (model.digest, threshold, image.fingerprint(), geometry)
    if outlines_objects(model, image):
        predictor, decisive = _outlined(predictor, model, image, progress), (*decisive, "outlined")
    metadata = {
        "segtransfer": __version__,
        "model": model.digest,
        "recipe": model.recipe.name,
        "class_names": list(model.class_names),
        "threshold": threshold,
        "image": image.name,
    }
    if model.sheath:
        metadata["sheath"] = model.sheath
    if least := least_size(model, image):
        metadata["min_size"] = least
    return Segmenter(
        image,
        model.recipe,
        calibration_for(model, image),
        as_fibres(predictor, model, image),
        model.class_names,
        tuple(dict.fromkeys(layers)),
        hashlib.sha256(repr(decisive).encode()).hexdigest()[:32],
        metadata,
    )


def _outlined(
    predictor: Predictor, model: ModelState, image: Image, progress: Progress
) -> Predictor:
    # These load SciPy, which a network does not wait for.
    from segtransfer.predictors.outlined import Outlined
    from segtransfer.predictors.proposals import marks_on

    domain = model.domain_of([image]) or model.target
    return Outlined(predictor, marks_on(domain.renumbered(domain.marks, [image]), 0), progress)


def _predictor_for(model: ModelState, image: Image) -> Predictor:
    """Standardise a classifier anew for another voxel size, at which noise and texture differ."""
    recipe, target, classifier = model.recipe, model.target, model.predictor
    if not isinstance(classifier, Classifier) or normalisation_of(recipe).by_lines:
        return classifier
    if model.extractors.is_tuned:  # its features mean the same at any voxel size
        return classifier
    calibration = target.calibration
    resampled = ResampledImage(image, 0, recipe, calibration)
    scale = min(resampled.scale, 1) if resampled.normalisation.enlarges_overviews else 1
    if math.prod(image.spatial_shape) / scale**2 < _FEWEST_VOXELS:
        return classifier
    aspect = calibration.aspect_for(image, resampled.statistics) if image.is_3d else 1e9
    ratios = np.array([resampled.scale / calibration.scale, aspect / (calibration.aspect or 1e9)])
    if np.abs(np.log(ratios)).max() < 0.25 or model.domain_of([image]) is target:
        return classifier
    if not resampled.statistics.lines.texture.any():  # blank
        return classifier
    frames = CalibratedImages([image], recipe, calibration).frames
    own, _ = domain_statistics(frames, recipe, model.extractors)
    return classifier.restandardised(target.unlabelled, own)
