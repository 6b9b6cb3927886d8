"""The seam between a recipe's features and the rest: a specification, and what it makes."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol, Self

from segtransfer._types import Array, Region, Shape


class FeatureTable(NamedTuple):
    """The features of some consecutive slices of the working grid.

    ``table`` is (features, n). It has a column per grid point in C order, or, where points share
    columns as in a supervoxel, the (z, y, x) ``columns`` give each point's. Last features that do
    not apply, such as 3D ones in 2D, may be left off.
    """

    slices: int
    table: Array
    columns: Array | None = None


class Extractor(Protocol):
    """Computes features from a normalised block, in which the objects are dark.

    It is immutable and can be pickled. ``depth`` is the distance between slices in steps of the
    grid, and None in 2D.
    """

    @property
    def digest(self) -> str:
        """Equal for extractors that give equal features."""

    @property
    def count(self) -> int:
        """The number of features."""

    @property
    def alignment(self) -> int:
        """Blocks start at multiples of this many grid points along y and x."""

    @property
    def grid(self) -> Shape | None:
        """The fixed blocks of grid points to work in, if results depend on the block."""

    def halo(self, depth: float | None) -> Shape:
        """Return how many grid points beyond its own a feature depends on."""

    def bytes_per_point(self, depth: float | None) -> int:
        """Return the working memory of ``extract``, per grid point of one slice."""

    def extract(self, block: Array, inner: Region, depth: float | None) -> Iterator[FeatureTable]:
        """Yield the features of the ``inner`` grid points, first slices first."""

    def darkness(self, samples: Array) -> Array:
        """Return how dark each of (n, features) samples is, for telling an image's polarity."""

    def arrays(self) -> Mapping[str, Array]:
        """Return what was learnt, for the model file."""


class Specification(Protocol):
    """What a recipe says of its features. Any change to their meaning needs a new version."""

    @property
    def pool(self) -> int:
        """A grid point stands for ``pool`` x ``pool`` working pixels of one slice."""

    @property
    def is_ridges(self) -> bool:
        """Whether the features are made for lines, such as vessels."""

    def fit(self, patches: Iterable[Any]) -> Extractor:
        """Make an extractor for the images that some normalised patches come from."""

    def load(self, arrays: Mapping[str, Array]) -> Extractor:
        """Make the extractor whose ``arrays`` these are, or raise ``ValueError``."""


class FixedFilters:
    """The base of features that learn nothing, and so are their own extractor."""

    count: int
    alignment = 1
    grid: Shape | None = None

    @property
    def digest(self) -> str:
        return f"{type(self).__module__} {sorted(vars(self).items())}"

    def bytes_per_point(self, depth: float | None) -> int:
        return 4 * self.count * (3 if depth is None else 8)

    def arrays(self) -> Mapping[str, Array]:
        return {}

    def fit(self, patches: Iterable[Any]) -> Self:
        return self

    def load(self, arrays: Mapping[str, Array]) -> Self:
        return self
