"""Choose where a job's tiles run: on this computer's threads, or on a dask cluster."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from segtransfer._types import Progress
from segtransfer.tiles.budget import within_memory
from segtransfer.tiles.workers import Runner


@contextmanager
def open_runner(
    scheduler: Any,
    *,
    name: str,
    tile_bytes: int,
    workers: int | None,
    memory: int | None,
    progress: Progress,
    held: int = 0,
) -> Iterator[Runner]:
    """``scheduler`` is an address, a ``Client``, or None for the current client if there is one.

    ``held`` is the memory that the input's own cache takes.
    """
    scheduler = scheduler or _current_client()
    if scheduler is None:
        with (
            within_memory(workers, memory, tile_bytes, held) as count,
            Runner(count, progress) as runner,
        ):
            yield runner
        return

    from segtransfer.tiles.cluster import ClusterRunner, connect

    with ExitStack() as stack:
        if isinstance(scheduler, str):
            scheduler = stack.enter_context(connect(scheduler))
        yield stack.enter_context(
            ClusterRunner(
                scheduler,
                name=name,
                tile_bytes=tile_bytes,
                workers=workers,
                memory=memory,
                progress=progress,
            )
        )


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
