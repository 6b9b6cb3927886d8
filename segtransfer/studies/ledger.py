"""What a batch remembers of the files that it wrote, so that it never replaces a user's edits."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from segtransfer.io.atomic import atomic_path
from segtransfer.io.images.stamps import files_stamp

FOLDER = ".segtransfer"


@dataclass
class Ledger:
    """One image's entry. Those of release 4d7ddea end with the thumbnail.

    Attributes
    ----------
    files
        By file name: the digest of what it was made with, and its stamp when it was written.
    slices, shape
        The slices that the report can show, and the image's (t, z, y, x) shape.
    run
        The version, model and settings with which the mask was made, and how the image is opened.
    totals
        Those of its table, if it has one that belongs to this mask.
    corrected, corrected_stamp
        The file whose objects were changed by the user, and its stamp when it was measured.
    """

    image: str = ""
    mask: str = ""
    files: dict[str, tuple[str, str]] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    thumbnail: bytes = b""
    slices: list[int] = field(default_factory=list)
    shape: list[int] = field(default_factory=list)
    run: dict[str, Any] = field(default_factory=dict)
    totals: dict[str, Any] = field(default_factory=dict)
    corrected: str = ""
    corrected_stamp: str = ""

    def note(self, path: Path, made_with: str) -> None:
        self.files[path.name] = (made_with, files_stamp([path]))

    def made_with(self, path: Path) -> str | None:
        return self.files.get(path.name, (None,))[0]

    def is_untouched(self, path: Path) -> bool:
        return path.name in self.files and self.files[path.name][1] == files_stamp([path])


def read_ledger(folder: Path, name: str) -> Ledger:
    """Return an image's entry, or an empty one if that is missing or damaged."""
    try:
        return msgspec.convert(json.loads((folder / FOLDER / f"{name}.json").read_bytes()), Ledger)
    except (OSError, ValueError):
        return Ledger()


def write_ledger(folder: Path, name: str, ledger: Ledger) -> None:
    with atomic_path(folder / FOLDER / f"{name}.json", is_locked=True) as temporary:
        temporary.write_text(json.dumps(msgspec.to_builtins(ledger)), encoding="ascii")


def names_in(folder: Path) -> list[str]:
    """Return the images that have an entry."""
    return sorted(path.stem for path in (folder / FOLDER).glob("[!.]*.json"))


def model_copy(folder: Path, model_id: str) -> Path:
    """Return where a batch keeps its model, whose scores tell an audit where to look."""
    return folder / FOLDER / f"{model_id}.model"
