"""What a kind of feature must offer, and how a recipe finds it."""

import pkgutil
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any, NamedTuple, Protocol

from segtransfer._errors import InputError
from segtransfer._types import Array, Region, Shape
from segtransfer.features import kinds


class Rows(NamedTuple):
    """The features of some consecutive slices of cells.

    ``table`` is (features, n). It has a column per cell in C order, or, where cells share columns
    as in a supervoxel, the (z, y, x) ``columns`` give each cell's. Last features that do not apply,
    such as 3D ones in 2D, may be left off.
    """

    slices: int
    table: Array
    columns: Array | None = None


class FeatureKind(Protocol):
    """Describes the cells of a normalised block, in which the objects are dark.

    A cell is ``pool`` x ``pool`` pixels of one slice. ``depth`` is the distance between slices in
    cell widths, and None in 2D. Any change to what a feature means needs a new ``version``.
    """

    @property
    def version(self) -> int: ...

    @property
    def count(self) -> int: ...

    @property
    def pool(self) -> int: ...

    @property
    def grid(self) -> Shape | None:
        """The fixed blocks of cells to work in, if results depend on the block."""

    def halo(self, depth: float | None) -> Shape:
        """Return how many cells beyond its own a feature depends on."""

    def extract(self, block: Array, inner: Region, depth: float | None) -> Iterator[Rows]:
        """Yield the features of the ``inner`` cells, first slices first."""

    def darkness(self, samples: Array) -> Array:
        """Return how dark each of (n, features) samples is, for telling an image's polarity."""


def feature_kind(name: str, settings: Mapping[str, Any]) -> FeatureKind:
    """Make the kind of feature that a recipe asks for."""
    known = sorted(module.name for module in pkgutil.iter_modules(kinds.__path__))
    if name not in known:
        raise InputError(f"The feature kind {name!r} is unknown. Use one of: {', '.join(known)}.")
    try:
        return import_module(f"{kinds.__name__}.{name}").Features(**settings)
    except (TypeError, ValueError) as error:
        raise InputError(f"The settings of the {name} features are wrong: {error}.") from None
