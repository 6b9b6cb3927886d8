"""What ``segtransfer gui`` runs."""

import os
import sys
from typing import Any

from segtransfer._errors import InputError


def launch(image: str | None = None) -> None:
    """Open napari with the panel, and with an image if one is given, until its window closes."""
    if not has_display():
        raise InputError("The viewer needs a display, but there is none. Try ssh -X, or a desktop.")
    import napari

    open_viewer(image)
    napari.run()


def has_display() -> bool:
    """Qt aborts the process where it finds no display, so this is asked first."""
    names = ("DISPLAY", "WAYLAND_DISPLAY")
    return sys.platform in ("win32", "darwin") or any(os.environ.get(name) for name in names)


def open_viewer(image: str | None = None) -> tuple[Any, Any]:
    """Return a new viewer and its panel."""
    import napari
    from napari.layers import Layer

    from segtransfer.plugin.reader import read_layers

    layers = [] if image is None else read_layers(image)  # a bad path opens no window
    viewer = napari.Viewer()
    for layer in layers:
        viewer.add_layer(Layer.create(*layer))
    return viewer, viewer.window.add_plugin_dock_widget("segtransfer", "Adapt and segment")[1]
