"""Collect what the library logs during a fit, for a shell that has no terminal."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _ThreadNotes(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.notes: list[str] = []
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self.notes.append(record.getMessage())


@contextmanager
def collected_notes() -> Iterator[list[str]]:
    """Give a list that fills with the messages that this thread logs."""
    handler, logger = _ThreadNotes(), logging.getLogger("segtransfer")
    logger.addHandler(handler)
    try:
        yield handler.notes
    finally:
        logger.removeHandler(handler)
