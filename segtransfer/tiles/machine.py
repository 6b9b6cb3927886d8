"""The cores and the memory that this process may use, as in a container or a SLURM job.

dask's helpers miss the limits of a nested group, and importing them would slow every start.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil


@cache
def usable_cores() -> int:
    process = psutil.Process()
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
    return min([allowed or 1, *core_limits(Path("/"))])


def free_memory() -> int:
    limits = [int(0.9 * psutil.virtual_memory().available), *memory_limits(Path("/"))]
    if hasattr(psutil, "RLIMIT_RSS"):  # which some batch queues on Linux set
        limits += [size for size in psutil.Process().rlimit(psutil.RLIMIT_RSS) if size > 0]
    return min(limits)


def core_limits(root: Path) -> Iterator[int]:
    for folder in _groups(root, "cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # none is set
                quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
                if quota > 0:
                    yield math.ceil(quota / period)


def memory_limits(root: Path) -> Iterator[int]:
    for folder in _groups(root, "memory"):
        for file in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                yield int((folder / file).read_text())


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of Linux's control groups that enclose this process."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group, top = Path(name.lstrip("/")), root / "sys/fs/cgroup" / controllers
                yield from (top / folder for folder in (group, *group.parents))
