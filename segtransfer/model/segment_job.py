"""Segment an image from storage to storage: the one job behind the commands and the plugin."""

from __future__ import annotations

import math
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from segtransfer._cache import CACHE
from segtransfer._errors import InputError
from segtransfer._grid import TileGrid, shape_of
from segtransfer._options import OutputOptions, SegmentOptions, picked
from segtransfer._types import PathLike, Progress, Region, no_progress
from segtransfer._wording import Option
from segtransfer.io.address import Address
from segtransfer.io.annotations.labels import open_regions
from segtransfer.io.atomic import local_path
from segtransfer.io.images.image import Image
from segtransfer.io.images.opening import ImageSource, Opening, open_image
from segtransfer.jobs.outputs import check_outputs, write_layer
from segtransfer.jobs.plan import (
    TilePlan,
    compute_missing_tiles,
    open_stores,
    sample_tile,
)
from segtransfer.jobs.record import Estimate, Summary, digest, is_same_work, provenance, recorded_in
from segtransfer.jobs.region import Within, parse_roi
from segtransfer.jobs.staging import WorkFolder
from segtransfer.jobs.uploading import UploadFolder, is_upload, place_of
from segtransfer.measuring.results import RIDGE_TOTALS, measurements_of
from segtransfer.objects.mask import Mask, parse_min_size, read_greys, read_window
from segtransfer.tiles.budget import BASE_BYTES, check_workers, parse_memory
from segtransfer.tiles.scheduling import open_runner
from segtransfer.tiles.source import OWN_SCORES, TileSource
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.sweep import SWEEP_BYTES
from segtransfer.tiles.workers import Runner

if TYPE_CHECKING:
    from distributed import Client

    from segtransfer.objects.numbering import Instances

# Below this, waiting for the disk would take longer than computing a lost tile again.
_DURABLE_VOXELS = 1 << 24


def open_for_job(
    source: ImageSource, output: PathLike, options: Mapping[str, Any], dry_run: bool
) -> Image:
    """Open an image, and refuse bad outputs before time is spent on adapting a model to it."""
    image, asked = open_image(source, **picked(options, Opening)), SegmentOptions.of(options)
    if asked.roi is not None:
        image = image.with_hints((t, parse_roi(asked.roi, image)) for t in range(image.frames))
    named = {"mask": output, **asked.extras}
    paths = {name: place_of(path, asked.work_dir) for name, path in named.items()}
    may_exist = OutputOptions.of(options).overwrite or dry_run or bool(asked.work_dir)
    check_outputs(paths, [image, asked.within], overwrite=may_exist)
    return image


def layers_for(options: Mapping[str, Any]) -> list[str]:
    """Return the layers that a job with these options needs from its source."""
    asked = SegmentOptions.of(options)
    wanted = {
        "mask": True,
        "scores": asked.scores,
        OWN_SCORES: asked.table,
        "uncertainty": asked.uncertainty or asked.mean_uncertainty,
    }
    return [name for name in wanted if wanted[name]]


