"""The files from which a session reopens whole after a quit or a crash."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from segtransfer._errors import InputError
from segtransfer._types import no_progress
from segtransfer.interactive.lessons import Scene
from segtransfer.interactive.marks import Marks, as_table, click_marks, read_strokes, write_strokes
from segtransfer.interactive.reference import LEARNT, Marked, Reference
from segtransfer.io.annotations.clicks import read_clicks, write_clicks
from segtransfer.io.atomic import atomic_path
from segtransfer.io.faults import reading
from segtransfer.io.images.image import Image
from segtransfer.io.images.opening import open_image
from segtransfer.io.user_folders import autosave_root
from segtransfer.jobs.record import digest
from segtransfer.model.model import Model, load_model

SETTINGS = "session.json"
_SCENE = "scene.npz"
_VERSION = 2


def set_aside(path: Path, reason: str) -> Path:
    """Rename a file or folder in place of deleting it."""
    number = len(list(path.parent.glob(f"{path.name}*")))
    return path.rename(f"{path}-{reason}-{number}")


@contextmanager
def reading_saved(path: Path) -> Iterator[None]:
    """Set a file or folder aside if it cannot be read, so that the next save cannot destroy it."""
    try:
        with reading(path, "saved work"):
            yield
    except InputError as error:
        aside = set_aside(path, "damaged")
        raise InputError("%s Its contents were moved to %s.", error, aside) from None


@contextmanager
def reporting(failed: Callable[[Exception], None], note: str = "%s") -> Iterator[None]:
    """Report a file that cannot be read or written, and go on without it."""
    try:
        yield
    except (InputError, OSError) as error:
        failed(InputError(note, error))


def write_json(path: Path, content: Any) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(json.dumps(msgspec.to_builtins(content)), "ascii")


class Autosave:
    """Keeps an image's marks as clicks CSV files, in a folder named after the image's content."""

    def __init__(self, image: Image) -> None:
        self.folder = autosave_root() / image.fingerprint()
        self._image = image
        self.unnamed = Image(image.stored, channel=image.channel)  # it may have been renamed
        self._saved_strokes: Marks | None = None
        self._saved_names: dict[int, str] | None = None

    def load(self) -> tuple[Marks, dict[int, str]]:
        """Return the marks and the names of added classes."""
        marks: Marks = ()
        names: dict[int, str] = {}
        with reading_saved(self.folder):
            if (path := self.folder / "scribbles.csv").exists():
                marks += read_strokes(path, self.unnamed)
            if (path := self.folder / "clicks.csv").exists():
                marks += click_marks(read_clicks(path, self.unnamed))
            if (path := self.folder / "classes.json").exists():
                names = {int(n): str(name) for n, name in json.loads(path.read_bytes()).items()}
        return marks, names

    def load_lessons(self) -> Marks:
        """Return what the model has been taught of the corrections."""
        lessons: Marks = ()
        if (path := self.folder / "lessons.csv").exists():
            with reading_saved(path):
                lessons += read_strokes(path, self.unnamed)
        if (path := self.folder / "lesson-clicks.csv").exists():
            with reading_saved(path):
                lessons += click_marks(read_clicks(path, self.unnamed))
        return lessons

    def load_scene(self) -> Scene | None:
        if not (path := self.folder / _SCENE).exists():
            return None
        with reading_saved(path):
            return Scene.read(path)

    def save_lessons(self, lessons: Marks, scene: Scene | None) -> None:
        if scene is None:
            (self.folder / _SCENE).unlink(missing_ok=True)
        else:
            scene.write(self.folder / _SCENE)
        write_strokes(self.folder / "lessons.csv", lessons, self._image)
        clicks = as_table(lessons, strokes=False)
        write_clicks(self.folder / "lesson-clicks.csv", clicks, self._image)

    def save(self, marks: Marks, names: dict[int, str]) -> None:
        strokes = tuple(mark for mark in marks if mark.is_stroke)
        if strokes != self._saved_strokes:  # they can be many, and would slow every click
            write_strokes(self.folder / "scribbles.csv", strokes, self._image)
            self._saved_strokes = strokes
        write_clicks(self.folder / "clicks.csv", as_table(marks, strokes=False), self._image)
        if names != self._saved_names:
            write_json(self.folder / "classes.json", names)
            self._saved_names = names


@dataclass
class SavedChoices:
    """What ``session.json`` holds.

    Attributes
    ----------
    reference, earlier
        The file and the title of the reference, and of the one from before the last learning.
    opening
        The user's options for ``open_image``.
    dropped
        By an image's fingerprint, the reference's clicks that the user removed.
    current, marked
        In a series: the image that was open last, and by fingerprint those that have work.
    images, status, min_size
        In a series: all its images, by place what was done to each, and their objects' least size.
    masks, classes
        In a series: another program's masks of its images, as ``batch`` takes them.
    origin
        The file name of the reference that the user chose, before any learning.
    round, earlier_round
        Which learning made the reference, and the earlier one, with 0 for none.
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
    images: list[str] = field(default_factory=list)
    status: dict[int, str] = field(default_factory=dict)
    min_size: str = ""
    masks: str | None = None
    classes: str | None = None
    origin: str | None = None
    round: int = 0
    earlier_round: int = 0
    colours: dict[int, str] = field(default_factory=dict)
    brush: int = 10


