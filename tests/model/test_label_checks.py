"""Labels mean only what they cover, and those that do not fit their image stop with the cause."""

from dataclasses import replace

import numpy as np
import pytest
import zarr
from scipy import ndimage

from segtransfer import Cancelled, InputError, evaluate, load_model, open_image, train
from segtransfer.examples import vessels
from segtransfer.io.annotations.windows import Windows


def shapes(seed, kinds=(1, 2), side=256):
    """Return a picture of dark discs (class 1) and grainy ones (class 2), and their labels."""
    random, labels = np.random.default_rng(seed), np.zeros((side, side), np.uint8)
    y, x = np.indices(labels.shape)
    for corner in np.ndindex(side // 42, side // 42):
        cy, cx = 42 * np.array(corner) + random.integers(18, 25, 2)
        labels[np.hypot(y - cy, x - cx) < 15] = random.choice([0, *kinds, *kinds])
    pixels = random.normal(np.array([128, 70, 128])[labels], np.array([12, 12, 30])[labels])
    return open_image(pixels, spacing="10nm"), labels


def iou(model, seed, label):
    image, truth = shapes(seed)
    found, true = model.segment(image).compute() == label, truth == label
    return (found & true).sum() / (found | true).sum()


def on_shapes(images, labels, **options):
    return train(images, labels, classes="dark,grainy", field_of_view=False, **options)


def test_good_labels_get_no_warning(em_source, ridge_source, caplog):
    train(em_source.open(), em_source.truth)
    train(ridge_source.pixels, ridge_source.truth, "ridges")
    assert caplog.text == ""


@pytest.mark.parametrize("part", [np.s_[:, :80, :100], np.s_[[10, 13, 17]], np.s_[[11, 15, 18]]])
def test_a_box_or_some_slices_teach_as_with_their_mask(em_source, part, caplog):
    within = np.zeros(em_source.truth.shape, np.uint8)
    within[part] = 1
    labels = em_source.truth * within
    masked = train(em_source.open(), labels, mask=within)
    assert caplog.text == ""
    model = train(em_source.open(), labels)
    assert "nothing is learnt there" in caplog.text
    assert em_source.iou(model) > max(em_source.iou(masked) - 0.03, 0.6)


def test_a_class_that_some_images_leave_undrawn_is_learnt_from_the_others(taught_blocks, caplog):
    images, labels = map(list, zip(*map(shapes, range(3)), strict=True))
    labels[1:] = [one * (one == 1) for one in labels[1:]]
    model = on_shapes(images, labels)
    assert "Image 3: no grainy is drawn in it" in caplog.text
    assert min(iou(model, 9, 1), iou(model, 9, 2)) > 0.75
    samples = model.target.labelled
    assert np.array_equal(samples.covers[:, 1], samples.places[:, 0] == 0)
    with pytest.raises(Cancelled):
        on_shapes(images, labels, learn=True)
    unknown = [block.unknown.mean(axis=(1, 2, 3)).tolist() for block in taught_blocks]
    assert unknown == [[0, 0], [0, 1], [0, 1]]


@pytest.mark.parametrize(("kinds", "is_drawn"), [((1,), True), ((1, 2), False)])
def test_an_image_that_truly_lacks_a_class_teaches_that(kinds, is_drawn, caplog):
    (first, truth), (second, labels) = shapes(0), shapes(1, kinds)
    model = on_shapes([first, second], [truth, labels * is_drawn])
    assert (model.target.labelled.places[:, 0] == 1).any() == is_drawn
    assert model.target.labelled.covers.all() and bool(caplog.text) != is_drawn


def test_windows_that_were_never_drawn_teach_nothing():
    image, labels = shapes(0, side=384)
    corners = np.array([(0, 0, y, x) for y in (0, 200) for x in (0, 200)])
    labels[200:] = 0
    model = on_shapes(image, labels, mask=Windows((None,) * 4, corners, np.full((4, 2), 180)))
    assert model.describe()["windows"] == 2 and iou(model, 9, 1) > 0.75


@pytest.fixture(scope="module")
def of_dark_discs():
    image, labels = shapes(0)
    window = Windows((None,), np.zeros((1, 4), int), np.array([[250, 250]]))
    return train(image, labels == 1, classes="dark", mask=window, field_of_view=False)


@pytest.mark.parametrize("options", [{}, {"learn": True, "steps": 150}])
def test_windows_older_than_a_class_teach_nothing_about_it(of_dark_discs, options, tmp_path):
    image, labels = shapes(0)
    clicks = [
        (*point, name)
        for name, where in (("grainy", labels == 2), ("background", labels == 0))
        for point in np.random.default_rng(0).permutation(
            np.argwhere(ndimage.binary_erosion(where, iterations=3))
        )[:8]
    ]
    of_dark_discs.adapt(image, [*clicks, (*np.argwhere(labels == 1)[80], "dark")]).save(
        tmp_path / "a.model"
    )
    model = load_model(tmp_path / "a.model").adapt(image, **options)
    assert model.describe()["learnt"] == bool(options)
    assert min(iou(model, 9, 1), iou(model, 9, 2)) > 0.65


@pytest.mark.parametrize("classes", ["dark", None])
def test_labels_of_one_class_leave_a_models_other_class_alone(classes):
    (image, labels), reference = shapes(1), on_shapes(*shapes(0))
    model = reference.adapt(image, labels=labels == 1, classes=classes)
    assert not model.target.labelled.covered(2)[:, 1].any()
    assert iou(model, 9, 2) > iou(reference.adapt(image), 9, 2) - 0.1


def test_empty_labels_do_not_empty_a_model(ridge_reference, ridge):
    with pytest.raises(InputError, match=r"labels are empty.*mask='all'"):
        ridge_reference.adapt(ridge.pixels, labels=np.zeros_like(ridge.truth))


def test_labels_that_skip_objects_are_refused_and_one_is_pointed_out():
    (image, labels), reference = shapes(1, (1,), 512), train(*shapes(0, (1,), 512))
    objects = ndimage.label(labels)[0]
    for fit, every in ((reference.adapt, 4), (train, 2)):
        some = (objects > 0) & (objects % every != 0)
        with pytest.raises(InputError, match="skip objects") as refusal:
            fit(image, labels=some)
        y, x = refusal.value.values[2:4]
        assert labels[y, x] and not some[y, x]
    assert train(image, some, mask="all").target.is_dense


def test_labels_may_deny_what_a_reference_finds():
    (image, labels), (old, truth) = shapes(1, side=512), shapes(0, side=512)
    model = train(old, truth > 0, polarity="dark").adapt(image, labels=labels == 1)
    assert model.target.labelled.covers.all() and iou(model, 9, 1) > 0.75


@pytest.mark.parametrize(
    ("turn", "cause"),
    [
        (np.flipud, "flipped top to bottom"),
        (np.fliplr, "flipped left to right"),
        (np.transpose, "transposed"),
        (np.rot90, "turned by 90 degrees clockwise"),
        (lambda labels: labels[::-1, ::-1].T, "transposed and turned by 180 degrees"),
        (lambda labels: np.roll(labels, (70, 90), (0, 1)), "do not match anything"),
        (lambda _: vessels("reference", seed=5)[1], "belong to it"),
        (np.logical_not, "inverted"),
    ],
)
def test_labels_that_do_not_fit_stop_with_the_cause(ridge_source, turn, cause):
    with pytest.raises(InputError, match=cause):
        train(ridge_source.pixels, turn(ridge_source.truth), "ridges")


def test_flipped_labels_stop_in_a_stack_in_windows_and_among_other_images(em, em_reference, ridge):
    with pytest.raises(InputError, match="reversed in the order of their slices, and flipped left"):
        em_reference.adapt(em.open(), labels=em.truth[::-1, :, ::-1])
    window = Windows((None,), np.zeros((1, 4), int), np.array([[120, 256]]))
    for labels in (ridge.truth, ridge.truth & (np.arange(256) < 120)[:, None]):
        with pytest.raises(InputError, match="flipped top to bottom"):
            train(ridge.pixels, labels[::-1], "ridges", mask=window)
    images, labels = map(list, zip(*(vessels("target", seed=n) for n in range(3)), strict=True))
    with pytest.raises(InputError, match=r"labels of image 2 .* flipped left to right"):
        train(images, [labels[0], labels[1][:, ::-1], labels[2]], "ridges")


def test_a_mask_of_only_the_objects_or_of_all_but_them_is_refused(ridge_reference, ridge):
    for mask, cause in ((ridge.truth, "only objects"), (~ridge.truth, "Invert the mask")):
        with pytest.raises(InputError, match=cause):
            ridge_reference.adapt(ridge.pixels, labels=ridge.truth, mask=mask)


def test_an_unused_reference_teaches_a_network_nothing(ridge_source, ridge, caplog):
    fixed, learning = {"scale": 1, "polarity": "dark"}, {"learn": True, "steps": 60}
    reference = train(ridge_source.pixels, ridge_source.truth, "ridges", **learning)
    samples = reference.target.labelled
    shuffled = replace(samples, labels=np.random.default_rng(0).permutation(samples.labels))
    useless = replace(reference, domains=(replace(reference.target, labelled=shuffled),))
    model = useless.adapt(ridge.pixels, ridge.clicks(), **fixed, **learning)
    assert reference.student and reference.target.windows and "They are unused" in caplog.text
    alone = train(ridge.pixels, None, "ridges", clicks=ridge.clicks(), **fixed, **learning)
    assert alone.describe()["learnt"] and model.digest == alone.digest


@pytest.mark.parametrize("declared", ["by the user", "by the file"])
def test_a_value_declared_unknown_is_left_out(ridge_source, declared, tmp_path):
    labels, classes = ridge_source.truth.astype(np.uint8), "255=unknown"
    labels[:, 150:] = 255
    if declared == "by the file":
        encoding = {"absent": 0, "present": 1, "unknown": 255}
        attributes = {"cellmap": {"annotation": {"annotation_type": {"encoding": encoding}}}}
        zarr.create_array(tmp_path / "a.zarr", data=labels, attributes=attributes)
        labels, classes = tmp_path / "a.zarr", None
    model = train(ridge_source.pixels, labels, "ridges", classes=classes)
    assert model.target.labelled.places[:, -1].max() < 150
    assert ridge_source.iou(model) > 0.7
    assert evaluate(ridge_source.truth, labels, classes=classes)["iou"] == 1


@pytest.mark.parametrize(("outside", "is_kept"), [(1, True), (4, False)])
def test_several_clicks_beyond_a_field_of_view_switch_it_off(ridge, outside, is_kept):
    radius = np.hypot(*np.indices(ridge.truth.shape) - 128)
    pixels = np.where(radius < 110, ridge.pixels, 3 + ridge.pixels % 2)
    inside = ridge._replace(truth=np.where(radius < 100, ridge.truth, 9)).clicks(12)
    clicks = [*inside, *((5 + 4 * n, 9, 1) for n in range(outside))]
    model = train(pixels, None, "ridges", clicks=clicks)
    assert model.target.calibration.field_of_view == is_kept
    assert len(model.clicks(pixels)) == 12 + outside * (not is_kept)
