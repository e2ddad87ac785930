from pathlib import Path

import pytest

from dubio import DubioError
from dubio._data import reading
from dubio._data.reading import read_dataset


def written(name, *rows):
    Path(name).write_text("\n".join(rows) + "\n")
    return name


def test_photos_beside_a_table_are_found_but_no_test_image_or_mask(make_images):
    make_images(*(f"d/img/{name}.png" for name in ("a", "b", "empty", "new", "a_mask", "held")))
    make_images("d/top.png", "d/other/x.png")
    written("d/test.csv", "path", "img/held.png")
    data = read_dataset(written("d/train.csv", "path,label", "img/a.png,x", "img/b.png,y", "img/empty.png,"))
    assert sorted(data.unlabelled.names) == ["img/empty.png", "img/new.png", "top.png"]
    assert "No label for 3 images" in data.summary()
    assert len(read_dataset("d/train.csv", classes=["x", "y"]).unlabelled) == 0


def test_corrections_label_and_drop_them(make_images, labels_of):
    make_images("d/x/a.png", "d/y/b.png", "d/new.png", "d/bad.png", "d/later.png")
    data = read_dataset("d", corrections=written("fixes.csv", "path,label", "d/new.png,Y", "d/bad.png,"))
    assert labels_of(data) == {"d/x/a.png": "x", "d/y/b.png": "y", "d/new.png": "y"}
    assert (data.unlabelled.names, list(data.dropped)) == (["d/later.png"], ["d/bad.png"])
    assert "0 labels changed, 0 confirmed, 1 added, 1 image dropped" in data.summary()


def test_what_was_left_out_on_purpose_is_not_offered(make_images):
    make_images(*(f"{name}.png" for name in "abcde"))
    Path("copy.png").write_bytes(Path("a.png").read_bytes())
    rows = ["a.png,x,train", "a.png,,train", "b.png,y,train", "c.png,skip,train", "d.png,,test", "e.png,x,extra"]
    data = read_dataset(written("t.csv", "path,label,split", *rows), label_map={"skip": None})
    assert (data.unlabelled.names, data.unlabelled_count) == ([], 0)


def test_only_a_part_of_many_is_read(make_images, monkeypatch):
    monkeypatch.setattr(reading, "MOST_SUGGESTED", 3)
    make_images("d/x/a.png", "d/y/b.png", *(f"d/{index}.png" for index in range(8)))
    data = read_dataset("d")
    assert (len(data.unlabelled), data.unlabelled_count) == (3, 8)


def test_a_sample_keeps_its_unchecked_images_and_must_be_whole(make_images):
    make_images("a.png", "b.png", "c.png")
    rows = ["path,label,sample_position", "c.png,y,3", "a.png,x,1.0", "b.png,,2"]
    data = read_dataset(written("sample.csv", *rows), classes=["x", "y"])
    assert (data.images.names, data.unlabelled.names, data.unlabelled.labels) == (["c.png", "a.png"], ["b.png"], [-1])
    with pytest.raises(DubioError, match="lacks the row with sample_position 2"):
        read_dataset(written("sample.csv", *rows[:3]), classes=["x", "y"])


def test_a_sample_loses_no_image_to_an_unknown_class_or_a_respelt_header(make_images):
    make_images("a.png", "b.png", "c.png")
    rows = ["Path,Label,Sample Position", "a.png,X,1", "b.png,cat,2", "c.png,,3"]
    data = read_dataset(written("sample.csv", *rows), classes=["x", "y"])
    assert (data.unlabelled.names, data.unlabelled.labels.tolist()) == (["b.png", "c.png"], [-1, -1])
    assert "does not know 'cat'" in data.summary()
    with pytest.raises(DubioError, match="--label-map"):
        read_dataset("sample.csv", classes=["v", "w"])
