import inspect
import io
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import dubio
from dubio._cli import app
from dubio._commands import demo
from dubio._settings import TrainSettings
from pictures import pictures, write_folders


def test_train_predict_evaluate_tune_calibrate(cli, shop, backbone):
    trained = cli("train", shop.photos, "--out", "my run", "--model", backbone)
    assert "Found 450 images" in trained.err
    for words in ("is not known", "stand out as wrong", "look like", "aims for 5%", "dubio predict 'my run'"):
        assert words in trained.out

    printed = cli("predict", "my run", shop.test, "--probabilities").out
    assert cli("predict", "my run", shop.test, "--probabilities", "--out", "new/predictions.csv").out == ""
    assert Path("new/predictions.csv").read_text() == printed
    predictions = pd.read_csv(io.StringIO(printed))
    assert list(predictions)[:8] == [
        "path",
        "label",
        "confidence",
        "status",
        "variance",
        "views",
        "candidates",
        "p_blue",
    ]

    scores = json.loads(cli("evaluate", "my run", shop.test, "--json").out)
    assert {"images", "accuracy", "ece", "nll", "brier", "answered", "error_when_answered", "mean_views"} < set(scores)
    assert scores["accuracy"] == (predictions.label == [Path(path).parent.name for path in predictions.path]).mean()
    assert "ECE (32 bins)" in cli("evaluate", "my run", shop.test, "--bins", 32).out
    assert "300 held-out images" in cli("tune", "my run", shop.test).out
    assert "Left out 300 images that took part in tuning" in cli("calibrate", "my run", shop.test, status=2).err
    write_folders("checked", *pictures(300, seed=2))
    assert "promise is certified" in cli("calibrate", "my run", "checked", "--max-error", 0.1).out


@pytest.mark.usefixtures("few_landmarks")
def test_the_demo_runs_and_runs_again(cli, monkeypatch, dinov2):
    monkeypatch.setattr(demo, "DEMO_OPTIONS", {**demo.DEMO_OPTIONS, "model": dinov2, "image_size": 16})
    monkeypatch.setattr(demo, "ROUNDS", 1)
    Path("runs/demo/demo-digits").mkdir(parents=True)
    Path("runs/demo/model.json").write_text("from an earlier demo")
    printed = cli("demo").out
    assert "labels wrong. dubio flagged" in printed
    assert "next 20 cards" in printed
    assert len(pd.read_csv("runs/demo/label_issues.csv")) == 1497


def test_the_demo_leaves_another_run_alone(cli, run):
    assert "already holds a run" in cli("demo", "--out", run, status=2).err


