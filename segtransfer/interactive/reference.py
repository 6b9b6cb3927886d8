"""The model for a reference and a set of marks: what ``adapt`` or ``train`` makes of them."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace

from segtransfer._types import Progress
from segtransfer.interactive.marks import Marks, as_table
from segtransfer.io.images.image import Image
from segtransfer.model.model import Model
from segtransfer.model.training import train
from segtransfer.recipes.fields import changed


class Reference:
    """A model that is loaded or trained on first use, or with no ``make`` only a recipe."""

    def __init__(
        self, make: Callable[[Progress], Model] | None = None, recipe: str = "mitochondria"
    ) -> None:
        self._make, self._recipe = make, recipe
        self._model: Model | None = None
        self._lock = threading.Lock()

    def model(self, progress: Progress) -> Model | None:
        with self._lock:
            if self._model is None and self._make is not None:
                self._model = self._make(progress)
            return self._model

    def fitted(self, image: Image, marks: Marks, progress: Progress) -> Model | None:
        """Fit from the reference afresh, so that the order of clicks and undos leaves no trace."""
        clicks = as_table(marks, strokes=False) or None
        scribbles = as_table(marks, strokes=True) or None
        if (base := self.model(progress)) is not None:
            return base.adapt(image, clicks, scribbles=scribbles, progress=progress)
        if not marks:
            return None
        return train(
            image, None, self._recipe, clicks=clicks, scribbles=scribbles, progress=progress
        )


def finished(model: Model, threshold: float | None, names: Mapping[int, str]) -> Model:
    """Return the model with a threshold and with names for added classes; neither needs a fit."""
    named = tuple(names.get(n, name) for n, name in enumerate(model.class_names, 1))
    return replace(model, class_names=named, settings=changed(model.settings, threshold=threshold))
