"""Checks on what users hand to the estimators."""

from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from segtransfer._errors import InputError
from segtransfer._types import Array


def encode_classes(y: Array) -> tuple[Array, Array]:
    """Return the classes and each row's index into them."""
    check_classification_targets(y)
    classes, labels = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"y has one class only, {classes[0]}; add samples of a second class.")
    return classes, labels


def domain_per_row(domain: Any, n_rows: int) -> Array:
    """Return one integer per row from one integer, one per row, or None for all 0."""
    values = np.asarray(0 if domain is None else domain)
    if values.ndim and values.shape != (n_rows,):
        raise InputError(f"domain has shape {values.shape} for {n_rows} rows; give one per row.")
    whole = values.dtype.kind in "biu" or (
        values.dtype.kind == "f" and np.isfinite(values).all() and (values % 1 == 0).all()
    )
    if not whole:
        raise InputError(f"domain holds {values.dtype} values; number the domains with integers.")
    return np.broadcast_to(values, n_rows).astype(np.int64)


def require_positive(estimator: Any, *names: str, besides: Collection[str | None] = ()) -> None:
    """Refuse parameters that are neither positive and finite nor one of `besides`."""
    for name in names:
        value = getattr(estimator, name)
        if not (0 < float(value) < np.inf if isinstance(value, Real) else value in besides):
            others = "".join(f" or {other!r}" for other in besides)
            raise InputError(f"{name} is {value!r}; give a positive, finite number{others}.")


def require_choice(estimator: Any, name: str, choices: Collection[str]) -> None:
    """Refuse a parameter that is not one of `choices`."""
    if (value := getattr(estimator, name)) not in choices:
        raise InputError(f"{name} is {value!r}; use one of {', '.join(choices)}.")
