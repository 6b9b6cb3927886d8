"""Segment one image of a batch, unless that is done, and say how it went."""

import copy
import json
import logging
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from segtransfer import __version__
from segtransfer._errors import Cancelled, InputError
from segtransfer._options import EXTRAS, JOB_OPTIONS, ModelOptions, ObjectOptions, picked
from segtransfer._types import Progress, no_progress
from segtransfer._wording import Option
from segtransfer.io.images.image import Image
from segtransfer.io.images.opening import Opening, open_image
from segtransfer.jobs.record import WORK_KEYS, Summary, digest, is_same_work, recorded_in
from segtransfer.model.model import Model
from segtransfer.model.segment_job import OF_OBJECTS, SegmentJob, layers_for
from segtransfer.model.suitability import mismatch
from segtransfer.model.summary import note_assumptions
from segtransfer.studies.corrections import follow_corrections, open_result
from segtransfer.studies.image_list import BatchInput
from segtransfer.studies.ledger import Ledger, read_ledger, write_ledger
from segtransfer.studies.report import write_pictures
from segtransfer.studies.results import COMBINED, Outcome

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ItemSegmenter:
    """Picklable, so that a cluster's workers can each take whole images.

    ``options`` are those of ``run_batch`` without the resources, and ``within`` has each image's
    regions by its name.
    """

    model: Model
    folder: Path
    extension: str
    within: Mapping[str, Any]
    options: Mapping[str, Any]

    def outputs(self, item: BatchInput) -> dict[str, Path]:
        """Return the files that an image's results go to."""
        names = ["mask", *filter(self.options.get, EXTRAS)]
        endings = {n: COMBINED if n == "table" else f"{n}.{self.extension}" for n in names}
        return {name: self.folder / f"{item.name}_{ending}" for name, ending in endings.items()}

    def segment(
        self,
        item: BatchInput,
        progress: Progress = no_progress,
        most_voxels: float = math.inf,
        **resources: Any,
    ) -> Outcome | InputError | None:
        """Return an error in place of raising it, and None for an image that is too large."""
        try:
            image = open_image(item.url or item.path, **self._opening(item))
            if image.frames * math.prod(image.spatial_shape) > most_voxels:
                return None
            return self._segment(item, image, progress, resources)
        except Cancelled:
            raise
        except Exception as error:  # whatever one image does, the others are still wanted
            logger.debug("%s failed.", item.path, exc_info=error)
            if isinstance(error, InputError):  # a copy, since its traceback would hold the pixels
                return InputError(error.template, *error.values)
            return InputError(f"{type(error).__name__}: {error}")

    def _segment(
        self, item: BatchInput, image: Image, progress: Progress, resources: Mapping[str, Any]
    ) -> Outcome:
        model, chosen, paths = self.model, ModelOptions.of(self.options), self.outputs(item)
        if chosen.adapts:
            model = model.adapt(image, seed=chosen.seed, progress=progress, **chosen.calibration)
        options = {**self.options, **resources, **{name: paths.get(name) for name in EXTRAS}}
        options |= {"within": self.within.get(item.name), "mean_uncertainty": True}
        source = model.segmenter(image, layers=layers_for(options), threshold=chosen.threshold)
        job = SegmentJob(source, paths["mask"], **picked(options, *JOB_OPTIONS))
        ledger, overwrite = read_ledger(self.folder, item.name), bool(options.get("overwrite"))
        before = copy.deepcopy(ledger)
        files = _Files(paths, job, ObjectOptions.of(options), ledger)
        # A killed run may have published files that the ledger does not know yet.
        due = job.staging(overwrite).left_by_killed_run()
        due |= {name for name in paths.keys() - due if files.is_due(name, overwrite)}
        is_undone = ledger.corrected in (paths[name].name for name in due)
        if is_undone and "table" in paths and ledger.is_untouched(paths["table"]):
            due.add("table")
        ledger.image, ledger.mask = str(item.path), paths["mask"].name
        ledger.shape = [image.frames, *image.spatial_shape]
        if due or not ledger.run:
            ledger.run = self._run_record(item, source.metadata, options, ledger, due)
        if due or ledger != before or not ledger.slices:
            job.check_outputs()
            may_replace = overwrite or any(paths[name].exists() for name in due)
            with job.staging(may_replace).open(due) as staging:
                if due:
                    note_assumptions(model, source.image)
                    files.note_written(due, job.write(staging, progress))
                if (
                    "model_suits" not in ledger.summary
                    and (unlike := mismatch(model, source.image)) is not None
                ):
                    ledger.summary |= {
                        "model_mismatch": round(unlike, 3),
                        "model_suits": unlike <= 1,
                    }
                self._draw(item, image, ledger)
        is_corrected = follow_corrections(self.folder, item.name, ledger, image, options, progress)
        if is_corrected:
            self._draw(item, image, ledger)
        status: Literal["done", "skipped"] = "done" if due else "skipped"
        return Outcome(item.name, item.path, status, ledger.mask, ledger.summary, ledger.thumbnail)

    def _draw(self, item: BatchInput, image: Image, ledger: Ledger) -> None:
        shown = open_result(self.folder, ledger, image, ledger.corrected or ledger.mask)
        ledger.thumbnail, ledger.slices = write_pictures(self.folder, item.name, image, shown)
        write_ledger(self.folder, item.name, ledger)

    def _run_record(
        self,
        item: BatchInput,
        metadata: Mapping[str, Any],
        options: Mapping[str, Any],
        ledger: Ledger,
        due: set[str],
    ) -> dict[str, Any]:
        """Return what an audit needs to open the image again, and a Methods text to describe it."""
        within, objects = options["within"], ObjectOptions.of(options).given()
        is_path = isinstance(within, str | os.PathLike)
        record = {
            "version": __version__ if due else None,
            "model": self.model.digest,
            "recipe": metadata["recipe"],
            "classes": metadata["class_names"],
            "threshold": metadata["threshold"],
            "adapted": ModelOptions.of(options).adapts,
            "objects": objects if due & OF_OBJECTS else ledger.run.get("objects", objects),
            "opening": self._opening(item),
            "within": os.path.realpath(within) if is_path else within is not None,
        }
        return json.loads(json.dumps(record, default=str))

    def _opening(self, item: BatchInput) -> dict[str, Any]:
        given = picked(self.options, Opening).items()
        listed = {"spacing": item.spacing, "axes": item.axes}
        return listed | {key: value for key, value in given if value is not None}


