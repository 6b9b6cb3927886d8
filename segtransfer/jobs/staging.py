"""Lock a job's outputs, write them under other names, and give them their names together.

Work on an output is kept in a folder ``NAME.unfinished``. Before the first rename, a journal notes
the stamp of each finished file, so that the rerun of a killed job knows those files for its own.
The journal is one file outside the folders, and deleting it is the job's very last step.
"""

import hashlib
import json
import os
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from segtransfer._errors import InputError
from segtransfer._types import PathLike, Progress, no_progress
from segtransfer._wording import Option
from segtransfer.io.atomic import local_path, move_into_place, remove, scratch_folder
from segtransfer.io.images.stamps import files_stamp
from segtransfer.io.outputs.destinations import check_destination
from segtransfer.jobs.uploading import check_upload, upload, upload_address


class Output:
    """The places of one output. One that goes to S3 has a stand-in ``path`` in ``work_dir``."""

    def __init__(self, target: PathLike, work_dir: PathLike | None = None) -> None:
        self.address = upload_address(target, work_dir)
        self.path = Path(self.address.name) if self.address else local_path(target)
        beside = self.path
        if work_dir is not None:
            code = hashlib.sha256(os.fsencode(str(self.address or self.path))).hexdigest()[:8]
            beside = local_path(work_dir) / f"{code}-{self.path.name}"
        self.folder = beside.with_name(f"{beside.name}.unfinished")
        self.journal = beside.with_name(f"{beside.name}.unfinished.journal")
        self.scratch = self.folder / "scratch"
        self.staged = self.scratch / self.path.name
        if self.address:
            self.path = beside
        elif work_dir is not None:  # only a file on the output's own disk can be renamed into place
            self.staged = self.path.with_name(f".partial-{self.path.name}") / self.path.name

    @contextmanager
    def locked(self, patience: float = 0) -> Iterator[None]:
        """Hold the lock, which the system drops on a kill. Afterwards only saved tiles remain."""
        file, deadline = self.folder / "lock", time.monotonic() + patience
        lock = FileLock(file, blocking=False)
        while True:
            self.folder.mkdir(parents=True, exist_ok=True)
            with suppress(Timeout):
                lock.acquire()
                if file.exists():  # otherwise it is the file that a finishing job has removed
                    break
                lock.release()
            if time.monotonic() >= deadline:
                raise InputError(
                    f"Another job is writing {self.address or self.path}. Wait for it, or choose "
                    f"another output. If no job is running on any computer, delete {file} and run "
                    "again."
                )
            time.sleep(0.2)
        try:
            for folder in (self.scratch, self.staged.parent):
                remove(folder)
                folder.mkdir(parents=True)
            yield
        finally:
            for entry in (self.staged.parent, *self.folder.iterdir()):
                if entry != file and not _holds_tiles(entry):
                    remove(entry)
            if list(self.folder.iterdir()) == [file]:
                remove(file)  # Windows cannot, but removes it on release
            lock.release()
            with suppress(OSError):
                self.folder.rmdir()

    def stamp(self, path: Path) -> str:
        return str(self.address or files_stamp([path]))


