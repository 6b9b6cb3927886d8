"""``open_image``: find the reader for a source, then apply the user's overrides."""

import glob
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any, TypeAlias, TypedDict

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import PathLike, Sliceable
from segtransfer._wording import Option
from segtransfer.io import limits
from segtransfer.io.address import Address, is_url
from segtransfer.io.faults import listed, shape_text
from segtransfer.io.images.continuity import are_separate_images
from segtransfer.io.images.formats.arrays import read_array
from segtransfer.io.images.geometry import Geometry, parse_spacing
from segtransfer.io.images.image import Image
from segtransfer.io.images.names import files_in, is_stray, natural_key
from segtransfer.io.images.registry import is_store, is_zarr, read_file, reader_name
from segtransfer.io.images.series import Series
from segtransfer.io.images.slices import read_slices
from segtransfer.io.images.stored import Stored, without_assumed_step

logger = logging.getLogger(__name__)

_COLOURS = {"r": 0, "red": 0, "g": 1, "green": 1, "b": 2, "blue": 2}


ImageSource: TypeAlias = PathLike | Image | Sliceable
SpacingSource: TypeAlias = str | float | Sequence[float] | Mapping[str, float] | Geometry


class Opening(TypedDict, total=False):
    """The keywords of ``open_image``, which every call that takes an image passes on to it.

    axes, spacing, channel, series
        As in ``open_image``.
    """

    axes: str | None
    spacing: SpacingSource | None
    channel: int | str | None
    series: Series


def open_image(
    source: ImageSource,
    *,
    axes: str | None = None,
    spacing: SpacingSource | None = None,
    channel: int | str | None = None,
    series: Series = None,
) -> Image:
    """Open an image lazily: only its header is read, or of a folder a few slices.

    Parameters
    ----------
    source
        A file, ``file.h5/dataset``, a folder or glob of slices, the URL of a store, an ``Image``,
        or a NumPy, dask, zarr, xarray or other sliceable array.
    axes
        One of ``tczyx`` per dimension, in place of what the file says.
    spacing
        Voxel size along (z,) y and x, in place of the file's: ``"40,5,5nm"``, numbers in
        nanometres, or ``"3,1,1px"`` for proportions alone.
    channel
        The one channel to use, from 0; for a photograph also ``"red"``, ``"green"`` or ``"blue"``.
    series
        The number or name of the image, in a file that holds several.

    Returns
    -------
    Image

    Raises
    ------
    InputError
        If the source cannot be read, or is ambiguous.

    Examples
    --------
    >>> import numpy as np
    >>> from segtransfer import open_image
    >>> image = open_image(np.zeros((20, 64, 64)), spacing="40,5,5nm")
    >>> image.axes, image.spacing_nm
    ('zyx', {'z': 40.0, 'y': 5.0, 'x': 5.0})
    """
    if isinstance(source, Image):
        if axes is None and spacing is None and channel is None:
            return source
        stored, path, name = source.stored, source.path, source.name
        channel = source.channel if channel is None else channel
    else:
        if axes is None:
            refuse_separate_images(source)
        stored, path, name = find_stored(source, series)
    title = name or "The array"
    stored = settle_axes(stored, axes, title)
    image = Image(stored, path=path, name=name)
    if stored.geometry.unknown_units and spacing is None and not isinstance(source, Image):
        logger.warning(
            "%s states steps in %s, which is not a known unit, so they are not taken as sizes or "
            "times. Give a voxel size with %s.",
            title,
            listed(map(repr, stored.geometry.unknown_units)),
            Option("spacing"),
        )
    if spacing is not None:
        given = parse_spacing(spacing, "zyx" if image.is_3d else "yx")
        stored = replace(stored, geometry=stored.geometry.resized(given))
    elif image.lacks_z_step and not isinstance(source, Image):
        logger.warning(
            "%s gives no z step, so its voxels are taken for cubes, and the measures that need "
            "the step are left empty. Give it with %s.",
            title,
            Option("spacing"),
        )
    return Image(stored, path=path, name=name, channel=_pick_channel(image, channel, title))


