import functools
import hashlib
import http.server
import json
import tarfile
import threading
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop

from dubio import DubioError
from dubio._noise.labels import Labels
from dubio._noise.targets import Targets
from dubio._settings import ReproduceSettings
from dubio._torch.models.pretrained import untrained_cnn9
from dubio._torch.reproduce import cell as cell_module
from dubio._torch.reproduce import cifar, memorising, protocol
from dubio._torch.reproduce.protocol import PROFILES, Cell
from dubio._torch.reproduce.results import Difference, read_results
from dubio._torch.reproduce.views import Bank
from dubio._torch.training.ensemble import train_networks
from dubio._torch.training.random_boxes import published_boxes
from dubio._torch.training.recipe import NetworkTask
from dubio._tta.views import ViewOutputs

IMAGES = 40


@pytest.fixture
def data(monkeypatch, tmp_path):
    """Files in the official layout, in which an image's red plane is 25 times its label."""
    monkeypatch.setattr(cifar, "_IMAGES_IN_A_FILE", IMAGES)
    monkeypatch.setitem(PROFILES, "cpu", protocol.Profile(60, 20, 12, 4, 2, 32, 2, 2, 1, 1, seeds=2, complete=False))
    folder = tmp_path / "data/cifar-10-batches-bin"
    folder.mkdir(parents=True)
    for seed, name in enumerate(cifar._FILES):
        records = np.random.default_rng(seed).integers(0, 256, (IMAGES, 3073), np.uint8)
        records[:, 0] = np.arange(IMAGES) % 10
        records[:, 1:1025] = 25 * records[:, :1]
        (folder / name).write_bytes(records.tobytes())
    np.save(folder.parent / "cifar10h-counts.npy", np.random.default_rng(0).integers(1, 9, (IMAGES, 10)))
    return folder.parent


@pytest.fixture
def archive(data, tmp_path, monkeypatch):
    (tmp_path / "served").mkdir()
    with tarfile.open(file := tmp_path / "served/cifar.tar.gz", "w:gz") as packed:
        packed.add(data / "cifar-10-batches-bin", "cifar-10-batches-bin")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=file.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(cifar, "URL", f"http://127.0.0.1:{server.server_port}/{file.name}")
        monkeypatch.setattr(cifar, "MD5", hashlib.md5(file.read_bytes()).hexdigest())
        yield file
        server.shutdown()


def test_the_archive_is_downloaded_once_and_read_in_its_layout(archive):
    first = cifar.read_cifar(Path("new"))
    archive.unlink()
    assert np.array_equal(cifar.read_cifar(Path("new")).pixels, first.pixels)
    assert first.pixels.shape == (5 * IMAGES, 32, 32, 3)
    assert (first.test_pixels[..., 0] == 25 * first.test_labels[:, None, None]).all()


@pytest.mark.parametrize(("fault", "message"), [("cut", "wrong checksum"), ("missing", "404")])
def test_a_bad_download_is_not_kept(archive, fault, message):
    archive.write_bytes(archive.read_bytes()[:-9]) if fault == "cut" else archive.unlink()
    with pytest.raises(DubioError, match=message):
        cifar.read_cifar(Path("new"))
    assert not list(Path("new").iterdir())


def test_a_cut_file_is_named(data):
    (data / "cifar-10-batches-bin/data_batch_3.bin").write_bytes(b"\0" * 3073)
    with pytest.raises(DubioError, match=r"data_batch_3\.bin is cut off"):
        cifar.read_cifar(data)


def test_human_labels_are_read_but_no_other_pickle_is(data):
    images = cifar.read_cifar(data)
    torch.save({"clean_label": images.labels, "worse_label": images.labels[::-1].copy()}, data / "CIFAR-10_human.pt")
    assert np.array_equal(images.human_labels("worst"), images.labels[::-1])
    torch.save({"clean_label": images.labels, "worse_label": images.labels, "x": Path()}, data / "CIFAR-10_human.pt")
    with pytest.raises(DubioError, match="cifar-10-100n"):
        images.human_labels("worst")