class SegmentJob:
    """Writes a source's results to files, in bounded memory, resuming where a past run stopped.

    The arguments are those of ``Model.segment_to_file``, which makes and runs a job. The source
    needs scores for the table's mean score, and the layer "uncertainty" for the summary's mean.
    ``ridges`` overrides whether the source's objects are measured as lines.
    """

    def __init__(
        self,
        source: TileSource,
        output: PathLike,
        *,
        scores: PathLike | None = None,
        uncertainty: PathLike | None = None,
        centrelines: PathLike | None = None,
        instances: PathLike | None = None,
        table: PathLike | None = None,
        min_size: str | float | None = None,
        within: Any = None,
        split: bool = False,
        ridges: bool | None = None,
        roi: str | Region | None = None,
        workers: int | None = None,
        memory: str | int | None = None,
        scheduler: str | Client | None = None,
        work_dir: PathLike | None = None,
        overwrite: bool = False,
        mean_uncertainty: bool = False,
        ome_zarr_version: str = "0.5",
    ) -> None:
        named = {
            "scores": scores,
            "uncertainty": uncertainty,
            "centrelines": centrelines,
            "instances": instances,
            "table": table,
            "mask": output,
        }
        image = source.image
        self._regions = None if within is None else open_regions(within, image)
        self.source = source = source if self._regions is None else Within(source, self._regions)
        self._split = split
        self.outputs = {n: place_of(p, work_dir) for n, p in named.items() if p is not None}
        self._uploads = {n: Address.of(path) for n, path in named.items() if is_upload(path)}
        self._work_dir = None if work_dir is None else local_path(work_dir)
        self._min_voxels = parse_min_size(min_size, image)
        self._memory = None if memory is None else parse_memory(memory)
        self._workers, self._scheduler = workers, scheduler
        self._overwrite, self._ome_zarr_version = overwrite, ome_zarr_version
        self._plan = TilePlan(
            TileGrid(image.spatial_shape, source.tile_shape), parse_roi(roi, image), image.frames
        )
        self._voxels = image.frames * math.prod(shape_of(self._plan.roi))
        self._is_one_tile = len(self._plan) == 1
        self._has_objects = instances is not None or table is not None
        self._has_ridge_table = table is not None and (
            source.is_ridges if ridges is None else ridges
        )

        self._layers = [name for name in self.outputs if name in ("scores", "uncertainty", "mask")]
        if absent := [name for name in self._layers if name not in source.layers]:
            raise InputError(f"The segmenter does not compute {absent[0]!r}; add it to its layers.")
        if table is not None and source.layers.keys() & {"scores", OWN_SCORES}:
            self._layers.insert(0, OWN_SCORES)
        if ome_zarr_version not in ("0.4", "0.5"):
            raise InputError(f"OME-Zarr {ome_zarr_version} cannot be written; choose 0.4 or 0.5.")
        check_workers(workers)
        if not self._has_objects:
            refuse_object_options(min_size, split)

    def estimate(self) -> Estimate:
        """Check the outputs and forecast the cost from one tile. Nothing is written."""
        self._check_outputs()
        copies = Counter(self._layers)
        copies["mask"] += (
            1 + 2 * ("centrelines" in self.outputs) + 4 * ("instances" in self.outputs)
        )
        seconds, disk = sample_tile(self.source, self._plan, copies)
        for name in self.outputs.keys() & {"scores", "uncertainty"}:  # float32, hardly compressed
            disk += 4 * self.source.layers[name].channels * self._voxels
        with self._runner(no_progress) as runner:
            workers, cache_bytes = min(runner.parallel_tiles(), len(self._plan)), CACHE.limit
        cache_bytes += self.source.image.stored.array.cache_bytes
        folder = next(parent for parent in self.outputs["mask"].parents if parent.exists())
        return Estimate(
            tiles=len(self._plan),
            voxels=self._voxels,
            workers=workers,
            seconds=seconds / workers,
            memory_bytes=BASE_BYTES + cache_bytes + workers * self._tile_bytes,
            disk_bytes=disk,
            free_disk_bytes=shutil.disk_usage(folder).free,
        )

    def run(self, progress: Progress = no_progress) -> Summary:
        """Compute what is missing and write the outputs. None appears before all are complete."""
        self._check_outputs()
        origin = provenance(self.source, self._plan.roi)
        plan_name = digest([origin, self._plan.grid.shape, self._plan.grid.tile_shape])
        with _storage_errors(self.outputs["mask"]), ExitStack() as stack:
            folders = {name: self._folder(name, plan_name, progress) for name in self.outputs}
            for folder in reversed(folders.values()):  # so that the mask's is the last to go
                stack.enter_context(folder)
            summary = self._summary_if_published(folders["mask"], origin)
            if summary is None:
                for folder in folders.values():
                    folder.prepare(self._overwrite)
                with self._runner(progress) as runner:
                    summary = self._stage_outputs(folders, origin, runner)
                for folder in folders.values():
                    folder.publish()
            for folder in folders.values():
                folder.discard()
        return summary

    def _folder(self, name: str, plan: str, progress: Progress) -> WorkFolder:
        if name in self._uploads:
            return UploadFolder(self.outputs[name], plan, self._uploads[name], progress)
        return WorkFolder(self.outputs[name], plan, self._work_dir)

    def _check_outputs(self) -> None:
        read = f"{self.source.image.stored.address}/"
        for address in self._uploads.values():
            if read.startswith(f"{address}/") or f"{address}/".startswith(read):
                raise InputError(f"The output {address} would change the input. Choose another.")
        check_outputs(
            self.outputs,
            [self.source.image, self._regions and self._regions.image],
            overwrite=True,
            shape=(self._plan.frames, *shape_of(self._plan.roi)),
            class_count=len(self.source.class_names),
        )

    def _summary_if_published(self, work: WorkFolder, origin: dict[str, Any]) -> Summary | None:
        """Recognise this same job, stopped while it tidied up after its last output."""
        if self._overwrite or not work.was_begun:
            return None
        record = recorded_in(work.output)
        same = is_same_work(record, origin) and record.get("outputs") == self._outputs_digest
        if not (same and all(path.exists() for path in self.outputs.values())):
            return None
        return Summary(**record["summary"], tiles_reused=len(self._plan))

    @property
    def _outputs_digest(self) -> str:
        return digest([sorted(self.outputs), self._min_voxels, *(["split"] if self._split else [])])

    def _stage_outputs(
        self, folders: dict[str, WorkFolder], origin: dict[str, Any], runner: Runner
    ) -> Summary:
        work, durable = folders["mask"], self._voxels > _DURABLE_VOXELS
        stores = open_stores(self.source, self._plan, self._layers, work.tiles, durable)
        totals, reused = compute_missing_tiles(self.source, self._plan, stores, runner)
        if provenance(self.source, self._plan.roi) != origin:
            work.discard()
            raise InputError(
                f"{self.source.image.name or 'The input'} changed while it was being segmented; "
                "run again once nothing else writes to it."
            )
        mask = self._mask(stores)
        if "centrelines" in self.outputs:
            from segtransfer.objects.centrelines import thinned

            stores["centrelines"] = thinned(mask, work.scratch / "centrelines", runner)
        instances = measured = None
        if self._has_objects:
            from segtransfer.objects.numbering import identify  # SciPy is slow to import

            instances = identify(
                mask, work.scratch, runner, min_voxels=self._min_voxels, split=self._split
            )
            stores["instances"] = instances.store
        if instances and "table" in self.outputs:
            measured = self._write_table(mask, instances, folders["table"].staged, runner)
        judged, inside = totals["voxels_with_uncertainty"], self._voxels - totals["outside"]
        has_ridges = measured is not None and self._has_ridge_table
        summary = Summary(
            foreground_fraction=totals["foreground"] / max(inside, 1),
            mean_uncertainty=totals["uncertainty"] / judged if judged else None,
            objects=instances.count if instances else None,
            ridges={key: measured[key] for key in RIDGE_TOTALS}
            if measured and has_ridges
            else None,
            tiles_computed=len(self._plan) - reused,
            tiles_reused=reused,
            specks=measured["specks"] if measured else None,
            totals=measured,
        )
        record = {**origin, "min_voxels": self._min_voxels, "summary": summary.recorded()}
        record |= {"outputs": self._outputs_digest, "split": self._split, "in_view": mask.in_view}
        for name in sorted(self.outputs.keys() - {"table"}):
            write_layer(
                folders[name].staged,
                name,
                stores[name],
                self.source.image,
                dtype=instances.dtype if instances and name == "instances" else None,
                corner=[part.start for part in self._plan.roi],
                record=record,
                ome_zarr_version=self._ome_zarr_version,
                runner=runner,
            )
        return summary

    def _mask(self, stores: dict[str, TileStore]) -> Mask:
        source, roi = self.source, self._plan.roi
        in_view = None
        if source.is_ridges and not source.image.is_3d:
            areas = (source.voxels_in_view(frame, roi) for frame in range(self._plan.frames))
            in_view = [area or math.prod(shape_of(roi)) for area in areas]
        return Mask(
            source.image,
            roi,
            source.class_names,
            stores["mask"].read,
            regions=partial(read_window, self._regions.read, roi) if self._regions else None,
            scores=stores[OWN_SCORES].read if OWN_SCORES in stores else None,
            greys=partial(read_window, partial(read_greys, source.image), roi),
            in_view=in_view,
            is_empty=stores["mask"].is_empty,
        )

    def _write_table(
        self, mask: Mask, instances: Instances, path: Path, runner: Runner
    ) -> dict[str, Any]:
        from segtransfer.measuring.properties import measure_frame

        frames = [
            measure_frame(mask, instances.store, frame, runner, self._has_ridge_table)
            for frame in range(self._plan.frames)
        ]
        measured = measurements_of(mask, frames)
        measured.table.write(path)
        return measured.totals

    @property
    def _tile_bytes(self) -> int:
        tile = math.prod(shape_of(self._plan.grid[0]))
        saving = tile * max(4 * layer.channels for layer in self.source.layers.values())
        computing = self.source.tile_bytes + (saving if len(self._layers) > 1 else tile)
        image = self.source.image  # a stored piece is held both packed and decoded
        computing += (
            2 * math.prod(image.chunks or (0,)) * image.stored_channels * image.dtype.itemsize
        )
        sweeps = self._has_objects or "centrelines" in self.outputs
        return max(computing, min(SWEEP_BYTES, 32 * self._voxels) if sweeps else 1)

    def _runner(self, progress: Progress) -> AbstractContextManager[Runner]:
        return open_runner(
            self._scheduler,
            name=digest(str(self.outputs["mask"])),
            tile_bytes=self._tile_bytes,
            workers=1 if self._is_one_tile else self._workers,
            memory=self._memory,
            progress=progress,
            held=self.source.image.stored.array.cache_bytes,
        )


def refuse_object_options(min_size: str | float | None, split: bool) -> None:
    """For a job that numbers no objects."""
    if min_size is not None or split:
        raise InputError(
            "%s changes the numbered objects and leaves the mask as it is. Add %s or %s.",
            Option("split", True) if split else Option("min_size"),
            Option("instances"),
            Option("table"),
        )


@contextmanager
def _storage_errors(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Stopped at {error.filename or output}: {error.strerror or error}. Finished tiles are "
            "kept; free some space or mend the path, then run the same command again to resume."
        ) from error
