"""Folders of Parquet files are read as `datasets` and pyarrow read them."""

import io
import itertools
import sys
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from dubio._data.readers import read_manifest
from dubio._data.readers.options import ReadOptions
from dubio._data.reading import read_dataset
from dubio._errors import DubioError

SHADES = itertools.count()


def rows(labels, names=None):
    images = []
    for _ in labels:
        Image.new("L", (2, 2), next(SHADES) % 256).save(content := io.BytesIO(), "PNG")
        images.append({"bytes": content.getvalue(), "path": None})
    table = pa.table({"image": images, "label": list(labels)})
    if names:
        features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=list(names)))
        return table.cast(features.arrow_schema)
    return table


def shard(path, labels="ab", names=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(rows(labels, names), path)
    return path


def readme(text):
    Path("d/README.md").write_text(f"---\n{text}\n---\nA data set.\n")


def found(source="d", **options):
    data = read_dataset(source, **options)
    pairs = zip(data.split, data.images.labels, strict=True)
    return " ".join(f"{split}:{data.classes[label]}" for split, label in pairs).replace("train:", "")


def test_each_shard_goes_by_its_own_class_names():
    files = [shard("d/0.parquet", [0, 1], "bc"), shard("d/1.parquet", [0, 2], "abc"), shard("d/2.parquet", "ca")]
    sets = [datasets.Dataset(pq.read_table(file)) for file in files]
    assert found() == found(files) == found(sets) == "b c a c c a"


def test_numbers_without_names_take_those_that_all_other_shards_have():
    files = [shard("d/0.parquet", [1, 0]), shard("d/1.parquet", [0, 1], "ab")]
    assert found() == "b a a b"
    files.append(shard("d/2.parquet", [0], "ba"))
    with pytest.raises(DubioError, match=r"0\.parquet has numbers.*--label-map"):
        found()
    assert found(files, label_map={0: "a", 1: "b"}) == "b a a b b"


def test_class_names_that_differ_only_in_case_are_asked_about():
    with pytest.raises(DubioError, match="--label-map cat=Cat"):
        found(shard("t.parquet", [0, 1, 2], ["Cat", "cat", "dog"]))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("default/partial-train/0000", "default/partial-test/0000"),
        ("data/train-00000-of-00002", "data/test-00000-of-00001"),
        ("Train", "Test"),
    ],
)
def test_splits_go_by_the_names_of_files_and_folders(train, test):
    files = [shard(f"d [1]/{train}.parquet"), shard(f"d [1]/{test}.parquet", "b")]
    Path("d [1]/test").mkdir()
    Path("d [1]/test/notes.txt").touch()
    assert found("d [1]") == "a b test:b"
    assert found(files) == "a b test:b"


@pytest.mark.parametrize("other", ["ood-00000-of-00001", "train_extra-00000-of-00001", "spare"])
def test_another_split_is_recorded_and_never_learnt(other):
    shard("d/data/train-00000-of-00001.parquet")
    shard(f"d/data/{other}.parquet", "z")
    assert found() == "a b"
    manifest = read_manifest("d", None, ReadOptions())
    [entry], [(name, reason)] = manifest.unread, manifest.skipped
    assert (entry.label, entry.name, reason.endswith("is not train, val or test")) == ("z", name, True)


def test_a_split_without_labels_is_recorded():
    shard("d/train.parquet")
    pq.write_table(rows("ab").drop_columns("label"), "d/test.parquet")
    assert [(entry.name, entry.label) for entry in read_manifest("d", None, ReadOptions()).unread] == [
        ("test/0", ""),
        ("test/1", ""),
    ]


def test_partitions_are_columns():
    table = rows(["007", "a/b", "blood_test", None, "007", "z"])
    table = table.append_column("split", [["train"] * 4 + ["test", "ood"]])
    pq.write_to_dataset(table, "d", partition_cols=["split", "label"])
    assert found() == "007 a/b blood_test test:007"
    pq.write_to_dataset(rows([1, 0], "xy"), "numbered", partition_cols=["label"])
    assert found("numbered") == "x y"


def test_a_partitioned_table_of_paths(make_images):
    make_images("d/1.png", "d/2.png")
    pq.write_to_dataset(pa.table({"path": ["1.png", "2.png"], "label": ["a", "b"]}), "d/t.parquet", ["label"])
    assert found("d/t.parquet") == "a b"


def test_the_readme_chooses_the_files_and_may_name_the_classes():
    for name, labels in {"x/one": [0, 1], "x/two": [1], "y/train": [0, 0]}.items():
        shard(f"d/{name}.parquet", labels)
    text = """
dataset_info:
- config_name: x
  features: [{name: image, dtype: image}, {name: label, dtype: {class_label: {names: {'0': cat, '1': dog}}}}]
configs:
- {config_name: y, data_dir: y}
- config_name: x
  data_files: [{split: train, path: x/one*}, {split: validation, path: ./x/two.parquet}]"""
    readme(text)
    with pytest.raises(DubioError, match=r"'y', 'x'.*default: true"):
        found()
    readme(text + "\n  default: true")
    assert found() == "cat dog val:dog"


@pytest.mark.parametrize(
    ("files", "message"),
    [("../*.parquet", "outside the folder"), ("memory://a.parquet", "outside"), ("3", "Mend"), ("x*", "names none")],
)
def test_a_readme_that_cannot_be_followed_says_why(files, message):
    shard("d/0.parquet"), shard("d/1.parquet")
    readme(f"configs:\n- config_name: default\n  data_files: {files}")
    with pytest.raises(DubioError, match=message):
        found()


def test_one_file_needs_only_pyarrow(monkeypatch):
    shard("d/data/0.parquet", [0, 1], "ab")
    readme("license: mit")
    monkeypatch.setitem(sys.modules, "datasets", None)
    assert found("d/data/0.parquet") == found() == "a b"
    shard("d/1.parquet")
    with pytest.raises(DubioError, match=r"`parquet` extra.*pip install datasets"):
        found()
