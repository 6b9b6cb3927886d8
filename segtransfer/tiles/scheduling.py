"""Choose where a job's tiles run: on this computer's threads, or on a dask cluster."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from segtransfer._options import Resources
from segtransfer._types import Progress
from segtransfer.tiles.budget import within_memory
from segtransfer.tiles.workers import Runner


@contextmanager
def open_runner(
    resources: Resources, place: Path, tile_bytes: int, progress: Progress, held: int = 0
) -> Iterator[Runner]:
    """Give a runner for the job that writes to ``place``.

    ``tile_bytes`` is the memory of one tile, and ``held`` that of the input's own cache.
    """
    with ExitStack() as stack:
        if (scheduler := scheduler_of(resources)) is None:
            runner = Runner(
                stack.enter_context(within_memory(resources, tile_bytes, held)), progress
            )
        else:
            from segtransfer.tiles.cluster import ClusterRunner, connect

            if isinstance(scheduler, str):
                scheduler = stack.enter_context(connect(scheduler))
            runner = ClusterRunner(scheduler, resources, place, tile_bytes, progress, held)
        yield stack.enter_context(runner)


def scheduler_of(resources: Resources) -> Any:
    """Return the address or the client of the cluster that is to do the work, or None."""
    return resources.scheduler or _current_client()


def _current_client() -> Any:
    # A caller who has a client has imported distributed, and nobody else should pay for that.
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    with suppress(ValueError):
        distributed.get_worker()
        return None  # a task that waited for further tasks could block the cluster
    with suppress(ValueError):
        return distributed.Client.current()
    return None
