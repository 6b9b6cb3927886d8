"""The U-Net's layers and how they connect, for whichever library computes them.

It sees one slice at a time, so it carries between 2D and 3D and between slice thicknesses. Skips
are added and not joined, which keeps the layers at full resolution narrow and quick.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from segtransfer._types import Array
from segtransfer.filters.gaussian import gaussian, gaussian_radius

_Tensor = TypeVar("_Tensor")

NORM_ARRAYS = ("gain", "shift", "mean", "variance")
NORM_EPSILON = 1e-5
_BACKGROUND_SIGMA = 12.0  # working pixels, three times a ridge's width


class Layer(NamedTuple):
    """A convolution. Unless it is 1 x 1, batch normalisation and a rectifier follow it."""

    inputs: int
    outputs: int
    kernel: int = 3
    stride: int = 1

    @property
    def padding(self) -> int:
        return (self.kernel - self.stride) // 2

    @property
    def is_plain(self) -> bool:
        return self.kernel == 1


@dataclass(frozen=True)
class Architecture:
    """``widths`` are the channels at each level, and each level is half as fine as the last."""

    widths: tuple[int, ...]
    pool: int
    is_ridges: bool
    classes: int

    @property
    def alignment(self) -> int:
        return 2 ** (len(self.widths) - 1)

    @property
    def reach(self) -> int:
        """How many grid points away an output can depend on."""
        background = gaussian_radius(_BACKGROUND_SIGMA) if self.is_ridges else 0
        return 5 * self.alignment + background

    def layers(self) -> dict[str, Layer]:
        first, last = self.widths[0], len(self.widths) - 1
        layers = {"stem": Layer(1, first, self.pool + 2, self.pool), "encode0": Layer(first, first)}
        for level in range(1, last + 1):
            finer, width = self.widths[level - 1 : level + 1]
            layers[f"down{level}"] = Layer(finer, width, 2, 2)
            layers[f"encode{level}"] = Layer(width, width)
            layers[f"up{level}"] = Layer(width, finer, 1)
            layers[f"decode{level - 1}"] = Layer(finer, finer)
        layers["bottom"] = Layer(self.widths[-1], self.widths[-1])
        return layers | {"head": Layer(first, self.classes, 1)}

    def body(
        self,
        pixels: _Tensor,
        layer: Callable[[str, _Tensor], _Tensor],
        add_enlarged: Callable[[_Tensor, _Tensor], _Tensor],
    ) -> _Tensor:
        """Return what the head takes. ``add_enlarged`` adds its second at twice the size."""
        skips = [layer("encode0", layer("stem", pixels))]
        for level in range(1, len(self.widths)):
            skips.append(layer(f"encode{level}", layer(f"down{level}", skips[-1])))
        values = layer("bottom", skips.pop())
        for level in reversed(range(len(skips))):
            joined = add_enlarged(skips[level], layer(f"up{level + 1}", values))
            values = layer(f"decode{level}", joined)
        return values

    def prepared(self, pixels: Array) -> Array:
        """Return the network's input for normalised (z, y, x) pixels."""
        if not self.is_ridges:
            return pixels
        # Lighting is uneven, and a lesion may stand out a hundred times as much as a thin vessel.
        background = gaussian(pixels, (0, _BACKGROUND_SIGMA, _BACKGROUND_SIGMA))
        return np.arcsinh(2 * (pixels - background))

    def padded(self, pixels: Array) -> Array:
        """Extend (..., y, x) pixels to a size that every level divides."""
        ends = [(0, -length % (self.alignment * self.pool)) for length in pixels.shape[-2:]]
        return np.pad(pixels, [(0, 0)] * (pixels.ndim - 2) + ends, "symmetric")


def margins(logits: Array) -> Array:
    """Turn (classes, ...) log-odds against the background into those against the best rival."""
    if len(logits) == 1:
        return logits
    ranked = np.sort(np.concatenate([np.zeros_like(logits[:1]), logits]), axis=0)
    return logits - np.where(logits == ranked[-1], ranked[-2], ranked[-1])
