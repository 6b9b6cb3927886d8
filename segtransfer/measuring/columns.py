"""The columns of the tables of objects and of segments, under the names that users see."""

import numpy as np
from scipy.spatial import KDTree

from segtransfer._types import Array
from segtransfer.measuring.properties import FrameMeasures
from segtransfer.measuring.voxel_sums import principal_axes
from segtransfer.objects.curves import mean_width
from segtransfer.objects.mask import Mask


def object_columns(mask: Mask, found: FrameMeasures) -> dict[str, Array]:
    """The columns of the first release come first, in their order."""
    rows, unit, dims = found.sums.rows, mask.unit, mask.dims
    size, surface = rows["voxels"] * mask.voxel_size, rows["surface"]
    centroids = (rows["position_sum"] / rows["voxels"][:, None] + mask.origin) * mask.steps
    axes = list(enumerate("zyx"))[-dims:]

    columns = {"id": rows["number"], "class": _class_names(mask, rows["label"])}
    columns["voxels" if dims == 3 else "pixels"] = rows["voxels"]
    columns[f"volume_{unit}3" if dims == 3 else f"area_{unit}2"] = size
    columns[f"surface_{unit}2" if dims == 3 else f"perimeter_{unit}"] = surface
    columns |= {f"centroid_{axis}_{unit}": centroids[:, i] for i, axis in axes}
    for i, axis in axes:
        columns[f"bbox_{axis}_start"] = rows["first"][:, i] + mask.origin[i]
        columns[f"bbox_{axis}_stop"] = rows["last"][:, i] + mask.origin[i] + 1
    if mask.scores:
        columns["mean_score"] = rows["score_sum"] / rows["voxels"]
    columns["touches_border"] = found.borders.sum(axis=1) > 0
    columns[f"length_{unit}"] = found.lengths
    if found.vessels:
        columns[f"mean_width_{unit}"] = mean_width(found.tubes, found.lengths, dims)
        columns["branch_points"] = found.branch_points
        extents = [found.extents[region] * mask.voxel_size for region in found.regions.tolist()]
        columns[f"length_density_per_{unit}{2 if dims == 3 else ''}"] = found.lengths / extents
    # A few voxels have less surface than any real shape of their size.
    if dims == 3:
        columns["sphericity"] = np.minimum(np.cbrt(36 * np.pi * size**2) / surface, 1)
    else:
        columns["circularity"] = np.minimum(4 * np.pi * size / surface**2, 1)
    columns[f"feret_{unit}"] = found.diameters
    lengths = np.sqrt((20 if dims == 3 else 16) * principal_axes(rows, mask.steps))
    names = ("major", "middle", "minor") if dims == 3 else ("major", "minor")
    columns |= {f"axis_{name}_{unit}": lengths[:, i] for i, name in enumerate(names)}
    if mask.greys:
        columns["mean_grey"] = rows["grey_sum"] / rows["voxels"]
    columns[f"nearest_{unit}"] = _nearest(centroids, rows["label"], found.regions)
    if mask.regions:
        columns["region"] = found.regions
    if origin := mask.image.stored.geometry.origin:
        shift = mask.steps * [origin.get(axis, 0) for axis in "zyx"]
        columns |= {f"position_{axis}_{unit}": centroids[:, i] + shift[i] for i, axis in axes}
    return columns


def segment_columns(mask: Mask, found: FrameMeasures) -> dict[str, Array]:
    assert found.vessels is not None
    segments, unit = found.vessels.segments, mask.unit
    owners = found.index_of(segments["owner"])
    columns = {
        "segment": np.arange(1, len(segments) + 1),
        "object": segments["owner"],
        "class": _class_names(mask, found.sums.rows["label"][owners]),
        f"length_{unit}": segments["length"],
        f"chord_{unit}": segments["chord"],
        "tortuosity": segments["length"] / np.where(segments["chord"], segments["chord"], np.nan),
        f"mean_width_{unit}": mean_width(segments["size"], segments["length"], mask.dims),
        "free_ends": segments["free_ends"],
    }
    ends = segments["ends"] + mask.origin * mask.steps
    for end, name in enumerate(("start", "end")):
        axes = list(enumerate("zyx"))[-mask.dims :]
        columns |= {f"{name}_{axis}_{unit}": ends[:, end, i] for i, axis in axes}
    if mask.regions:
        columns["region"] = found.regions[owners]
    return columns


def _class_names(mask: Mask, labels: Array) -> Array:
    return np.array(mask.class_names, object)[labels - 1]


def _nearest(centroids: Array, labels: Array, regions: Array) -> Array:
    """Return the distance to the nearest centre of the same class and region, or NaN."""
    groups = np.unique(np.column_stack([labels, regions]), axis=0, return_inverse=True)[1].ravel()
    reach = 2 * np.abs(centroids).sum(axis=1).max(initial=0) + 1
    apart = np.column_stack([centroids, 2 * reach * groups])
    distances = KDTree(apart).query(apart, k=[2], distance_upper_bound=reach)[0][:, 0]
    return np.where(np.isfinite(distances), distances, np.nan)