def find_stored(source: Any, series: Series = None) -> tuple[Stored, Path | None, str | None]:
    """Return what a source holds, with its path and name if it has them."""
    if is_url(source):
        from segtransfer.io.images.formats.stores import read_address

        stored = read_address(Address.of(source), series)
        return without_assumed_step(stored), None, Address.of(source).name
    if isinstance(source, str | os.PathLike):
        stored, path, name = _read_path(Path(os.path.expanduser(source)), series)  # noqa: PTH111
        return without_assumed_step(stored), path, name
    if type(source).__module__.startswith("h5py") and hasattr(source, "dtype"):
        return _read_path(Path(source.file.filename), source.name)  # a handle does not pickle
    return read_array(source), None, None


def settle_axes(stored: Stored, axes: str | None, title: str) -> Stored:
    """Check that the pixels make an image, and name every axis, as the user says if they do."""
    shape, dtype = stored.array.shape, stored.array.dtype
    if dtype.kind not in "buif":
        raise InputError(f"{title} holds {dtype} values, but an image needs real numbers.")
    if not 2 <= len(shape) <= 5 or min(shape) < 1:
        raise InputError(f"{title} has shape {shape}, but an image has 2 to 5 non-empty axes.")
    if prod(shape) > limits.MAX_VOXELS:
        raise InputError(
            f"{title} claims {shape_text(shape)} values, above the limit of "
            f"{limits.MAX_VOXELS:.0e}. Its header is probably damaged: export it again."
        )
    return _guess_axes(stored, title) if axes is None else _set_axes(stored, axes, title)


def _read_path(given: Path, series: Series) -> tuple[Stored, Path, str]:
    path = Path(os.path.abspath(given))  # noqa: PTH100  (a link keeps its own name)
    if (files := _slice_files(path)) is not None:
        folder = path if os.path.exists(path) else _container(path)  # noqa: PTH110
        return read_slices(path, files), path, folder.name
    if os.path.exists(path):  # noqa: PTH110  (Path.exists raises on some malformed names)
        container = next(
            (p for p in path.parents if p.suffix in (".zarr", ".n5") and is_store(p)), None
        )
        name = path.relative_to(container.parent).as_posix() if container else path.name
        return read_file(path, series), path, name
    container = _container(path)
    if container.is_file() or is_zarr(container):
        inner = path.relative_to(container).as_posix()
        return read_file(container, inner), container, f"{container.name}/{inner}"
    raise InputError(f"There is no image at {given}. Check the path.")


def _container(path: Path) -> Path:
    return next((parent for parent in path.parents if os.path.exists(parent)), path)  # noqa: PTH110


def _slice_files(path: Path) -> list[Path] | None:
    """Return the files of a plain folder or of a glob, and None for anything else."""
    if os.path.isdir(path) and not is_store(path) and reader_name(path) != "stores":  # noqa: PTH112
        return files_in(path)
    container = _container(path)
    if os.path.exists(path) or container.is_file() or is_zarr(container):  # noqa: PTH110
        return None
    pattern = Path(glob.escape(str(container))) / path.relative_to(container)
    matches = map(Path, glob.glob(str(pattern)))  # noqa: PTH207
    return sorted((file for file in matches if not is_stray(file)), key=natural_key) or None


def separate_images(source: Any) -> list[Path]:
    """Return the files of a folder or glob if they are no stack, and otherwise nothing."""
    if is_url(source) or not isinstance(source, str | os.PathLike):
        return []
    files = _slice_files(Path(os.path.abspath(os.path.expanduser(source)))) or []  # noqa: PTH100, PTH111
    return files if are_separate_images(files) else []


