"""Run tiles on this computer's cores, in bounded memory and without nested threads."""

import functools
import itertools
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from typing import Self, TypeVar

from threadpoolctl import ThreadpoolController

from segtransfer._types import Progress, no_progress
from segtransfer.tiles.machine import usable_cores

_defaults: list[int | None] = [None]
_in_pool = threading.local()
Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def default_workers(workers: int | None) -> Iterator[None]:
    """Set, for the whole process, the threads of work that names no number of its own."""
    _defaults.append(workers)
    try:
        yield
    finally:
        _defaults.pop()


def worker_count(workers: int | None = None) -> int:
    """Return ``workers``, or the default; that is 1 on a thread that is already one of several."""
    return workers or getattr(_in_pool, "workers", None) or _defaults[-1] or usable_cores()


@functools.lru_cache(maxsize=1)
def _controller(modules_loaded: int) -> ThreadpoolController:
    # Finding the libraries takes milliseconds, and only an import can bring a new one.
    return ThreadpoolController()


class _BlasLimit:
    """Holds BLAS to one thread. Uses may nest, and overlap between threads.

    The limit is process-wide, so the first thread in sets it and the last one out lifts it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._restore = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._holders == 0:
                limit = _controller(len(sys.modules)).limit(limits=1, user_api="blas")
                self._restore.enter_context(limit)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if self._holders == 0:
                    self._restore.close()


single_threaded_blas = _BlasLimit()


def _thread_pool(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, "segtransfer", lambda: setattr(_in_pool, "workers", 1))


def map_bounded(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Generator[Result, None, None]:
    """Yield ``function(item)`` in order, computed on threads at most ``2 * workers`` items ahead.

    ``workers`` is as in ``worker_count``. When the generator is closed or an item fails, items
    not yet started are dropped and the running ones are waited for.
    """
    workers = worker_count(workers)
    remaining = iter(items)
    first = list(itertools.islice(remaining, 2 * workers))
    with single_threaded_blas():
        if workers == 1 or len(first) <= 1:
            yield from map(function, itertools.chain(first, remaining))
            return
        pool = _thread_pool(workers)
        try:
            pending = deque(pool.submit(function, item) for item in first)
            while pending:
                yield pending.popleft().result()
                pending.extend(pool.submit(function, x) for x in itertools.islice(remaining, 1))
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def alongside(
    function: Callable[..., Result], *arguments: object, workers: int | None = None
) -> Iterator[Future[Result]]:
    """Run a short call beside the block, or before it if there is only one worker."""
    with _thread_pool(1) as pool:
        future = pool.submit(function, *arguments)
        if worker_count(workers) == 1:
            future.result()
        yield future


class Runner:
    """Runs tiles on this computer's threads. Leaving its context stops whatever still runs."""

    def __init__(self, workers: int | None = None, progress: Progress = no_progress) -> None:
        self.workers = workers
        self._progress = progress
        self._latest = ("", 0, 0)
        self._running = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._running.close()

    def map(
        self,
        stage: str,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        total: int,
        weight: Callable[[Result], int] = lambda _: 1,
    ) -> Iterator[Result]:
        """Yield ``function(item)`` in order, with only a few items submitted at a time.

        ``weight`` says how much of the ``total`` a result stands for.
        """
        self.report(stage, done := 0, total)
        for result in self._running.enter_context(closing(self.results(function, items))):
            yield result
            self.report(stage, done := done + weight(result), total)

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
