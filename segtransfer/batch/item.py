"""Segment one image of a batch, unless that is done, and say how it went."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from segtransfer._errors import Cancelled, InputError
from segtransfer._types import Progress, no_progress
from segtransfer.batch.inputs import BatchInput
from segtransfer.batch.report import Outcome
from segtransfer.batch.thumbnail import thumbnail
from segtransfer.io.images.image import Image
from segtransfer.io.images.opening import open_image
from segtransfer.jobs.job import SegmentJob, Summary, finished_summary, is_finished
from segtransfer.jobs.options import parse_min_size
from segtransfer.model.model import Model
from segtransfer.model.summary import note_assumptions
from segtransfer.tiles.source import TileSource

logger = logging.getLogger(__name__)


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
        Replace the results of another model or input. Finished ones are kept either way.
    """

    extras: tuple[str, ...] = ()
    extension: str = "tif"
    ome_zarr_version: str = "0.5"
    min_size: str | None = None
    threshold: float | None = None
    adapt: bool = False
    choices: Mapping[str, Any] = field(default_factory=dict)
    opening: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    overwrite: bool = False


@dataclass(frozen=True)
class ItemSegmenter:
    """Picklable, so that a cluster's workers can each take whole images."""

    model: Model
    folder: Path
    settings: BatchSettings

    def outputs(self, item: BatchInput) -> dict[str, Path]:
        """Return the files that an image's results go to."""
        endings = {n: f"{n}.{self.settings.extension}" for n in ("mask", *self.settings.extras)}
        endings |= {"table": "objects.csv"} if "table" in endings else {}
        return {name: self.folder / f"{item.name}_{ending}" for name, ending in endings.items()}

    def on_one_core(self, item: BatchInput, most_voxels: int) -> Outcome | None:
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
    ) -> Outcome:
        """Never raises for a fault of the image. ``resources`` are those of ``SegmentJob``."""
        try:
            return self._segment(item, image or self._open(item), progress, resources)
        except Cancelled:
            raise
        except Exception as error:  # whatever one image does, the others are still wanted
            return _failure(item, error)

    def _open(self, item: BatchInput) -> Image:
        given = {name: value for name, value in self.settings.opening.items() if value is not None}
        return open_image(item.path, **{"spacing": item.spacing, "axes": item.axes} | given)

    def _segment(
        self, item: BatchInput, image: Image, progress: Progress, resources: Mapping[str, Any]
    ) -> Outcome:
        settings, model, outputs = self.settings, self.model, self.outputs(item)
        if settings.adapt or settings.choices:
            model = model.adapt(image, seed=settings.seed, progress=progress, **settings.choices)
        layers = ["mask", "uncertainty"] + ["scores"] * bool({"scores", "table"} & set(outputs))
        source = model.segmenter(image, layers=layers, threshold=settings.threshold)
        summary = finished_summary(outputs["mask"], source)
        is_complete = summary is not None and self._has_extras(outputs, source, summary)
        if summary is None or not is_complete:
            note_assumptions(model, image)
            summary = SegmentJob(
                source,
                outputs["mask"],
                **{name: outputs[name] for name in settings.extras},  # type: ignore[arg-type]
                min_size=settings.min_size,
                ridges=model._recipe.is_ridges,
                overwrite=settings.overwrite or summary is not None,  # the same mask again
                ome_zarr_version=settings.ome_zarr_version,
                **resources,
            ).run(progress)
        return Outcome(
            item.name,
            item.path,
            "skipped" if is_complete else "done",
            outputs["mask"].name,
            summary.recorded(),
            thumbnail=thumbnail(image, open_image(outputs["mask"])),
        )

    def _has_extras(
        self, outputs: Mapping[str, Path], source: TileSource, summary: Summary
    ) -> bool:
        if summary.mean_uncertainty is None:
            return False
        if outputs.keys() & {"instances", "table"}:
            record = open_image(outputs["mask"]).stored.provenance or {}
            min_voxels = parse_min_size(self.settings.min_size, source.image)
            if summary.objects is None or record.get("min_voxels") != min_voxels:
                return False
        return all(
            outputs[name].exists() if name == "table" else is_finished(outputs[name], source)
            for name in self.settings.extras
        )


def _failure(item: BatchInput, error: Exception) -> Outcome:
    logger.debug("%s failed.", item.path, exc_info=error)
    reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return Outcome(item.name, item.path, "failed", error=" ".join(reason.split()))
