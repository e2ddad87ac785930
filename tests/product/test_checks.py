"""A check is never lost, and never laid on another image."""

import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dubio
from dubio._audit.unrelated import unrelated_pictures
from dubio._run import refitting
from pictures import mislabel, scenes, write_folders

OTHER = {"red": "green", "green": "blue", "blue": "red"}
FIXTURES = Path(__file__).parents[1] / "saved_runs"


@pytest.fixture(scope="module")
def first_round(tmp_path_factory, dinov2):
    """Sixty photos with some wrong labels, one copy, two without a label and three for testing, and a run on them."""
    folder, (images, true) = tmp_path_factory.mktemp("checks"), scenes(65, seed=0, side=32)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        paths = [
            path.as_posix()
            for path in write_folders("photos/train", map(np.asarray, images[:60]), mislabel(true[:60], 0.15))
        ]
        tested = [path.as_posix() for path in write_folders("photos/test", map(np.asarray, images[60:63]), true[60:63])]
        for number in (63, 64):
            images[number].save(f"photos/train/new{number}.png")
        copy = Path(shutil.copy(paths[0], Path(paths[0]).with_name("copy.png"))).as_posix()
        dubio.train("photos", out="run", model=dinov2, tune=False, flip=False, balance=True)
    return SimpleNamespace(folder=folder, paths=paths, true=true, tested=tested, copy=copy, model=dinov2)


@pytest.fixture
def own(first_round):
    """A copy of that project in the working folder."""
    shutil.copytree(first_round.folder, ".", dirs_exist_ok=True)
    return first_round


def corrections(labels, file="fixes.csv"):
    pd.DataFrame({"path": list(labels), "label": list(labels.values())}).to_csv(file, index=False)
    return file


def changed(paths):
    return {path: OTHER[Path(path).parent.name] for path in paths}


def checked(model):
    """The checked labels, by the content of their files."""
    rows = model.label_issues().query("checked")
    return dict(zip(map(Path.read_bytes, map(Path, rows.path)), rows.given, strict=True))


def by_content(labels):
    return {Path(path).read_bytes(): label for path, label in labels.items()}


def train(own, **options):
    return dubio.train("photos", out="run", overwrite=True, model=own.model, tune=False, flip=False, **options)


def test_checks_teach_at_once_and_need_no_image(own):
    model, truth = dubio.load("run"), dict(zip(own.paths, own.true, strict=False))
    shutil.rmtree("photos")
    folds = model._run.training_images.folds
    cards = pd.concat([model.next_checks(20).query("reason != 'unlabelled'"), model.sure_mistakes()])
    cards = cards.drop_duplicates("path").reset_index(drop=True)
    assert list(cards) == ["path", "given", "suggested", "reason"]
    assert (cards.given != cards.path.map(truth)).sum() >= 4
    before = model.figures()["wrong_share"]["estimate"]
    model.check(cards.path, cards.path.map(truth))
    for each in (model, dubio.load("run")):
        rows = each.label_issues().set_index("path").loc[cards.path]
        assert rows.checked.all()
        assert rows.given.tolist() == cards.path.map(truth).tolist()
        assert each.figures()["wrong_share"]["estimate"] < before - 0.03
        assert set(each.next_checks(100).path).isdisjoint(cards.path)
        assert (each._run.training_images.folds == folds).all()
    assert pd.read_csv("run/label_issues.csv").checked.sum() == len(cards)
    decks = json.loads(re.search(r'<script id="data".*?>(.*?)</script>', Path("run/report.html").read_text())[1])[
        "decks"
    ]
    assert set(cards.path).isdisjoint(card["path"] for card in decks["labels"])
    assert set(cards.path) == {card["path"] for card in decks["checks"]}


