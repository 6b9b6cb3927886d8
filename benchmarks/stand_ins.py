"""Run a command with one of our kernels swapped for a library's.

    python benchmarks/stand_ins.py NAME COMMAND ...

Each function here puts one in place. ``libraries.py`` times them.
"""

# ruff: noqa: SLF001

import sys
from functools import cache
from importlib import import_module

import numpy as np


def _opencv():
    import cv2

    cv2.setNumThreads(0)  # tiles run side by side
    return cv2


@cache
def _kernel(sigma, order, truncate):
    from segtransfer.filters.gaussian import half_kernels

    half = half_kernels(float(sigma), order, truncate)[order if sigma else 0]
    return np.r_[half[:0:-1] * np.float32(-1) ** order, half]


def _use_for_gaussians(correlate):
    """``correlate(block, kernels, out)`` filters along z, y and x. The kernels stay ours."""

    def gaussian_derivatives(block, sigma, orders, truncate=3.0):
        block = np.ascontiguousarray(block, np.float32)
        out = np.empty((len(orders), *block.shape), np.float32)
        for order, target in zip(orders, out, strict=True):
            correlate(block, list(map(_kernel, sigma, order, [truncate] * 3)), target)
        return out

    import_module("segtransfer.filters.gaussian").gaussian_derivatives = gaussian_derivatives


def opencv_gaussians():
    cv2 = _opencv()

    def correlate(block, kernels, out):
        z, y, x = kernels
        if len(z) > 1:
            rows = block.reshape(len(block), -1)
            rows = cv2.sepFilter2D(rows, -1, np.ones(1, "f4"), z, borderType=cv2.BORDER_REFLECT)
            block = rows.reshape(block.shape)
        for plane, target in zip(block, out, strict=True):
            cv2.sepFilter2D(plane, -1, x, y, target, borderType=cv2.BORDER_REFLECT)

    _use_for_gaussians(correlate)


def scipy_gaussians():
    from scipy import ndimage

    def correlate(block, kernels, out):
        for axis, kernel in enumerate(kernels):
            if len(kernel) > 1 or axis == 2:
                ndimage.correlate1d(block, kernel, axis, out)
                block = out

    _use_for_gaussians(correlate)


def _use_for_morphology(erode_plane):
    """``erode_plane(plane, footprint)`` is given a box and two diagonals, whose sum is ours."""
    module = import_module("segtransfer.filters.morphology")

    def apply(block, radius, octagon, signs):
        block, (z, y, x) = np.asarray(block, np.float32), map(int, radius)
        cut = module.corner_cut(y, x) if octagon else 0
        footprints = [np.ones((2 * (y - cut) + 1, 2 * (x - cut) + 1), np.uint8)]
        if cut:
            diagonal = np.eye(cut + 1, dtype=np.uint8)
            footprints += [diagonal, np.ascontiguousarray(diagonal[::-1])]
        margin, shift = 2 * cut, cut % 2  # two footprints of even size move the result by one
        inner = tuple(slice(margin + shift, margin + shift + n) for n in block.shape[1:])
        for sign in map(np.float32, signs):
            planes = np.pad(sign * block, [(0, 0), *[(margin, margin)] * 2], constant_values=np.inf)
            for footprint in footprints:
                planes = [erode_plane(plane, footprint) for plane in planes]
            block = np.stack([plane[inner] for plane in planes])
            if z:
                rows = block.reshape(len(block), -1)
                block = erode_plane(rows, np.ones((2 * z + 1, 1), np.uint8)).reshape(block.shape)
            block *= sign
        return block

    module._apply = apply


def opencv_morphology():
    _use_for_morphology(_opencv().erode)


def scipy_morphology():
    from scipy import ndimage

    _use_for_morphology(lambda plane, shape: ndimage.minimum_filter(plane, footprint=shape))


