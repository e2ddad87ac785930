import shutil
from pathlib import Path

import pytest

from dubio._data.readers import read_manifest
from dubio._data.readers.options import ReadOptions
from dubio._data.reading import read_dataset
from dubio._data.text import folder_for_class
from dubio._errors import DubioError


def test_class_folders_with_subfolders_litter_and_faulty_files(make_images, labels_of):
    wanted = {"d/2/a.JPG": "2", "d/2/more/b.Jpeg": "2", "d/007/download": "007", "d/10/a.png": "10"}
    make_images(*wanted, "d/loose.png", "d/2/._a.jpg", "d/__MACOSX/2/a.png", "d/.ipynb_checkpoints/a.png")
    for name in ("d/2/Thumbs.db", "d/.DS_Store", "d/2/empty.jpg", "d/2/notes.txt"):
        Path(name).touch()
    before = sorted(Path("d").rglob("*"))
    data = read_dataset("d/")
    assert labels_of(data) == wanted
    assert data.classes == ["2", "007", "10"]
    assert set(data.split) == {"train"}
    assert dict(data.skipped) == {
        "d/2/notes.txt": "not an image",
        "d/2/empty.jpg": "empty file",
    }
    assert data.unlabelled.names == ["d/loose.png"]
    assert "Skipped 1 (empty file): d/2/empty.jpg" in data.summary()
    assert sorted(Path("d").rglob("*")) == before


@pytest.mark.parametrize("val", ["val", "Valid", "validation", "val_set"])
def test_splits_are_matched_by_class_name(make_images, val):
    make_images("d/Train/ant/1.png", "d/Train/bee/1.png", f"d/{val}/Bee/1.png", f"d/{val}/cow/1.png")
    make_images("d/test/ant/1.png", "d/extra/1.png")
    data = read_dataset("d")
    assert data.classes == ["ant", "bee"]
    assert data.images.labels.tolist() == [0, 1, 1, 0]
    assert data.split.tolist() == ["train", "train", "val", "test"]
    assert data.skipped == [(f"d/{val}/cow/1.png", "class not in train")]
    for part in (f"Train/, {val}/, test/", "left out: 'cow'", "No val images of 1 class: 'ant'", "extra/"):
        assert part in data.summary()


@pytest.mark.parametrize("names", [("bus", "train"), ("invalid", "valid"), ("control", "test")])
@pytest.mark.parametrize("inside", ["1.png", "may/1.png"])
def test_a_class_may_be_named_like_a_split(make_images, names, inside):
    make_images(*(f"d/{name}/{inside}" for name in names))
    assert read_dataset("d").classes == list(names)


def test_links_are_followed_but_not_in_circles(make_images, labels_of):
    make_images("d/cat/1.png", "elsewhere/dog/1.png")
    for link, target in {"d/dog": "elsewhere/dog", "d/cat/up": "d", "d/cat/self": "d/cat", "d/dog/up": "d"}.items():
        Path(link).symlink_to(Path(target).absolute())
    Path("d/cat/knot.png").symlink_to("knot.png")
    data = read_dataset("d")
    assert labels_of(data) == {"d/cat/1.png": "cat", "d/dog/1.png": "dog"}
    assert data.skipped == [("d/cat/knot.png", "file not found")]


def test_copies_stay_together_and_conflicts_are_listed(make_images):
    make_images("d/train/a/1.png", "d/train/b/1.png", "d/val/a/1.png", "d/test/b/1.png")
    shutil.copy("d/train/a/1.png", "d/val/a/2.png")
    shutil.copy("d/train/b/1.png", "d/train/a/2.png")
    shutil.copy("d/train/a/1.png", "d/test/b/2.png")
    data = read_dataset("d")
    assert data.split.tolist() == ["train", "train", "train", "val", "train", "test", "test"]
    assert data.images.groups.tolist() == [0, 1, 1, 2, 0, 3, 0]
    assert data.conflicts == [[0, 4, 6], [1, 2]]
    for part in ("Moved 1 image from val", "copies of 1 test image", "(d/train/a/2.png, d/train/b/1.png)"):
        assert part in data.summary()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "no file or folder 'd'"),
        (["d/cat/1.png"], "only one class"),
        (["d/1.png"], "folder of its own"),
        (["d/photos/cat/1.png", "d/photos/dog/1.png"], "inside d/photos"),
        (["d/train/1.png", "d/test/1.png", "d/labels.csv"], "pass that instead: d/labels.csv"),
        (["d/val/cat/1.png", "d/val/dog/1.png"], "no training images"),
    ],
)
def test_a_folder_that_cannot_be_trained_on_says_why(make_images, files, message):
    make_images(*files)
    with pytest.raises(DubioError, match=message):
        read_dataset("d")


def test_a_class_lost_to_unreadable_files_is_explained(make_images):
    make_images("d/cat/1.png", "d/dog/1.png")
    Path("d/dog/1.png").write_bytes(b"")
    with pytest.raises(DubioError, match=r"(?s)only one class.*empty file.*d/dog/1\.png"):
        read_dataset("d")


def test_a_column_option_needs_a_table(make_images):
    make_images("d/cat/1.png", "d/dog/1.png")
    with pytest.raises(DubioError, match="--group names a column"):
        read_dataset("d", group="sender")


def test_every_image_that_is_not_read_is_recorded(make_images):
    left = ["d/loose.png", "d/extra/x/1.png", "d/train/1.png", "d/train/train/1.png", "m/2.png", "m/more/3.png"]
    make_images(*left, "d/train/train/a/1.png", "d/train/train/b/1.png", "d/test/a/1.png", "m/1.png")
    Path("d/latest").symlink_to("test")
    Path("m/metadata.csv").write_text("file_name,label\n1.png,a\n")
    unread = read_manifest(["d", "m"], None, ReadOptions()).unread
    assert sorted((entry.name, entry.label) for entry in unread) == [(name, "") for name in sorted(left)]


def test_a_folder_for_a_name_that_windows_reserves_is_that_class(make_images):
    make_images(f"d/{folder_for_class('aux')}/1.png", "d/cat/1.png")
    assert read_dataset("d").classes == ["aux", "cat"]
