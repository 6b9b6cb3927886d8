"""Share a memory budget between the interpreter, the cache and the workers."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from rich.filesize import decimal

from segtransfer._cache import CACHE
from segtransfer._errors import InputError
from segtransfer._wording import Option
from segtransfer.tiles.workers import worker_count

logger = logging.getLogger(__name__)

BASE_BYTES = 300 << 20
"""Allowed for the interpreter, its libraries and the model."""
_LEAST_MEMORY = 10**6


def parse_memory(memory: str | float) -> int:
    """Return the bytes in ``"2GB"``, ``"1.5 GiB"``, ``"500M"`` or a number of bytes."""
    from dask.utils import parse_bytes

    try:
        size = parse_bytes(memory) if any(map(str.isdecimal, str(memory))) else 0
    except (ValueError, OverflowError):
        size = 0
    if size < _LEAST_MEMORY:
        raise InputError(
            f"The memory budget {memory!r} is not a usable size; give a number and a unit, such as "
            "2GB or 1500MiB."
        )
    return size


def check_workers(workers: int | None) -> None:
    if workers is not None and workers < 1:
        raise InputError(
            "A job needs at least 1 worker, not %s. Raise %s.", workers, Option("workers")
        )


def cache_bytes(budget: float) -> int:
    """Return the cache's share of a budget: a quarter of what the interpreter leaves."""
    return min(CACHE.limit, max(int(budget - BASE_BYTES) // 4, 2**24))


@contextmanager
def within_memory(
    workers: int | None, memory: int | None, tile_bytes: int, held: int = 0
) -> Iterator[int]:
    """Bound the cache, and give as many of the wanted workers as fit beside it, or else one."""
    wanted = worker_count(workers)
    budget = memory or _free_memory()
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


def _free_memory() -> int:
    return min([int(0.9 * psutil.virtual_memory().available), *memory_limits(Path("/"))])


def memory_limits(root: Path) -> Iterator[int]:
    """Yield the limits that Linux puts on this process, as in a container or a SLURM job.

    dask's helper misses those of a nested group, and takes most of a second to import.
    """
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers not in ("", "memory"):
                continue
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                for file in ("memory.max", "memory.high", "memory.limit_in_bytes"):
                    with suppress(OSError, ValueError):  # none is set
                        yield int(
                            (root / "sys/fs/cgroup" / controllers / folder / file).read_text()
                        )
