"""Write a file or a folder so that it appears whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from segtransfer._errors import InputError


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a hidden sibling with the same extension, which replaces ``path`` on success.

    Missing folders are made. After any failure the sibling is gone and ``path`` is as it was.
    A failure of the disk is raised as ``InputError``.
    """
    target = Path(os.path.realpath(path))  # writing to a link must not replace the link
    temporary = target.with_name(f".partial-{uuid4().hex[:8]}-{target.name[-80:]}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        _replace(temporary, target)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Check the free space and the "
            "folder's rights, or choose another place."
        ) from error
    finally:
        _remove(temporary)


def _replace(temporary: Path, target: Path) -> None:
    if temporary.is_file():
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
    if not (temporary.is_dir() and target.exists()):
        temporary.replace(target)
        return
    older = target.rename(temporary.with_name(f".older{temporary.name}"))  # folders cannot swap
    try:
        temporary.rename(target)
    except BaseException:
        older.rename(target)
        raise
    _remove(older)


def _remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
