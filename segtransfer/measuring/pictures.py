"""Pictures of measured objects: their outlines on the image, and a view of them in 3D."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from segtransfer._grid import block_around, grow, relative, shape_of
from segtransfer._types import Array, Progress, Region, Shape
from segtransfer._wording import counted
from segtransfer.filters.runs import Runs
from segtransfer.io.images.image import Image
from segtransfer.io.outputs.display import Display, colours_of, painted, reduced
from segtransfer.io.outputs.raster import Raster
from segtransfer.io.outputs.writers import write_image
from segtransfer.measuring.properties import FrameMeasures
from segtransfer.objects.mask import Mask
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.sweep import sweep_grid
from segtransfer.tiles.workers import Runner

_SLICE_SIDE, _WIDEST_WINDOW, _MOST_NUMBERS = 1400, 4096, 150
_VIEW_CELLS, _VIEW_SIDE = 12_000_000, 520
_TURN, _TILT = math.radians(25), math.radians(50)
_LIGHT = np.array([-0.8, -0.45, -0.4])  # away from the viewer, down, right


def write_overlay(
    path: Path, mask: Mask, image: Image | None, instances: TileStore, progress: Progress
) -> None:
    display = Display.of(image) if image else None

    def read(region: Region, frame: int) -> Array:
        return np.moveaxis(_painted(display, instances, region, frame), -1, 0)

    write_image(path, Raster.like(mask.image, read, np.uint8, 3), kind="rgb", progress=progress)


def write_picture(
    path: Path,
    mask: Mask,
    image: Image | None,
    instances: TileStore,
    found: FrameMeasures,
    runner: Runner,
) -> None:
    """Show the first frame: its fullest slice with the objects' numbers, and a stack in 3D too."""
    from matplotlib.figure import Figure

    steps, region = mask.steps, _fullest_window(instances, runner)
    shown = _painted(Display.of(image) if image else None, instances, region, 0)[0]
    height, width = shape_of(region)[1:] * steps[1:]

    figure = Figure(figsize=(7 * (mask.dims - 1), 6.5), layout="compressed")
    panels = figure.subplots(1, mask.dims - 1, squeeze=False)[0]
    shown = reduced(shown, math.ceil(max(shown.shape) / _SLICE_SIDE))
    panels[0].imshow(shown, extent=(0, width, height, 0))
    rows, sheath = found.sums.rows, found.sheaths.label if found.sheaths else 0
    is_object = found.is_listed & (rows["label"] != sheath)  # the pieces of a sheath are none
    objects = counted(int(is_object.sum()), "object")
    panels[0].set_title(f"Slice {region[0].start}" if mask.dims == 3 else objects)
    runs = instances.read_runs(region)
    is_numbered = np.isin(runs.values, rows["number"][is_object])
    _add_numbers(panels[0], runs.where(is_numbered), shape_of(region), steps)
    _add_scale_bar(panels[0], width, mask.unit)
    if mask.dims == 3:
        _draw_in_3d(panels[1], mask, instances, runner)
        panels[1].set_title(objects)
    for panel in panels:
        panel.set_axis_off()
    figure.savefig(path, dpi=150, bbox_inches="tight")


def _fullest_window(instances: TileStore, runner: Runner) -> Region:
    """Return the slice with most of the objects; of a huge one, the part about its fullest tile."""
    grid = instances.grid
    areas = np.zeros((grid.shape[0], *grid.counts[1:]), np.int64)
    found = runner.map("Choosing a slice", partial(_slice_areas, instances), grid, len(grid))
    for index, tile_areas in enumerate(found):
        _, row, column = grid.position(index)
        areas[grid[index][0], row, column] = tile_areas
    z = int(areas.sum(axis=(1, 2)).argmax())
    tile = np.unravel_index(areas[z].argmax(), areas[z].shape)
    centre = np.r_[z, (np.array(tile) + 0.5) * grid.tile_shape[1:]]
    return block_around(centre, (1, _WIDEST_WINDOW, _WIDEST_WINDOW), grid.shape)


