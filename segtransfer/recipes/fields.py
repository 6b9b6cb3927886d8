"""Check what a recipe or a model file holds against the dataclass that it should fill."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from segtransfer._errors import InputError

_Record = TypeVar("_Record")


def between(low: float, high: float) -> msgspec.Meta:
    """Annotate a number that must lie in a range."""
    return msgspec.Meta(ge=low, le=high)


def fill(record: type[_Record], table: Any, where: str) -> _Record:
    """Make a dataclass from a table, or raise ``ValueError`` naming the key at fault."""
    if not isinstance(table, Mapping):
        raise ValueError(f"{where} must be a table")
    known = {item.name: item for item in fields(record)}  # type: ignore[arg-type]
    for key in table.keys() - known.keys():
        raise ValueError(f"{where} has the unknown key {key!r}; its keys are {', '.join(known)}")
    values = {}
    for key, item in known.items():
        if key not in table:
            if item.default is MISSING:
                raise ValueError(f"{where} lacks {key!r}")
            continue
        try:
            plain = msgspec.to_builtins(table[key], enc_hook=lambda number: number.tolist())
            values[key] = msgspec.convert(plain, item.type)
        except (msgspec.ValidationError, AttributeError):
            needed = _needed(inspect.type_info(item.type))
            raise ValueError(
                f"{key} in {where} is {table[key]!r:.40}, but must be {needed}"
            ) from None
    return record(**values)


def changed(record: _Record, **choices: Any) -> _Record:
    """Return a dataclass with those of a user's choices that are not None."""
    given = {name: value for name, value in choices.items() if value is not None}
    try:
        return fill(type(record), vars(record) | given, "the settings")
    except ValueError as error:
        raise InputError(f"The {error}.") from None


def _needed(kind: inspect.Type) -> str:
    match kind:
        case inspect.UnionType():
            return _needed(kind.types[0])
        case inspect.LiteralType():
            return f"one of {', '.join(map(str, kind.values))}"
        case inspect.VarTupleType():
            return f"a list, each item {_needed(kind.item_type)}"
        case inspect.FloatType():
            return f"a number from {kind.ge:g} to {kind.le:g}"
        case inspect.IntType():
            return f"a whole number from {kind.ge} to {kind.le}"
    return "true or false" if isinstance(kind, inspect.BoolType) else "text"
