"""Refuse an output that would touch an input, or replace something unasked."""

import glob
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from segtransfer._errors import InputError
from segtransfer._wording import Option
from segtransfer.io.address import Address, is_url
from segtransfer.io.atomic import local_path
from segtransfer.io.images.formats.attributes import ZARR_DOCUMENTS, is_zarr_array, zarr_attributes
from segtransfer.io.images.image import Image
from segtransfer.io.images.opening import find_stored
from segtransfer.io.images.registry import is_zarr, reader_name
from segtransfer.io.images.stored import PROVENANCE_KEY


def check_destination(
    path: str | os.PathLike[str], *, inputs: Iterable[Any] = (), overwrite: bool = False
) -> None:
    """Refuse an output of any format that would touch an input or replace something unasked.

    ``inputs`` may hold paths, globs and images; arrays and None are passed over.
    """
    target = local_path(path)
    for source in (file for given in inputs for file in _files_of(given, target)):
        if _touches(target, source):
            raise InputError(
                f"The output {path} would change the input {source}. Choose another place."
            )
    try:
        if target.is_dir():
            _check_replaceable(target, path)
        if target.exists() and not overwrite:
            raise InputError(
                "%s exists. Choose another name, or pass %s.", path, Option("overwrite", True)
            )
        _check_unlocked(target, path)
        folder = next(parent for parent in target.parents if parent.exists())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another name.") from error
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: {folder} is not a writable folder. Choose another.")


def _check_unlocked(target: Path, path: object) -> None:
    """On Windows, a file that Excel has open cannot be replaced. Say so before the work."""
    if target.is_file() and os.access(target, os.W_OK):
        try:
            target.open("r+b").close()
        except PermissionError:
            raise InputError(
                f"{path} is open in another program, such as Excel. Close it there, or choose "
                "another name."
            ) from None


def _files_of(given: Any, target: Path) -> list[Path]:
    if isinstance(given, Image):
        return given.files
    if not isinstance(given, str | os.PathLike) or is_url(given):
        return []
    if target.exists() and reader_name(Path(given)):  # it may be another part of this image
        with suppress(InputError):
            return [Path(given), *find_stored(given)[0].other_files]
    return [Path(given)]


def _check_replaceable(folder: Path, path: object) -> None:
    """Of folders, only an empty one, one Zarr array or an OME-Zarr of ours may be replaced."""
    is_empty = not any(folder.iterdir())
    if folder.suffix.lower() != ".zarr" or not (is_empty or is_zarr(folder)):
        raise InputError(f"The output {path} is a folder. Give the name of a file.")
    found = Address.of(folder).documents(*ZARR_DOCUMENTS)[0]
    is_ours = PROVENANCE_KEY in zarr_attributes(found)
    has_only_levels = all(child.name.isdecimal() for child in folder.iterdir() if child.is_dir())
    if not (is_empty or is_zarr_array(found) or (is_ours and has_only_levels)):
        raise InputError(
            f"The output {path} is a folder that holds data which segtransfer did not write. "
            "Choose another name, or remove the folder yourself."
        )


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
