"""Two real processes on gloo over loopback, against one process that runs the same program."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import safetensors.torch
import torch

from dubio._audit.unrelated import unrelated_pictures
from pictures import mislabel, pictures, write_folders, write_transformer

PROGRAM = Path(__file__).parent / "under_torchrun.py"
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory, backbone):
    folder = tmp_path_factory.mktemp("processes")
    images, labels = pictures(117, seed=0)
    paths = write_folders(folder / "photos", images, mislabel(labels, 0.2))
    nine = write_folders(folder / "nine", *pictures(9, seed=1))
    arguments = [folder / "photos", folder / "nine", backbone, write_transformer(folder / "transformer")]
    printed = {}
    for name, launcher in {"one": [], "two": [*TORCHRUN, "--local-addr=127.0.0.1"]}.items():
        (folder / name).mkdir()
        settings = {"DUBIO_CACHE": str(folder / name / "cache"), "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
        settings["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        command = [sys.executable, *launcher, PROGRAM, *arguments]
        finished = subprocess.run(command, cwd=folder / name, env=os.environ | settings, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stderr
        printed[name] = finished.stdout
    return SimpleNamespace(one=folder / "one", two=folder / "two", paths=paths, nine=nine, printed=printed)


def records(runs, step):
    return [json.loads((runs.two / f"{step}-{rank}.json").read_text()) for rank in range(2)]


def test_each_image_is_looked_at_once_and_one_process_writes(runs):
    first, second = records(runs, "frozen")
    assert sorted(first["looked_at"] + second["looked_at"]) == sorted(
        map(str, [*runs.paths, *unrelated_pictures().sources])
    )
    assert min(len(first["looked_at"]), len(second["looked_at"])) > 40
    assert (first["writes"], second["writes"]) == (1, 0)
    assert runs.printed["two"].count("Next") == runs.printed["one"].count("Next")


@pytest.mark.parametrize("name", ["model.json", "model.safetensors", "label_issues.csv"])
def test_a_frozen_run_is_that_of_one_process(runs, name):
    assert [record["status"] for record in records(runs, "tune")] == [0, 0]
    assert (runs.two / "frozen" / name).read_bytes() == (runs.one / "frozen" / name).read_bytes()


def test_nine_images_give_the_rows_and_scores_of_one_process(runs):
    assert len(pd.read_csv(runs.two / "nine.csv")) == 9
    pd.testing.assert_frame_equal(pd.read_csv(runs.two / "nine.csv"), pd.read_csv(runs.one / "nine.csv"))
    first, second = (set(record["looked_at"]) for record in records(runs, "predict"))
    assert (len(first), len(second), first | second) == (6, 3, set(map(str, runs.nine)))
    assert records(runs, "scores") == [json.loads((runs.one / "scores-0.json").read_text())] * 2


def test_each_image_is_learnt_once_an_epoch(runs):
    first, second = (record["learnt"] for record in records(runs, "transformer"))
    alone = json.loads((runs.one / "transformer-0.json").read_text())["learnt"]
    assert Counter(first + second) == Counter(alone) == dict.fromkeys(range(len(alone) // 3), 3)
    assert len(first) > len(second) > 0.9 * len(first)


def test_without_batch_norm_the_weights_and_each_images_state_are_those_of_one_process(runs):
    alone = safetensors.torch.load_file(runs.one / "state-0")
    first, second = (safetensors.torch.load_file(runs.two / f"state-{rank}") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    compared = [name for name in alone if name.startswith(("memory", "best.head", "history"))]
    torch.testing.assert_close(
        [first[name] for name in compared], [alone[name] for name in compared], rtol=0, atol=1e-3
    )
    assert first["memory.recent"].sum(1) == pytest.approx(1 - 0.7**3, abs=1e-2)
    assert first["memory.recent"].std() > 0.1 * 0.657 / 3


def test_two_processes_resume_exactly(runs):
    assert [record["status"] for step in ("stopped", "resumed") for record in records(runs, step)] == [130, 130, 0, 0]
    resumed, unbroken = ((runs.two / name / "model.safetensors").read_bytes() for name in ("resumed", "unbroken"))
    assert resumed == unbroken


@pytest.mark.parametrize("step", ["taken", "different"])
def test_a_mistake_stops_every_process(runs, step):
    assert [record["status"] for record in records(runs, step)] == [2, 2]
