"""Write the centrelines of vessels or neurites as an SWC file."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.io.annotations.swc import write_swc
from segtransfer.io.faults import shape_text
from segtransfer.measuring.properties import FrameMeasures
from segtransfer.measuring.ridges.graph import Edge
from segtransfer.measuring.ridges.vessels import Vessels
from segtransfer.objects.curves import arc_positions, mean_width
from segtransfer.objects.mask import Mask

_NODE_SPACING = 3.0  # pixels


def root_place(root: str | Sequence[float], mask: Mask) -> tuple[float, ...]:
    """Return the place of a voxel that is given as ``([z,] y, x)``."""
    axes, shape = ",".join("zyx"[-mask.dims :]), mask.shape[-mask.dims :]
    try:
        voxel = np.array(
            re.split(r"[,\s]+", root.strip()) if isinstance(root, str) else root, float
        )
    except (TypeError, ValueError):
        voxel = np.zeros(0)
    if voxel.shape != (mask.dims,) or not ((voxel >= 0) & (voxel < shape)).all():
        raise InputError(
            f"The root {root!r} is no voxel of the mask, which is {shape_text(shape)}. Give it as "
            f"{axes}, in pixels from 0."
        )
    return tuple(np.r_[np.zeros(3 - mask.dims), voxel] * mask.steps)


def write_tracing(path: Path, mask: Mask, found: FrameMeasures, only_first: bool) -> None:
    """Write the trees of the listed objects, or only that at the given root."""
    vessels = found.vessels
    assert vessels is not None
    roots = np.array(vessels.roots[:1] if only_first else vessels.roots, np.int64)
    roots = roots[found.is_listed[found.index_of(vessels.skeleton.owners[roots])]]
    # With no voxel size, tracing programs count z in slices.
    unit, scale = ("micrometres", 1.0) if mask.unit == "um" else ("pixels", mask.steps)
    nodes = _tree_nodes(vessels, roots.tolist())
    write_swc(path, ((at / scale, radius, parent) for at, radius, parent in nodes), unit)


def _tree_nodes(vessels: Vessels, roots: list[int]) -> Iterator[tuple[Array, float, int]]:
    """Yield each node's place, radius and parent, counted from 1 with -1 for none.

    A loop is cut, and keeps its length.
    """
    count = 0
    for root in roots:
        count += 1
        numbers = {root: count}
        yield vessels.graph.places[root], vessels.width_at(root) / 2, -1
        for near, far, edge in vessels.graph.walk(root):
            parent = numbers[near]
            for place, radius in _nodes_along(vessels, edge, near):
                yield place, radius, parent
                parent = count = count + 1
            numbers.setdefault(far, count)


def _nodes_along(vessels: Vessels, edge: Edge, first: int) -> Iterator[tuple[Array, float]]:
    voxels = edge.voxels_from(first)
    path, row = vessels.graph.path(voxels), vessels.segments[edge.row]
    along = arc_positions(path)
    count = max(round(along[-1] / (_NODE_SPACING * vessels.graph.steps.min())), 1)
    shares = np.linspace(0, 1, count + 1)[1:]
    places = np.column_stack([np.interp(shares * along[-1], along, axis) for axis in path.T])
    # Distances to the outline give the taper, and the segment's size the exact mean.
    taper = ndimage.gaussian_filter1d(vessels.skeleton.radii[voxels], 2)
    radii = taper / taper.mean() * mean_width(row["size"], row["length"], vessels.dims) / 2
    return zip(places, np.interp(shares, np.linspace(0, 1, len(radii)), radii), strict=True)