class Workspace:
    """The folder of one image, or of a series whose clicks are pooled. It is thread-safe."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.series, self.settings = folder, list[str](), SavedChoices()
        self._lock = threading.RLock()

    def load(self) -> None:
        if (path := self.folder / SETTINGS).exists():
            with reading_saved(path):
                self.settings = parse_settings(path.read_bytes(), path)

    def update(self, **changes: Any) -> None:
        with self._lock:
            settings = SavedChoices(**vars(self.settings) | changes)
            if settings != self.settings:
                write_json(self.folder / SETTINGS, settings)
                self.settings = settings

    def keep(self, reference: Reference, earlier: Reference | None) -> None:
        """Copy the models in, since their files may be moved or replaced. This may take a while."""
        entries = [self._copied(one) for one in (reference, earlier)]
        with self._lock:
            self.update(reference=entries[0], earlier=entries[1], recipe=reference.recipe)
            if reference.title != LEARNT:
                self.update(origin=reference.stored)
            for path in self.folder.glob("reference-*.model"):
                if path.name not in (entry[0] for entry in entries if entry):
                    path.unlink()

    def references(self) -> tuple[Reference, Reference | None] | None:
        """Return the reference and the earlier one, or None if none was ever chosen here."""
        settings = self.settings
        if settings.recipe is None:
            return None
        reference, earlier = self._opened(settings.reference), self._opened(settings.earlier)
        if earlier is None and reference is not None and reference.title == LEARNT:
            earlier = Reference(recipe=settings.recipe)
        return reference or Reference(recipe=settings.recipe), earlier

    def has_origin(self, reference: Reference) -> bool:
        """Whether the saved work started from this reference. This loads it."""
        model, saved = reference.model(no_progress), self.settings
        names = (saved.origin, saved.reference and saved.reference[0])
        return model is not None and _file_name(model) in names

    def others(self, image: Image, failed: Callable[[Exception], None]) -> dict[int, Marked]:
        """Return the series' other images that have work, by their place in it."""
        found = {}
        for fingerprint, number in self.settings.marked.items():
            if fingerprint == image.fingerprint() or number >= len(self.series):
                continue
            with reporting(failed, "The work on one image of the series is left out. %s"):
                other = open_image(self.series[number], **self.settings.opening)
                dropped = frozenset(self.settings.dropped.get(fingerprint, ()))
                saved = Autosave(other)
                marks = saved.load()[0] + saved.load_lessons()
                found[number] = Marked(other, marks, dropped, saved.load_scene())
        return found

    def _copied(self, reference: Reference | None) -> tuple[str, str] | None:
        if reference is None or (model := reference.model(no_progress)) is None:
            return None
        reference.stored = _file_name(model)
        if not (self.folder / reference.stored).exists():
            model.save(self.folder / reference.stored)
        return reference.stored, reference.title

    def _opened(self, entry: tuple[str, str] | None) -> Reference | None:
        if entry is None:
            return None
        path, recipe = self.folder / Path(entry[0]).name, self.settings.recipe or "mitochondria"
        return Reference(lambda _: load_model(path), recipe, entry[1], entry[0])


def _file_name(model: Model) -> str:
    sizes = [len(domain.labelled) for domain in model.domains]
    return f"reference-{digest([model.digest, model.class_names, sizes])}.model"


def parse_settings(text: bytes, path: Path) -> SavedChoices:
    with reading(path, "a session's settings"):
        values = json.loads(text)
        if values["version"] > _VERSION:
            raise InputError(f"{path} is from a newer segtransfer. Upgrade to open it.")
        if values["version"] == 1 and values.get("recipe") == "mitochondria":
            values["recipe"] = "mitochondria-filters"  # which that name meant then
        return msgspec.convert(values | {"version": _VERSION}, SavedChoices, str_keys=True)
