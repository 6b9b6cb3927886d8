"""Write OME-Zarr 0.4 or 0.5 with a pyramid."""

from collections.abc import Iterator
from itertools import product
from math import ceil, lcm, prod
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from segtransfer._grid import TileGrid
from segtransfer._types import Array, Region, Shape
from segtransfer.io import limits
from segtransfer.io.images.regions import block_shape
from segtransfer.io.images.stored import PROVENANCE_KEY
from segtransfer.io.outputs.job import WriteJob

_COARSEST_EDGE = 256
_TYPES = {"t": "time", "c": "channel"}


def write(path: Path, job: WriteJob) -> None:
    frames = job.raster.frames
    group = zarr.create_group(path, zarr_format=2 if job.ome_zarr_version == "0.4" else 3)
    plan = list(_plan(job.shape, _sizes(job)))
    total, done = frames * sum(prod(shape) for shape, _ in plan), 0
    budget = max(1, limits.WRITE_BUFFER_BYTES // (job.channels * job.dtype.itemsize))
    finer, highest = None, 1.0
    for number, (shape, step) in enumerate(plan):
        level = _Level(group, str(number), shape, job)
        if finer is None:
            block = block_shape(shape, _common_chunks(level.chunks, job, budget), budget)
        else:
            block = block_shape(shape, level.chunks, budget // prod(step))
        for frame, region in product(range(frames), TileGrid(shape, block)):
            if finer is None:
                values = job.read(region, frame)
                highest = highest if job.kind == "scores" else max(highest, float(values.max()))
            else:
                values = finer.reduced(frame, region, step, job.kind in ("scores", "rgb"))
            level.write(frame, region, values)
            done += values[0].size
            job.report(done, total)
        finer = level
    group.attrs.update(_attributes(job, [step for _, step in plan], highest))


def _sizes(job: WriteJob) -> tuple[float, ...]:
    return tuple(size or job.sizes[-1] or 1.0 for size in job.sizes)


def _plan(shape: Shape, aspect: tuple[float, ...]) -> Iterator[tuple[Shape, Shape]]:
    """Yield each level's shape and its step from the last; thick slices are halved later."""
    yield shape, (1, 1, 1)
    while max(shape) > _COARSEST_EDGE:
        finest = min(size for size, length in zip(aspect, shape, strict=True) if length > 1)
        step = tuple(
            2 if length > 1 and size < 1.5 * finest else 1
            for size, length in zip(aspect, shape, strict=True)
        )
        shape = tuple(ceil(length / by) for length, by in zip(shape, step, strict=True))
        aspect = tuple(size * by for size, by in zip(aspect, step, strict=True))
        yield shape, step


def _common_chunks(ours: Shape, job: WriteJob, budget: int) -> Shape:
    """Return a unit of whole chunks of both sides if one is small enough, else of ours."""
    both = zip(ours, job.chunks or ours, job.shape, strict=True)
    common = tuple(min(lcm(a, b), length) for a, b, length in both)
    return common if prod(common) <= 2 * budget else ours


class _Level:
    """One array of the pyramid, addressed as (c, z, y, x) whichever axes it has."""

    def __init__(self, group: Any, name: str, shape: Shape, job: WriteJob) -> None:
        self.axes, self.all_axes, self.shape = list(job.lengths), "tc" + job.order, shape
        edges = (32, 256, 256) if shape[0] > 1 else (1, 1024, 1024)
        self.chunks = tuple(map(min, edges, shape))
        lengths = job.lengths | dict(zip(job.order, shape, strict=True))
        chunks = dict(zip(self.all_axes, (1, 1, *self.chunks), strict=True))
        options: dict[str, Any] = {"dimension_names": self.axes}
        if job.ome_zarr_version == "0.4":
            options = {
                "chunk_key_encoding": {"name": "v2", "separator": "/"},
                "compressors": {"id": "blosc", "cname": "zstd", "clevel": 1},
            }
        self.array = group.create_array(
            name,
            shape=[lengths[axis] for axis in self.axes],
            chunks=tuple(chunks[axis] for axis in self.axes),
            dtype=job.dtype,
            fill_value=0,
            # zarr's own test for an empty chunk takes longer than compressing it.
            config={"write_empty_chunks": True},
            **options,
        )

    def _key(self, frame: int, region: Region) -> Region:
        parts = dict(
            zip(self.all_axes, (slice(frame, frame + 1), slice(None), *region), strict=True)
        )
        return tuple(parts[axis] for axis in self.axes)

    def write(self, frame: int, region: Region, values: Array) -> None:
        if values.any():
            lengths = dict(zip(self.all_axes, (1, *values.shape), strict=True))
            self.array[self._key(frame, region)] = values.reshape([lengths[a] for a in self.axes])

    def reduced(self, frame: int, region: Region, step: Shape, mean: bool) -> Array:
        """Return a region of the next level: means of intensities, but picks of labels."""
        along = list(zip(region, step, self.shape, strict=True))
        source = tuple(slice(p.start * by, min(p.stop * by, n)) for p, by, n in along)
        values = self.array[self._key(frame, source)]
        values = values.reshape(-1, *(part.stop - part.start for part in source))
        if not mean:
            return values[:, :: step[0], :: step[1], :: step[2]]
        means = values.astype(np.float32, copy=False)
        for axis in (axis for axis, by in enumerate(step, 1) if by == 2):
            lines = np.moveaxis(means, axis, 0)
            halved, pairs = lines[::2].copy(order="K"), len(lines) // 2
            halved[:pairs] = (halved[:pairs] + lines[1::2]) / 2
            means = np.moveaxis(halved, 0, axis)
        return (means if values.dtype.kind == "f" else np.rint(means)).astype(values.dtype)


def _attributes(job: WriteJob, steps: list[Shape], highest: float) -> dict[str, Any]:
    spacing, letters = job.raster.geometry, list(job.lengths)
    stated = dict(zip(job.order, job.sizes, strict=True))
    axes = [
        {"name": axis, "type": _TYPES.get(axis, "space")}
        | ({"unit": "nanometer"} if spacing.physical and stated.get(axis) else {})
        | ({"unit": "second"} if axis == "t" and spacing.frame_seconds else {})
        for axis in letters
    ]
    mean = job.kind in ("scores", "rgb")
    sizes = dict(zip(job.order, _sizes(job), strict=True))
    datasets = []
    for number, factors in enumerate(np.cumprod(steps, axis=0).tolist()):
        scale = {axis: sizes[axis] * by for axis, by in zip(job.order, factors, strict=True)}
        every = {"t": spacing.frame_seconds or 1.0, "c": 1.0} | scale
        transforms = [{"type": "scale", "scale": [every[axis] for axis in letters]}]
        if mean or any(job.origin):  # a mean lies between the voxels that it is of
            shift = {
                axis: at * sizes[axis] + mean * (scale[axis] - sizes[axis]) / 2
                for axis, at in zip(job.order, job.origin, strict=True)
            }
            translation = [shift.get(axis, 0.0) for axis in letters]
            transforms.append({"type": "translation", "translation": translation})
        datasets.append({"path": str(number), "coordinateTransformations": transforms})
    multiscale = {
        "name": job.name,
        "axes": axes,
        "datasets": datasets,
        "type": "mean" if mean else "nearest",
    }
    top = 255.0 if job.kind == "rgb" else highest
    window = {"min": 0.0, "max": top, "start": 0.0, "end": top}
    tints = ["FF0000", "00FF00", "0000FF"] if job.kind == "rgb" else ["FFFFFF"] * job.channels
    omero = {"channels": [{"color": tint, "window": window, "active": True} for tint in tints]}
    version = {"version": "0.4"} if job.ome_zarr_version == "0.4" else {}
    labels = {"image-label": version} if job.kind in ("mask", "instances") else {}
    if version:
        ome = {"multiscales": [multiscale | version], "omero": omero, **labels}
        return {**ome, PROVENANCE_KEY: job.record}
    return {
        "ome": {"version": "0.5", "multiscales": [multiscale], "omero": omero, **labels},
        PROVENANCE_KEY: job.record,
    }
