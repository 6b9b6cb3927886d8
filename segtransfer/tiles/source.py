"""What the tile machinery needs from whatever computes the tiles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from segtransfer._grid import corner_of, relative, shape_of
from segtransfer._types import Array, Region, Shape
from segtransfer.filters.runs import Runs, runs_of

if TYPE_CHECKING:
    from segtransfer.io.images.image import Image

OWN_SCORES = "own-scores"
"""Each foreground voxel's score for its class: all that a table needs, and mostly zeros.

A source may leave the zeros out, and give a flat array with the mask's voxels in their order.
"""

RIMS = "rims"
"""1 where a voxel of the mask lies on an object's rim, and so perhaps between two objects."""

Parting: TypeAlias = Literal["shape", "rims", "mask"]
"""What tells touching objects apart: only their shape, the layer of rims, or gaps in the mask."""

BLANK = "blank"
"""Beside the layers: how many voxels of each slice show nothing, such as padding or resin."""

RUNS = "runs"
"""Among the names of the layers, it lets a source give its mask and its rims as ``Runs``."""


class Layer(NamedTuple):
    """The type of one result, such as the mask or the scores."""

    dtype: DTypeLike
    channels: int = 1


class Framing(NamedTuple):
    """What a mask alone cannot tell of how its objects were cut.

    ``margins`` are the blank rows above and below, and the blank columns left and right.
    """

    margins: tuple[int, int, int, int] = (0, 0, 0, 0)
    is_aligned: bool = True


class TileSource(Protocol):
    """Computes the results for an image, one tile at a time. It can be pickled."""

    @property
    def image(self) -> Image:
        """The input."""

    @property
    def tile_shape(self) -> Shape:
        """The compute grid's step along z, y and x, from the origin."""

    @property
    def identity(self) -> str:
        """A hash of the model, its settings and the input's fingerprint, which outputs record."""

    @property
    def metadata(self) -> Mapping[str, Any]:
        """What the outputs record of their making, as JSON values."""

    @property
    def class_names(self) -> Sequence[str]:
        """The foreground classes: the mask's values 1 and up."""

    @property
    def measures(self) -> str:
        """What a table holds: "shapes"; for "ridges" also lengths, and for "fibres" g-ratios."""

    @property
    def parting(self) -> Parting:
        """How its touching objects are told apart."""

    @property
    def layers(self) -> Mapping[str, Layer]:
        """The results of ``compute``: "mask", "scores", "uncertainty" or those named above."""

    @property
    def tile_bytes(self) -> int:
        """The peak memory of one ``compute`` call."""

    def voxels_in_view(self, frame: int, region: Region) -> float | None:
        """Return how much of a region lies in a camera's field of view, if there is one."""

    def framing(self, region: Region, has_blanks: bool) -> Framing:
        """Return the blank margins of a region, and whether its slices are aligned."""

    def content(self, frame: int, region: Region) -> Region | None:
        """Return a part of a tile outside which every layer is 0, or None if all of it is."""

    def prefetch(self, frame: int, region: Region) -> None:
        """Start to fetch the pixels for a tile that will soon be computed."""

    def descending(self, frame: int) -> TileSource | None:
        """Return a copy for one thread, which keeps what each tile shares with the next along z.

        None means that tiles are better computed side by side.
        """

    def compute(self, frame: int, region: Region) -> Mapping[str, Any]:
        """Return each layer on a tile or a part of one, as (z, y, x) or with channels (c, z, y, x).

        It reads its own halo, uses one thread, and may be called from several at once.
        """


def compute_part(
    source: TileSource, frame: int, tile: Region, part: Region | None
) -> Mapping[str, Any]:
    """Return a tile's layers, which are computed on a part of it and 0 elsewhere."""
    if part == tile:
        return source.compute(frame, tile)
    layers: dict[str, Any] = {
        name: np.zeros((channels,) * (channels > 1) + shape_of(tile), dtype)
        for name, (dtype, channels) in source.layers.items()
    }
    if part is not None:
        place = relative(part, tile)
        for name, values in source.compute(frame, part).items():
            if isinstance(values, Runs):
                layers[name] = values.placed(
                    shape_of(part), corner_of(place).tolist(), shape_of(tile)
                )
            elif values.ndim == 1:
                layers[name] = values
            else:
                layers[name][..., *place] = values
    return layers


def as_runs(labels: Array | Runs) -> Runs:
    return labels if isinstance(labels, Runs) else runs_of(labels)


def only_inside(layers: Mapping[str, Any], inside: Array) -> dict[str, Any]:
    """Return the layers with 0 outside a boolean block."""

    def cut(values: Array | Runs) -> Array:
        if isinstance(values, Runs):
            return values.painted(inside.shape, np.uint8) * inside
        if values.ndim == 1:
            return values[inside[as_runs(layers["mask"]).mask(inside.shape)]]
        return values * inside

    return {name: cut(values) for name, values in layers.items()}
