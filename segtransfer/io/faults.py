"""Turn whatever a format's library raises on a damaged file into one line for the user."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._errors import Cancelled, InputError
from segtransfer._types import Shape
from segtransfer.io import limits


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Report any failure inside the block as ``path`` not being a readable ``kind``."""
    try:
        yield
    except (InputError, Cancelled, MemoryError):
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        reason = error.strerror or error
        raise InputError(f"Cannot open {path}: {reason}. Check the path and its rights.") from error
    except Exception as error:  # decoders raise every type there is
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(
            f"{path} cannot be read as {kind} ({reason}). If it is damaged or only partly "
            "copied, copy or export it again."
        ) from error


def unsupported(path: object, what: str) -> InputError:
    """Return the refusal of a sound file that uses something which cannot be read here."""
    return InputError(
        f"{path} uses {what}, which segtransfer cannot read. Export it as a plain TIFF or OME-Zarr."
    )


def check_decodable(path: Path, shape: Shape, dtype: Any) -> None:
    """Refuse a piece too large to decode whole, before anything is allocated for it."""
    if prod(shape) * np.dtype(dtype).itemsize > limits.MAX_DECODED_BYTES:
        raise InputError(
            f"{path} stores {shape_text(shape)} values in one piece, above the limit of "
            f"{limits.MAX_DECODED_BYTES / 2**30:g} GiB. Save it as a tiled TIFF or as OME-Zarr."
        )


def note_orientation(path: Path, orientation: object) -> None:
    """Turning the picture would move the clicks that users have stored."""
    if orientation in range(2, 9):
        logging.getLogger(__name__).warning(
            "%s has an orientation tag, so some viewers show it rotated or mirrored. It is read as "
            "it is stored, and its mask, labels and clicks lie that way too.",
            path.name,
        )


def shape_text(shape: Shape) -> str:
    """Spell a shape as ``20x512x512``."""
    return "x".join(map(str, shape))


def listed(names: Any, most: int = 12) -> str:
    """Spell the first of some names on one line."""
    names = [" ".join(str(name).split()) for name in names]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
