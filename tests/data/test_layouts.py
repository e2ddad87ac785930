"""Layouts and labels of published data sets, which are easy to misread."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from dubio._data.images import digests_of
from dubio._data.matching import History
from dubio._data.readers import list_images
from dubio._data.reading import read_dataset
from dubio._errors import DubioError


def table(name, text):
    Path(name).write_text(text, "utf-8")
    return name


@pytest.fixture
def labelled(make_images, read_for_model):
    """Reads a table with one image for each of these labels."""

    def read(labels, **options):
        make_images(*(paths := [f"{index}.png" for index in range(len(labels))]))
        reader = read_for_model if "classes" in options else read_dataset
        return reader(pd.DataFrame({"path": paths, "label": labels}), **options)

    return read


@pytest.mark.parametrize(
    ("header", "cells", "splits"),
    [
        ("data set", "train,TRAIN,valid,test", "train train val test"),
        ("Usage", "Training,Training,PublicTest,PrivateTest", "train train test test"),
        ("split", "train,,dev,unused", "train train val"),
        ("is_valid", "False,False,True,False", "train train val train"),
        ("split", "test,test,test,test", "train train train train"),
        ("status", "valid,invalid,valid,valid", "train train train train"),
        ("seen_from", "train,bus,car,train", "train train train train"),
    ],
)
def test_a_column_of_splits(make_images, header, cells, splits):
    make_images(*(paths := [f"{index}.png" for index in range(4)]))
    data = read_dataset(pd.DataFrame({"path": paths, "label": list("abab"), header: cells.split(",")}))
    assert data.split.tolist() == splits.split()


def test_labels_may_be_called_train_and_test(labelled):
    assert labelled(["train", "test"]).classes == ["test", "train"]


@pytest.mark.parametrize("folder", ["test/test", "test1", "test_images/unknown"])
def test_bare_names_lead_to_the_folder_of_the_tables_split(make_images, capsys, folder):
    make_images("d/train/1.png", "d/train/2.png", f"d/{folder}/1.png", f"d/{folder}/2.png")
    assert list_images(table("d/test.csv", "id\n1.png\n"))[1] == [Path("d", folder, "1.png")]
    assert f"found in d/{folder}/" in capsys.readouterr().err
    data = read_dataset(table("d/Training_set.csv", "filename,label\n1.png,a\n2.png,b\n"))
    assert data.images.sources == [Path("d/train/1.png"), Path("d/train/2.png")]
    data = read_dataset(table("d/all.csv", "id,label,split\n1,a,train\n2,b,train\n1,a,test\n"))
    assert data.images.names == ["d/train/1.png", "2", f"d/{folder}/1.png"]


def test_bare_names_in_two_folders_offer_the_image_root(make_images):
    make_images("d/train/1.png", "d/train/2.png", "d/test/1.png")
    with pytest.raises(DubioError, match="--image-root"):
        read_dataset(table("d/labels.csv", "id,label\n1,a\n2,b\n"))
    assert read_dataset("d/labels.csv", image_root="d/train").images.sources[0] == Path("d/train/1.png")


def test_the_image_root_never_takes_another_folders_file(make_images):
    make_images("d/dog/1.png", "d/dog/2.png", "d/3.png")
    rows = "cat/1.png,a\n2.png,a\n/old/x/3.png,b\n"
    data = read_dataset(table("t.csv", "path,label\n" + rows), image_root="d")
    assert data.skipped == [("cat/1.png", "file not found")]
    with pytest.raises(DubioError, match="different paths"):
        read_dataset(table("t.csv", f"path,label\n{rows}/old/y/3.png,b\n"), image_root="d")


@pytest.mark.parametrize(("parts", "header"), [(["images_part_1", "images_part_2"], "dx"), (["may", "june"], "label")])
def test_a_table_that_lists_the_images_is_named(make_images, parts, header):
    make_images(*(f"d/{parts[index // 2]}/{index}.png" for index in range(4)))
    table("d/metadata.csv", f"image_id,{header},age\n0,a,5\n1,b,6\n2,a,7\n3,b,8\n")
    with pytest.raises(DubioError, match=r"d/metadata\.csv lists the images"):
        read_dataset("d")
    assert read_dataset("d/metadata.csv", label_column=header).classes == ["a", "b"]
    assert read_dataset("d", label_map={parts[0]: parts[0]}).classes == sorted(parts)


@pytest.mark.parametrize("labels", ["cat cat dog dog", "0 0 1 1", "tabby siamese pug pug", "cat dog dog dog"])
def test_class_folders_are_read_beside_a_table_that_fits_them(make_images, labels):
    make_images(*(paths := ["d/cat/0.png", "d/cat/1.png", "d/dog/2.png", "d/dog/3.png"]))
    pd.DataFrame({"path": paths, "label": labels.split()}).to_csv("d/labels.csv")
    assert read_dataset("d").classes == ["cat", "dog"]


@pytest.mark.parametrize(
    "folders",
    ["train test1", "train_images test_images", "train2017 val2017 extra", "cats_train cats_test", "train unlabeled"],
)
def test_folders_that_look_like_splits_are_classes_only_when_asked(make_images, folders):
    make_images(*(f"d/{folder}/cat.0.png" for folder in folders.split()))
    with pytest.raises(DubioError, match=r"look like splits.*--label-map"):
        read_dataset("d")
    names = folders.split()
    kept = {name: name for name in names if name in (names[0], "unlabeled")}
    assert read_dataset("d", label_map=kept).classes == sorted(names)


def test_classes_that_only_hold_such_a_word_stay_classes(make_images):
    make_images("d/bullet_train/1.png", "d/test_tube/1.png", "d/#1/1.png", "d/#recycle/1.png", "d/@Recycle/1.png")
    assert read_dataset("d").classes == ["#1", "bullet_train", "test_tube"]


def test_splits_that_were_unpacked_into_folders_of_their_own_names(make_images):
    make_images("d/seg_train/seg_train/a/1.png", "d/seg_train/seg_train/b/1.png", "d/seg_test/seg_test/a/1.png")
    assert read_dataset("d").split.tolist() == ["train", "train", "test"]


def test_spellings_of_a_number(labelled):
    assert labelled(["1", "1", "1.0", "\uff11", "2"]).classes == ["1", "2"]
    assert labelled(["1.0", "7"], classes=["1", "007"]).images.labels.tolist() == [0, 1]
    assert labelled(["1.0", "1"], classes=["1", "1.0"]).images.labels.tolist() == [1, 0]


def test_corrections_that_pandas_or_a_spreadsheet_has_saved(labelled):
    pd.DataFrame({"path": ["0.png", "1.png", "2.png"], "label": [2, None, 7]}).to_csv("fixes.csv", index=False)
    data = labelled(["1", "1", "1", "2", "007"], corrections="fixes.csv")
    assert (data.classes, data.images.labels.tolist()) == (["2", "007"], [0, 1, 0, 1])
    assert "new classes" not in data.summary()


@pytest.mark.parametrize(
    ("files", "mask"),
    [
        ("a/x.png a/x_mask.png b/y.png", "d/a/x_mask.png"),
        ("a/images/x.png a/masks/x.png b/images/y.png", "d/a/masks/x.png"),
        ("images/x.png masks/x.png", "d/masks/x.png"),
        ("mask/1.png no_mask/1.png no_mask/2_mask.png", None),
    ],
)
def test_masks_are_named(make_images, files, mask):
    make_images(*(f"d/{file}" for file in files.split()))
    summary = read_dataset("d").summary()
    assert f"count as photos: {mask}." in summary if mask else "segmentation" not in summary


def test_two_sources_may_use_the_same_names_and_repeat_rows(make_images):
    make_images("old/1.png", "old/2.png", "new/1.png")
    old = table("old/t.csv", "path,label\n1.png,a\n2.png,b\n")
    new = table("new/t.csv", "path,label\n1.png,b\n../old/2.png,b\n")
    data = read_dataset([old, new], corrections=table("old/fixes.csv", "path,label\n2.png,a\n"))
    assert (data.images.names, data.images.labels.tolist()) == (["old/1.png", "2.png", "new/1.png"], [0, 0, 1])
    with pytest.raises(DubioError, match=r"could be old/1\.png or new/1\.png"):
        read_dataset([old, new], corrections=table("fixes.csv", "path,label\n1.png,b\n"))


def test_corrections_follow_an_image_that_has_moved(make_images):
    make_images("old/a/1.png", "all/a/1.png", "all/b/3.png", "all/b/4.png")
    shutil.copy("old/a/1.png", "all/a/copy.png")
    fixes = table("fixes.csv", "path,label\nold/a/1.png,b\ngone/2.png,b\ngone/b/3.png,a\n")
    data = read_dataset(
        "all", corrections=fixes, history=History(images={"gone/2.png": digests_of(Path("all/b/4.png"))[0]})
    )
    assert data.images.checked.tolist() == [False, True, True, True]
    assert "by content: old/a/1.png is all/a/copy.png, gone/2.png is all/b/4.png" in data.summary()
    assert "by the end of the path: gone/b/3.png is all/b/3.png" in data.summary()
    Path("all/a/copy.png").unlink()
    with pytest.raises(DubioError, match=r"'old/a/1\.png' matches no image"):
        read_dataset("all", corrections=fixes)


def test_a_resized_copy_beside_a_split_is_not_read(make_images):
    make_images("d/train/a/1.png", "d/train/b/1.png", "d/train_256/a/1.png", "d/test1/a/1.png")
    data = read_dataset("d")
    assert data.split.tolist() == ["train", "train", "test"]
    assert "train_256/" in data.summary()


def test_roboflows_tables_in_each_split(make_images):
    make_images("d/train/1.png", "d/train/2.png", "d/valid/1.png")
    tables = [table("d/train/_classes.csv", "filename, a, b\n1.png, 1, 0\n2.png, 0, 1\n")]
    tables += [table("d/valid/_classes.csv", "filename, a, b\n1.png, 0, 1\n")]
    for data in map(read_dataset, ("d", tables)):
        assert (data.split.tolist(), data.images.labels.tolist()) == (["train", "train", "val"], [0, 1, 1])


def test_a_list_with_spaces_may_have_a_header_quotes_and_more_columns(make_images, labels_of):
    make_images("a 1.png", "b.png", "c.png")
    data = read_dataset(table("list.txt", 'path label split\n"a 1.png" 0 train\nb.png   1 train\nc.png 1 test\n'))
    assert (labels_of(data), data.split[-1]) == ({"a 1.png": "0", "b.png": "1", "c.png": "1"}, "test")


def test_the_metadata_of_a_lone_split(make_images):
    make_images("d/train/1.png", "d/train/2.png")
    table("d/train/metadata.csv", "file_name,label,by\n1.png,a,ann\n2.png,b,ann\n")
    assert read_dataset("d", group="by").images.groups.tolist() == [0, 0]
