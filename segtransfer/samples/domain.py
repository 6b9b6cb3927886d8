"""What a model keeps of one domain: enough to refit it without its images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from segtransfer._types import Array, Region
from segtransfer.io.images.image import Image
from segtransfer.preprocess.calibration import Calibration

DENSE, CLICK, SCRIBBLE = range(3)
_MOST_HINTS = 64


@dataclass(frozen=True, eq=False)
class Labelled:
    """Labelled samples.

    Attributes
    ----------
    features : (n, features) float32
    labels : (n,) 0 for background, 1 and up for the model's classes
    origins : (n,) ``DENSE``, ``CLICK`` or ``SCRIBBLE``
    places : (n, 5) the image's number in its domain, then t, z, y and x
    """

    features: Array
    labels: Array
    origins: Array
    places: Array

    @classmethod
    def none(cls, feature_count: int) -> "Labelled":
        numbers = np.zeros(0, np.int64)
        return cls(
            np.zeros((0, feature_count), np.float32), numbers, numbers, numbers.reshape(0, 5)
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Array | slice) -> "Labelled":
        return Labelled(*(column[rows] for column in self.columns()))

    def as_hints(self, images: Sequence[Image]) -> list[Image]:
        """Return the images that the places number, each with the objects on it as hints."""
        places = self.places[self.labels > 0][:_MOST_HINTS].tolist()
        return [
            image.with_hints(
                (t, tuple(slice(at, at + 1) for at in voxel))
                for n, t, *voxel in places
                if n == number
            )
            for number, image in enumerate(images)
        ]

    def joined(self, *others: "Labelled") -> "Labelled":
        columns = zip(*(part.columns() for part in (self, *others)), strict=True)
        return Labelled(*map(np.concatenate, columns))

    def columns(self) -> list[Array]:
        return [getattr(self, item.name) for item in fields(self)]


@dataclass(frozen=True)
class KnownImage:
    """An image of a domain, which is recognised by its content and not by its name."""

    fingerprint: str
    name: str | None = None


class Window(NamedTuple):
    """A labelled part of one slice of the working grid, with a margin.

    Attributes
    ----------
    place
        The image's number in its domain, the frame, and the z, y and x of its first grid point.
    pixels : (c, y, x)
        The normalised working pixels.
    shares : (classes, y, x)
        How much of each grid point is of each foreground class.
    weights : (y, x)
        How much each grid point counts; 0 where it is not labelled.
    """

    place: Array
    pixels: Array
    shares: Array
    weights: Array

    @property
    def region(self) -> Region:
        sides = zip(self.place[2:].tolist(), (1, *self.weights.shape), strict=True)
        return tuple(slice(first, first + side) for first, side in sides)


@dataclass(frozen=True, eq=False)
class Domain:
    """The images of one acquisition, their labelled samples, and a sample of all their features.

    ``drift`` has rows of how the features of some objects change when the image gets brighter.
    ``windows`` are the only pixels that a model holds.
    """

    name: str
    images: tuple[KnownImage, ...]
    calibration: Calibration
    labelled: Labelled
    unlabelled: Array
    drift: Array
    windows: tuple[Window, ...] = ()

    @cached_property
    def mean(self) -> Array:
        return self.unlabelled.mean(axis=0, dtype=np.float64)

    @cached_property
    def deviation(self) -> Array:
        """Of each feature; 0 for one that tells nothing here, as a 3D one does in 2D."""
        deviation = self.unlabelled.std(axis=0, dtype=np.float64)
        return np.where(deviation > 1e-6, deviation, 0)

    @property
    def is_dense(self) -> bool:
        return bool((self.labelled.origins == DENSE).any())

    @property
    def marks(self) -> Labelled:
        """Its clicks and scribbles."""
        return self.labelled[self.labelled.origins != DENSE]

    def with_features(self, change: Callable[[Array], Array]) -> "Domain":
        """Return the domain with a change made to each of its (n, features) tables."""
        labelled = replace(self.labelled, features=change(self.labelled.features))
        unlabelled, drift = change(self.unlabelled), change(self.drift)
        return replace(self, labelled=labelled, unlabelled=unlabelled, drift=drift)

    def index_of(self, fingerprint: str) -> int | None:
        known = [image.fingerprint for image in self.images]
        return known.index(fingerprint) if fingerprint in known else None

    def renumbered(self, samples: Labelled, images: Sequence[Image]) -> Labelled:
        """Return those of its samples that lie on these images, with places that number these."""
        parts = [samples[samples.places[:, 0] == self.index_of(i.fingerprint())] for i in images]
        for number, part in enumerate(parts):
            part.places[:, 0] = number
        return parts[0].joined(*parts[1:])
