"""The measures that need a whole object at once: its largest diameter, and its length."""

import numpy as np
from scipy import ndimage

from segtransfer._types import Array
from segtransfer.filters.resample import pooled, pooling_factors
from segtransfer.measuring.crops import Crop
from segtransfer.objects.curves import arc_length, arc_positions, directions, smoothed_path

_STEPS_PER_RADIUS = 3.0  # of the grid on which the path through an object is sought
_LEAST_BENT = 8  # voxels across; a smaller object is taken to be straight


def diameter_and_length(dims: int, with_length: bool, crop: Crop) -> tuple[float, float]:
    """The length runs from tip to tip along the middle, around bends and past side branches."""
    inside, steps = crop.shares > 0, crop.steps
    # A thick slice holds less of a rounded end than its full depth.
    voxel = np.maximum(steps / 2, np.minimum(steps, steps[1:].min())) * [dims == 3, 1, 1]
    if inside.size == 1:
        return voxel.max(), voxel.max()
    ends = _row_ends(inside) * steps
    hull = ends
    if dims == 2:  # scikit-image measures the pixels of the convex hull, which reach further
        from skimage.morphology import convex_hull_image

        hull = _row_ends(convex_hull_image(inside[0])[None]) * steps
    diameter = _largest_distance(hull, voxel, dims)
    if not with_length or max(inside.shape) < _LEAST_BENT:
        return diameter, diameter
    path = _middle_path(inside, steps, dims)
    axis = np.linalg.svd(ends - ends.mean(axis=0), full_matrices=False)[2][0]
    straight = np.ptp(ends @ axis) + np.abs(axis * voxel).max()
    if path is None:  # about as wide as it is long
        return diameter, diameter
    return diameter, max(arc_length(path), min(straight, diameter))


def _row_ends(inside: Array) -> Array:
    """Return the first and the last voxel of each row, among which all extreme voxels are."""
    z, y = np.nonzero(inside.any(axis=2))
    rows = inside[z, y]
    first, last = rows.argmax(axis=1), inside.shape[2] - 1 - rows[:, ::-1].argmax(axis=1)
    return np.r_[np.column_stack([z, y, first]), np.column_stack([z, y, last])]


def _largest_distance(points: Array, voxel: Array, dims: int) -> float:
    """Measured between the middles of the voxels' faces, as scikit-image does."""
    if len(points) > 64:
        along = directions(dims, 200 if dims == 3 else 90) @ points.T
        points = points[np.union1d(along.argmin(axis=1), along.argmax(axis=1))]
    apart = np.abs(points[:, None] - points)
    squares = (apart**2).sum(axis=2) + (2 * apart * voxel + voxel**2).max(axis=2)
    return float(np.sqrt(squares.max()))


def _middle_path(inside: Array, steps: Array, dims: int) -> Array | None:
    """Return the points of the longest path that keeps to the middle, or None for a blob."""
    from skimage.graph import MCP_Geometric

    margin = [(int(dims == 3),) * 2, (1, 1), (1, 1)]
    faces = [np.count_nonzero(np.diff(np.pad(inside, margin), axis=axis)) for axis in range(3)]
    radius = (3.0 if dims == 3 else 1.5) * np.count_nonzero(inside) / (faces / steps).sum()
    factors = np.minimum(pooling_factors(steps, radius / _STEPS_PER_RADIUS), inside.shape)
    shares, pitch = np.pad(pooled(inside, factors), margin), steps * factors
    depth = ndimage.distance_transform_edt(shares >= 0.5, sampling=pitch)
    seed = np.unravel_index((depth + shares * pitch.min()).argmax(), shares.shape)
    walker, tips = MCP_Geometric(np.where(shares > 0, 1.0, -1), sampling=tuple(pitch)), [seed]
    for _ in range(2):
        distances = walker.find_costs([tips[-1]])[0]
        tips.append(np.unravel_index(np.nan_to_num(distances, posinf=-1).argmax(), shares.shape))
    costs = np.where(shares > 0, (depth / pitch.min() + shares).clip(0.1) ** -2.0, -1)
    walker = MCP_Geometric(costs, sampling=tuple(pitch))
    walker.find_costs([tips[1]], [tips[2]])
    voxels = np.array(walker.traceback(tips[2]))
    path = (voxels - np.array(margin)[:, 0]) * pitch + (pitch - steps) / 2

    # Near its ends the path leaves the middle for a corner, so those are drawn anew.
    along, depths = arc_positions(path), depth[*voxels.T]
    reach = 1.5 * ndimage.maximum_filter1d(depths, 7) + pitch.min()
    kept = np.flatnonzero(np.minimum(along, along[-1] - along) > reach)
    if not len(kept) or along[kept[-1]] - along[kept[0]] < np.median(depths):
        return None
    path = smoothed_path(path[kept[0] : kept[-1] + 1], pitch, np.median(depths) / 2)
    back = min(len(path) - 1, max(round(np.median(depths) / pitch.min()), 3))
    tips_of = [(path[0], path[back]), (path[-1], path[-1 - back])]
    first, last = (_exit(inside, steps, end, end - inner) for end, inner in tips_of)
    return np.vstack([first, path, last])


def _exit(inside: Array, steps: Array, start: Array, way: Array) -> Array:
    """Return where a ray leaves the object."""
    distances = np.arange(0, np.linalg.norm(inside.shape * steps), steps.min() / 2)
    points = start + distances[:, None] * way / (np.linalg.norm(way) or 1)
    found = ndimage.map_coordinates(
        inside.view(np.uint8), (points / steps).T, order=0, mode="grid-constant"
    )
    return points[found.argmin()]
