"""Segment only inside a mask or inside cells."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from segtransfer._grid import shape_of
from segtransfer._types import Array, Region
from segtransfer.io.annotations.labels import Regions
from segtransfer.jobs.record import digest
from segtransfer.tiles.source import TileSource


@dataclass(frozen=True)
class Within:
    """A ``TileSource`` that is 0 outside the regions, and computes nothing there."""

    source: TileSource
    regions: Regions

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "source":  # asked while it is being unpickled
            raise AttributeError(name)
        return getattr(self.source, name)

    @property
    def identity(self) -> str:
        return digest([self.source.identity, self.regions.image.stamp()])

    @property
    def metadata(self) -> Mapping[str, Any]:
        return {**self.source.metadata, "within": self.regions.image.name}

    def compute(self, frame: int, region: Region) -> Mapping[str, Array]:
        inside, layers = self.regions.inside(region, frame), {}
        for name, (dtype, channels) in self.source.layers.items():
            layers[name] = np.zeros((channels,) * (channels > 1) + shape_of(region), dtype)
        if inside.any():
            for name, values in self.source.compute(frame, region).items():
                layers[name] = values * inside
        return {**layers, "inside": inside}
