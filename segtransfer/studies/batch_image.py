"""Segment one image of a batch, unless that is done, and say how it went."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from segtransfer._errors import Cancelled, InputError
from segtransfer._grid import whole
from segtransfer._types import PathLike, Progress, no_progress
from segtransfer._wording import Option
from segtransfer.io.annotations.labels import open_regions
from segtransfer.io.images.image import Image
from segtransfer.io.images.opening import open_image
from segtransfer.jobs.record import (
    WORK_KEYS,
    Summary,
    digest,
    is_same_work,
    provenance,
    recorded_in,
)
from segtransfer.jobs.region import Within
from segtransfer.model.model import Model
from segtransfer.objects.mask import parse_min_size
from segtransfer.studies.image_list import BatchInput
from segtransfer.studies.ledger import FOLDER, Ledger, read_ledger, write_ledger
from segtransfer.studies.objects_table import COMBINED
from segtransfer.studies.report import Outcome, recorded_outcome, thumbnail
from segtransfer.tiles.source import TileSource

logger = logging.getLogger(__name__)

_OF_OBJECTS = {"instances", "table"}


@dataclass(frozen=True)
class BatchSettings:
    """What is done to every image.

    Attributes
    ----------
    extras
        Outputs besides the mask: "scores", "uncertainty", "centrelines", "instances", "table".
    adapt
        Adapt the model to each image first, without clicks.
    choices
        ``polarity``, ``scale`` or ``field_of_view``, as in ``Model.adapt``; they imply ``adapt``.
    opening
        Options for ``open_image``.
    overwrite
        Replace edited results, and those of another model or input.
    within
        The regions of each image, by its name.
    """

    extras: tuple[str, ...] = ()
    extension: str = "tif"
    ome_zarr_version: str = "0.5"
    min_size: str | float | None = None
    threshold: float | None = None
    adapt: bool = False
    choices: Mapping[str, Any] = field(default_factory=dict)
    opening: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    overwrite: bool = False
    within: Mapping[str, Any] = field(default_factory=dict)
    split_objects: bool = False
    work_dir: PathLike | None = None


@dataclass(frozen=True)
class ItemSegmenter:
    """Picklable, so that a cluster's workers can each take whole images."""

    model: Model
    folder: Path
    settings: BatchSettings

    def outputs(self, item: BatchInput) -> dict[str, Path]:
        """Return the files that an image's results go to."""
        endings = {n: f"{n}.{self.settings.extension}" for n in ("mask", *self.settings.extras)}
        endings |= {"table": COMBINED} if "table" in endings else {}
        return {name: self.folder / f"{item.name}_{ending}" for name, ending in endings.items()}

    def on_one_core(self, item: BatchInput, most_voxels: int) -> Outcome | InputError | None:
        """Segment a small image; leave a larger one, and return None."""
        try:
            image = self._open(item)
        except Exception as error:
            return _failure(item, error)
        depth, height, width = image.spatial_shape
        if image.frames * depth * height * width > most_voxels:
            return None
        return self.segment(item, image=image, workers=1)

    def segment(
        self,
        item: BatchInput,
        progress: Progress = no_progress,
        image: Image | None = None,
        **resources: Any,
    ) -> Outcome | InputError:
        """Never raises for a fault of the image. ``resources`` are as for ``segment_to_file``."""
        try:
            return self._segment(item, image or self._open(item), progress, resources)
        except Cancelled:
            raise
        except Exception as error:  # whatever one image does, the others are still wanted
            return _failure(item, error)

    def _open(self, item: BatchInput) -> Image:
        given = {name: value for name, value in self.settings.opening.items() if value is not None}
        return open_image(
            item.url or item.path, **{"spacing": item.spacing, "axes": item.axes} | given
        )

    def _segment(
        self, item: BatchInput, image: Image, progress: Progress, resources: Mapping[str, Any]
    ) -> Outcome:
        settings, model, outputs = self.settings, self.model, self.outputs(item)
        if settings.adapt or settings.choices:
            model = model.adapt(image, seed=settings.seed, progress=progress, **settings.choices)
        source: TileSource = model.segmenter(image, threshold=settings.threshold)
        if (within := settings.within.get(item.name)) is not None:
            source = Within(source, open_regions(within, image))
        work = _Work(
            provenance(source, whole(image.spatial_shape)),
            parse_min_size(settings.min_size, image),
            settings.split_objects,
            read_ledger(self.folder, item.name),
        )
        due = work.due(outputs, settings.overwrite)
        if due:
            # A mask that stays is computed again for the other outputs, but in a place of its own.
            spare = self.folder / FOLDER / f"{item.name}_mask.tif"
            extras: dict[str, Any] = {name: due[name] for name in due.keys() - {"mask"}}
            has_objects = bool(due.keys() & _OF_OBJECTS)
            summary = model.segment_to_file(
                image,
                due.get("mask", spare),
                **extras,
                min_size=settings.min_size if has_objects else None,
                within=within,
                work_dir=settings.work_dir,
                split=settings.split_objects and has_objects,
                threshold=settings.threshold,
                mean_uncertainty=True,
                ome_zarr_version=settings.ome_zarr_version,
                overwrite=settings.overwrite
                or any(path.exists() for path in (spare, *due.values())),
                progress=progress,
                **resources,
            )
            spare.unlink(missing_ok=True)
            work.note_written(due, summary, outputs["mask"])
        ledger = work.ledger
        ledger.image, ledger.mask = str(item.path), outputs["mask"].name
        if due or not ledger.thumbnail:
            ledger.thumbnail = thumbnail(image, open_image(outputs["mask"]))
            write_ledger(self.folder, item.name, ledger)
        return recorded_outcome(item.name, ledger, "done" if due else "skipped")


