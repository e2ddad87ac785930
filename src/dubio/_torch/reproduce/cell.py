"""One cell: train, then measure."""

import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dubio._arrays import Array
from dubio._data.dataset import Dataset
from dubio._models.stored import StoredBackbone
from dubio._noise.calibration import Calibration
from dubio._noise.labels import Labels
from dubio._noise.targets import Targets
from dubio._ood import CosineSimilarity, Density, OodDetector
from dubio._run.fitting import train_run
from dubio._settings import TrainSettings
from dubio._torch.devices import Runtime, explained_gpu_errors
from dubio._torch.models.pretrained import untrained_cnn9
from dubio._torch.reproduce import protocol, uncertainty, views
from dubio._torch.reproduce.cifar import CLASSES, Cifar
from dubio._torch.reproduce.memorising import Watched, WatchedTrainer, agreement
from dubio._torch.reproduce.protocol import MAIN_ROWS, VIEW_SCALE, VIEWS, Cell, Profile
from dubio._torch.reproduce.results import Result
from dubio._torch.reproduce.views import Bank, Viewer
from dubio._torch.training.ensemble import train_networks
from dubio._torch.training.recipe import NetworkTask
from dubio._training.checkpoint import Checkpoint

_SECONDS_BETWEEN_CHECKPOINTS = 60
_SMOOTHED_ROWS = ("uanll", "mse", "gls", "dubio")


def run_cell(cell: Cell, profile: Profile, cifar: Cifar, device: str, workspace: Path) -> Result:
    """Training continues from a checkpoint in `workspace`, if there is one."""
    start, cpu_start, runtime = time.monotonic(), time.process_time(), protocol.fastest_runtime(device)
    dataset, true_labels = protocol.cell_dataset(cell, profile, cifar)
    settings = protocol.cell_settings(cell, profile, device)
    with runtime.seeded(cell.seed), explained_gpu_errors():
        checkpoint = _OccasionalCheckpoint(workspace, dataset, settings)
        checkpoint.check()
        viewer, calibration, history, watched = _train(cell, profile, dataset, settings, runtime, checkpoint)
    wrong_share = float(np.mean(dataset.images.labels != true_labels))
    result = Result(cell, profile, _machine(runtime), wrong_share, history)
    if runtime.device.type == "cpu" and protocol.pays_to_compile(runtime, VIEWS * profile.test):
        viewer.backbone.compile()
    with runtime.seeded(0):  # Every cell sees the same test crops.
        measuring = _Measuring(result, viewer, calibration, dataset, cifar)
        if cell.method in MAIN_ROWS and not profile.brief:
            measuring.in_full()
        else:
            measuring.in_brief()
        if watched:
            measuring.memorising(watched, true_labels)
    result.seconds, result.cpu_seconds = time.monotonic() - start, time.process_time() - cpu_start
    return result


def _train(
    cell: Cell, profile: Profile, dataset: Dataset, settings: TrainSettings, runtime: Runtime, checkpoint: Checkpoint
) -> tuple[Viewer, Calibration, list[dict[str, float]], Watched | None]:
    backbone = untrained_cnn9(profile.width, dropout=profile.dropout)
    if cell.method == "dubio":
        run, _ = train_run(dataset, settings, checkpoint=checkpoint, backbone=StoredBackbone.of(backbone))
        return Viewer(run.backbone.module(), run.head, runtime), run.calibration, run.history, None
    labels = Labels.single(dataset.images.labels)
    task = NetworkTask(backbone, dataset.images, labels, dataset.split == "val", len(CLASSES), settings, runtime)
    recipe = protocol.published_recipe(profile)
    kind = WatchedTrainer if cell.method in MAIN_ROWS else protocol.PublishedTrainer
    trained = train_networks(task, recipe, Targets.trusting(labels), checkpoint, kind)
    watched = trained if isinstance(trained, Watched) else None
    return Viewer.of(trained.classifier, runtime), Calibration.identity(len(CLASSES)), trained.history, watched


