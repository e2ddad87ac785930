import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from safetensors.numpy import load_file

import dubio
from dubio._noise.labels import Labels
from dubio._noise.model import Evidence
from dubio._torch.models.pretrained import fetch_backbone
from dubio._torch.training.finetuning import clearly_better, freeze_all_but
from dubio._training.checkpoint import Checkpoint
from pictures import mislabel, pictures, write_dinov2


@pytest.fixture
def finetuning_wins():
    """Here the real comparison decides."""


@pytest.mark.usefixtures("quick_probe")
def test_a_network_that_gains_nothing_leaves_exactly_the_frozen_run(backbone):
    images, true = pictures(90, seed=0)
    data, options = (images, mislabel(true, 0.2)), {"model": backbone, "tune": False}
    frozen = dubio.train(*data, out="frozen", **options)
    tuned = dubio.train(*data, out="tuned", finetune=True, epochs=1, learning_rate=1.0, **options)
    assert Path("tuned/model.safetensors").read_bytes() == Path("frozen/model.safetensors").read_bytes()
    pd.testing.assert_frame_equal(dubio.load("tuned").predict(images), frozen.predict(images))
    assert "Fine-tuning did not clearly" in tuned.summary()
    assert "Fine-tuning" not in frozen.summary()
    again = dubio.train(*data, out="tuned", resume=True, finetune=True, epochs=1, learning_rate=1.0, **options)
    assert again.summary() == tuned.summary()


@pytest.mark.usefixtures("quick_probe")
def test_a_network_that_learns_what_the_probe_cannot_see_is_kept(backbone):
    def stripes(count, seed):
        """Faint lines under loud blotches of colour, which are all that a random network passes on."""
        true, lines = np.arange(count) % 2, np.tile([-20, 20], 8)
        pixels = np.random.default_rng(seed).normal(128, 40, (count, 4, 4, 3)).repeat(4, 1).repeat(4, 2)
        pixels += np.where(true[:, None, None, None], lines[:, None, None], lines[:, None])
        return pixels.clip(0, 255).astype(np.uint8), true

    data, (new, true) = stripes(300, seed=0), stripes(200, seed=1)
    options = {"model": backbone, "flip": False, "tune": False, "crop_scale": 1, "noise_model": False}
    frozen = dubio.train(*data, **options)
    tuned = dubio.train(*data, finetune=True, epochs=8, learning_rate=5e-3, **options)
    assert "fine-tuned" in tuned.summary()
    assert tuned.evaluate(new, true)["nll"] < frozen.evaluate(new, true)["nll"] / 2


def test_it_starts_from_the_probe_and_leaves_the_earlier_blocks_alone(backbone, monkeypatch, quick_probe):
    monkeypatch.setattr("dubio._torch.training.whole_network.clearly_better", lambda *_: True)
    options = {"model": backbone, "finetune": True, "blocks": 1, "epochs": 1, "tune": False}
    model = dubio.train(*pictures(90, seed=0, blur=10), learning_rate=1e-6, **options)
    assert model.evaluate(*pictures(90, seed=1, blur=10))["accuracy"] > 0.9
    before, after = fetch_backbone(backbone, None).state_dict(), model._run.backbone.module().state_dict()
    assert {name.split(".")[1] for name in before if not torch.equal(before[name], after[name])} == {"layer4"}


@pytest.mark.parametrize(
    ("name", "trained"),
    [
        ("test_vit", ("blocks.4.", "blocks.5.", "norm.")),
        ("test_convnext", ("stages.3.blocks.", "head.")),
    ],
)
def test_the_last_blocks_and_what_follows_them_are_trained(name, trained):
    freeze_all_but(network := timm.create_model(name, num_classes=0), 2)
    assert all(each.requires_grad == name.startswith(trained) for name, each in network.named_parameters())


@pytest.mark.parametrize(
    ("options", "reason"), [({"blocks": 2}, "Pass `finetune` too"), ({"blocks": 5, "finetune": True}, "has 4 blocks")]
)
def test_blocks_that_cannot_be_trained_are_refused(backbone, options, reason):
    with pytest.raises(dubio.DubioError, match=reason):
        dubio.train(*pictures(12, seed=0), model=backbone, **options)


def test_a_checkpoint_has_the_portable_names_of_weights_and_resumes(monkeypatch, quick_probe):
    def save_and_stop(self, state, save=Checkpoint.save):
        save(self, state)
        raise KeyboardInterrupt

    data, options = pictures(12, seed=0), {"model": write_dinov2("model"), "finetune": True, "epochs": 2, "tune": False}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Checkpoint, "save", save_and_stop)
        dubio.train(*data, out="run", **options)
    names = {name.partition("backbone.network.")[2] for name in load_file("run/checkpoint.safetensors")} - {""}
    assert "encoder.layer.0.attention.attention.query.weight.exp_avg" in names
    assert {re.sub(r"\.(exp_avg(_sq)?|step)$", "", name) for name in names} == set(load_file("model/model.safetensors"))
    resumed, unbroken = dubio.train(*data, out="run", resume=True, **options), dubio.train(*data, **options)
    assert resumed._run.backbone.fingerprint == unbroken._run.backbone.fingerprint


def test_an_equal_network_seldom_wins_and_a_better_one_mostly_does():
    def wins(separation, seed):
        random, true = np.random.default_rng(seed), np.arange(300) % 3
        shared = random.normal(size=(300, 3))
        own, rival = (shared + 0.5 * random.normal(size=(300, 3)) + each * np.eye(3)[true] for each in (separation, 2))
        return clearly_better(own, rival, Evidence.trusting(Labels.single(true), 3))

    assert np.mean([wins(2, seed) for seed in range(100)]) <= 0.1
    assert np.mean([wins(2.5, seed) for seed in range(100)]) >= 0.9
