"""Run tiles on a ``dask.distributed`` cluster whose workers share our storage."""

import logging
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import cloudpickle
import distributed
from cachetools.func import ttl_cache
from dask.base import tokenize

from segtransfer._cache import CACHE
from segtransfer._errors import InputError
from segtransfer._options import Resources
from segtransfer._types import Progress
from segtransfer._wording import Option
from segtransfer.tiles.budget import cache_bytes
from segtransfer.tiles.same_inputs import pickled_with_inputs, unpickled_if_same_inputs
from segtransfer.tiles.workers import Item, Result, Runner, single_threaded_blas

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_TASKS_AHEAD_PER_THREAD = 4
_SECONDS_PER_TASK, _MOST_PER_TASK = 1.0, 128
_NOT_INSTALLED = (
    "A worker of the cluster cannot import segtransfer. Install the same version where the workers "
    "run; the scheduler does not need it."
)

_Batch: TypeAlias = tuple[list[Any], float]
"""The results of one task's items, and the seconds that they took."""


def connect(address: str) -> distributed.Client:
    """Return a client of a running scheduler, without making it the process's default."""
    try:
        return distributed.Client(address, set_as_default=False, timeout=15)
    except (OSError, ValueError) as error:
        raise InputError(
            "No dask scheduler answers at %r; give the address that it printed when it started, "
            "such as tcp://HOST:8786, or leave out %s.",
            address,
            Option("scheduler"),
        ) from error


class ClusterRunner(Runner):
    """Sends each worker the function once, with the model inside it, and then only tile numbers.

    The function is kept under the output's ``place``, so that a rerun replaces what a killed job
    left on the workers. The memory budget is each worker's, by default its own memory limit.
    """

    def __init__(
        self,
        client: distributed.Client,
        resources: Resources,
        place: Path,
        tile_bytes: int,
        progress: Progress,
        held: int,
    ) -> None:
        super().__init__(resources.workers, progress)
        self._client = client
        self._name = f"segtransfer-{tokenize(str(place))}"
        self._sizes = (tile_bytes, held, resources.memory_bytes)
        # Asked again and again, because a batch queue adds and removes workers.
        self._threads = ttl_cache(ttl=1)(lambda: sum(client.nthreads().values()))

    def parallel_tiles(self) -> int:
        threads = max(self._threads(), 1)
        return min(threads, self.workers or threads)

    def results(
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Generator[Result, None, None]:
        plugin = _FunctionPlugin(pickled_with_inputs(function), *self._sizes)
        try:
            self._client.register_plugin(plugin, name=self._name)
        except ImportError as error:
            raise InputError(_NOT_INSTALLED) from error
        if not self._threads():
            logger.info("The cluster has no workers yet; waiting for the first.")
        task, remaining, size = _task_for(self._name, plugin.token), iter(items), 1
        pending: deque[distributed.Future[_Batch]] = deque()
        try:
            while True:
                window = self.workers or _TASKS_AHEAD_PER_THREAD * self.parallel_tiles()
                while len(pending) < window and (batch := list(islice(remaining, size))):
                    key = f"tiles-{uuid.uuid4().hex}"
                    pending.append(self._client.submit(task, cloudpickle.dumps(batch), key=key))
                if not pending:
                    return
                results, seconds = self._wait_for(pending[0])
                pending.popleft()
                yield from results
                # A scheduler passes on some hundred tasks a second, so quick tiles go together.
                fitting = int(_SECONDS_PER_TASK * len(results) / max(seconds, 1e-6))
                size = max(min(fitting, 2 * size, _MOST_PER_TASK), 1)
        finally:
            if self._client.status == "running":
                with suppress(OSError):  # the scheduler is gone, and our tasks with it
                    self._client.cancel(list(pending))
                    self._client.unregister_worker_plugin(self._name)

    def _wait_for(self, future: "distributed.Future[_Batch]") -> _Batch:
        try:
            # Not result(timeout), which fails if the task ends just as the time runs out.
            ended = threading.Event()
            future.add_done_callback(lambda _: ended.set())
            while not (future.done() or ended.wait(_POLL_SECONDS)):
                self.report(*self._latest)
            return future.result()
        except distributed.KilledWorker as error:
            raise InputError(
                "Several workers died on one tile, most likely for lack of memory; give them more, "
                "then run the same command again to resume."
            ) from error
        except CancelledError as error:
            raise InputError(
                "The dask scheduler stopped or dropped the job; run the same command again to "
                "resume."
            ) from error
        except ImportError as error:
            raise InputError(_NOT_INSTALLED) from error
        except FileNotFoundError as error:
            raise InputError(
                f"A worker cannot find {error.filename}; keep the input and the output on storage "
                "that every worker sees under the same path."
            ) from error


class _FunctionPlugin(distributed.WorkerPlugin):
    """Keeps a function on each worker, those that join later included.

    As a task's argument it would travel with every tile, and scattered data dies with its worker.
    """

    def __init__(self, pickled: bytes, tile_bytes: int, held: int, memory: int | None) -> None:
        self.token = uuid.uuid4().hex
        self._pickled = pickled
        self._tile_bytes, self._held, self._memory = tile_bytes, held, memory
        self._function: Callable[[Any], Any] | None = None

    def setup(self, worker: distributed.Worker) -> None:
        # Dask pauses a worker at 80 % of its limit.
        budget = self._memory or 0.7 * (worker.memory_manager.memory_limit or 0)
        slots = worker.state.nthreads
        if budget:
            CACHE.resize(cache_bytes(budget))
            slots = int((budget - CACHE.limit - self._held) // self._tile_bytes)
        self._slots = threading.Semaphore(max(slots, 1))
        self._loading = threading.Lock()

    def teardown(self, worker: distributed.Worker) -> None:
        self.token = ""

    def call(self, items: bytes) -> _Batch:
        with self._loading:  # not in setup, where slow imports would stall the worker's heartbeat
            if self._function is None:
                try:
                    self._function = unpickled_if_same_inputs(self._pickled)
                except InputError as error:  # its advice would be to check a path that is right
                    if isinstance(cause := error.__cause__, FileNotFoundError):
                        raise FileNotFoundError(*cause.args, cause.filename) from None
                    raise
        with self._slots, single_threaded_blas():
            start = time.perf_counter()
            wanted = (item for item in cloudpickle.loads(items) if self.token)
            results = list(map(self._function, wanted))
        if not self.token:
            raise RuntimeError("The job that submitted these tiles has ended.")
        return results, time.perf_counter() - start


def _task_for(name: str, token: str) -> Callable[[bytes], _Batch]:
    """A nested function is pickled whole, so the scheduler can unpack it without segtransfer."""

    def task(items: bytes) -> Any:
        plugin: Any = distributed.get_worker().plugins.get(name)
        if plugin is None:
            import segtransfer  # noqa: F401 (to learn whether that is why)
        if plugin is None or plugin.token != token:
            raise RuntimeError("The job that submitted these tiles has ended.")
        return plugin.call(items)

    return task
