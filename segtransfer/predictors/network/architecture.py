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
from segtransfer.recipes.recipe import Recipe

_Tensor = TypeVar("_Tensor")

NORM_ARRAYS = ("gain", "shift", "mean", "variance")
NORM_EPSILON = 1e-5


class Convolution(NamedTuple):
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
    """``widths`` are the channels at each level, and each level is half as fine as the last.

    ``background`` is the sigma, in working pixels, of a background that is taken off the input.
    """

    widths: tuple[int, ...]
    pool: int
    background: float
    classes: int
    channels: int = 1

    @classmethod
    def of(cls, recipe: Recipe, classes: int) -> "Architecture":
        network, pool = recipe.network, recipe.resolution.pool
        return cls(network.widths, pool, network.background, classes, recipe.intensity.channels)

    @property
    def alignment(self) -> int:
        return 2 ** (len(self.widths) - 1)

    @property
    def reach(self) -> int:
        """How many grid points away an output can depend on."""
        background = -(-gaussian_radius(self.background) // self.pool) if self.background else 0
        return 5 * self.alignment + background

    def layers(self) -> dict[str, Convolution]:
        first, last = self.widths[0], len(self.widths) - 1
        layers = {
            "stem": Convolution(self.channels, first, self.pool + 2, self.pool),
            "encode0": Convolution(first, first),
        }
        for level in range(1, last + 1):
            finer, width = self.widths[level - 1 : level + 1]
            layers[f"down{level}"] = Convolution(finer, width, 2, 2)
            layers[f"encode{level}"] = Convolution(width, width)
            layers[f"up{level}"] = Convolution(width, finer, 1)
            layers[f"decode{level - 1}"] = Convolution(finer, finer)
        layers["bottom"] = Convolution(self.widths[-1], self.widths[-1])
        return layers | {"head": Convolution(first, self.classes, 1)}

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
        """Return the network's input for normalised (c, z, y, x) pixels."""
        if not self.background:
            return pixels
        # Lighting is uneven, and a lesion may stand out a hundred times as much as a thin vessel.
        background = [gaussian(one, (0, self.background, self.background)) for one in pixels]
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
