"""Stream to an ImageJ TIFF, which plain Fiji opens calibrated, or to OME-TIFF."""

import json
from collections.abc import Generator
from contextlib import closing
from functools import lru_cache, partial
from math import prod
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile

from segtransfer._types import Array
from segtransfer.io.images.stored import PROVENANCE_KEY
from segtransfer.io.outputs.raster import WriteJob
from segtransfer.io.outputs.strips import slabs, strips

CLASSIC_TIFF_BYTES = 2**32 - 2**27  # leaves room for the tags, and for data that deflate enlarges
_STRIP_BYTES = 2**18


def write(path: Path, job: WriteJob) -> None:
    rgb = job.kind == "rgb"
    depth, height, width = job.shape
    samples, planes = (3, 1) if rgb else (1, job.channels)
    shape = (job.raster.frames, depth, planes, height, width, *((3,) if rgb else ()))
    axes = "TZCYXS"[: len(shape)]
    rows = min(height, max(1, _STRIP_BYTES // (width * samples * job.dtype.itemsize)))
    name = job.name.lower()
    big = prod(shape) * job.dtype.itemsize > CLASSIC_TIFF_BYTES or name.endswith(".btf")
    ome = big or ".ome." in name
    record = json.dumps({PROVENANCE_KEY: job.record})
    sizes, unit = _voxel_size(job)
    highest = 1

    def encoded() -> Generator[bytes, None, None]:
        nonlocal highest
        places, is_labels = slabs(job), job.kind in ("mask", "instances")
        done, per_slice = 0, planes * -(-height // rows)
        # Only labels shrink enough to be sent back by workers.
        with job.map(partial(_label_strips, rows, path.parent), places) as compressed:
            for frame, slab in places:
                own = map(partial(_encoded, job), strips(job, frame, slab, rows, path.parent))
                for top, strip in next(compressed) if is_labels else own:
                    highest, done = max(highest, top), done + 1
                    if done % per_slice == 0:
                        job.report(done // per_slice, job.raster.frames * depth)
                    yield strip

    options: dict[str, Any] = {}
    if sizes and not ome:
        options = {"resolution": (1 / sizes["x"], 1 / sizes["y"]), "resolutionunit": "NONE"}
    if not ome:
        options["extratags"] = tifffile.imagej_metadata_tag({"Info": record}, "<")
    with (
        tifffile.TiffWriter(path, bigtiff=big, byteorder="<", ome=False) as tiff,
        closing(encoded()) as data,
    ):
        tiff.write(
            data,
            shape=(prod(shape[:3]), *shape[3:]),
            dtype=job.dtype,
            photometric="rgb" if rgb else "minisblack",
            compression=None if job.kind == "scores" else "zlib",
            rowsperstrip=rows,
            software="segtransfer",
            description="unfinished",
            metadata=None,
            **options,
        )
        # The display range is known only now.
        if ome:
            description = _ome_xml(job, shape, axes, record)
        else:
            calibration: dict[str, Any] = {"unit": unit} if sizes else {}
            if "z" in sizes:
                calibration["spacing"] = sizes["z"]
            calibration |= {
                f"{a}origin": -at for a, at in zip("zyx", job.origin, strict=True) if at
            }
            if seconds := job.raster.geometry.frame_seconds:
                calibration["finterval"] = seconds
            if not rgb:
                calibration |= {"min": 0.0, "max": float(highest)}
            description = tifffile.imagej_description(shape, axes, rgb=rgb, **calibration)
        tiff.overwrite_description(description)


def _label_strips(
    rows: int, folder: Path, job: WriteJob, place: tuple[int, slice]
) -> list[tuple[int, bytes]]:
    (frame, slab), (_, height, width) = place, job.shape
    if not job.is_empty((slab, slice(0, height), slice(0, width)), frame):
        return [_encoded(job, strip) for strip in strips(job, frame, slab, rows, folder)]
    sizes = (min(rows, height - y) * width * job.dtype.itemsize for y in range(0, height, rows))
    return [(0, _deflated_zeros(size)) for size in sizes] * (slab.stop - slab.start) * job.channels


def _encoded(job: WriteJob, strip: Array) -> tuple[int, bytes]:
    """Return a strip's highest value, and its bytes in the file."""
    if job.kind == "scores":  # noisy floats shrink little, and slowly
        return 0, strip.tobytes()
    top = strip.max()
    is_zero = not (top or strip.min())
    return int(top), _deflated_zeros(strip.nbytes) if is_zero else _deflate(strip.tobytes())


def _deflate(data: bytes) -> bytes:
    return bytes(imagecodecs.zlibng_encode(data, level=2))


@lru_cache(maxsize=4)
def _deflated_zeros(count: int) -> bytes:
    return _deflate(bytes(count))


def _tiff_sizes(job: WriteJob) -> dict[str, float]:
    """Return the stated sizes under TIFF's names for pages, rows and columns."""
    return {axis: size for axis, size in zip("zyx", job.sizes, strict=True) if size}


def _voxel_size(job: WriteJob) -> tuple[dict[str, float], str]:
    """Return the sizes that the source states, in the unit that reads best in Fiji."""
    sizes = _tiff_sizes(job)
    if not job.raster.geometry.physical:
        return sizes, "pixel"
    if sizes["x"] < 100:
        return sizes, "nm"
    return {axis: size / 1000 for axis, size in sizes.items()}, "micron"


def _position(first: list[float], depth: float) -> dict[str, Any]:
    places = dict(zip("ZYX", (first[0] + depth, *first[1:]), strict=True))
    return {f"Position{a}": at for a, at in places.items()} | {
        f"Position{a}Unit": "nm" for a in "ZYX"
    }


def _ome_xml(job: WriteJob, shape: tuple[int, ...], axes: str, record: str) -> str:
    spacing = job.raster.geometry
    sizes: dict[str, Any] = {}
    for axis, size in _tiff_sizes(job).items():
        sizes[f"PhysicalSize{axis.upper()}"] = size
        sizes[f"PhysicalSize{axis.upper()}Unit"] = "nm" if spacing.physical else "pixel"
    if spacing.frame_seconds:
        sizes["TimeIncrement"] = spacing.frame_seconds
    if spacing.physical and any(job.origin):
        places = [at * (size or 0) for at, size in zip(job.origin, job.sizes, strict=True)]
        sizes["Plane"] = [
            _position(places, z * (job.sizes[0] or 0)) for _, z, _ in np.ndindex(shape[:3])
        ]
    stored = (prod(shape[:3]), 1, 1, shape[3], shape[4], prod(shape[5:]))
    xml = tifffile.OmeXml(Creator="segtransfer")
    xml.addimage(np.dtype(job.dtype), shape, stored, axes=axes, Description=record, **sizes)
    return xml.tostring(declaration=True)