def test_each_verdict_and_why_it_was_shown_is_kept(own):
    model = dubio.load("run")
    cards = model.next_checks(100)
    assert cards.query("reason == 'unlabelled'").path.tolist() in (
        [f"photos/train/new{n}.png" for n in order] for order in ((63, 64), (64, 63))
    )
    model = dubio.load("run")
    offered = model.next_checks(1).path[0]
    one, two, three = [path for path in own.paths[1:] if path != offered][:3]
    unlabelled = min({"photos/train/new63.png", "photos/train/new64.png"} - {offered})
    model.check(
        [offered, one, two, unlabelled, Path(three).absolute()],
        ["red", None, dubio.NO_CLASS, "Red", "hat"],
    )
    model.check(offered, "blue")
    with closing(sqlite3.connect("run/checks.sqlite")) as log:
        rows = log.execute("SELECT verdict, label, reason FROM checks").fetchall()
    assert rows == [
        ("label", "red", "model"),
        ("drop", "", "user"),
        ("no class", "", "user"),
        ("label", "red", "user"),
        ("label", "hat", "user"),
        ("label", "blue", "model"),
    ]
    for each in (model, dubio.update("run")):
        assert each.classes == ["blue", "green", "hat", "red"]
        assert checked(each) == by_content({offered: "blue", unlabelled: "red", three: "hat"})
        assert {one, two}.isdisjoint(each.label_issues().path)


@pytest.mark.parametrize(
    ("paths", "labels", "message"),
    [
        (["nowhere.png"], ["red"], "matches no image"),
        ([0, 1], ["red"], "2 paths but 1 label"),
        ([1, 1], ["red", "blue"], "checked twice"),
        ([0, "copy"], ["red", "blue"], "are the same image"),
        ([1], [["red"]], "one class name"),
    ],
)
def test_unclear_checks_are_refused_whole(own, paths, labels, message):
    names = dict(enumerate(own.paths)) | {"copy": own.copy}
    with pytest.raises(dubio.DubioError, match=message):
        dubio.load("run").check([names.get(path, path) for path in paths], labels)
    assert not Path("run/checks.sqlite").exists()


