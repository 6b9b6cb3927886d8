"""Compile kernels with numba, the same way everywhere."""

import hashlib
import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys

logger = logging.getLogger(__name__)

_Function = TypeVar("_Function", bound=Callable[..., Any])
_PACKAGE_IMPORT = re.compile(rb"^from \w+\.([\w.]+) import", re.MULTILINE)
_QUIET_SECONDS = 1.0


class _KernelCache(FunctionCache):
    """Loads a kernel without first loading the compiler, and says when compiling takes a while."""

    first_miss: float | None = None
    has_said = False

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            if (kernel := self._load_overload(sig, target_context)) is not None:
                return kernel
        _KernelCache.first_miss = first = self.first_miss or time.monotonic()
        if not self.has_said and time.monotonic() - first > _QUIET_SECONDS:
            _KernelCache.has_said = True
            note = "Compiling for this computer, which takes up to a minute. Later runs skip this."
            logger.info(note, extra={"at_once": True})
        return None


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
        kernel = numba.njit(**options)(function)
        with suppress(RuntimeError):  # numba found no writable cache folder
            kernel._cache = _KernelCache(function)  # noqa: SLF001
        return cast(_Function, kernel)

    return compile_lazily
