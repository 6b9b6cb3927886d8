"""The previewer and the session, which need no display."""

import threading
import time

import numpy as np
import pytest
from scipy import ndimage

from segtransfer import InputError, open_image, train
from segtransfer._cache import CACHE
from segtransfer._grid import whole
from segtransfer.editing.masks import ObjectMask
from segtransfer.editing.redrawing import drawing
from segtransfer.examples import EM_SPACING_NM, em_stack, vessels
from segtransfer.interactive import rendering
from segtransfer.interactive.lessons import are_same, lessons_of
from segtransfer.interactive.marks import Mark, line_between
from segtransfer.interactive.preview import Previewer
from segtransfer.interactive.proofreading import Proofreading, saved_proofreading
from segtransfer.interactive.reference import Reference
from segtransfer.interactive.rendering import Viewport
from segtransfer.interactive.session import Session
from segtransfer.preprocess.resampled import ResampledImage

REGION = (slice(5, 6), slice(13, 150), slice(40, 192))


@pytest.fixture(scope="module")
def image(target):
    return open_image(target[0], spacing=EM_SPACING_NM)


def click(label, *voxel):
    return Mark(label, np.array([[0, *voxel]]))


def settled(session):
    deadline = time.monotonic() + 240
    while session.is_busy:
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return session


def new_session(image, errors=None):
    return Session(image, lambda: None, pytest.fail if errors is None else errors.append)


def test_a_new_model_reuses_the_features_and_gives_its_own_mask(image, reference, monkeypatch):
    previewer, second = Previewer(image), reference.adapt(image, [(5, 50, 60, 1), (5, 90, 90, 0)])
    expected = second.segment(image)[REGION].compute()
    previewer.view(reference.adapt(image), REGION)
    monkeypatch.delattr(ResampledImage, "feature_blocks")
    rough = previewer.view(second, REGION, rough=True)["mask"]
    np.testing.assert_array_equal(previewer.view(second, REGION)["mask"], expected)
    assert expected.any() and (rough == expected).mean() > 0.9


def test_a_click_in_the_view_takes_its_features_from_there(image, reference, monkeypatch):
    first, clicks = reference.adapt(image), [(REGION[0].start, 53, 67, 1)]
    with CACHE.limited_to(0):
        expected = first.adapt(image, clicks).target.labelled.features
    Previewer(image).view(first, REGION)
    monkeypatch.delattr(ResampledImage, "feature_blocks")
    found = first.adapt(image, clicks).target.labelled.features
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_cache_too_small_for_the_view_stays_in_bounds_and_right(image, reference):
    model = reference.adapt(image)
    with CACHE.limited_to(2**22):
        mask = Previewer(image).view(model, REGION)["mask"]
        assert 0 < CACHE.size <= 2**22
    np.testing.assert_array_equal(mask, model.segment(image)[REGION])


def test_a_wide_picture_has_a_rough_view_close_to_the_exact_one():
    picture, truth = vessels("reference", (401, 403))
    model, image = train(picture, truth, "ridges", scale=1), open_image(picture)
    previewer, region = Previewer(image), (slice(0, 1), slice(0, 401), slice(1, 403))
    assert previewer.has_shortcut(model, region)
    rough, exact = (previewer.view(model, region, rough=r)["mask"] for r in (True, False))
    np.testing.assert_array_equal(exact[0], model.segment(image)[region[1:]])
    assert 0.95 < (rough == exact).mean() < 1


def test_a_result_that_a_newer_request_outran_is_dropped(image, reference, monkeypatch):
    session, paint, painted = new_session(image), rendering.paint, []
    newer, published = Viewport(0, (slice(7, 8), *REGION[1:])), []

    def outrun(*arguments):
        published.append(session.picture)
        painted.append(paint(*arguments))
        session.choose(view=newer)
        return painted[-1]

    monkeypatch.setattr(rendering, "paint", outrun)
    session.choose(reference=Reference(lambda _: reference), view=Viewport(0, REGION))
    assert settled(session).picture.view == newer and session.picture.is_exact
    assert painted[0].view != newer and painted[0] not in published


def test_answers_do_not_wait_for_the_fit(image, reference, monkeypatch):
    session, release, fitted = new_session(image), threading.Event(), Reference.fitted
    session.choose(reference=Reference(lambda _: reference))
    session.next_point()
    settled(session)
    monkeypatch.setattr(Reference, "fitted", lambda *a: release.wait(60) and fitted(*a))
    for _ in range(4):
        session.answer(0)
    release.set()
    assert len(session.marks) == 4 and settled(session).suggestions.point is not None