class _Measuring:
    def __init__(
        self, result: Result, viewer: Viewer, calibration: Calibration, dataset: Dataset, cifar: Cifar
    ) -> None:
        self._result, self._viewer, self._calibration, self._cifar = result, viewer, calibration, cifar
        self._dataset = dataset
        pixels, held_out = np.array(dataset.images.sources), dataset.split == "val"
        self._training, self._training_labels = pixels[~held_out], dataset.images.labels[~held_out]
        self._validation, self._given = pixels[held_out], dataset.images.labels[held_out]
        self._test, self._true = cifar.test_pixels[: result.profile.test], cifar.test_labels[: result.profile.test]

    def in_brief(self) -> None:
        self._score(self._viewer.bank(self._test, VIEWS))

    def in_full(self) -> None:
        result, calibration, depth = self._result, self._calibration, self._result.profile.bank_depth
        bank = self._viewer.wide_bank(self._test, depth)
        self._score(bank)
        validation = self._viewer.wide_bank(self._validation, depth)
        scale, threshold = views.swarm(validation, self._given, calibration, result.cell.seed)
        result.swarm = {"scale": scale, "threshold": threshold}
        result.accuracy |= views.voted(bank.at(scale), self._true, calibration, views.HARD_RULES, threshold)
        result.sweeps = views.sweeps(bank, self._true, calibration)
        self._measure_uncertainty()

    def memorising(self, watched: Watched, true_labels: Array) -> None:
        result, images, held_out = self._result, self._dataset.images, self._dataset.split == "val"
        answers = watched.answers | {result.best_epoch: self._viewer.answers(np.array(images.sources))}
        result.agreement = {
            epoch: agreement(answers[epoch], images.labels, true_labels, held_out) for epoch in sorted(answers)
        }
        last = Viewer.of(watched.last, self._viewer.runtime)
        result.last_accuracy = {
            "whole": views.one_view(last.whole(self._test), self._true, self._calibration),
            "cropped": views.one_view(last.bank(self._test, 1).outputs, self._true, self._calibration),
        }

    def _score(self, bank: Bank) -> None:
        result, calibration, cropped = self._result, self._calibration, bank.at(VIEW_SCALE)
        result.accuracy = {
            "whole": views.one_view(self._viewer.whole(self._test), self._true, calibration),
            "cropped": views.one_view(cropped, self._true, calibration),
            **views.voted(cropped, self._true, calibration, views.SOFT_RULES),
        }
        smoothing = protocol.SMOOTHING if result.cell.method in _SMOOTHED_ROWS else 0
        validation = self._viewer.bank(self._validation, 1).outputs
        result.ece = views.calibration_errors(cropped, self._true, validation, self._given, smoothing)

    def _measure_uncertainty(self) -> None:
        result, viewer = self._result, self._viewer
        if viewer.head.readout.has_variance:
            cropped = viewer.bank(self._validation, 1, result.profile.crop_scale).outputs
            result.variance = uncertainty.variance_against_error(cropped, self._given)
            if (votes := self._cifar.votes()) is not None:
                result.variance |= uncertainty.against_people(viewer.whole(self._cifar.test_pixels), votes)
        features, labels = viewer.features(self._training)[:, 0], self._training_labels
        each_alone, everyone, random = np.arange(len(labels)), np.ones(len(labels), bool), np.random.default_rng(0)
        novelties: dict[str, OodDetector] = {
            "neighbours": CosineSimilarity.fit(features, labels, each_alone, everyone, random),
            "gmm": Density.fit(features, labels, each_alone, everyone, random),
        }
        result.other_images = uncertainty.on_other_images(viewer, self._test, self._true, novelties)


class _OccasionalCheckpoint(Checkpoint):
    """It saves at most once a minute, because on a GPU saving takes about as long as an epoch."""

    _written = time.monotonic()

    def save(self, state: dict[str, Tensor]) -> None:
        if time.monotonic() - self._written > _SECONDS_BETWEEN_CHECKPOINTS:
            super().save(state)
            self._written = time.monotonic()


def _machine(runtime: Runtime) -> str:
    if runtime.device.type == "cuda":
        hardware = torch.cuda.get_device_name(runtime.device)
    else:
        hardware = f"{torch.cpu.get_capabilities()['cpu_name']} ({runtime.device}, threads: {torch.get_num_threads()})"
    return f"{hardware}, {runtime.precision}, torch {version('torch')}"
