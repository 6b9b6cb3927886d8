"""Write an image in the format that its extension names."""

import glob
import json
import os
from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from segtransfer import __version__
from segtransfer._errors import InputError
from segtransfer._types import Progress, no_progress
from segtransfer.io.atomic import atomic_path
from segtransfer.io.faults import by, check_decodable
from segtransfer.io.images.image import Image
from segtransfer.io.images.registry import is_zarr
from segtransfer.io.outputs.job import WriteJob

_WRITERS = {".tif": "tiff", ".tiff": "tiff", ".btf": "tiff", ".zarr": "zarr", ".png": "png"}
_KINDS = ("mask", "instances", "scores", "rgb", "image")


def write_image(
    path: str | os.PathLike[str],
    image: Image,
    *,
    kind: str,
    metadata: Mapping[str, Any] | None = None,
    ome_zarr_version: str = "0.5",
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> None:
    """Stream an image to TIFF, OME-TIFF, OME-Zarr or PNG, atomically and in bounded memory.

    Parameters
    ----------
    kind
        ``"mask"``, ``"instances"``, ``"scores"``, ``"rgb"`` or ``"image"``. It sets the display
        range, the compression and how a pyramid is reduced.
    metadata
        The model and settings to record in the file; anything that JSON can hold.
    """
    path = Path(path)
    if kind not in _KINDS:
        raise ValueError(f"kind must be one of {_KINDS}, not {kind!r}")
    if ome_zarr_version not in ("0.4", "0.5"):
        raise InputError(f"OME-Zarr {ome_zarr_version} cannot be written. Choose 0.4 or 0.5.")
    check_output(path, inputs=[image], overwrite=overwrite, like=image)
    record = {"version": __version__, "kind": kind, **(metadata or {})}
    record = json.loads(json.dumps(record, default=_plain))
    job = WriteJob(path.name, image, kind, record, ome_zarr_version, progress)
    writer = import_module(f"segtransfer.io.outputs.{_WRITERS[path.suffix.lower()]}")
    with atomic_path(path) as temporary:
        writer.write(temporary, job)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def check_output(
    path: str | os.PathLike[str],
    *,
    inputs: Iterable[Any] = (),
    overwrite: bool = False,
    like: Image | None = None,
) -> None:
    """Refuse, before any work, a place where an image like ``like`` cannot or must not go."""
    path = Path(path)
    writer = _WRITERS.get(path.suffix.lower())
    check_destination(path, inputs=inputs, overwrite=overwrite or writer is None)
    if writer is None:
        raise InputError(
            f"{path} has no extension that an image can be written with. "
            "End it in .tif, .ome.tif, .ome.zarr or .png."
        )
    if writer == "png" and like is not None:
        if like.is_3d or like.frames > 1:
            raise InputError(
                f"{path} is a PNG, which holds one slice, but the image is {by(like.shape)}. "
                "End it in .tif or .ome.zarr."
            )
        check_decodable(path, like.spatial_shape, "uint8")


def check_destination(
    path: str | os.PathLike[str], *, inputs: Iterable[Any] = (), overwrite: bool = False
) -> None:
    """Refuse an output of any format that would touch an input or replace something unasked.

    ``inputs`` may hold paths, globs and images; arrays and None are passed over.
    """
    path = Path(path)
    target = Path(os.path.realpath(path))
    for given in inputs:
        source = given.path if isinstance(given, Image) else given
        if isinstance(source, str | os.PathLike) and _touches(target, Path(source)):
            raise InputError(
                f"The output {path} would change the input {source}. Choose another place."
            )
    try:
        if target.is_dir() and not (target.suffix.lower() == ".zarr" and _is_replaceable(target)):
            raise InputError(f"The output {path} is a folder. Give the name of a file.")
        if target.exists() and not overwrite:
            raise InputError(f"{path} exists. Choose another name, or pass --overwrite.")
        folder = next(parent for parent in target.parents if parent.exists())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another name.") from error
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: {folder} is not a writable folder. Choose another.")


def _is_replaceable(folder: Path) -> bool:
    return is_zarr(folder) or not any(folder.iterdir())


def _touches(target: Path, source: Path) -> bool:
    source = Path(os.path.realpath(source))
    if glob.has_magic(str(source)) and target.match(str(source)):
        return True
    if target == source.parent and target.is_dir() and not os.path.lexists(source):
        return False  # a built-in's name, such as a recipe's, is no file in this folder
    # The same file may go by two names: hard links, or a file system that ignores case.
    return any(_same(source, place) for place in (target, *target.parents)) or any(
        _same(target, parent) for parent in source.parents
    )


def _same(one: Path, other: Path) -> bool:
    try:
        return one == other or one.samefile(other)
    except OSError:
        return False
