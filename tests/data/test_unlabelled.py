from pathlib import Path

from dubio._data import reading
from dubio._data.reading import read_dataset


def written(name, *rows):
    Path(name).write_text("\n".join(rows) + "\n")
    return name


def test_photos_beside_a_table_are_read_only_on_request(make_images):
    make_images(*(f"d/img/{name}.png" for name in ("a", "b", "empty", "new", "a_mask", "held", "odd")))
    make_images("d/top.png", "d/img/deeper/x.png")
    rows = ["img/a.png,x,train", "img/b.png,y,train", "img/empty.png,,train", "img/held.png,,test", "img/odd.png,x,ood"]
    table = written("d/labels.csv", "path,label,split", *rows)
    assert read_dataset(table).unlabelled.names == ["img/empty.png"]
    data = read_dataset(table, unlabelled_in=Path("d/img"))
    assert sorted(data.unlabelled.names) == ["img/deeper/x.png", "img/empty.png", "img/new.png"]
    assert "No label for 3 images" in data.summary()


def test_corrections_label_and_drop_them(make_images, labels_of):
    make_images("d/x/a.png", "d/yak/b.png", "d/new.png", "d/bad.png", "d/later.png")
    data = read_dataset("d", corrections=written("fixes.csv", "path,label", "d/new.png,Yak", "d/bad.png,"))
    assert labels_of(data) == {"d/x/a.png": "x", "d/yak/b.png": "yak", "d/new.png": "yak"}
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
