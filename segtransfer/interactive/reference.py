"""The model for a reference and a set of marks: what ``adapt`` or ``train`` makes of them."""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from segtransfer._types import PathLike, Progress
from segtransfer.interactive.lessons import Scene
from segtransfer.interactive.marks import Marks, as_table
from segtransfer.io.annotations.clicks import Clicks, image_keys
from segtransfer.io.annotations.labels import Labels
from segtransfer.io.images.image import Image
from segtransfer.model.encoder_use import is_learnt
from segtransfer.model.model import Model, load_model
from segtransfer.model.training import train
from segtransfer.recipes.fields import changed
from segtransfer.samples.domain import DENSE

LEARNT = "Learnt network"
Point = tuple[int, ...]


class Marked(NamedTuple):
    """An image with its marks. ``dropped`` are clicks of the reference that the user removed.

    ``scene`` surrounds the corrections among the marks. ``labels`` are those of its corrected
    windows, and ``cover`` marks where the windows lie.
    """

    image: Image
    marks: Marks = ()
    dropped: Collection[Point] = ()
    scene: Scene | None = None
    labels: Labels | None = None
    cover: Labels | None = None


class Reference:
    """A model that is loaded or trained on first use, or with no ``make`` only a recipe.

    ``stored`` names its copy among a session's files, once there is one.
    """

    def __init__(
        self,
        make: Callable[[Progress], Model] | None = None,
        recipe: str = "mitochondria",
        title: str = "",
        stored: str | None = None,
    ) -> None:
        self._make, self.recipe, self.title, self.stored = make, recipe, title, stored
        self._model: Model | None = None
        self._lock = threading.Lock()

    @property
    def is_recipe(self) -> bool:
        return self._make is None

    def model(self, progress: Progress) -> Model | None:
        with self._lock:
            if self._model is None and self._make is not None:
                self._model = self._make(progress)
            return self._model

    def fitted(self, marked: Sequence[Marked], progress: Progress) -> Model | None:
        """Fit from the reference afresh, so that the order of clicks and undos leaves no trace."""
        model = self._fitted(marked, progress)
        last = next((one for one in reversed(marked) if one.scene), None)
        if model is None or is_learnt(model) or last is None or last.scene is None:
            return model
        return finished(model, last.scene.threshold_for(model, last.image, progress), {})

    def _fitted(
        self, marked: Sequence[Marked], progress: Progress, **learning: Any
    ) -> Model | None:
        images = [one.image for one in marked]
        clicks, scribbles = (_pooled(marked, strokes) or None for strokes in (False, True))
        options = {"scribbles": scribbles, "progress": progress, **learning}
        labels: Any = [one.labels for one in marked if one.labels] or None
        if labels:
            names = labels[0].class_names
            options |= {"mask": [one.cover for one in marked]}
            options |= {"classes": list(names)} if len(names) > 1 else {}
        if (base := self.model(progress)) is not None:
            for one in marked:
                base = _without(base, one.image, one.dropped) if one.dropped else base
            return base.adapt(images, clicks, labels=labels, **options)
        if clicks is None and scribbles is None and labels is None:
            return None
        return train(images, labels, self.recipe, clicks=clicks, **options)

    def learnt(
        self, marked: Sequence[Marked], progress: Progress, **learning: Any
    ) -> "Reference | None":
        """Return a reference with a new network, or None if learning did not help."""
        base, model = self.model(progress), self._fitted(marked, progress, learn=True, **learning)
        known = base.student.network.digest if base and base.student else None
        if model is None or model.student is None or model.student.network.digest == known:
            return None
        for one in marked:  # the session has the marks, and so they can still be removed
            own = {tuple(point) for mark in one.marks for point in mark.points.tolist()}
            model = _without(model, one.image, own)
        return Reference(lambda _: model, self.recipe, LEARNT)


def file_reference(path: PathLike) -> Reference:
    return Reference(lambda _: load_model(path), title=Path(path).name)


def finished(model: Model, threshold: float | None, names: Mapping[int, str]) -> Model:
    """Return the model with a threshold and with the user's class names; neither needs a fit."""
    named = tuple(names.get(n, name) for n, name in enumerate(model.class_names, 1))
    return replace(model, class_names=named, settings=changed(model.settings, threshold=threshold))


def _pooled(marked: Sequence[Marked], strokes: bool) -> Clicks:
    tables = [
        as_table((one.scene.clicks if one.scene else ()) + one.marks, strokes=strokes)
        for one in marked
    ]
    keys = image_keys([one.image for one in marked])
    names = [key for key, table in zip(keys, tables, strict=True) for _ in range(len(table))]
    points, labels = zip(*((table.points, table.labels) for table in tables), strict=True)
    return Clicks(tuple(names), np.concatenate(points), np.concatenate(labels))


def _without(model: Model, image: Image, points: Collection[Point]) -> Model:
    """Forget marks on an image. The result is only good for adapting from."""
    domains = []
    for domain in model.domains:
        labelled = domain.labelled
        is_listed = np.array(
            [tuple(place[1:]) in points for place in labelled.places.tolist()], bool
        )
        is_here = labelled.places[:, 0] == domain.index_of(image.fingerprint())
        is_mark = labelled.origins != DENSE
        domains.append(replace(domain, labelled=labelled[~(is_listed & is_here & is_mark)]))
    return replace(model, domains=tuple(domains))
