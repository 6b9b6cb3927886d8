"""Check what a recipe or a model file holds against the dataclass that it should fill."""

import math
from collections.abc import Mapping
from dataclasses import MISSING, field, fields
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin

_Record = TypeVar("_Record")
_NOUNS = {float: "a number", int: "a whole number", str: "text", bool: "true or false"}


def between(low: float, high: float, default: Any = MISSING) -> Any:
    """Declare a field whose numbers must lie in a range."""
    return field(default=default, metadata={"range": (low, high)})


def fill(record: type[_Record], table: Any, where: str) -> _Record:
    """Make a dataclass from a table, or raise ``ValueError`` naming the key at fault."""
    if not isinstance(table, Mapping):
        raise ValueError(f"{where} must be a table")
    known = {item.name: item for item in fields(record)}  # type: ignore[arg-type]
    for key in table.keys() - known.keys():
        raise ValueError(f"{where} has the unknown key {key!r}; its keys are {', '.join(known)}")
    values = {}
    for key, item in known.items():
        if key in table:
            limits = item.metadata.get("range", (-math.inf, math.inf))
            values[key] = _checked(table[key], item.type, limits, f"{key} in {where}")
        elif item.default is MISSING:
            raise ValueError(f"{where} lacks {key!r}")
    return record(**values)


def _checked(value: Any, kind: Any, limits: tuple[float, float], where: str) -> Any:
    options = get_args(kind)
    if get_origin(kind) is UnionType and NoneType in options:
        return None if value is None else _checked(value, options[0], limits, where)
    if get_origin(kind) is Literal:
        if value not in options:
            raise ValueError(f"{where} is {value!r:.40}, but must be one of {', '.join(options)}")
        return value
    if get_origin(kind) is tuple:
        if not isinstance(value, list | tuple):
            raise ValueError(f"{where} is {value!r:.40}, but must be a list")
        return tuple(_checked(item, options[0], limits, where) for item in value)
    allowed = (int, float) if kind is float else kind
    if not isinstance(value, allowed) or (isinstance(value, bool) and kind is not bool):
        raise ValueError(f"{where} is {value!r:.40}, but must be {_NOUNS[kind]}")
    if kind in (int, float) and not (limits[0] <= value <= limits[1] and abs(value) < 1e300):
        raise ValueError(f"{where} is {value!r:.40}, but must be from {limits[0]} to {limits[1]}")
    return kind(value)
