"""What a session keeps beside its marks, so that it reopens whole after a quit or a crash."""

import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from segtransfer._errors import InputError
from segtransfer._types import no_progress
from segtransfer.interactive.marks import Autosave, autosave_root, set_aside
from segtransfer.interactive.reference import LEARNT, Marked, Reference
from segtransfer.io.atomic import atomic_path
from segtransfer.io.images.image import Image
from segtransfer.io.images.opening import open_image
from segtransfer.jobs.record import digest
from segtransfer.model.model import load_model

SETTINGS = "session.json"
_VERSION = 1


@dataclass
class Settings:
    """The file's contents.

    Attributes
    ----------
    reference, earlier
        The file and the title of the reference, and of the one from before the last learning.
    opening
        The user's options for ``open_image``.
    dropped
        By an image's fingerprint, the reference's clicks that the user removed.
    current, marked
        In a series: the image that was open last, and by fingerprint those that have marks.
    """

    version: int = _VERSION
    reference: tuple[str, str] | None = None
    earlier: tuple[str, str] | None = None
    recipe: str | None = None
    threshold: float | None = None
    names: dict[int, str] = field(default_factory=dict)
    opening: dict[str, Any] = field(default_factory=dict)
    dropped: dict[str, list[tuple[int, ...]]] = field(default_factory=dict)
    current: int = 0
    marked: dict[str, int] = field(default_factory=dict)


class Workspace:
    """The folder of one image, or of a series whose clicks are pooled. It is thread-safe."""

    def __init__(self, folder: Path, series: Sequence[str] = ()) -> None:
        self.folder, self.series, self.settings = folder, list(series), Settings()
        self._lock = threading.RLock()

    @classmethod
    def of_series(cls, paths: Sequence[str]) -> "Workspace":
        return cls(autosave_root() / f"series-{digest(list(paths))}", paths)

    def load(self) -> None:
        """An unreadable file is set aside."""
        if (path := self.folder / SETTINGS).exists():
            try:
                self.settings = parse_settings(path.read_bytes(), path)
            except InputError as error:
                aside = set_aside(path, "unread")
                raise InputError(f"{error} It was moved to {aside.name}.") from None

    def update(self, **changes: Any) -> None:
        with self._lock:
            settings = Settings(**vars(self.settings) | changes)
            if settings != self.settings:
                with atomic_path(self.folder / SETTINGS) as temporary:
                    temporary.write_text(json.dumps(msgspec.to_builtins(settings)), "ascii")
                self.settings = settings

    def keep(self, reference: Reference, earlier: Reference | None) -> None:
        """Copy the models in, since their files may be moved or replaced. This may take a while."""
        entries = [self._copied(one) for one in (reference, earlier)]
        with self._lock:
            self.update(reference=entries[0], earlier=entries[1], recipe=reference.recipe)
            for path in self.folder.glob("reference-*.model"):
                if path.name not in (entry[0] for entry in entries if entry):
                    path.unlink()

    def references(self) -> tuple[Reference, Reference | None] | None:
        """Return the reference and the earlier one, or None if none was ever chosen here."""
        settings = self.settings
        if settings.recipe is None:
            return None
        reference, earlier = (
            self._opened(entry) for entry in (settings.reference, settings.earlier)
        )
        if earlier is None and reference is not None and reference.title == LEARNT:
            earlier = Reference(recipe=settings.recipe)
        return reference or Reference(recipe=settings.recipe), earlier

    def others(self, image: Image) -> dict[int, Marked]:
        """Return the series' other images that have marks, by their place in it."""
        found = {}
        for fingerprint, number in self.settings.marked.items():
            if fingerprint != image.fingerprint() and number < len(self.series):
                other = open_image(self.series[number], **self.settings.opening)
                dropped = frozenset(self.settings.dropped.get(fingerprint, ()))
                found[number] = Marked(other, Autosave(other).load()[0], dropped)
        return found

    def _copied(self, reference: Reference | None) -> tuple[str, str] | None:
        if reference is None or (model := reference.model(no_progress)) is None:
            return None
        sizes = [len(domain.labelled) for domain in model.domains]
        reference.stored = f"reference-{digest([model.digest, model.class_names, sizes])}.model"
        if not (self.folder / reference.stored).exists():
            model.save(self.folder / reference.stored)
        return reference.stored, reference.title

    def _opened(self, entry: tuple[str, str] | None) -> Reference | None:
        if entry is None:
            return None
        path, recipe = self.folder / Path(entry[0]).name, self.settings.recipe or "mitochondria"
        return Reference(lambda _: load_model(path), recipe, entry[1], entry[0])


def parse_settings(text: bytes, path: Path) -> Settings:
    try:
        values = json.loads(text)
        is_newer = values["version"] > _VERSION
        settings = None if is_newer else msgspec.convert(values, Settings, str_keys=True)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    if settings is None:
        raise InputError(f"{path} is from a newer segtransfer. Upgrade to open it.")
    return settings
