"""Features of some patches, and quick fits to them, by which labels are judged."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from segtransfer._grid import TileGrid, shape_of, shifted, spread_order
from segtransfer._types import Array, Region
from segtransfer.features.extractor import BlockOperator
from segtransfer.preprocess.resampled import FeatureBlock
from segtransfer.samples.calibrated import CalibratedImages, Frame
from segtransfer.svm.kernels import squared_distances

STRIDE = 2  # grid points; neighbours have nearly the same features
_MOST_FITTED = (3000, 1000)  # points of the background, and of objects
_CENTRES = 200  # of the kernels in a fit that is not linear
_RIDGE = 0.01


class Sheet(NamedTuple):
    """Every other grid point of a patch of one slice.

    Attributes
    ----------
    voxels : (y, x, 3)
        Where each point's label is read.
    features : (y, x, features)
    """

    frame: Frame
    block: FeatureBlock
    voxels: Array
    features: Array

    @classmethod
    def of(cls, frame: Frame, block: FeatureBlock, count: int) -> "Sheet":
        flat = np.arange(block.valid.size).reshape(block.valid.shape)[0, ::STRIDE, ::STRIDE]
        voxels = frame.resampled.voxels_of(block.places(flat.ravel()))
        features = block.samples(flat.ravel(), count)
        return cls(frame, block, voxels.reshape(*flat.shape, 3), features.reshape(*flat.shape, -1))

    @property
    def valid(self) -> Array:
        return self.block.valid[0, ::STRIDE, ::STRIDE]

    def squares(self, side: int) -> Array:
        """Return each point's image, frame and slice, and the row and column of its square."""
        grid = self.frame.resampled
        places = grid.grid_points_of(self.voxels) // (1, side, side)
        return np.insert(places, [0, 0], (self.frame.image, grid.frame), axis=-1)


def sheets_in(
    calibrated: CalibratedImages,
    image: int,
    boxes: Sequence[tuple[int, Region]],
    operator: BlockOperator,
    most: int,
) -> list[Sheet]:
    """Return up to ``most`` sheets, spread over some one-slice boxes of an image's frames."""
    chosen = [boxes[n] for n in itertools.islice(spread_order(len(boxes)), most)]
    side, places = calibrated.recipe.samples.patch, []
    for t, box in chosen:
        region = calibrated.resampled(image, t).grid_region_of(box)
        sides = tuple(math.ceil(n / math.ceil(n / side)) for n in shape_of(region))
        places += [(t, box, shifted(part, region)) for part in TileGrid(shape_of(region), sides)]
    sheets = []
    for number in itertools.islice(spread_order(len(places)), most):
        t, box, region = places[number]
        frame = calibrated.frame(image, t)
        for block in frame.resampled.feature_blocks(operator, region):
            sheets.append(Sheet.of(frame, block, operator.count))
            sheets[-1].voxels[..., 0] = box[0].start  # a grid slice stands for several
    return sheets


def linear_fit(features: Array, is_object: Array) -> Callable[[Array], Array]:
    """Return a function that gives objects' (n, features) samples higher scores than others'."""
    rows = _some_of_each(is_object)
    known, target = features[rows].astype(float), is_object[rows] - is_object[rows].mean()
    centre, scale = known.mean(axis=0), known.std(axis=0) + 1e-6
    known = (known - centre) / scale
    ridge = _RIDGE * len(known) * np.eye(known.shape[1])
    weights = np.linalg.solve(known.T @ known + ridge, known.T @ target) / scale
    return lambda samples: samples @ weights.astype(np.float32) - centre @ weights


def kernel_expansion(features: Array, is_object: Array) -> Callable[[Array], Array]:
    """Return a function that adds a sample's likeness to some of these to its features.

    A ``linear_fit`` to the result tells objects from look-alikes far better.
    """
    known = features[np.random.default_rng(0).permutation(_some_of_each(is_object))]
    centre, scale = known.mean(axis=0), known.std(axis=0) + 1e-6
    centres = (known[:_CENTRES] - centre) / scale
    width = np.median(squared_distances(centres, centres)) + 1e-6

    def expanded(samples: Array) -> Array:
        likeness = np.exp(-squared_distances((samples - centre) / scale, centres) / width)
        return np.c_[samples, likeness]

    return expanded


def _some_of_each(is_object: Array) -> Array:
    random = np.random.default_rng(0)
    kinds = (np.flatnonzero(~is_object), np.flatnonzero(is_object))
    return np.concatenate(
        [random.permutation(rows)[:most] for rows, most in zip(kinds, _MOST_FITTED, strict=True)]
    )
