"""Each object on its own: along rims that a network has learnt, or as SAM 2 proposes them."""

import csv

import numpy as np
import pytest
import tifffile
from scipy import ndimage

from segtransfer import Cancelled, load_model, measure, open_image, run_batch, train
from segtransfer._cache import CACHE
from segtransfer._grid import TileGrid, whole
from segtransfer._types import no_progress
from segtransfer.cli import main
from segtransfer.interactive import rendering
from segtransfer.interactive.preview import Previewer
from segtransfer.model import encoder_use
from segtransfer.predictors import clumps, outlined, proposals
from segtransfer.predictors.network import contacts
from segtransfer.predictors.network.blocks import CONTACT, NO_CONTACT, UNPARTED

STEPS, LOW = 100, 0.2
PROPOSING = {"base": "mitochondria", "objects": {"proposals": True}}


def touching_discs(seed):
    """Dark discs in pairs, with a faint line where they meet. The labels number them."""
    random, (y, x), ids = (
        np.random.default_rng(seed),
        np.ogrid[:256, :256],
        np.zeros((256, 256), int),
    )
    for number, corner in enumerate(np.ndindex(4, 4)):
        middle, angle = 64 * np.array(corner) + 32, random.uniform(0, np.pi)
        centres = [
            middle + side * 10 * np.array([np.sin(angle), np.cos(angle)]) for side in (-1, 1)
        ]
        distances = np.array([np.hypot(y - cy, x - cx) for cy, cx in centres])
        ids += (distances.min(axis=0) < 16) * (2 * number + 1 + distances.argmin(axis=0))
    lines = (ndimage.maximum_filter(ids, 3) - ndimage.minimum_filter(ids, 3) == 1) & (ids > 0)
    pixels = 160 - 60 * (ids > 0) - 40 * lines + random.normal(0, 10, ids.shape)
    return open_image(pixels, spacing="10nm"), ids


def objects_of(model, image, folder, **options):
    paths = {"instances": folder / "objects.tif", "overwrite": True}
    model.segment_to_file(image, folder / "mask.tif", **paths, **options)
    return tifffile.imread(paths["instances"])


def matches(found, true):
    """Count the true objects that a found one overlaps by an IoU over 0.6."""
    best = (found == np.bincount(found[true == n]).argmax() for n in range(1, true.max() + 1))
    pairs = ((own & (found > 0), true == n) for n, own in enumerate(best, 1))
    return sum((own & one).sum() > 0.6 * (own | one).sum() for own, one in pairs)


