import functools
import multiprocessing
import os
import random
import resource
import shlex
import shutil
import signal
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
import torch

import dubio
from dubio._audit.unrelated import unrelated_pictures
from dubio._cache import FeatureCache
from dubio._cli import main
from dubio._files import creating_folder
from dubio._inference.features import FeatureExtractor
from dubio._inference.predictor import Predictor
from dubio._settings import SCRATCH_MODELS
from dubio._torch.devices import Runtime
from dubio._torch.training.trainer import Trainer
from dubio._training.checkpoint import Checkpoint
from pictures import mislabel, pictures, write_folders


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    images, labels = pictures(150, seed=3)
    write_folders(folder, images, mislabel(labels, 0.2))
    return folder


@pytest.fixture(autouse=True)
def _own_cache_and_one_thread(tmp_path, monkeypatch, quick_probe):
    """A forked child must not meet a pool of threads that its parent started."""
    monkeypatch.setenv("DUBIO_CACHE", str(tmp_path / "cache"))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def _features_in_three_chunks(monkeypatch):
    monkeypatch.setattr(Runtime, "batch_size", lambda *_: 32)


@pytest.fixture
def finetune(photos, backbone):
    options = ["--model", backbone, "--finetune", "--epochs", "3", "--no-tune"]
    return ["train", str(photos), *options]


def on_call(patch, owner, name, count, event):
    original, calls = getattr(owner, name), iter(range(count - 1, -(10**9), -1))

    def counted(*arguments, **options):
        if next(calls) == 0:
            event()
        return original(*arguments, **options)

    patch.setattr(owner, name, counted)


def press_ctrl_c():
    raise KeyboardInterrupt


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def in_child(arguments, prepare=lambda: None):
    def work():
        prepare()
        sys.exit(main(arguments))

    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    return child


def exit_code(child):
    child.join(600)  # Only so that a hang fails.
    child.kill()
    return child.exitcode


def contents(run):
    return {file.name: file.read_bytes() for file in Path(run).iterdir()}


def cached_features():
    found = {}
    for file in Path("cache").glob("features-*.sqlite"):
        with closing(sqlite3.connect(file)) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            if connection.execute("SELECT name FROM sqlite_master").fetchall():
                found |= dict(connection.execute("SELECT key, value FROM features"))
    return found


def unbroken(cli, arguments):
    """The files and the features of a run that nothing stopped, which leaves an empty cache."""
    cli(*arguments, "--out", "unbroken")
    features = cached_features()
    for file in Path("cache").glob("*"):
        file.unlink()
    return contents("unbroken"), features


def test_kill_9_at_each_stage_loses_nothing(cli, finetune, run):
    expected, features = unbroken(cli, finetune)
    earlier = dubio.load(run).label_issues()
    command = [*finetune, "--out", str(run), "--overwrite", "--resume"]
    stages = [
        (FeatureCache, "write", 2),
        (Trainer, "_loss", 6),  # in the second epoch
        (os, "fsync", 1),  # with a checkpoint written, but not yet in place
        (Path, "rename", 1),  # with the run written, but not yet committed
    ]
    for stage in stages:
        prepare = functools.partial(on_call, pytest.MonkeyPatch(), *stage, kill)
        assert exit_code(in_child(command, prepare)) == -signal.SIGKILL
        assert dubio.load(run).label_issues().equals(earlier)
        assert set() < cached_features().items() <= features.items()
    prepare = functools.partial(on_call, pytest.MonkeyPatch(), Checkpoint, "remove", 1, kill)
    assert exit_code(in_child(command, prepare)) == -signal.SIGKILL
    assert "Resuming after epoch 3" in cli(*finetune, "--out", run, "--resume").err
    assert contents(run) == expected


def test_kill_9_at_random_moments_loses_nothing(cli, finetune, run):
    start = time.monotonic()
    expected, features = unbroken(cli, finetune)
    duration, moments = time.monotonic() - start, random.Random(0)
    command = [*finetune, "--out", str(run), "--overwrite", "--resume"]
    for _ in range(5):
        child = in_child(command)
        child.join(moments.uniform(0.05, 0.5) * duration)
        child.kill()
        assert exit_code(child) in (0, -signal.SIGKILL)
        assert len(dubio.load(run).label_issues()) in (450, 150)
        assert cached_features().items() <= features.items()
    cli(*command)
    assert contents(run) == expected


@pytest.mark.parametrize(("room", "place"), [(20_000, "cache file"), (150_000, "checkpoint.safetensors")])
def test_a_disk_that_fills_is_named_and_loses_nothing(finetune, run, capfd, room, place):
    earlier = contents(run)
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (room, room))
    assert exit_code(in_child([*finetune, "--out", str(run), "--overwrite"], limit)) == 2
    assert place in capfd.readouterr().err
    assert contents(run) == earlier
    assert all(len(value) == 4 * 32 for value in cached_features().values())


def test_two_runs_share_a_cache(cli, photos, backbone):
    command = ["train", str(photos), "--model", backbone]
    expected, features = unbroken(cli, command)
    children = [in_child([*command, "--out", out]) for out in "ab"]
    assert [exit_code(child) for child in children] == [0, 0]
    assert contents("a") == contents("b") == expected
    assert cached_features() == features


