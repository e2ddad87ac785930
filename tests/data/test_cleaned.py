"""Writing a cleaned data set, and reading it back."""

import json
from pathlib import Path

import pandas as pd
import pytest

from dubio._data.cleaned import Cleaned, check_destination, write_folders, write_table
from dubio._data.readers import read_manifest
from dubio._data.readers.options import ReadOptions
from dubio._errors import DubioError

OUT = Path("clean.csv")


def entries(source, **options):
    return read_manifest(source, None, ReadOptions(**options)).entries


def cleaned(source, checks=None, **options):
    checks = checks or {}
    return [
        Cleaned(e, checks.get(e.name, e.label), e.label, "checked" if e.name in checks else "given" if e.label else "")
        for e in entries(source, **options)
    ]


def text(name, content):
    Path(name).write_text(content)
    return name


def test_other_columns_stay_as_they_were():
    source = text("t.csv", "path,label,x,phone\na.png,a,-1e-05,+44 20 7946\nb.png,b,-.5,@ann\nc.png,b,-inf,\n")
    write_table(cleaned(source), OUT)
    assert pd.read_csv(OUT).x.equals(pd.read_csv(source).x)
    assert pd.read_csv(OUT).phone[:2].tolist() == ["'+44 20 7946", "'@ann"]
    assert [e.row.cells()[:4] for e in entries(OUT)] == [e.row.cells() for e in entries(source)]


def test_json_cells_are_written_as_json():
    record = {"path": "a.png", "label": ["a"], "meta": {"ok": True, "tags": ["é", None]}, "size": 2.0}
    write_table(cleaned(text("t.json", json.dumps([record]))), OUT)
    [row] = pd.read_csv(OUT, dtype=str).to_dict("records")
    assert (row["label"], json.loads(row["meta"]), row["size"]) == ("a", record["meta"], "2.0")


@pytest.mark.parametrize(
    "header", ["path,label,label_source_url", "path,label_source", "original_label,label_source,x"]
)
def test_only_a_cleaned_table_is_replaced(header):
    with pytest.raises(DubioError, match="did not write it"):
        check_destination(Path(text("clean.csv", header + "\n")), None)
    write_table(cleaned(text("t.csv", 'path,label,"two\nlines",label_source\na.png,a,,\n')), OUT)
    check_destination(OUT, None)


@pytest.mark.parametrize(
    ("content", "option"),
    [
        ("path,cat,dog\n0.png,3,1\n1.png,2,2\n2.png,0,4\n3.png,4,0\n", None),
        ("path,label,cat,dog\n0.png,x,3,1\n1.png,x,2,2\n2.png,x,0,4\n3.png,x,4,0\n", "counts:cat,dog"),
        ("path,ann,bob,cy\n0.png,dog,cat,cat\n1.png,cat,dog,\n2.png,,dog,\n3.png,cat,cat,cat\n", "raters:ann,bob,cy"),
    ],
)
def test_votes_stay_and_gain_their_consensus(make_images, content, option):
    make_images("0.png", "1.png", "2.png", "3.png")
    rows = cleaned(text("t.csv", content), {"3.png": "dog"}, label_column=option)
    write_table(rows, OUT)
    before, after = (pd.read_csv(file, dtype=str, keep_default_na=False) for file in ("t.csv", OUT))
    assert after[before.columns].equals(before)
    assert after.original_label.tolist() == ["cat", "", "dog", "cat"]
    assert after.label_source.tolist() == ["given", "", "given", "checked"]
    assert [entry.label for entry in entries(OUT)] == ["cat", "", "dog", "dog"]
    write_folders(rows, Path("out"))
    assert {file.as_posix() for file in Path("out").rglob("*.png")} == {
        f"out/{name}.png" for name in ("cat/0", "1", "dog/2", "dog/3")
    }


def test_one_hot_columns_with_a_class_called_label_read_back():
    write_table(cleaned(text("t.csv", "path,box,label\na.png,1,0\nb.png,0,1\n"), {"a.png": "can"}), OUT)
    assert [entry.label for entry in entries(OUT)] == ["can", "label"]


def test_a_rejected_answer_is_kept_and_a_check_of_its_image_reads_back():
    rows = "W1,Rejected,a.png,dog\nW1,Rejected,b.png,dog\nW2,Approved,c.png,dog\n"
    write_table(cleaned(text("t.csv", "WorkerId,AssignmentStatus,Input.url,Answer.q\n" + rows), {"b.png": "cat"}), OUT)
    assert pd.read_csv(OUT)["Answer.q"].tolist() == ["dog", "cat", "dog"]
    assert [entry.label for entry in entries(OUT)] == ["", "cat", "dog"]


def test_names_that_windows_reserves_are_not_written(make_images):
    make_images("a.png", "b.png")
    rows = cleaned(text("t.csv", "path,label\na.png,aux\nb.png,nul.txt\n"))
    rows[0].entry.name, rows[0].entry.source = "con.x.png", Path("a.png").read_bytes()
    write_folders(rows, Path("out"))
    files = sorted(file.as_posix() for file in Path("out").glob("*/*"))
    assert files == ["out/aux (class)/_con.x.png", "out/nul (class).txt/b.png"]
    assert [entry.label for entry in entries("out")] == ["aux", "nul.txt"]
