"""What a user's program relies on: the installed command, the public names, and the documented files and columns."""

import json
import sys
from importlib.metadata import entry_points

import pandas as pd
import pytest

import dubio
from pictures import CLASSES, pictures, write_backbone, write_folders

PREDICTED = ["path", "label", "confidence", "status"]


@pytest.mark.filterwarnings("ignore:Cyclopts application invoked without tokens")
def test_the_command_and_the_library_do_the_documented_job(tmp_path_factory, monkeypatch, capsys):
    def shell(*arguments):
        [script] = entry_points(group="console_scripts", name="dubio")
        monkeypatch.setattr(sys, "argv", ["dubio", *arguments])
        assert script.load()() == 0
        return capsys.readouterr().out

    write_folders("photos", *pictures(60, seed=0, blur=10))
    write_folders("new", *pictures(12, seed=1, blur=10))
    shell("train", "photos", "--out", "run", "--model", write_backbone(tmp_path_factory.mktemp("model")), "--no-tune")
    shell("predict", "run", "new", "--out", "predictions.csv")
    assert json.loads(shell("evaluate", "run", "new", "--json"))["accuracy"] > 0.9

    model, written = dubio.load("run"), pd.read_csv("predictions.csv")
    assert model.classes == CLASSES
    assert list(written)[:4] == list(model.predict("new"))[:4] == PREDICTED
    assert written.label.tolist() == model.predict("new").label.tolist()
    for issues in (pd.read_csv("run/label_issues.csv"), model.label_issues()):
        assert {"path", "given", "suggested", "score", "flagged"} <= set(issues)
