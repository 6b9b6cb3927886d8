"""Sum the objects up: for the whole mask, for each class and for each region."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from segtransfer._types import Array
from segtransfer.measuring.properties import FrameMeasures
from segtransfer.objects.curves import mean_width
from segtransfer.objects.mask import Mask

_OF_OBJECTS = ("objects", "specks", "count", "voxels", "length", "tube", "branch_points")
_OF_SEGMENTS = ("arc", "chord", "arc_times_tortuosity")
_SUMS = _OF_OBJECTS + _OF_SEGMENTS


def totals_of(mask: Mask, frames: Sequence[FrameMeasures]) -> dict[str, Any]:
    """Return JSON values, pooled over the frames."""
    ridges = frames[0].vessels is not None
    speck_voxels = _speck_voxels(mask, frames, ridges)
    voxels, in_view = Counter[int](), Counter[int]()
    for frame in frames:
        voxels.update(frame.sums.region_voxels)
        in_view.update(frame.extents)
    regions = sorted(voxels)
    sums = np.zeros((len(regions), len(mask.class_names)), [(name, float) for name in _SUMS])
    for frame in frames:
        _add_frame(sums, regions, frame, speck_voxels)

    def totals(at: slice) -> dict[str, Any]:
        extents = [sum(counts[region] for region in regions[at]) for counts in (voxels, in_view)]
        classes = {
            name: _totals(mask, sums[at, label], *extents, ridges=ridges)
            for label, name in enumerate(mask.class_names)
        }
        return _totals(mask, sums[at], *extents, ridges=ridges) | {"classes": classes}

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


def _add_frame(sums: Array, regions: list[int], frame: FrameMeasures, speck_voxels: int) -> None:
    rows, shares = frame.sums.rows, frame.sums.shares
    group = np.stack([np.searchsorted(regions, frame.regions), rows["label"] - 1])
    by_object = {
        "objects": 1,
        "specks": rows["voxels"] < speck_voxels,
        # The mean of the unbiased counting frame over its placings: a border halves an object.
        "count": (1 - frame.borders / 2).prod(axis=1),
        "length": frame.lengths,
        "tube": frame.tubes,
        "branch_points": frame.branch_points,
    }
    for name, values in by_object.items():
        np.add.at(sums[name], tuple(group), values)
    labels = group[1, frame.index_of(shares[:, 0])]
    np.add.at(sums["voxels"], (np.searchsorted(regions, shares[:, 1]), labels), shares[:, 2])
    if frame.vessels is not None:
        segments = frame.vessels.segments[frame.vessels.segments["chord"] > 0]
        arc, chord = segments["length"], segments["chord"]
        for name, values in zip(_OF_SEGMENTS, (arc, chord, arc**2 / chord), strict=True):
            np.add.at(sums[name], tuple(group[:, frame.index_of(segments["owner"])]), values)


def _totals(
    mask: Mask, sums: Array, voxels: float, in_view: float, *, ridges: bool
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
    }
    if not ridges:
        return result
    length = total["length"]
    return result | {
        "density": _ratio(total["voxels"], in_view),
        "length": length,
        "length_density": _ratio(length, in_view * mask.voxel_size),
        "mean_width": float(mean_width(total["tube"], length, mask.dims)) if length else None,
        "branch_points": int(total["branch_points"]),
        "tortuosity": _ratio(total["arc_times_tortuosity"], total["arc"]),
        "tortuosity_index": _ratio(total["arc"], total["chord"]),
    }


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
