"""Sum the objects up: for the whole mask, for each class and for each region."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from segtransfer._types import Array
from segtransfer._wording import counted
from segtransfer.measuring.properties import FrameMeasures
from segtransfer.objects.curves import mean_width
from segtransfer.objects.mask import Mask

logger = logging.getLogger(__name__)

_CORRECTED = ("volume", "surface", "feret", "length")
_SUMS = (
    *("objects", "specks", "cut", "whole", "count", "voxels", "listed_volume", "weight"),
    *(f"weighted_{name}" for name in _CORRECTED),
    *("fibres", "g_ratio", "length", "tube", "branch_points", "tips"),
    *("arc", "chord", "arc_times_tortuosity"),
)
_MOST_SPANNING = 0.1  # the share of the objects that may reach through a whole stack


def totals_of(mask: Mask, frames: Sequence[FrameMeasures]) -> dict[str, Any]:
    """Return JSON values, pooled over the frames."""
    ridges, has_sheaths = mask.has_ridges, frames[0].sheaths is not None
    speck_voxels = _speck_voxels(mask, frames, ridges)
    voxels, in_view = Counter[int](), Counter[int]()
    for frame in frames:
        voxels.update(dict(frame.sums.regions[["number", "voxels"]].tolist()))
        in_view.update(frame.extents)
    regions = sorted(voxels)
    sums = np.zeros((len(regions), len(mask.class_names)), [(name, float) for name in _SUMS])
    for frame in frames:
        _add_frame(sums, mask, regions, frame, speck_voxels)
    if not ridges:
        _warn_of_borders(mask, frames, speck_voxels)

    def totals(at: slice) -> dict[str, Any]:
        extents = [sum(counts[region] for region in regions[at]) for counts in (voxels, in_view)]
        classes = {
            name: _totals(mask, sums[at, label], *extents, has_sheaths=has_sheaths)
            for label, name in enumerate(mask.class_names)
        }
        return _totals(mask, sums[at], *extents, has_sheaths=has_sheaths) | {"classes": classes}

    result = {"unit": mask.unit, "dimensions": mask.dims, **totals(slice(None))}
    result["speck_size"] = speck_voxels * mask.voxel_size
    if ridges:
        dimensions = np.ma.masked_invalid([frame.dimensions for frame in frames]).mean(axis=0)
        groups = [result, *result["classes"].values()]
        for group, value in zip(groups, dimensions.tolist(), strict=True):
            group["fractal_dimension"] = value
    if mask.regions is not None:
        result["regions"] = {str(name): totals(slice(n, n + 1)) for n, name in enumerate(regions)}
    return result


def _speck_voxels(mask: Mask, frames: Sequence[FrameMeasures], ridges: bool) -> int:
    """A speck is a third as thick as the usual object, or a ridge no longer than twice its width.

    Thickness is taken from volume over surface, which hardly changes when objects touch.
    """
    voxels, surface = (sum(f.sums.rows[key].sum() for f in frames) for key in ("voxels", "surface"))
    thickness = voxels * mask.voxel_size / (surface or 1)
    if ridges:
        size = 2 * (2 * (mask.dims - 1) * thickness) ** mask.dims
    else:
        size = math.pi * (4 / 3 if mask.dims == 3 else 1) * (mask.dims * thickness / 3) ** mask.dims
    return math.ceil(size / mask.voxel_size)


def _warn_of_borders(mask: Mask, frames: Sequence[FrameMeasures], speck_voxels: int) -> None:
    count = cut = spanning = 0
    for frame in frames:
        rows = frame.sums.rows
        is_sizeable = rows["voxels"] >= speck_voxels
        spans = (rows["first"][:, 0] == 0) & (rows["last"][:, 0] + 1 == mask.shape[0])
        count += int(is_sizeable.sum())
        cut += int(frame.is_cut[is_sizeable].sum())
        spanning += int(spans[is_sizeable].sum())
    if 2 * cut > count:
        logger.warning(
            "The border cuts %s of %s, not counting specks, so their sizes are too small. Use the "
            "corrected means, or measure a larger field.",
            f"{cut:,}",
            counted(count, "object"),
        )
    if mask.dims == 3 and spanning > _MOST_SPANNING * count:
        logger.warning(
            "The stack is too thin for a reliable number per volume: both its first and its last "
            "slice cut %s of %s. Use the volume fraction, or a thicker stack.",
            f"{spanning:,}",
            counted(count, "object"),
        )


def _add_frame(
    sums: Array, mask: Mask, regions: list[int], frame: FrameMeasures, speck_voxels: int
) -> None:
    rows, shares = frame.sums.rows, frame.sums.shares
    group = np.stack([np.searchsorted(regions, frame.regions), rows["label"] - 1])
    volumes, weights = rows["voxels"] * mask.voxel_size, frame.border_weights(mask.dims)
    sizes = (volumes, rows["surface"], frame.diameters, frame.lengths)
    by_object = {
        "objects": frame.is_listed,
        "specks": frame.is_listed & (rows["voxels"] < speck_voxels),
        "cut": frame.is_cut,
        "whole": ~frame.is_cut,
        "count": frame.counts,
        "listed_volume": volumes * frame.is_listed,
        "weight": weights,
        **{f"weighted_{n}": weights * size for n, size in zip(_CORRECTED, sizes, strict=True)},
    }
    if frame.sheaths is not None:
        is_whole = np.isfinite(frame.sheaths.g_ratios) & ~frame.sheaths.is_cut
        by_object |= {"fibres": is_whole, "g_ratio": np.where(is_whole, frame.sheaths.g_ratios, 0)}
    if (vessels := frame.vessels) is not None:
        owners, arc, chord = (vessels.segments[key] for key in ("owner", "length", "chord"))
        by_object |= {
            "length": frame.lengths,
            "tube": frame.by_object(owners, vessels.segments["size"]),
            "branch_points": frame.by_object(vessels.branch_owners),
            "tips": frame.by_object(vessels.tip_owners),
            "arc": frame.by_object(owners, arc * (chord > 0)),
            "chord": frame.by_object(owners, chord),
            "arc_times_tortuosity": frame.by_object(
                owners, arc**2 / np.where(chord, chord, np.inf)
            ),
        }
    for name, values in by_object.items():
        np.add.at(sums[name], tuple(group), values.astype(float))
    labels = group[1, frame.index_of(shares[:, 0])]
    np.add.at(sums["voxels"], (np.searchsorted(regions, shares[:, 1]), labels), shares[:, 2])


def _totals(
    mask: Mask, sums: Array, voxels: float, in_view: float, *, has_sheaths: bool
) -> dict[str, Any]:
    total = {name: float(sums[name].sum()) for name in _SUMS}
    size = total["voxels"] * mask.voxel_size
    result = {
        "objects": int(total["objects"]),
        "specks": int(total["specks"]),
        "unbiased_count": total["count"],
        "volume": size,
        "measured_volume": voxels * mask.voxel_size,
        "volume_fraction": _ratio(total["voxels"], voxels),
        "number_per_volume": _ratio(total["count"], voxels * mask.voxel_size),
        "objects_at_border": int(total["cut"]),
        "whole_objects": int(total["whole"]),
        "mean_volume": _ratio(total["listed_volume"], total["objects"]),
    }
    for name in _CORRECTED:
        result[f"corrected_mean_{name}"] = _ratio(total[f"weighted_{name}"], total["weight"])
    if has_sheaths:
        result["fibres"] = int(total["fibres"])
        result["mean_g_ratio"] = _ratio(total["g_ratio"], total["fibres"])
    if not mask.has_ridges:
        return result
    length = total["length"]
    return result | {
        "density": _ratio(total["voxels"], in_view),
        "length": length,
        "length_density": _ratio(length, in_view * mask.voxel_size),
        "mean_width": float(mean_width(total["tube"], length, mask.dims)) if length else None,
        "branch_points": int(total["branch_points"]),
        "tips": int(total["tips"]),
        "tortuosity": _ratio(total["arc_times_tortuosity"], total["arc"]),
        "tortuosity_index": _ratio(total["arc"], total["chord"]),
    }


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
