"""Files pair by identifier, and manifests find their sets."""

import os
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile

from segtransfer import InputError, open_image
from segtransfer.io.annotations.labels import open_labels
from segtransfer.io.annotations.manifest import read_manifest
from segtransfer.io.annotations.pairing import pair_files
from segtransfer.io.images.names import files_in

MANIFESTS = Path(__file__).parents[3] / "data_manifests"
SIZES = {
    "epfl": 1,
    "vnc": 1,
    "cdeep3m": 1,
    "stare": 10,
    "chase": 14,
    "deepneurite": 24,
    "diadem": 1,
}


def touch(folder, names):
    folder.mkdir(exist_ok=True)
    for name in names:
        (folder / name).touch()
    return [folder / name for name in names]


@pytest.mark.parametrize(
    ("image", "label", "identifiers"),
    [
        ("im{}.png", "im{}.ah.png", "0001 0002 0010"),
        ("im{}.png", "mask_{}.png", "0001 0002 0010"),
        ("Image_{}.jpg", "Image_{}_1stHO.png", "01L 01R 02L 11L"),
        ("Image_{}.jpg", "mask_{}.png", "01L 01R 02L 11L"),
        ("xonaopt3-PC3-2-{}.png", "xonaopt3-PC3-2-{}.png", "1 2 3 10"),
        ("xonaopt3-PC3-2-{}.png", "xonaopt3-PC3-2-{}_gt.png", "1 2 3 10"),
        ("{}_test.tif", "{}_manual1.gif", "01 02 11"),
        ("{}_training.tif", "{}_training_mask.gif", "21 22 31"),
        ("{}.tif", "{}_mask.ome.tif", "cell cell_b liver"),
        ("raw_{}.tif", "seg_{}.swc", "liver heart brain"),
    ],
)
def test_pairing_by_identifier(tmp_path, image, label, identifiers):
    images = touch(tmp_path / "i", [image.format(i) for i in identifiers.split()])
    labels = touch(tmp_path / "l", [label.format(i) for i in identifiers.split()])
    touch(tmp_path / "l", ["Thumbs.db", f"._{labels[0].name}"])
    assert pair_files(images[::-1], tmp_path / "l") == labels[::-1]
    assert pair_files(images, labels[::-1]) == labels
    for one, partner in zip(images[1:], labels[1:], strict=True):
        assert pair_files([one], tmp_path / "l") == [partner]
    labels[1].unlink()
    for some in (images, images[1:2]):
        with pytest.raises(InputError, match=images[1].name):
            pair_files(some, tmp_path / "l")


def test_ambiguous_or_unrelated_names_are_refused(tmp_path):
    images = touch(tmp_path / "i", ["im1.png", "im2.png"])
    touch(tmp_path / "two", ["im1.ah.png", "im1.vk.png", "im2.ah.png"])
    with pytest.raises(InputError, match="several labels"):
        pair_files(images, tmp_path / "two")
    unrelated = touch(tmp_path / "other", ["b.png", "a.png"])
    with pytest.raises(InputError, match="no identifier"):
        pair_files(images, tmp_path / "other")
    assert pair_files(images, unrelated) == unrelated
    with pytest.raises(InputError, match="2 images"):
        pair_files(images, unrelated[:1])


def test_a_label_folder_for_one_stack_is_a_stack(tmp_path):
    tifffile.imwrite(tmp_path / "stack_1.tif", np.zeros((2, 6, 6), np.uint8))
    for folder in ("OP_1", "labels"):
        for path in touch(tmp_path / folder, ["1.tif", "2.tif"]):
            tifffile.imwrite(path, np.zeros((6, 6), np.uint8))
    for image in ("OP_1", "stack_1.tif", "OP_1/*.tif"):
        assert pair_files([tmp_path / image], [tmp_path / "labels"]) == [tmp_path / "labels"]


def test_a_folder_is_listed_in_natural_order_without_strays(tmp_path):
    touch(tmp_path, ["10.tif", "2.TIF", "._2.TIF", "Thumbs.db", "clicks.csv"])
    assert [path.name for path in files_in(tmp_path)] == ["2.TIF", "10.tif"]


def test_drive_as_its_owners_hand_it_out(tmp_path):
    vessels = np.eye(8, 9, dtype=np.uint8) * 255
    for part, numbers in {"training": (21, 22), "test": (1, 2)}.items():
        for n in numbers:
            for name in (
                f"images/{n:02}_{part}.tif",
                f"1st_manual/{n:02}_manual1.gif",
                f"mask/{n:02}_{part}_mask.gif",
            ):
                (path := tmp_path / part / name).parent.mkdir(parents=True, exist_ok=True)
                PIL.Image.fromarray(vessels).save(path)
    manifest = read_manifest(MANIFESTS / "drive.toml")
    entry = manifest.entries(tmp_path)[1]
    assert (entry.labels.name, entry.mask.name) == ("22_manual1.gif", "22_training_mask.gif")
    assert open_labels(entry.labels, open_image(entry.image)).read(np.s_[:, :, :]).sum() == 8
    assert len(manifest.entries(tmp_path, "all")) == 4
    with pytest.raises(InputError, match="train, test, all"):
        manifest.entries(tmp_path, "validation")
    with pytest.raises(InputError, match="data="):
        manifest.entries(tmp_path / "training")


def test_an_incomplete_set_cannot_mix_its_splits(tmp_path):
    touch(tmp_path / "images", ["im0001.png"])
    with pytest.raises(InputError, match="made for 20"):
        read_manifest(MANIFESTS / "stare.toml").entries(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('image = "a"', "Use images"),
        ('images = "a"', "no labels"),
        ('images = "../a"', "below the data folder"),
        ('images = "a"\nlabels = "b"\nspacing = "thin"', "spacing"),
        ("splits = 3", "not tables"),
        ('[table]\nfile = "cells.csv"', "table of cells, but images are needed"),
    ],
)
def test_manifest_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_manifest(tmp_path / "a.toml")


@pytest.mark.parametrize("name", [*SIZES, "drive"])
def test_manifests_give_credit(name):
    manifest = read_manifest(MANIFESTS / f"{name}.toml")
    assert manifest.credit and manifest.terms and manifest.home and manifest.recipe


@pytest.mark.skipif("SEGTRANSFER_DATA" not in os.environ, reason="SEGTRANSFER_DATA is not set")
@pytest.mark.parametrize("name", SIZES)
def test_manifests_on_the_real_sets(name):
    manifest, root = read_manifest(MANIFESTS / f"{name}.toml"), Path(os.environ["SEGTRANSFER_DATA"])
    entries = manifest.entries(root / manifest.folder)
    assert len(entries) == SIZES[name]
    assert entries == manifest.entries(root)
    image = open_image(entries[0].image, spacing=entries[0].spacing)
    labels = open_labels(entries[0].labels, image)
    assert 0 < np.mean([labels.read(region).mean() for _, region in image.sample_regions()]) < 0.3
