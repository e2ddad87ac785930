"""Folders beside a file that gives their images labels."""

import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from dubio._data.readers import listings
from dubio._data.reading import read_dataset
from dubio._errors import DubioError

FOLDERS, LABELS = ["june"] * 6 + ["may"] * 6, ["cat", "dog"] * 6
NAMES = [f"img{number}.png" for number in range(12)]
PATHS = [f"{folder}/{name}" for folder, name in zip(FOLDERS, NAMES, strict=True)]


@pytest.fixture(autouse=True)
def photos(make_images):
    make_images(*(f"d/{path}" for path in PATHS))


def written(name, content):
    Path("d", name).parent.mkdir(exist_ok=True)
    Path("d", name).write_text(content if isinstance(content, str) else json.dumps(content))


def frame(labels, column="label"):
    return pd.DataFrame({"file_name": NAMES, column: labels})


def csv(name, **columns):
    written(name, pd.DataFrame(columns).to_csv(index=False))


def label_studio(labels):
    def task(name, label):
        result = {"from_name": "kind", "to_name": "image", "type": "choices", "value": {"choices": [label]}}
        return {"data": {"image": f"/data/upload/1/0a1b2c3d-{name}"}, "annotations": [{"id": 1, "result": [result]}]}

    written("export.json", list(map(task, NAMES, labels)))


def coco(labels):
    classes = sorted(set(labels))
    content = {
        "images": [{"id": number, "file_name": name} for number, name in enumerate(NAMES)],
        "annotations": [{"image_id": n, "category_id": classes.index(label)} for n, label in enumerate(labels)],
        "categories": [{"id": number, "name": name} for number, name in enumerate(classes)],
    }
    written("annotations/instances.json", content)


def in_each_folder(labels):
    frame(labels)[:6].to_csv("d/june/metadata.csv", index=False)
    frame(labels)[6:].to_csv("d/may/metadata.csv", index=False)


def lines(pattern, labels):
    return "".join(pattern.format(*pair) for pair in zip(PATHS, labels, strict=True))


TABLES = {
    "metadata.csv": lambda labels: frame(labels).to_csv("d/metadata.csv"),
    "t.tsv": lambda labels: frame(labels, "finding").assign(width=[4, 5] * 6).to_csv("d/t.tsv", sep="\t", index=False),
    "ids.csv": lambda labels: csv("meta/ids.csv", uid=[name[:-4] for name in NAMES], dx=labels, site=FOLDERS),
    "list.txt": lambda labels: written("list.txt", lines("{} {}\n", labels)),
    "t.xlsx": lambda labels: frame(labels).to_excel("d/t.xlsx", index=False),
    "t.jsonl": lambda labels: frame(labels).to_json("d/t.jsonl", orient="records", lines=True),
    "t.json": lambda labels: written("t.json", dict(zip(PATHS, labels, strict=True))),
    "t.parquet": lambda labels: frame(labels).to_parquet("d/t.parquet"),
    "parts": lambda labels: frame(labels).to_parquet("d/parts", partition_cols=["label"]),
    "hot.csv": lambda labels: csv("hot.csv", image=NAMES, **pd.get_dummies(labels, dtype=int)),
    "export.json": label_studio,
    "june/metadata.csv": in_each_folder,
}
OTHERS = {
    "instances.json": coco,
    "wrapped.json": lambda labels: written("wrapped.json", {"data": frame(labels, "kind").to_dict("records")}),
    "pairs.json": lambda labels: written("pairs.json", {"labels": list(zip(PATHS, labels, strict=True))}),
    "lists.json": lambda labels: written("lists.json", frame(labels).groupby("label").file_name.agg(list).to_dict()),
    "t.xml": lambda labels: written("t.xml", lines('<image name="{}"><tag label="{}"/></image>', labels)),
}


@pytest.mark.parametrize("name", TABLES | OTHERS)
def test_a_file_with_other_labels_is_named_and_both_cures_work(name):
    (TABLES | OTHERS)[name](LABELS)
    with pytest.raises(DubioError, match=rf"{name}.* lists the images") as caught:
        read_dataset("d")
    assert "--label-map june=june" in str(caught.value)
    assert read_dataset("d", label_map={"june": "june"}).classes == ["june", "may"]
    if name in TABLES:
        sources, *options = re.search("in place of the folder: (.*)", str(caught.value))[1].split(" --")
        options = {flag.replace("-", "_"): value for flag, value in map(shlex.split, options)}
        data = read_dataset(shlex.split(sources), **options)
        assert (data.classes, len(data.images)) == (["cat", "dog"], 12)


@pytest.mark.parametrize("name", TABLES | OTHERS)
def test_a_file_that_mostly_has_the_folders_names_does_not_stop(name):
    (TABLES | OTHERS)[name](["may", *FOLDERS[1:]])
    data = read_dataset("d")
    assert data.classes == ["june", "may"]
    assert name == "t.xml" or "has other labels for some images" in data.summary()


def test_numbered_shards_are_not_the_numbered_classes():
    Path("d/june").rename("d/0"), Path("d/may").rename("d/1")
    frame([0, 1] * 6).to_csv("d/t.csv")
    with pytest.raises(DubioError, match=r"t\.csv lists the images"):
        read_dataset("d")


def test_a_large_table_is_judged_by_some_of_its_rows(monkeypatch):
    monkeypatch.setattr(listings, "_HEAD_BYTES", 50)
    monkeypatch.setattr(listings, "_MOST_ROWS", 8)
    frame(LABELS).to_csv("d/t.csv")
    with pytest.raises(DubioError, match=r"t\.csv lists the images"):
        read_dataset("d")


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("answers.csv", {"label": LABELS, "confidence": 0.9, "status": "ok"}),
        ("label_issues.csv", {"given": LABELS, "suggested": LABELS, "score": 0.5, "flagged": False}),
        ("image_issues.csv", {"issue": ["dark", "blurry"] * 6, "score": 0.5, "related": ""}),
        ("clean.csv", {"label": LABELS, "original_label": LABELS, "label_source": "given"}),
        ("sample.csv", {"label": LABELS, "sample_position": range(1, 13)}),
        ("corrections (1).csv", {"label": LABELS}),
        ("credits.csv", {"photographer": ["ann", "bo"] * 6, "use": ["train", "test"] * 6, "blur": [0.1, 0.2] * 6}),
        ("attributes.csv", {"month": FOLDERS, "kind": FOLDERS, "weather": ["sun", "rain"] * 6}),
        ("captions.csv", {"text": [f"photo {number}" for number in range(12)]}),
        ("list.txt", {}),
    ],
)
def test_dubios_own_files_and_tables_without_labels_do_not_stop(name, columns):
    csv(name, path=PATHS, **columns)
    assert read_dataset("d").classes == ["june", "may"]
