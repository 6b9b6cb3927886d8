"""The point that a user is being asked about, and the ones made ready behind it."""

import threading

from segtransfer._types import Array

AHEAD = 6


class SuggestionQueue:
    """Thread-safe. Points are (t, z, y, x); ``seen`` are those asked about so far."""

    def __init__(self) -> None:
        self.is_on = False
        self.point: Array | None = None
        self.seen: list[tuple[int, ...]] = []
        self._ready: list[Array] = []
        self._given: list[Array] = []
        self._chooser: object = None
        self._lock = threading.RLock()

    def needs_points(self, model: object) -> bool:
        is_due = model is not self._chooser or len(self._ready) < 2
        return self.is_on and is_due and not self._given

    def ask(self, points: Array) -> None:
        """Go through these points before any of the model's."""
        with self._lock:
            self._given = list(points)
            self.advance()

    def offer(self, model: object, points: Array) -> None:
        """Replace the ready points with those that a newer model chose."""
        with self._lock:
            if self.is_on:
                self._chooser = model
                self._ready = [point for point in points if tuple(point) not in self.seen]
                if self.point is None:
                    self.advance()

    def advance(self) -> None:
        """Move to a ready point, so that an answer never waits for the fit that it causes."""
        with self._lock:
            self.is_on = True
            waiting = self._given or self._ready
            self.point = waiting.pop(0) if waiting else None
            if self.point is not None:
                self.seen.append(tuple(self.point))

    def ask_again(self, point: Array) -> None:
        with self._lock:
            self.is_on, self.point = True, point

    def stop(self) -> None:
        with self._lock:
            self.is_on, self.point, self._ready, self._given = False, None, [], []
