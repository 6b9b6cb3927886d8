"""The features of an encoder that has been tuned to a structure, and that also knows its rims.

A model holds the tuning, as a low-rank difference from the published encoder. Like that encoder,
it works on tiles that are fixed in the image.
"""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from segtransfer._cache import CACHE, arrays_digest
from segtransfer._errors import InputError
from segtransfer._types import Array, Region, Shape
from segtransfer.features.encoder import prepared, tile_planes
from segtransfer.features.extractor import FeatureTable, Sampler
from segtransfer.features.pretrained import DINOV2, folder_of, one_thread

_TILE, _MARGIN = 88, 12  # grid points
_WHOLE = 28  # working pixels, of which the network's input has a multiple
_COMPONENTS = 63
READOUT, PROBE = "readout", "probe"
"""The arrays that make the components and a ``Glance``. All others are the network's."""
_loading = threading.Lock()


class Glance(NamedTuple):
    """What the network makes of a patch.

    Attributes
    ----------
    coarseness
        The logarithm of how much larger its pixels seem than those that the network learnt on.
    darkness
        Positive if its membranes are dark.
    chances
        That each grid point is in an object.
    """

    coarseness: float
    darkness: float
    chances: Array


@dataclass(frozen=True, eq=False)
class TunedFeatures:
    """Components of the network's maps, and last the log-odds of the rims.

    They mean the same in every image, as the network has learnt to look past the microscope.
    """

    pool: int
    tuning: Mapping[str, Array] = field(default_factory=dict)
    alignment = 1
    is_tuned = True
    count = _COMPONENTS + 1
    grid = (1, _TILE, _TILE)

    def __post_init__(self) -> None:
        if self.pool != 2:
            raise ValueError("they need pool = 2 in [resolution]")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.pool, self.tuning)

    @cached_property
    def digest(self) -> str:
        own = arrays_digest(*(self.tuning[name] for name in sorted(self.tuning)))
        return f"{DINOV2.name} {DINOV2.digests['model.safetensors']} tuned {own}"

    def halo(self, depth: float | None) -> Shape:
        return (0, _MARGIN, _MARGIN)

    def bytes_per_point(self, depth: float | None) -> int:
        return 4 * 3 * self.count

    def extract(self, block: Array, inner: Region, depth: float | None) -> Iterator[FeatureTable]:
        planes, (_, y, x) = tile_planes(block, inner, self.grid, self.halo(None), self.pool)
        for plane in planes:
            maps = self._kept(plane)[:, y, x]
            yield FeatureTable(1, maps.astype(np.float32).reshape(self.count, -1))

    def glance(self, plane: Array) -> Glance:
        """A survey asks about a patch for its scale, its polarity and its objects."""
        key = ("tuned glance", self.digest, arrays_digest(plane))
        return CACHE.computed(key, lambda: self._glanced(plane), lambda found: found.chances.nbytes)

    def darkness(self, samples: Array) -> Array:
        return np.zeros(len(samples))

    def fit(self, sample: Sampler) -> "TunedFeatures":
        raise InputError(
            "A tuned encoder is part of a model, and cannot be trained from a recipe. Adapt the "
            "built-in model mitochondria instead."
        )

    def arrays(self) -> Mapping[str, Array]:
        return {name: array.astype(np.float16) for name, array in self.tuning.items()}

    def load(self, arrays: Mapping[str, Array]) -> "TunedFeatures":
        if (len(arrays[READOUT]), len(arrays[PROBE])) != (_COMPONENTS, 2):
            raise ValueError("its tuned encoder has the wrong shape")
        return replace(self, tuning=arrays)

    def _glanced(self, plane: Array) -> Glance:
        network = self._loaded()
        with one_thread():
            summary, chances = network.summarised(prepared(plane, _WHOLE)[None])
        coarseness, darkness = (self.tuning[PROBE] @ summary[0]).tolist()
        return Glance(coarseness, darkness, chances[0, *(slice(n // 2) for n in plane.shape)])

    def _kept(self, plane: Array) -> Array:
        """Clicks, samples and previews all ask for the same tiles."""
        pixels = prepared(plane, _WHOLE)
        key = ("tuned tile", self.digest, arrays_digest(pixels))
        return CACHE.computed(key, lambda: self._encoded(pixels), lambda found: found.nbytes)

    def _encoded(self, pixels: Array) -> Array:
        network = self._loaded()
        with one_thread():
            return network.read_out(pixels, self.tuning[READOUT])

    def _loaded(self) -> Any:
        with _loading:
            return _network(self)


@cached(LRUCache(1), key=lambda features: features.digest)  # each task brings a copy of them
def _network(features: TunedFeatures) -> Any:
    folder_of(DINOV2)  # says what to install, before PyTorch is missed
    from segtransfer.features.tuned_network import TunedNetwork

    return TunedNetwork.of({n: a for n, a in features.tuning.items() if n not in (READOUT, PROBE)})
