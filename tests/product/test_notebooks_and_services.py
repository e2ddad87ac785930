"""dubio inside other programs: a notebook, a service, a job with a log."""

import io
import itertools
import logging
import os
import pickle
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import dubio
from dubio import _console
from dubio._report.gallery import Card, Gallery
from dubio._report.notebook import model_html
from dubio._run.run import Run
from pictures import pictures, write_folders

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def files():
    return write_folders("new", *pictures(24, seed=3, blur=10))


@pytest.fixture
def logger():
    yield (logger := logging.getLogger("dubio"))
    logger.setLevel(logging.INFO)


def test_a_notebook_shows_pictures_and_no_warning(shop, dinov2):
    cells = [
        f"import dubio; model = dubio.train({str(shop.photos)!r}, model={dinov2!r}, tune=False); model",
        "model.label_issues().query('flagged').head(3)",
        "model.label_issues().groupby('given').score.mean().to_frame()",
        "import pickle; assert b'dubio._' not in pickle.dumps(model.label_issues())",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    home = {"IPYTHONDIR": str(Path("ipython").absolute()), "JUPYTER_RUNTIME_DIR": str(Path.cwd())}
    nbclient.NotebookClient(notebook, timeout=300, kernel_name="python3").execute(env=os.environ | home)
    model, issues, means = (cell.outputs[-1].data["text/html"] for cell in notebook.cells[:3])
    assert (model.count("<img"), issues.count("<img"), means.count("<img")) == (12, 3, 0)
    assert "stand out as wrong" in model
    printed = "".join(output.get("text", "") for cell in notebook.cells for output in cell.outputs)
    assert "Found 450 images" in printed
    assert not any(word in printed for word in ("Warning", "widgets", "\x1b"))


def test_names_stay_text_in_a_notebook():
    issues = pd.DataFrame({"path": ['"><b>'], "given": ["<script>"], "suggested": ["a\u202e"], "flagged": [True]})
    page = model_html("<i>", issues, Gallery(cards=[Card('"><b>', "", "", 1, "", "AAAA")]))
    assert "&lt;script&gt;" in page
    assert not any(text in page for text in ("<script>", "<i>", '"><b>', "\u202e"))


def test_logging_silences_the_library(backbone, logger, capfd, files):
    logger.setLevel(logging.WARNING)
    dubio.train("new", model=backbone, epochs=1, tune=False).predict([*files, "gone.png"])
    assert capfd.readouterr() == ("", "")


def test_a_log_gets_a_line_now_and_then_and_a_terminal_a_bar(monkeypatch, capsys):
    def work(steps):
        with _console.progress("Training", steps) as advance:
            for _ in range(steps):
                advance(1)

    monkeypatch.setattr(_console, "monotonic", itertools.count().__next__)
    work(5)
    work(25)
    lines = ["Training: 10/25, 0:00:15 left", "Training: 20/25, 0:00:05 left", "Training: done in 0:00:26"]
    assert capsys.readouterr().err.splitlines() == lines
    monkeypatch.setattr(sys, "stderr", terminal := type("Terminal", (io.StringIO,), {"isatty": lambda _: True})())
    work(5)
    assert "5/5" in terminal.getvalue()


def test_threads_share_one_set_up_and_get_their_own_answers(shop, files, monkeypatch):
    expected = dubio.load(shop.run).predict(files, views=3)
    calls, set_up = [], Run.predictor
    monkeypatch.setattr(Run, "predictor", lambda *given: calls.append(1) or set_up(*given))
    model = dubio.load(shop.run)
    with ThreadPoolExecutor(8) as pool:
        rows = pd.concat(pool.map(lambda file: model.predict(file.read_bytes(), views=3), files), ignore_index=True)
    pd.testing.assert_frame_equal(rows.drop(columns="path"), expected.drop(columns="path"), atol=1e-3)
    assert len(calls) == 1
    assert pickle.loads(pickle.dumps(model)).predict(files, views=3).label.equals(expected.label)


def test_a_calibration_reaches_a_model_that_has_predicted(run, files):
    model = dubio.load(run)
    model.predict(files)
    model.calibrate(*pictures(240, seed=2, blur=10), max_error=0.1)
    pd.testing.assert_frame_equal(model.predict(files), dubio.load(run).predict(files))


def test_the_service(shop, files, logger, monkeypatch):
    monkeypatch.setenv("DUBIO_RUN", str(shop.run))
    client = TestClient(runpy.run_path(EXAMPLES / "service.py")["app"])
    answer = client.post("/predict", content=files[0].read_bytes(), headers={"content-type": "image/png"}).json()
    assert (answer["label"], answer["status"], answer["candidates"]) == ("blue", "ok", ["blue"])
    assert client.post("/predict", content=b"text", headers={"content-type": "image/png"}).status_code == 422
