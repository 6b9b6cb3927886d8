"""The folder ``NAME.unfinished`` that stands beside an output until that output is complete."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from segtransfer._errors import InputError
from segtransfer._wording import Option
from segtransfer.io.address import Address
from segtransfer.io.atomic import move_into_place, remove
from segtransfer.io.images.stamps import files_stamp
from segtransfer.io.outputs.destinations import check_destination


def unfinished_folder(output: Path) -> Path:
    """Return where the work on an output is kept."""
    return output.with_name(f"{output.name}.unfinished")


def stand_in(output: Path | Address, work_dir: Path) -> Path:
    """Return a place in the work folder that is this output's alone, and has its ending."""
    return work_dir / f"{hashlib.sha256(os.fsencode(str(output))).hexdigest()[:8]}-{output.name}"


def unfinished_summary(path: Path) -> dict[str, Any] | None:
    """Describe the work left on an output, if any, given the output or its folder."""
    if not path.name:
        return None
    output = path.with_suffix("") if path.suffix == ".unfinished" else path
    folder = unfinished_folder(output)
    if not folder.is_dir():
        return None
    tiles = sum(1 for _ in folder.glob("tiles-*/mask/*/*.tile"))
    return {
        "kind": "unfinished",
        "output": str(output),
        "folder": str(folder),
        "saved_tiles": tiles,
    }


class WorkFolder:
    """Holds an output's lock, its saved tiles and the file while it is being written.

    Tiles lie in a subfolder named after the plan (model, settings and input), so those of two plans
    cannot mix, even if a cluster's workers outlive their job. The system drops the lock of a killed
    process. Leaving the context keeps whatever a rerun can use and removes the rest.
    """

    def __init__(self, output: Path, plan: str, work_dir: Path | None = None) -> None:
        self.output = output
        self.root = unfinished_folder(output if work_dir is None else stand_in(output, work_dir))
        self.tiles = self.root / f"tiles-{plan}"
        self.scratch = self.root / "scratch"
        self.staged = self.scratch / output.name
        if work_dir is not None:  # only a file on the output's own disk can be renamed into place
            self.staged = output.with_name(f".partial-{output.name}")
        self._published_mark = self.root / f"published-{plan}"
        self.was_begun = self.root.exists()
        self._lock_path = self.root / "lock"
        self._lock = FileLock(self._lock_path, blocking=False)

    def __enter__(self) -> Self:
        self.root.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
            if not self._lock_path.exists():  # we locked the file that a finishing job removed
                self._lock.release()
                raise Timeout(str(self._lock_path))
        except Timeout:
            raise InputError(
                f"Another job is writing {self.output}. Wait for it, or choose another output. If "
                f"no job is running on any computer, delete {self._lock_path} and run again."
            ) from None
        shutil.rmtree(self.scratch, ignore_errors=True)
        remove(self.staged)
        return self

    def __exit__(self, *exception: object) -> None:
        remove(self.staged)
        shutil.rmtree(self.scratch, ignore_errors=True)
        if not _holds_tiles(self.tiles):
            shutil.rmtree(self.tiles, ignore_errors=True)
        is_spent = all(entry == self._lock_path for entry in self.root.glob("*"))
        if is_spent:
            with suppress(OSError):  # Windows cannot, but removes it on release
                self._lock_path.unlink()
        self._lock.release()
        if is_spent:
            with suppress(OSError):
                self.root.rmdir()

    @property
    def holds_own_output(self) -> bool:
        """Whether this same job put the output there, and was stopped before it had tidied up."""
        mark = self._published_mark
        return (
            mark.exists()
            and self.output.exists()
            and mark.read_text() == files_stamp([self.output])
        )

    def prepare(self, overwrite: bool) -> None:
        """Refuse an existing output or another plan's tiles, unless they may be replaced."""
        check_destination(self.output, overwrite=overwrite or self.holds_own_output)
        for other in self.root.glob("tiles-*"):
            if other == self.tiles:
                continue
            if _holds_tiles(other) and not overwrite:
                raise InputError(
                    "%s holds an unfinished run with another model, settings or input (or the "
                    "input has changed since); repeat that run's command to finish it, or pass %s "
                    "to start afresh.",
                    self.root,
                    Option("overwrite", True),
                )
            shutil.rmtree(other)
        self.scratch.mkdir(exist_ok=True)

    def publish(self) -> None:
        """Move the finished file to its name."""
        self._published_mark.write_text(files_stamp([self.staged]))
        move_into_place(self.staged, self.output)

    def discard(self) -> None:
        """Forget the work, once it is no longer needed or no longer valid."""
        shutil.rmtree(self.tiles, ignore_errors=True)
        for mark in self.root.glob("published-*"):
            mark.unlink()


@contextmanager
def scratch_folder(folders: Iterable[WorkFolder], is_shared: bool) -> Iterator[Path]:
    """Give a place beside an output. With none, a cluster's workers must see the current folder."""
    beside = next((folder.scratch for folder in folders), "." if is_shared else None)
    with tempfile.TemporaryDirectory(prefix=".segtransfer-", dir=beside) as name:
        yield Path(name).resolve()


def _holds_tiles(folder: Path) -> bool:
    return any(folder.glob("*/*/*.tile"))
