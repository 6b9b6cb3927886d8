"""Segment one image of a batch or take its mask, unless that is done, and renew its record."""

import json
import logging
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from segtransfer import __version__
from segtransfer._errors import Cancelled, InputError
from segtransfer._options import EXTRAS, JOB_OPTIONS, ModelOptions, picked
from segtransfer._types import Progress, no_progress
from segtransfer._wording import Option
from segtransfer.io.annotations.labels import open_regions
from segtransfer.io.images.geometry import Geometry
from segtransfer.io.images.image import Image
from segtransfer.io.images.opening import Opening, open_image
from segtransfer.io.images.stamps import files_stamp
from segtransfer.jobs.record import Summary, digest, is_same_work, recorded_in
from segtransfer.model.model import Model
from segtransfer.model.segment_job import OF_OBJECTS, SegmentJob, layers_for
from segtransfer.model.suitability import mismatch, refuse_if_ungradable
from segtransfer.model.summary import note_assumptions
from segtransfer.studies.corrections import follow_corrections
from segtransfer.studies.image_list import BatchInput
from segtransfer.studies.mask_job import MaskJob, MaskSource
from segtransfer.studies.migration import adopted, released_digests
from segtransfer.studies.pictures import write_pictures
from segtransfer.studies.records import (
    CORRECTABLE,
    GIVEN,
    BatchFolder,
    Record,
    Settings,
    input_hash,
    spacing_text,
)
from segtransfer.studies.results import COMBINED
from segtransfer.studies.stored_labels import blank_image, class_fractions, open_result

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ItemSegmenter:
    """Picklable, so that a cluster's workers can each take whole images.

    ``options`` are those of ``run_batch`` without the resources. ``within`` and ``sizes`` have each
    image's regions, and the voxel size that its row of the sheet gives, by its name. With no
    ``model``, each image comes with its mask.
    """

    model: Model | None
    folder: BatchFolder
    extension: str
    within: Mapping[str, Any]
    sizes: Mapping[str, Mapping[str, float]]
    options: Mapping[str, Any]

    def outputs(self, item: BatchInput) -> dict[str, str]:
        """Return the names of the files that an image's results go to."""
        kinds = ["mask", *filter(self.options.get, EXTRAS)]
        of_no_image = {"table": COMBINED, "outlines": self.options.get("outlines")}
        endings = {kind: of_no_image.get(kind, f"{kind}.{self.extension}") for kind in kinds}
        return {kind: f"{item.name}_{ending}" for kind, ending in endings.items()}

    def stamp(self, item: BatchInput) -> str:
        """Return what this computer sees at the paths of an image and its regions."""
        masks = item.mask.paths if item.mask else ()
        given = (None if item.url else item.path, self.within.get(item.name), *masks)
        paths = [Path(path) for path in given if isinstance(path, str | os.PathLike)]
        files = [next((p for p in path.parents if p.is_file()), path) for path in paths]
        return files_stamp(file for file in files if file.exists())

    def segment(
        self,
        task: tuple[BatchInput, str],
        progress: Progress = no_progress,
        most_voxels: float = math.inf,
        **resources: Any,
    ) -> Record | InputError | None:
        """Take an image with its ``stamp`` as the starting process sees it.

        Return an error in place of raising it, and None for an image that is too large.
        """
        item, stamp = task
        if item.fault:
            return item.fault
        try:
            if self.stamp(item) != stamp:
                raise InputError(
                    f"{item.path} is not the same file for the worker that took it. Keep the "
                    "inputs unchanged on storage that all workers share, and run again."
                )
            opening = self._opening(item)
            image = open_image(item.url or item.path, **opening)
            if image.frames * math.prod(image.spatial_shape) > most_voxels:
                return None
            with self.folder.locked(item.name):
                return self._segment(item, image, opening, progress, resources).without_thumbnail()
        except Cancelled:
            raise
        except Exception as error:  # whatever one image does, the others are still wanted
            logger.debug("%s failed.", item.path, exc_info=error)
            if isinstance(error, InputError):  # a copy, since its traceback would hold the pixels
                return InputError(error.template, *error.values)
            return InputError(f"{type(error).__name__}: {error}")

    def _opening(self, item: BatchInput) -> dict[str, Any]:
        """A sheet's pixel size goes before the option's, a manifest's and then the file's."""
        given = picked(self.options, Opening).items()
        opening: dict[str, Any] = {"spacing": item.spacing, "axes": item.axes}
        opening |= {key: value for key, value in given if value is not None}
        if not (sizes := dict(self.sizes.get(item.name, {}))):
            return opening
        if "z" not in sizes and (image := open_image(item.url or item.path, **opening)).is_3d:
            own = image.stored.geometry
            if "z" not in own.sizes:
                raise InputError(
                    f"{item.path} is a stack, but nothing gives the distance of its slices. Give "
                    "the sheet a column spacing in place of the pixel size, as in 40,5,5nm."
                )
            sizes["z"] = own.sizes["z"] * (1 if own.physical else sizes["x"] / own.sizes["x"])
        return opening | {"spacing": spacing_text(Geometry(sizes, physical=True))}

    def _segment(
        self,
        item: BatchInput,
        image: Image,
        opening: Mapping[str, Any],
        progress: Progress,
        resources: Mapping[str, Any],
    ) -> Record:
        folder, model, chosen = self.folder, self.model, ModelOptions.of(self.options)
        names = self.outputs(item)
        record = folder.read(item.name, Record)
        if record is None or not record.mask:
            found = adopted(folder, item.name, str(item.path), names["mask"])
            record = found or record or Record(item.name, str(item.path), "failed")
        if names.keys() & OF_OBJECTS:  # table, instances and outlines stay of the same objects
            names = {k: record.outputs[k] for k in OF_OBJECTS if k in record.outputs} | names
        if model is not None and chosen.adapts:
            model = model.adapt(image, seed=chosen.seed, progress=progress, **chosen.calibration)
        paths = {kind: folder.path / name for kind, name in names.items()}
        within = self.within.get(item.name)
        options = {**self.options, **resources, **{kind: paths.get(kind) for kind in EXTRAS}}
        options |= {"within": within, "mean_uncertainty": True}
        source: Any
        if model is not None:
            source = model.segmenter(image, layers=layers_for(options), threshold=chosen.threshold)
            job = SegmentJob(source, paths["mask"], **picked(options, *JOB_OPTIONS))
        else:
            source = MaskSource.of(item, image, opening["spacing"], bool(options.get("ridges")))
            job = MaskJob(source, paths["mask"], **picked(options, *JOB_OPTIONS))
            if source.image.spacing_nm != image.spacing_nm:  # only the mask states it
                opening = {**opening, "spacing": source.image.stored.geometry}
        files = _Files(folder, record, names, job, options, _is_same_image(record, item))
        due = files.due()
        self._note_making(record, item, job, opening, due)
        job.check_outputs()
        may_replace = options.get("overwrite") or any(paths[kind].exists() for kind in due)
        if due and model is not None:
            refuse_if_ungradable(source)
            note_assumptions(model, source.image)
        if due:
            with job.staging(bool(may_replace)).open(due) as staging:
                files.note_written(due, job.write(staging, progress))
                folder.write(item.name, record)
        is_judged = "model_suits" in record.summary
        if model is not None and not is_judged and (unlike := mismatch(model, image)) is not None:
            record.summary |= {"model_mismatch": round(unlike, 3), "model_suits": unlike <= 1}
        follow_corrections(folder, record, within, progress=progress, **resources)
        if not (record.slices and record.fractions):
            shown = source.image if record.settings.has_image else None
            labels = open_result(folder, record, shown)
            record.fractions = record.fractions or class_fractions(labels, within)
            write_pictures(folder.path, record, shown or blank_image(record), labels)
        folder.write(item.name, record)
        return record

    def _note_making(
        self,
        record: Record,
        item: BatchInput,
        job: SegmentJob,
        opening: Mapping[str, Any],
        due: set[str],
    ) -> None:
        """Note this run's input and settings, with which all its files are made or were made."""
        source: Any = job.source
        image, within = source.image, self.within.get(item.name)
        chosen = ModelOptions.of(self.options)
        numbers_objects = any(map(self.options.get, OF_OBJECTS))
        choices = chosen.calibration | {"threshold": chosen.threshold if chosen.adapts else None}
        if isinstance(opening["spacing"], Geometry):
            opening = {**opening, "spacing": spacing_text(opening["spacing"])}
        path = os.path.realpath(within) if isinstance(within, str | os.PathLike) else None
        is_same_image = _is_same_image(record, item)
        if self.model is None:
            record.given, making = source.files, {"model": GIVEN, **source.settings}
        else:
            record.given, making = {}, {"model": self.model.digest, "recipe": source.recipe.name}
            making["threshold"] = source.threshold
        estimates_min_size = record.settings.estimates_min_size
        if numbers_objects:
            is_default = self.options.get("min_size") is None
            estimates_min_size = is_default and str(job.objects.min_size).endswith("vx")
        record.settings = Settings(
            version=__version__ if "mask" in due else record.settings.version,
            classes=list(source.class_names),
            ridges=source.measures == "ridges",
            adapted=chosen.adapts,
            choices={name: value for name, value in choices.items() if value is not None},
            objects=job.objects.given() if numbers_objects else record.settings.objects,
            estimates_min_size=estimates_min_size,
            parting=source.parting,
            opening=dict(opening),
            within=path or within is not None,
            **making,
        )
        content = input_hash(item.path)
        if not is_same_image and record.input_hash not in ("", content):
            record.sample = {}  # it belongs to the other image that had this name
        record.image, record.input_hash = str(item.path), content
        record.status, record.error = "done" if due else "skipped", ""
        record.shape = [image.frames, *image.spatial_shape]
        geometry = image.stored.geometry
        record.voxel_sizes, record.has_pixel_size = geometry.sizes, geometry.physical


