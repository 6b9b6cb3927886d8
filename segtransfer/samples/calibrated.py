"""Some images under one calibration, of which each frame is put on the working grid once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from segtransfer._cache import computed_once
from segtransfer.io.images.image import Image
from segtransfer.preprocess.calibration import Calibration
from segtransfer.preprocess.resampled import ResampledImage
from segtransfer.recipes.recipe import Recipe
from segtransfer.tiles.workers import map_bounded

_MOST_FRAMES = 64


class Frame(NamedTuple):
    """A resampled image, and the number of its image among those given."""

    image: int
    resampled: ResampledImage


class CalibratedImages:
    """Whatever samples, fits, teaches or judges takes its frames from here."""

    def __init__(self, images: Sequence[Image], recipe: Recipe, calibration: Calibration) -> None:
        self.images = images
        self.recipe = recipe
        self.calibration = calibration
        self._resampled: dict[tuple[int, int, float], ResampledImage] = {}

    def resampled(self, number: int, t: int, zoom: float = 1.0) -> ResampledImage:
        if (key := (number, t, zoom)) not in self._resampled:
            image = self.images[number]
            self._resampled[key] = ResampledImage(image, t, self.recipe, self.calibration, zoom)
        return self._resampled[key]

    def frame(self, number: int, t: int, zoom: float = 1.0) -> Frame:
        return Frame(number, self.resampled(number, t, zoom))

    @computed_once
    def frames(self) -> list[Frame]:
        """All frames of the images, or a bounded number at even intervals."""
        ends = np.cumsum([image.frames for image in self.images])

        def frame_at(position: int) -> Frame:
            number = int(np.searchsorted(ends, position, side="right"))
            return self.frame(number, int(position - ends[number] + self.images[number].frames))

        positions = np.linspace(0, ends[-1] - 1, min(ends[-1], _MOST_FRAMES)).round().astype(int)
        return list(map_bounded(frame_at, positions))

    def recalibrated(self, calibration: Calibration) -> "CalibratedImages":
        if calibration == self.calibration:
            return self
        return CalibratedImages(self.images, self.recipe, calibration)


def give_same_features(one: Calibration, other: Calibration) -> bool:
    return replace(one, fixed=(), sheaths=()) == replace(other, fixed=(), sheaths=())
