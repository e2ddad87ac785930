"""Limits on misses, images without a class, and the monitor, from end to end."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dubio
from exported_files import IMAGES, answers_of, assert_same, metadata_of
from pictures import pictures, write_folders


def purple(count, seed):
    """A class between blue and red, which the model has never seen."""
    random = np.random.default_rng(seed)
    pixels = np.array([150, 75, 120]) + random.normal(0, 4, (count, 1, 1, 3)) + random.normal(0, 8, (count, 8, 8, 3))
    return pixels.clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, dinov2):
    folder = tmp_path_factory.mktemp("promises")
    write_folders(folder / "data/train", *pictures(450, seed=0, blur=38))
    write_folders(folder / "data/test", *pictures(90, seed=1, blur=38))
    dubio.train(folder / "data", out=folder / "run", model=dinov2, tune=False, max_error=0.1, max_miss={"Red": 0.05})
    return folder


@pytest.fixture
def model(trained):
    return dubio.load(shutil.copytree(trained / "run", "run"))


def test_a_limit_holds_in_predict_evaluate_and_export(model, cli):
    images, true = pictures(600, seed=2, blur=38)
    limited, free = model.predict(images), model.predict(images, max_miss={"red": 1})
    missed = [(rows.status == "ok") & (rows.label != "red") & (true == "red") for rows in (limited, free)]
    assert missed[0].sum() <= 0.05 * 200
    assert missed[0].sum() < missed[1].sum()
    assert limited[limited.label == "red"].status.eq("ok").any()
    red = model.evaluate(images, true)["classes"]["red"]
    assert (red["misses"], red["max_miss"], red["refuted"]) == (missed[0].sum(), 0.05, False)
    assert red["recall"] == np.mean(limited.label[true == "red"] == "red")
    answered = (limited.status == "ok") & (limited.label == "red")
    assert red["error_when_answered"] == pytest.approx(np.mean(true[answered] != "red"))

    cli("export", "run", "--out", "m.onnx", "--max-miss", "blue=0.1")
    assert_same(answers_of("m.onnx"), model.predict(IMAGES, max_miss={"blue": 0.1}, probabilities=True))
    assert json.loads(metadata_of("m.onnx")["max_miss"]) == {"blue": 0.1, "red": 0.05}


def test_training_states_the_limit_and_scores_the_test_split(model, trained):
    text, scores = model.summary(), model.evaluate(trained / "data")
    assert "5% or fewer of the images of 'red'" in text
    assert "checks." in text
    assert f"{scores['without_leaks']['accuracy']:.1%} of {scores['without_leaks']['images']} test images" in text


@pytest.mark.parametrize(
    ("limit", "cure"), [("red", "a class and a rate"), ("red=5", "a fraction"), ("rde=0.1", "'blue', 'green', 'red'")]
)
def test_a_limit_that_makes_no_sense_is_refused(trained, cli, limit, cure):
    assert cure in cli("predict", trained / "run", trained / "data/test", "--max-miss", limit, status=2).err


def test_a_certificate_covers_its_limits_until_labels_break_it(model, cli):
    sample, (others, true) = pictures(600, seed=3, blur=38), pictures(450, seed=4, blur=38)
    with pytest.raises(dubio.DubioError, match=r"(?s)with --max-miss is not certified.*images of 'red'"):
        model.calibrate(sample[0][:60], sample[1][:60])
    model.calibrate(*sample)
    model = dubio.load("run")
    assert "At most 5% of the images of 'red'" in model.summary()
    promises = [model.evaluate(others, true, max_miss=each)["promise"] for each in (None, {"red": 0.2})]
    assert promises == ["certified", "estimated"]
    assert model.monitor(others[:30], true[:30]).verdict == model.monitor(*sample).verdict == "too few"
    model.calibrate(*sample, max_error=0.1, max_miss={"red": 0.1})
    easy, labels = pictures(300, seed=5, blur=10)
    tries = [model.monitor(easy, each) for each in (np.roll(labels, 1), labels)]
    assert [(each.verdict, each.promise) for each in tries] == [("broken", "broken"), ("holds", "certified")]

    assert model.evaluate(easy, np.roll(labels, 1), max_miss={"red": 0.2})["promise"] == "estimated"
    assert "broken" not in model.summary()
    assert model.evaluate(easy, np.roll(labels, 1))["promise"] == "broken"
    assert "is broken" in dubio.load("run").summary()
    assert [model.evaluate(*each)["promise"] for each in (sample, (easy, labels))] == ["broken", "certified"]

    # Labels that are missing cannot break it, even if only the mistakes were written down.
    wrong = model.predict(others).label != true
    assert model.monitor(others, np.where(wrong, true, "")).verdict != "broken"
    new, labels = pictures(120, seed=12, blur=38)
    write_folders("checked", new, np.roll(labels, 1))
    found = json.loads(cli("monitor", "run", "checked", "--json", status=1).out)
    assert (found["verdict"], found["promise"]) == ("broken", "broken")
    assert "is broken" in cli("predict", "run", "checked/red").err
    (model := dubio.load("run")).calibrate(*sample)
    assert "is broken" in model.summary()
    assert "At most" not in model.summary()
    model.calibrate(*pictures(600, seed=6, blur=38))
    assert "broken" not in model.summary()
    assert "also refute" in cli("calibrate", "run", "checked", status=2).err
    assert "is broken" in dubio.load("run").summary()


def test_small_batches_add_up_from_night_to_night(model):
    images, true = pictures(160, seed=11, blur=10)
    given = np.where(np.arange(160) % 3, true, np.where(true == "blue", "green", "blue"))
    first = model.monitor(images[:20], given[:20])
    assert first.verdict == "too few"
    assert dubio.load("run").monitor(images[:20], given[:20]).tests == first.tests
    found = [dubio.load("run").monitor(images[start:][:20], given[start:][:20]) for start in (20, 40, 60)][-1]
    assert (found.verdict, dubio.load("run").monitor(images[100:]).alarm) == ("broken", True)
    assert found.batches > 1

    mended = (model := dubio.load("run")).monitor(images, true)
    assert (mended.promise, mended.batches) == ("estimated", 5)
    assert mended.tests[0].images == mended.images.status.eq("ok").sum()
    model.check(model.next_checks(1).path, [None])
    assert model.monitor(images[:20], true[:20]).batches == 1
    Path("run/monitored.csv").write_text("torn")
    with pytest.raises(dubio.DubioError, match="delete it"):
        model.monitor(images[:20], true[:20])


def test_the_monitor_tells_a_new_class_from_more_of_the_same(model, cli):
    usual = pictures(240, seed=7, blur=38)[0]
    assert model.monitor(usual).verdict == "same"
    assert model.monitor(usual[:10]).verdict == "too few"
    write_folders("batch", [*usual, *purple(60, 0)], ["monday"] * 240 + ["tuesday"] * 60)
    Path("batch/monday/torn.png").write_bytes(b"not an image")
    printed = cli("monitor", "run", "batch", "--out", "page.html", status=1).out
    assert printed.startswith("shifted")
    assert "no harm" not in printed
    assert "Group 1" in Path("page.html").read_text("utf-8")
    rows = model.monitor("batch").images
    assert (len(rows), rows.status.eq("unreadable").sum()) == (301, 1)
    assert rows.novel[rows.path.str.contains("tuesday")].mean() > 0.65 > 0.1 > rows.novel[:240].mean()

    model.monitor("batch", add=True)
    cards = dubio.load("run").next_checks(1000).query("reason == 'unlabelled'")
    assert len(cards) == rows.novel.sum()
    assert all(Path("run", path).is_file() for path in cards.path)


def test_predict_warns_of_a_shift_and_answers_as_before(model, capsys):
    usual, harder = (
        pictures(300, seed=8, blur=38)[0],
        np.concatenate([np.full((150, 8, 8, 3), 255, np.uint8), pictures(150, 9, 38)[0]]),
    )
    model.predict(usual)
    assert "no longer applies" not in capsys.readouterr().err
    rows = model.predict(harder)
    assert "no longer applies" in capsys.readouterr().err
    assert rows.status[145:155].tolist() == model.predict(harder[145:155]).status.tolist()


def test_five_examples_teach_no_class_and_outlive_their_files(model):
    new, usual = purple(100, 2), pictures(300, seed=10, blur=38)[0]
    before = model.predict(new).status.eq("unfamiliar").mean()
    model.check(write_folders("inbox", purple(5, 3), ["new"] * 5), [dubio.NO_CLASS] * 5)
    shutil.rmtree("inbox")
    for each in (model, dubio.load("run"), dubio.update("run")):
        assert each.predict(new).status.eq("unfamiliar").mean() > 0.7 > 0.3 > before
        assert each.predict(usual).status.eq("unfamiliar").mean() < 0.06
    each.export("m.onnx")
    images = np.concatenate([IMAGES, new[:20].repeat(2, 1).repeat(2, 2)])
    assert_same(answers_of("m.onnx", images), each.predict(images, probabilities=True))
    each.save("shipped")
    assert not Path("shipped/added").exists()


def test_new_files_can_start_a_class_that_update_keeps(model):
    model.check(write_folders("inbox", purple(12, 4), ["new"] * 12), ["purple"] * 12)
    shutil.rmtree("inbox")
    assert "purple" in model.classes
    assert dubio.update("run").label_issues().given.eq("purple").sum() == 12


def test_shipping_a_copy_takes_nothing_from_the_whole_run(model):
    model.save("shipped")
    with pytest.raises(dubio.DubioError, match="holds the whole run"):
        model.save("run", overwrite=True)
    model.check(write_folders("inbox", purple(6, 4), ["new"] * 6), ["purple"] * 6)
    model.save("whole", images=True)
    assert [len(list(Path(each).glob("added/*"))) for each in ("run", "whole", "shipped")] == [6, 6, 0]


def test_training_images_like_those_without_a_class_are_flagged(dinov2):
    (images, true), labels = pictures(300, seed=0, blur=12), np.resize(["red", "blue"], 35)
    paths = np.array(write_folders("photos", [*images, *purple(35, 5)], [*true, *labels]))
    model = dubio.train("photos", out="run", model=dinov2, tune=False)
    hidden = [path.as_posix() for path in paths[305:]]
    before = model.label_issues().set_index("path").flagged
    model.check(paths[300:305], [dubio.NO_CLASS] * 5)
    for path in paths[300:305]:
        path.unlink()
    for each in (model, dubio.update("run")):
        issues = each.label_issues().set_index("path")
        assert issues.flagged[hidden].mean() > 0.8 > before[hidden].mean()
        assert issues.flagged.drop(hidden).mean() < 0.03
        assert not pd.Series(hidden).isin(each.sure_mistakes().path).any()
        assert "fitting no class" in each.summary()