def test_a_check_survives_a_kill_during_the_refit(own):
    script = f"""
import os, signal, dubio
from dubio._run import refitting
refitting.fit_head = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
dubio.load("run").check([{own.paths[1]!r}], ["hat"])
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert own.paths[1] not in set(dubio.load("run").next_checks(100).path)
    assert checked(dubio.update("run")) == by_content({own.paths[1]: "hat"})


def test_a_full_disk_loses_no_check_that_was_saved(own, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    model = dubio.load("run")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(dubio.DubioError, match=r"The checks are saved, but .*No space left"):
            model.check(own.paths[1], "red")
    connect = sqlite3.connect

    def with_no_room(*arguments):
        (database := connect(*arguments)).execute("PRAGMA max_page_count = 1")
        return database

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", with_no_room)
        with pytest.raises(dubio.DubioError, match=r"Cannot save the checks .* full"):
            model.check(own.paths[10:], ["red"] * 50)
    (later := dubio.load("run")).check(own.paths[2], "blue")
    assert checked(later) == by_content({own.paths[1]: "red", own.paths[2]: "blue"})


def test_two_people_may_check_one_run(own):
    ann, bob = dubio.load("run"), dubio.load("run")
    ann.check(own.paths[1], "red")
    bob.check(own.paths[2], "blue")
    assert checked(dubio.load("run")) == by_content({own.paths[1]: "red", own.paths[2]: "blue"})


def test_corrections_follow_renumbered_files_in_every_round(own):
    fixes = changed(own.paths[1:7])
    expected, file = by_content(fixes), corrections(fixes)
    for folder in Path("photos/train").glob("*/"):
        files = sorted(each for each in folder.iterdir() if each.name != "copy.png")
        contents = [each.read_bytes() for each in files]
        for each, content in zip(files, contents[1:] + contents[:1], strict=True):
            each.write_bytes(content)
    for _ in range(2):
        model = train(own, corrections=file)
        assert checked(model) == expected
    # The next report's file has the new names, of which one stood for another checked image before.
    rows = model.label_issues()
    reused = next(path for path in fixes if path not in set(rows.query("checked").path))
    newer = dict(rows.query("checked")[["path", "given"]].to_numpy()) | {reused: fixes[reused]}
    assert checked(train(own, corrections=corrections(newer))) == by_content(newer)


def test_corrections_follow_a_data_set_that_is_reordered(dinov2):
    (images, true), options = scenes(30, seed=1, side=32), {"out": "run", "model": dinov2, "tune": False}
    dubio.train(images, true, **options)
    fixes = pd.DataFrame({"path": [0, 1], "label": ["hat", "hat"]})
    rows = dubio.train(images[::-1], true[::-1], overwrite=True, corrections=fixes, **options).label_issues()
    assert set(rows.query("given == 'hat'").path) == {"29", "28"}
    rows = dubio.update("run", corrections=pd.DataFrame({"path": [5], "label": ["hat"]})).label_issues()
    assert set(rows.query("given == 'hat'").path) == {"29", "28", "5"}
    # These are other images under the same names.
    rows = dubio.train(*scenes(30, seed=2, side=32), overwrite=True, corrections=fixes, **options).label_issues()
    assert set(rows.query("given == 'hat'").path) == {"0", "1"}


def test_files_may_be_moved_and_deleted_as_the_checks_say(own):
    fixes = changed(own.paths[1:2]) | {own.paths[2]: "", own.copy: ""}
    expected, file = by_content(changed(own.paths[1:2])), corrections(fixes)
    Path(own.copy).unlink()
    Path(own.paths[2]).unlink()
    shutil.move(own.paths[1], Path("photos/train", fixes[own.paths[1]], "moved.png"))
    for _ in range(3):
        model = dubio.update("run", corrections=file)
        assert checked(model) == expected
        assert own.paths[0] in set(model.label_issues().path)


def test_an_image_goes_only_with_its_last_copy(own):
    model = dubio.load("run")
    model.check(own.copy, None)
    assert {own.paths[0], own.copy} & set(model.label_issues().path) == {own.paths[0]}
    model.check(own.paths[0], None)
    for each in (model, dubio.update("run")):
        assert {own.paths[0], own.copy}.isdisjoint(each.label_issues().path)


def test_checks_stay_until_they_are_forgotten(own):
    first = changed(own.paths[1:3])
    train(own, corrections=(file := corrections(first)))
    dubio.load("run").check(own.paths[1], "hat")
    expected = by_content(first | {own.paths[1]: "hat"})
    assert checked(train(own)) == checked(train(own, corrections=file)) == expected
    resumed = {"out": "run", "resume": True, "model": own.model, "tune": False, "flip": False}
    assert checked(dubio.train("photos", **resumed)) == expected
    with pytest.raises(dubio.DubioError, match="other data, checks or options"):
        dubio.train("photos", corrections=corrections({own.paths[5]: Path(own.paths[5]).parent.name}), **resumed)
    assert checked(train(own, forget_checks=True)) == checked(train(own)) == {}


def test_a_restarted_job_finds_its_run_finished_though_it_has_not_learnt_a_later_check(own):
    Path("run/images.safetensors").unlink()  # Without its store, the run cannot be refitted.
    dubio.load("run").check(own.paths[1:4], [None, "hat", OTHER[Path(own.paths[3]).parent.name]])
    resumed = {"out": "run", "resume": True, "model": own.model, "tune": False, "flip": False, "balance": True}
    assert len(checked(dubio.train("photos", **resumed))) == 3
    Path(own.paths[3]).unlink()
    with pytest.raises(dubio.DubioError, match="other data, checks or options"):
        dubio.train("photos", **resumed)


def test_checks_follow_a_class_that_is_renamed(own):
    dubio.load("run").check(own.paths[1], "red")
    content = Path(own.paths[1]).read_bytes()
    for split in ("train", "test"):
        Path("photos", split, "red").rename(f"photos/{split}/crimson")
    with pytest.raises(dubio.DubioError, match=r"checks that name 'red'.*--label-map red=NEW.*--forget-checks"):
        train(own)
    assert checked(train(own, label_map={"red": "crimson"})) == checked(train(own)) == {content: "crimson"}


def test_clean_applies_checks_to_test_images_and_files_that_were_saved_again(own):
    fixes = changed([own.paths[1], own.paths[2], own.tested[0]])
    dubio.load("run").check(list(fixes), list(fixes.values()))
    Image.open(own.paths[1]).convert("RGB").save(own.paths[1], "JPEG", quality=95)
    scenes(1, seed=9, side=32)[0][0].save(own.paths[2])  # Another photo takes this name.
    dubio.load("run").clean("photos", out="clean.csv", label_map={"green": "green", "blue": "navy"})
    rows = pd.read_csv("clean.csv").dropna(subset="label").set_index("path")
    assert rows.query("label_source == 'checked'").label.to_dict() == changed([own.paths[1], own.tested[0]])
    assert (rows.original_label == [Path(path).parent.name for path in rows.index]).all()


def test_edited_label_issues_are_kept(own):
    edited = pd.read_csv("run/label_issues.csv").head(2).rename(columns={"suggested": "label"})
    edited.to_csv("run/label_issues.csv", index=False)
    content = Path("run/label_issues.csv").read_bytes()
    assert len(checked(dubio.update("run", corrections="run/label_issues.csv"))) == 2
    dubio.update("run")
    assert [file.read_bytes() for file in Path("run").glob("label_issues-*")] == [content]


def test_tuning_uses_the_checks(own, monkeypatch):
    seen = []
    monkeypatch.setattr("dubio._commands.tune.tune_run", lambda run, dataset, *_: seen.append(dataset) or run)
    (model := dubio.load("run")).check(list(fixes := changed(own.paths[1:4])), list(fixes.values()))
    model.tune("photos")
    images = seen[0].images.take(seen[0].images.checked)
    assert dict(zip(images.names, np.array(model.classes)[images.labels], strict=True)) == fixes


def test_updating_keeps_the_options_from_any_folder_and_embeds_only_new_images(cli, own, monkeypatch):
    rows = pd.DataFrame({"file": own.paths, "kind": own.true[:60], "who": np.arange(60) // 3, "label": "unused"})
    rows.replace({"kind": {"red": "rouge"}}).to_csv("labels.csv", index=False)
    options = [
        "--label-column",
        "kind",
        "--group",
        "who",
        "--label-map",
        "rouge=red",
        "--no-flip",
        "--balance",
        "--no-tune",
    ]
    cli("train", "labels.csv", "--out", "project/run", "--model", own.model, *options)
    before = dubio.load("project/run")._run.settings
    write_folders("june", map(np.asarray, scenes(6, seed=3, side=32)[0]), ["red", "green", "blue"] * 2)
    cli("cache", "--clear")
    embedded, forward = [], refitting.FeatureExtractor._forward
    monkeypatch.setattr(
        refitting.FeatureExtractor,
        "_forward",
        lambda self, pixels, *rest: embedded.extend(pixels) or forward(self, pixels, *rest),
    )
    monkeypatch.chdir("project")
    cli("update", "run", "../june")
    assert "on 66 images in 3 classes" in cli("update", "run").out
    assert len(embedded) == 6 + len(unrelated_pictures())
    after = dubio.load("run")._run.settings
    assert (after.group, after.flip, after.balance, after.label_column) == (before.group, False, True, "kind")

    shutil.move("../june", "../july")
    assert "june is gone" in cli("update", "run", status=2).err
    assert "on 66 images" in cli("update", "run", "../july").out
    Path("../labels.csv").unlink()
    rows[:6].to_csv("../few.csv", index=False)
    assert "lacks most of the run's images" in cli("update", "run", "../few.csv", status=2).err


def test_an_earlier_formats_corrections_become_checks():
    run = shutil.copytree(FIXTURES / "format-2-int8/run", "run")
    dubio.load(run).check(["5"], ["green"])
    model = dubio.load(run)
    assert [(check.name, check.verdict) for check in model._run.checks] == [
        ("0", "label"),
        ("1", "label"),
        ("2", "drop"),
        ("5", "label"),
    ]
    assert set(model.label_issues().query("checked").path) == {"0", "1", "5"}
    assert "certified" in model.summary()
    with pytest.raises(dubio.DubioError, match="does not record where its data is"):
        dubio.update(run)


def test_a_shipped_run_keeps_its_checks_without_their_paths(own):
    model = dubio.load("run")
    model.check([own.paths[1], own.copy], ["hat", None])
    model.save("shipped")
    model.check(own.paths[2], "hat")
    content = b"".join(file.read_bytes() for file in Path("shipped").iterdir())
    assert b"photos" not in content
    assert checked(dubio.train("photos", out="shipped", overwrite=True, model=own.model, tune=False)) == by_content(
        dict.fromkeys(own.paths[1:3], "hat")
    )
    with pytest.raises(dubio.DubioError, match="holds checks"):
        model.save("run", overwrite=True)


def test_a_correction_with_the_time_and_label_of_another_images_check_is_new(own):
    for path in own.paths[1:3]:
        row = pd.DataFrame({"path": [path], "label": "hat", "time": "2026-01-01T00:00:00+00:00"})
        model = dubio.update("run", corrections=row)
    assert checked(model) == by_content(dict.fromkeys(own.paths[1:3], "hat"))
