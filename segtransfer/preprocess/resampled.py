"""One frame of an image on a recipe's working grid: normalised pixels, and features by region."""

import copy
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from segtransfer._grid import (
    TileGrid,
    aligned,
    at_least,
    block_around,
    box_of,
    grow,
    intersect,
    relative,
    shape_of,
    shifted,
    spread_order,
    spread_patches,
    whole,
)
from segtransfer._types import Array, Region, Shape
from segtransfer.features.extractor import BlockOperator, FeatureTable
from segtransfer.filters.gaussian import gaussian
from segtransfer.filters.resample import Taps, axis_taps, pixels_from, resample, shrunk
from segtransfer.io.images.image import Image
from segtransfer.preprocess.blank import FILL_REACH, FLAT_RADIUS, blank_voxels, fill_blanks
from segtransfer.preprocess.calibration import FINEST_SCALE, Calibration
from segtransfer.preprocess.info_bar import in_rows
from segtransfer.preprocess.lettering import LETTERING_REACH
from segtransfer.preprocess.normalisation import normalisation_of
from segtransfer.preprocess.panels import Panels
from segtransfer.preprocess.reading import SlabReader, unpadded
from segtransfer.recipes.recipe import Recipe

_VOXELS_PER_READ = 2**22  # so few stay in the cache from one step to the next
_MOST_JUMP = 3.0  # working pixels between slices; beyond that, small objects break apart
_MANY_BLANKS = 0.1  # of an image; then most tiles have some
_LEAST_SHOWN = 0.3  # of a working pixel's voxels, for it not to be blank
LINE_UNIT = 4  # times the root of the lines' energy is the unit of the grey values
TEXTURE_UNIT = 2.4  # times the texture is its least, or an image with no lines would be noise
TEXTURE_SIGMA = 1.4  # working pixels, at which that texture is taken
_GUIDE_SIGMAS = (1.0, 0.8)  # before and after pooling, so that noise does not stop the clean-up
_MOST_TRIED = 40  # patches, among which those with content are taken


class Pixels(NamedTuple):
    """Normalised (c, z, y, x) working pixels, and which (z, y, x) are not blank."""

    values: Array
    valid: Array
    has_blanks: bool


class FeatureBlock(NamedTuple):
    """The features of a region of the grid, its smoothed grey values, and which are not blank."""

    region: Region
    features: FeatureTable
    guide: Array
    valid: Array
    near_blanks: bool = False

    def per_point(self, values: Array) -> Array:
        """Arrange (k, columns) values as (k, z, y, x)."""
        if self.features.columns is None:
            return values.reshape(len(values), *shape_of(self.region))
        return values[:, self.features.columns]

    def places(self, flat: Array) -> Array:
        """Return the (n, 3) grid points that have these flat indices."""
        corner = [part.start for part in self.region]
        return np.column_stack(np.unravel_index(flat, self.valid.shape)) + corner

    def samples(self, grid_points: Array, count: int) -> Array:
        """Return the (n, count) features of grid points given by their flat indices."""
        columns = (
            grid_points
            if self.features.columns is None
            else self.features.columns.ravel()[grid_points]
        )
        return np.pad(
            self.features.table[:, columns].T, ((0, 0), (0, count - len(self.features.table)))
        )


