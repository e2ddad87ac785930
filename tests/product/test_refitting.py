import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dubio
from dubio._commands import tune
from pictures import mislabel, pictures, write_folders


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_calibrate_certifies_and_tune_withdraws_the_certificate(shop, run):
    (run / "label_issues.csv").write_text("being edited")
    dubio.load(run).calibrate(*pictures(500, seed=7), max_error=0.08)
    model = dubio.load(run)
    scores = model.evaluate(shop.test)
    assert "certified on 500 checked images" in model.summary()
    assert (scores["promise"], scores["max_error"]) == ("certified", 0.08)
    assert scores["answered"] > 0.8
    assert model.evaluate(shop.test, views=3)["promise"] == "estimated"

    model.tune(shop.photos, views=3)
    assert dubio.load(run).evaluate(shop.test)["promise"] == "estimated"
    assert (run / "label_issues.csv").read_text() == "being edited"


def test_tuning_on_the_training_images_stays_out_of_sample(shop, run, monkeypatch):
    seen, evidence_of, model = [], tune.evidence_of, dubio.load(run)
    monkeypatch.setattr(
        tune, "evidence_of", lambda logits, *a, **k: seen.append(logits) or evidence_of(logits, *a, **k)
    )
    trained, before = model._run, model.figures()["accuracy"]["estimate"]
    model.tune(shop.photos)
    features = model.embed(trained.training_images.names)[:, None]
    held_out, pooled = (
        trained.head.outputs(features, each).logits[:, 0] for each in (trained.training_images.folds, None)
    )
    assert seen[0] == pytest.approx(held_out, abs=0.01)
    assert seen[0] != pytest.approx(pooled, abs=0.01)
    assert model.figures()["accuracy"]["estimate"] == pytest.approx(before, abs=0.03)


def test_a_sample_that_falls_short_says_what_it_certifies_and_what_it_lacks(run):
    before, model = contents(run), dubio.load(run)
    images, true = pictures(500, seed=7)
    with pytest.raises(dubio.DubioError, match="check their labels"):
        model.calibrate(images[:100], mislabel(true[:100], 1.0))
    with pytest.raises(dubio.DubioError, match="not certified by 60 checked images") as refusal:
        model.calibrate(images[:60], true[:60])
    assert contents(run) == before

    rate, share = re.search(r"certifies --max-error ([\d.]+) now, answering about (\d+%)", str(refusal.value)).groups()
    model.calibrate(images[:60], true[:60], max_error=float(rate))
    assert f"It answers about {share}" in model.summary()
    likely, safe = map(int, re.search(r"takes about (\d+) in all, or (\d+) with bad luck", str(refusal.value)).groups())
    assert 60 < likely < safe < 500
    model.calibrate(images, true, max_error=0.05)
    assert "at most 5% of those" in model.summary()


def test_a_checked_sample_measures_the_accuracy_and_each_classs_errors(run):
    model, (images, true) = dubio.load(run), pictures(300, seed=7)
    model.calibrate(images, true, max_error=0.1)
    rows, summary = model.predict(images).assign(true=true), dubio.load(run).summary()
    assert re.search(rf"{(rows.label == rows.true).mean():.1%} \(95% interval .*\), measured on 300 checked", summary)
    errors = rows[rows.status == "ok"].eval("wrong = label != true").groupby("label").wrong.agg(["sum", "size"])
    listed = [f"'{name}' {wrong} of {answers}" for name, wrong, answers in errors.itertuples() if wrong]
    assert listed
    assert all(each in summary for each in listed)


def test_training_images_and_copies_cannot_certify(shop, run):
    with pytest.raises(dubio.DubioError, match="There are 0"):
        dubio.load(run).calibrate(shop.photos)
    images, true = pictures(10, seed=7)
    with pytest.raises(dubio.DubioError, match="by 10 checked images"):
        dubio.load(run).calibrate(list(images) * 30, list(true) * 30)


def test_a_trained_network_is_not_tuned_on_what_it_learnt(backbone):
    data = pictures(120, seed=0)
    model = dubio.train(*data, model=backbone, finetune=True, epochs=1, tune=False)
    with pytest.raises(dubio.DubioError, match=r"there are [12]\d\."):
        model.tune(*data)
    model.tune(*pictures(80, seed=1), views=3)
    assert "80 held-out images" in model.summary()


@pytest.mark.parametrize("opened", [Image.open, lambda path: np.asarray(Image.open(path))], ids=["PIL", "arrays"])
def test_training_files_cannot_certify_from_memory(shop, run, opened):
    with pytest.raises(dubio.DubioError, match="There are 0"):
        dubio.load(run).calibrate(list(map(opened, shop.truth)), list(shop.truth.values()))


def test_no_image_that_was_ever_tuned_on_can_certify(shop, run):
    dubio.load(run).tune(*pictures(300, seed=1))  # the test folder's images, from memory
    dubio.load(run).tune(*pictures(60, seed=8))
    with pytest.raises(dubio.DubioError, match="There are 0"):
        dubio.load(run).calibrate(shop.test)


def test_certifying_on_images_without_labels_points_to_the_review(cli, run):
    write_folders("loose", pictures(5, seed=7)[0], ["new"] * 5)
    assert "`dubio review` draws a sample" in cli("calibrate", run, "loose/new", status=2).err


def test_a_group_certifies_as_one_image(cli, run):
    images, true = pictures(300, seed=7)
    table = pd.DataFrame({"path": write_folders("new", images, true), "label": true, "burst": np.arange(300) // 6})
    table.to_csv("new.csv", index=False)
    assert "by 50 checked images" in cli("calibrate", run, "new.csv", "--group", "burst", status=2).err
    assert "certified on 50 checked" in cli("calibrate", run, "new.csv", "--group", "burst", "--max-error", 0.2).out
