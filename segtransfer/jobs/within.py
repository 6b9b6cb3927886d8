"""Segment only inside a mask or inside cells."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from segtransfer._grid import bounding_box, shifted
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

    def content(self, frame: int, region: Region) -> Region | None:
        box = bounding_box(self.regions.inside(region, frame))
        return box and self.source.content(frame, shifted(box, region))

    def compute(self, frame: int, region: Region) -> Mapping[str, Array]:
        inside = self.regions.inside(region, frame)
        return {name: part * inside for name, part in self.source.compute(frame, region).items()}
