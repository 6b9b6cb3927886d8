"""Adapt a segmenter to a new acquisition with a few clicks, by sharing support vectors.

``__init__.pyi`` lists the public names. They are imported on first use, because the scientific
stack takes seconds to load.
"""

import lazy_loader

__version__ = "0.4.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
