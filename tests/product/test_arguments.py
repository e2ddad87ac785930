"""Slips in Python and in the shell get a message in the caller's own words, and lose nothing."""

import io
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import dubio
from dubio._cli import main
from dubio._inference.features import require_finite
from pictures import pictures, write_folders


@pytest.fixture(scope="module")
def model(shop):
    return dubio.load(shop.run, device=torch.device("cpu"))


@pytest.mark.parametrize(
    ("call", "argument"),
    [
        ("dubio.load(None)", "run"),
        ("dubio.load(run, device=0)", "device"),
        ("dubio.load(run, device=torch.device('meta'))", "device"),
        ("dubio.train(None)", "data"),
        ("dubio.train([photos], 3)", "labels"),
        ("dubio.train(photos, out=run, overwrite='no')", "overwrite"),
        ("dubio.train(photos, out=run, resume='no')", "resume"),
        ("dubio.train(photos, out=3)", "out"),
        ("dubio.train(photos, config={})", "config"),
        ("dubio.train(photos, corrections={'a.png': 'red'})", "corrections"),
        ("dubio.train(photos, label_map=['red'])", "label_map"),
        ("dubio.train(photos, image_root=True)", "image_root"),
        ("dubio.train(photos, batch_size='8')", "batch_size"),
        ("dubio.train(photos, method='ce', forget_rate=0.2)", "forget_rate"),
        ("model.save(run, overwrite='no')", "overwrite"),
        ("model.save(None)", "out"),
        ("model.predict(None)", "images"),
        ("model.predict(photos, max_error=5)", "max_error"),
        ("model.predict(photos, probabilities='no')", "probabilities"),
        ("model.evaluate(photos, report=True)", "report"),
        ("model.evaluate(photos, label_column=['a'])", "label_column"),
        ("model.export(None)", "out"),
        ("dubio.UANLLLoss(smoothing='high')", "smoothing"),
        ("dubio.NoiseModel([0, 1], [[0.5, 0.5], [float('nan'), 1]])", "probabilities` holds NaN"),
        ("dubio.NoiseModel([0, 1], [[0.5, 0.5], [1]])", "probabilities"),
        ("dubio.NoiseModel(None, [[0.5, 0.5]])", "labels"),
        ("dubio.MultiView(None)", "network"),
        ("dubio.MultiView(torch.nn.Flatten(), flip='no')", "flip"),
        ("dubio.MultiView(torch.nn.Flatten())([1])", "images"),
        ("dubio.MultiView(torch.nn.Flatten()).tune(None)", "batches"),
        ("dubio.MultiView(torch.nn.Flatten()).tune([(torch.zeros(2, 1, 2, 2) / 0, torch.arange(2))])", "network"),
    ],
)
def test_a_wrong_value_is_named_as_python_spells_it(shop, model, call, argument):
    before = (shop.run / "model.json").stat().st_mtime_ns
    with pytest.raises(dubio.DubioError, match=rf"`{argument}\b") as caught:
        eval(call, {"dubio": dubio, "torch": torch, "model": model, "run": shop.run, "photos": shop.photos})
    assert "--" not in str(caught.value)
    assert (shop.run / "model.json").stat().st_mtime_ns == before


def test_a_missing_file_among_others_is_unreadable_and_the_reason_is_given(model, capsys):
    [good] = write_folders("new", *pictures(1, seed=3))
    rows = model.predict(["gone.png", good, b"text"], probabilities=1)
    assert (rows.status == "unreadable").tolist() == [True, False, True]
    assert "Cannot read 1 (file not found): gone.png" in capsys.readouterr().err


def test_divergence_advises_the_learning_rate():
    with pytest.raises(dubio.DubioError, match=r"lower --learning-rate\.$"):
        require_finite(np.array([np.nan]), "float32")


@pytest.mark.parametrize("command", ["train PHOTOS", "predict RUN PHOTOS", "export RUN", "demo", "reproduce"])
def test_a_slip_after_the_tilde(cli, shop, command):
    words = [{"PHOTOS": shop.photos, "RUN": shop.run}.get(word, word) for word in command.split()]
    assert "Write ~/runs/shop" in cli(*words, "--out", "~runs/shop", status=2).err
    assert not list(Path().iterdir())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="only Linux has a device that is always full")
@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_stdout_on_a_full_disk(shop, monkeypatch, capsys, command):
    with Path("/dev/full").open("w") as full:
        monkeypatch.setattr(sys, "stdout", full)
        assert main([command, str(shop.run), str(shop.test)]) == 2
    assert "No space left on device. Free some space" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_cannot_reorder_or_split_the_text(cli, backbone, monkeypatch):
    images, labels = pictures(9, seed=0)
    paths = write_folders("photos", images, [label.replace("red", "r\u202ee\udce9d") for label in labels])
    paths[0].rename("photos/blue/a\nb\u202e.png")
    paths[3].rename(os.fsdecode(b"photos/blue/caf\xe9.png"))
    Path("photos/blue/x\nError: y.png").touch()
    captured = cli("train", "photos", "--out", "run", "--model", backbone, "--epochs", 1)
    assert r"x\nError: y.png" in captured.err
    assert "\u202e" not in captured.out + captured.err + Path("run/report.html").read_text("utf-8")
    monkeypatch.setattr(sys, "stdout", terminal := type("Terminal", (io.StringIO,), {"isatty": lambda _: True})())
    assert main(["predict", "run", "photos", "--probabilities"]) == 0
    assert (len(terminal.getvalue().splitlines()), "\u202e" in terminal.getvalue()) == (11, False)


def test_several_sources_with_a_map_and_corrections_whose_paths_have_moved(cli, backbone):
    images, labels = pictures(24, seed=0)
    old = write_folders("old", images[:12], labels[:12])
    new = write_folders("elsewhere/new", images[12:], labels[12:])
    table = pd.DataFrame({"file": [path.name for path in new], "label": ["-1", "navy", *labels[14:]]})
    table.to_csv("new.csv", index=False)
    options = ["--out", "run", "--model", backbone, "--epochs", 1, "--no-tune", "--image-root", "elsewhere"]
    options += ["--label-map", "-1=", "--label-map", "navy=blue"]
    assert "Found 23 images" in cli("train", "old", "new.csv", *options).err

    Path("fixes.csv").write_text(f"path,label\n{old[0].as_posix()},red\n")
    old[0].rename("old/blue/renamed.png")
    shutil.move("old", "all")
    notes = cli("train", "all", "new.csv", *options, "--overwrite", "--corrections", "fixes.csv").err
    assert "by content: old/blue/0.png is all/blue/renamed.png" in notes
    assert "11 images" in cli("evaluate", "run", "new.csv", *options[-6:]).err
    assert "unreadable" not in cli("predict", "run", "new.csv", "--image-root", "elsewhere").out
    assert "OLD=NEW" in cli("evaluate", "run", "all", "--label-map", "navy", status=2).err
