"""What a job returns, and what its outputs record of their making."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from segtransfer._errors import InputError
from segtransfer._types import Region
from segtransfer._wording import html_table
from segtransfer.io.annotations.labels import Regions
from segtransfer.io.images.opening import open_image
from segtransfer.tiles.source import TileSource

_RECORDED = ("foreground_fraction", "mean_uncertainty", "objects", "ridges", "specks")
WORK_KEYS = ("identity", "input_stamp", "roi")
"""The keys of a record that decide every voxel of an output."""


@dataclass(frozen=True)
class Estimate:
    """A dry run's forecast for the whole job, scaled up from one tile.

    ``seconds`` covers computing the tiles, not writing the files or measuring objects.
    ``memory_bytes`` is the sum over all workers. ``disk_bytes`` is the peak, when the saved tiles
    and the outputs are both on disk.

    Examples
    --------
    >>> from segtransfer import examples, load_model
    >>> picture, _ = examples.vessels("reference")
    >>> load_model("retina").segment_to_file(picture, "mask.tif", dry_run=True).estimate.voxels
    65536
    """

    tiles: int
    voxels: int
    workers: int
    seconds: float
    memory_bytes: int
    disk_bytes: int
    free_disk_bytes: int

    def _repr_html_(self) -> str:
        return html_table(asdict(self).items())


@dataclass(frozen=True)
class Summary:
    """What a job found.

    Attributes
    ----------
    foreground_fraction
        The share of the voxels, or of those ``within`` regions, that are in the mask.
    mean_uncertainty
        None unless the uncertainty was computed.
    objects
        The number in all frames; None unless instances or a table were asked for.
    ridges
        With a table of ridges: its ``unit``, and ``density``, ``length``, ``length_density``,
        ``mean_width``, ``branch_points``, ``tortuosity`` and ``fractal_dimension``.
    tiles_computed, tiles_reused
        Reused tiles are those that an interrupted run left.
    estimate
        All that a dry run gives; None otherwise.
    specks, totals
        With a table: how many of the objects are tiny, and the totals that ``measure`` gives.
    model_mismatch
        How unlike the model's own images this one looks. Above 1, the model does not suit it.
    in_view
        For each frame, the voxels that are neither blank nor a camera's rim; None if all are.
    framing
        The widths of the blank margins, and whether the slices are aligned.

    Examples
    --------
    >>> from segtransfer import examples, load_model
    >>> picture, _ = examples.vessels("reference")
    >>> load_model("retina").segment_to_file(picture, "mask.tif").foreground_fraction > 0
    True
    """

    foreground_fraction: float
    mean_uncertainty: float | None
    objects: int | None
    ridges: dict[str, Any] | None
    tiles_computed: int = 0
    tiles_reused: int = 0
    estimate: Estimate | None = None
    specks: int | None = None
    totals: dict[str, Any] | None = None
    model_mismatch: float | None = None
    in_view: Sequence[float] | None = None
    framing: Sequence[Any] = ()

    def recorded(self) -> dict[str, Any]:
        """Return the part that outputs record, which an interruption does not change."""
        return {key: getattr(self, key) for key in _RECORDED}

    def _repr_html_(self) -> str:
        totals = self.recorded() | {"ridges": None} | (self.ridges or {})
        return html_table((asdict(self.estimate) if self.estimate else totals).items())


def provenance(source: TileSource, roi: Region, regions: Regions | None = None) -> dict[str, Any]:
    """Return everything that decides a job's tiles."""
    within = None if regions is None else regions.image
    return {
        **source.metadata,
        **({"within": within.name} if within else {}),
        "class_names": list(source.class_names),
        "identity": digest([source.identity, within.stamp()]) if within else source.identity,
        "input_stamp": source.image.stamp(),
        "roi": [[part.start, part.stop] for part in roi],
    }


def recorded_in(output: Path) -> dict[str, Any]:
    """Return what an image file records of its making; nothing if it is not one of ours."""
    try:
        return open_image(output).stored.provenance or {}
    except InputError:
        return {}


def is_same_work(record: Mapping[str, Any], origin: Mapping[str, Any]) -> bool:
    """Whether a record is of this model with its class names, this region and this input."""
    return all(record.get(key) == origin[key] for key in (*WORK_KEYS, "class_names"))


def digest(value: object) -> str:
    """Return a short name for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]
