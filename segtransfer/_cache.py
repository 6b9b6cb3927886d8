"""A cache of computed arrays with a bound on its bytes."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class BoundedCache(Generic[_Value]):
    """Thread-safe; what was used longest ago leaves first."""

    def __init__(self, limit: int) -> None:
        self.limit, self.size = limit, 0
        self._entries: OrderedDict[Hashable, tuple[_Value, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> _Value | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: _Value, size: int) -> None:
        with self._lock:
            self.size += size - self._entries.pop(key, (value, 0))[1]
            self._entries[key] = (value, size)
            while self.size > self.limit:
                self.size -= self._entries.popitem(last=False)[1][1]
