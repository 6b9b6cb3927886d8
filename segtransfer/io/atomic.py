"""Write a file or a folder so that it appears whole or not at all."""

import glob
import os
import re
import shutil
import socket
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from segtransfer._errors import InputError
from segtransfer.io.address import without_secrets

PARTIAL = ".partial-"  # how the name of a file begins while it is written
SCRATCH = ".segtransfer-"  # and that of a folder for intermediate results
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:+(\w+:)?[/\\]")  # a Path keeps only one of the slashes


def local_path(path: str | os.PathLike[str]) -> Path:
    """Return the real place of an output: writing to a link must not replace the link."""
    text = os.fspath(path)
    if _URL.match(text):
        raise InputError(
            f"The output {without_secrets(text)} is a URL, but only segment's .ome.zarr outputs "
            "can go to s3://. Give a path, and upload the result afterwards."
        )
    return Path(os.path.realpath(text))


@contextmanager
def atomic_path(path: str | os.PathLike[str], *, is_locked: bool = False) -> Iterator[Path]:
    """Give a hidden sibling with the same extension, which replaces ``path`` on success.

    Missing folders are made. After any failure the sibling is gone and ``path`` is as it was.
    A failure of the disk is raised as ``InputError``. A sibling that a kill left is removed. If
    the caller holds a lock on ``path``, its name is fixed, and the folder need not be searched.
    """
    target = local_path(path)
    # The name is short, because Windows allows a path 260 characters.
    ending = target.name[-16:]
    name = target.name if is_locked else f"{_owner()}{uuid4().hex[:6]}-{ending}"
    temporary = target.with_name(PARTIAL + name)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        for leftover in () if is_locked else left_by_kills(target.parent, PARTIAL, ending):
            remove(leftover)
        yield temporary
        _sync(temporary)
        move_into_place(temporary, target)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Check the free space and the "
            "folder's rights, or choose another place."
        ) from error
    finally:
        remove(temporary)


@contextmanager
def scratch_folder(parent: str | os.PathLike[str] | None = None) -> Iterator[Path]:
    """Give a temporary folder. Should a kill leave it behind, ``left_by_kills`` knows it."""
    with tempfile.TemporaryDirectory(prefix=SCRATCH + _owner(), dir=parent) as folder:
        yield Path(folder).resolve()


def left_by_kills(folder: Path, prefix: str = PARTIAL, ending: str = "") -> list[Path]:
    """Return the temporary files in a folder whose process ran on this computer and has ended."""
    start, left = prefix + _host(), []
    for path in folder.glob(f"{start}*{glob.escape(ending)}"):
        import psutil  # only now, since there seldom is any such file

        process = path.name.removeprefix(start).partition("-")[0]
        if process.isdecimal() and not psutil.pid_exists(int(process)):
            left.append(path)
    return left


def _owner() -> str:
    return f"{_host()}{os.getpid()}-"


def _host() -> str:
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"


def move_into_place(finished: Path, target: Path) -> None:
    """Rename a file or folder, so that the new name also survives a power cut."""
    if finished.is_dir() and target.exists():
        older = target.rename(finished.with_name(f".older{finished.name}"))  # folders cannot swap
        try:
            finished.rename(target)
        except BaseException:
            older.rename(target)
            raise
        remove(older)
    else:
        try:
            finished.replace(target)
        except PermissionError as error:  # as on Windows, where an open file cannot be replaced
            raise InputError(
                f"Cannot replace {target}. If it is open in another program, such as Excel, close "
                "it there; else check its rights. Then run again."
            ) from error
    _sync_folder(target.parent)


def _sync(path: Path) -> None:
    """Force a file, or a folder with all that is in it, to the disk."""
    if path.is_dir():
        for child in path.iterdir():
            _sync(child)
        _sync_folder(path)
    else:
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
