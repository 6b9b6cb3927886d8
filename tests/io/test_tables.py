"""Tables as people save them give the right names and numbers, or an error that says why not."""

import datetime
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segtransfer import InputError
from segtransfer.io import text as text_files
from segtransfer.io.tables import plain, read_table, write_columns, write_table
from segtransfer.io.text import read_text


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return read_table(tmp_path / "t.csv", ["group", "size"])

    return save


def sizes(delimiter, cells, other="7"):
    rows = [("group", "size", "other"), *(("a", cell, other) for cell in cells.split("|"))]
    return "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("delimiter", "cells", "other", "values"),
    [
        ("\t", "720|2,310", "7", [720, 2310]),
        (",", '720|"2,310"', "7", [720, 2310]),
        (";", "720|2.310", "7", [720, 2310]),
        ("\t", "1,100|2,310", "0.5", [1100, 2310]),
        ("\t", "1,100|2,310", "0,5", [1.1, 2.31]),
        (";", "1.100|2.310", "0,5", [1100, 2310]),
        (";", "1.100|2.310", "0.5", [1.1, 2.31]),
        (";", "1,100|2,310", "7", [1.1, 2.31]),
        (";", "2.310|1.234,5", "7", [2310, 1234.5]),
        ("\t", "2,310|1,000,000", "7", [2310, 1e6]),
        ("\t", "0,310|2,310", "7", [0.31, 2.31]),
        ("\t", "1.100|2.310", "7", [1.1, 2.31]),
        (",", "720|2.310", "7", [720, 2.31]),
        (";", "2 310,5|2\u202f310|2'310|\u22123", "7", [2310.5, 2310, 2310, -3]),
        (",", "-|n/a|NA||#DIV/0!|inf|TRUE|1e3", "7", [*[np.nan] * 6, 1, 1000]),
        (";", "WAHR|FALSCH", "7", [1, 0]),
        (",", "|||True|False", "7", [np.nan, np.nan, np.nan, 1, 0]),
    ],
)
def test_numbers(saved, delimiter, cells, other, values):
    np.testing.assert_array_equal(saved(sizes(delimiter, cells, other)).numbers("size"), values)


@pytest.mark.parametrize(
    ("delimiter", "cells", "message"),
    [
        ("\t", "1,100|2,310", "row 2 has 1,100 as size.*1100 or as 1,1000"),
        (";", "1.100|2.310", "row 2 has 1.100"),
        (";", "720|2,310", "row 3 has 2,310"),
        ("\t", "720|2.310", "row 3 has 2.310"),
        ("\t", "0.5|0,5|2,310", "row 4 has 2,310"),
        (",", "720|2,310", "row 3 has 4 cells"),
        (",", '1.450|"2,5"', "row 2 has 1.450"),
        (",", "720|12 nm", "row 3 has '12 nm'"),
        (",", "720|1_0", "row 3 has '1_0'"),
        (",", '720|"5|6', "row 3 opens a quotation mark"),
    ],
)
def test_doubtful_numbers_are_refused(saved, delimiter, cells, message):
    with pytest.raises(InputError, match=message):
        saved(sizes(delimiter, cells)).numbers("size")


def test_thousands_do_not_slip_into_an_empty_last_column(saved):
    with pytest.raises(InputError, match="row 3 has 4 cells"):
        saved("group,size,note\na,720,\na,2,310,\n").numbers("size")


def test_names_are_no_evidence_of_the_decimal_mark(saved):
    table = saved("group\tsize\n1.1\t1,100\n1.10\t2,310\n")
    assert table.names("group").tolist() == ["1.1", "1.10"]
    with pytest.raises(InputError, match="thousands"):
        table.numbers("size")


