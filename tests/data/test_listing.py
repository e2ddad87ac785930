from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from dubio._data.readers import list_images
from dubio._errors import DubioError


def test_files_folders_and_tables_are_listed_in_order(make_images):
    make_images("one.png", "d/10.png", "d/2.png", "d/sub/1.png", "d/._2.png")
    Path("d/empty.jpg").touch()
    Path("d/t.csv").write_text("Filename\nsub\\1.png\n\ngone.png\n")
    names, sources = list_images(["one.png", Path("d"), "d/t.csv"])
    assert names == ["one.png", "d/2.png", "d/10.png", "d/empty.jpg", "d/sub/1.png", "sub\\1.png", "gone.png"]
    assert sources[-2:] == [Path("d/sub/1.png"), Path("d/gone.png")]


def test_a_bare_list_of_paths_keeps_its_first_line():
    Path("list.txt").write_text("a.png\nb.png\n")
    assert list_images("list.txt")[0] == ["a.png", "b.png"]


def test_a_dataframe_with_a_named_column():
    frame = pd.DataFrame({"front": ["a.png"], "back": ["b.png"]})
    assert list_images(frame, path_column="back") == (["b.png"], [Path("b.png")])


@pytest.mark.parametrize(
    ("inputs", "count"),
    [
        (np.zeros((8, 8)), 1),
        (np.zeros((8, 8, 3)), 1),
        (np.zeros((5, 8, 8)), 5),
        (np.zeros((2, 8, 8, 3)), 2),
        (Image.new("L", (8, 8)), 1),
        ([Image.new("L", (8, 8)), np.zeros((4, 4))], 2),
    ],
)
def test_one_image_or_a_batch_in_memory(inputs, count):
    assert list_images(inputs)[0] == [str(position) for position in range(count)]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("gone.png", "no file or folder 'gone.png'"),
        ("", "no file or folder"),
        ("https://example.com/a.png", "Download it"),
        (".", "no images in"),
        ([], "No images"),
        ([None], "NoneType"),
        ([["a.png", "b.png"]], "type list"),
        (np.zeros((2, 5, 8, 8)), "Reshape it"),
    ],
)
def test_nothing_to_predict_is_explained(inputs, message):
    with pytest.raises(DubioError, match=message):
        list_images(inputs)
