"""Segment an image from storage to storage: the one job behind the commands and the plugin."""

from __future__ import annotations

import hashlib
import json
import math
import shutil
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._grid import TileGrid, shape_of
from segtransfer._types import Progress, Region, no_progress
from segtransfer.io.tables import write_table
from segtransfer.jobs.estimate import BASE_BYTES, Estimate, sample_tile
from segtransfer.jobs.folder import WorkFolder
from segtransfer.jobs.options import parse_memory, parse_min_size, parse_roi, spacing_um
from segtransfer.jobs.outputs import check_outputs, write_layer, write_side_by_side
from segtransfer.jobs.record import Summary, finished_summary, is_finished, provenance
from segtransfer.jobs.runner import open_runner
from segtransfer.jobs.tiles import OWN_SCORES, TilePlan, compute_missing_tiles, open_stores
from segtransfer.objects.table import ObjectTable, derived_store, thin_mask
from segtransfer.tiles.runner import Runner
from segtransfer.tiles.source import TileSource
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.volume import SWEEP_BYTES

if TYPE_CHECKING:
    from distributed import Client

__all__ = ["Estimate", "SegmentJob", "Summary", "finished_summary", "is_finished"]

# Below this, waiting for the disk would take longer than computing a lost tile again.
_DURABLE_VOXELS = 1 << 24