@pytest.mark.parametrize(
    "text",
    [
        "Group,measured in May\n\ngroup,size\n,(um2)\na,1\n,\n# second day\nb,2\nTotal,3\n",
        "group,size\na,1\nGroup,Size\nb,2\nMean,1.5\nSD,0.7",
        '"group" "size"\n"1" "a" 1\n"2" "b" 2\n',
    ],
)
def test_only_data_is_read(saved, text):
    table = saved(text)
    assert (table.text("group").tolist(), table.numbers("size").tolist()) == (["a", "b"], [1, 2])


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        ("007|1.1|1.10|1E5|100000", None),
        ("a|a|Total|Total", None),
        ("Rex|Max", None),
        ("SHAM|sham|sham .|sham|day 1|day1", "sham|sham|sham|sham|day 1|day 1"),
        ("m 1 12|m 11 2", None),
        ("wild|het|null", None),
        ("+|-|+|?", "+|-|+|"),
        ("a|a|a|NA|NA", None),
        ("a|a|b|b|NA|NA", None),
        ("a|-|n/a|N/A|#N/A|none", "a|||||none"),
        ("1|2|NA", "1|2|"),
        ("a||a|b|b|", None),
        ("a|-|a|-|b|-|b|-", "a||a||b||b|"),
        ("a|||b||", "a|a|a|b|b|b"),
    ],
)
def test_names(saved, cells, names):
    table = saved("group,size\n" + "".join(f"{cell},1\n" for cell in cells.split("|")))
    assert "|".join(table.names("group")) == (names or cells)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("012|12", "012 and 12.*zeros"),
        ("9.00123E+14|9.00124E+14", "rounds a long number"),
        ("Bb|bb", "Bb and bb"),
        ("2-Sep|wild", "date 2-Sep"),
        ("a|a|a|b|b|b|NA", "NA as group"),
        ("a||a||b||b|", "row 3.*merged"),
        ("a|||b|||", "row 3.*merged"),
    ],
)
def test_doubtful_names_are_refused(saved, cells, message):
    with pytest.raises(InputError, match=message):
        saved("group,size\n" + "".join(f"{c},1\n" for c in cells.split("|"))).names("group")


def test_r_tells_the_name_na_from_a_missing_value(saved):
    table = saved('"group","size"\n"NA",1\nNA,2\n"a",3\n')
    assert table.names("group").tolist() == ["NA", "", "a"]


@pytest.mark.parametrize("block", [64, 2**20])
@pytest.mark.parametrize(
    ("name", "encoding"),
    [("IL-1β", "utf-8"), ("IL-1β", "utf-8-sig"), ("IL-1β", "utf-16"), ("Süß µ", "cp1252")],
)
def test_a_late_accent_is_decoded(saved, monkeypatch, name, encoding, block):
    monkeypatch.setattr(text_files, "_BLOCK_BYTES", block)
    table = saved("group,size\r\n" + "a,1\r\n" * 50 + f"{name},2\r\n" * 20, encoding)
    assert table.text("group").tolist() == ["a"] * 50 + [name] * 20


def test_an_unknown_encoding_is_not_guessed(tmp_path):
    (tmp_path / "t.csv").write_bytes(("対照群、処置群。" * 30).encode("shift_jis"))
    with pytest.raises(InputError, match="UTF-8"):
        read_text(tmp_path / "t.csv", "a table")


CELLS = ["1", "2.5", "", "é", "size", "Total", '"4,5"', '""', '"a""b"', 'a"b', '"1\n2"']


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    st.lists(
        st.lists(st.sampled_from(CELLS), min_size=1, max_size=3),
        max_size=4,
    ),
    st.integers(0, 9),
)
def test_columns_cut_at_once_equal_those_read_by_row(tmp_path_factory, rows, regular):
    path = tmp_path_factory.getbasetemp() / "cut.csv"
    path.write_text("\n".join(["group,size", *["é,1"] * regular, *map(",".join, rows)]), "utf-8")

    def read():
        table = read_table(path, ["group"])
        try:
            return [*table.text("group"), *table.text("size"), *map(table.where, range(len(table)))]
        except InputError as error:
            return str(error)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plain, "_BLOCK_CHARACTERS", 10)
        at_once = read()
        patch.setattr("segtransfer.io.tables.reading.plain_columns", lambda *_: None)
        assert at_once == read()


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    rows = [(7, "a", 1.125), (1.1, None, "12,5"), (1.1, None, 1.2345), (1e5, "b", None)]
    notes = [("column", "meaning"), ("group", "the treatment")]
    book = workbook(
        path := tmp_path / "b.xlsx", notes=notes, data=[["May"], ("id", "group", "size"), *rows]
    )
    book["data"].merge_cells("B3:B5")
    for cell, style in {"A3": "000", "A5": "0.00", "A6": "0.00E+00", "C5": "0.0"}.items():
        book["data"][cell].number_format = style
    book.save(path)
    table = read_table(path, ["group"])
    assert table.names("id").tolist() == ["007", "1.1", "1.10", "1.00E+05"]
    assert table.names("group").tolist() == list("aaab")
    np.testing.assert_array_equal(table.numbers("size"), [1.125, 12.5, 1.2345, np.nan])
    assert table.where(0).endswith("row 3")


