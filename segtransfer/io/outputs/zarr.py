"""Write OME-Zarr 0.4 or 0.5 with a pyramid. Each shard is written by one worker."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise, product
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from segtransfer._types import Shape
from segtransfer.io.images.stored import PROVENANCE_KEY
from segtransfer.io.outputs.raster import WriteJob
from segtransfer.io.outputs.zarr_level import Level

_COARSEST_EDGE = 256
_TYPES = {"t": "time", "c": "channel"}


def write(path: Path, job: WriteJob) -> None:
    group = zarr.create_group(path, zarr_format=2 if job.ome_zarr_version == "0.4" else 3)
    levels = [
        Level.create(group, path / str(number), shape, step, job)
        for number, (shape, step) in enumerate(_plan(job.shape, _sizes(job)))
    ]
    highest = _fill(levels, job)
    highest = 1.0 if job.kind == "scores" else max(highest, 1.0)
    group.attrs.update(_attributes(job, [level.step for level in levels], highest))


def _fill(levels: list[Level], job: WriteJob) -> float:
    """Return the highest value. The two finest levels are written together, to read none back."""
    shards = list(product(range(job.raster.frames), range(len(levels[0].shards))))
    done, total = 0, job.raster.frames * sum(len(level.shards) for level in levels[:-1] or levels)
    highest = 0.0
    # A single level stands in for its own finer one.
    for finer, level in pairwise(levels) if levels[1:] else [(levels[0], levels[0])]:
        tasks, shards = level.shards_above(finer, shards), []
        work = partial(level.write_above, finer, finer.fill if finer is levels[0] else finer.read)
        with job.map(work, tasks) as results:
            for (_, below), (shard, top) in zip(tasks, results, strict=True):
                if top is not None:
                    shards.append(shard)
                    highest = max(highest, top)
                done += len(below)
                job.report(done, total)
    if done < total:
        job.report(total, total)
    return highest


def _sizes(job: WriteJob) -> tuple[float, ...]:
    return tuple(job.sizes.get(axis, job.sizes.get("x", 1.0)) for axis in "zyx")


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
    stated = {job.order["zyx".index(axis)] for axis in job.sizes}
    axes = [
        {"name": axis, "type": _TYPES.get(axis, "space")}
        | ({"unit": "nanometer"} if spacing.physical and axis in stated else {})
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
        if mean or any(job.origin.values()):  # a mean lies between the voxels that it averages
            shift = {
                axis: at * sizes[axis] + mean * (scale[axis] - sizes[axis]) / 2
                for axis, at in zip(job.order, job.origin.values(), strict=True)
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
    ome = {"multiscales": [multiscale | version], "omero": omero, **labels}
    return (ome if version else {"ome": {"version": "0.5", **ome}}) | {PROVENANCE_KEY: job.record}
