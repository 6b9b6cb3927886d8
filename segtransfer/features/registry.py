"""Every kind of feature in every released version. Models name theirs, so none is ever removed."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from segtransfer._errors import InputError
from segtransfer.features.extractor import Specification

# By kind and version, the module of ``kinds`` that holds the class ``Features``.
MODULES = {
    "histogram": {1: "histogram"},
    "organelle": {1: "organelle"},
    "ridge": {1: "ridge"},
    "steered": {1: "steered"},
}


def newest_version(kind: str) -> int:
    if kind not in MODULES:
        raise InputError(f"The feature kind {kind!r} is unknown. Use one of: {', '.join(MODULES)}.")
    return max(MODULES[kind])


def feature_specification(table: Mapping[str, Any]) -> Specification:
    """Make what a recipe's ``[features]`` asks for."""
    settings = dict(table)
    kind, version = settings.pop("kind"), settings.pop("version")
    if version not in list(MODULES[kind]):
        raise InputError(
            f"Version {version!r:.20} of the {kind} features is asked for, but this segtransfer "
            f"has version {newest_version(kind)} at most. Upgrade segtransfer."
        )
    module = import_module(f"{__package__}.kinds.{MODULES[kind][version]}")
    try:
        return module.Features(**settings)
    except (TypeError, ValueError) as error:
        raise InputError(f"The settings of the {kind} features are wrong: {error}.") from None
