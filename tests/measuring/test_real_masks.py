"""Masks as other tools leave them: their values, their ids, their voxel sizes and their borders."""

import re

import numpy as np
import pandas as pd
import pytest
import tifffile
from matplotlib.figure import Figure

from segtransfer import InputError, measure, open_image
from segtransfer.measuring.results import total_rows


def discs(*values, dtype=np.uint8):
    """The first two touch with a notch, and the third lies apart."""
    y, x = np.ogrid[:50, :140]
    labels = np.zeros((50, 140), dtype)
    for value, centre, radius in zip(values, (25, 50, 110), (15, 13, 12), strict=True):
        labels[np.hypot(y - 25, x - centre) < radius] = value
    return labels


@pytest.mark.parametrize("ids", [(2**60 + 1, 2**60 + 2, 2**60 + 3), (5, 2**63 + 1, 2**64 - 2)])
def test_64_bit_ids_are_kept_to_the_last_digit(ids):
    labels = discs(*ids, dtype=np.uint64)
    measure(labels, table="t.csv", instances="i.tif", picture="p.png")
    assert sorted(map(int, pd.read_csv("t.csv", dtype=str)["id"])) == list(ids)
    assert np.array_equal(tifffile.imread("i.tif"), labels)


def test_splitting_keeps_ids_and_new_parts_get_unused_ones():
    measure(discs(40, 40, 17), split=True, instances="i.tif")
    assert tifffile.imread("i.tif")[25, [25, 50, 110]].tolist() == [40, 41, 17]


def test_one_id_on_separate_pieces_is_noted(small_tiles, caplog):
    small_tiles()
    caplog.set_level("INFO")
    assert measure(discs(3, 4, 3)).table["pieces"].tolist() == [2, 1]
    assert "1 id is on several separate pieces" in caplog.text


def test_ids_outside_the_sampled_slices_are_found():
    labels = np.zeros((64, 8, 8), np.uint8)
    labels[:, 1, 1], labels[0, 1, 2] = 7, 9
    assert measure(labels).table["id"].tolist() == [7, 9]
    assert measure(labels * (labels == 7)).table["id"].tolist() == [1]


@pytest.mark.parametrize(
    ("values", "classes", "pixels", "said"),
    [
        ((2, 1, 1, 1), None, [8], "classes='1=NAME'"),
        ((1, 1, 1, 2), None, [8], "classes='1=NAME'"),
        ((2, 2, 2, 1), "mito,background", [8], "the value 2 is the background"),
        ((2, 2, 2, 1), "2=background", [8], ""),
        ((0, 1, 1, 2), "background,mito", [8], "the value 1 is the background"),
        ((3, 2, 2, 1), "a,background,b", [8, 8], "the value 2 is the background"),
        ((-1, -1, 0, 1), None, [8], "negative values"),
        ((-1, -1, 2, 1), None, [8, 8], "negative values"),
        ((-1, -1, -1, 1), None, [8], ""),
        ((0, 0, 0, -1), None, [8], ""),
        ((0, 0, -2, -1), None, [8, 8], ""),
    ],
)
def test_what_values_mean(caplog, values, classes, pixels, said):
    caplog.set_level("INFO")
    labels = np.tile(np.array(values, np.int16), (8, 1))
    assert measure(labels, classes=classes).table["pixels"].tolist() == pixels
    assert said in caplog.text


def test_one_label_image_serves_every_frame_of_a_movie():
    labels = discs(1, 2, 3)
    movie = open_image(np.stack([labels, 2 * labels]), axes="tyx", spacing="2um")
    table = measure(labels, image=movie, instances="i.tif").table
    assert table["mean_grey"].tolist() == [1, 2, 3, 2, 4, 6] and "area_um2" in table
    assert tifffile.imread("i.tif").shape == movie.shape


def test_each_channel_is_measured():
    labels = discs(1, 2, 3)
    image = open_image(np.stack([labels, 10 * labels]), axes="cyx", channel=1)
    table = measure(labels, image=image).table
    found = [table[name].tolist() for name in ("mean_grey", "min_channel_0", "max_channel_1")]
    assert found == [[10, 20, 30], [1, 2, 3], [10, 20, 30]] and not table["std_channel_1"].any()


def test_a_lost_or_differing_voxel_size(caplog):
    cube = np.pad(np.ones((2, 2, 2), np.uint8), 3)
    image = open_image(cube, spacing="50,10,10nm")
    tifffile.imwrite("flat.tif", cube, resolution=(1e6, 1e6), resolutionunit="CENTIMETER")
    assert measure("flat.tif", image=image).totals["volume"] == pytest.approx(8 * 5e-6)
    assert not caplog.text
    for spacing in ("40,10,10nm", "50,12,10nm"):
        with pytest.raises(InputError, match="the image of 50 x 10 x 10 nm"):
            measure(open_image(cube, spacing=spacing), image=image)
    given = measure(open_image(cube, spacing="40,10,10nm"), image=image, spacing="20,10,10nm")
    assert given.totals["volume"] == pytest.approx(8 * 2e-6)


def test_our_mask_keeps_the_voxel_size_that_it_was_made_with(em, em_model):
    tifffile.imwrite("a.tif", em.pixels, resolution=(5e5, 5e5), resolutionunit="CENTIMETER")
    made = em_model.segment_to_file("a.tif", "m.tif", table="t.csv", spacing="10nm")
    assert measure("m.tif", image="a.tif").totals["volume"] == made.totals["volume"] > 0


