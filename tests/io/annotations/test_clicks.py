"""Clicks from any program equal those from the clean file."""

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from segtransfer import InputError, open_image
from segtransfer.io import limits
from segtransfer.io.annotations.clicks import Clicks, read_clicks, write_clicks
from segtransfer.io.images.image import Image

STACK = open_image(np.zeros((5, 30, 2000), np.uint8))
CLEAN = Clicks((None, None), [(0, 1, 12, 40), (0, 4, 29, 7)], [1, 0])


def named(name, image=STACK):
    return Image(image.stored, name=name)


def read(tmp_path, text, images=(STACK,), encoding="utf-8", **options):
    (tmp_path / "clicks.csv").write_bytes(text.encode(encoding))
    return read_clicks(tmp_path / "clicks.csv", images, **options)


@pytest.mark.parametrize(
    "text",
    [
        "image,z,y,x,label\na.tif,1,12,40,1\na.tif,4,29,7,0\na.tif,0,0,0,\n",
        "z,y,x,label\n1,12,40,1\n0,0,0,-\n0,0,1,#N/A\n0,0,2,NA\n4,29,7,0\n",
        "\ufeffMy x y clicks;;;\r\n;;;\r\nLabel;X;Y;Z\r\n1,0;40,2;11,9;1\r\n;;;\r\n0;7;29;4\r\n",
        "sep=;\nz;y;x;label\n1;12;40;TRUE\n4;29;7;FALSE",
        'z\ty\tx\tlabel\tnote\r1\t12\t40\tforeground\t"a\nb"\r4\t29\t7\tBG\r',
        "index,axis-0,axis-1,axis-2,label\n0,1.0,11.6,40.4,1\n1,4.0,29.3,6.8,0\n",
        " ,Area,Mean,X,Y,Slice,Counter\n1,0,9,40.500,12.500,2,1\n2,0,9,7.500,29.500,5,0\n",
        " ,Label,X,Y,Slice,Label\n1,a.tif:2,40,12,2,1\n2,a.tif:5,7,29,5,0\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_tables_as_people_save_them(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding=encoding) == CLEAN


def test_rows_and_clicks_as_sources():
    rows = [(1, 12, 40, 1), (4, 29, 7, 0)]
    for source in (rows, np.array(rows, float), CLEAN):
        assert read_clicks(source, [STACK]) == CLEAN


def test_fiji_measures_a_calibrated_image_in_its_unit(tmp_path):
    described = {"axes": "ZYX", "unit": "um"}
    tifffile.imwrite(
        tmp_path / "a.tif",
        np.asarray(STACK),
        imagej=True,
        resolution=(200, 200),
        metadata=described,
    )
    for first, second in [("0.200,0.060", "0.035,0.145"), ("40,12", "7,29")]:
        text = f"X,Y,Slice,label\n{first},2,1\n{second},5,0"
        clicks = read(tmp_path, text, [open_image(tmp_path / "a.tif")])
        assert clicks.points.tolist() == CLEAN.points.tolist()


@pytest.mark.parametrize(
    ("labels", "known", "numbers", "names"),
    [
        ("Mito background er mito", (), [2, 0, 1, 2], ("er", "Mito")),
        ("er bg 1", ("mito", "er"), [2, 0, 1], ("mito", "er")),
        ("vessel bg", ("foreground",), [1, 0], ("vessel",)),
        ("mito er", ("mito",), [1, 2], ("mito", "er")),
    ],
)
def test_class_names(labels, known, numbers, names):
    clicks = read_clicks([(0, 0, 0, name) for name in labels.split()], [STACK], class_names=known)
    assert (clicks.labels.tolist(), clicks.class_names) == (numbers, names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("z,y,x,label\n1,2,3,1\n1,40,12,1", "row 3.*y=40.*5x30x2000.*swapped"),
        ("z,y,x,label\n-1,2,3,1", "row 2.*outside"),
        ("z,y,x,label\n1,2,1e99,1", "outside"),
        ("y,x,label\n2,3,1", "no z"),
        ("z,y,x\n1,2,3", "no label"),
        ("1,2,3,1", "header"),
        ("z,y,x,label\n1,2,,1", "row 2.*as x"),
        ("z,y,x,label\n1,2,3,0.5", "label '0.5'"),
        ("z,y,x,label\n1,2,inf,1", "row 2.*as x"),
        ("z,y,x,label\n1,2,3,+", r"label '\+'"),
        ("z,y,x,label\n1,2,850,1\n1,2,1.450,0", "row 3 has 1.450 as x.*thousands"),
        ("z,y,x,label\n1,2,3,1\n1,2,4,l", "numbers throughout"),
        ("z,y,x,label\n1,2,5,3,5,1", "6 cells"),
        ('z,y,x,label\n1,2,"1,234",1', "thousands"),
        ("z,y,x,x,label\n1,2,3,4,1", "two columns"),
        ("image,z,y,x,label\nb.tif,1,2,3,1", r"'b\.tif'.*a\.tif"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, [named("a.tif")])


def test_too_many_clicks_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CLICKS", 2)
    with pytest.raises(InputError, match="over 2 clicks"):
        read(tmp_path, "z,y,x,label\n" + "1,2,3,1\n" * 3)


def test_a_name_that_is_not_unicode_survives_the_round_trip(tmp_path):
    images = [named("a.tif"), named("Zelle-\udce4.tif")]  # as Python holds a name in Latin-1
    clicks = Clicks((images[1].name,), [(0, 1, 12, 40)], [1])
    write_clicks(tmp_path / "c.csv", clicks, images)
    assert read_clicks(tmp_path / "c.csv", images) == clicks


def test_image_names_from_windows(tmp_path):
    images = [named("a.tif"), named("Zelle-ä.tif")]
    text = "image,z,y,x,label\nC:\\data\\zelle-ä.TIF,1,2,3,1\na,1,2,3,0"
    clicks = read(tmp_path, text, images, encoding="cp1252")
    assert [clicks.for_image(image).labels.tolist() for image in images] == [[0], [1]]


def test_images_of_one_name_go_by_their_folders(tmp_path):
    images = [Image(STACK.stored, path=tmp_path / f / "x.tif", name="x.tif") for f in "ab"]
    clicks = read(tmp_path, "image,z,y,x,label\nb/x.tif,1,2,3,1", images)
    assert [len(clicks.for_image(image)) for image in images] == [0, 1]
    with pytest.raises(InputError, match="several images"):
        read(tmp_path, "image,z,y,x,label\nx.tif,1,2,3,1", images)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    name=st.text("=+-@'\",; é漢a#", max_size=5).map(lambda text: f"{text}.tif".strip()),
    shape=st.tuples(*[st.integers(1, 3)] * 4),
    data=st.data(),
)
def test_round_trip(tmp_path_factory, name, shape, data):
    images = [named(name, open_image(np.zeros(shape), axes="tzyx")), named("b.tif")]
    points = data.draw(st.lists(st.tuples(*(st.integers(0, n - 1) for n in shape)), max_size=4))
    clicks = Clicks((name,) * len(points), points, range(len(points)))
    path = tmp_path_factory.mktemp("clicks") / "a.csv"
    write_clicks(path, clicks, images)
    assert read_clicks(path, images) == clicks


def test_unanswered_clicks_have_an_empty_label(tmp_path):
    image = named("a.png", open_image(np.zeros((9, 9))))
    write_clicks(tmp_path / "a.csv", Clicks((None,), [(0, 0, 2, 3)], [-1]), [image])
    assert (tmp_path / "a.csv").read_text() == "image,y,x,label\na.png,2,3,\n"


def test_fixed_spaces_in_names_and_numbers(tmp_path):
    text = "image;z;y;x;label\na\u00a0b.tif;1;2;1\u00a0400;1"
    assert read(tmp_path, text, [named("a b.tif")]).points.tolist() == [[0, 1, 2, 1400]]


def test_whole_nanometres_from_fiji_are_not_taken_for_pixels(tmp_path):
    path, described = tmp_path / "a.tif", {"unit": "nm"}
    plane = np.zeros((700, 600), np.uint8)
    tifffile.imwrite(path, plane, imagej=True, resolution=(0.2, 0.2), metadata=described)
    text = " ,Area,X,Y,Counter\n1,0,50,100,0\n"
    with pytest.raises(InputError, match="pixels or in the calibrated unit"):
        read(tmp_path, text, [open_image(path)])
    clicks = read(tmp_path, text + "2,0,1003.500,501.000,1", [open_image(path)])
    assert clicks.points[:, 2:].tolist() == [[20, 10], [100, 201]]
