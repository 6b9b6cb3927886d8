"""Spare ``segment`` and ``batch`` the import of SciPy's linear algebra."""

import sys
from contextlib import suppress
from importlib import import_module

_BLAS = "scipy.linalg"


def load_numba_without_blas() -> None:
    """numba imports ``scipy.linalg`` only to speed up its ``np.convolve``, which we never compile.

    It goes without if that import fails, so the module is hidden for that moment.
    """
    if _BLAS in sys.modules:
        return
    import_module("numba")
    sys.modules[_BLAS] = None  # type: ignore[assignment]
    try:
        with suppress(ImportError):
            import_module("numba.np.arraymath")
    finally:
        del sys.modules[_BLAS]
