"""Turn a user's clicks into outlines, which become corrections as soon as they are there."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from segtransfer._errors import Cancelled, InputError
from segtransfer._types import Array
from segtransfer.editing.corrected import CorrectedObjects
from segtransfer.editing.edit_list import Edit
from segtransfer.editing.fibres import USUAL_RIM, Fibre, FibreFinder, traced_fibre
from segtransfer.editing.outliner import Outliner, nothing_taken
from segtransfer.editing.redrawing import drawn, sparing_nested, unsteered
from segtransfer.editing.sheaths import FibreClasses, with_fibre
from segtransfer.interactive.proofreading import Correction, Making, Proofreading
from segtransfer.interactive.worker import LatestWorker
from segtransfer.model.model import Model

_RIM_STEP = 0.15


@dataclass(frozen=True, eq=False)
class Outline:
    """One try at an object.

    Attributes
    ----------
    prompts
        A click, a box or a traced outline, with any points that steer it; or a stroke's points.
    reading
        Which of the outlines that the prompts allow is wanted, from the likeliest on.
    fibre
        Set if axons are to be outlined with their sheaths.
    usual_width
        That of the objects of its class that were in view, in pixels.
    """

    correction: Correction
    prompts: Edit
    model: Model | None
    fibre: FibreClasses | None = None
    is_stroke: bool = False
    usual_width: float = 0
    reading: int = 0


class Outlining(LatestWorker):
    """Methods return at once. Outlines appear in their slices first, and then go on in the stack.

    ``latest`` is the one that further clicks steer.
    """

    def __init__(
        self,
        proofreading: Proofreading,
        changed: Callable[[], None],
        failed: Callable[[Exception], None],
    ) -> None:
        super().__init__(changed, failed)
        self._proofreading, self._image = proofreading, proofreading.image
        self._latest: Outline | None = None
        self._tries: dict[Correction, Outline] = {}
        self._waiting: deque[Outline] = deque()
        self._begun: deque[tuple[Outline, Iterator[Making]]] = deque()
        self._outliner: tuple[Model | None, Outliner] | None = None
        self._wanted_model: Model | None = None
        self._rim = USUAL_RIM

    @property
    def latest(self) -> Outline | None:
        return self._latest if self._latest and self._is_wanted_still(self._latest) else None

    @property
    def is_outlining(self) -> bool:
        return self.is_busy and bool(self._tries)

    def prepare(self, model: Model | None) -> None:
        """Load the outliner while the user looks for an object."""
        if self._outliner is None and not self.is_busy:
            self._wanted_model = model
            self._wake()

    def start(
        self,
        prompts: Edit,
        model: Model | None,
        fibre: FibreClasses | None,
        is_stroke: bool = False,
    ) -> Correction:
        correction, picture = self._proofreading.begin(), self._proofreading.picture
        width = picture.usual_widths.get(prompts.label, 0) if picture else 0
        self._ask(Outline(correction, prompts, model, fibre, is_stroke, width))
        if is_stroke:
            self.leave()
        return correction

    def steer(self, voxel: Array, is_object: bool) -> None:
        old = self._steered()
        name = "points" if is_object else "excluded"
        points = np.vstack([getattr(old.prompts, name), voxel])
        self._ask(replace(old, prompts=replace(old.prompts, **{name: points}), reading=0))  # type: ignore[arg-type]

    def read_otherwise(self) -> None:
        old = self._steered()
        self._ask(replace(old, reading=old.reading + 1))

    def move_rim(self, is_outwards: bool) -> None:
        """Change where the axon of a traced fibre ends, in the latest and in those to come."""
        self._rim = float(np.clip(self._rim + (-_RIM_STEP if is_outwards else _RIM_STEP), 0, 0.8))
        self._ask(replace(self._steered(), reading=0))

    def leave(self) -> None:
        """The latest outline is still finished, but is no longer steered."""
        self._latest = None

    def _steered(self) -> Outline:
        if (latest := self.latest) is None:
            raise InputError("There is no outline to change. Click in an object first.")
        return latest

    def _ask(self, outline: Outline) -> None:
        self._latest = self._tries[outline.correction] = outline
        self._waiting.append(outline)
        self._wake()
        self._changed()

    def _is_wanted_still(self, outline: Outline) -> bool:
        is_newest = self._tries[outline.correction] is outline
        return is_newest and self._proofreading.is_in_force(outline.correction)

    def _serve(self) -> None:
        if self._outliner is None and not self._waiting:
            _ = self._outliner_for(self._wanted_model).sam
        self._begin_waiting()
        while self._begun and not self.is_closed:
            outline, stages = self._begun.popleft()
            try:
                for making in stages:
                    self._proofreading.request(making, outline.correction)
            except Cancelled:
                continue

    def _begin_waiting(self) -> None:
        while self._waiting and not self.is_closed:
            outline = self._waiting.popleft()
            if self._tries[outline.correction] is not outline:
                continue
            if making := next(stages := self._stages(outline), None):
                self._proofreading.request(making, outline.correction)
                self._begun.append((outline, stages))
                continue
            if not outline.correction.edits:
                self._proofreading.retract(outline.correction)
            self._failed(InputError("Nothing stands out there. Draw a box or a polygon around it."))

    def _stages(self, outline: Outline) -> Iterator[Making]:
        """Yield what makes the edits in the clicked slice, and then in all."""
        prompts, reading = outline.prompts, outline.reading
        frame = int(prompts.points[0, 0])
        is_steered = not outline.is_stroke and len(prompts.points) + len(prompts.excluded) > 1
        if outline.fibre and not is_steered:
            readings = self._fibres(outline)
            if prompts.outline is not None:  # the last reading is the polygon as it was drawn
                reading %= len(readings) + 1
            if reading < len(readings):
                yield partial(_with_fibres, frame, readings[reading], outline.fibre)
                return
            if prompts.outline is not None:
                yield partial(_carving, [prompts])
                return
            if not reading:
                return  # SAM 2 would flood the fibres around it
            reading -= len(readings)

        def progress(stage: str, done: int, total: int) -> None:
            if self.is_closed or not self._is_wanted_still(outline):
                raise Cancelled
            self._begin_waiting()  # a new click does not wait for this object's other slices

        outliner, width = self._outliner_for(outline.model), outline.usual_width
        action = "paint" if outliner.grower.follows_ridges else "redraw"
        if outline.is_stroke:
            stages = outliner.along(prompts, progress, width)
        else:
            one = outliner.outlined(
                prompts, nothing_taken, progress, reading=reading, usual_width=width
            )
            stages = ([edit] for edit in one)
        for edits in filter(None, stages):
            if any(edit.is_flooded for edit in edits):
                self._failed(InputError("The outline leaked and was cut short. Check its slices."))
            yield partial(_carving, [replace(unsteered(edit), action=action) for edit in edits])

    def _fibres(self, outline: Outline) -> list[list[Fibre]]:
        """Return the fibres of each reading."""
        prompts, frame = outline.prompts, int(outline.prompts.points[0, 0])
        if prompts.outline is not None:
            fibre = traced_fibre(self._image, frame, prompts.outline, self._rim)
            return [[fibre]] if fibre else []
        finder = FibreFinder(self._image, outline.model)
        if outline.is_stroke:
            return [fibres] if (fibres := finder.along(prompts.points)) else []
        fibres = finder.in_box(prompts.box) if len(prompts.box) else finder.at(prompts.points[0])
        return [[fibre] for fibre in fibres]

    def _outliner_for(self, model: Model | None) -> Outliner:
        """The model only helps to grow regions. Where a user corrects it, its scores mislead."""
        if self._outliner is None or self._outliner[0] is not model:
            self._outliner = (model, Outliner(self._image, model, trusts_scores=False))
        return self._outliner[1]


def _carving(edits: list[Edit], objects: CorrectedObjects) -> list[Edit]:
    return [sparing_nested(objects, edit) for edit in edits]


def _with_fibres(
    frame: int, fibres: list[Fibre], classes: FibreClasses, objects: CorrectedObjects
) -> list[Edit]:
    edits: list[Edit] = []
    for fibre in fibres[::-1]:  # the surest lies on top
        edits += (own := with_fibre(objects, frame, *fibre, classes))
        objects = reduce(drawn, own, objects)
    return edits