def test_marks_are_on_disk_as_soon_as_they_are_made(image):
    session = new_session(image)
    session.close()  # no fitting is needed for this
    stroke = Mark(0, line_between(np.array([0, 3, 9, 9]), np.array([0, 3, 30, 14])), True)
    session.add_class("=1+1")
    for mark in (
        stroke,
        click(1, 3, 4, 5),
        click(1, 3, 8, 8),
        click(2, 3, 8, 8),
        click(0, 1, 1, 1),
    ):
        session.add(mark)
    session.history.undo()
    restored = new_session(image)
    assert restored.class_names == ("background", "foreground", "=1+1")
    assert [(m.label, m.points.tolist(), m.is_stroke) for m in restored.marks] == [
        (0, stroke.points.tolist(), True),
        (1, [[0, 3, 4, 5]], False),
        (2, [[0, 3, 8, 8]], False),
    ]


def test_deletions_alone_teach_and_spare_the_true_objects():
    """On the viewer's sample, whose reference finds most true objects."""
    (source, labels), (stack, truth) = (
        em_stack(n, (32, 256, 256)) for n in ("reference", "target")
    )
    reference = train(open_image(source, spacing=EM_SPACING_NM), labels, "mitochondria-filters")
    image = open_image(stack, spacing=EM_SPACING_NM)
    region, truth = whole(image.spatial_shape), truth > 0
    before = reference.adapt(image).segment(image).compute() > 0
    ids = ndimage.label(before)[0]
    false = np.setdiff1d(ids, [0, *ids[truth]])
    largest = false[np.argsort(np.bincount(ids.ravel())[false])[-4:]]
    session = new_session(image)
    session.choose(reference=Reference(lambda _: reference))
    session.teach(
        lessons_of([drawing("delete", 0, ObjectMask(region, ids == n)) for n in largest]), None
    )
    after = settled(session).model.segment(image).compute() > 0
    assert after[~truth].sum() < before[~truth].sum()
    assert after[truth].mean() > 0.9 * before[truth].mean() > 0.3
    assert are_same(new_session(image).state.lessons, session.state.lessons)


def test_what_is_left_standing_teaches_too_and_all_comes_back_by_gesture(image, reference):
    region = (slice(5, 6), *whole(image.spatial_shape)[1:])
    session, proofreading = new_session(image), saved_proofreading(image)
    session.choose(reference=Reference(lambda _: reference), view=Viewport(0, region))
    before = settled(session).picture
    proofreading.look_at(before.view, before, ["foreground"], False)
    y, x = np.ogrid[: region[1].stop, : region[2].stop]
    far = np.argwhere(ndimage.distance_transform_edt(before.ids[0] == 0) > 12)[[0, -1]]
    discs = (ObjectMask(region, np.hypot(y - a, x - b)[None] < 6) for a, b in far)
    proofreading.add(*(drawing("redraw", 0, disc, 1) for disc in discs))
    session.teach(settled(proofreading).lessons, proofreading.scene())
    after = settled(session).picture.values > 0
    assert after[before.ids > 0].mean() > 0.7 and after.sum() < 1.5 * (before.ids > 0).sum()
    again = new_session(image)
    again.choose(view=before.view)
    assert settled(again).has_made(session.model)
    restarted = Proofreading(image, lambda: None, pytest.fail, again.history)
    assert len(restarted.edits) == 2
    again.history.undo()
    assert not settled(restarted).edits


def test_a_damaged_autosave_is_set_aside(image, autosave_folder):
    folder, errors = new_session(image).autosave.folder, []
    folder.mkdir(parents=True)
    (folder / "clicks.csv").write_text("z,y,x,label\n1,2,99999,1\n")
    assert new_session(image, errors).marks == ()
    assert "were moved to" in str(errors[0])
    assert "99999" in next(autosave_folder.glob("*damaged*/clicks.csv")).read_text()


def test_an_unwritable_autosave_is_reported_and_the_click_counts(image, autosave_folder):
    autosave_folder.write_text("a file where the folder should be")
    session = new_session(image, errors := [])
    session.add(click(0, 3, 4, 5))
    assert settled(session).has_model
    assert isinstance(errors[0], InputError) and "not being kept" in str(errors[0])
