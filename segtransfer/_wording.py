"""Shared wording. Messages are written with flags, which Python callers see as keywords."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

_SWITCHES = ("overwrite", "stacks", "learn", "ridges", "split")
_OPTIONS = (
    *("axes", "channel", "classes", "data", "device", "instances", "mask", "memory", "min-size"),
    *("polarity", "recipe", "roi", "scale", "scheduler", "scores", "series", "spacing", "steps"),
    *("table", "threshold", "workers", "within", "image", "segments", "swc", "root", "answers"),
)
_NAMES = "|".join(_SWITCHES + _OPTIONS)
_FLAG = re.compile(rf"(?<![^\s(])--({_NAMES})(?![\w-]|\.\w)(?: (?=[A-Z][A-Z]))?")
_shows_flags = [False]


@contextmanager
def showing_flags() -> Iterator[None]:
    """Leave flags as they are, for a user of the command line."""
    _shows_flags.append(True)
    try:
        yield
    finally:
        _shows_flags.pop()


def for_caller(message: str) -> str:
    """Spell ``--min-size`` as ``min_size=``, unless the command line is running."""

    def keyword(flag: re.Match[str]) -> str:
        return flag[1].replace("-", "_") + ("=True" if flag[1] in _SWITCHES else "=")

    return message if _shows_flags[-1] else _FLAG.sub(keyword, message)


def counted(number: int, noun: str) -> str:
    """Spell ``1 click`` or ``2 clicks``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def html_table(rows: Iterable[Sequence[object]]) -> str:
    """Return rows as a table for a notebook. A row whose last cell is None is left out."""

    def cell(value: object) -> str:
        text = f"{value:.4g}" if isinstance(value, float) else str(value)
        return f"<td>{html.escape(text)}</td>"

    body = "".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in rows if row[-1] is not None)
    return f"<table>{body}</table>"