@pytest.mark.parametrize(
    ("noise", "wrong", "pairs"),
    [("symmetric", 0.4, 90), ("pair-flip", 0.4, 10), ("one-way", 0.2, 5), ("two-way", 0.32, 8)],
)
def test_each_kind_of_noise_spoils_training_and_validation_labels_alike(noise, wrong, pairs):
    labels = np.arange(50_000) % 10
    images, cell = (
        cifar.Cifar(Path(), np.zeros((50_000, 1)), labels, labels, labels),
        Cell("coteaching", noise, 0.4, 42),
    )
    dataset, true = protocol.cell_dataset(cell, PROFILES["paper"], images)
    given = dataset.images.labels
    for split, size in {"train": 45_000, "val": 5_000}.items():
        assert (dataset.split == split).sum() == size
        assert (given != true)[dataset.split == split].mean() == pytest.approx(wrong, abs=0.02)
    assert len(set(zip(true, given, strict=True))) == 10 + pairs
    assert protocol.cell_settings(cell, PROFILES["paper"], "cpu").forget_rate == pytest.approx(wrong)


def test_the_papers_schedule():
    schedule = protocol.published_recipe(PROFILES["paper"]).schedule
    factors = [schedule.rate_factor(epoch * schedule.steps_per_epoch + 5) for epoch in range(200)]
    assert factors == pytest.approx([1 if epoch < 80 else (200 - epoch) / 120 for epoch in range(200)])


def test_the_papers_crops_are_distributed_as_torchvisions():
    torch.manual_seed(0)
    image = torch.empty(1, 1000, 1000)
    theirs = np.array([RandomResizedCrop.get_params(image, (0.4, 1), (3 / 4, 4 / 3)) for _ in range(2000)]) / 1000
    left, top, width, height, _ = published_boxes(2000, 0.4, flip=False).numpy().T
    for ours, expected in zip(
        (top, left, height, width, width * height), (*theirs.T, theirs[:, 2:].prod(1)), strict=True
    ):
        assert ks_2samp(ours, expected).pvalue > 0.01


def test_a_bank_gives_fifty_views_spread_over_the_scale():
    areas = np.linspace(0.1, 1, 300)
    bank = Bank(ViewOutputs(areas[None, :, None], areas[None]), areas)
    assert bank.at(0.4).log_variance[0] == pytest.approx(np.linspace(0.406, 0.994, 50), abs=0.005)
    assert bank.at(1).views == 1


def test_the_plan_of_each_profile():
    cpu, paper = (protocol.chosen_cells(ReproduceSettings(profile=name)) for name in ("cpu", "paper"))
    assert sum(cell.method == "ce" for cell in cpu) == 3 + 3 + 1
    assert [cell.name for cell in cpu if cell.method == "elr"] == ["elr_two-way40_seed42"]
    long = protocol.chosen_cells(ReproduceSettings(profile="cpu-long"))
    assert {(cell.method, cell.rate) for cell in long} == {("uanll", 0.4), ("ce", 0.4), ("mse", 0.4)}
    assert len(long) == 3 * 3
    assert len(paper) == 13 * 3 * 5
    assert [cell.name for cell in paper[:2]] == ["uanll_two-way40_seed42", "ce_two-way40_seed42"]


@pytest.mark.parametrize(
    ("values", "verdict"),
    [([2, 2.1, 2.2], "held"), ([-2, -2.1, -2.2], "failed"), ([1, 2, 3], "cannot tell"), ([9], "cannot tell")],
)
def test_a_claim_needs_a_clear_difference(values, verdict):
    assert Difference.of(values).verdict == verdict


def test_cells_are_stored_skipped_and_tabled(data, cli, monkeypatch):
    command = ["reproduce", "--data", data, "--out", "out", "--rate", "0.4", "--seed", "42", "--method", "uanll"]
    assert "1 cell to run: about 1 minute" in cli(*command).err
    stored = json.loads(Path("out/cpu/cells/uanll_two-way40_seed42.json").read_text())
    assert list(stored["accuracy"]) == ["whole", "cropped", "MVM", "MVWCo-S", "MVWCe-S", "MVWCo-H", "MVWCe-H"]
    assert "σ² and people" in stored["variance"]

    second = cli(*command, "s2e", "ensemble", "dubio")
    assert "3 cells to run" in second.err
    assert f"| UANLL | one view, whole |  |  | {100 * stored['accuracy']['whole']:.1f} |  |  |  |" in second.out
    assert "|  | MVWCo-S |  |  |  | 92.34 ± 0.66 | 86.69 ± 0.56 | 71.23 ± 1.91 |" in second.out
    assert second.out == Path("out/cpu/tables-two-way.md").read_text("utf-8") + "\n"
    assert Path("out/cpu/figure2-two-way.png").exists()
    assert "Cells:" not in cli("reproduce", "--out", "out", "--tables-only", "--noise", "one-way").out

    monkeypatch.setitem(PROFILES, "cpu", replace(PROFILES["cpu"], epochs=3))
    assert "another scale" in cli(*command, status=2).err


