import io
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dubio._data import table_files
from dubio._data.tables import read_table, with_rows, write_csv
from dubio._data.text import class_of_folder, folder_for_class, is_reserved
from dubio._errors import DubioError

CLEAN = "path,label\na.jpg,café\nb.jpg,007\nc.jpg,NA\n"
PAIRS = [("a.jpg", "café"), ("b.jpg", "007"), ("c.jpg", "NA")]


def pairs(content=None, name="t.csv", path=None, label=None):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    table = with_rows(read_table(Path(name), list(filter(None, [path, label]))))
    paths = table.path_column(path)
    labels = table.label_column([paths]) if label is None else table.named_column(label, "--label-column")
    return list(zip(table.texts(paths), table.texts(labels), strict=True))


def written(frame, **options):
    file = io.StringIO(newline="")
    write_csv(frame, file, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.replace(",", delimiter) for delimiter in (";", "\t", "|", ", ")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\r\r\n", "\n\n , \n", ",,\n")),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        *(title + CLEAN for title in ("Labels\n\n", "Images,\n", "Shop photos, May, checked\n", "# a; b; c\n")),
        *(CLEAN.replace("path,label", header) for header in ("Filename,Class", " File Name , LABEL ", "src,breed")),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Exported by,Ann\n" + CLEAN.replace("path,label", "src,breed"),
        CLEAN.removeprefix("path,label\n"),
        CLEAN.replace("b.jpg", "path,label\nb.jpg").rstrip(),
        ",id,category,label,file\n0,7,x,café,a.jpg\n1,8,y,007,b.jpg\n2,9,z,NA,c.jpg\n",
        "file;class;kg\na.jpg;café;1,5\nb.jpg;007;2,5\nc.jpg;NA\n",
        'path,label,remark\n"a.jpg","café","two\nlines, ""quoted"""\nb.jpg,007,5" wide\nc.jpg,NA,\n',
    ],
)
def test_a_table_as_people_save_it_reads_like_the_clean_one(content):
    assert pairs(content) == PAIRS


def test_a_workbook_with_a_cover_sheet_a_title_and_numbers():
    book = openpyxl.Workbook()
    book.active.append(["About this file"])
    sheet = book.create_sheet("Data")
    for row in [["Photos"], [], [None, "Filename", "Class"], *([None, *pair] for pair in PAIRS), [None, 12, 3.0]]:
        sheet.append(row)
    book.save("t.xlsx")
    assert pairs(name="t.xlsx") == [*PAIRS, ("12", "3")]
    assert "only 'Data'" in read_table(Path("t.xlsx")).notes[0]


def test_named_columns_are_found_under_a_title_and_in_any_case():
    assert pairs("Survey,May,2020\nKey,Genus,Site\n17,Vulpes,A\n", path="key", label="genus") == [("17", "Vulpes")]


def test_the_windows_encoding_is_noted():
    Path("t.csv").write_bytes(CLEAN.encode("cp1252"))
    assert "windows-1252" in read_table(Path("t.csv")).notes[0]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "is empty"),
        ("path,label\n", "t.csv", "no rows"),
        ("path,colour,size\na.jpg,red,L\n", "t.csv", "'path', 'colour', 'size'.*--label-column"),
        ("file,class,category\na.jpg,red,L\n", "t.csv", "--label-column"),
        ("front,back,label\na.jpg,b.jpg,x\n", "t.csv", "'front', 'back', 'label'.*--path-column"),
        ("path,label,label\na.jpg,x,y\n", "t.csv", "2 columns called 'label'"),
        ("path,label\na.jpg,x\n\nb.jpg,shirt, red\n", "t.csv", "line 4: 3 cells"),
        ('path,label\na.jpg,"x\nb.jpg,y\n', "t.csv", "line 2: .* never closed"),
        (b"PK\3\4\0\0", "t.csv", "not a table"),
        (CLEAN, "t.xlsx", "not an Excel workbook"),
        (CLEAN, "t.xls", "Save it as CSV"),
        (CLEAN, "t.zip", "Unpack"),
    ],
)
def test_a_faulty_table_names_the_cause(content, name, message):
    with pytest.raises(DubioError, match=message):
        pairs(content, name)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_CELLS"])
def test_limits(monkeypatch, limit):
    monkeypatch.setattr(table_files, limit, 3)
    with pytest.raises(DubioError, match="limit"):
        pairs(CLEAN)


def test_values_are_written_plainly():
    frame = pd.DataFrame({"=x": ["=1+1", "-1", "a;b"], "ok": [True, False, True], "p": [1 / 3, np.nan, 1e-9]})
    frame["views"] = pd.array([1234567, None, 3], dtype="Int64")
    assert written(frame) == "'=x,ok,p,views\n'=1+1,true,0.333333,1234567\n-1,false,,\n\"a;b\",true,1e-09,3\n"
    assert written(frame[:1], header=False) == "'=1+1,true,0.333333,1234567\n"


def test_numbers_keep_their_spelling_and_other_text_with_a_sign_is_protected():
    numbers, texts = ["-1e-05", "-.5", "-inf", "+1.50E+03", "-2.", "-0,5"], ["+44 20 7946", "@ann", "-1-1", "-infx"]
    lines = written(pd.DataFrame({"x": numbers + texts}), header=False).replace('"', "").splitlines()
    assert lines == numbers + ["'" + text for text in texts]


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("aux", "aux (class)"),
        ("COM1", "COM1 (class)"),
        ("nul.txt", "nul (class).txt"),
        ("con .x", "con  (class).x"),
        ("aux (class)", "aux (class) (class)"),
        ("auxin", "auxin"),
        ("cat (class)", "cat (class)"),
    ],
)
def test_a_class_that_windows_reserves_has_a_folder_that_reads_back(name, folder):
    assert (folder_for_class(name), class_of_folder(folder), is_reserved(folder)) == (folder, name, False)


PIECES = [*"'\"=+-@,;|\t\r\n \\\0\x85\xa0é猫1", "a.jpg", "\ufeff", "\\udce9", "\\u005c"]
NAMES = st.lists(st.sampled_from([*PIECES, "\udce9"]), max_size=5).map("".join)


@settings(max_examples=150)
@given(st.lists(NAMES, min_size=1, max_size=4))
@example(["'=1+1", "'-1", "'", " =x", "caf\udce9.jpg"])
def test_written_names_read_back_the_same(names):
    columns = pd.Index(["path", "label", "p_" + names[0]], dtype=object)
    frame = pd.DataFrame([[name, name, 0.5] for name in names], columns=columns, dtype=object)
    Path("t.csv").write_bytes(written(frame).encode())
    table = read_table(Path("t.csv"))
    assert (table.columns, table.texts(0), table.texts(1)) == (list(frame.columns), names, names)


@settings(max_examples=200)
@given(st.binary() | st.lists(st.sampled_from([*PIECES, "path", "label", "path,label\n"])).map("".join))
def test_any_input_gives_rows_or_a_message(content):
    try:
        outcome = pairs(content)
    except DubioError as error:
        outcome = "t.csv" in str(error)
    assert outcome