def test_the_command_line_overrides_the_config_even_with_a_default(cli, shop, backbone):
    Path("dubio.toml").write_text(f"model = '{backbone}'\nmethod = 'ce'\nseed = 3\ncrop-scale = 0.8\ntune = false")
    cli("train", shop.test, "--out", "run", "--config", "dubio.toml", "--seed", 0, "--no-flip")
    settings = json.loads(Path("run/model.json").read_text())["settings"]
    assert [settings[name] for name in ("method", "seed", "crop_scale", "flip")] == ["ce", 0, 0.8, False]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train nowhere --out new", "no file or folder 'nowhere'"),
        ("train PHOTOS", "--out"),
        ("train PHOTOS --out RUN", "already holds a run"),
        ("train PHOTOS --out PHOTOS/run", "is inside"),
        ("train PHOTOS --out labels.csv", "is a file"),
        ("train PHOTOS --out labels.csv/run", "Cannot write"),
        ("train PHOTOS --out new --epochs 0", "--epochs must be between"),
        ("train PHOTOS --out new --method best", "uanll"),
        ("train PHOTOS --out new --device tpu", "no device 'tpu'"),
        ("train PHOTOS --out new --model cnn9 --finetune", "Leave out --finetune"),
        ("train PHOTOS --out new --model owner/not-downloaded", "--model cnn9"),
        ("train PHOTOS --out new --config labels.csv", "is not TOML"),
        ("train PHOTOS --out new --config typo.toml", "Did you mean 'epochs'"),
        ("predict PHOTOS RUN", "is not a run folder"),
        ("predict RUN", "No images were given"),
        ("predict RUN PHOTOS --max-error 5", "0.05 means 5%"),
        ("predict RUN PHOTOS --views 0", "--views must be between"),
        ("predict RUN PHOTOS --out labels.csv", "does not hold dubio's predictions"),
        ("predict RUN PHOTOS --out RUN", "is a folder"),
        ("evaluate RUN PHOTOS --bins 0", "--bins must be between"),
        ("review RUN PHOTOS --out labels.csv", "`dubio review` did not write it"),
        ("review RUN PHOTOS --out new.html --count 0", "--count must be between"),
        ("review RUN PHOTOS --out new.html", "readable and new to the run"),
        ("clean RUN PHOTOS --out labels.csv", "`dubio clean` did not write it"),
        ("clean RUN labels.csv --out labels.csv", "only reads"),
        ("clean RUN PHOTOS --out PHOTOS/clean", "only reads"),
        ("clean RUN PHOTOS --out RUN", "a new folder"),
        ("clean RUN PHOTOS --out new.xlsx", "--out new.csv"),
        ("trian", "train"),
    ],
)
def test_a_mistake_gets_a_message_and_changes_nothing(cli, shop, command, message):
    Path("labels.csv").write_text("path,label\n")
    Path("typo.toml").write_text("epoch = 3")
    arguments = [word.replace("PHOTOS", str(shop.photos)).replace("RUN", str(shop.run)) for word in command.split()]
    captured = cli(*arguments, status=2)
    assert message in captured.err
    assert captured.out == ""
    assert sorted(path.name for path in Path().iterdir()) == ["labels.csv", "typo.toml"]
    assert Path("labels.csv").read_text() == "path,label\n"


def test_names_stay_text(cli, backbone):
    images, labels = pictures(9, seed=0)
    names = {"blue": "=SUM(A1)", "green": "[bold]\x1b[2J", "red": "a|b"}
    write_folders("photos", images, [names[label] for label in labels])
    captured = cli("train", "photos", "--out", "run", "--model", backbone, "--label-map", "a|b=a|b")
    assert "\x1b" not in captured.out + captured.err
    assert r"[bold]\x1b[2J" in captured.out
    predictions = pd.read_csv(io.StringIO(cli("predict", "run", "photos").out))
    assert "'=SUM(A1)" in set(predictions.label)
    assert predictions.candidates.str.contains(r"a\|b", regex=False).any()


def test_help_imports_no_torch():
    script = "import sys; from dubio._cli import main; main(['train', '--help']); sys.exit('torch' in sys.modules)"
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "--crop-scale" in finished.stdout
    assert not list(Path().iterdir())


def test_clearing_the_cache_leaves_other_files(cli, backbone, monkeypatch, tmp_path):
    monkeypatch.setenv("DUBIO_CACHE", str(tmp_path))
    (tmp_path / "mine.txt").write_text("mine")
    dubio.train(*pictures(12, seed=0), model=backbone, epochs=1)
    assert str(tmp_path) in cli("cache").out
    assert sorted(file.name.partition("-")[0] for file in tmp_path.iterdir()) == ["features", "mine.txt"]
    cli("cache", "--clear")
    assert [file.name for file in tmp_path.iterdir()] == ["mine.txt"]


@pytest.mark.parametrize("name", ["train", "predict", "evaluate", "tune", "review", "calibrate", "clean", "export"])
def test_an_option_has_one_name_in_the_shell_and_in_python(name):
    arguments = app[name].assemble_argument_collection()
    flags = {each.name[2:].replace("-", "_") for each in arguments if each.name.startswith("--")}
    function = dubio.train if name == "train" else getattr(dubio.Model, name)
    keywords = {key for key, each in inspect.signature(function).parameters.items() if each.kind == each.KEYWORD_ONLY}
    keywords |= set(vars(TrainSettings())) if name == "train" else set()
    assert keywords <= flags
    of_server = {"port", "browser"} if name == "review" else set()
    assert flags - keywords <= {"out", "json", "device"} | of_server  # In Python the device belongs to `load`.