class SegmentJob:
    """Writes a source's results to files, in bounded memory, resuming where a past run stopped.

    Parameters
    ----------
    source
        From ``model.segmenter(image, layers=...)``. It needs the layer "scores" for ``scores`` and
        for the table's mean score, and "uncertainty" for ``uncertainty`` and the summary's mean.
    output, scores, uncertainty, centrelines, instances
        Image files, in the format of their extension. ``output`` is the mask; it appears last.
    table
        A CSV file with one row per object.
    min_size
        Smaller objects are left out of ``instances`` and ``table``, but stay in the mask:
        ``"0.01um3"``, ``"500vx"``, or a number in the table's unit.
    ridges
        Add length, mean width, branch points and density to the table and the summary.
    roi
        ``"z0:z1,y0:y1,x0:x1"`` or slices. The outputs are this crop of the whole image's.
    workers, memory
        The most tiles at once, and the budget (``"2GB"`` or bytes) that may lower that number. On a
        cluster the budget is each worker's. Neither changes the result.
    scheduler
        A dask scheduler's address or a ``Client``; by default the current client, if there is one.
    overwrite
        Replace existing outputs, and unfinished work that another model or input left.
    """

    def __init__(
        self,
        source: TileSource,
        output: str | Path,
        *,
        scores: str | Path | None = None,
        uncertainty: str | Path | None = None,
        centrelines: str | Path | None = None,
        instances: str | Path | None = None,
        table: str | Path | None = None,
        min_size: str | float | None = None,
        ridges: bool = False,
        roi: str | Region | None = None,
        workers: int | None = None,
        memory: str | int | None = None,
        scheduler: str | Client | None = None,
        overwrite: bool = False,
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
        self.source = source
        self.outputs = {n: Path(path).resolve() for n, path in named.items() if path is not None}
        self._min_voxels = parse_min_size(min_size, image)
        self._memory = None if memory is None else parse_memory(memory)
        self._workers, self._scheduler = workers, scheduler
        self._overwrite, self._ome_zarr_version = overwrite, ome_zarr_version
        self._cancelled = threading.Event()
        self._plan = TilePlan(
            TileGrid(image.spatial_shape, source.tile_shape), parse_roi(roi, image), image.frames
        )
        self._voxels = image.frames * math.prod(shape_of(self._plan.roi))
        self._has_objects = instances is not None or table is not None
        self._has_ridge_table = ridges and table is not None

        self._layers = [name for name in self.outputs if name in ("scores", "uncertainty", "mask")]
        if absent := [name for name in self._layers if name not in source.layers]:
            raise InputError(f"The segmenter does not compute {absent[0]!r}; add it to its layers.")
        if table is not None and "scores" in source.layers:
            self._layers.insert(0, OWN_SCORES)
        if workers is not None and workers < 1:
            raise InputError(f"Got {workers} workers, but at least 1 is needed; raise --workers.")
        if min_size is not None and not self._has_objects:
            raise InputError(
                "--min-size filters objects, not the mask; add --instances or --table."
            )

    def cancel(self) -> None:
        """From any thread: make ``run`` raise ``Cancelled`` soon. A new job resumes the work."""
        self._cancelled.set()

    def estimate(self) -> Estimate:
        """Check the outputs and forecast the cost from one tile. Nothing is written."""
        check_outputs(self.outputs, self.source, self._plan.roi, self._ome_zarr_version)
        copies = Counter(self._layers)
        copies["mask"] += (
            1 + 2 * ("centrelines" in self.outputs) + 4 * ("instances" in self.outputs)
        )
        seconds, disk = sample_tile(self.source, self._plan, copies)
        for name in self.outputs.keys() & {"scores", "uncertainty"}:  # float32, hardly compressed
            disk += 4 * self.source.layers[name].channels * self._voxels
        with self._runner(no_progress) as runner:
            workers = min(runner.parallel_tiles(), len(self._plan))
        folder = next(parent for parent in self.outputs["mask"].parents if parent.exists())
        return Estimate(
            tiles=len(self._plan),
            voxels=self._voxels,
            workers=workers,
            seconds=seconds / workers,
            memory_bytes=BASE_BYTES + workers * self._tile_bytes,
            disk_bytes=disk,
            free_disk_bytes=shutil.disk_usage(folder).free,
        )

    def run(self, progress: Progress = no_progress) -> Summary:
        """Compute what is missing and write the outputs. None appears before all are complete."""
        check_outputs(self.outputs, self.source, self._plan.roi, self._ome_zarr_version)
        origin = provenance(self.source, self._plan.roi)
        plan_name = digest([origin, self._plan.grid.shape, self._plan.grid.tile_shape])
        with _storage_errors(self.outputs["mask"]), ExitStack() as stack:
            folders = {
                name: stack.enter_context(WorkFolder(path, plan_name))
                for name, path in self.outputs.items()
            }
            for folder in folders.values():
                folder.prepare(self._overwrite)
            with self._runner(progress) as runner:
                summary = self._stage_outputs(folders, origin, runner)
            for folder in folders.values():
                folder.publish()
            for folder in folders.values():
                folder.discard()
        return summary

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
        objects = self._derive(stores, folders, runner)
        judged = totals["voxels_with_uncertainty"]
        summary = Summary(
            foreground_fraction=totals["foreground"] / self._voxels,
            mean_uncertainty=totals["uncertainty"] / judged if judged else None,
            objects=objects.totals["objects"] if objects else None,
            ridges=objects.ridge_summary() if objects and objects.lines else None,
            tiles_computed=len(self._plan) - reused,
            tiles_reused=reused,
        )
        record = {**origin, "min_voxels": self._min_voxels, "summary": summary.recorded()}
        names = sorted(self.outputs.keys() - {"table"})

        def write(name: str, progress: Progress) -> None:
            write_layer(
                folders[name].staged,
                name,
                stores[name],
                self.source,
                record=record,
                ome_zarr_version=self._ome_zarr_version,
                progress=progress,
            )

        write_side_by_side(write, names, min(runner.parallel_tiles(), 2), runner.report)
        return summary

    def _derive(
        self, stores: dict[str, TileStore], folders: dict[str, WorkFolder], runner: Runner
    ) -> ObjectTable | None:
        """Add the centrelines and instances to ``stores``, and write the table, where wanted."""
        mask, scratch = stores["mask"], folders["mask"].scratch
        if "centrelines" in self.outputs or self._has_ridge_table:
            stores["centrelines"] = derived_store(mask, scratch / "centrelines", np.uint8)
            thin_mask(mask, stores["centrelines"], self._plan.frames, runner)
        if not self._has_objects:
            return None
        if "instances" in self.outputs:
            stores["instances"] = derived_store(mask, scratch / "instances", np.uint32)
        objects = ObjectTable(
            mask,
            self._plan.frames,
            spacing_um(self.source.image),
            self.source.image.aspect or (1.0, 1.0, 1.0),
            self.source.class_names,
            self._min_voxels,
            scores=stores.get(OWN_SCORES),
            lines=stores["centrelines"] if self._has_ridge_table else None,
            instances=stores.get("instances"),
        )
        if "table" in self.outputs:
            write_table(folders["table"].staged, objects.header(), objects.rows(runner))
        else:
            for _ in objects.rows(runner):
                pass
        return objects

    @property
    def _tile_bytes(self) -> int:
        tile = math.prod(shape_of(self._plan.grid[0]))
        saving = tile * max(4 * layer.channels for layer in self.source.layers.values())
        computing = self.source.tile_bytes + (saving if len(self._layers) > 1 else tile)
        sweeps = self._has_objects or "centrelines" in self.outputs
        return max(computing, min(SWEEP_BYTES, 32 * self._voxels) if sweeps else 1)

    def _runner(self, progress: Progress) -> AbstractContextManager[Runner]:
        return open_runner(
            self._scheduler,
            name=digest(str(self.outputs["mask"])),
            tile_bytes=self._tile_bytes,
            workers=self._workers,
            memory=self._memory,
            progress=progress,
            cancelled=self._cancelled,
        )


def digest(value: object) -> str:
    """Return a short name for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


@contextmanager
def _storage_errors(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Stopped at {error.filename or output}: {error.strerror or error}. Finished tiles are "
            "kept; free some space or mend the path, then run the same command again to resume."
        ) from error