@dataclass(frozen=True)
class _Files:
    """An image's output files, and what the ledger or the files themselves say of their making."""

    paths: Mapping[str, Path]
    job: SegmentJob
    objects: ObjectOptions
    ledger: Ledger

    def is_due(self, name: str, overwrite: bool) -> bool:
        """Whether a file is missing or outdated. One that may have been edited is kept."""
        path = self.paths[name]
        if not path.exists():
            return True
        is_untouched = self.ledger.is_untouched(path)
        if self._is_current(name):
            if not (is_untouched or overwrite):
                logger.info("%s has changed since it was written, so it is kept.", path.name)
            return overwrite and not is_untouched
        if not is_untouched and self._is_recorded(name):
            return False
        if overwrite or (is_untouched and name != "mask"):
            return True
        reason = "was made with another model, input or settings"
        raise InputError(
            "%s %s. Choose another folder, or pass %s to replace it.",
            path,
            reason if is_untouched else f"{reason}, or has been edited",
            Option("overwrite", True),
        )

    def note_written(self, names: set[str], summary: Summary) -> None:
        ledger = self.ledger
        is_new_mask = "mask" in names and not self._is_current("mask")
        if is_new_mask:
            ledger.summary, ledger.totals = {}, {}
        found = summary.recorded()
        ledger.summary = found | ledger.summary | {k: v for k, v in found.items() if v is not None}
        ledger.totals = summary.totals or ledger.totals
        # These numbers are of the model's own mask, so any corrections are measured again.
        if "table" in names or is_new_mask:
            ledger.corrected = ""
        ledger.corrected_stamp = "outdated" if ledger.corrected else ""
        for name in (name for name in self.paths if name in names):
            self.ledger.note(self.paths[name], self._digest(name, self.job.origin["class_names"]))

    def _is_current(self, name: str) -> bool:
        made_with, names = self.ledger.made_with(self.paths[name]), self.job.origin["class_names"]
        if made_with == self._digest(name):  # by release 4d7ddea, which left out the class names
            mask = self.paths["mask"]
            is_of_that_run = self.ledger.made_with(mask) == self._digest("mask")
            return is_of_that_run and recorded_in(mask).get("class_names", names) == names
        return made_with == self._digest(name, names)

    def _digest(self, name: str, *class_names: list[str]) -> str:
        settings = self.objects.key(self.job.min_voxels) if name in OF_OBJECTS else [None]
        return digest([[self.job.origin[key] for key in WORK_KEYS], *settings, *class_names])

    def _is_recorded(self, name: str) -> bool:
        """Ask a file that the ledger does not know, or for a table its mask, what made it."""
        if name == "table" and self.ledger.made_with(self.paths[name]):
            return False
        record = recorded_in(self.paths["mask" if name == "table" else name])
        if not is_same_work(record, self.job.origin):
            return False
        if name in OF_OBJECTS:
            recorded = ObjectOptions.of(record).key(record["min_voxels"])
            has_objects = record["summary"]["objects"] is not None
            return has_objects and recorded == self.objects.key(self.job.min_voxels)
        if name == "mask":
            self.ledger.summary = record["summary"]
        return True
