"""A given mask in the place of a model's: the job that copies, numbers and measures it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from segtransfer import __version__
from segtransfer._types import Array, Region, Shape
from segtransfer.io.images.image import Image
from segtransfer.io.images.opening import open_image
from segtransfer.jobs.record import digest
from segtransfer.measuring.mask_input import open_mask
from segtransfer.model.segment_job import SegmentJob
from segtransfer.objects.mask import Mask
from segtransfer.studies.image_list import BatchInput
from segtransfer.studies.records import GIVEN, ResultFile, given_file
from segtransfer.tiles.source import Framing, Layer, Parting
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.sweep import SWEEP_BYTES, sweep_grid
from segtransfer.tiles.workers import Runner


@dataclass(frozen=True)
class MaskSource:
    """A ``TileSource`` whose tiles are read. Without a picture, its ``image`` is the mask."""

    image: Image
    mask: Mask
    identity: str
    files: dict[str, ResultFile]
    parting: Parting = "shape"
    tile_bytes: int = SWEEP_BYTES

    @classmethod
    def of(cls, item: BatchInput, image: Image, spacing: Any, ridges: bool) -> "MaskSource":
        """Open an item's mask, given the image at its path and the spacing that the user gave."""
        given = item.mask
        assert given is not None
        is_own = item.path == given.paths[0]
        files = {str(path): given_file(path) for path in given.paths}
        source, classes = given.open(image, is_own)
        picture = None if is_own else image
        mask = open_mask(source, picture, None, classes, ridges, spacing=spacing)[0]
        with Runner() as runner:
            mask = mask.settled(runner)
        if {"myelin", "axon"} <= {*mask.class_names}:
            mask = replace(mask, sheath="myelin")
        if mask.image.spacing_nm and mask.image.spacing_nm != image.spacing_nm:
            image = open_image(image, spacing=mask.image.stored.geometry)
        reading = [given.coding, classes, given.divisor, given.groups, mask.class_names, ridges]
        contents = [file.content for file in files.values()]
        return cls(image, mask, digest([contents, reading, image.spacing_nm, image.axes]), files)

    @property
    def metadata(self) -> Mapping[str, Any]:
        sheath = {"sheath": self.mask.sheath} if self.mask.sheath else {}
        return {"segtransfer": __version__, "model": GIVEN, **sheath, **self.settings}

    @property
    def settings(self) -> dict[str, bool]:
        """The fields of a record's ``Settings`` that only given masks have."""
        return {"numbered": self.mask.ids is not None, "has_image": self.mask.picture is not None}

    @property
    def tile_shape(self) -> Shape:
        return sweep_grid(self.image.spatial_shape).tile_shape

    @property
    def class_names(self) -> list[str]:
        return list(self.mask.class_names)

    @property
    def measures(self) -> str:
        return "ridges" if self.mask.has_ridges else "shapes"

    @property
    def layers(self) -> Mapping[str, Layer]:
        return {"mask": Layer(np.uint8)}

    def voxels_in_view(self, frame: int, region: Region) -> float | None:
        return self.mask.in_view[frame] if self.mask.in_view else None

    def framing(self, region: Region, has_blanks: bool) -> Framing:
        return self.mask.framing

    def content(self, frame: int, region: Region) -> Region:
        return region

    def prefetch(self, frame: int, region: Region) -> None:
        self.mask.image.prefetch(region, min(frame, self.mask.image.frames - 1))

    def descending(self, frame: int) -> None:
        return None

    def compute(self, frame: int, region: Region) -> Mapping[str, Array]:
        return {"mask": self.mask.classes(region, frame)}


class MaskJob(SegmentJob):
    """Measures as ``measure`` does: the objects keep the numbers that the mask gives them."""

    source: MaskSource

    def saved_mask(self, stores: dict[str, TileStore], sums: Counter[str]) -> Mask:
        saved, given = super().saved_mask(stores, sums), self.source.mask
        has_regions = saved.regions is not None
        return replace(
            saved,
            ids=given.ids,
            highest_id=given.highest_id,
            picture=given.picture,
            in_view=None if has_regions else given.in_view,
            may_hide_field=given.may_hide_field and not has_regions,
        )
