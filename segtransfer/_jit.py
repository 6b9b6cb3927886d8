"""Compile kernels with numba, the same way everywhere."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])
_PACKAGE_IMPORT = re.compile(rb"^from \w+\.([\w.]+) import", re.MULTILINE)


@cache
def _sources_digest(path: Path) -> str:
    """Identify a module of kernels together with the modules whose kernels it may call."""
    source, root = path.read_bytes(), Path(__file__).parent
    if b"@jit(" not in source or path.samefile(__file__):
        return ""
    names = (name.decode().replace(".", "/") for name in _PACKAGE_IMPORT.findall(source))
    others = [_sources_digest(file) for name in names if (file := root / f"{name}.py").exists()]
    return hashlib.sha256(source + "".join(others).encode()).hexdigest()[:12]


def jit(**options: Any) -> Callable[[_Function], _Function]:
    """Compile on first call, release the GIL, and cache on disk where a folder can be written.

    Kernels are single-threaded: tiles run in parallel, so nested threads would only compete.
    """
    options = {"nogil": True, "error_model": "numpy", **options}

    def compile_lazily(function: _Function) -> _Function:
        # numba names a cache after its function, and misses changes to helpers in other files.
        function.__qualname__ += f"_{_sources_digest(Path(function.__code__.co_filename))}"
        try:
            return cast(_Function, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # numba found no writable cache folder
            return cast(_Function, numba.njit(**options)(function))

    return compile_lazily
