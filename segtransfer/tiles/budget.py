"""Share a memory budget between the interpreter, the cache and the workers."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from rich.filesize import decimal

from segtransfer._cache import CACHE
from segtransfer._options import Resources
from segtransfer.tiles.machine import free_memory
from segtransfer.tiles.workers import worker_count

logger = logging.getLogger(__name__)

BASE_BYTES = 300 << 20
"""Allowed for the interpreter, its libraries and the model."""


def cache_bytes(budget: float) -> int:
    """Return the cache's share of a budget: a quarter of what the interpreter leaves."""
    return min(CACHE.limit, max(int(budget - BASE_BYTES) // 4, 2**24))


@contextmanager
def within_memory(resources: Resources, tile_bytes: int, held: int = 0) -> Iterator[int]:
    """Bound the cache, and give as many of the wanted workers as fit beside it, or else one."""
    wanted = worker_count(resources.workers)
    budget = resources.memory_bytes or free_memory()
    reserved = BASE_BYTES + held + cache_bytes(budget)
    affordable = (budget - reserved) // tile_bytes
    if affordable < 1:
        logger.warning(
            "One tile may need %s of memory, which is more than the %s that is allowed or free. "
            "The job goes on with one worker. If it runs out of memory, give it more and run it "
            "again.",
            decimal(reserved + tile_bytes),
            decimal(budget),
        )
    elif affordable < wanted:
        logger.info(
            "Using %d of %d workers, to stay within %s.", affordable, wanted, decimal(budget)
        )
    with CACHE.limited_to(cache_bytes(budget)):
        yield max(min(wanted, affordable), 1)
