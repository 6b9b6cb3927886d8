"""Compile kernels with numba, the same way everywhere."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def jit(**options: Any) -> Callable[[_Function], _Function]:
    """Compile on first call, release the GIL, and cache on disk where a folder can be written.

    Kernels are single-threaded: tiles run in parallel, so nested threads would only compete.
    """
    options = {"nogil": True, "error_model": "numpy", **options}

    def compile_lazily(function: _Function) -> _Function:
        try:
            return cast(_Function, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # numba found no writable cache folder
            return cast(_Function, numba.njit(**options)(function))

    return compile_lazily
