import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from dubio._data import manifest
from dubio._data.reading import read_dataset
from dubio._errors import DubioError


def shades(count):
    return np.arange(count, dtype=np.uint8)[:, None, None] * np.ones((2, 2), dtype=np.uint8)


def table(text, name="d/labels.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return name


@pytest.mark.parametrize(
    "cell",
    ["imgs/é/a.png", "imgs\\é\\a.png", ".\\imgs\\é\\a", "IMGS/É/A.PNG", "imgs/e\u0301/a.png ", "d/imgs/é/a.png"],
)
def test_paths_as_people_write_them(make_images, cell):
    make_images("d/imgs/é/a.png", "d/b.png")
    data = read_dataset(table(f"path,label\n{cell},x\n{Path('d/b.png').absolute()},y\n"))
    assert data.images.names[0] == cell
    assert data.images.sources[0].samefile("d/imgs/é/a.png")


def test_bare_ids_are_found_in_the_folder_beside_the_table(make_images):
    make_images("d/train/1.png", "d/train/2.png", "d/test/1.png")
    data = read_dataset(table("id,breed\n1,x\n2,y\n", "d/train.csv"))
    assert data.images.sources == [Path("d/train/1.png"), Path("d/train/2.png")]


@pytest.mark.parametrize(("cell", "files"), [("a", ["d/a.jpg", "d/a.png"]), ("a.png", ["a.png", "d/a.png"])])
def test_two_candidates_are_both_named(make_images, cell, files):
    make_images(*files)
    with pytest.raises(DubioError) as caught:
        read_dataset(table(f"path,label\n{cell},x\n"))
    assert all(str(Path(file).absolute()) in str(caught.value) for file in files)


def test_rows_that_cannot_be_used_are_counted(make_images):
    make_images("d/a.png", "d/b.png", "d/c.png")
    text = f"path,label\na.png,None\nb.png,NA\nc.png, \n,x\ngone.png,x\n{'n' * 300},x\n\0,x\n"
    data = read_dataset(table(text), label_map={"NA": "NA"})
    assert data.classes == ["NA", "None"]
    assert data.skipped[:2] == [("d/labels.csv, line 5", "no path"), ("gone.png", "file not found")]
    assert (len(data.skipped), data.unlabelled.names) == (4, ["c.png"])


def test_a_table_far_from_its_images_says_where_they_were_sought():
    with pytest.raises(DubioError, match=r"(?s)looked up from.*file not found"):
        read_dataset(table("path,label\na.png,x\nb.png,y\n", "labels.csv"))


def test_a_stray_quote_does_not_swallow_rows():
    with pytest.raises(DubioError, match="line 2: the label runs on"):
        read_dataset(table('path,label\na.png,"x\nb.png,y\nc.png,"x"\nd.png,y\n', "labels.csv"))


def test_spellings_of_a_class_are_merged_with_a_note():
    data = read_dataset(shades(7), ["Cat", "cat", "cat ", "cat", "caf\u00e9\u200b\0", "cafe\u0301", "cafe"])
    assert data.classes == ["cafe", "caf\u00e9", "cat"]
    assert data.images.labels.tolist() == [2, 2, 2, 2, 1, 1, 0]
    assert "'cat', 'Cat', 'cat '" in data.summary()


def test_groups_join_through_copies(make_images):
    make_images(*(f"d/{name}.png" for name in "abdef"))
    shutil.copy("d/b.png", "d/c.png")
    text = "path,kind,who\na.png,x,ann\nb.png,x,Ann\nc.png,x,bob\nd.png,y,bob\ne.png,y,\nf.png,y,\n"
    assert read_dataset(table(text), group="who").images.groups.tolist() == [0, 0, 0, 0, 1, 2]
    with pytest.raises(DubioError, match=r"no column 'sender' \(--group\).*'who'"):
        read_dataset("d/labels.csv", group="sender")


def test_a_dataframe_of_paths_with_numbers_and_gaps_as_labels(make_images, labels_of):
    make_images("a.png", "b.png", "c.png")
    frame = pd.DataFrame({"file": [Path("a.png"), "b.png", "c.png"], "class": [10, 2, None]}, index=[7, 7, 3])
    assert labels_of(read_dataset(frame)) == {"a.png": "10", "b.png": "2"}
    assert labels_of(read_dataset(frame.set_index("file"))) == {"a.png": "10", "b.png": "2"}
    assert labels_of(read_dataset(frame["file"], frame["class"])) == {"a.png": "10", "b.png": "2"}


def test_images_in_memory_are_named_by_position(labels_of):
    pictures = [Image.fromarray(array) for array in shades(2)]
    for data in (
        read_dataset(shades(2), np.array([[5], [3]])),
        read_dataset(pictures, (5, 3)),
        read_dataset(pd.DataFrame({"image": pictures, "label": [5, 3]})),
    ):
        assert labels_of(data) == {"0": "5", "1": "3"}


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (shades(2), None, "needs `labels`"),
        (shades(2), [1], "2 images but 1 label"),
        (shades(2), np.eye(2), "one-hot"),
        (np.zeros((2, 5, 8, 8)), [0, 1], "Reshape it"),
        ([], [], "No images"),
        (3, [0], "not int"),
        (".", [0], "its own labels"),
    ],
)
def test_arrays_that_do_not_fit_say_why(images, labels, message):
    with pytest.raises(DubioError, match=message):
        read_dataset(images, labels)


def test_many_classes_are_summarised_and_too_many_refused(monkeypatch):
    summary = read_dataset(shades(200), range(200)).summary()
    assert "200 classes: 0 (1), 1 (1), 2 (1)" in summary
    assert len(summary) < 300
    monkeypatch.setattr(manifest, "MAX_CLASSES", 199)
    with pytest.raises(DubioError, match="limit of 199"):
        read_dataset(shades(200), range(200))


def test_labels_are_matched_to_a_saved_models_classes(read_for_model):
    data = read_for_model(shades(2), ["DOG ", "cow"], classes=["dog", "cat"])
    assert (data.classes, data.images.labels.tolist()) == (["dog", "cat"], [0])
    assert data.skipped == [("1", "class unknown to the model")]
    with pytest.raises(DubioError, match=r"'cow'.*'dog', 'cat'"):
        read_for_model(shades(1), ["cow"], classes=["dog", "cat"])


def test_take_by_position_or_mask():
    images = read_dataset(shades(3), ["a", "b", "a"]).images
    assert images.take([2, 1]).names == ["2", "1"]
    assert images.take(images.labels == 0).digests == images.digests[::2]
    assert len(images.take([])) == 0


def test_the_rows_of_one_image_are_its_annotators_votes(make_images):
    make_images("a.png", "b.png")
    table = pd.DataFrame({"path": ["b.png", "a.png", "b.png"], "kind": ["x", "y", "y"], "by": ["Ann", "ann ", "Bo"]})
    data = read_dataset(table, annotator="by")
    assert data.images.annotators == ["Ann", "Ann", "Bo"]
    assert [each.tolist() for each in data.images.distinct()] == [[0, 1], [0, 1, 0]]
    assert "Found 2 images with 3 labels" in data.summary()
    assert (data.conflicts, read_dataset(table, label_column="kind").conflicts) == ([], [[0, 2]])
