"""Manifests: one TOML file per data set, with its files, pairing, spacing, splits and credit."""

import logging
import os
import tomllib
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from segtransfer._errors import InputError
from segtransfer._wording import Option
from segtransfer.io.annotations.pairing import images_and_labels, pair_by_name
from segtransfer.io.faults import listed, reading
from segtransfer.io.images.geometry import parse_spacing
from segtransfer.io.text import read_text

logger = logging.getLogger(__name__)
_TEXTS = ("name", "description", "credit", "terms", "home", "recipe", "folder", "spacing", "axes")
_PATTERNS = ("images", "labels", "masks")
_COUNTS = ("first", "last", "count")


class Entry(NamedTuple):
    """One image with its labels, its field of view if any, and options for ``open_image``."""

    image: Path
    labels: Path
    mask: Path | None
    spacing: str | None
    axes: str | None


@dataclass(frozen=True)
class Split:
    """Patterns below the data folder; ``count`` images match, of which some may be taken."""

    images: str
    labels: str
    masks: str | None = None
    first: int | None = None
    last: int | None = None
    count: int | None = None


@dataclass(frozen=True)
class Manifest:
    """A data set. ``folder`` is its usual place below a root that holds several sets."""

    path: Path
    name: str
    description: str = ""
    credit: str = ""
    terms: str = ""
    home: str = ""
    recipe: str | None = None
    folder: str = ""
    spacing: str | None = None
    axes: str | None = None
    splits: dict[str, Split] = field(default_factory=dict)

    def attribution(self) -> dict[str, str]:
        """Return what a model that is trained on the set says of it."""
        return {key: getattr(self, key) for key in ("name", "credit", "terms", "home")}

    def entries(self, data_dir: str | os.PathLike[str], split: str | None = None) -> list[Entry]:
        """Return the files of one split: the training one by default, or ``"all"``.

        ``data_dir`` is the set's own folder, or a root above it.
        """
        if split == "all" and split not in self.splits:
            found = (entry for name in self.splits for entry in self.entries(data_dir, name))
            return list(dict.fromkeys(found))
        split = split or ("train" if "train" in self.splits else next(iter(self.splits)))
        if split not in self.splits:
            raise InputError(
                f"{self.path} has no split {split!r}. Choose from {listed([*self.splits, 'all'])}."
            )
        chosen = self.splits[split]
        root, images = self._find_images(Path(data_dir), chosen)
        if chosen.count not in (None, len(images)) and (chosen.first or chosen.last):
            raise InputError(
                f"{root} has {len(images)} images as {chosen.images}, but the splits of "
                f"{self.name} are made for {chosen.count}. Complete the set from {self.home}."
            )
        images = images[: chosen.first][-(chosen.last or 0) :]
        labels = self._partners(root, images, chosen.labels, "labels")
        masks: list[Any] = [None] * len(images)
        if chosen.masks and self._glob(root, chosen.masks):
            masks = self._partners(root, images, chosen.masks, "masks")
        elif chosen.masks:  # not every copy of a set has them
            logger.warning("%s holds no %s, so whole images are used.", root, chosen.masks)
        return [
            Entry(*files, self.spacing, self.axes)
            for files in zip(images, labels, masks, strict=True)
        ]

    def _find_images(self, data_dir: Path, split: Split) -> tuple[Path, list[Path]]:
        parts = PureWindowsPath(self.folder).parts
        for start in range(len(parts) + 1):
            root = data_dir.joinpath(*parts[start:])
            if images := self._glob(root, split.images):
                return root, images
        raise InputError(
            "%s holds no %s, which %s needs. Point %s at the folder of %s.",
            *(data_dir, split.images, self.path.name, Option("data")),
            f"{self.name} (from {self.home})" if self.home else self.name,
        )

    def _partners(self, root: Path, images: list[Path], pattern: str, what: str) -> list[Path]:
        found = self._glob(root, pattern)
        if len(images) == len(found) == 1 and not set("*?[") & set(pattern):
            return found
        return pair_by_name(images, found, f"{what} {root / pattern}")

    def _glob(self, root: Path, pattern: str) -> list[Path]:
        with reading(self.path, "a manifest"):
            return images_and_labels(root.glob(pattern.replace("\\", "/")))


def read_manifest(path: str | os.PathLike[str]) -> Manifest:
    """Read and check a manifest, which has these keys::

    name = "stare"           # also: credit, description, terms, home
    recipe = "ridges"        # also: spacing, axes
    folder = "ridges/stare"  # so that the data's folder may be the set's, or a root above it
    images = "images/*"      # patterns below that folder; a split may have its own
    labels = "labels/*"
    masks = "masks/*"        # optional fields of view
    count = 20               # how many images first and last assume

    [splits.train]           # the default split; "all" joins them
    first = 10               # or last
    """
    path = Path(path)
    text = read_text(path, "a TOML manifest")
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct that line.") from None
    if isinstance(table.get("table"), dict):
        raise InputError(
            f"{path} describes a table of cells, but images are needed. Fit tables with "
            "segtransfer.MarginalSVC, as pipelines/papers/cytometry.py does."
        )
    tables = table.pop("splits", {"train": {}})
    _check_keys(path, table, (*_TEXTS, *_PATTERNS, "count"))
    if not (isinstance(tables, dict) and tables and all(type(t) is dict for t in tables.values())):
        raise InputError(f"{path} has splits that are not tables. Write each as [splits.NAME].")
    shared = {key: table.pop(key) for key in (*_PATTERNS, "count") if key in table}
    splits = {}
    for name, own in tables.items():
        _check_keys(path, own, (*_PATTERNS, *_COUNTS))
        for key in ("images", "labels"):
            if not (shared | own).get(key):
                raise InputError(
                    f'{path} has no {key} for the split {name!r}. Add {key} = "{key}/*.tif".'
                )
        splits[name] = Split(**(shared | own))
    if "spacing" in table:
        try:
            parse_spacing(table["spacing"], "yx")
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return Manifest(path, **{"name": path.stem, **table}, splits=splits)


def _check_keys(path: Path, table: dict[str, Any], known: tuple[str, ...]) -> None:
    for key, value in table.items():
        if key not in known:
            choices = get_close_matches(key, known, 1) or known
            raise InputError(f"{path} has the unknown key {key!r}. Use {listed(choices, 20)}.")
        if key in _COUNTS:
            valid, needed = type(value) is int and value > 0, "a positive whole number"
        elif key in (*_PATTERNS, "folder"):
            needed = "a path in quotes that stays below the data folder"
            valid = isinstance(value, str) and value.isprintable() and _stays_below(value)
        else:
            valid, needed = isinstance(value, str), "text in quotes"
        if not valid:
            raise InputError(f"{path} has {key} = {value!r}, but {needed} is needed.")


def _stays_below(pattern: str) -> bool:
    path = PureWindowsPath(pattern)
    return not path.anchor and ".." not in path.parts
