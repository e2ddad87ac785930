from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import dubio
from dubio._inference.features import FeatureExtractor
from dubio._noise.model import LabelNoise
from pictures import CLASSES, mislabel, pictures, write_folders
from simulated import f1

WAYS = {
    "frozen": {},
    "finetune": {"finetune": True, "epochs": 8, "learning_rate": 5e-3},
}


def flags(model):
    issues = model.label_issues()
    return issues.flagged.to_numpy()[np.argsort(issues.path.astype(int))]


def test_a_folder_with_wrong_labels_gives_honest_answers(shop):
    model = dubio.load(shop.run)
    scores, issues = model.evaluate(shop.test), model.label_issues()
    assert scores["accuracy"] > 0.95
    assert scores["ece"] < 0.05
    assert scores["answered"] > 0.7
    assert scores["error_when_answered"] <= 0.05
    assert scores["unfamiliar"] <= 0.03
    assert list(issues) == ["path", "given", "suggested", "score", "flagged", "predicted", "original", "checked"]
    assert set(issues.path) == set(shop.truth)
    assert issues.score.is_monotonic_decreasing
    assert f1(issues.flagged, issues.path.isin(shop.wrong)) > 0.9
    assert (issues.suggested == issues.path.map(shop.truth)).mean() > 0.96


def test_without_the_noise_model_confidence_is_that_of_the_wrong_labels(shop, backbone):
    scores = dubio.train(shop.photos, model=backbone, noise_model=False).evaluate(shop.test)
    assert scores["ece"] > 0.12
    assert scores["answered"] < 0.3


def test_clean_labels_are_left_alone(backbone):
    assert flags(dubio.train(*pictures(450, seed=0), model=backbone)).mean() <= 0.01


@pytest.mark.parametrize("way", ["frozen", "finetune"])
def test_a_seed_fixes_the_result_and_leaves_the_global_generator_alone(way, backbone):
    data, options = pictures(60, seed=0), {"model": backbone, **WAYS[way], "epochs": 2}
    before = torch.get_rng_state()
    first, again, other = (dubio.train(*data, seed=seed, **options).predict(data[0]) for seed in (1, 1, 2))
    assert torch.equal(torch.get_rng_state(), before)
    assert first.equals(again)
    assert not first.equals(other)


@pytest.mark.parametrize("way", ["frozen", "finetune"])
@pytest.mark.parametrize("labels", ["abab", "aaab", "abcd", "aaaaaaab"])
def test_a_handful_of_images_trains_and_promises_nothing(way, labels, backbone):
    images, _ = pictures(len(labels), seed=0)
    model = dubio.train(images, list(labels), out="run", **{"model": backbone, **WAYS[way], "epochs": 2})
    predictions = dubio.load("run").predict(images)
    assert set(predictions.status) == {"unsure"}
    assert predictions.confidence.between(0, 1).all()
    assert "None can be promised" in model.summary()


@pytest.mark.usefixtures("few_landmarks")
def test_balance_finds_more_of_a_rare_class(backbone):
    data = pictures(900, seed=0, blur=40, shares=[0.6, 0.37, 0.03])
    new, true = pictures(600, seed=1, blur=40)
    plain, balanced = (
        dubio.train(*data, model=backbone, balance=on).predict(new).label == true for on in (False, True)
    )
    assert balanced[true == "red"].mean() > plain[true == "red"].mean() + 0.15
    assert balanced.mean() > plain.mean()


def test_corrections_retrain_from_the_cache_and_change_no_file(shop, backbone, monkeypatch):
    before = {path: path.read_bytes() for path in shop.photos.rglob("*.png")}
    dropped, *fixed = sorted(shop.wrong)
    corrections = pd.DataFrame({"path": [dropped, *fixed], "label": ["", *map(shop.truth.get, fixed)]})
    monkeypatch.setattr(FeatureExtractor, "_forward", lambda *_: pytest.fail("The backbone ran again."))
    issues = dubio.train(shop.photos, model=backbone, corrections=corrections, tune=False).label_issues()

    assert set(issues.path) == set(shop.truth) - {dropped}
    assert (issues.given == issues.path.map(shop.truth)).all()
    assert not issues.flagged[issues.checked].any()
    assert issues.flagged.mean() < 0.02
    assert {path: path.read_bytes() for path in shop.photos.rglob("*.png")} == before


def test_an_image_that_changes_under_its_name_gets_new_features(backbone, shop):
    images, labels = pictures(30, seed=5, blur=5)
    model = dubio.load(shop.run)
    write_folders("data", images, labels)
    assert model.evaluate("data")["accuracy"] == 1
    write_folders("data", np.roll(images, 1, axis=0), labels)
    assert model.evaluate("data")["accuracy"] == 0


