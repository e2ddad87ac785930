"""Tables with a column for each class or rater, and a crowd platform's results."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dubio._data.readers import list_images, read_manifest
from dubio._data.readers.options import ReadOptions
from dubio._data.readers.tables import read_table_rows
from dubio._data.reading import read_dataset
from dubio._data.tables import read_table
from dubio._errors import DubioError
from dubio._noise.fit import fit_noise
from dubio._noise.labels import UNCHECKED, Labels, Review
from dubio._run.training_set import labels_of


def saved(header, rows):
    """A table of the images 0.png, 1.png and so on. `rows` has a space between rows."""
    lines = [f"{index}.png,{row}\n" for index, row in enumerate(rows.split())]
    Path("t.csv").write_text(f"path,{header}\n" + "".join(lines))
    return "t.csv"


def votes(source, **options):
    """Each image's votes, as `label`, `label*count` or `label@annotator`, joined by `+`."""
    found = {}
    for e in read_manifest(source, None, ReadOptions(**options)).entries:
        text = e.label + (f"*{e.vote_count}" if e.vote_count else "") + (f"@{e.annotator}" if e.annotator else "")
        found.setdefault(e.name, []).append(text)
    return " ".join("+".join(own) or "-" for own in found.values())


@pytest.mark.parametrize(
    ("header", "rows", "expected"),
    [
        ("X,Y,Z", "1,0,0 0,1,0 0,0,1", "X Y Z"),
        ("thumb,index,ring", "1,0,0 0,1,0 0,0,1", "thumb index ring"),
        ("X,Y,Z", "1.000e+00,0,0 0,0.000e+00,1.0", "X Z"),
        ("label,seen", "0,1 0,1", "0 0"),
        ("N,Y", "1,0 0,1", "N Y"),
        ("X,Y,Z", "0,1,0 0,1,0", "Y Y"),
        ("box,label,age", "1,0,30 0,1,41 True,False,52", "box label box"),
        ("label,blurry", "0,0 1,0 0,1 1,1", "0 1 0 1"),
        ("label,hard,cut", "0,0,0 1,0,0 1,0,0", "0 1 1"),
        ("cat,dog,label", "1,0,0 1,0,0 1,0,0 1,0,0 0,1,1", "0 0 0 0 1"),
        ("cat,dog,label", "3,0,cat 1,2,dog 0,3,dog", "cat dog dog"),
        ("cat,dog", "3,0 1,2 0,3", "cat*3 cat*1+dog*2 dog*3"),
        ("id,cat,dog,total", "7,3,,3 8,1,2,3 9,,3,3", "cat*3 cat*1+dog*2 dog*3"),
        ("X,Y,Z", "3,0,0 1,2,0 0,0,3", "X*3 X*1+Y*2 Z*3"),
        ("a,b,c,d", "8,0,1,0 0,8,0,1 7,2,0,0 1,9,0,0 10,0,0,0", "a*8+c*1 b*8+d*1 a*7+b*2 a*1+b*9 a*10"),
        ("rater1,rater2", "a,a b,a ,b ,", "a@rater1+a@rater2 b@rater1+a@rater2 b@rater2 -"),
        ("rater1,rater2,rater3", "a,a, b,b,", "a@rater1+a@rater2 b@rater1+b@rater2"),
        ("r1,r2", "1,1 0,0 0,0 1,1 0,1", "1@r1+1@r2 0@r1+0@r2 0@r1+0@r2 1@r1+1@r2 0@r1+1@r2"),
        ("label_0,label_1,label_2", "1,0,0 0,1,0 0,0,1", "label_0 label_1 label_2"),
    ],
)
def test_columns_whose_meaning_is_clear(header, rows, expected):
    assert votes(saved(header, rows)) == expected


@pytest.mark.parametrize(
    ("header", "rows", "expected"),
    [
        ("X,Y,Z", "1,0,0 0,1,0 0,0,0", "X Y -"),
        ("box,label,can", "1,0,0 0,1,0 0,0,1 0,0,0", "box label can -"),
        ("box,label,dark", "1,0,1 0,1,1 1,0,0 0,1,0", "box label box label"),
        ("ann,bob", "x,x y,y x,y y,y", "x@ann+x@bob y@ann+y@bob x@ann+y@bob y@ann+y@bob"),
        ("ann,bob", "1,1 0,0 0,0 1,1", "1@ann+1@bob 0@ann+0@bob 0@ann+0@bob 1@ann+1@bob"),
        ("ann,bob", "2,2 0,0 3,3 1,2", "2@ann+2@bob 0@ann+0@bob 3@ann+3@bob 1@ann+2@bob"),
        ('big cat,"dog, old"', "5,1 2,7 3,9", "big cat*5+dog, old*1 big cat*2+dog, old*7 big cat*3+dog, old*9"),
        ("a,b", "100,0 0,100 30,70", "a*100 b*100 a*30+b*70"),
        ("a,b,c,d", "5,2,1,0 2,6,0,1 3,4,0,0", "a*5+b*2+c*1 a*2+b*6+d*1 a*3+b*4"),
    ],
)
def test_other_columns_stop_with_an_option_that_works(header, rows, expected):
    with pytest.raises(DubioError, match="Cannot tell") as stop:
        votes(saved(header, rows))
    [option] = shlex.split(re.search(r"pass --label-column (.*)", str(stop.value))[1])
    assert votes("t.csv", label_column=option) == expected


