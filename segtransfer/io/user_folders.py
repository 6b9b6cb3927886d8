"""Show and delete what this computer keeps of the user's images, outside their own outputs."""

import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from segtransfer._cache import CACHE, CUT_WINDOWS, ENCODED, PATHS, cache_folder
from segtransfer._errors import InputError
from segtransfer.io.atomic import SCRATCH, left_by_kills, remove


class Cached(NamedTuple):
    """One kind of what is kept: ``features``, ``paths``, ``temporary`` or ``viewer work``."""

    kind: str
    folder: Path
    entries: list[Path]
    bytes: int


def autosave_root() -> Path:
    from platformdirs import user_data_path

    return Path(os.environ.get("SEGTRANSFER_AUTOSAVE") or user_data_path("segtransfer") / "clicks")


def cache(*, clear: bool = False, viewer_work: bool = False) -> list[Cached]:
    """List what this computer keeps of your images, or delete it.

    Parameters
    ----------
    clear
        Delete an encoder's features, the paths of labelled images, and what killed commands left
        in the temporary folder. Learning then needs to be given the images of earlier rounds.
    viewer_work
        Delete also the marks, windows, edits and networks that the viewer saved as you worked.

    Returns
    -------
    list
        What is there afterwards, each with its ``kind``, ``folder``, ``entries`` and ``bytes``.

    Examples
    --------
    >>> from segtransfer import cache
    >>> [one.kind for one in cache()]
    ['features', 'paths', 'temporary', 'viewer work']
    """
    kept = _listed()
    if not clear:
        return kept
    CACHE.clear()
    CUT_WINDOWS.clear()
    doomed = [entry for one in (kept if viewer_work else kept[:-1]) for entry in one.entries]
    for entry in doomed:
        remove(entry)
    if stuck := next((entry for entry in doomed if entry.exists()), None):
        raise InputError(f"Cannot delete {stuck}. Close the viewer, and check the folder's rights.")
    return _listed()


def _listed() -> list[Cached]:
    temporary = Path(tempfile.gettempdir())
    left = left_by_kills(temporary, SCRATCH)
    return [
        _matching("features", cache_folder(ENCODED), r"(.+-)?[0-9a-f]{32}\.npy"),
        _matching("paths", cache_folder(PATHS), r"[0-9a-f]{32}\.json"),
        Cached("temporary", temporary, left, sum(map(_size, left))),
        _matching("viewer work", autosave_root(), r"([0-9a-f]{32}|series-[0-9a-f]{16})(-\w+-\d+)?"),
    ]


def _matching(kind: str, folder: Path, pattern: str) -> Cached:
    """The user may have named a folder that holds files of their own too."""
    entries = [entry for entry in sorted(folder.glob("*")) if re.fullmatch(pattern, entry.name)]
    entries += left_by_kills(folder)
    return Cached(kind, folder, entries, sum(map(_size, entries)))


def _size(entry: Path) -> int:
    return sum(path.stat().st_size for path in (entry, *entry.rglob("*")) if path.is_file())
