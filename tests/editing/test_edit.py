"""Edits change what they name, and nothing else."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from segtransfer import InputError, edit, load_model, open_image
from segtransfer.cli import main
from segtransfer.editing.actions import NotApplicable, applied
from segtransfer.editing.corrected import CorrectedObjects
from segtransfer.editing.edit_list import Edit, read_edits, write_edits
from segtransfer.interactive.object_table import ObjectRow, after_edits


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def balls():
    z, y, x = np.ogrid[:30, :60, :130]
    ids = np.zeros((30, 60, 130), np.uint16)
    for number, centre in ((7, 15), (7, 36), (20, 70), (300, 96), (41, 118)):
        ids[(z - 15) ** 2 + (y - 30) ** 2 + (x - centre) ** 2 < (12 if centre < 90 else 9) ** 2] = (
            number
        )
    return ids


def table(*rows):
    return pd.DataFrame(rows, columns=["action", "group", "z", "y", "x"])


def test_each_action_leaves_the_other_objects_as_they_were():
    ids = balls()
    edits = table(
        ("split", 1, 15, 30, 5),  # near the rim, and not in the middle
        ("split", 1, 15, 36, 40),
        ("delete", 2, 15, 30, 70),
        ("merge", 3, 15, 30, 96),
        ("merge", 3, 15, 30, 118),
    )
    replay = edit(ids, edits, "e.ome.zarr", spacing="20,20,20nm")
    found, expected = open_image("e.ome.zarr"), ids.copy()
    expected[ids == 20], expected[ids == 41] = 0, 300
    expected[..., 26:][ids[..., 26:] == 7] = 301
    assert (replay.applied, replay.skipped) == (3, {}) and found.spacing_nm["z"] == 20
    assert not (np.asarray(found) != expected)[..., np.r_[:24, 28:130]].any()
    was, labels = ids[*replay.scribbles.points[:, 1:].T], replay.scribbles.labels
    assert set(was[labels == 0]) == {7, 20} and set(was[labels == 1]) == {7, 41, 300}
    assert set(replay.scribbles.points[(was == 7) & (labels == 0), 3]) <= set(range(22, 30))


def test_a_list_serves_a_later_mask_and_names_what_no_longer_applies(capsys):
    later = balls()
    later[later == 20] = 0
    tifffile.imwrite("later.tif", later > 0)
    rows = [("delete", n, 15, 30, 70) for n in range(1, 6)] + [("Delete", "last", 15, 30, 96)]
    table(*rows).to_csv("e.csv", sep=";", index=False, encoding="utf-8-sig")
    assert main(["edit", "later.tif", "--edits", "e.csv", "-o", "out.tif"]) == 0
    printed = capsys.readouterr()
    assert all(f"Edit {n} (delete) is skipped" in printed.err for n in range(1, 6))
    assert "1 edit, and 5 skipped" in printed.out
    assert np.array_equal(tifffile.imread("out.tif") > 0, np.isin(later, (7, 41)))


def test_a_second_edit_never_reuses_the_number_of_a_deleted_object():
    edit(balls(), table(("delete", 1, 15, 30, 96)), "first.tif")
    edit("first.tif", table(("split", 1, 15, 30, 15), ("split", 1, 15, 30, 36)), "second.tif")
    assert np.unique(tifffile.imread("second.tif")).tolist() == [0, 7, 20, 41, 301]


def test_the_scribbles_of_a_deleted_object_follow_it_across_tiles():
    ids = np.zeros((40, 300, 300), np.uint8)
    ids[2, 2, :], ids[2, :, -1], ids[2:, -1, -1], ids[9, 9, 9] = 1, 1, 1, 2
    points = edit(ids, table(("delete", 1, 2, 2, 2))).scribbles.points
    assert np.array_equal(points[:, 1:], np.argwhere(ids == 1))


HEADER = "action,group,z,y,x"
LEFT, RIGHT = (
    ("merge,{},15,30,15", "merge,{},15,30,70"),
    ("merge,{},15,30,96", "merge,{},15,30,118"),
)


@pytest.mark.parametrize(
    ("lines", "groups"),
    [
        ([*LEFT, "erase,2,0,0,0", *RIGHT], "1 1 1 1"),
        ([*LEFT, HEADER, *RIGHT], "1 1 1 1"),
        ([*LEFT, *RIGHT], "1.1 1.1 1.10 1.10"),
        ([*LEFT, *RIGHT], "1e3 1e3 1000 1000.0"),
        ([*LEFT, *RIGHT], " ".join(f"1234567890123456{n}" for n in "1122")),
        ([LEFT[0], RIGHT[0], LEFT[1], RIGHT[1]], "1 2 1 2"),  # sorted by a spreadsheet
    ],
)
def test_unrelated_merges_stay_apart(lines, groups):
    Path("e.csv").write_text("\n".join([HEADER, *lines]).format(*groups.split()))
    Path("e-painted.csv").write_text("group,z,y,x,length\n2,15,30,15,1")
    assert not edit(balls(), "e.csv", "out.tif").skipped
    assert tifffile.imread("out.tif")[15, 30, [36, 70, 96, 118]].tolist() == [7, 7, 300, 300]


def test_a_merge_that_sorting_may_have_parted_is_refused():
    lines = [HEADER, *LEFT, "delete,2,15,30,80", *RIGHT]
    Path("e.csv").write_text("\n".join(lines).format(1, 1, 1, 1))
    with pytest.raises(InputError, match="group 1 lie apart"):
        edit(balls(), "e.csv")


def test_pasted_lists_keep_their_painted_voxels_apart():
    Path("e.csv").write_text(f"{HEADER}\npaint,1,0,0,0\n{HEADER}\npaint,1,0,9,0\npaint,2,0,20,0")
    painted = Path("e-painted.csv")
    painted.write_text("group,z,y,x,length\n1,0,0,0,3\ngroup,z,y,x,length\n1,0,9,0,5")
    assert list(edit(balls(), "e.csv", "out.tif").skipped) == ["2"]
    assert np.bincount(tifffile.imread("out.tif").ravel())[301:].tolist() == [3, 5]
    painted.write_text("group,z,y,x,length\n1,0,0,0,3\n1,0,9,0,5")
    with pytest.raises(InputError, match="does not tell their voxels apart"):
        edit(balls(), "e.csv")


@pytest.mark.parametrize("with_model", [True, False])
def test_a_missed_object_comes_from_one_point(em_source, em_reference, with_model):
    ids = ndimage.label(em_source.truth)[0]
    missed = ids == np.bincount(ids.ravel())[1:].argmax() + 1
    point = np.unravel_index(ndimage.distance_transform_edt(missed).argmax(), ids.shape)
    model = em_reference if with_model else None
    edit(ids * ~missed, table(("add", 1, *point)), "e.tif", image=em_source.open(), model=model)
    found = tifffile.imread("e.tif")
    added = found == found.max()
    assert (added & missed).sum() / (added | missed).sum() > 0.6
    assert np.array_equal(found * ~added, ids * ~missed)


def test_a_missed_stretch_of_vessel_comes_from_one_point(ridge_source, ridge_reference):
    truth = ridge_source.truth.astype(bool)
    depth = ndimage.distance_transform_edt(truth)[40:-40, 40:-40]
    y, x = np.add(np.unravel_index(depth.argmax(), depth.shape), 40)
    gap = np.zeros_like(truth)
    gap[y - 15 : y + 15, x - 15 : x + 15] = True
    options = {"image": ridge_source.pixels, "model": ridge_reference}
    edit(truth & ~gap, table(("add", 1, 0, y, x)), "e.tif", **options)
    added = (tifffile.imread("e.tif") > 0) & ~(truth & ~gap)
    assert (added & truth).sum() / added.sum() > 0.7 and (added & truth).sum() > 0.5 * (
        truth & gap
    ).sum()


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["delete", "merge", "split", "paint", "erase"]), st.integers(0, 999)
        ),
        max_size=8,
    )
)
def test_any_edits_survive_their_file_and_keep_the_list_of_objects_right(tmp_path_factory, actions):
    ids = np.kron(np.random.default_rng(0).integers(0, 5, (2, 3, 3)), np.ones((2, 6, 6), int))
    region, image = tuple(slice(0, n) for n in ids.shape), open_image(ids)

    def replayed(edits):
        objects = CorrectedObjects(
            lambda r, _: ids[r], lambda r, _: ids[r] > 0, ids.shape, 1, ("a",), 4
        )
        for one in edits:
            before = objects.read_ids(region)
            try:
                objects = applied(objects, one, np.ones(3))
            except NotApplicable:
                continue
            named = before[*np.r_[one.points, one.painted][:, 1:].T]
            others = ~np.isin(before, named) & (before != 0)
            assert np.array_equal(objects.read_ids(region)[others], before[others])
        return objects

    edits = []
    for action, seed in actions:
        points = np.random.default_rng(seed).integers((1, *ids.shape), size=(30, 4))
        count = 2 if action in ("merge", "split") else 1
        edits.append(Edit(action, points[:count], points[: 30 * (action in ("paint", "erase"))]))
    write_edits(path := tmp_path_factory.mktemp("edits") / "e.csv", edits, image)
    objects = replayed(edits)
    final = objects.read_ids(region)
    assert np.array_equal(replayed(read_edits(path, image)).read_ids(region), final)
    first = {(0, n): ObjectRow(0, n, "a", (ids == n).sum(), 0.5, region) for n in range(1, 5)}
    sizes = {number: row.voxels for (_, number), row in after_edits(first, objects).items()}
    assert sizes == {n: (final == n).sum() for n in np.unique(final) if n}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("action,group,z,y,x\nremove,1,1,1,1", "row 2 has the action 'remove'"),
        ("z,y,x,label\n1,1,1,1", "action,group,z,y,x"),
        ("action,group,z,y,x\nmerge,1,1,1,1", "2 or more points"),
        ("action,group,z,y,x\ndelete,1,1,1,1\nsplit,1,2,2,2", "group of its own"),
        ("action,group,z,y,x\ndelete,1,1,1,999", "outside"),
        ("action,group,z,y,x\nadd,1,1,1,1", "image="),
        ("action,group,z,y,x\npaint,1,1,1,1", "e-painted.csv"),
        ("action,group,z,y,x\nadd,1,1,1,1\nbox,1,1,2,2", "two opposite corners"),
        ("", "is empty"),
    ],
)
def test_a_faulty_list_writes_nothing(text, message):
    Path("e.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        edit(balls(), "e.csv", "out.tif")
    assert [path.name for path in Path().iterdir()] == ["e.csv"]


def test_adapt_takes_edits_as_labels(em, em_model):
    tifffile.imwrite("s.tif", em.pixels)
    em_model.save("m.model")
    ids = ndimage.label(em.mask(em_model))[0]
    deleted = ids == np.bincount(ids.ravel())[1:].argmax() + 1
    table(("delete", 1, *np.argwhere(deleted)[0])).to_csv("e.csv", index=False)
    assert (
        main(
            ["adapt", "m.model", "s.tif", "--spacing", "10nm", "--edits", "e.csv", "-o", "n.model"]
        )
        == 0
    )
    assert em.mask(load_model("n.model"))[deleted].mean() < 0.5


def test_split_and_merged_objects_teach_whole_with_a_seam_between_the_parts():
    y, x = np.ogrid[:60, :160]
    objects = 1 * ((np.hypot(y - 30, x - 32) < 20) | (np.hypot(y - 30, x - 68) < 20))
    objects[20:40, 110:120], objects[20:40, 120:130], objects[5:9, 150:154] = 2, 3, 4
    rows = {"action": ["split"] * 2 + ["merge"] * 2, "group": [1, 1, 2, 2], "y": 30}
    taught = edit(objects, pd.DataFrame(rows | {"x": [32, 68, 112, 128]})).scribbles
    labels = np.full(objects.shape, -1)
    labels[*taught.points[:, 2:].T] = taught.labels
    assert labels[30, [20, 50, 80, 119, 120]].tolist() == [1, 0, 1, 1, 1]
    assert np.array_equal(labels >= 0, (objects > 0) & (objects < 4))