@pytest.mark.parametrize("ending", [".tif", ".ome.tif", ".ome.zarr", ".mrc", ".nii.gz"])
def test_sizes_that_need_a_missing_z_step_stay_empty_also_in_what_is_written(ending):
    cube = np.pad(np.ones((4, 4, 4), np.uint8), 3)
    tifffile.imwrite("flat.tif", cube, resolution=(1e6, 1e6), resolutionunit="CENTIMETER")
    first = measure("flat.tif", instances=f"i{ending}")
    for found in (first, measure(f"i{ending}")):
        assert found.volume_fraction == 0.064 and found.table["voxels"].tolist() == [64]
        assert found.totals["volume"] is None and np.isnan(found.table["volume_um3"][0])
        assert "between slices" in found.totals["why_empty"]["number_per_volume"]
        assert re.search("volume_um3.*between slices", found.table["why_empty"][0])
    for options in ({"meshes": "m.obj"}, {"min_size": "1um3"}):
        with pytest.raises(InputError, match="spacing="):
            measure("flat.tif", **options)


def test_the_whole_objects_are_counted_alike_when_the_cut_ones_are_left_out():
    labels = discs(1, 2, 3)[:, 30:110]
    for exclude in (False, True):
        totals = measure(labels, exclude_border=exclude).totals
        assert (totals["whole_objects"], totals["objects_at_border"]) == (1, 2)
        assert totals["corrected_mean_volume"] is None
        assert "The border cuts 2 of 3 objects" in dict(total_rows(totals))["mean area"]


def test_a_region_cuts_objects_as_a_crop_does():
    labels, inside = discs(1, 2, 3), np.zeros((50, 140), bool)
    inside[12:, :110] = True
    within, cropped = measure(labels, within=inside), measure(labels[12:, :110])
    assert within.table["touches_border"].tolist() == [True, False, True]
    for key in ("unbiased_count", "objects_at_border", "corrected_mean_volume"):
        assert within.totals[key] == pytest.approx(cropped.totals[key])
    y, x = np.indices(labels.shape)
    assert measure(labels, within=x + y < 135).totals["unbiased_count"] == 2.5


def test_excluding_the_border_leaves_densities_unbiased():
    labels = discs(1, 2, 3)[:, 20:]
    every, whole = measure(labels), measure(labels, exclude_border=True, instances="i.tif")
    assert whole.table["id"].tolist() == [2, 3] and whole.objects == 2
    assert np.unique(tifffile.imread("i.tif")).tolist() == [0, 2, 3]
    for key in ("volume_fraction", "number_per_volume", "corrected_mean_volume"):
        assert whole.totals[key] == every.totals[key]


def test_corrected_means_are_unbiased_where_plain_ones_are_not():
    cell = np.zeros((40, 10), bool)
    cell[2:26, 2:8] = cell[30:36, 2:8] = True
    lattice, sums = np.tile(cell, (3, 1)), np.zeros(4)
    for top in range(40):
        table = measure(lattice[top : top + 60]).table
        weights, is_whole = table["border_weight"], ~table["touches_border"]
        sums += table["pixels"] @ weights, weights.sum(), table["pixels"] @ is_whole, is_whole.sum()
    assert sums[0] / sums[1] == pytest.approx((24 * 6 + 6 * 6) / 2)
    assert sums[2] / sums[3] < 0.9 * sums[0] / sums[1]


def test_a_thin_stack_has_no_number_per_volume_and_a_roomy_one_has():
    stack = np.stack([discs(1, 2, 3)] * 12)
    assert measure(np.pad(stack, 2)).totals["why_empty"] == {}
    for thin in (stack, np.pad(stack[:3], ((0, 2), (0, 0), (0, 0)))):
        totals = measure(thin).totals
        assert totals["volume_fraction"] == (thin > 0).mean()
        assert totals["number_per_volume"] is totals["corrected_mean_volume"] is None
        assert "too thin" in totals["why_empty"]["number_per_volume"]
        assert "too thin" in dict(total_rows(totals))["number per px3"]


def test_crumbs_do_not_give_the_mean_size_of_a_network_that_crosses_the_image():
    y, x = np.indices((120, 120))
    net, crumbs = (y % 20 < 2) | (x % 20 < 2), (y % 20 // 4 == 2) & (x % 20 // 4 == 2)
    assert "do not fit" in measure(net | crumbs).totals["why_empty"]["corrected_mean_volume"]


def test_holes_are_filled_only_within_one_object_and_one_region():
    labels = np.pad(np.ones((9, 20), np.uint8), 2)
    labels[:, 12:] *= 2
    labels[5, [4, 8, 11, 16]] = 0
    inside = np.indices(labels.shape)[1] != 16
    table = measure(labels, fill_holes=True, within=inside).table
    assert table["pixels"].tolist() == [89, 81]


def test_the_picture_shows_the_fullest_slice_with_numbers(monkeypatch):
    labels = np.zeros((30, 50, 140), np.uint16)
    labels[[2, 27]], labels[27] = discs(1, 0, 0), discs(1, 702, 703, dtype=np.uint16)
    figures = []
    monkeypatch.setattr(
        Figure, "savefig", lambda self, path, **_: figures.append(self) or path.touch()
    )
    measure(labels, picture="p.png")
    panel = figures[0].axes[0]
    places = {text.get_text(): round(text.get_position()[0] / 10) for text in panel.texts}
    assert panel.get_title() == "Slice 27" and places == {"1": 2, "702": 5, "703": 11}
