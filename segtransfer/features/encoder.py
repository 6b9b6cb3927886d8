"""The features of a pretrained vision transformer, DINOv2.

A transformer has no finite reach, so it works on tiles that are fixed in the image. A tile takes
most of a second, and so its tokens are kept on disk.
"""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from segtransfer._cache import CACHE, arrays_digest, kept_on_disk
from segtransfer._grid import at_least, grow, relative
from segtransfer._types import Array, Region, Shape
from segtransfer.features.extractor import FeatureTable, Sampler
from segtransfer.features.pretrained import DINOV2, load_pretrained, one_thread
from segtransfer.filters.resample import axis_taps, resample

_SIDE, _MARGIN, _TOKEN = 192, 8, 8  # working pixels
_OWN_TOKEN = 14  # pixels; tiles are enlarged to that, since small organelles need finer tokens
_LAYERS, _WIDTH, _OTHER_TOKENS = (9, 12), 384, 5
_COMPONENTS = 96
_MOST_CONTRAST = 3.0  # standard deviations, as in the photographs that it was trained on
_loading = threading.Lock()


@dataclass(frozen=True, eq=False)
class _Tokens:
    """A ``BlockOperator`` of the encoder's own tokens, each shared by the grid points it covers.

    With ``whole_tiles``, a tile that the image's edge cuts short takes in its neighbour's pixels.
    The tokens of a narrow strip would differ from all others.
    """

    pool: int
    whole_tiles: bool = True
    alignment = 1

    @property
    def digest(self) -> str:
        name = f"{DINOV2.name} {DINOV2.digests['model.safetensors']} {self.pool}"
        return f"{name} whole tiles" if self.whole_tiles else name

    @property
    def count(self) -> int:
        return len(_LAYERS) * _WIDTH

    @property
    def grid(self) -> Shape:
        return (1, *[(_SIDE - 2 * _MARGIN) // self.pool] * 2)

    def halo(self, depth: float | None) -> Shape:
        return (0, _MARGIN // self.pool, _MARGIN // self.pool)

    def bytes_per_point(self, depth: float | None) -> int:
        return 4 * 3 * _COMPONENTS

    def extract(self, block: Array, inner: Region, depth: float | None) -> Iterator[FeatureTable]:
        for tokens, (_, y, x) in self._tokens(block, inner):
            rows, columns = (np.arange(s.start, s.stop) * self.pool // _TOKEN for s in (y, x))
            numbers = rows[None, :, None] * tokens.shape[2] + columns
            yield FeatureTable(1, tokens.reshape(len(tokens), -1), numbers)

    def _tokens(self, block: Array, inner: Region) -> Iterator[tuple[Array, Region]]:
        """Yield each slice's (features, y, x) tokens, and where the inner points lie among them."""
        least = self.grid if self.whole_tiles else (1, 1, 1)
        planes, place = tile_planes(block, inner, least, self.halo(None), self.pool)
        for plane in planes:
            pixels = prepared(plane, _TOKEN)
            tokens = kept_on_disk(f"{DINOV2.name}-{arrays_digest(pixels)}", _encoded, pixels)
            yield tokens.astype(np.float32), place


@dataclass(frozen=True, eq=False)
class EncoderFeatures(_Tokens):
    """The leading principal components of two layers' tokens, interpolated to the grid."""

    basis: Mapping[str, Array] = field(default_factory=dict)
    is_tuned = False

    @property
    def digest(self) -> str:
        return f"{super().digest} {arrays_digest(*self.basis.values())}"

    @property
    def count(self) -> int:
        return _COMPONENTS

    def extract(self, block: Array, inner: Region, depth: float | None) -> Iterator[FeatureTable]:
        for tokens, (_, y, x) in self._tokens(block, inner):
            coarse = np.tensordot(self.basis["axes"], tokens, 1)
            steps = (1, self.pool / _TOKEN, self.pool / _TOKEN)
            taps = list(map(axis_taps, (slice(0, self.count), y, x), steps, coarse.shape))
            fine = resample(np.ascontiguousarray(coarse[*(one.source for one in taps)]), taps)
            yield FeatureTable(1, fine.reshape(self.count, -1))

    def darkness(self, samples: Array) -> Array:
        return np.zeros(len(samples))

    def fit(self, sample: Sampler) -> "EncoderFeatures":
        tokens = sample(_Tokens(self.pool, self.whole_tiles))
        key = ("encoder axes", arrays_digest(tokens[:, ::16]))  # a viewer trains after each click
        axes = CACHE.computed(key, lambda: _principal_axes(tokens), lambda found: found.nbytes)
        return replace(self, basis={"axes": axes})

    def arrays(self) -> Mapping[str, Array]:
        return self.basis

    def load(self, arrays: Mapping[str, Array]) -> "EncoderFeatures":
        if arrays["axes"].shape != (self.count, super().count):
            raise ValueError("its encoder's axes have the wrong shape")
        return replace(self, basis={"axes": arrays["axes"]})


@dataclass(frozen=True, eq=False)
class CutTileFeatures(EncoderFeatures):
    """Version 1, which stored models have."""

    whole_tiles: bool = False


def tile_planes(
    block: Array, inner: Region, least: Shape, halo: Shape, pool: int
) -> tuple[Array, Region]:
    """Return the (z, y, x) pixels that an encoder sees of a tile, and the tile's place in them."""
    shape = (block.shape[1], *(side // pool for side in block.shape[2:]))
    outer = grow(at_least(inner, least), halo, shape)
    y, x = (slice(part.start * pool, part.stop * pool) for part in outer[1:])
    return block[0, inner[0], y, x], relative(inner, outer)


def prepared(plane: Array, unit: int) -> Array:
    """Return (y, x) pixels as an encoder takes them, with sides that are multiples of a unit."""
    pixels = np.pad(plane, [(0, -side % unit) for side in plane.shape], "symmetric")
    return np.clip(pixels, -_MOST_CONTRAST, _MOST_CONTRAST).astype(np.float16)


def _principal_axes(tokens: Array) -> Array:
    """Return the matrix that standardises (n, features) tokens and takes their components.

    They are mixed evenly, or else standardising each would make the weakest as loud as the first.
    """
    from scipy.fft import dct

    deviation = tokens.std(axis=0) + np.float32(1e-4)
    standard = (tokens - tokens.mean(axis=0)) / deviation
    axes = np.linalg.eigh(standard.T @ standard)[1][:, ::-1][:, :_COMPONENTS]
    return np.ascontiguousarray(dct(axes, 4, norm="ortho").T / deviation, np.float32)


@cache
def _network() -> Any:
    return load_pretrained(DINOV2)


def _encoded(pixels: Array) -> Array:
    with _loading:
        network = _network()
    import torch

    with one_thread():
        picture = torch.from_numpy(pixels.astype(np.float32))[None, None]
        size = [side // _TOKEN * _OWN_TOKEN for side in pixels.shape]
        picture = torch.nn.functional.interpolate(picture, size, mode="bicubic")
        layers = network(picture.expand(1, 3, -1, -1), output_hidden_states=True).hidden_states
        tokens = torch.cat([network.layernorm(layers[n])[0, _OTHER_TOKENS:] for n in _LAYERS], 1)
    return tokens.T.reshape(-1, *(side // _TOKEN for side in pixels.shape)).half().numpy()