@pytest.mark.parametrize("method", ["uanll", "ce"])
def test_ctrl_c_prints_the_command_that_resumes(cli, photos, monkeypatch, method):
    monkeypatch.setitem(SCRATCH_MODELS, "cnn9-small", 16)  # A narrower network, as what it learns does not matter.
    command = [
        "train",
        photos,
        "--model",
        "cnn9-small",
        "--image-size",
        28,
        "--epochs",
        2,
        "--no-tune",
        "--method",
        method,
    ]
    expected, _ = unbroken(cli, command)
    on_call(monkeypatch, Trainer, "_loss", 4, press_ctrl_c)
    printed = cli(*command, "--out", "my run", status=130).err.splitlines()[-1]
    assert "Resuming after epoch 1" in cli(*shlex.split(printed)[1:]).err
    assert contents("my run") == expected
    assert "already finished" in cli(*shlex.split(printed)[1:]).err
    assert "finished run on other data, checks or options" in cli(*shlex.split(printed)[1:], "--seed", 1, status=2).err


def test_resuming_keeps_the_features_already_computed(cli, photos, backbone, monkeypatch):
    command = ["train", photos, "--model", backbone, "--no-tune", "--no-flip"]
    expected, _ = unbroken(cli, command)
    on_call(monkeypatch, FeatureCache, "write", 2, press_ctrl_c)
    cli(*command, "--out", "run", status=130)
    computed, forward = [], FeatureExtractor._forward
    monkeypatch.setattr(
        FeatureExtractor,
        "_forward",
        lambda self, pixels, *views: computed.extend(pixels) or forward(self, pixels, *views),
    )
    cli(*command, "--out", "run", "--resume")
    assert len(computed) == 150 - 64 + len(unrelated_pictures())
    assert contents("run") == expected


def test_unfinished_training_is_continued_only_as_it_began(cli, finetune, shop, monkeypatch):
    on_call(monkeypatch, Trainer, "_loss", 6, press_ctrl_c)
    cli(*finetune, "--out", "run", status=130)
    unfinished = contents("run")
    assert "Pass --resume" in cli(*finetune, "--out", "run", status=2).err
    assert "--seed (it was 0)" in cli(*finetune, "--out", "run", "--resume", "--seed", 1, status=2).err
    assert "images or labels" in cli("train", shop.test, *finetune[2:], "--out", "run", "--resume", status=2).err
    assert "--resume" in cli("predict", "run", shop.test, status=2).err
    assert contents("run") == unfinished

    whole = unfinished["checkpoint.safetensors"]
    for damaged in (whole[:100], whole[:-1] + bytes([whole[-1] ^ 1])):
        Path("run/checkpoint.safetensors").write_bytes(damaged)
        assert "checkpoint.safetensors is damaged" in cli(*finetune, "--out", "run", "--resume", status=2).err
    assert "Resuming" not in cli(*finetune, "--out", "run", "--overwrite").err


def test_stopped_predictions_keep_their_rows_and_the_earlier_file(cli, shop, monkeypatch):
    cli("predict", shop.run, shop.test, "--views", 20, "--out", "predictions.csv")
    earlier = Path("predictions.csv").read_text()
    on_call(monkeypatch, Predictor, "_rows", 2, press_ctrl_c)
    cli("predict", shop.run, shop.test, "--views", 20, "--out", "predictions.csv", status=130)
    assert Path("predictions.csv").read_text() == earlier
    partial = Path("predictions.csv.partial").read_text()
    assert earlier.startswith(partial)
    assert 1 < partial.count("\n") < 300


def test_a_second_predict_to_one_file_is_refused(cli, shop, monkeypatch):
    command, second = ["predict", str(shop.run), "--out", "predictions.csv"], []
    on_call(monkeypatch, Predictor, "_rows", 1, lambda: second.append(main([*command, str(shop.photos)])))
    assert "Another dubio is writing to" in cli(*command, shop.test).err
    assert second == [2]
    assert Path("predictions.csv").read_text().count("/test/") == 300
    assert {path.name for path in Path().iterdir()} <= {"predictions.csv", "cache"}


def hidden():
    return {path.name for path in Path().glob(".*")}


def test_the_next_clean_removes_what_a_killed_one_left(cli, shop):
    command = ["clean", str(shop.run), str(shop.photos), "--out"]
    prepare = functools.partial(on_call, pytest.MonkeyPatch(), shutil, "copyfile", 3, kill)
    assert exit_code(in_child([*command, "killed"], prepare)) == -signal.SIGKILL
    assert hidden()
    with creating_folder(Path("live")) as live:
        (live / "photo.png").touch()
        cli(*command, "clean")
        assert "Another dubio is writing to" in cli(*command, "live", status=2).err
    assert (hidden(), Path("live/photo.png").exists()) == (set(), True)


def test_a_hidden_folder_that_is_not_dubios_stays():
    others = {".my_notes.partial", ".dubio-notes.partial"}
    for name in others:
        Path(name, "new").mkdir(parents=True)
    with creating_folder(Path("out")):
        assert hidden() >= others