def refuse_separate_images(source: Any) -> None:
    if files := separate_images(source):
        raise InputError(
            "%s holds separate images (%s), which do not continue each other as the slices of a "
            "stack do. Give them one by one or to batch. To take them as frames, each on its own, "
            "give %s. If they are slices after all, give %s.",
            *(source, listed((file.name for file in files), 3)),
            *(Option("axes", "tyx"), Option("axes", "zyx")),
        )


def _is_colour_last(stored: Stored) -> bool:
    channels = stored.array.shape[-1]
    return channels == 3 or (channels == 4 and stored.array.dtype == np.uint8)


def _set_axes(stored: Stored, axes: str, title: str) -> Stored:
    letters, shape = str(axes).lower().replace(",", "").replace("s", "c"), stored.array.shape
    if stored.colour and "c" not in letters and len(letters) == len(shape) - 1:
        at = stored.axes.index("c")  # "zyx" for a stack of colour slices
        letters = f"{letters[:at]}c{letters[at:]}"
    if not _are_valid(letters) or len(letters) != len(shape):
        raise InputError(
            f"The axes {axes!r} do not fit {title} of shape {shape_text(shape)}: give "
            f"{len(shape)} different letters out of t, c, z, y and x, with y and x among them."
        )
    colour = stored.colour and letters.find("c") == stored.axes.find("c")
    colour |= letters[-1] == "c" and stored.axes[-1] == "?" and _is_colour_last(stored)
    return replace(stored, axes=letters, colour=colour)


def _guess_axes(stored: Stored, title: str) -> Stored:
    if _are_valid(stored.axes):
        if stored.axes == "cyx" and (count := stored.array.shape[0]) > 4:
            logger.warning(
                "%s has %d channels. If they are slices, pass %s.",
                title,
                count,
                Option("axes", "zyx"),
            )
        return stored
    if stored.unknown_axes:
        raise InputError(
            "%s has the axis %s, which is not space, time or channel. Say how to read it with %s.",
            title,
            listed(map(repr, stored.unknown_axes)),
            Option("axes", stored.axes.replace("?", "z" if "t" in stored.axes else "t")),
        )
    shape, letters, colour = stored.array.shape, stored.axes, stored.colour
    if set(letters) == {"?"} and len(shape) > 2:
        # With no metadata at all, an image is not taken to be a few pixels wide.
        colour = _is_colour_last(stored) and shape[-2] > 4
        if colour or (shape[-1] == 1 and len(shape) > 3):
            letters = letters[:-1] + "c"
    for axis in "xyz":
        if axis not in letters:
            letters = axis.join(letters.rsplit("?", 1))
    for at, length in enumerate(shape):
        if letters[at] == "?" and length == 1:
            spare = next((axis for axis in "tc" if axis not in letters), "?")
            letters = letters[:at] + spare + letters[at + 1 :]
    if not _are_valid(letters):
        raise InputError(
            "%s has shape %s and does not say which axis is which. Name them with %s, as in %s.",
            title,
            shape_text(shape),
            Option("axes"),
            "tczyx"[-len(shape) :],
        )
    if len(shape) > 2 and (colour != stored.colour or title != "The array"):
        logger.info(
            "%s does not name its axes, so they are read as %s. Use %s if that is wrong.",
            title,
            letters,
            Option("axes"),
        )
    return replace(stored, axes=letters, colour=colour)


def _are_valid(axes: str) -> bool:
    return {"y", "x"} <= set(axes) <= set("tczyx") and len(set(axes)) == len(axes)


def _pick_channel(image: Image, channel: int | str | None, title: str) -> int | None:
    if channel is None:
        return None
    count, text = image.stored_channels, str(channel).strip().lower()
    if image.stored.palette is not None or (image.stored.colour and count >= 3):
        count, text = 3, str(_COLOURS.get(text, text))
    if not text.isdecimal() or int(text) >= count:
        raise InputError(f"{title} has no channel {channel!r}: pick one from 0 to {count - 1}.")
    return int(text)