@pytest.mark.skipif(not torch.cuda.is_available(), reason="It needs an NVIDIA GPU, and torch finds none.")
@pytest.mark.parametrize("method", ["uanll", "coteaching", "ensemble", "dubio"])
def test_a_cell_runs_on_cuda(method, data, cli):
    options = ["--rate", "0.4", "--seed", "42", "--method", method, "--device", "cuda"]
    assert "without compilation" not in cli("reproduce", "--data", data, "--out", "out", *options).err
    [result] = read_results(Path("out/cpu"), PROFILES["cpu"])
    assert result.machine.startswith(torch.cuda.get_device_name())
    assert np.isfinite([epoch["training_loss"] for epoch in result.history]).all()


def test_agreement_is_counted_for_each_kind_of_label():
    given, true = np.array([1, 1, 1, 1, 0, 0, 1, 0]), np.zeros(8, int)
    assert memorising.agreement(np.array([1, 1, 1, 0, 0, 2, 0, 0]), given, true, np.arange(8) >= 6) == {
        "wrong labels": 0.75,
        "right labels": 0.5,
        "held-out wrong labels": 0,
        "held-out true classes": 1,
    }


@pytest.fixture
def long_command(data, monkeypatch):
    small = replace(PROFILES["cpu-long"], training=64, validation=20, test=12, width=4, epochs=4, dropout=0.25)
    monkeypatch.setitem(PROFILES, "cpu-long", small)
    return ["reproduce", "--data", data, "--profile", "cpu-long", "--seed", "42", "--method", "uanll"]


def stored_long_cell(out):
    [result] = read_results(Path(out, "cpu-long"), PROFILES["cpu-long"])
    return replace(result, seconds=0, cpu_seconds=0)


def test_a_long_cell_gives_the_best_and_the_last_epoch_also_when_resumed(long_command, cli, monkeypatch):
    losses = iter([3, 1, 2, 2] * 2)
    monkeypatch.setattr(protocol.PublishedTrainer, "_validation_loss", lambda *_: next(losses))
    text = cli(*long_command, "--out", "unbroken").out
    result = stored_long_cell("unbroken")
    assert "| UANLL | 40% two-way | best: 2 |" in text
    assert f"|  |  | last | {100 * result.agreement[4]['wrong labels']:.1f} |" in text
    assert Path("unbroken/cpu-long/memorising-two-way.png").exists()

    monkeypatch.setattr(cell_module, "_SECONDS_BETWEEN_CHECKPOINTS", -1)
    with monkeypatch.context() as stopping:
        stopping.setattr(cell_module._Measuring, "in_brief", mock.Mock(side_effect=DubioError("Stopped.")))
        cli(*long_command, "--out", "resumed", status=2)
    cli(*long_command, "--out", "resumed")
    assert stored_long_cell("resumed") == result


def test_watching_does_not_change_the_training(long_command, data):
    profile, cell, runtime = PROFILES["cpu-long"], Cell("uanll", "two-way", 0.4, 42), protocol.fastest_runtime("cpu")
    dataset, settings = (
        protocol.cell_dataset(cell, profile, cifar.read_cifar(data))[0],
        protocol.cell_settings(cell, profile, "cpu"),
    )
    labels = Labels.single(dataset.images.labels)
    task = NetworkTask(untrained_cnn9(4), dataset.images, labels, dataset.split == "val", 10, settings, runtime)
    plain, watched = (
        train_networks(task, protocol.published_recipe(profile), Targets.trusting(labels), None, kind)
        for kind in (protocol.PublishedTrainer, memorising.WatchedTrainer)
    )
    assert watched.history == plain.history
    repeated = (watched.answers[4] == dataset.images.labels)[task.validation].mean()
    assert repeated == pytest.approx(plain.history[-1]["validation_accuracy"])


def test_a_rate_in_per_cent_or_for_human_labels_is_refused(cli):
    assert "It is a fraction" in cli("reproduce", "--rate", "40", status=2).err
    assert "have no --rate" in cli("reproduce", "--noise", "worst", "--rate", "0.4", status=2).err
