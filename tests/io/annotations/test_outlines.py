"""Fiji's ROIs and IMOD's models, as labels and as clicks."""

import mrcfile
import numpy as np
import pytest
import roifile
from imodmodel.models import Contour, ImodModel, Object
from numpy.testing import assert_array_equal

from segtransfer import InputError, open_image
from segtransfer._grid import whole
from segtransfer.io.annotations.clicks import read_clicks
from segtransfer.io.annotations.labels import open_labels

IMAGE = open_image(np.zeros((3, 40, 50), np.uint8), axes="zyx")


def labels(path, image=IMAGE, **options):
    return open_labels(path, image, **options).read(whole(image.spatial_shape))


def box(top, left, side):
    return [(left, top), (left + side, top), (left + side, top + side), (left, top + side)]


def roi(points, name, z, kind=roifile.ROI_TYPE.POLYGON):
    made = roifile.ImagejRoi.frompoints(points, name=name, z=z)
    made.roitype = kind
    return made


def test_outlines_are_filled_on_their_slices_in_the_class_of_their_name(tmp_path):
    rois = [roi(box(4, 10, 8), "mito 1", 0), roi(box(20, 30, 5), "vesicle 1", 2)]
    roifile.roiwrite(tmp_path / "RoiSet.zip", rois)
    expected = np.zeros(IMAGE.shape, int)
    expected[0, 4:12, 10:18], expected[2, 20:25, 30:35] = 1, 2
    assert_array_equal(labels(tmp_path / "RoiSet.zip", classes="mito,vesicle"), expected)


def test_points_are_clicks(tmp_path):
    kind = roifile.ROI_TYPE.POINT
    rois = [roi([(7, 3), (9, 30)], "found", 1, kind), roi([(40, 5)], "background", 2, kind)]
    roifile.roiwrite(tmp_path / "RoiSet.zip", rois)
    clicks = read_clicks(tmp_path / "RoiSet.zip", IMAGE)
    assert clicks.points[:, 1:].tolist() == [[1, 3, 7], [1, 30, 9], [2, 5, 40]]
    assert clicks.labels.tolist() == [1, 1, 0]
    with pytest.raises(InputError, match="clicks="):
        labels(tmp_path / "RoiSet.zip")


@pytest.mark.parametrize(
    ("outline", "message"),
    [(roi(box(4, 4, 8), "a", None), "its slice"), (roi(box(400, 4, 8), "a", 0), "outside")],
)
def test_an_outline_that_cannot_be_placed_is_refused(tmp_path, outline, message):
    outline.tofile(tmp_path / "a.roi")
    with pytest.raises(InputError, match=message):
        labels(tmp_path / "a.roi")


@pytest.mark.filterwarnings("ignore:The `dict` method")  # of imodmodel's writer
def test_a_contour_within_another_is_a_hole(tmp_path):
    mrcfile.write(tmp_path / "a.mrc", np.zeros(IMAGE.shape, np.int16))
    rings = [[(x, y, 1) for x, y in ring] for ring in (box(4, 10, 20), box(10, 15, 5))]
    contours = [Contour(points=np.array(ring, float)) for ring in rings]
    ImodModel(objects=[Object(contours=contours)]).to_file(tmp_path / "a.mod")
    expected = np.zeros(IMAGE.shape, int)
    expected[1, 4:24, 10:30], expected[1, 10:15, 15:20] = 1, 0
    assert_array_equal(labels(tmp_path / "a.mod", open_image(tmp_path / "a.mrc")), expected)
