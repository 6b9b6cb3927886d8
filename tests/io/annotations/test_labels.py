"""Masks, scribbles and tracings are read as they were meant."""

import numpy as np
import PIL.Image
import pytest
import scipy.ndimage
import tifffile
from numpy.testing import assert_array_equal

from segtransfer import InputError, open_image
from segtransfer._grid import whole
from segtransfer.io import limits
from segtransfer.io.annotations.labels import open_labels, read_scribbles

IDS = np.zeros((40, 48), np.uint8)
IDS[5:20, 6:22], IDS[25:35, 30:44] = 1, 2
MASK = IDS > 0


def read(source, image=None, **options):
    labels = open_labels(source, image, **options)
    return labels.read(whole(labels.spatial_shape))


def painted(*colours):
    return PIL.Image.fromarray(np.array(colours, np.uint8)[IDS])


def indexed(indices, *colours):
    picture = PIL.Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(np.array(colours, np.uint8).tobytes())
    return picture


@pytest.mark.parametrize(
    "values",
    [MASK, MASK * 255, MASK + 1, MASK * 2 - 1, MASK * 0.5, IDS * 7e4, np.where(MASK, 1, np.nan)],
)
def test_mask_values(values):
    assert_array_equal(read(values)[0], MASK)


PICTURES = {
    "bilevel.png": PIL.Image.fromarray(MASK),
    "bilevel.tif": PIL.Image.fromarray(MASK),
    "grey.gif": painted(0, 255, 255),
    "white_first.png": indexed(~MASK, (255, 255, 255), (0, 0, 0)),
    "palette.png": indexed(IDS, (68, 1, 84), (255, 0, 0), (0, 0, 255)),
    "colours.png": painted((0, 0, 0), (255, 0, 0), (0, 0, 1)),
    "on_white.tif": painted((255, 255, 255), (255, 0, 0), (0, 0, 255)),
    "opaque.png": painted((0, 0, 0, 255), (9, 9, 9, 255), (255, 0, 0, 255)),
    "black_paint.png": painted((9, 9, 9, 0), (0, 0, 0, 255), (0, 0, 0, 255)),
}


@pytest.mark.parametrize("name", PICTURES)
def test_mask_pictures(tmp_path, name):
    PICTURES[name].save(tmp_path / name)
    assert_array_equal(read(tmp_path / name, open_image(IDS))[0], MASK)


def test_jpeg_masks_are_thresholded_aloud_or_refused(tmp_path, caplog):
    caplog.set_level("INFO")
    painted(0, 255, 255).save(tmp_path / "a.jpg")
    assert_array_equal(read(tmp_path / "a.jpg")[0], MASK)
    assert "JPEG" in caplog.text
    painted(0, 128, 255).save(tmp_path / "b.jpg")
    with pytest.raises(InputError, match=r"JPEG.*PNG"):
        read(tmp_path / "b.jpg")


def test_named_classes():
    assert_array_equal(read(IDS * 100, classes="mito,er")[0], IDS)
    assert_array_equal(read(IDS, classes=["background", "a", "b", "c"])[0], IDS)
    assert_array_equal(read(IDS * 100, classes="200=er")[0], IDS == 2)
    assert open_labels(IDS, classes={2: "er", 1: "mito"}).class_names == ("er", "mito")
    with pytest.raises(InputError, match="100, 200"):
        read(IDS * 100, classes="a,b,c")


def test_a_value_outside_the_sample_still_counts():
    values = np.ones((64, 8, 8), np.uint8)
    values[0, 0, 0] = 2
    assert read(values).sum() == 1


@pytest.mark.parametrize("values", [IDS + 10, np.linspace(0, 1, 100).reshape(10, 10)])
def test_an_image_or_scores_are_not_labels(values):
    with pytest.raises(InputError, match="labels"):
        read(values)


def test_another_shape_is_named():
    with pytest.raises(InputError, match=r"48x40.*40x48.*swapped"):
        open_labels(IDS.T, open_image(IDS))


@pytest.mark.parametrize("axes", ["tyx", "xyz"])
def test_labels_without_axes_take_their_images(tmp_path, axes):
    values = np.stack([IDS, IDS[::-1]])
    tifffile.imwrite(tmp_path / "a.tif", values)
    image = open_image(values, axes=axes)
    assert_array_equal(
        read(tmp_path / "a.tif", image), image.read(whole(image.spatial_shape))[0] > 0
    )


def test_scribbles_are_complete_up_to_a_bound_and_then_even(monkeypatch):
    clicks = read_scribbles(IDS, open_image(IDS))
    assert_array_equal(clicks.points[:, 2:], np.argwhere(IDS))
    assert_array_equal(clicks.labels, IDS[MASK] - 1)
    monkeypatch.setattr(limits, "MAX_SCRIBBLES_PER_CLASS", 150)
    clicks = read_scribbles(IDS, open_image(IDS))
    assert_array_equal(np.bincount(clicks.labels), [120, 140])
    assert set(clicks.points[clicks.labels == 0, 2]) == set(range(5, 20))


@pytest.mark.parametrize("values", [IDS * 0, MASK * 255])
def test_empty_or_dense_scribbles_are_refused(values):
    with pytest.raises(InputError, match="unlabelled"):
        read_scribbles(values, open_image(IDS))


def test_a_tracing_is_a_tube_that_honours_the_aspect(tmp_path):
    (tmp_path / "a.swc").write_text("# a tube\n1 2 5 10 6 4 -1\n2 2 25 10 6 4 1\n")
    image = open_image(np.zeros((12, 20, 32)), spacing="2,1,1px")
    z, y, x = np.ogrid[:12, :20, :32]
    tube = (2 * (z - 6)) ** 2 + (y - 10) ** 2 + (x - x.clip(5, 25)) ** 2 <= 16
    assert_array_equal(read(tmp_path / "a.swc", image), tube)
    region = np.s_[5:9, 11:20, 20:30]
    assert_array_equal(open_labels(tmp_path / "a.swc", image).read(region), tube[region])


def test_a_thin_tracing_in_micrometres_is_connected(tmp_path):
    (tmp_path / "a.swc").write_text("1 2 0.1 0.1 0.5 0 -1\n2 2 2.93 1.2 4.6 0 1\n3 2 1 1.8 0 0 2")
    labels = read(tmp_path / "a.swc", open_image(np.zeros((12, 20, 32)), spacing="500,100,100"))
    assert labels[1, 1, 1] and labels[9, 12, 29] and labels[0, 18, 10]
    assert scipy.ndimage.label(labels, np.ones((3, 3, 3)))[1] == 1