class ResampledImage:
    """Regions here count grid points, which are what is classified, and lie ``step`` voxels apart.

    What is computed for a grid point does not depend on the region that it was asked for in.
    ``texture`` is relative to the lines' contrast: it is above 1 where they hardly stand out.
    """

    def __init__(
        self, image: Image, frame: int, recipe: Recipe, calibration: Calibration, zoom: float = 1.0
    ) -> None:
        self.image, self.frame, self.pool = image, frame, recipe.resolution.pool
        self.statistics = statistics = calibration.statistics(image, frame, recipe)
        self.scale = calibration.scale_for(image, statistics, recipe) * zoom
        self.polarity = calibration.polarity_for(statistics)
        self.sheaths = calibration.sheaths
        self._made_from = (recipe, calibration, zoom)
        unit, self.texture = statistics.spread, 0.0
        self.normalisation = normalisation_of(recipe)
        if self.normalisation.by_lines:
            texture = TEXTURE_UNIT * statistics.lines.texture_at(TEXTURE_SIGMA * self.scale)
            contrast = LINE_UNIT * math.sqrt(statistics.lines.energy)
            unit *= max(contrast, texture)
            self.texture = texture / contrast if contrast else math.inf
        self._gain = (1 if self.polarity == "dark" else -1) / unit

        aspect = calibration.aspect_for(image, statistics)
        z_step = slice_step(recipe, self.scale, aspect) if image.is_3d else 1.0
        width = self.scale * self.pool
        self.step = (z_step, width / (image.aspect[1] if image.aspect else 1), width)
        self.depth = z_step * aspect / width if image.is_3d else None
        self._level = image
        self._factors: Shape = (1, 1, 1)
        if self.normalisation.finds_content:
            finest = (z_step, self.step[1] / self.pool, self.scale)
            bin = statistics.tissue.bin if statistics.tissue else 0
            self._level, self._factors = image.level_within(finest, bin)
        self.shape: Shape = tuple(
            max(1, math.ceil(length / step - 0.01))
            for length, step in zip(image.spatial_shape, self.step, strict=True)
        )
        self._held: Pixels | None = None
        self._slabs: SlabReader | None = None
        self.channels, self._further = recipe.intensity.channels, list[ResampledImage]()
        others = [number for number in range(image.channels) if number != statistics.channel]
        for number in others[: self.channels - 1] if image.channels > 1 else ():
            further = copy.copy(self)  # on the same grid, in units of its own spread
            further.statistics = replace(calibration, channel=number).statistics(
                image, frame, recipe
            )
            further._gain = self._gain * statistics.spread / further.statistics.spread  # noqa: SLF001
            self._further.append(further)

    def zoomed(self, zoom: float) -> "ResampledImage":
        """Return the same frame on a grid whose steps are so many times as long."""
        recipe, calibration, own = self._made_from
        return ResampledImage(self.image, self.frame, recipe, calibration, own * zoom)

    def reading_on(self) -> "ResampledImage":
        """Return a copy for one thread, which keeps the rest of each chunk for the next region."""
        kept = copy.copy(self)
        kept._slabs = self._reader(self._level, self._level.spatial_shape[0])  # noqa: SLF001
        return kept

    @property
    def is_aligned(self) -> bool:
        return self.statistics.jump <= _MOST_JUMP * self.scale

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for resampled images that have equal pixels."""
        statistics = self.statistics
        grey = (
            self._gain,
            statistics.centre,
            statistics.channel,
            statistics.field_of_view is None,
            statistics.tissue,
            statistics.rows,
            statistics.ink,
            statistics.greys,
        )
        return (
            self.image.identity,
            self.frame,
            self.normalisation,
            self.step,
            self.depth,
            self.pool,
            self.channels,
            *grey,
        )

    def grid_points_of(self, voxels: Array) -> Array:
        """Return the grid point that holds each of (n, 3) voxels."""
        return np.minimum((voxels + 0.5) / self.step, np.subtract(self.shape, 1)).astype(np.int64)

    def grid_region_of(self, voxels: Region) -> Region:
        """Return the grid points that hold some voxels."""
        corners = [[part.start for part in voxels], [part.stop - 1 for part in voxels]]
        first, last = self.grid_points_of(np.array(corners))
        return tuple(map(slice, first.tolist(), (last + 1).tolist()))

    def voxels_of(self, grid_points: Array, axis: int | slice = slice(None)) -> Array:
        """Return the voxel at each of (n, 3) grid points, or at positions on one axis."""
        last = np.subtract(self.image.spatial_shape, 1)[axis]
        return np.minimum((grid_points + 0.5) * np.array(self.step)[axis], last).astype(np.int64)

    def taps_to(self, voxels: Region) -> list[Taps]:
        """Return how some voxels are interpolated from the grid, along each axis."""
        along = zip(voxels, self.step, self.shape, strict=True)
        return [axis_taps(part, 1 / step, length) for part, step, length in along]

    def spread_patches(self, size: int, wanted: int, seed: int) -> Iterator[Region]:
        """Yield patches as ``placement.spread_patches`` does, but on the content if it is rare."""
        places, random = self.statistics.places, np.random.default_rng(seed)
        if not places:
            yield from spread_patches(self.shape, size, wanted, seed)
        for number in itertools.cycle(spread_order(len(places))):
            voxel = np.array([random.integers(part.start, part.stop) for part in places[number]])
            yield block_around(self.grid_points_of(voxel), (1, size, size), self.shape)

    def patches_with_content(self, size: int, count: int) -> list[Pixels]:
        """Return up to ``count`` spread patches that are not all blank."""
        regions = itertools.islice(self.spread_patches(size, count, 0), _MOST_TRIED)
        shown = (one for one in map(self.pixels, regions) if one.valid.any())
        return list(itertools.islice(shown, count))

    def for_patches(self, operator: BlockOperator, size: int, count: int) -> "ResampledImage":
        """Return a copy that holds all its pixels, if the patches and their halos are more."""
        sides = np.add((1, size, size), np.multiply(operator.halo(self.depth), 2))
        if math.prod(self.shape) > count * int(np.minimum(sides, self.shape).prod()):
            return self
        held = copy.copy(self)
        held._held = self.pixels(whole(self.shape))  # noqa: SLF001
        return held

    def nearest_tile(self, patch: Region, operator: BlockOperator) -> Region:
        """Move a patch onto one fixed tile of that size, as it would otherwise pay for four."""
        if operator.grid is None or operator.grid[0] > 1:
            return patch
        # No patch has its middle in a narrow last tile, whose tissue would never be seen.
        point = [
            n - 1 if s.stop == n and 4 * (n % side) >= side else (s.start + s.stop) // 2
            for s, n, side in zip(patch, self.shape, operator.grid, strict=True)
        ]
        return next(TileGrid(self.shape, operator.grid).overlapping(box_of(np.array(point))))

    def feature_blocks(
        self, operator: BlockOperator, region: Region, brighter: float = 0.0
    ) -> Iterator[FeatureBlock]:
        """Compute the features of a region, a few slices at a time, as if it were ``brighter``."""
        fixed, (fine, coarse) = operator.grid, _GUIDE_SIGMAS
        for part in TileGrid(self.shape, fixed).overlapping(region) if fixed else [region]:
            # An encoder's tiles, of one slice each, look alike only if they are of one size.
            seen = at_least(part, fixed) if fixed and fixed[0] == 1 else part
            outer = grow(seen, operator.halo(self.depth), self.shape)
            outer = aligned(outer, (1, operator.alignment, operator.alignment), self.shape)
            block, valid, has_blanks = self.pixels(outer)
            block += brighter
            guide, valid = gaussian(block[0], (0, fine, fine)), valid.astype(np.float32)
            if self.pool > 1:
                guide = gaussian(shrunk(guide, self.pool), (0, coarse, coarse))
                valid = shrunk(valid, self.pool)
            z = part[0].start
            for rows in operator.extract(block, relative(part, outer), self.depth):
                done = (slice(z, z + rows.slices), *part[1:])
                z += rows.slices
                if all(shape_of(wanted := intersect(done, region))):
                    within = relative(wanted, outer)
                    rows = rows if wanted == done else _cropped(rows, done, wanted)
                    yield FeatureBlock(
                        wanted, rows, guide[within].copy(), valid[within] > 0.5, has_blanks
                    )

    def blank(self, voxels: Region) -> Array:
        """Return which of some voxels show nothing."""
        return np.stack(list(self.blank_slices(voxels)))

    def blank_slices(self, voxels: Region) -> Iterator[Array]:
        """As ``blank``, a slice at a time."""
        reader = self._reader(self.image, voxels[0].stop)
        for z in range(voxels[0].start, voxels[0].stop):
            yield self._voxels(self.image, 1, (slice(z, z + 1), *voxels[1:]), reader)[1][0]

    def content(self, voxels: Region) -> Region | None:
        """Return a part of some voxels outside which all are blank, or None if all are."""
        return self._content(self.image, 1, voxels)

    def prefetch(self, grid_points: Region, halo: Shape) -> None:
        """Start to fetch what some grid points need, if the image is remote."""
        along = zip(grow(grid_points, halo, self.shape), self.step, self._factors, strict=True)
        region = (
            slice(int(s.start * step / f), math.ceil(s.stop * step / f)) for s, step, f in along
        )
        self._level.prefetch(tuple(region), self.frame)

    def _content(self, level: Image, factor: int, voxels: Region) -> Region | None:
        channel, padding = self.statistics.channel, self.statistics.padding
        if padding is None:
            return voxels
        return unpadded(level, self.frame, channel, padding, voxels, self._flat_radius(factor) + 1)

    def _flat_radius(self, factor: int) -> int:
        return max(FLAT_RADIUS, round(FLAT_RADIUS * self.scale / factor))

    def _reader(self, level: Image, end: int) -> SlabReader:
        return SlabReader(level, self.frame, self.statistics.channel, end)

    def _voxels(
        self, level: Image, factor: int, region: Region, reader: SlabReader, cleaned: bool = False
    ) -> tuple[Array, Array]:
        """Return the grey values of some voxels of a pyramid's level, and which are blank."""
        radius = self._flat_radius(factor)
        statistics, shape, tissue = self.statistics, level.spatial_shape, self.statistics.tissue
        tissue = tissue and replace(tissue, bin=tissue.bin // factor)
        ink = statistics.ink if cleaned else None
        reach = 2 * radius + (LETTERING_REACH if ink else 0)
        outer = near = grow(region, (0, reach, reach), shape)
        if tissue is not None:
            reach = max(tissue.reach, reach)
            outer = aligned(
                grow(region, (0, reach, reach), shape), (1, tissue.bin, tissue.bin), shape
            )
        around = reader.read(outer)
        values = around[relative(near, outer)]
        blank = blank_voxels(values, radius, statistics.natural)
        rows = statistics.rows and (-(-statistics.rows[0] // factor), statistics.rows[1] // factor)
        if rows is not None:
            blank[:, ~in_rows(rows, near[1])] = True
        if ink is not None:
            values = ink.painted_out(values, blank)
        values, blank = values[relative(region, near)], blank[relative(region, near)]
        if tissue is None:
            return values, blank
        panels = Panels(level, factor, self.frame, statistics, tissue, rows)
        if (plain := tissue.plain(around)) is not None:
            plain = plain[relative(region, outer)]
            blank |= (
                panels.beside_tissue(plain, region) if self.normalisation.spares_tissue else plain
            )
        if cleaned and statistics.greys is not None:
            values = panels.levelled(values, region, statistics.greys)
        return values, blank

    def pixels(self, grid_points: Region) -> Pixels:
        """Return the working pixels of some grid points. Channels that the image lacks are 0."""
        if self._held is not None:
            y, x = (slice(s.start * self.pool, s.stop * self.pool) for s in grid_points[1:])
            (values, valid, has_blanks), part = self._held, (grid_points[0], y, x)
            return Pixels(values[:, *part].copy(), valid[part], has_blanks)
        grey = self.channel_pixels(grid_points)
        if self.channels == 1:
            return grey._replace(values=grey.values[None])
        values = np.zeros((self.channels, *grey.values.shape), np.float32)
        values[0] = grey.values
        for plane, further in zip(values[1:], self._further, strict=False):
            plane[...] = further.channel_pixels(grid_points).values
        return grey._replace(values=values)

    def channel_pixels(self, grid_points: Region) -> Pixels:
        """As ``pixels``, of the first channel alone: (z, y, x), and filled in where blank."""
        pools = (1, self.pool, self.pool)
        shape = tuple(n * pool for n, pool in zip(self.shape, pools, strict=True))
        region = tuple(
            slice(s.start * p, s.stop * p) for s, p in zip(grid_points, pools, strict=True)
        )
        outer = grow(region, (0, FILL_REACH, FILL_REACH), shape)
        expects_blanks = self.statistics.left_out > _MANY_BLANKS or outer == region
        if not expects_blanks and (pixels := self._read(region)).valid.all():
            return pixels
        (values, valid, has_blanks), inner = self._read(outer), relative(region, outer)
        if not valid[inner].all():
            values = fill_blanks(values, valid)
        return Pixels(np.ascontiguousarray(values[inner]), valid[inner], has_blanks)

    @property
    def _pixel_steps(self) -> list[float]:
        """How many voxels of the level that is read make a working pixel."""
        steps = (self.step[0], self.step[1] / self.pool, self.scale)
        return list(np.divide(steps, self._factors).tolist())

    def _taps(self, axis: int, pixels: slice) -> Taps:
        sharp = axis > 0 and self.normalisation.enlarges_overviews and self.scale < FINEST_SCALE
        return axis_taps(pixels, self._pixel_steps[axis], self._level.spatial_shape[axis], sharp)

    def _read(self, region: Region) -> Pixels:
        """Resample only the pixels that take something from beyond the padding."""
        taps = [self._taps(axis, part) for axis, part in enumerate(region)]
        sources = tuple(along.source for along in taps)
        content = self._content(self._level, self._factors[2], sources)
        if content == sources:
            return self._resampled(region)
        values, valid = np.zeros(shape_of(region), np.float32), np.zeros(shape_of(region), bool)
        if content is not None:
            inner = tuple(map(pixels_from, taps, content))
            if all(shape_of(inner)):
                values[inner], valid[inner], _ = self._resampled(shifted(inner, region))
        return Pixels(values, valid, True)

    def _resampled(self, region: Region) -> Pixels:
        statistics, steps = self.statistics, self._pixel_steps
        y, x = (self._taps(axis, region[axis]) for axis in (1, 2))
        block, valid = np.empty(shape_of(region), np.float32), np.ones(shape_of(region), bool)
        slices, has_blanks = (
            max(1, int(_VOXELS_PER_READ / (math.prod(steps) * block[0].size))),
            False,
        )
        # Wide types may sit far from 0, where float32 sums would lose the detail.
        offset = float(np.float32(statistics.centre)) if self.image.dtype.itemsize > 2 else 0.0
        limits = [limit - offset for limit in statistics.limits]
        reader = self._slabs or self._reader(self._level, self._taps(0, region[0]).source.stop)
        for first in range(0, len(block), slices):
            start, here = region[0].start + first, slice(first, first + slices)
            z = self._taps(0, slice(start, min(start + slices, region[0].stop)))
            values, blank = self._voxels(
                self._level, self._factors[2], (z.source, y.source, x.source), reader, cleaned=True
            )
            if offset:
                values = np.subtract(values, offset, dtype=np.float32)
            if not blank.any():
                block[here] = resample(values, (z, y, x), limits)
                continue
            # Average what is there, so that one lost slice does not spoil those binned with it.
            # Far from blanks the share is exactly 1, so a pixel is the same in any region.
            has_blanks, share = True, 1 - resample(blank.view(np.uint8), (z, y, x))
            values = np.where(blank, 0, np.clip(values, *np.array(limits, np.float32)))
            block[here] = resample(values, (z, y, x)) / np.maximum(share, np.float32(0.01))
            valid[here] = share > _LEAST_SHOWN
        block -= statistics.centre - offset
        block *= self._gain
        valid &= np.isfinite(block)
        if statistics.field_of_view is not None:
            valid &= statistics.field_of_view.inside(region[1], region[2], self.scale)
        return Pixels(block, valid, has_blanks)


def slice_step(recipe: Recipe, scale: float, aspect: float) -> float:
    """Return how many slices of a stack, ``aspect`` pixels apart, make a working slice."""
    slice_pixels = (recipe.resolution.slice_nm or 1) / (recipe.resolution.pixel_nm or 1)
    return max(1.0, scale * slice_pixels / aspect)


def _cropped(features: FeatureTable, region: Region, wanted: Region) -> FeatureTable:
    (_, table, columns), inner, slices = features, relative(wanted, region), shape_of(wanted)[0]
    if columns is not None:
        return FeatureTable(slices, table, columns[inner])
    table = table.reshape(len(table), *shape_of(region))[:, *inner]
    return FeatureTable(slices, np.ascontiguousarray(table).reshape(len(table), -1))