def scipy_resampling():
    """Sparse matrices apply our weights. A library's own resizing depends on a block's corner."""
    from scipy import sparse

    def resample(block, *arguments):
        *taps, low, high = arguments
        block = np.clip(block.astype(np.float32), low, high)
        for indices, weights in zip(taps[::2], taps[1::2], strict=True):
            starts = np.arange(len(indices) + 1) * indices.shape[1]
            rows = (weights.ravel(), indices.ravel().astype(np.int64), starts)
            matrix = sparse.csr_array(rows, (len(indices), len(block)))
            done = (matrix @ block.reshape(len(block), -1)).reshape(-1, *block.shape[1:])
            block = np.moveaxis(done, 0, -1)
        return np.ascontiguousarray(block)

    import_module("segtransfer.filters.resample")._resample = resample


def numpy_halving():
    def halve(block):
        block = block[:, : block.shape[1] // 2 * 2, : block.shape[2] // 2 * 2]
        rows = block[:, ::2] + block[:, 1::2]
        return (rows[:, :, ::2] + rows[:, :, 1::2]) * np.float32(0.25)

    import_module("segtransfer.filters.resample").halve = halve


def numpy_diffusion():
    def mix(values, links, offset, out):
        forward, weights = links[:-offset], 1 + links
        out[:] = values
        out[:-offset] += forward * values[offset:]
        out[offset:] += forward * values[:-offset]
        weights[offset:] += forward
        out /= weights

    import_module("segtransfer.filters.diffusion")._mix = mix


def numpy_compression():
    def compress(values):
        root = np.sqrt(1 + np.abs(values))
        values /= root * np.sqrt(root)

    import_module("segtransfer.filters.lines").compress = compress


def qhull():
    """Qhull finds the faces. Choosing the points and counting the voxels within stay ours."""
    from scipy.spatial import ConvexHull

    module = import_module("segtransfer.measuring.convex_hull")

    def hull(points):
        found = ConvexHull(points)
        planes = found.equations.T * [[1], [1], [1], [-1]] + [[0], [0], [0], [1e-7]]
        return found.simplices.astype(np.int64), np.ascontiguousarray(planes)

    module._hull = hull
    import_module("segtransfer.measuring.shapes").hull_measures = module.hull_measures.py_func


def scipy_paths():
    from scipy import sparse
    from scipy.sparse.csgraph import dijkstra

    def cheapest_paths(costs, moves, lengths, start):
        cells = np.flatnonzero(costs)
        numbers = np.full(len(costs), -1, np.int32)
        numbers[cells] = np.arange(len(cells))
        beside = cells[:, None] + moves
        is_open = numbers[beside] >= 0
        weights = (lengths * (costs[cells, None] + costs[beside]) / 2)[is_open]
        graph = sparse.csr_array(
            (weights, numbers[beside][is_open], np.r_[0, is_open.sum(1).cumsum()])
        )
        found, earlier = dijkstra(graph, indices=numbers[start], return_predecessors=True)
        totals, before = np.full(len(costs), -1.0), np.zeros(len(costs), np.int64)
        totals[cells], before[cells] = np.nan_to_num(found, posinf=-1), cells[earlier.clip(0)]
        return totals, before

    import_module("segtransfer.measuring.shapes")._cheapest_paths = cheapest_paths


def scipy_depths():
    from scipy import ndimage

    def squared_depths(inside, steps, deepest):
        depths = ndimage.distance_transform_edt(inside, steps)
        return np.square(np.minimum(depths, deepest), dtype=np.float32)

    import_module("segtransfer.objects.depth").squared_depths = squared_depths


def scipy_catchments():
    from scipy.spatial import KDTree

    def catchment_sizes(runs, shape, points, steps):
        if not len(points):
            return np.zeros(0, np.int64)
        lengths = runs.stops - runs.starts
        flat = np.repeat(runs.stops - lengths.cumsum(), lengths) + np.arange(lengths.sum())
        voxels = np.column_stack(np.unravel_index(flat, shape))
        return np.bincount(KDTree(points * steps).query(voxels * steps)[1], minlength=len(points))

    import_module("segtransfer.objects.centrelines").catchment_sizes = catchment_sizes


def scipy_radii():
    from scipy import ndimage

    def outline_distances(inside, points, steps, limit):
        return np.minimum(ndimage.distance_transform_edt(inside, steps)[*points.T], limit)

    import_module("segtransfer.objects.centrelines").outline_distances = outline_distances


def ours():
    pass


if __name__ == "__main__":
    from segtransfer.cli import main

    globals()[sys.argv.pop(1)]()
    sys.exit(main())
