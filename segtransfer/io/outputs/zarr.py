"""Write OME-Zarr 0.4 or 0.5 with a pyramid. Each shard is written by one worker."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise, product
from math import ceil
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import zarr
from zarr.codecs import ZstdCodec

from segtransfer._grid import TileGrid, relative, shape_of
from segtransfer._types import Array, Region, Shape
from segtransfer.io.images.formats.store_arrays import ZarrArray
from segtransfer.io.images.stored import PROVENANCE_KEY
from segtransfer.io.outputs.raster import WriteJob

Shard: TypeAlias = tuple[int, int]
"""A frame, and a number in the level's grid of shards."""
Source: TypeAlias = Callable[[WriteJob, Shard], Array | None]

_CHUNK_AND_SHARD: dict[int, tuple[Shape, Shape]] = {
    3: ((32, 256, 256), (64, 512, 512)),
    2: ((1, 1024, 1024), (1, 4096, 4096)),
}
_COARSEST_EDGE = 256
_TYPES = {"t": "time", "c": "channel"}
_MOST_BYTES_PER_VOXEL = 4  # with more, a shard is one chunk, so that it fits in memory


@dataclass(frozen=True)
class Level:
    """One array of the pyramid, filled shard by shard. In 0.4, a shard is many files.

    ``step`` is its voxel's size in those of the finer level.
    """

    path: Path
    shards: TileGrid
    step: Shape

    @classmethod
    def create(cls, group: Any, path: Path, shape: Shape, step: Shape, job: WriteJob) -> Self:
        chunk, shard = _CHUNK_AND_SHARD[3 if job.shape[0] > 1 else 2]
        if job.channels * job.dtype.itemsize > _MOST_BYTES_PER_VOXEL:
            shard = chunk
        chunk = tuple(map(min, chunk, shape))
        shard = tuple(min(s, -(-n // c) * c) for s, n, c in zip(shard, shape, chunk, strict=True))

        def by_axis(lengths: Shape, others: dict[str, int]) -> Shape:
            known = others | dict(zip(job.order, lengths, strict=True))
            return tuple(known.get(axis, 1) for axis in job.lengths)

        options: dict[str, Any] = {
            "dimension_names": list(job.lengths),
            "compressors": ZstdCodec(level=1),
        }
        if job.ome_zarr_version == "0.4":
            options = {
                "chunk_key_encoding": {"name": "v2", "separator": "/"},
                "compressors": {"id": "blosc", "cname": "zstd", "clevel": 1},
            }
        elif shard != chunk:
            options["shards"] = by_axis(shard, {})
        group.create_array(
            path.name,
            shape=by_axis(shape, job.lengths),
            chunks=by_axis(chunk, {}),
            dtype=job.dtype,
            fill_value=0,
            **options,
        )
        return cls(path, TileGrid(shape, shard), step)

    def fill(self, job: WriteJob, shard: Shard) -> Array | None:
        """Write a shard from the raster, and return its values unless they are known to be 0."""
        frame, region = shard[0], self.shards[shard[1]]
        if job.is_empty(region, frame):
            return None
        self.write(job, shard, values := job.read(region, frame))
        return values

    def read(self, job: WriteJob, shard: Shard) -> Array:
        region = self.shards[shard[1]]
        return self._array.decode(_key(job, shard[0], region)).reshape(-1, *shape_of(region))

    def shards_above(self, finer: Self, shards: Iterable[Shard]) -> list[tuple[Shard, list[int]]]:
        """Return our shards that cover some of the finer level's, each with those that it does."""
        groups = defaultdict(list)
        for frame, number in shards:
            position = [span[0] for span in self.shards.spans(self._over(finer.shards[number]))]
            groups[frame, int(np.ravel_multi_index(position, self.shards.counts))].append(number)
        return list(groups.items())

    def write_above(
        self, finer: Self, values_of: Source, job: WriteJob, task: tuple[Shard, list[int]]
    ) -> tuple[Shard, float | None]:
        """Write a shard from the finer level's shards under it, which ``values_of`` gives.

        Return it with the highest value under it, or with None if it is empty and was left out.
        """
        (frame, number), below = task
        region, tops = self.shards[number], []
        values = np.zeros((job.channels, *shape_of(region)), job.dtype)
        for part in below:
            if (fine := values_of(job, (frame, part))) is not None:
                place = relative(self._over(finer.shards[part]), region)
                values[:, *place] = _reduced(fine, self.step, job.kind)
                tops.append(float(fine.max()))
        if tops and self.path != finer.path:
            self.write(job, task[0], values)
        return task[0], max(tops, default=None)

    def write(self, job: WriteJob, shard: Shard, values: Array) -> None:
        key = _key(job, shard[0], self.shards[shard[1]])
        self._array.write(key, values.reshape(shape_of(key)))

    @cached_property
    def _array(self) -> ZarrArray:
        return ZarrArray(self.path, "r+")

    def _over(self, fine: Region) -> Region:
        along = zip(fine, self.step, strict=True)
        return tuple(slice(part.start // by, -(-part.stop // by)) for part, by in along)


def _key(job: WriteJob, frame: int, region: Region) -> Region:
    """Address (c, z, y, x) values in an array with the file's own axes."""
    every = (slice(frame, frame + 1), slice(0, job.channels), *region)
    parts = dict(zip("tc" + job.order, every, strict=True))
    return tuple(parts[axis] for axis in job.lengths)


def _reduced(values: Array, step: Shape, kind: str) -> Array:
    """Take means of intensities, but picks of labels."""
    if kind not in ("scores", "rgb"):
        return values[:, :: step[0], :: step[1], :: step[2]]
    means = values.astype(np.float32, copy=False)
    for axis in (axis for axis, by in enumerate(step, 1) if by == 2):
        lines = np.moveaxis(means, axis, 0)
        halved, pairs = lines[::2].copy(order="K"), len(lines) // 2
        halved[:pairs] = (halved[:pairs] + lines[1::2]) / 2
        means = np.moveaxis(halved, 0, axis)
    return means if values.dtype.kind == "f" else np.rint(means)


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
