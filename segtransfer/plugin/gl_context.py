"""Keep napari from crashing after a layer is removed, which the plugin does often.

napari 0.9 then frees the layer's OpenGL objects in whichever context is current. If that is the one
in which Qt composes the window, Qt's own objects are freed, and a later draw may crash.
"""

from contextlib import suppress
from typing import Any

from qtpy.QtGui import QOpenGLContext


def free_layers_in_canvas_context(viewer: Any) -> None:
    with suppress(AttributeError):  # these are private, so another version may not have them
        canvas = viewer.window._qt_viewer.canvas._scene_canvas  # noqa: SLF001
        context, widget = canvas.context, canvas.native

        def finish() -> None:
            if QOpenGLContext.currentContext() is not widget.context():
                widget.makeCurrent()
            type(context).finish(context)

        context.finish = finish
