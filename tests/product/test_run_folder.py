import dataclasses
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dubio
from dubio._run import fitting
from dubio._run.schema import FORMAT, Schema
from pictures import pictures, write_backbone

FIXTURES = Path(__file__).parents[1] / "saved_runs"
FILES = [
    "backbone.safetensors",
    "gallery.json",
    "image_issues.csv",
    "images.safetensors",
    "label_issues.csv",
    "model.json",
    "model.safetensors",
    "report.html",
]


@pytest.fixture(scope="module")
def other(backbone):
    return dubio.train(pictures(12, seed=0)[0], ["x", "y"] * 6, model=backbone)


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("version", [*range(1, FORMAT + 1), "1-transformers-5.0", "2-int8", "3-int8"])
def test_a_run_of_every_format_opens_whole(version, saved_again):
    folder = FIXTURES / f"format-{version}"
    expected = json.loads((folder / "expected.json").read_text())
    model = dubio.load(folder / "run")
    if saved_again:
        model.save("again")
        model = dubio.load("again")
    predictions = model.predict(np.array(expected["images"], np.uint8), probabilities=True)
    columns = pd.DataFrame(expected["predictions"])
    pd.testing.assert_frame_equal(predictions[list(columns)], columns, atol=0.03 if "int8" in str(version) else 2e-3)
    issues = pd.read_csv(folder / "run" / "label_issues.csv", dtype={"path": str})
    pd.testing.assert_frame_equal(model.label_issues()[list(issues)], issues, rtol=1e-4)
    assert "certified" in model.summary()


def test_a_run_needs_neither_its_backbone_nor_its_place(tmp_path):
    (tmp_path / "backbone").mkdir()
    images, labels = pictures(30, seed=0)
    expected = dubio.train(images, labels, out="run", model=write_backbone(tmp_path / "backbone")).predict(images)
    shutil.rmtree("backbone")
    assert sorted(os.listdir("run")) == FILES  # noqa: PTH208
    assert dubio.load(Path("run").rename("moved")).predict(images).equals(expected)


@pytest.mark.parametrize("steps", range(1 + len(FILES)))
def test_a_crash_at_any_step_leaves_one_whole_run(run, other, monkeypatch, steps):
    remaining = iter(range(steps))

    def until_the_crash(move):
        def counted(source, target):
            if next(remaining, None) is None:
                raise KeyboardInterrupt
            return move(source, target)

        return counted

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", until_the_crash(Path.rename))
        patch.setattr(Path, "replace", until_the_crash(Path.replace))
        with pytest.raises(KeyboardInterrupt):
            other.save(run, overwrite=True)
    assert dubio.load(run).classes == (["x", "y"] if steps else ["blue", "green", "red"])
    other.save(run, overwrite=True)
    assert sorted(file.name for file in run.iterdir()) == FILES


def test_a_full_disk_keeps_the_earlier_run(run, other, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(dubio.DubioError, match="No space left"):
        other.save(run, overwrite=True)
    assert len(dubio.load(run).classes) == 3
    assert sorted(file.name for file in run.iterdir()) == FILES


def test_nothing_is_replaced_unless_asked(run, other):
    (run / "notes.txt").write_text("mine")
    with pytest.raises(dubio.DubioError, match="already holds a run"):
        other.save(run)
    other.save(run, overwrite=True)
    assert (run / "notes.txt").read_text() == "mine"


def test_a_model_does_not_write_into_a_run_that_replaced_it(run, other, shop):
    stale = dubio.load(run)
    other.save(run, overwrite=True)
    with pytest.raises(dubio.DubioError, match="now holds another run"):
        stale.tune(shop.test)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.json", lambda text: text[:100], r"model\.json is damaged"),
        ("model.json", lambda _: b"[]", r"model\.json is damaged"),
        ("model.json", lambda text: text.replace(b'"format": %d' % FORMAT, b'"format": 99'), "newer dubio"),
        ("model.json", lambda text: text.replace(b'"blue",', b""), "changed since it was written"),
        ("gallery.json", lambda text: text[:100], r"gallery\.json is damaged"),
        ("backbone.safetensors", lambda data: data[:-1], r"backbone\.safetensors is damaged"),
        ("model.safetensors", lambda data: data[:-1], r"model\.safetensors is damaged"),
    ],
)
def test_damage_is_named(run, name, damage, message):
    (run / name).write_bytes(damage((run / name).read_bytes()))
    with pytest.raises(dubio.DubioError, match=message):
        dubio.load(run)


def test_a_run_of_format_1_can_be_tuned_in_place():
    run = shutil.copytree(FIXTURES / "format-1/run", "run")
    dubio.load(run).tune(*pictures(90, seed=5))
    assert json.loads(Path(run, "model.json").read_text())["format"] == FORMAT
    with pytest.raises(dubio.DubioError, match="There are 0"):
        dubio.load(run).calibrate(*pictures(90, seed=0, blur=15))


def test_a_renamed_field_keeps_its_key_and_an_unlisted_one_is_refused():
    renamed = dataclasses.make_dataclass("Renamed", [("new", int)])
    schema = Schema({renamed: "old=new"})
    assert schema.write(schema.read({"old": 3}, renamed)) == {"old": 3}
    with pytest.raises(TypeError, match="differ in"):
        Schema({renamed: "old"})


def test_a_second_writer_is_refused_at_the_start(run, backbone, shop, other, monkeypatch):
    fetch, refusals = fitting.load_backbone, []

    def meanwhile(*arguments):
        for write in (
            lambda: dubio.train("no data is read", out=run, overwrite=True),
            lambda: other.save(run, overwrite=True),
            lambda: dubio.load(run).tune(shop.test),
        ):
            with pytest.raises(dubio.DubioError, match="Another dubio is writing") as refusal:
                write()
            refusals.append(refusal)
        return fetch(*arguments)

    monkeypatch.setattr(fitting, "load_backbone", meanwhile)
    dubio.train(*pictures(12, seed=0), out=run, overwrite=True, model=backbone, epochs=1)
    assert len(refusals) == 3
    assert len(dubio.load(run).label_issues()) == 12
    assert sorted(file.name for file in run.iterdir()) == FILES


@pytest.mark.parametrize(
    ("held", "command"),
    [
        ("label_issues.csv", ["train", "nowhere", "--overwrite", "--out", "run"]),
        ("model.json", ["tune", "run", "nowhere"]),
        ("report.html", ["calibrate", "run", "nowhere"]),
    ],
)
def test_a_file_that_cannot_be_replaced_is_named_before_the_work(run, cli, monkeypatch, held, command):
    def as_on_windows(source, target, replace=os.replace):
        if Path(target).name == held:
            raise PermissionError(13, "The file is being used by another process")
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    message = cli(*command, status=2).err
    assert held in message
    assert "Close it" in message