def test_one_column_of_text_shows_the_thousands_of_another(tmp_path):
    rows = [("group", "size", "other"), ("a", 12, 720), ("b", "2.310", "1.100")]
    workbook(tmp_path / "b.xlsx", data=rows)
    assert read_table(tmp_path / "b.xlsx", ["group"]).numbers("size").tolist() == [12, 2310]


def test_one_of_several_sheets_must_be_named(tmp_path):
    header, day = ("group", "size"), datetime.datetime(2020, 9, 2)
    workbook(path := tmp_path / "b.xlsx", May=[header, ("a", 1)], June=[header, ("a", 2), (day, 3)])
    with pytest.raises(InputError, match="sheets May, June"):
        read_table(path, ["group"])
    assert read_table(path / "June", ["group"]).numbers("size").tolist() == [2, 3]
    with pytest.raises(InputError, match="date 2020-09-02"):
        read_table(path / "June", ["group"]).names("group")


def test_a_formula_counts_by_its_saved_value(tmp_path):
    workbook(tmp_path / "a.xlsx", data=[("group", "size"), ("a", "=2*3")])
    with pytest.raises(InputError, match="row 2 has a formula"):
        read_table(tmp_path / "a.xlsx", ["group"])
    with (
        zipfile.ZipFile(tmp_path / "a.xlsx") as old,
        zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"</f>", b"</f><v>6</v>"))
    assert read_table(tmp_path / "b.xlsx", ["group"]).numbers("size").tolist() == [6]


def test_a_dataframe_keeps_its_numbers_and_its_index():
    frame = pd.DataFrame({"id": [1, None], "group": ["NA", None], "size": [1.125, np.inf]})
    table = read_table(frame.set_index("id"), ["group"])
    assert [*table.text("id"), *table.text("size")[:1]] == ["1", "", "1.125"]
    np.testing.assert_array_equal(table.numbers("size"), [1.125, np.nan])


@pytest.mark.parametrize("ending", [".csv", ".tsv", ".xlsx"])
@pytest.mark.parametrize("name", ["=1+1", "-/-", "+2", "@a", "007", 'a,"b"\nc', "Aβ", "Cre+"])
def test_what_is_written_is_read_back(tmp_path, name, ending):
    path, values = tmp_path / f"t{ending}", np.array([1.45, -2.125, np.nan])
    write_columns(path, {"group": np.array([name] * 3, object), "size": values})
    table = read_table(path, ["group"])
    assert table.text("group").tolist() == [name] * 3
    np.testing.assert_array_equal(table.numbers("size"), values)
    if ending == ".xlsx":
        assert [cell.data_type for cell in openpyxl.load_workbook(path).active[2]] == ["s", "n"]
    else:
        text = path.read_text("utf-8")
        assert text.startswith("\ufeff") != name.isascii()
        assert (f"'{name}" in text) == (name[0] in "=+-@") and "'-2" not in text


def test_rows_are_copied_with_decimal_points(saved):
    table = saved("group;size\n007;1.234,5\n'=a;2.310\n")
    assert list(table.rows()) == [("007", "1234.5"), ("=a", "2310")]


def test_a_workbook_that_cannot_be_written_leaves_nothing(tmp_path):
    for name, cell in [("t.xls", "a"), ("t.xlsx", "a" * 40_000)]:
        with pytest.raises(InputError, match=r"\.csv"):
            write_table(tmp_path / name, ["group"], [[cell]])
    assert not list(tmp_path.iterdir())


def test_a_plain_table_loads_no_library(tmp_path):
    (tmp_path / "t.csv").write_text("group,size\na,1\n")
    script = (
        "import sys; from segtransfer.io.tables import read_table;"
        "read_table(sys.argv[1], ['group']).numbers('size');"
        "assert not {'pandas', 'bs4', 'openpyxl'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "t.csv"], check=True)
