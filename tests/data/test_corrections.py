from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dubio._data.reading import read_dataset
from dubio._errors import DubioError


@pytest.fixture
def corrected(make_images):
    make_images("d/cat/1.png", "d/cat/2.png", "d/dog/1.png", "d/dgo/1.png")

    def read(text):
        Path("fixes.csv").write_text(text)
        return read_dataset("d", corrections="fixes.csv")

    return read


def test_corrections_change_confirm_and_drop_before_the_classes_are_fixed(corrected, labels_of):
    data = corrected("path,label\nd/dgo/1.png,Dog\nd/cat/1.png,cat\nd/cat/2.png,\n")
    assert labels_of(data) == {"d/cat/1.png": "cat", "d/dgo/1.png": "dog", "d/dog/1.png": "dog"}
    assert data.classes == ["cat", "dog"]
    assert data.images.checked.tolist() == [True, True, False]
    assert data.images.originals == ["cat", "dgo", "dog"]
    assert "1 label changed, 1 confirmed, 1 image dropped" in data.summary()


@pytest.mark.parametrize("path", ["./d/cat/2.png", "d\\cat\\2.png", "cat/2.png", "{cwd}/d/cat/2.png"])
def test_a_file_may_be_spelled_another_way(corrected, labels_of, path):
    data = corrected(f"path;label\n{path.format(cwd=Path.cwd())};fox\n")
    assert labels_of(data)["d/cat/2.png"] == "fox"
    assert "new classes: 'fox'" in data.summary()


def test_two_numbered_classes_beside_the_given_ones_are_not_one_hot(make_images, labels_of):
    make_images("d/0/a.png", "d/1/b.png")
    fixes = pd.DataFrame({"path": ["d/0/a.png", "d/1/b.png"], "given": [0, 1], "label": [1, 0]})
    assert labels_of(read_dataset("d", corrections=fixes)) == {"d/0/a.png": "1", "d/1/b.png": "0"}


def test_a_cell_may_be_a_list_and_a_class_may_be_called_y(corrected, labels_of):
    fixes = pd.DataFrame({"path": ["d/cat/1.png"], "label": [["dog"]]})
    assert labels_of(read_dataset("d", corrections=fixes))["d/cat/1.png"] == "dog"
    assert corrected("path,X,Y\nd/cat/1.png,0,1\nd/cat/2.png,1,0\n").classes == ["dgo", "dog", "X", "Y"]


def test_a_photo_that_the_data_does_not_list_is_labelled_with_its_folder_named(make_images, labels_of):
    make_images("d/cat/1.png", "d/dog/1.png", "new/1.png")
    fixes = pd.DataFrame({"path": ["new/1.png"], "label": ["dog"]})
    with pytest.raises(DubioError, match="--unlabelled"):
        read_dataset("d", corrections=fixes)
    assert labels_of(read_dataset("d", corrections=fixes, unlabelled_in=Path("new")))["new/1.png"] == "dog"


def test_a_header_alone_corrects_nothing(corrected):
    assert corrected("path,label\n").images.checked.tolist() == [False] * 4


def test_an_unlabelled_image_in_memory_can_be_given_a_label():
    fixes = pd.DataFrame({"path": [1], "label": ["b"]})
    assert read_dataset([np.zeros((2, 2)), np.ones((2, 2))], ["a", None], corrections=fixes).classes == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\nd/cat/9.png,dog\n", r"line 2: 'd/cat/9\.png' matches no image"),
        ("path,label\nd/cat/1.png,dog\ncat/1.png,cat\n", "line 3: .* corrected twice"),
        ("path,given,suggested,score,flagged\nd/cat/1.png,cat,dog,0.9,true\n", "rename 'suggested'"),
        ("path,label,original_label,label_source\nd/cat/1.png,cat,cat,given\n", "is from `dubio clean`"),
        ("path,label,confidence,status\nd/cat/1.png,cat,0.9,ok\n", "the model's own answers"),
        ("path,label,sample_position\nd/cat/1.png,,1\n", "is a sample"),
        ("path,given\nd/cat/1.png,cat\n", "column called 'label'"),
    ],
)
def test_faulty_corrections_say_what_to_do(corrected, text, message):
    with pytest.raises(DubioError, match=message):
        corrected(text)
