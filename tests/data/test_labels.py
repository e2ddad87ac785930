"""Labels that may be no class."""

import re
import shlex
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest

from dubio._data.readers.options import ReadOptions
from dubio._data.reading import read_dataset, read_every_image
from dubio._errors import DubioError


def shades(count):
    return np.arange(count, dtype=np.uint8)[:, None, None] * np.ones((2, 2), dtype=np.uint8)


def read(labels, **options):
    return read_dataset(shades(len(labels)), labels, **options)


def labels_of(data):
    return [data.classes[label] for label in data.images.labels]


def answers(call):
    """The message, and the label map on each of its lines of options."""
    with pytest.raises(DubioError) as caught:
        call()
    lines = re.findall(r"^  [^:]+: (.*)", str(caught.value), re.MULTILINE)
    return str(caught.value), [dict(pair.rsplit("=", 1) for pair in shlex.split(line)[1::2]) for line in lines]


@pytest.fixture
def cased_folders(make_images):
    def make(*names):
        make_images(*(f"d/{name}/{number}.png" for number, name in enumerate(names)))
        if len(list(Path("d").iterdir())) < len(names):
            pytest.skip("This file system ignores case.")

    return make


def test_minus_one_beside_numbers_from_zero_is_no_label(make_images):
    make_images(*(paths := ["0.png", "1.png", "2.png"]))
    frame = pd.DataFrame({"path": paths, "label": [0.0, 1.0, -1.0]})
    frame.to_csv("t.csv", index=False, float_format="%g")
    pairs = list(zip(paths, [0, 1, -1], strict=True))
    for source in ([frame], ["t.csv"], [pairs], [datasets.Dataset.from_pandas(frame)], [paths, np.array([0, 1, -1])]):
        data = read_dataset(*source)
        assert (data.classes, data.unlabelled.names) == (["0", "1"], ["2.png"])
    assert read_dataset(frame, label_map={0: "cat", 1: "dog"}).classes == ["cat", "dog"]
    assert set(read_dataset(frame, label_map={-1: -1}).classes) == {"-1", "0", "1"}
    with pytest.raises(DubioError, match=r"only one class.*--label-map -1=-1"):
        read([0, -1])


@pytest.mark.parametrize(
    "classes",
    [
        ["-1", "1"],
        ["-1", "+1"],
        ["-2", "-1", "0", "1"],
        ["None", "mild", "severe"],
        ["+", "-", "1", "2"],
        ["ka", "ki", "na", "ni"],
        ["hot dog", "dog", "T-Shirt/top", "tench, Tinca tinca", "maillot", "maillot, tank suit"],
        ["salt", "pepper", "salt & pepper", "fish &amp; chips"],
        ["baseball", "bat", "baseball bat"],
    ],
)
def test_ordinary_classes_are_not_asked_about(classes):
    assert labels_of(read(classes)) == classes


@pytest.mark.parametrize(
    ("labels", "first", "second"),
    [
        (["cat", "dog", "Not sure", "not sure"], "cat,dog", "cat,dog,Not sure,Not sure"),
        (["cat", "dog", "don't know", "#N/A"], "cat,dog", "cat,dog,don't know,#N/A"),
        (["1", "2", "None", "-1"], "1,2", "1,2,None,-1"),
        (["A", "a", "b"], "A,A,b", "A,a_2,b"),
        (["1", "01", "2"], "1,1,2", "1,01,2"),
        (["cat", "dog", "cat|fox", "cat, dog"], "cat,dog,cat|fox,cat, dog", "cat,dog"),
        (["spot rust", "rust spot", "x", "y"], "spot rust,rust spot,x,y", "x,y"),
        (["1", "2", "1 2"], "1,2,1 2", "1,2"),
        (["['a', 'b']", "['a']", "['b']"], "['a', 'b'],['a'],['b']", "['a'],['b']"),
    ],
)
def test_each_answer_to_a_doubtful_label_works(labels, first, second):
    _, maps = answers(lambda: read(labels))
    assert [",".join(labels_of(read(labels, label_map=each))) for each in maps] == [first, second]


