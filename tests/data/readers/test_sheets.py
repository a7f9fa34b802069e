import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bioacoustic.data.readers import sheets
from bioacoustic.data.readers.sheets import find_column, numbers, read_sheet, read_text
from bioacoustic.errors import InputError
from bioacoustic.storage import write_csv

KNOWN = ["file", "label", "start"]


def sheet(folder, text, encoding="utf-8"):
    (folder / "t.csv").write_bytes(text.encode(encoding))
    return read_sheet(folder / "t.csv", KNOWN)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("label", ["Bélouga", "Risso’s", "Großer Tümmler", "ÅÄÖ", "Ñandú", "20 µs–5 °C", "é"])
@pytest.mark.parametrize("plain_rows", [0, 3000])
def test_encodings(tmp_path, encoding, label, plain_rows):
    text = "file,label\r\n" + "a.wav,orca\r\n" * plain_rows + f"b.wav,{label}\r\n"
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "t.csv") == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\ufeff")))
def test_utf8_is_never_taken_for_something_else(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(text.encode())
    assert read_text(path) == text


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_the_header_is_found_under_titles(tmp_path, separator, newline):
    lines = [
        "Whales, 2021; draft",
        "Label",
        "",
        " FILE ~Label~",
        "a.wav~NA~",
        "~~",
        "b.wav~ 007",
        "c.wav~1.10",
    ]
    table = sheet(tmp_path, newline.join(lines).replace("~", separator))
    assert table.to_dict("index") == {
        5: {"FILE": "a.wav", "Label": "NA"},
        7: {"FILE": "b.wav", "Label": "007"},
        8: {"FILE": "c.wav", "Label": "1.10"},
    }


def test_line_breaks_in_cells_and_repeated_headers(tmp_path):
    header = 'file,"Start\n(s)",label\n'
    table = sheet(tmp_path, f'{header}a.wav,1,"x\ny"\n{header}b.wav,2,z\n')
    assert table[find_column(table, ["start_s"])].to_dict() == {3: "1", 7: "2"}


@given(st.lists(st.text("ab=+-@'\",;1. é", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=5))
def test_our_own_tables_read_back(tmp_path_factory, labels):
    path = tmp_path_factory.getbasetemp() / "own.csv"
    write_csv(path, pd.DataFrame({"file": "a.wav", "label": labels}))
    assert read_sheet(path, KNOWN)["label"].tolist() == labels


def test_workbooks(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    page = book.create_sheet("clips")
    for row in [[], ["Survey"], ["File", "Label", "Day"], ["a.wav", "007", datetime.date(2021, 5, 3)], []]:
        page.append(row)
    page.append(["b.wav", "NA", 2])
    page.append(["c.wav", 12, None])
    page.append([None, 0, datetime.datetime(2021, 5, 3, 4, 5)])
    book.create_sheet("empty")
    book.save(tmp_path / "t.xlsx")
    table = read_sheet(tmp_path / "t.xlsx", KNOWN)
    assert table.index.tolist() == [4, 6, 7, 8]
    assert table.to_numpy().tolist() == [
        ["a.wav", "007", "2021-05-03"],
        ["b.wav", "NA", "2"],
        ["c.wav", "12", ""],
        ["", "0", "2021-05-03 04:05:00"],
    ]


def test_a_failed_formula_is_not_taken_for_an_empty_cell(tmp_path):
    book = openpyxl.Workbook()
    for row in [["label", "start"], ["#N/A", "#DIV/0!"], ["orca", 1]]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    table = read_sheet(tmp_path / "t.xlsx", KNOWN)
    assert table["label"].tolist() == ["", "orca"]
    with pytest.raises(InputError, match="line 2: start is '#DIV/0!'"):
        numbers(table, "start", "t.xlsx")


def test_a_damaged_workbook_is_refused(tmp_path):
    (tmp_path / "t.xlsx").write_bytes(b"file,label\n")
    with pytest.raises(InputError, match="not a readable workbook"):
        read_sheet(tmp_path / "t.xlsx", KNOWN)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("a.wav,orca\n", "no header row"),
        ("Inventaire;\nFichier;Espèce\na.wav;orque\n", "Head the column of file names `file`"),
        ("file,label\na.wav,Beluga, White Whale\n", "line 2: 3 cells"),
        ('file,label\na.wav,"orca\nb.wav,seal\n', "line 2: .* double quote"),
        ("file,label,label\na.wav,orca,seal\n", "two different columns"),
    ],
)
def test_broken_tables_are_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        sheet(tmp_path, text)


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS", "MAX_TABLE_BYTES"])
def test_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(sheets, limit, 2)
    with pytest.raises(InputError, match="over the limit"):
        sheet(tmp_path, "file,label,start\n" + "a.wav,orca,1\n" * 3)


@pytest.mark.parametrize(("limit", "value"), [("MAX_CELLS", 500), ("MAX_UNPACKED_BYTES", 50_000)])
def test_a_workbook_is_limited_by_what_it_expands_to(tmp_path, monkeypatch, limit, value):
    book = openpyxl.Workbook()
    book.active.append(["file", "label"])
    for _ in range(1000):
        book.active.append(["a.wav", "orca"])
    book.save(tmp_path / "t.xlsx")
    assert (tmp_path / "t.xlsx").stat().st_size < 50_000
    monkeypatch.setattr(sheets, limit, value)
    with pytest.raises(InputError, match="over the limit"):
        read_sheet(tmp_path / "t.xlsx", KNOWN)


def column_of(folder, cells, separator):
    table = sheet(folder, f"file{separator}start\n" + "".join(f'a{separator}"{cell}"\n' for cell in cells))
    return numbers(table, "start", "t.csv")


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["1.234", "", "NA", "1e3", ".5", "−2"], ",", [1.234, np.nan, np.nan, 1000, 0.5, -2]),
        (["1,234", "2"], ";", [1.234, 2]),
        (["1,234", "0,5"], "\t", [1.234, 0.5]),
        (["1,234", "0.5"], ",", [1234, 0.5]),
        (["1.234,5", "1\u202f234,5"], ";", [1234.5, 1234.5]),
    ],
)
def test_numbers(tmp_path, cells, separator, expected):
    np.testing.assert_array_equal(column_of(tmp_path, cells, separator), expected)


@pytest.mark.parametrize(
    "cells", [["1", "1,234"], ["0,5", "0.5"], ["1", "01:30"], ["1", "inf"], ["1", "1e999"]]
)
def test_doubtful_numbers_are_refused_with_their_line(tmp_path, cells):
    with pytest.raises(InputError, match=f"line 3: start is '{cells[1]}'"):
        column_of(tmp_path, cells, ",")
