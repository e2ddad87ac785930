"""The whole loop with several tags for an image."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image

import dubio
from dubio._review import worker
from dubio._review.labels import LabelSession
from dubio._review.sample import SampleSession
from dubio._review.server import serving
from dubio._run.check_log import read_checks

TAGS = ["blue", "green", "red"]


def write_tagged(folder, count, seed):
    """Each tag brightens its colour. Returns a table of paths and of the true marks."""
    random = np.random.default_rng(seed)
    there = random.random((count, 3)) < [0.3, 0.4, 0.55]
    colours = 85 + 85 * there[:, ::-1] + random.normal(0, 11, (count, 3))
    folder.mkdir()
    for number, colour in enumerate(colours):
        pixels = (colour + random.normal(0, 8, (8, 8, 3))).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    return pd.DataFrame(there, [f"{folder.name}/{number}.png" for number in range(count)], TAGS).rename_axis("path")


def as_lists(marks):
    return [[tag for tag in TAGS if row[tag]] for _, row in marks.iterrows()]


def write_tags(marks, file):
    tags = [";".join(own) or "none" for own in as_lists(marks)]
    pd.DataFrame({"path": marks.index, "tags": tags}).to_csv(file, index=False)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, dinov2):
    folder = tmp_path_factory.mktemp("tags")
    truth, new = write_tagged(folder / "photos", 304, 0), write_tagged(folder / "new", 300, 1)
    chances = np.random.default_rng(2).random((300, 3))
    given = truth[:300] ^ np.where(truth[:300], chances < 0.15, chances < 0.02)
    write_tags(given, folder / "train.csv")
    write_tags(new, folder / "new.csv")
    options = {"model": dinov2, "multi_label": True, "tune": False, "max_error": 0.1, "device": "cpu"}
    dubio.train(folder / "train.csv", out=folder / "run", unlabelled=folder / "photos", **options)
    return SimpleNamespace(folder=folder, truth=truth, given=given, new=new, options=options)


@pytest.fixture
def model(trained):
    shutil.copytree(trained.folder, ".", dirs_exist_ok=True)
    return dubio.load("run")


def cells(marks, table):
    return np.array([marks.at[path, tag] for path, tag in zip(table.path, table.tag, strict=True)])


def test_it_finds_missing_and_extra_tags(trained, model):
    issues, wrong = pd.read_csv("run/label_issues.csv"), (trained.given != trained.truth[:300]).to_numpy().sum()
    assert list(issues.columns[:6]) == ["path", "tag", "given", "suggested", "score", "flagged"]
    assert (issues.given == cells(trained.given, issues)).all()
    assert issues.given.sum() == trained.given.to_numpy().sum()
    flags = issues[issues.flagged]
    assert 2 * (flags.suggested == cells(trained.truth, flags)).sum() / (len(flags) + wrong) > 0.85
    assert model.figures()["wrong_share"] == {
        "estimate": pytest.approx(wrong / 900, abs=0.02),
        "low": None,
        "high": None,
    }
    assert "with 3 tags" in model.summary()


def test_each_tag_is_present_absent_or_unsure(trained, model, cli):
    rows = model.predict(["new", "gone.png"], probabilities=True, max_error=0.04)
    assert rows.iloc[-1][["label", "status", "unsure"]].tolist() == [[], "unreadable", []]
    rows = rows[:-1].set_index("path")
    assert (
        np.mean([set(a) == set(b) for a, b in zip(rows.label[trained.new.index], as_lists(trained.new), strict=True)])
        > 0.9
    )
    assert set(rows.status) >= {"ok", "unsure"}
    for row in rows.itertuples():
        assert set(row.candidates) == {*row.label, *row.unsure}
        assert (row.status == "ok") == (not row.unsure)
    assert "|" in cli("predict", "run", "new").out


def test_a_limit_on_a_tags_misses(model):
    plain, limited = (model.evaluate("new.csv", max_miss=each)["classes"] for each in (None, {"red": 0.001}))
    assert plain["red"]["unsure"] < limited["red"]["unsure"]
    assert (limited["red"]["misses"], limited["red"]["max_miss"], limited["blue"]) == (0, 0.001, plain["blue"])


def test_scores_are_those_of_the_predictions(trained, model, cli):
    scores = json.loads(cli("evaluate", "run", "new.csv", "--json", "--report", "test.html").out)
    rows, truth = model.predict(list(trained.new.index)), list(map(set, as_lists(trained.new)))
    right = sum(len(own.intersection(label)) for own, label in zip(truth, rows.label, strict=True))
    assert scores["micro_f1"] == pytest.approx(2 * right / (sum(map(len, truth)) + sum(map(len, rows.label))))
    present = [set(row.label) - set(row.unsure) for row in rows.itertuples()]
    wrong = [len(called - own) / len(called) for called, own in zip(present, truth, strict=True) if called]
    assert scores["error_when_answered"] == pytest.approx(np.mean(wrong))
    missed = ["blue" not in candidates for candidates, own in zip(rows.candidates, truth, strict=True) if "blue" in own]
    assert scores["rare_miss_rate"] == pytest.approx(np.mean(missed))
    assert "Rare tags missed" in cli("evaluate", "run", "new.csv").out


def test_checks_teach_and_outlast_training(trained, model):
    cards = model.next_checks(60)
    assert list(cards.columns) == ["path", "tag", "given", "suggested", "reason"]
    assert (cards.reason == "spot check").sum() == 20
    questions, whole = cards[cards.tag != ""], cards[cards.tag == ""]
    model.check(questions.path, cells(trained.truth, questions), tags=questions.tag)
    model.check([*whole.path, "photos/0.png", "photos/1.png"], [*as_lists(trained.truth.loc[whole.path]), [], None])
    for each in (model, dubio.load("run"), dubio.update("run")):
        issues = each.label_issues()
        checked = issues.merge(questions[["path", "tag"]]).query("path not in ['photos/0.png', 'photos/1.png']")
        assert checked.checked.all()
        assert (checked.given == cells(trained.truth, checked)).all()
        assert issues.query("path == 'photos/0.png'").given.tolist() == [False] * 3
        assert "photos/1.png" not in set(issues.path)
        assert each.next_checks(100).merge(cards, on=["path", "tag"]).empty
        share = each.figures()["wrong_share"]
        assert share["low"] <= (issues.given != cells(trained.truth, issues)).sum() / 900 <= share["high"] < 0.5


def test_sure_mistakes_are_accepted_in_bulk(trained, model):
    sure = model.sure_mistakes()
    assert (sure.suggested == cells(trained.truth, sure)).mean() > 0.95
    model.check(sure.path, sure.suggested, tags=sure.tag, bulk=True)
    issues = model.label_issues().merge(sure, on=["path", "tag"])
    assert issues.given_x.tolist() == issues.suggested_y.tolist() != []
    assert not (issues.checked | issues.flagged).any()


def test_without_the_noise_model_the_tags_are_learnt_as_given(trained, model):
    trusting = dubio.train("train.csv", noise_model=False, method="mse", **trained.options)
    paths = trained.new.index[trained.new.red].tolist()
    assert trusting.predict(paths, probabilities=True).p_red.mean() == pytest.approx(0.85, abs=0.07)
    assert model.predict(paths, probabilities=True).p_red.mean() > 0.93


def test_clean_writes_the_answers_and_the_suggestions(trained, model):
    fixes = {
        "path": ["photos/0.png"] * 3 + ["photos/1.png"],
        "tag": [*TAGS, ""],
        "label": ["true", "false", "1", "green"],
    }
    model = dubio.update("run", corrections=pd.DataFrame(fixes))
    model.clean("train.csv", out="clean.csv")
    assert pd.read_csv("clean.csv").tags.tolist() == ["blue;red", "green", *pd.read_csv("train.csv").tags[2:]]

    trained.given.astype(int).to_csv("marks.csv")
    model.clean("marks.csv", out="clean.csv", suggestions=True)
    cleaned = pd.read_csv("clean.csv", index_col="path")[TAGS].astype(bool)
    assert cleaned[:2].to_numpy().tolist() == [[True, False, True], [False, True, False]]
    errors, before = ((each[2:] != trained.truth[2:300]).to_numpy().sum() for each in (cleaned, trained.given))
    assert errors < before / 4


def test_checks_follow_a_renamed_tag(trained, model):
    model.check(["photos/0.png", "photos/1.png"], [True, ["red", "blue"]], tags=["red", ""])
    renamed = dubio.train(
        "train.csv", out="run", overwrite=True, label_map={"red": "rust", "blue": "none"}, **trained.options
    )
    assert renamed.classes == ["green", "rust"]
    assert renamed.label_issues().query("checked and given").tag.tolist() == ["rust", "rust"]
    with pytest.raises(dubio.DubioError, match="forget_checks"):
        dubio.train("train.csv", out="run", overwrite=True, **trained.options | {"multi_label": False})


def test_annotators_and_splits(trained, model):
    careless = trained.truth[:300] & (np.random.default_rng(5).random((300, 3)) < 0.5)
    parts = [
        pd.DataFrame({"path": x.index, "tags": as_lists(x), "by": by})
        for by, x in (("ann", trained.given), ("bob", careless))
    ]
    splits = ["train"] * 200 + ["val"] * 50 + ["test"] * 50
    model = dubio.train(pd.concat(parts).assign(split=splits * 2), out="votes", annotator="by", **trained.options)
    assert pd.read_csv("votes/annotators.csv").annotator.tolist() == ["bob", "ann"]
    assert not model.label_issues().duplicated(["path", "tag"]).any()
    assert "50 test images" in model.summary()


def test_a_certificate_goes_into_the_file_and_can_be_broken(trained, model):
    few = pd.read_csv("new.csv")[:30]
    with pytest.raises(dubio.DubioError, match=r"(?s)not certified by 30.*of the rare tags.*takes about"):
        model.calibrate(few)
    model.calibrate("new.csv", max_miss={"red": 0.1})
    model.save("shipped")
    model = dubio.load("shipped")
    assert "At most 10% of the tags that it calls present" in model.summary()

    model.export("tags.onnx", check="photos")
    session = onnxruntime.InferenceSession("tags.onnx")
    assert session.get_modelmeta().custom_metadata_map["promise"] == "certified"
    assert [each.shape[1:] for each in session.get_outputs() if each.name in ("label", "unsure")] == [[3], [3]]

    more = write_tagged(Path("more"), 200, 3)
    assert (found := model.monitor("more")).verdict == "same"
    assert found.images.label.map(type).eq(list).all()
    write_tags(more[:100].assign(blue=True), "wrong.csv")
    assert (found := model.monitor("wrong.csv", out="monitor.html")).verdict == "broken"
    assert "of the rare tags on" in dubio.load("shipped").summary()
    write_tags(more, "right.csv")
    assert model.monitor("right.csv").promise == "certified"


def test_explain_has_a_map_for_each_tag(trained, model):
    path = trained.new.index[trained.new.all(axis=1)][0]
    model.explain([path], out="why.html")
    assert all(f"Where it sees {tag}" in Path("why.html").read_text() for tag in TAGS)


@pytest.mark.parametrize(
    "options", [{"method": "elr"}, {"finetune": True}, {"model": "cnn9"}, {"balance": True}, {"classes": TAGS}]
)
def test_options_for_classes_are_refused(trained, options):
    with pytest.raises(dubio.DubioError, match=r"does not go with `multi_label`, as "):
        dubio.train(trained.folder / "train.csv", **trained.options | options)


def test_calls_for_classes_are_refused(model):
    calls = {
        "crop may lack": lambda: model.predict("new", views=3),
        "no views to tune": lambda: model.tune("new.csv"),
        "Class folders cannot": lambda: model.clean("train.csv", out="folders"),
        "tags=cards.tag": lambda: model.check(["photos/0.png"], [True]),
        "true or false": lambda: model.check(["photos/0.png"], ["red"], tags=["red"]),
        "no tag applies": lambda: model.check(["photos/0.png"], [dubio.NO_CLASS]),
    }
    for reason, call in calls.items():
        with pytest.raises(dubio.DubioError, match=reason):
            call()
    assert not read_checks(Path("run"))


@pytest.fixture
def without_worker(monkeypatch):
    monkeypatch.setattr(worker.Worker, "tell", lambda *_: None)


def work(session):
    while (news := session._worker._job.step(set())) is not None:
        session._take(news)


@pytest.mark.usefixtures("without_worker")
def test_the_live_page_asks_one_question_and_a_grid(model, reader):
    with serving(session := LabelSession(Path("run"), "auto")) as address:
        reader.open(address)
        first = model.next_checks(2)
        assert reader.texts("#queue .question") == [f"Is there {first.tag[0]}?"]
        reader.press("y", "n", "y", "u")
        saved = [(check.name, check.label, check.verdict) for check in read_checks(Path("run"))]
        assert saved[:2] == [*zip(first.path, first.tag, ["present", "absent"], strict=True)]

        reader.click('#tabs [data-name="grid"]')
        assert reader.texts("#grid .asked") == ["Tick every image with blue."]
        reader.click("#grid .tick")
        ticks = [each.get_attribute("aria-checked") == "true" for each in reader.all("#grid .tick")]
        reader.click("#grid .accept-ticked")
        assert [(x.label, x.verdict == "present") for x in read_checks(Path("run"))[4:]] == [("blue", x) for x in ticks]

        work(session)
        reader.catch_up()
        assert dubio.load("run").label_issues().checked.sum() == 2 + len(ticks)
        for tab in ("sure", "unlabelled", "find", "checks"):
            reader.click(f'#tabs [data-name="{tab}"]')
            assert reader.all(f"#{tab} .card")


def test_the_report_saves_answers_and_whole_lists(model, reader):
    reader.open("run/report.html")
    first, new = model.next_checks(1), reader.texts("#unlabelled .path")[0]
    reader.click('#labels [data-action="yes"]')
    reader.run("""for (const each of document.querySelectorAll('#unlabelled .card:first-child .switches button')) {
        if (each.ariaPressed === 'false') each.click() }""")
    reader.click('#unlabelled [data-action="accept"]')
    checked = dubio.update("run", corrections=reader.save()).label_issues().query("checked and given")
    assert set(zip(checked.path, checked.tag, strict=True)) == {
        (first.path[0], first.tag[0]),
        *((new, x) for x in TAGS),
    }
    reader.open("run/report.html")
    assert sorted(reader.texts("#checks .verdict")) == sorted([f"{first.tag[0]}: yes", "blue, green, red"])


@pytest.mark.usefixtures("without_worker")
def test_a_sample_is_checked_in_whole_lists(trained, model, reader):
    model.review("new", out="sample.html", count=5)
    reader.open("sample.html")
    shown = model.predict(reader.texts("#sample .path")[0]).label[0]
    switched = reader.texts("#sample .switches button")[0][1:]
    reader.click("#sample .switches button")
    reader.click('#sample [data-action="accept"]')
    assert set(pd.read_csv(reader.save()).label[0].split("|")) - {"none"} == set(shown) ^ {switched}

    with serving(session := SampleSession(Path("run"), "auto", "new", 0.3, (), 60)) as address:
        work(session)
        reader.open(address)
        reader.press("1", "1", *"a" * 60)
        work(session)
    assert "At most 30% of the tags" in dubio.load("run").summary()