def _is_same_image(record: Record, item: BatchInput) -> bool:
    """Whether a record is of the image at this path, or of the one that has this mask."""
    masks = map(str, item.mask.paths if item.mask else ())
    return record.image == str(item.path) or not record.given.keys().isdisjoint(masks)


class _Files:
    """The files of one image that a run asks for, beside what the record says of their making."""

    def __init__(
        self,
        folder: BatchFolder,
        record: Record,
        names: Mapping[str, str],
        job: SegmentJob,
        options: Mapping[str, Any],
        is_same_image: bool,
    ) -> None:
        self.folder, self.record, self.names, self.job = folder, record, names, job
        self.overwrite = bool(options.get("overwrite"))
        # The copy of a given mask is no work of its own, and follows its original.
        self._is_copy = is_same_image and record.settings.are_given and isinstance(job, MaskJob)
        self._objects = job.objects.key(job.min_voxels)
        inputs = [job.source.image]
        if options["within"] is not None:
            inputs.append(open_regions(options["within"], inputs[0]).image)
        hashes = [(len(i.files) == 1 and input_hash(i.files[0])) or i.stamp() for i in inputs]
        self._work = [job.source.identity, job.source.class_names, hashes]

    def due(self) -> set[str]:
        """Return the kinds that are to be written, or refuse to replace what is to be kept."""
        record, is_edited = self.record, partial(self.folder.is_edited, self.record)
        # A killed run may have published files that the record does not know yet.
        due = self.job.staging(self.overwrite).left_by_killed_run()
        due |= {kind for kind in self.names if kind not in due and self._is_due(kind)}
        if self.names["mask"] != record.mask and record.corrected and not self.overwrite:
            raise InputError(
                "%s has been corrected, and a mask in another format would lose that. Keep to its "
                "%s, or pass %s.",
                *(record.corrected, Option("format"), Option("overwrite", True)),
            )
        if record.corrected in (self.names[kind] for kind in due):
            due |= {kind for kind in OF_OBJECTS & self.names.keys() if not is_edited(kind)}
        self._is_new_mask = "mask" in due and not self._is_current("mask")
        for kind in self.names.keys() - due:  # an earlier release's digest gives way to today's
            record.outputs[kind] = self.names[kind]
            record.files[self.names[kind]].made_with = self._made_with(kind)
        return due

    def _is_due(self, kind: str) -> bool:
        name = self.names[kind]
        if not (self.folder.path / name).exists():
            return True
        is_edited = self.folder.is_edited(self.record, kind, name)
        if self._is_current(kind) or (is_edited and self._says_it_is_current(kind)):
            return is_edited and self.overwrite
        if self.overwrite or not (is_edited or (kind == "mask" and not self._is_copy)):
            return True
        reason = "was made with another model, input or settings"
        raise InputError(
            "%s %s. Choose another folder, or pass %s to replace it.",
            self.folder.path / name,
            f"{reason}, or has been edited" if is_edited else reason,
            Option("overwrite", True),
        )

    def _made_with(self, kind: str) -> str:
        return digest([self._work, self._objects if kind in OF_OBJECTS else None])

    def _is_current(self, kind: str) -> bool:
        record, name = self.record, self.names[kind]
        if name not in record.files or (kind in CORRECTABLE and record.outputs.get(kind) != name):
            return False
        if (made_with := record.files[name].made_with) == self._made_with(kind):
            return True
        if kind == "instances" and not made_with:  # the user has put them there
            return self._is_current("mask")
        released = released_digests(
            self.job.origin, self._objects if kind in OF_OBJECTS else [None]
        )
        return made_with in released and record.settings.classes == self.job.origin["class_names"]

    def _says_it_is_current(self, kind: str) -> bool:
        """Ask an extra image that the record does not know what made it."""
        notes = {} if kind in CORRECTABLE else recorded_in(self.folder.path / self.names[kind])
        return is_same_work(notes, self.job.origin)

    def note_written(self, due: set[str], summary: Summary) -> None:
        folder, record = self.folder, self.record
        if self._is_new_mask:
            record.summary, record.totals, record.measured = {}, {}, {}
            record.corrected, record.deleted = "", []
            record.outputs = {k: n for k, n in record.outputs.items() if k in self.names}
            if not self.names.keys() & OF_OBJECTS:
                record.settings.objects = {}
        for kind in due:
            folder.note_written(record, kind, self.names[kind], self._made_with(kind))
        if not due & {"mask", *OF_OBJECTS}:
            return
        found = summary.recorded()
        record.summary = found | record.summary | {k: v for k, v in found.items() if v is not None}
        record.totals = summary.totals or record.totals
        if "mask" in due:
            record.in_view = list(summary.in_view) if summary.in_view else None
            record.framing = json.loads(json.dumps(summary.framing))
        if due & {"mask", "instances"}:
            record.slices = []  # so that the report's pictures are drawn again
        contents = folder.contents(record)
        if record.corrected or any(folder.is_edited(record, kind) for kind in contents):
            # What was written is of the model's own mask, so the corrections are followed again.
            record.measured |= dict.fromkeys(due & OF_OBJECTS or ["mask"], "")
        else:
            record.measured = contents
            has_one_class = len(record.settings.classes) == 1
            record.fractions = [summary.foreground_fraction] if has_one_class else []
