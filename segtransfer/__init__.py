"""Adapt a segmenter to a new acquisition with a few clicks, by sharing support vectors.

The names in ``__all__`` and the module ``segtransfer.rivals`` are the public API. They are imported
on first use, because the scientific stack takes seconds to load.
"""

from importlib import import_module

__version__ = "0.1.0"

_HOMES = {
    "InputError": "_errors",
    "MarginalSVC": "learn.marginal",
    "Model": "model.model",
    "SharedSVC": "learn.shared",
    "load_model": "model.file",
    "open_image": "io.images.opening",
    "train": "model.training",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
