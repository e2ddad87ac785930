import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import dubio
from dubio._data.classes import named_classes
from dubio._data.reading import read_dataset
from dubio._torch.models.pretrained import fetch_backbone, fetch_names
from pictures import CLASSES, mislabel, pictures, write_captioned, write_folders

pytestmark = pytest.mark.usefixtures("quick_probe")
NEW, NEW_TRUE = pictures(150, seed=1)
QUICK = {"tune": False, "flip": False}


@pytest.mark.parametrize("kind", ["Siglip", "CLIP", "MetaClip2"])
def test_the_vectors_give_the_models_own_logits(kind, captioned, tmp_path):
    folder = captioned if kind == "Siglip" else write_captioned(tmp_path, kind)
    images, texts = (
        torch.from_numpy(NEW[:1]).permute(0, 3, 1, 2).repeat(1, 1, 2, 2) / 255,
        ["a photo of a red.", "green"],
    )
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        texts, padding="max_length", max_length=8, return_tensors="pt"
    )
    expected = transformers.AutoModel.from_pretrained(folder)(**tokens, pixel_values=2 * images - 1).logits_per_image
    features = fetch_backbone(folder, None).eval()(images).detach().numpy()
    found = (
        features
        / np.linalg.norm(features)
        @ fetch_names(folder, ["Red", "B7"], {"B7": "Green"}).directions(features)[0]
    )
    assert np.diff(found) == pytest.approx(np.diff(expected.detach()), abs=1e-3)


def test_names_make_up_for_few_and_wrong_labels_and_need_no_text_tower_later(captioned):
    images, true = pictures(18, seed=0)
    given = mislabel(true, 0.3)
    named = dubio.train(images, given, out="run", model=captioned, **QUICK)
    coded = dubio.train(images, np.searchsorted(CLASSES, given), model=captioned, **QUICK)
    predictions = dubio.load("run").predict(NEW, probabilities=True)
    assert (predictions.label == NEW_TRUE).mean() > 0.95
    assert named.evaluate(NEW, NEW_TRUE)["nll"] < coded.evaluate(NEW, np.searchsorted(CLASSES, NEW_TRUE))["nll"] - 0.05
    pd.testing.assert_frame_equal(predictions, named.predict(NEW, probabilities=True))
    assert b"text_model" not in Path("run/model.safetensors").read_bytes()


def test_swapped_names_do_no_harm_and_are_pointed_out_until_they_are_described(captioned):
    images, true = pictures(90, seed=0)
    swap = np.vectorize({"blue": "red", "red": "blue", "green": "green"}.get)
    model = dubio.train(images, swap(true), model=captioned, **QUICK)
    assert model.evaluate(NEW, swap(NEW_TRUE))["accuracy"] > 0.95
    assert model.label_issues().flagged.mean() < 0.03
    assert "labelled 'red' look more like what 'blue' means" in model.summary()
    descriptions = {"RED": "a photo of a blue.", "blue": "a photo of a red."}
    summary = dubio.train(images, swap(true), model=captioned, classes=descriptions, **QUICK).summary()
    assert "count as evidence" in summary
    assert "look more like" not in summary


def test_from_no_labels_to_a_certificate_and_clean_data(cli, captioned):
    images, true = pictures(90, seed=0)
    paths = write_folders("photos", images, np.tile(["2023", "2024"], 45))
    command = [
        "train",
        "photos",
        "--out",
        "run",
        "--model",
        captioned,
        "--no-tune",
        "--overwrite",
        "--classes",
        *CLASSES,
    ]
    assert "Not known" in cli(*command).out
    assert len(json.loads(Path("run/gallery.json").read_text())["unlabelled"]) == 90
    predictions = dubio.load("run").predict(NEW)
    assert (predictions.label == NEW_TRUE).mean() > 0.95
    assert "ok" not in set(predictions.status)

    write_folders("checked", *pictures(300, seed=2, blur=10))
    cli("review", "run", "checked", "--out", "sample.html", "--count", 5)
    write_folders("checked", images[:3], true[:3])
    assert "Left out 3 images that took part in" in cli("calibrate", "run", "checked", "--max-error", 0.1).err
    assert (dubio.load("run").predict(NEW).status == "ok").mean() > 0.5

    for rows in ([0], np.flatnonzero(true != "red")[:12]):
        pd.DataFrame({"path": np.array(paths)[rows], "label": true[rows]}).to_csv("corrections.csv", index=False)
        assert "new classes" not in cli(*command, "--corrections", "corrections.csv").err
        model = dubio.load("run")
        assert (model.classes, len(model.label_issues())) == (CLASSES, len(rows))
        assert (model.predict(NEW).label == NEW_TRUE).mean() > 0.9
    cli("clean", "run", "photos", "--out", "clean.csv")
    assert sorted(pd.read_csv("clean.csv").label.dropna()) == sorted(true[rows])


def test_unlabelled_images_may_come_in_any_form(captioned):
    paths = write_folders(".", NEW[:6], ["flat"] * 6)
    pd.DataFrame({"path": paths}).to_csv("list.csv", index=False)
    for data in ("flat", paths, NEW[:6], "list.csv"):
        dataset = read_dataset(data, names=CLASSES)
        assert (dataset.classes, len(dataset.images), len(dataset.unlabelled)) == (CLASSES, 0, 6)
    dubio.train("list.csv", classes=CLASSES, model=captioned).clean("list.csv", out="clean.csv")
    assert list(pd.read_csv("clean.csv"))[:2] == ["path", "label"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
def test_a_file_of_classes_as_people_save_it(encoding):
    Path("classes.txt").write_bytes(" café \r\n\r\nB7 = a tile, cracked = broken\r\ncafé\r\n".encode(encoding))
    assert named_classes("classes.txt") == {"café": "", "B7": "a tile, cracked = broken"}


@pytest.mark.parametrize(
    ("labels", "classes", "reason"),
    [
        (None, ["blue,green,red"], "no commas"),
        (None, "blue", "Cannot read blue"),
        (None, ["blue", ""], "no name may be empty"),
        (None, ["blue=one", "Blue=other"], "in two ways"),
        ([0, 1, 2] * 2, CLASSES, "names none of them"),
        (None, CLASSES, "needs a model with a text tower"),
        (NEW_TRUE[:6], CLASSES, "needs a model with a text tower"),
    ],
)
def test_classes_that_cannot_be_used_are_refused(backbone, labels, classes, reason):
    with pytest.raises(dubio.DubioError, match=reason):
        dubio.train(NEW[:6], labels, classes=classes, model=backbone)


def test_a_folder_without_its_tokenizer_still_trains(captioned, tmp_path, capsys):
    for file in Path(captioned).iterdir():
        if "token" not in file.name:
            (tmp_path / file.name).write_bytes(file.read_bytes())
    assert "Names" not in dubio.train(NEW[:12], NEW_TRUE[:12], model=tmp_path, **QUICK).summary()
    assert "The class names are not used" in capsys.readouterr().err
