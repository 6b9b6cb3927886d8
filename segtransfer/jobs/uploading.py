"""An OME-Zarr output that goes to S3. It is written in the work folder, and then uploaded."""

from collections import deque
from pathlib import Path
from typing import Any

from segtransfer._errors import InputError
from segtransfer._types import PathLike, Progress, no_progress
from segtransfer._wording import Option
from segtransfer.io.address import Address, is_url
from segtransfer.io.atomic import local_path
from segtransfer.io.images.stored import PROVENANCE_KEY
from segtransfer.jobs.staging import WorkFolder, stand_in

_ROOT_METADATA = (".zgroup", ".zattrs", "zarr.json")
_AT_ONCE = 64


def is_upload(output: object) -> bool:
    address = Address.of(output) if is_url(output) else None
    return address is not None and address.scheme == "s3" and address.name.endswith(".zarr")


def place_of(output: PathLike, work_dir: PathLike | None) -> Path:
    """Return where an output is written on this computer."""
    if not is_upload(output):
        return local_path(output)
    if work_dir is None:
        raise InputError(
            "Writing %s needs a folder for locks and finished tiles. Add %s with one that all "
            "workers can see.",
            Address.of(output),
            Option("work_dir"),
        )
    return stand_in(Address.of(output), local_path(work_dir))


class UploadFolder(WorkFolder):
    """The group's metadata goes last, so that no reader takes a part for the whole."""

    def __init__(
        self, output: Path, plan: str, address: Address, progress: Progress = no_progress
    ) -> None:
        super().__init__(output, plan)
        self._address, self._progress = address, progress
        self._begun_mark = self.root / "uploading"

    def prepare(self, overwrite: bool) -> None:
        super().prepare(overwrite)
        if self._begun_mark.exists():  # what is there is this job's own
            return
        with self._address.fetching("write"):
            keys = self._address.keys().list().result()
        about = self._address.documents(*_ROOT_METADATA)[0] if keys else {}
        attributes = about.get("zarr.json", {}).get("attributes") or about.get(".zattrs", {})
        is_ours = PROVENANCE_KEY in attributes and all(
            key.decode() in _ROOT_METADATA or key.partition(b"/")[0].isdigit() for key in keys
        )
        if keys and not is_ours:
            raise InputError(
                f"{self._address} holds data which segtransfer did not write. Choose another "
                "name, or remove it yourself."
            )
        if keys and not overwrite:
            raise InputError(
                "%s exists. Choose another name, or pass %s.",
                self._address,
                Option("overwrite", True),
            )

    def publish(self) -> None:
        import tensorstore

        files = [file for file in self.staged.rglob("*") if file.is_file()]
        names = [file.relative_to(self.staged).as_posix() for file in files]
        self._begun_mark.touch()
        with self._address.fetching("write"):
            store, pending = self._address.keys(), deque[Any]()
            for name in _ROOT_METADATA:
                store.write(name, None).result()
            store.delete_range(tensorstore.KvStore.KeyRange()).result()
            for done, name in enumerate(name for name in names if name not in _ROOT_METADATA):
                pending.append(store.write(name, (self.staged / name).read_bytes()))
                if len(pending) >= _AT_ONCE:
                    pending.popleft().result()
                self._progress(f"Uploading {self._address.name}", done, len(names))
            for request in pending:
                request.result()
            for name in (name for name in _ROOT_METADATA if name in names):
                store.write(name, (self.staged / name).read_bytes()).result()

    def discard(self) -> None:
        super().discard()
        self._begun_mark.unlink(missing_ok=True)
