"""Learn a network from all that a session knows: its marks, and what its edits changed."""

from segtransfer._types import Progress
from segtransfer.editing.corrected import corrected_voxels
from segtransfer.interactive.marks import Marks, strokes_by_class
from segtransfer.interactive.proofreading import Objects, Proofreading
from segtransfer.interactive.reference import Marked, Reference
from segtransfer.interactive.session import Session, SessionState


def learnt_from(
    session: Session, state: SessionState, objects: Objects | None, progress: Progress
) -> Reference | None:
    """Return a reference with a new network, or None if learning did not help."""
    marked = [
        one if one.image is session.image else _with_its_edits(one, progress)
        for one in session.marked(state, _as_marks(objects))
    ]
    return state.reference.learnt(marked, progress)


def _with_its_edits(other: Marked, progress: Progress) -> Marked:
    proofreading = Proofreading(other.image, lambda: None, lambda error: None)
    if proofreading.edits and proofreading.was_found:
        proofreading.found = proofreading.find(progress)
        proofreading.catch_up()
    return other._replace(marks=other.marks + _as_marks(proofreading.objects))


def _as_marks(objects: Objects | None) -> Marks:
    return () if objects is None else strokes_by_class(corrected_voxels(objects.edited))