def test_a_column_that_is_no_class_is_not_counted():
    with pytest.raises(DubioError, match="Cannot tell"):
        votes(saved("cat,dog,fold", "9,0,0 0,9,1 8,1,2 1,8,0 9,0,1 0,9,2"))


def test_named_columns_are_found_under_a_title():
    Path("t.csv").write_text("Survey,of,May\nkey,Ann,Bob\n17,x,y\n18,y,y\n")
    assert votes("t.csv", label_column="raters:ann, bob", path_column="key") == "x@Ann+y@Bob y@Ann+y@Bob"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_column": "counts:a,b"}, "line 3: '0.5' in 'a' is no count"),
        ({"label_column": "counts:a,x"}, "no column 'x'"),
        ({"label_column": "raters:a,A"}, "twice"),
        ({"label_column": "counts:"}, "names no column"),
        ({"label_column": "one-hot:a,b"}, "line 2: '2' in 'a' is neither.*--label-column counts:a,b"),
        ({"label_column": "raters:a,b", "annotator": "c"}, "Leave out --annotator"),
    ],
)
def test_faulty_forms_name_the_cause(options, message):
    with pytest.raises(DubioError, match=message):
        votes(saved("a,b,c", "2,0,x 0.5,1,y"), **options)


def test_counts_weigh_as_that_many_peoples_votes(make_images):
    make_images("0.png", "1.png", "2.png")
    Path("3.png").write_bytes(Path("0.png").read_bytes())
    counts = pd.read_csv(saved("cat,kitten,dog", "2,1,1 0,0,4 3,0,1 2,1,1"))
    cells = counts[:3].melt("path", var_name="label")
    long = cells.loc[cells.index.repeat(cells.value), ["path", "label"]].sort_values("path").assign(by=range(12))

    def weights(data):
        labels = labels_of(data.images, data.classes, [])[0]
        assert not labels.one_each
        return labels.counts(2).toarray().tolist(), labels.take(np.array([1])).summed(
            np.ones(labels.image.tolist().count(1))
        )

    data = read_dataset(counts, label_map={"kitten": "cat"})
    assert weights(data) == weights(read_dataset(long, annotator="by", label_map={"kitten": "cat"}))
    assert weights(data) == ([[3, 1], [0, 4], [3, 1]], [4])
    assert data.conflicts == []
    assert "4 images with 16 labels" in data.summary()
    assert "cat (9), dog (7)" in data.summary()
    doubled = counts.assign(dog=2 * counts.dog)
    other = read_dataset(doubled, label_column="counts:cat,kitten,dog", label_map={"kitten": "cat"})
    assert data.fingerprint() != other.fingerprint()


def test_counts_give_the_estimates_of_the_same_votes_in_rows():
    random, true = np.random.default_rng(0), np.arange(90) % 3
    logits = random.normal(size=(90, 3)) + 3 * np.eye(3)[true]
    counts = random.multinomial(9, 0.7 * np.eye(3)[true] + 0.1)
    (image, label), images = counts.nonzero(), (np.full(90, UNCHECKED), np.arange(90), Review.by_user(90))
    people = counts[image, label]
    counted = Labels(image, label, 0 * image, *images, people)
    named = Labels(image.repeat(people), label.repeat(people), np.tile(np.arange(9), 90), *images)
    first, second = (fit_noise(logits, each).transition(logits, each) for each in (counted, named))
    assert first == pytest.approx(second, abs=0.005)


@pytest.mark.parametrize(
    ("header", "cell"),
    [("Answer.category.label", str), ("Answer.taskAnswers", lambda label: json.dumps([{"kind": {"label": label}}]))],
)
def test_rejected_work_in_an_mturk_batch_is_no_vote(header, cell):
    batch = {
        "HITId": list("aaabc"),
        "Title": "Which animal?",
        "WorkerId": ["W1", "W2", "W3", "W2", "W1"],
        "AssignmentStatus": ["Approved", "Rejected", "Rejected", "Rejected", "Submitted"],
        "Input.image_url": ["0.png", "0.png", "0.png", "1.png", "2.png"],
        "Input.label": "old",
        header: list(map(cell, ["cat", "dog", "dog", "dog", "dog"])),
    }
    pd.DataFrame(batch).to_csv("batch.csv", index=False)
    assert votes("batch.csv") == "cat@W1+@W2+@W3 @W2 dog@W1"
    assert list_images("batch.csv")[0] == batch["Input.image_url"]


@pytest.mark.parametrize("depth", [2, 70, 900, 5000])
def test_a_nested_label_gives_a_message(depth):
    Path("t.json").write_text('[{"path": "a.png", "label": ' + "[" * depth + '"cat"' + "]" * depth + "}]")
    with pytest.raises(DubioError, match="nested"):
        votes("t.json")


def test_rows_that_are_left_out_stay_on_record():
    rows = [["a.png", "x", "train"], ["b.png", "y", "spare"], ["", "x", "train"], [None, None, None]]
    unread = read_table_rows(read_table(pd.DataFrame(rows, columns=["path", "label", "split"])), ReadOptions()).unread
    assert [(e.name, e.label, e.row.number) for e in unread] == [("b.png", "y", 1), ("the DataFrame, row 2", "x", 2)]
    assert not unread[1].source.exists()
