"""Compile kernels with numba, the same way everywhere."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


@cache
def _kernel_sources_digest() -> str:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    return hashlib.sha256(b"".join(s for s in sources if b"@jit(" in s)).hexdigest()[:12]


def jit(**options: Any) -> Callable[[_Function], _Function]:
    """Compile on first call, release the GIL, and cache on disk where a folder can be written.

    Kernels are single-threaded: tiles run in parallel, so nested threads would only compete.
    """
    options = {"nogil": True, "error_model": "numpy", **options}

    def compile_lazily(function: _Function) -> _Function:
        # numba names a cache after its function, and misses changes to helpers in other files.
        function.__qualname__ += f"_{_kernel_sources_digest()}"
        try:
            return cast(_Function, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # numba found no writable cache folder
            return cast(_Function, numba.njit(**options)(function))

    return compile_lazily
