"""Reading several tags for an image."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dubio._data.reading import read_dataset
from dubio._errors import DubioError
from dubio._tag_sets import label_of, marks_of, rarest_tags, tags_in

PATHS = [f"{number}.png" for number in range(5)]
LISTS = [["rose", "red"], ["tulip"], ["red", "tulip"], [], None]
EXPECTED = {"0.png": "red|rose", "1.png": "tulip", "2.png": "red|tulip", "3.png": "none"}


@pytest.fixture(autouse=True)
def _images(_in_scratch_folder):
    for number, path in enumerate(PATHS):
        Image.new("RGB", (8, 8), (50 * number, 0, 0)).save(path)


def read(data, labels=None, **options):
    dataset = read_dataset(data, labels, multi_label=True, **options)
    names = [Path(name).name for name in dataset.images.names]
    return dict(zip(names, (dataset.classes[label] for label in dataset.images.labels), strict=True)), dataset


def table(**columns):
    return pd.DataFrame({"path": PATHS[: len(next(iter(columns.values())))], **columns})


def as_csv(frame):
    frame.to_csv("table.csv", index=False)
    return "table.csv"


def marks():
    return {tag: [None if own is None else int(tag in own) for own in LISTS] for tag in ("rose", "red", "tulip")}


def as_json():
    Path("tags.json").write_text(table(tags=LISTS).to_json(orient="records"))
    return "tags.json"


def as_parquet():
    pytest.importorskip("pyarrow")
    table(tags=LISTS).to_parquet("tags.parquet")
    return "tags.parquet"


def as_hugging_face():
    datasets, names = pytest.importorskip("datasets"), ["rose", "red", "tulip"]
    features = {"path": datasets.Value("string"), "labels": datasets.Sequence(datasets.ClassLabel(names=names))}
    numbers = [own and list(map(names.index, own)) for own in LISTS]
    return datasets.Dataset.from_dict({"path": PATHS, "labels": numbers}, datasets.Features(features))


def as_label_studio():
    def annotations(number, own):
        result = [{"from_name": "choice", "value": {"choices": own}}] if own else []
        return [] if own is None else [{"id": number + 1, "completed_by": 1, "result": result}]

    tasks = [{"data": {"image": PATHS[n]}, "annotations": annotations(n, own)} for n, own in enumerate(LISTS)]
    Path("export.json").write_text(json.dumps(tasks))
    return "export.json"


def as_label_studio_csv():
    cells = [json.dumps({"choices": own}) if own and len(own) > 1 else "".join(own or ()) for own in LISTS]
    ids = {"annotation_id": ["1", "2", "3", "4", ""], "annotator": ["1"] * 4 + [""]}
    return as_csv(pd.DataFrame({**ids, "choice": cells, "id": range(5), "image": PATHS}))


def joined_by(mark):
    return lambda: as_csv(table(tags=["" if own is None else mark.join(own) or "None" for own in LISTS]))


SOURCES = {
    "semicolons": joined_by(";"),
    "bars": joined_by(" | "),
    "commas": joined_by(", "),
    "lists": lambda: table(label=LISTS),
    "lists as text": lambda: as_csv(table(labels=LISTS)),
    "marks": lambda: as_csv(table(**marks())),
    "beside a class": lambda: table(label=list("abcde"), tags=LISTS),
    "a row a tag": lambda: pd.DataFrame(
        [
            (path, tag)
            for path, own in zip(PATHS, LISTS, strict=True)
            for tag in ([""] if own is None else own or ["none"])
        ],
        columns=["path", "tag"],
    ),
    "json": as_json,
    "parquet": as_parquet,
    "hugging face": as_hugging_face,
    "label studio": as_label_studio,
    "label studio csv": as_label_studio_csv,
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_tells_no_tag_from_no_label(source):
    found, dataset = read(SOURCES[source]())
    assert found == EXPECTED
    assert dataset.unlabelled.names == ["4.png"]


@pytest.mark.parametrize("labels", [LISTS, pd.DataFrame(marks()), ["rose;red", {"tulip"}, "red;tulip", (), None]])
def test_tags_beside_a_sequence(labels):
    found, dataset = read(PATHS, labels)
    assert found == EXPECTED
    assert dataset.unlabelled.names == ["4.png"]


def test_an_array_of_marks_numbers_its_tags():
    assert list(read(PATHS[:3], np.array([[1, 1, 0], [0, 0, 1], [0, 0, 0]]))[0].values()) == ["0|1", "2", "none"]
    assert list(read(PATHS[:3], [[0, 1], [2], []])[0].values()) == ["0|1", "2", "none"]


@pytest.mark.parametrize("source", ["semicolons", "bars", "commas", "lists", "lists as text", "marks", "json"])
def test_tags_stop_a_training_without_the_flag(source):
    with pytest.raises(DubioError, match="--multi-label"):
        read_dataset(SOURCES[source]())


def test_tags_that_never_come_alone_stop_it_too():
    with pytest.raises(DubioError, match="--multi-label"):
        read_dataset(table(label=["rose,red", "rose,white", "tulip,red", "tulip,white"]))


def test_a_comma_in_a_name_parts_nothing():
    names = ["tench, Tinca tinca", "goldfish, Carassius auratus", "crane", "Paris, France", "Lyon, France"]
    assert read_dataset(table(label=names)).classes == sorted(names, key=str.casefold)
    assert read(table(tags=[f"{names[0]};crane", names[1]]))[0] == {"0.png": f"crane|{names[0]}", "1.png": names[1]}
    assert read(table(tags=[[names[0]], ["a;b", "c|d"]]))[0] == {"0.png": names[0], "1.png": r"a;b|c\|d"}


def test_each_annotator_has_a_vote():
    dataset = read(table(rater_1=["a;b", "a", "b"], rater_2=["a", "none", ""]), label_column="raters:rater_1,rater_2")[
        1
    ]
    votes = [*zip(dataset.images.names, dataset.images.annotators, dataset.images.originals, strict=True)]
    assert votes[:4] == [
        ("0.png", "rater_1", "a|b"),
        ("0.png", "rater_2", "a"),
        ("1.png", "rater_1", "a"),
        ("1.png", "rater_2", "none"),
    ]
    assert len(votes) == 5


def test_tags_are_renamed_and_respelt_one_by_one():
    tags = ["Rose;red", "rose;crimson", "rose;No Finding", "No Finding", "skip"]
    found, dataset = read(table(tags=tags), label_map={"crimson": "red", "No Finding": "none", "skip": None})
    assert list(found.values()) == ["red|rose", "red|rose", "rose", "none"]
    assert not len(dataset.unlabelled)
    with pytest.raises(DubioError, match=r"may mean that there is no answer: 'skip'"):
        read(table(tags=tags))


def test_empty_cells_can_mean_no_tag():
    assert "--label-map =none" in read(table(tags=["a;b", ""]))[1].summary()
    assert read(table(tags=["a;b", ""]), label_map={"": "none"})[0] == {"0.png": "a|b", "1.png": "none"}


def test_an_image_in_several_folders_has_their_tags():
    for tag, paths in {"rose": PATHS[:2], "red": PATHS[1:3]}.items():
        Path("photos", tag).mkdir(parents=True)
        for path in paths:
            Path("photos", tag, path).write_bytes(Path(path).read_bytes())
    assert read("photos")[0] == {"0.png": "rose", "1.png": "red|rose", "2.png": "red"}


def test_counts_are_refused():
    with pytest.raises(DubioError, match="counts votes"):
        read(table(a=[3, 0], b=[1, 4]), label_column="counts:a,b")


@given(st.sets(st.text("ab|\\;, ", min_size=1)))
def test_a_label_gives_its_tags_back(tags):
    assert tags_in(label_of(tags)) == sorted(tags)


def test_an_image_stands_for_its_rarest_tag():
    assert rarest_tags(marks_of(["a|b", "a", "none", "a|c", "c"], ["a", "b", "c"])).tolist() == [1, 0, 3, 2, 2]