@pytest.mark.parametrize("way", ["frozen", "finetune"])
def test_val_is_not_learnt_and_test_is_not_touched(way, backbone, monkeypatch):
    if way == "finetune":  # It estimates the rates of mistakes from validation labels too, so those are held fixed.
        monkeypatch.setattr(LabelNoise, "transition", lambda *_: 0.7 * np.eye(3) + 0.1)

    def trained(folder, shuffle):
        write_folders(f"{folder}/train", *pictures(60, seed=0))
        images, labels = pictures(30, seed=1)
        write_folders(f"{folder}/val", images, np.roll(labels, shuffle))
        write_folders(f"{folder}/test", *pictures(9, seed=2 + shuffle))
        return dubio.train(folder, **{"model": backbone, **WAYS[way], "epochs": 1})

    one, other = trained("one", 0), trained("other", 1)
    assert np.array_equal(one._run.head.weight, other._run.head.weight)
    assert len(one.label_issues()) == 90
    assert one.evaluate("one")["images"] == 9


def test_a_dataframe_with_groups(backbone):
    images, labels = pictures(60, seed=0)
    table = pd.DataFrame({"path": write_folders("data", images, labels), "label": labels, "by": np.arange(60) // 6})
    model = dubio.train(table, model=backbone, group="by")
    assert model.classes == CLASSES
    assert (np.ptp(model._run.training_images.folds.reshape(10, 6), axis=1) == 0).all()
    with pytest.raises(dubio.DubioError, match="in one group"):
        dubio.train(table.assign(by="me"), model=backbone, group="by")


@pytest.mark.usefixtures("quick_probe")
def test_a_diverging_run_is_explained_and_not_saved(backbone, monkeypatch, tmp_path):
    monkeypatch.setattr("dubio._torch.training.methods.uanll.squared_error", lambda p, q: (p - q).sum(-1) * torch.nan)
    with pytest.raises(dubio.DubioError, match="diverged"):
        dubio.train(*pictures(30, seed=0), out="run", model=backbone, finetune=True)
    assert not (tmp_path / "run").exists()


def test_after_correcting_the_worst_half_the_rest_are_still_found(shop, backbone):
    worst = dubio.load(shop.run).label_issues().path[: len(shop.wrong) // 2]
    corrections = pd.DataFrame({"path": worst, "label": worst.map(shop.truth)})
    dubio.train(shop.photos, out="run", model=backbone, corrections=corrections, tune=False)
    issues, left = dubio.load("run").label_issues(), shop.wrong - set(worst)
    assert f1(issues.flagged, issues.path.isin(left)) > 0.85
    assert issues.score.sum() == pytest.approx(len(left), rel=0.2)
    assert set(issues.path[issues.checked]) == set(worst)
    assert issues.original.tolist() == [Path(path).parent.name for path in issues.path]
    assert (issues.predicted == issues.path.map(shop.truth)).mean() > 0.95


def test_annotators_votes_give_a_consensus_and_their_accuracies(cli, backbone):
    images, true = pictures(150, seed=0, blur=40)
    paths, rates = write_folders("photos", images, true), {"careful": 0.03, "=hasty": 0.45, "tired": 0.25}
    given = {name: mislabel(true, rate, seed) for seed, (name, rate) in enumerate(rates.items())}
    votes = pd.concat(pd.DataFrame({"path": paths, "label": labels, "by": name}) for name, labels in given.items())
    votes.to_csv("votes.csv", index=False)
    options = ["votes.csv", "--out", "run", "--model", backbone, "--no-tune", "--overwrite"]
    summary = cli("train", *options, "--annotator", "by").out
    assert "3 annotators" in summary
    assert "on 150 held-out images" in summary
    people, issues = pd.read_csv("run/annotators.csv"), pd.read_csv("run/label_issues.csv")
    assert people.annotator.tolist() == ["'=hasty", "tired", "careful"]
    assert people.accuracy.tolist() == pytest.approx(
        [(given[name.strip("'")] == true).mean() for name in people.annotator], abs=0.05
    )
    assert "<td>=hasty</td>" in Path("run/report.html").read_text("utf-8")
    assert (len(issues), issues.groupby("path").suggested.nunique().max()) == (450, 1)
    assert (issues.suggested == [Path(path).parent.name for path in issues.path]).mean() > 0.92

    assert "on 150 held-out images" in cli("train", *options).out
    assert pd.read_csv("run/annotators.csv").empty


@pytest.mark.parametrize("labelled", [0, 6])
def test_images_without_a_label_can_get_one_from_the_corrections(backbone, labelled):
    images, true = pictures(30, seed=0, blur=5)
    given, corrections = [*true[:labelled], *[None] * (30 - labelled)], pd.DataFrame({"path": range(30), "label": true})
    model = dubio.train(images, given, corrections=corrections[labelled:], model=backbone, tune=False)
    assert model.predict(images).label.tolist() == true.tolist()
    assert (model.label_issues().original == "").sum() == 30 - labelled
    assert "nan" not in model.summary()
