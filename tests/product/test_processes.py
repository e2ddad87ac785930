"""Real processes on gloo over loopback, against one process that does the same steps."""

import json
import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

from dubio._audit.unrelated import unrelated_pictures
from pictures import mislabel, pictures, write_folders, write_transformer

PROGRAM = Path(__file__).parent / "under_torchrun.py"
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="The program forks.")


@pytest.fixture(scope="module")
def runs(tmp_path_factory, backbone):
    folder = tmp_path_factory.mktemp("processes")
    images, labels = pictures(117, seed=0)
    paths = write_folders(folder / "photos", images, mislabel(labels, 0.2))
    nine = write_folders(folder / "nine", *pictures(9, seed=1))
    arguments = [folder / "photos", folder / "nine", backbone, write_transformer(folder / "transformer")]
    for name in ("one", "two"):
        (folder / name).mkdir()
    settings = {"DUBIO_CACHE": str(folder / "two" / "cache"), "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    settings["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    command = [sys.executable, PROGRAM, *arguments]
    finished = subprocess.run(command, cwd=folder / "two", env=os.environ | settings, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return SimpleNamespace(one=folder / "one", two=folder / "two", paths=paths, nine=nine, finished=finished)


def records(runs, step, count=2):
    return [json.loads((runs.two / f"{step}-{rank}.json").read_text()) for rank in range(count)]


def test_each_process_scans_its_own_share_of_the_files(runs):
    for step, count in {"killed": 3, "frozen": 2}.items():
        shares = [record["scanned"] for record in records(runs, step, count)]
        assert sorted(path for share in shares for path in share) == sorted(map(str, runs.paths))
        assert min(map(len, shares)) > 0.8 * len(runs.paths) / count


def test_a_lost_machine_costs_only_its_unfinished_part(runs):
    before, after = records(runs, "killed", 3), records(runs, "frozen")
    assert json.loads((runs.two / "exits.json").read_text()) == [0, 0, -signal.SIGKILL]
    assert [record["status"] for record in before[:2]] == [2, 2]
    assert runs.finished.stderr.count("Cannot reach the other processes") == 2
    assert [len(record["looked_at"]) for record in before] == [24, 24, 12]
    assert min(len(record["looked_at"]) for record in after) > 20
    looked_at = [path for record in before + after for path in record["looked_at"]]
    assert sorted(looked_at) == sorted(map(str, [*runs.paths, *unrelated_pictures().sources]))


def test_one_process_writes_and_prints(runs):
    assert [record["writes"] for record in records(runs, "frozen")] == [1, 0]
    # One process alone finishes two trainings, and the two finish four.
    assert runs.finished.stdout.count("Next") == 2 + 4


def test_every_process_gets_the_features_of_one_process(runs):
    alone = np.load(runs.one / "features-0.npy")
    assert np.flatnonzero(np.isnan(alone).any(1)).tolist() == [20]
    for rank in range(2):
        np.testing.assert_array_equal(np.load(runs.two / f"features-{rank}.npy"), alone)


@pytest.mark.parametrize("name", ["model.json", "model.safetensors", "label_issues.csv"])
def test_a_frozen_run_is_that_of_one_process(runs, name):
    assert [record["status"] for record in records(runs, "tune")] == [0, 0]
    assert (runs.two / "frozen" / name).read_bytes() == (runs.one / "frozen" / name).read_bytes()


def test_nine_images_give_the_rows_and_scores_of_one_process(runs):
    assert len(pd.read_csv(runs.two / "nine.csv")) == 9
    pd.testing.assert_frame_equal(pd.read_csv(runs.two / "nine.csv"), pd.read_csv(runs.one / "nine.csv"))
    first, second = (set(record["looked_at"]) for record in records(runs, "predict"))
    assert (len(first), len(second), first | second) == (5, 4, set(map(str, runs.nine)))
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


@pytest.mark.parametrize("step", ["taken", "different", "different-scan"])
def test_a_mistake_stops_every_process(runs, step):
    assert [record["status"] for record in records(runs, step)] == [2, 2]
