"""Where tiles are computed, behind one call that reports progress and can be cancelled."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from typing import Self, TypeVar

from segtransfer._types import Progress, no_progress
from segtransfer.tiles.threads import map_bounded, worker_count

Item = TypeVar("Item")
Result = TypeVar("Result")


class Runner:
    """Runs tiles on this computer's threads. Leaving its context stops whatever still runs."""

    def __init__(
        self,
        workers: int | None = None,
        progress: Progress = no_progress,
    ) -> None:
        self.workers = workers
        self._progress = progress
        self._latest = ("", 0, 0)
        self._running = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._running.close()

    def map(
        self, stage: str, function: Callable[[Item], Result], items: Iterable[Item], total: int
    ) -> Iterator[Result]:
        """Yield ``function(item)`` in order, with only a few items submitted at a time."""
        self.report(stage, 0, total)
        results = self._running.enter_context(closing(self.results(function, items)))
        for done, result in enumerate(results, 1):
            yield result
            self.report(stage, done, total)

    def report(self, stage: str, done: int, total: int) -> None:
        """Pass on a progress report, which is the caller's chance to cancel."""
        self._latest = (stage, done, total)
        self._progress(stage, done, total)

    def parallel_tiles(self) -> int:
        """Return how many tiles are computed at once."""
        return worker_count(self.workers)

    def results(
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Generator[Result, None, None]:
        """As ``map``, for a caller who reports progress and closes the generator."""
        return map_bounded(function, items, self.workers)
