"""A thread that always works towards the newest wish, and drops the ones that it outran."""

import threading
from collections.abc import Callable

from segtransfer._errors import Cancelled


class LatestWorker:
    """Calls ``serve`` once after any number of ``wake`` calls, and ``rested`` when none is left."""

    def __init__(
        self,
        serve: Callable[[], None],
        failed: Callable[[Exception], None],
        rested: Callable[[], None],
    ) -> None:
        self._serve, self._failed, self._rested = serve, failed, rested
        self._lock = threading.Lock()
        self._is_wanted = self.is_busy = self.is_closed = False

    def wake(self) -> None:
        with self._lock:
            self._is_wanted = True
            if not self.is_busy and not self.is_closed:
                self.is_busy = True
                # Not a daemon, since compiled code must not be running while Python shuts down.
                threading.Thread(target=self._run, name="segtransfer session").start()

    def close(self) -> None:
        """Return at once; the thread ends when ``serve`` next looks at ``is_closed``."""
        self.is_closed = True

    def _run(self) -> None:
        while self._take_wish():
            try:
                self._serve()
            except Cancelled:
                pass
            except Exception as error:
                self._failed(error)
        self._rested()

    def _take_wish(self) -> bool:
        with self._lock:
            self.is_busy, self._is_wanted = self._is_wanted and not self.is_closed, False
            return self.is_busy
