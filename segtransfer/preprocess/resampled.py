"""One frame of an image on a recipe's working grid: normalised pixels, and features by region."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from segtransfer._grid import TileGrid, grow, intersect, relative, shape_of
from segtransfer._types import Array, Region, Shape
from segtransfer.features.filters import gaussian
from segtransfer.features.kind import Rows
from segtransfer.features.resample import axis_taps, halve, resample
from segtransfer.io.images.image import Image
from segtransfer.preprocess.blank import FILL_REACH, FLAT_RADIUS, blank_voxels, fill_blanks
from segtransfer.preprocess.calibration import Look
from segtransfer.preprocess.statistics import grey_values
from segtransfer.recipes.recipe import Recipe

_VOXELS_PER_READ = 2**24


class _Pixels(NamedTuple):
    values: Array
    valid: Array
    has_blanks: bool


class Piece(NamedTuple):
    """The features of a region of cells, its smoothed grey values, and which are not blank."""

    region: Region
    rows: Rows
    guide: Array
    valid: Array
    near_blanks: bool = False

    def per_cell(self, values: Array) -> Array:
        """Arrange (k, columns) values as (k, z, y, x)."""
        if self.rows.columns is None:
            return values.reshape(len(values), *shape_of(self.region))
        return values[:, self.rows.columns]

    def samples(self, cells: Array, count: int) -> Array:
        """Return the (n, count) features of cells given by their flat indices."""
        columns = cells if self.rows.columns is None else self.rows.columns.ravel()[cells]
        return np.pad(self.rows.table[:, columns].T, ((0, 0), (0, count - len(self.rows.table))))


class WorkingImage:
    """Regions here count cells, the units that are classified; ``step`` is their size in voxels.

    What is computed for a cell does not depend on the region that it was asked for in.
    """

    def __init__(
        self, image: Image, frame: int, recipe: Recipe, look: Look, zoom: float = 1.0
    ) -> None:
        self.image, self.frame, self.kind = image, frame, recipe.kind
        self.survey = survey = look.survey(image, frame, recipe)
        self.scale = look.scale_for(image, survey, recipe) * zoom
        self.polarity = look.polarity_for(survey)
        unit = survey.spread
        if recipe.is_ridges:
            # The lines' own contrast; but an image with no lines must not have its noise amplified.
            lines = survey.lines
            unit *= max(4 * math.sqrt(lines.energy), 2.4 * lines.texture_at(1.4 * self.scale))
        self._gain = (1 if self.polarity == "dark" else -1) / unit

        aspect, resolution = look.aspect_for(image, survey), recipe.resolution
        slice_pixels = (resolution.slice_nm or 1) / (resolution.pixel_nm or 1)
        z_step = max(1.0, self.scale * slice_pixels / aspect) if image.is_3d else 1.0
        width = self.scale * self.kind.pool
        self.step = (z_step, width / (image.aspect[1] if image.aspect else 1), width)
        self.depth = z_step * aspect / width if image.is_3d else None
        self.shape: Shape = tuple(
            max(1, math.ceil(length / step - 0.01))
            for length, step in zip(image.spatial_shape, self.step, strict=True)
        )

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for working images that give equal features."""
        look = (self.step, self.depth, self._gain, self.survey.centre, self.survey.channel)
        kind = (type(self.kind), repr(vars(self.kind)), self.survey.field_of_view is None)
        return (self.image.fingerprint(), self.frame, *look, *kind)

    def cells_of(self, voxels: Array) -> Array:
        """Return the cell that holds each of (n, 3) voxels."""
        return np.minimum((voxels + 0.5) / self.step, np.subtract(self.shape, 1)).astype(np.int64)

    def voxels_of(self, cells: Array, axis: int | slice = slice(None)) -> Array:
        """Return the voxel at the centre of each of (n, 3) cells, or of positions on one axis."""
        last = np.subtract(self.image.spatial_shape, 1)[axis]
        return np.minimum((cells + 0.5) * np.array(self.step)[axis], last).astype(np.int64)

    def pieces(self, region: Region, brighter: float = 0.0) -> Iterator[Piece]:
        """Compute the features of a region, a few slices at a time, as if it were ``brighter``."""
        fixed = self.kind.grid
        for part in TileGrid(self.shape, fixed).overlapping(region) if fixed else [region]:
            outer = grow(part, self.kind.halo(self.depth), self.shape)
            block, valid, has_blanks = self._pixels(outer)
            block += brighter
            guide, valid = gaussian(block, (0, 1.0, 1.0)), valid.astype(np.float32)
            if self.kind.pool == 2:
                guide, valid = gaussian(halve(guide), (0, 0.8, 0.8)), halve(valid)
            wanted = intersect(part, region)
            z = wanted[0].start
            for rows in self.kind.extract(block, relative(wanted, outer), self.depth):
                done = (slice(z, z + rows.slices), *wanted[1:])
                within = relative(done, outer)
                yield Piece(done, rows, guide[within].copy(), valid[within] > 0.5, has_blanks)
                z += rows.slices

    def blank(self, voxels: Region) -> Array:
        """Return which of some voxels show nothing."""
        return self._voxels(voxels)[1]

    def _voxels(self, region: Region) -> tuple[Array, Array]:
        """Return the grey values of some voxels, and which are blank."""
        radius = max(FLAT_RADIUS, round(FLAT_RADIUS * self.scale))
        outer = grow(region, (0, 2 * radius, 2 * radius), self.image.spatial_shape)
        values = grey_values(self.image.read(outer, self.frame), self.survey.channel)
        inner = relative(region, outer)
        return values[inner], blank_voxels(values, radius, self.survey.natural)[inner]

    def _pixels(self, cells: Region) -> _Pixels:
        """Return the working pixels of some cells, filled in where blank."""
        pools = (1, self.kind.pool, self.kind.pool)
        shape = tuple(n * pool for n, pool in zip(self.shape, pools, strict=True))
        region = tuple(slice(s.start * p, s.stop * p) for s, p in zip(cells, pools, strict=True))
        pixels = self._read(region)
        if pixels.valid.all():
            return pixels
        outer = grow(region, (0, FILL_REACH, FILL_REACH), shape)
        wider = pixels if outer == region else self._read(outer)
        filled = fill_blanks(wider.values, wider.valid)[relative(region, outer)]
        return pixels._replace(values=np.ascontiguousarray(filled))

    def _read(self, region: Region) -> _Pixels:
        survey, lengths = self.survey, self.image.spatial_shape
        steps = (self.step[0], self.step[1] / self.kind.pool, self.scale)
        y, x = (axis_taps(region[axis], steps[axis], lengths[axis]) for axis in (1, 2))
        block, valid = np.empty(shape_of(region), np.float32), np.ones(shape_of(region), bool)
        slices, has_blanks = (
            max(1, int(_VOXELS_PER_READ / (math.prod(steps) * block[0].size))),
            False,
        )
        # Wide types may sit far from 0, where float32 sums would lose the detail.
        offset = float(np.float32(survey.centre)) if self.image.dtype.itemsize > 2 else 0.0
        limits = [limit - offset for limit in survey.limits]
        for first in range(0, len(block), slices):
            start, here = region[0].start + first, slice(first, first + slices)
            z = axis_taps(slice(start, min(start + slices, region[0].stop)), steps[0], lengths[0])
            values, blank = self._voxels((z.source, y.source, x.source))
            if offset:
                values = np.subtract(values, offset, dtype=np.float32)
            if not blank.any():
                block[here] = resample(values, (z, y, x), limits)
                continue
            # Average what is there, so that one lost slice does not spoil those binned with it.
            has_blanks, share = True, resample((~blank).view(np.uint8), (z, y, x))
            values = np.where(blank, 0, np.clip(values, *np.array(limits, np.float32)))
            block[here] = resample(values, (z, y, x)) / np.maximum(share, np.float32(0.01))
            valid[here] = share > 0.3
        block -= survey.centre - offset
        block *= self._gain
        valid &= np.isfinite(block)
        if survey.field_of_view is not None:
            valid &= survey.field_of_view.inside(region[1], region[2], self.scale)
        return _Pixels(block, valid, has_blanks)
