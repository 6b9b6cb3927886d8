"""What a model keeps of one domain: enough to refit it without its images."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from segtransfer._types import Array
from segtransfer.preprocess.calibration import Look

DENSE, CLICK, SCRIBBLE = range(3)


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
        return Labelled(*(column[rows] for column in self._columns()))

    def joined(self, *others: "Labelled") -> "Labelled":
        columns = zip(*(part._columns() for part in (self, *others)), strict=True)
        return Labelled(*map(np.concatenate, columns))

    def _columns(self) -> list[Array]:
        return [getattr(self, item.name) for item in fields(self)]


@dataclass(frozen=True)
class KnownImage:
    """An image of a domain, which is recognised by its content and not by its name."""

    fingerprint: str
    name: str | None = None


@dataclass(frozen=True, eq=False)
class Domain:
    """The images of one acquisition, their labelled samples, and a sample of all their features.

    ``drift`` has rows of how the features of some objects change when the image gets brighter.
    """

    name: str
    images: tuple[KnownImage, ...]
    look: Look
    labelled: Labelled
    unlabelled: Array
    drift: Array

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

    def index_of(self, fingerprint: str) -> int | None:
        known = [image.fingerprint for image in self.images]
        return known.index(fingerprint) if fingerprint in known else None