def _slice_areas(instances: TileStore, tile: Region) -> Array:
    (starts, stops, _), (depth, height, width) = instances.read_runs(tile), shape_of(tile)
    return np.bincount(starts // (height * width), stops - starts, depth)


def _add_numbers(panel: Any, runs: Runs, shape: Shape, steps: Array) -> None:
    """Write the numbers of the largest objects in a slice, each on its run nearest its middle."""
    from matplotlib.patheffects import withStroke

    small, numbers = runs.compacted()
    sizes, lengths = small.sizes(), runs.stops - runs.starts
    middles = np.column_stack([runs.starts % shape[2] + lengths / 2, runs.starts // shape[2] + 0.5])
    style = {"color": "white", "fontsize": 6, "ha": "center", "va": "center", "clip_on": True}
    for index in np.argsort(-sizes[1:], kind="stable")[:_MOST_NUMBERS] + 1:
        own, weights = middles[small.values == index], lengths[small.values == index]
        place = own[np.linalg.norm(own - np.average(own, 0, weights), axis=1).argmin()]
        text = panel.text(*place * steps[:0:-1], str(numbers[index].astype(np.uint64)), **style)
        text.set_path_effects([withStroke(linewidth=1.5, foreground="black")])


def _positive(instances: TileStore, region: Region) -> Array:
    numbers = instances.read(region)
    return np.abs(numbers, out=numbers)


def _painted(display: Display | None, instances: TileStore, region: Region, frame: int) -> Array:
    outer = grow(region, (0, 1, 1), instances.grid.shape)
    numbers = instances.read(outer, frame)
    under = display.read(outer, frame) if display else np.zeros((*numbers.shape, 3), np.uint8)
    return painted(under, numbers, outlined=display is not None)[relative(region, outer)]


def _add_scale_bar(panel: Any, width: float, unit: str) -> None:
    from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

    power = 10 ** math.floor(math.log10(width / 4))
    length = max(n * power for n in (1, 2, 5) if n * power <= width / 4)
    label = f"{length:g} {'µm' if unit == 'um' else 'px'}"
    panel.add_artist(
        AnchoredSizeBar(
            panel.transData, length, label, "lower right", pad=0.4, sep=4, size_vertical=width / 200
        )
    )


def _draw_in_3d(panel: Any, mask: Mask, instances: TileStore, runner: Runner) -> None:
    """Project the surface voxels of a coarse copy, nearest in front, and light them."""
    size = mask.steps * mask.shape
    pitch = max(np.cbrt(size.prod() / _VIEW_CELLS), size.max() / _VIEW_SIDE)
    numbers = np.pad(
        coarse_copy(partial(_positive, instances), mask.shape, pitch / mask.steps, runner), 1
    )
    inside = numbers != 0
    points = np.argwhere(inside & ~ndimage.binary_erosion(inside))
    smooth = ndimage.gaussian_filter(inside.astype(np.float32), max(mask.steps[0] / pitch / 2, 1.5))
    normals = np.column_stack(
        [smooth[*(points - step).T] - smooth[*(points + step).T] for step in np.eye(3, dtype=int)]
    )
    rotation = Rotation.from_euler("xz", (_TURN, _TILT)).as_matrix()
    normals = normals @ rotation.T / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-6)
    colours = colours_of(numbers[*points.T]) * (0.35 + 0.65 * (normals @ _LIGHT).clip(0))[:, None]

    corners = np.array(list(itertools.product(*((0, n - 1) for n in numbers.shape))))
    low, high = (corners @ rotation.T).min(axis=0), (corners @ rotation.T).max(axis=0)
    places, corners = (2 * (some @ rotation.T - low) for some in (points, corners))
    canvas = np.zeros((*(2 * (high - low)[1:] + 4).astype(int), 4), np.uint8)
    order = np.argsort(-places[:, 0])  # far to near, so that nearer voxels cover the others
    dabs = places[order, None, 1:].astype(int) + np.argwhere(np.ones((3, 3)))
    canvas[dabs[..., 0], dabs[..., 1]] = np.c_[colours[order], np.full(len(order), 255)][:, None]
    height, width = np.multiply(canvas.shape[:2], pitch / 2)
    panel.imshow(canvas, extent=(0, width, height, 0), zorder=2)
    for first, second in itertools.combinations(range(8), 2):
        if (first ^ second).bit_count() == 1:
            _, y, x = corners[[first, second]].T * pitch / 2
            panel.plot(x, y, color="0.6", linewidth=0.8, zorder=1)
    _add_scale_bar(panel, width, mask.unit)


def coarse_copy(
    read: Callable[[Region], Array], shape: Shape, factors: Array, runner: Runner
) -> Array:
    """Return cubic cells, each with the highest number in it, so that thin objects stay."""
    grid = sweep_grid(shape)
    coarse = np.zeros(np.ceil(grid.shape / factors).astype(int), np.int64)
    pool = partial(_pooled_tile, read, factors)
    for cells, block in runner.map("Drawing", pool, grid, len(grid)):
        np.maximum(coarse[cells], block, out=coarse[cells])
    return coarse


def _pooled_tile(
    read: Callable[[Region], Array], factors: Array, region: Region
) -> tuple[Region, Array]:
    block, cells = read(region), []
    for axis, (part, factor) in enumerate(zip(region, factors, strict=True)):
        own = np.arange(math.floor(part.start / factor), math.ceil(part.stop / factor))
        starts = np.clip(own * factor - part.start, 0, block.shape[axis] - 1).astype(int)
        block = np.maximum.reduceat(block, starts, axis)
        cells.append(slice(own[0], own[-1] + 1))
    return tuple(cells), block
