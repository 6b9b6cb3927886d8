"""An audit that is answered in a viewer, with intervals that narrow from answer to answer."""

from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._types import Array, Progress
from segtransfer.interactive.autosave import Autosave
from segtransfer.io.annotations.clicks import Clicks, click_rows
from segtransfer.io.images.image import Image
from segtransfer.io.tables import write_table
from segtransfer.model.model import Model
from segtransfer.quality.answers import COLUMNS, AnswerRows, read_answers
from segtransfer.quality.audit import AuditResult, judged, result_of_image, trained_points
from segtransfer.quality.strata import Audited
from segtransfer.studies.audit import audit

ANSWERS = "audit.csv"
_FEWEST = 20  # answers, below which the intervals say little


class LiveAudit:
    """Goes on with the points on disk, or draws ``count`` more if those are done. That is slow.

    The answers never teach the model, so they stay valid for a later model or a corrected mask.
    """

    def __init__(
        self, model: Model, image: Image, mask: Any, count: int, progress: Progress
    ) -> None:
        self._image, self._names, autosave = image, model.class_names, Autosave(image)
        self.path = autosave.folder / ANSWERS
        sources: list[Any] = [self.path] if self.path.exists() else []
        given = read_answers(sources, autosave.unnamed, self._names) if sources else None
        if given is None or (count and (given.labels >= 0).all()):
            seed = 0 if given is None else len(set(given.samples))
            drawn = audit(model, image, corrected=mask, n=count, seed=seed, progress=progress)
            sources.append(drawn)
            given = read_answers(sources, autosave.unnamed, self._names)
        self._given: AnswerRows = given
        self._audited = Audited(model.segmenter(image), mask, None, trained_points(model, image))
        self._answers = judged(lambda _: self._audited, given, progress)
        self._waiting: list[int] = np.flatnonzero(given.labels < 0).tolist()
        self._history: list[int] = []
        self.result: AuditResult | None = None
        self._changed()

    @property
    def point(self) -> Array | None:
        """The (t, z, y, x) voxel that is being asked about."""
        return self._given.points[self._waiting[0]] if self._waiting else None

    @property
    def counts(self) -> tuple[int, int]:
        """How many points have an answer, and how many there are."""
        return int(np.count_nonzero(self._given.labels >= 0)), len(self._given.labels)

    def answer(self, label: int) -> None:
        """Answer the point; -1 skips it."""
        if self._waiting:
            self._history.append(row := self._waiting.pop(0))
            self._given.labels[row] = label
            self._changed()

    def undo(self) -> None:
        if self._history:
            self._waiting.insert(0, row := self._history.pop())
            self._given.labels[row] = -1
            self._changed()

    def write(self, path: Path) -> None:
        """Write the points with their answers, as ``audit`` takes them."""
        given = self._given
        columns = dict(zip(COLUMNS, (column.tolist() for column in given[2:6]), strict=True))
        points = Clicks((None,) * len(given.points), given.points, given.labels)
        write_table(path, *click_rows(points, [self._image], columns))

    def _changed(self) -> None:
        self.write(self.path)
        answers = self._answers._replace(truth=self._given.labels)
        is_enough = self.counts[0] >= _FEWEST
        self.result = result_of_image(self._audited, self._given, answers) if is_enough else None