@dataclass(frozen=True)
class _Work:
    """Decides which of an image's files are to be written."""

    origin: dict[str, Any]
    min_voxels: int
    split: bool
    ledger: Ledger

    def due(self, outputs: Mapping[str, Path], overwrite: bool) -> dict[str, Path]:
        """Return the missing and the outdated files, but never one that may have been edited."""
        ledger, due = self.ledger, {}
        for name, path in outputs.items():
            if not path.exists():
                due[name] = path
                continue
            is_untouched = ledger.is_untouched(path)
            if ledger.made_with(path) == self._digest(name):
                if overwrite and not is_untouched:
                    due[name] = path
                elif not is_untouched:
                    logger.info("%s has changed since it was written, so it is kept.", path.name)
            elif not is_untouched and self._is_recorded(name, path, outputs["mask"]):
                continue
            elif overwrite or (is_untouched and name != "mask"):
                due[name] = path
            else:
                reason = "was made with another model, input or settings"
                raise InputError(
                    "%s %s. Choose another folder, or pass %s to replace it.",
                    path,
                    reason if is_untouched else f"{reason}, or has been edited",
                    Option("overwrite", True),
                )
        return due

    def note_written(self, written: Mapping[str, Path], summary: Summary, mask: Path) -> None:
        is_same_mask = "mask" not in written or self.ledger.made_with(mask) == self._digest("mask")
        found = summary.recorded()
        earlier = self.ledger.summary if is_same_mask else {}
        self.ledger.summary = {
            key: earlier.get(key) if value is None else value for key, value in found.items()
        }
        for name, path in written.items():
            self.ledger.note(path, self._digest(name))

    def _digest(self, name: str) -> str:
        work = [self.origin[key] for key in WORK_KEYS]
        if name not in _OF_OBJECTS:
            return digest([work, None])
        return digest([work, self.min_voxels, *(["split"] if self.split else [])])

    def _is_recorded(self, name: str, path: Path, mask: Path) -> bool:
        """Ask a file that the ledger does not know, or for a table its mask, what made it."""
        if name == "table" and self.ledger.made_with(path):
            return False
        record = recorded_in(mask if name == "table" else path)
        if not is_same_work(record, self.origin):
            return False
        if name in _OF_OBJECTS and (
            record["summary"]["objects"] is None
            or (record["min_voxels"], record.get("split", False)) != (self.min_voxels, self.split)
        ):
            return False
        if name == "mask":
            self.ledger.summary = record["summary"]
        return True


def _failure(item: BatchInput, error: Exception) -> InputError:
    logger.debug("%s failed.", item.path, exc_info=error)
    if isinstance(error, InputError):
        return InputError(error.template, *error.values)  # its traceback would hold the pixels
    return InputError(f"{type(error).__name__}: {error}")
