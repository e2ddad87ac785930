"""The contract that every method keeps."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax

import dubio
from dubio._head import fit_head
from dubio._noise.model import LabelNoise
from dubio._settings import SCRATCH_MODELS, MethodName
from dubio._training.checkpoint import Checkpoint
from pictures import mislabel, pictures
from simulated import f1

METHODS = {name: {"method": name} for name in get_args(MethodName)} | {
    "s2e": {"method": "s2e", "trials": 2},
    "negative gls": {"method": "gls", "smoothing": -2},
    "gmm": {"novelty": "gmm"},
}
WHOLE = METHODS | {"ensemble": {"ensemble": 2}}
FINETUNE = {"finetune": True, "epochs": 5, "learning_rate": 1e-3, "tune": False}
SCRATCH = {"model": "cnn9-small", "image_size": 28, "epochs": 4, "batch_size": 16, "tune": False}
CASES = {
    **{f"frozen {name}": options for name, options in METHODS.items()},
    **{f"finetune {name}": options | FINETUNE for name, options in WHOLE.items()},
    "frozen s2e": {"method": "s2e", "trials": 4},
    "scratch uanll": SCRATCH,
}
PROBES = {}


@pytest.fixture(autouse=True)
def _few_samples(monkeypatch):
    """lvcm would spend most of its time drawing a thousand samples for each image."""
    monkeypatch.setattr("dubio._torch.training.methods.lvcm._MOST_IN_A_BATCH", 0)


@pytest.fixture(autouse=True)
def _narrow_scratch_network(monkeypatch):
    monkeypatch.setitem(SCRATCH_MODELS, "cnn9-small", 8)  # Half the width is enough for three colours.


@pytest.fixture
def _shared_probes(monkeypatch):
    """Fine-tuning starts from the very head that the method's frozen case has fitted to the same labels."""

    def fitted_once(features, labels, digests, validation, classes, settings, **rest):
        key = features.tobytes(), repr(replace(settings, tune=False))
        if key not in PROBES:
            PROBES[key] = fit_head(features, labels, digests, validation, classes, settings, **rest)
        return PROBES[key]

    monkeypatch.setattr("dubio._training.frozen.fit_head", fitted_once)


@pytest.mark.usefixtures("_shared_probes")
@pytest.mark.parametrize("options", CASES.values(), ids=CASES)
def test_it_learns_flags_saves_and_loads(options, backbone):
    images, true = pictures(360, seed=0, blur=12)
    given = mislabel(true, 0.2)
    model = dubio.train(images, given, out="run", **{"model": backbone, **options})
    new, new_true = pictures(60, seed=1, blur=12)
    predictions, issues = model.predict(new, probabilities=True), model.label_issues()

    assert (predictions.label == new_true).mean() > 0.9
    assert predictions.variance.notna().all() == (options.get("method", "uanll") == "uanll")
    # ELR's outputs are too sharp to flag as well as the rest, and S2E has only a few random schedules to choose from.
    least = 0.8 if options.get("method") in ("elr", "s2e") else 0.85
    assert f1(issues.flagged.to_numpy()[np.argsort(issues.path.astype(int))], given != true) > least
    pd.testing.assert_frame_equal(dubio.load("run").predict(new, probabilities=True), predictions)
    pd.testing.assert_frame_equal(dubio.load("run").label_issues(), issues)


@pytest.mark.usefixtures("quick_probe")
@pytest.mark.parametrize("options", WHOLE.values(), ids=WHOLE)
def test_stopped_after_every_other_epoch_it_ends_with_the_same_weights(options, backbone, monkeypatch, tmp_path):
    data, options = pictures(24, seed=0), options | FINETUNE | {"model": backbone, "epochs": 3, "noise_model": False}
    options |= {"forget_rate": 0.3} if options.get("method") in ("coteaching", "cnlcu") else {}
    dubio.train(*data, out="unbroken", **options)
    save, saves = Checkpoint.save, []

    def save_and_stop(self, state):
        saves.append(save(self, state))
        if len(saves) % 2 == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", save_and_stop)
    trainings = options.get("trials", 0) + options.get("ensemble", 1)
    for _ in range(3 * trainings // 2):
        with pytest.raises(KeyboardInterrupt):
            dubio.train(*data, out="resumed", resume=True, **options)
    dubio.train(*data, out="resumed", resume=True, **options)
    assert len(saves) == 3 * trainings
    assert (tmp_path / "resumed/model.safetensors").read_bytes() == (
        tmp_path / "unbroken/model.safetensors"
    ).read_bytes()


def test_from_scratch_it_learns_classes_that_the_transition_matrix_runs_together(monkeypatch):
    monkeypatch.setattr(LabelNoise, "transition", lambda _, logits, __: softmax(np.zeros((logits.shape[1],) * 2), 1))
    model = dubio.train(*pictures(180, seed=0, blur=12), **SCRATCH)
    assert model._run.history[-1]["validation_accuracy"] > 0.9


def test_an_ensemble_averages_the_probabilities_of_different_networks(backbone):
    options = FINETUNE | {"model": backbone, "epochs": 1, "noise_model": False}
    data = pictures(30, seed=0)
    runs, images = [dubio.train(*data, ensemble=count, **options)._run for count in (1, 2)], torch.rand(4, 3, 16, 16)
    alone, pair = (run.backbone.module().eval()(images).detach().numpy()[:, None] for run in runs)
    first, second = (softmax(runs[1].head.outputs(pair, np.full(4, member)).logits[:, 0], 1) for member in (0, 1))
    assert first == pytest.approx(softmax(runs[0].head.outputs(alone).logits[:, 0], 1), abs=1e-5)
    assert np.abs(first - second).max() > 1e-3
    pooled = np.exp(runs[1].head.outputs(pair).logits[:, 0])
    assert pooled / pooled.sum(1, keepdims=True) == pytest.approx((first + second) / 2, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"method": "elr", "smoothing": 0.2}, "`method` elr has no `smoothing`"),
        ({"forget_rate": 0.2}, "choose a method that has: coteaching, cnlcu"),
        ({"method": "s2e", "forget_rate": 0.2}, "`method` s2e has no `forget_rate`"),
        ({"smoothing": -1}, "needs the warm-up of `method` gls"),
        ({"ensemble": 3}, "Heads on one frozen backbone learn the same"),
        ({"method": "cnlcu", "noise_model": False}, "Pass it as `forget_rate`"),
    ],
)
def test_a_senseless_combination_is_refused_with_the_reason(options, reason):
    with pytest.raises(dubio.DubioError, match=reason):
        dubio.train("no such folder", **options)
