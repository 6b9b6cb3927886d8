"""Write OME-Zarr 0.4 or 0.5 with a pyramid. Each shard is written by one worker."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from segtransfer._types import Shape
from segtransfer.io.images.stored import PROVENANCE_KEY
from segtransfer.io.outputs.job import WriteJob
from segtransfer.io.outputs.zarr_level import Level, Shard

_COARSEST_EDGE = 256
_TYPES = {"t": "time", "c": "channel"}


def write(path: Path, job: WriteJob) -> None:
    group = zarr.create_group(path, zarr_format=2 if job.ome_zarr_version == "0.4" else 3)
    levels = [
        Level.create(group, path / str(number), shape, step, job)
        for number, (shape, step) in enumerate(_plan(job.shape, _sizes(job)))
    ]
    frames = range(job.raster.frames)
    total, done, highest = len(frames) * sum(len(level.shards) for level in levels), 0, 1.0
    tasks: list[Any] = list(product(frames, range(len(levels[0].shards))))
    written: list[Shard] = []
    for finer, level in zip([None, *levels], levels, strict=False):
        work: Any = level.write_from_raster
        if finer is not None:  # only above shards that hold something
            tasks, work = level.shards_above(finer, written), partial(level.write_from, finer)
        written = []
        with job.map(work, tasks) as results:
            for count, (shard, top) in enumerate(results, 1):
                if top is not None:
                    written.append(shard)
                    highest = highest if job.kind == "scores" else max(highest, top)
                job.report(done + count, total)
        done += len(frames) * len(level.shards)
    job.report(total, total)
    group.attrs.update(_attributes(job, [level.step for level in levels], highest))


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
