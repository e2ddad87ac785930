"""Label Studio's three exports, as data and as corrections."""

import json
from pathlib import Path

import pandas as pd
import pytest

from dubio._data.readers import list_images, read_manifest
from dubio._data.readers.options import ReadOptions
from dubio._data.reading import read_dataset
from dubio._errors import DubioError
from dubio._run.training_set import labels_of as votes_of

FORMATS = ["json", "json-min", "csv"]


def task(image, *answers, **data):
    """An answer is a choice, a branch of a taxonomy, or None where the annotator skipped the task."""
    return {"image": image, **data}, answers


def export(form, tasks, question="kind", truth=()):
    """Writes the tasks as Label Studio does. `truth` holds the numbers of the annotators who give ground truth."""
    full, flat = [], []
    for number, (data, answers) in enumerate(tasks, start=1):
        annotations = []
        for who, answer in enumerate(answers, start=1):
            value = {"choices": [answer]} if isinstance(answer, str) else {"taxonomy": [answer]}
            result = [{"from_name": question, "value": value}] if answer else []
            flags = {"was_cancelled": not answer, "ground_truth": who in truth}
            annotations.append({"id": 10 * number + who, "completed_by": who, "result": result, **flags})
            cell = answer if isinstance(answer, str) else [value] if form == "json-min" else json.dumps([value])
            end = {"annotator": who, "annotation_id": 10 * number + who}
            flat += [{**data, "id": number, question: cell, **end}] if answer else []
        flat += [] if answers else [{**data, "id": number, "annotator": None, "annotation_id": None}]
        full.append({"id": number, "data": data, "annotations": annotations})
    if form == "csv":
        pd.DataFrame(flat).sort_index(axis=1).to_csv("export.csv", index=False)
        return "export.csv"
    Path("export.json").write_text(json.dumps(full if form == "json" else flat))
    return "export.json"


def labels(source, **options):
    return [entry.label for entry in read_manifest(source, None, ReadOptions(**options)).entries]


def found(*names, root="photos"):
    paths = [f"/data/upload/3/8f3a21b{index}-{name}" for index, name in enumerate(names)]
    return [file.as_posix() for file in list_images(pd.DataFrame({"image": paths}), image_root=root)[1]]


def test_an_upload_is_found_by_what_django_leaves_of_its_name(make_images):
    files = ["photos/1-2.jpg", "photos/a/photo (1).jpg", "photos/20240131-ab.jpg", "photos/it's+é.jpg"]
    make_images(*files, "photos/2.jpg", "photos/ab.jpg")
    assert found("1-2.jpg", "photo_1.jpg", "20240131-ab.jpg", "its%C3%A9.jpg") == files


def test_an_upload_that_may_be_another_file_stops(make_images):
    make_images("photos/photo (1).jpg", "photos/photo_1.jpg", "photos/a.jpg")
    with pytest.raises(DubioError, match=r"could be .*media/upload as --image-root"):
        found("photo_1.jpg")
    with pytest.raises(DubioError, match=r"different paths, but both fit only photos/a\.jpg"):
        found("a.jpg", "a.jpg")
    make_images(*(uploads := ["media/upload/3/8f3a21b0-a.jpg", "media/upload/3/8f3a21b1-a.jpg"]))
    assert found("a.jpg", "a.jpg", root="media/upload") == uploads


@pytest.mark.parametrize("form", FORMATS)
def test_the_answers_beat_an_imported_label(form):
    tasks = [task("a.png", "cat", label="x"), task("b.png", ["Animal", "Cat"], label="x"), task("c.png", label="x")]
    assert labels(export(form, tasks)) == ["cat", "Animal > Cat", ""]
    assert labels(export(form, tasks[::2])) == ["cat", ""]
    assert labels(export(form, tasks), label_column="label") == ["x"] * 3


@pytest.mark.parametrize("form", FORMATS[:2])
def test_an_imported_label_does_not_answer_a_question_of_its_name(form):
    tasks = [task("a.png", "cat", label="x"), task("b.png", label="x"), task("c.png", None, label="x")]
    assert [label for label in labels(export(form, tasks, "label")) if label] == ["cat"]


def test_a_csv_that_cannot_tell_answers_from_imported_data_stops():
    tasks = [task("a.png", "cat", label="x"), task("b.png", "dog", label="y")]
    assert labels(export("json-min", tasks)) == ["cat", "dog"]
    with pytest.raises(DubioError, match=r"Cannot tell.*--label-column"):
        labels(export("csv", tasks))
    assert labels("export.csv", label_column="kind") == ["cat", "dog"]


def test_tasks_that_nobody_answered_have_no_labels():
    with pytest.raises(DubioError, match=r"No column .* answers.*--label-column"):
        labels(export("json", [task("a.png", None, label="x")]))
    assert labels("export.json", label_column="label") == ["x"]


def test_ground_truth_is_a_check_and_no_vote(make_images):
    make_images("a.png", "b.png")
    source = export("json", [task("a.png", "dog", "dog", "cat"), task("b.png", "dog")], truth=[3])
    for corrections in (None, pd.DataFrame({"path": ["a.png"], "label": ["cow"]})):
        data = read_dataset(source, corrections=corrections)
        votes, annotators = votes_of(data.images, data.classes, [])
        assert (votes.checked.tolist(), votes.label.tolist(), annotators) == ([0, -1], [1, 1, 1], ["1", "2"])
        assert data.images.labels[data.images.checked].tolist() == [0] * 3


@pytest.mark.parametrize("form", FORMATS)
def test_an_export_as_corrections_applies_its_answers(make_images, form):
    make_images("d/a/my photo.png", "d/a/2.png", "d/a/3.png", "d/a/4.png", "d/b/5.png")
    tasks = [
        task("/data/upload/1/0a1b2c3d-my_photo.png", "b"),
        task("/data/local-files/?d=old/a/2.png", "a", "b", "b"),
        task("/data/upload/1/1a1b2c3d-3.png"),
        task("/data/upload/1/2a1b2c3d-4.png", "b", "a"),
        task("/data/upload/1/3a1b2c3d-5.png", None),
        task("/data/upload/1/4a1b2c3d-elsewhere.png"),
    ]
    data = read_dataset("d", corrections=export(form, tasks))
    images = data.images
    assert (data.classes, len(images)) == (["a", "b"], 5)
    assert images.take(images.checked & (images.labels == 1)).names == ["d/a/2.png", "d/a/my photo.png"]
    assert images.checked.sum() == 2
    assert "1 image had tied answers" in data.summary()


def test_a_correction_for_an_upload_must_fit_one_image(make_images):
    make_images("d/a/1.png", "d/b/1.png", "d/b/2.png")
    with pytest.raises(DubioError, match=r"could be d/a/1\.png or d/b/1\.png"):
        read_dataset("d", corrections=export("json", [task("/data/upload/1/0a1b2c3d-1.png", "b")]))
    twice = [task(f"/data/upload/1/{digit}a1b2c3d-2.png", "a") for digit in "01"]
    with pytest.raises(DubioError, match="different paths"):
        read_dataset("d", corrections=export("json", twice))