def clicks_on(ids, count=40):
    random, depth = np.random.default_rng(0), ndimage.distance_transform_edt
    kinds = (depth(ids == 0) > 5, depth(ids > 0) > 5)
    places = (random.permutation(np.argwhere(kind))[: count // 2].tolist() for kind in kinds)
    return [(y, x, label) for label, some in enumerate(places) for y, x in some]


@pytest.fixture(scope="module")
def with_rims():
    return train(*touching_discs(0), learn=True, steps=STEPS, field_of_view=False)


@pytest.fixture(scope="module")
def seamless(with_rims):
    """At this threshold the mask closes over the seams, and only the rims can part it."""
    unseen, true = touching_discs(1)
    assert ndimage.label(with_rims.segment(unseen, threshold=LOW).compute())[1] < 20
    return unseen, true, LOW


def test_numbered_labels_teach_a_seam_and_rims_and_a_plain_mask_neither(with_rims):
    (image, ids), (unseen, _) = touching_discs(0), touching_discs(1)
    plain = train(image, ids > 0, learn=True, steps=STEPS, field_of_view=False)
    pieces = [ndimage.label(one.segment(unseen).compute())[1] for one in (with_rims, plain)]
    assert pieces[0] >= 30 and pieces[1] == 16
    assert with_rims.has_rims and not plain.has_rims


def test_a_stored_model_parts_along_rims_unless_told_not_to(with_rims, seamless, tmp_path):
    unseen, true, threshold = seamless
    with_rims.save(tmp_path / "a.model")
    found = objects_of(load_model(tmp_path / "a.model"), unseen, tmp_path, threshold=threshold)
    assert found.max() == 32 and matches(found, true) >= 30
    assert np.array_equal(found > 0, tifffile.imread(tmp_path / "mask.tif") > 0)
    tifffile.imwrite(tmp_path / "a.tif", unseen.read(whole(unseen.spatial_shape))[0, 0])
    command = f"segment @a.model @a.tif -o @m.tif --instances @o.tif --threshold {threshold}"
    words = [word.replace("@", f"{tmp_path}/") for word in command.split()]
    main([*words, "--spacing", "10nm", "--no-split"])
    assert tifffile.imread(tmp_path / "o.tif").max() < 20


def test_a_cluster_gives_the_same_objects(with_rims, seamless, tmp_path):
    distributed = pytest.importorskip("distributed")
    unseen, _, threshold = seamless
    tifffile.imwrite(tmp_path / "a.tif", unseen.read(whole(unseen.spatial_shape))[0, 0])
    options = {"threshold": threshold, "spacing": "10nm"}
    here = objects_of(with_rims, tmp_path / "a.tif", tmp_path, **options)
    with distributed.LocalCluster(n_workers=1, dashboard_address=None) as cluster:
        options["scheduler"] = cluster.scheduler_address
        assert np.array_equal(objects_of(with_rims, tmp_path / "a.tif", tmp_path, **options), here)


def test_rims_do_not_depend_on_the_tiles(with_rims, seamless):
    unseen, _, threshold = seamless
    source = with_rims.segmenter(unseen, layers=("mask", "rims"), threshold=threshold)
    rims = source.compute(0, whole(unseen.spatial_shape))["rims"]
    assert rims.any()
    for tile in TileGrid(unseen.spatial_shape, (1, 100, 150)):
        assert np.mean(source.compute(0, tile)["rims"] != rims[tile]) < 1e-3


def test_the_viewer_shows_parted_objects(with_rims, seamless):
    unseen, _, threshold = seamless
    model = with_rims.adapt(touching_discs(0)[0], threshold=threshold)
    view = rendering.Viewport(0, np.s_[0:1, 0:128, 64:192])
    shown = rendering.paint(Previewer(unseen), model, view, "prediction", None, False, no_progress)
    assert ndimage.label(shown.values)[1] < 8 == len(np.unique(shown.ids)) - 1
    rough = rendering.paint(Previewer(unseen), model, view, "prediction", None, True, no_progress)
    assert np.array_equal(rough.ids > 0, rough.values > 0) and rough.ids.any()


def test_a_corrected_mask_of_a_batch_is_parted_along_rims_again(with_rims, seamless, tmp_path):
    unseen, _, threshold = seamless
    tifffile.imwrite(tmp_path / "a.tif", unseen.read(whole(unseen.spatial_shape))[0, 0])
    options = {"table": True, "threshold": threshold, "spacing": "10nm"}

    def count():
        run_batch(with_rims, [tmp_path / "a.tif"], tmp_path / "out", **options)
        with (tmp_path / "out" / "objects.csv").open(encoding="utf-8-sig") as file:
            return len(list(csv.DictReader(file)))

    assert count() == 32
    mask = tifffile.imread(tmp_path / "out" / "a_mask.tif")
    mask[:64, :64] = 0
    tifffile.imwrite(tmp_path / "out" / "a_mask.tif", mask)
    assert count() == 30


def test_a_split_teaches_a_contact_and_a_merge_that_there_is_none(taught_blocks):
    image, ids = touching_discs(0)
    seam = ndimage.maximum_filter(ids, 5) - ndimage.minimum_filter(ids, 5) == 1
    scribbles = np.where(np.isin(ids, (3, 4)), 2 - seam, 2 * np.isin(ids, (5, 6)))
    with pytest.raises(Cancelled):
        train(image, clicks=clicks_on(ids), scribbles=scribbles, learn=True, field_of_view=False)
    taught, on_grid = taught_blocks[0].contacts[0], ids[1::2, 1::2]
    assert np.mean(taught[np.isin(on_grid, (3, 4)) & seam[1::2, 1::2]] == CONTACT) > 0.6
    assert (taught[np.isin(on_grid, (5, 6))] == NO_CONTACT).all()
    assert (taught[on_grid > 8] == UNPARTED).all()


@pytest.mark.parametrize("is_drawn", [True, False])
def test_objects_at_the_edge_are_no_background_if_labels_skip_them_all(is_drawn, taught_blocks):
    image, ids = touching_discs(0)
    pixels, ids = image.read(whole(image.spatial_shape))[0, 0, 32:], ids[32:]
    is_cut = (ids > 0) & (ids <= 8)
    with pytest.raises(Cancelled):
        train(pixels, ids * (is_drawn | ~is_cut), spacing="10nm", learn=True, field_of_view=False)
    weights = taught_blocks[0].weights[0]
    assert np.mean(weights[is_cut[::2, ::2]] > 0) == pytest.approx(float(is_drawn), abs=0.2)
    assert weights[30:].mean() > 0.8  # all but what is held out


@pytest.fixture
def proposer(monkeypatch):
    """In place of SAM 2: each disc, each pair as one, a poor half of each, and some background."""
    image, ids = touching_discs(0)
    on_grid = ids[1::2, 1::2]
    masks = [(on_grid == n, 0.9) for n in range(1, 33)]
    masks += [((on_grid + 1) // 2 == n, 0.8) for n in range(1, 17)]
    masks += [(one & np.roll(one, 5, 0), 0.95) for one, _ in masks[:32]]
    masks.append((np.pad(np.ones((10, 12), bool), [(27, 91), (26, 90)]) & (on_grid == 0), 0.99))
    masks.append((np.pad(np.ones((20, 24), bool), [(22, 86), (52, 52)]) & (on_grid == 0), 0.1))
    answer = tuple(map(np.array, zip(*masks, strict=True)))
    monkeypatch.setattr(proposals, "proposals_in", lambda *crop: answer)
    for module in (encoder_use, contacts):
        monkeypatch.setattr(module, "why_unavailable", lambda weights: None)
    yield image, ids
    CACHE.clear()


def test_clicks_alone_give_whole_objects_that_are_apart_in_the_mask(proposer, tmp_path):
    image, ids = proposer
    model = train(image, None, PROPOSING, clicks=clicks_on(ids), field_of_view=False)
    found = objects_of(model, image, tmp_path)
    assert found.max() == matches(found, ids) == 32
    assert ndimage.label(found > 0, np.ones((3, 3)))[1] == 32
    assert np.array_equal(objects_of(model, image, tmp_path, split=True), found)


def test_the_threshold_does_not_move_the_rims_that_part_proposals(with_rims, monkeypatch):
    rims, image = [], touching_discs(0)[0]

    def choose(odds, *arguments):
        rims.append(arguments[-1])
        return np.zeros(odds.shape[1:], np.int32), np.zeros(1, int)

    monkeypatch.setattr(outlined, "choose_objects", choose)
    source = with_rims.segmenter(image)
    marks, resampled = with_rims.target.marks[:0], source.resampled(0)
    for threshold in (0.2, 0.8):
        predictor = outlined.Outlined(source.predictor.with_threshold(threshold), marks, print)
        predictor.log_odds(resampled, np.s_[0:1, 0:8, 0:8])
    CACHE.clear()
    assert np.array_equal(*rims)


def test_a_class_within_another_is_not_swallowed_by_its_outline(proposer):
    image, ids = proposer
    depth = ndimage.distance_transform_edt(ids > 0)
    classes = ((ids > 0) + (depth > 0.6 * depth.max()).astype(int)).astype(np.uint8)
    pixels = open_image(np.asarray(image) + 90.0 * (classes == 2), spacing="10nm")
    model = train(pixels, classes, PROPOSING, classes="wall,core", field_of_view=False)
    assert (np.asarray(model.segment(pixels))[classes == 2] == 2).mean() > 0.5


def test_a_click_of_background_removes_its_own_object_and_no_other(proposer, tmp_path):
    image, ids = proposer
    y, x = np.round(ndimage.center_of_mass(ids == 7)).astype(int).tolist()
    clicks = [click for click in clicks_on(ids, 120) if ids[click[:2]] != 7]
    model = train(image, None, PROPOSING, clicks=[*clicks, (y, x, 0)], field_of_view=False)
    found = objects_of(model, image, tmp_path)
    assert matches(found, ids) == 31 and not found[y, x]


def test_the_image_parts_a_clump_that_has_no_necks_and_leaves_the_mask_as_it_is(monkeypatch):
    y, x = np.indices((256, 256))
    distances = np.array(
        [np.hypot(y - 100, x - at) for at in (60, 100, 140)] + [np.hypot(y - 140, x - 60)]
    )
    clump = ((abs(y - 100) < 24) & (abs(x - 100) < 64)) | ((abs(x - 60) < 24) & (abs(y - 120) < 44))
    ids = (distances.argmin(axis=0) + 1) * clump + 5 * (np.hypot(y - 200, x - 200) < 24)
    on_grid = ids[1::2, 1::2]
    halves = [(on_grid == 5) & side for side in (x[::2, ::2] < 200, x[::2, ::2] >= 200)]
    masks = np.array([*(on_grid == n for n in range(1, 5)), *halves])
    monkeypatch.setattr(proposals, "proposals_in", lambda *crop: (masks, np.full(6, 0.9)))
    image = 160 - 60 * (ids > 0) + np.random.default_rng(0).normal(0, 10, ids.shape)

    def areas(**options):
        return measure(ids > 0, split=True, spacing="10nm", **options).table["area_um2"] * 1e4

    assert len(areas()) == len(areas(image=image)) == 2  # there is no SAM 2 yet
    monkeypatch.setattr(clumps, "why_unavailable", lambda weights: None)
    true = np.bincount(ids.ravel())[1:]
    assert sorted(found := areas(image=image)) == pytest.approx(sorted(true), rel=0.06)
    assert found.sum() == pytest.approx(true.sum())
    assert len(areas(image=image, min_size="1950vx")) == np.sum(found > 1949.5) < 5
    CACHE.clear()


def test_a_scrap_beside_a_large_object_is_kept_only_if_clicked():
    objects, clicked = np.zeros((1, 60, 60), int), np.zeros((1, 60, 60), bool)
    objects[0, :30, :30], objects[0, :8, 31:39], objects[0, 50:58, 50:58] = 1, 2, 3
    assert np.unique(proposals._without_scraps(objects, clicked)).tolist() == [0, 1, 3]
    clicked[0, 4, 35] = True
    assert np.array_equal(proposals._without_scraps(objects, clicked), objects)


def test_proposals_do_not_depend_on_the_tiles(proposer, monkeypatch):
    image, ids = proposer
    monkeypatch.setattr(outlined, "_CELL", (1, 48, 48))
    monkeypatch.setattr(outlined, "_MARGIN", (0, 24, 24))
    model = train(image, None, PROPOSING, clicks=clicks_on(ids), field_of_view=False)
    mask = model.segmenter(image).compute(0, whole(image.spatial_shape))["mask"]
    assert matches(ndimage.label(mask[0])[0], ids) == 32
    for tile in TileGrid(image.spatial_shape, (1, 70, 110)):
        assert np.array_equal(model.segmenter(image).compute(0, tile)["mask"], mask[tile])


def test_proposals_teach_rims_to_a_network_that_needs_none(proposer, tmp_path, monkeypatch):
    image, ids = proposer
    options = {"clicks": clicks_on(ids), "field_of_view": False, "learn": True, "steps": 2 * STEPS}
    model = train(image, None, PROPOSING, **options)
    monkeypatch.delattr(proposals, "proposals_in")
    unseen, true = touching_discs(1)
    assert model.has_rims and matches(objects_of(model, unseen, tmp_path), true) >= 30


def test_without_weights_the_mask_is_the_classifiers_and_a_note_says_so(tmp_path, caplog):
    image, ids = touching_discs(0)
    model = train(image, None, PROPOSING, clicks=clicks_on(ids), field_of_view=False)
    assert objects_of(model, image, tmp_path).max() == 16
    assert "objects that touch stay joined" in caplog.text


def test_the_real_proposer_outlines_discs_and_a_long_tube_whole(with_encoder, tmp_path):
    y, x = np.ogrid[:256, :520]
    ids = 1 * (np.hypot(y - 70, x - 100) < 40) + 2 * (np.hypot(y - 70, x - 181) < 40)
    ids[(np.abs(y - 185 - 15 * np.sin(x / 60)) < 17) & (np.abs(x - 260) < 210)] = 3
    membranes = ndimage.maximum_filter(ids, 5) != ndimage.minimum_filter(ids, 5)
    noise = np.random.default_rng(0).normal(0, 8, ids.shape)
    image = open_image(np.where(membranes, 50, 170 - 60 * (ids > 0)) + noise, spacing="10nm")
    model = train(image, None, PROPOSING, clicks=clicks_on(ids), field_of_view=False)
    found = objects_of(model, image, tmp_path)
    assert found.max() == matches(found, ids) == 3