class Staging:
    """The outputs of one job, by name. The last is the main one, which has the job's tiles.

    ``work`` names what is computed. Only a job of the same work takes over a killed one's files.
    """

    def __init__(self, outputs: Mapping[str, Output], work: str, overwrite: bool) -> None:
        self.outputs, self._work, self._overwrite = outputs, work, overwrite
        self._main = list(outputs.values())[-1] if outputs else None
        self._tiles: Path | None = None
        self._is_published = False

    @contextmanager
    def open(
        self, names: Collection[str] | None = None, *, is_shared: bool = False
    ) -> Iterator[Self]:
        """Lock the outputs, and give those in ``names`` (by default all) a ``staged`` path each.

        With no output, ``scratch`` is temporary, and in the current folder if a cluster shares it.
        """
        due = {n: output for n, output in self.outputs.items() if names is None or n in names}
        self.staged = {name: output.staged for name, output in due.items()}
        try:
            with ExitStack() as stack:
                for output in reversed(list(self.outputs.values())):
                    stack.enter_context(output.locked())
                own = self.left_by_killed_run()
                for name, output in due.items():
                    if output.address is None:
                        check_destination(output.path, overwrite=self._overwrite or name in own)
                    elif name not in own:
                        check_upload(output.address, self._overwrite)
                place = self._main.scratch if self._main else "." if is_shared else None
                self.scratch = stack.enter_context(scratch_folder(place))
                yield self
                if self._is_published and self._tiles:
                    remove(self._tiles)
            if self._is_published and self._main:
                remove(self._main.journal)
        except OSError as error:
            raise InputError(
                f"Stopped at {error.filename or 'writing'}: {error.strerror or error}. Free some "
                "space or mend the path, then run the same command again to resume."
            ) from error

    def tile_folder(self, plan: str) -> Path:
        """Return the folder for a plan's tiles. Another plan's tiles are refused, or removed.

        Those of two plans thus cannot mix, even if a cluster's workers outlive their job.
        """
        assert self._main is not None
        self._tiles = self._main.folder / f"tiles-{plan}"
        for other in set(self._main.folder.glob("tiles-*")) - {self._tiles}:
            if _holds_tiles(other) and not self._overwrite:
                raise InputError(
                    "%s holds an unfinished run with another model, settings or input (or the "
                    "input has changed since); repeat that run's command to finish it, or pass %s "
                    "to start afresh.",
                    self._main.folder,
                    Option("overwrite", True),
                )
            remove(other)
        return self._tiles

    def publish(self, result: Any = None, progress: Progress = no_progress) -> None:
        """Give the staged files their names. ``result`` is kept for ``recover``, as JSON."""
        due = {name: self.outputs[name] for name in self.staged}
        self._note(stamps={name: output.stamp(output.staged) for name, output in due.items()})
        for output in due.values():
            if output.address:
                upload(output.staged, output.address, progress)
            else:
                move_into_place(output.staged, output.path)
        self._note(result=result)
        self._is_published = True

    def recover(self) -> Any:
        """Return the result of this same work, if it was killed after publishing all its files."""
        last = (self._entries() or [{}])[-1]
        self._is_published = "result" in last and self.staged.keys() <= self.left_by_killed_run()
        return last["result"] if self._is_published else None

    def left_by_killed_run(self) -> set[str]:
        """Return the outputs that are as a killed run of this same work published them."""
        return {
            name
            for entry in self._entries()
            for name, stamp in entry.get("stamps", {}).items()
            if name in self.outputs and stamp == self.outputs[name].stamp(self.outputs[name].path)
        }

    def _note(self, **entry: Any) -> None:
        """Entries are only ever added, so that a second kill loses nothing of the first."""
        if self._main is not None:
            with self._main.journal.open("a", encoding="ascii") as file:
                file.write("\n" + json.dumps({"work": self._work, **entry}))
                file.flush()
                os.fsync(file.fileno())

    def _entries(self) -> list[dict[str, Any]]:
        if self._main is None or not self._main.journal.exists():
            return []
        entries = []
        for line in self._main.journal.read_bytes().splitlines():
            with suppress(ValueError):  # a kill may have cut the line short
                entries.append(json.loads(line))
        return [entry for entry in entries if entry["work"] == self._work]


def unfinished_summary(path: Path) -> dict[str, Any] | None:
    """Describe the work left on an output, if any, given the output or its folder."""
    output = path.with_suffix("") if path.suffix == ".unfinished" else path
    folder = Path(f"{output}.unfinished")
    if not folder.is_dir():
        return None
    tiles = sum(1 for _ in folder.glob("tiles-*/mask/*/*.tile"))
    return {
        "kind": "unfinished",
        "output": str(output),
        "folder": str(folder),
        "saved_tiles": tiles,
    }


def _holds_tiles(folder: Path) -> bool:
    return folder.name.startswith("tiles-") and any(folder.glob("*/*/*.tile"))
