"""A sample sheet's merged cells, its pixel sizes, and the names that a spreadsheet changed."""

import pytest

from segtransfer import InputError
from segtransfer.studies.sample_sheet import read_sheet, sheet_spacing


@pytest.fixture
def sheet(tmp_path):
    def read(text, names="abcd"):
        (tmp_path / "s.csv").write_text(text, "utf-8")
        return read_sheet(tmp_path / "s.csv", {name: f"/{name}.tif" for name in names}, names)

    return read


def test_merged_cells_are_filled_and_notes_are_not(sheet):
    rows = ["a,1,wt,torn", "b,,,", "c,2,,", "d,,,dark", "e,1,ko,", "f,,,", "g,2,,", "h,,,"]
    found = sheet("\n".join(["image,mouse,genotype,note", *rows]), "abcdefgh").values()
    assert "".join(row["mouse"] for row in found) == "11221122"
    assert [row["genotype"] for row in found] == ["wt"] * 4 + ["ko"] * 4
    assert sum(bool(row["note"]) for row in found) == 2


def test_names_that_a_spreadsheet_made_numbers_find_their_images(sheet):
    found = sheet(
        "image,group\n7,a\n2.1,b\n1.00E+05,c\n1.10,d\n1.1,e", ["007", "2.10", "1E5", "1.1", "1.10"]
    )
    assert [(name, row["group"]) for name, row in found.items()] == [
        *[("007", "a"), ("2.10", "b"), ("1E5", "c"), ("1.10", "d"), ("1.1", "e")]
    ]


@pytest.mark.parametrize(
    ("text", "spacings"),
    [
        ("image;pixel_size_nm\na;4,6\nb;5\nc;5,0\nd;-", ["4.6nm", "5nm", "5nm", None]),
        ("image,Pixel size (µm)\na,0.1\nb,\nc,0.1\nd,", ["0.1um", None, "0.1um", None]),
        ('image,spacing\na,"40,5,5nm"\nb,2um\nc,7\nd,', ["40,5,5nm", "2um", "7", None]),
        (
            "image,pixel_size_nm,pixel_size_um\na,5,\nb,,2\nc,5,0.005\nd,5,",
            ["5nm", "2um", "5nm", "5nm"],
        ),
    ],
)
def test_each_image_gets_its_pixel_size(sheet, text, spacings):
    assert list(map(sheet_spacing, sheet(text).values())) == spacings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,pixel_size_nm\na,0", "row 2 has 0 as pixel_size_nm"),
        ("image,pixel_size_nm\na,5um", "row 2 has '5um'"),
        ("image,spacing\na,fine", "row 2 has fine as spacing"),
        ("image;spacing\na;4,6nm", r"4\.6nm or 4x6nm"),
        ("image,pixel size\na,5", "no unit"),
        ("image,spacing,pixel_size_um\na,5nm,5", "pixel sizes 5nm, 5um"),
        ("image,pixel_size_nm\na,5\nb,\nc,9\nd,", "merged"),
        ("image,group\n3-Jan,a", "into dates"),
    ],
)
def test_a_doubtful_sheet_is_refused(sheet, text, message):
    with pytest.raises(InputError, match=message):
        sheet(text)


def test_beside_a_column_of_groups_others_may_have_gaps(sheet):
    found = sheet("image,group,treatment\na,x,drops\nb,x,\nc,y,drops\nd,y,")
    assert [row["treatment"] for row in found.values()] == ["drops", "", "drops", ""]
