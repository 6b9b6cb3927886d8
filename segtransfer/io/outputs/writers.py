"""Write an image in the format that its extension names."""

import json
import os
from collections.abc import Iterable, Mapping
from importlib import import_module
from math import prod
from pathlib import Path
from typing import Any

from segtransfer import __version__
from segtransfer._errors import InputError
from segtransfer._types import Progress, Shape, no_progress
from segtransfer.io.atomic import atomic_path
from segtransfer.io.faults import check_decodable
from segtransfer.io.images.image import Image
from segtransfer.io.images.stored import ASSUMED_KEY
from segtransfer.io.outputs.destinations import check_destination
from segtransfer.io.outputs.raster import Raster, Workers, WriteJob, in_turn

_WRITERS = {".tif": "tiff", ".tiff": "tiff", ".btf": "tiff", ".zarr": "zarr", ".png": "png"}
_WRITERS |= {".mrc": "volumes", ".nii": "volumes", ".nii.gz": "volumes"}
_KINDS = ("mask", "instances", "scores", "rgb", "image")


def write_image(
    path: str | os.PathLike[str],
    source: Image | Raster,
    *,
    kind: str,
    metadata: Mapping[str, Any] | None = None,
    ome_zarr_version: str = "0.5",
    overwrite: bool = False,
    progress: Progress = no_progress,
    workers: Workers = in_turn,
) -> None:
    """Stream an image to TIFF, OME-TIFF, OME-Zarr, MRC, NIfTI or PNG, atomically.

    Parameters
    ----------
    kind
        ``"mask"``, ``"instances"``, ``"scores"``, ``"rgb"`` or ``"image"``. It sets the display
        range, the compression and how a pyramid is reduced.
    metadata
        The model and settings to record in the file; anything that JSON can hold.
    workers
        They write an OME-Zarr's shards, and compress the pages of a TIFF of labels.
    """
    path = Path(path)
    if kind not in _KINDS:
        raise ValueError(f"kind must be one of {_KINDS}, not {kind!r}")
    raster = Raster.of(source, as_colours=kind == "rgb") if isinstance(source, Image) else source
    shape, channels = (raster.frames, *raster.shape), 3 if kind == "rgb" else raster.channels
    check_output(path, inputs=[source], overwrite=overwrite, shape=shape, channels=channels)
    record = {"version": __version__, "kind": kind, **(metadata or {})}
    if raster.shape[0] > 1 and raster.geometry.lacks_z_step:
        record[ASSUMED_KEY] = True
    record = json.loads(json.dumps(record, default=_plain))
    job = WriteJob(path.name, raster, kind, record, ome_zarr_version, progress, workers)
    writer = import_module(f"segtransfer.io.outputs.{_writer_name(path)}")
    with atomic_path(path) as temporary:
        writer.write(temporary, job)


def _writer_name(path: str | os.PathLike[str]) -> str | None:
    name = Path(path).name.lower()
    return next((writer for ending, writer in _WRITERS.items() if name.endswith(ending)), None)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def check_output(
    path: str | os.PathLike[str],
    *,
    inputs: Iterable[Any] = (),
    overwrite: bool = False,
    shape: Shape | None = None,
    channels: int = 1,
) -> None:
    """Refuse, before any work, a place where an image of a (t, z, y, x) shape must not go."""
    writer = _writer_name(path)
    check_destination(path, inputs=inputs, overwrite=overwrite or writer is None)
    if writer is None:
        raise InputError(
            f"{path} has no extension that an image can be written with. "
            "End it in .tif, .ome.tif, .ome.zarr, .mrc, .nii.gz or .png."
        )
    if writer == "volumes" and channels > 1:
        raise InputError(f"{path} holds one channel, but {channels} are needed. End it in .tif.")
    if writer == "png" and shape is not None:
        if max(shape[:2]) > 1:
            raise InputError(
                f"{path} is a PNG, which holds one plane, but the image has {prod(shape[:2])}. "
                "End it in .tif or .ome.zarr."
            )
        check_decodable(Path(path), shape[2:], "uint8")