def test_all_doubts_are_asked_at_once_before_any_image_is_decoded():
    labels = [["Skip"], ["A"], ["a"], ["1"], ["01"], ["x;y"], ["x", "z"]]
    frame = pd.DataFrame({"path": [f"missing{number}.png" for number in range(7)], "label": labels})
    message, maps = answers(lambda: read_dataset(frame))
    assert [next(iter(each)) for each in maps[::2]] == ["Skip", "a", "01", "x;y"]
    assert "several labels for 1 image" in message


def test_a_label_that_is_named_or_never_learnt_is_not_asked_about(make_images):
    assert read(["cat", "unknown"], names=["cat", "Unknown"]).classes == ["cat", "unknown"]
    assert read(["cat", "other"], label_map={"other": "unknown"}).classes == ["cat", "unknown"]
    make_images("d/train/a/1.png", "d/train/b/1.png", "d/test/unknown/1.png")
    assert read_dataset("d").classes == ["a", "b"]


def test_a_doubtful_label_in_the_corrections_is_to_be_changed_there():
    fixes = pd.DataFrame({"path": ["2"], "label": ["a"]})
    with pytest.raises(DubioError, match="rename or empty 'a' in that file"):
        read(["A", "B", "B"], corrections=fixes)


def test_each_label_is_mapped_once_in_all_its_spellings():
    data = read(["cat", "Cat", "dog", "fox", "Skip"], label_map={"CAT": "dog", "dog": "fox", "skip": None, "typo": "x"})
    assert labels_of(data) == ["dog", "dog", "fox", "fox"]
    assert "No image has the label 'typo'" in data.summary()
    assert labels_of(read(["cat", "Cat"], label_map={"cat": "x", "Cat": "y"})) == ["x", "y"]


@pytest.mark.parametrize(("upper", "lower"), [("A", "a"), ("Cat", "cat")])
def test_folders_that_differ_only_in_case_are_never_merged_unasked(cased_folders, upper, lower, read_for_model):
    cased_folders(upper, lower, "z")
    _, (merge, apart) = answers(lambda: read_dataset("d", label_map={upper: upper, lower: lower}))
    assert labels_of(read_dataset("d", label_map=merge)) == [upper, upper, "z"]
    classes = labels_of(read_dataset("d", label_map=apart))
    assert classes == [upper, f"{lower}_2", "z"]
    assert labels_of(read_for_model("d", label_map=apart, classes=classes)) == classes
    with pytest.raises(DubioError, match=f"--label-map {lower}={upper}"):
        read_for_model("d", classes=classes)
    assert labels_of(read_for_model("d", label_map=merge, classes=[upper, "z"])) == [upper, upper, "z"]
    assert read_every_image("d", None, ReadOptions(), None).classes == [upper, lower, "z"]


def test_a_letter_is_never_taken_for_its_other_case(read_for_model):
    assert labels_of(read_for_model(shades(2), ["A", "z"], label_map={"a": "a_2"}, classes=["A", "a_2", "z"])) == [
        "A",
        "z",
    ]
    with pytest.raises(DubioError, match="knows 'A', and the data has 'a'"):
        read_for_model(shades(2), ["a", "z"], classes=["A", "a_2", "z"])
    with pytest.raises(DubioError, match="differ only in case"):
        read(["A", "a"], names=["A", "a"])


@pytest.mark.parametrize("names", [("images_part_1", "images_part_2"), ("New folder", "New folder (2)")])
def test_folders_that_look_like_parts_are_asked_about(make_images, names):
    make_images(*(f"d/{name}/1.png" for name in names), "e/cat_images/1.png", "e/dog_images/1.png")
    message, (keep, _) = answers(lambda: read_dataset("d"))
    assert "parts of a data set" in message
    assert read_dataset("d", label_map=keep).classes == list(names)
    assert read_dataset("e").classes == ["cat_images", "dog_images"]


def test_numbers_in_one_source_beside_names_in_another_are_asked_about():
    images = list(shades(4))
    sources = [pd.DataFrame({"image": images[:2], "label": ["cat", "dog"]})]
    sources += [pd.DataFrame({"image": images[2:], "label": [1, 0]})]
    assert "'0' (1), '1' (1)" in answers(lambda: read_dataset(sources))[0]
    assert labels_of(read_dataset(sources, label_map={0: "cat", 1: "dog"})) == ["cat", "dog", "dog", "cat"]
