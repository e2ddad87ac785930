"""Every way of using a device other than the CPU. The same cases run on the stand-in device and on CUDA."""

import functools
import io
import pickle
from dataclasses import dataclass
from typing import get_args

import numpy as np
import pytest
import torch

import dubio
from dubio._settings import AnswerSettings, MethodName
from dubio._training.checkpoint import Checkpoint
from exported_files import IMAGES, answers_of, assert_same, metadata_of
from pictures import pictures, write_folders

DATA = pictures(12, seed=0)
# How far features may be from the CPU's, as a share of their length. TF32 is too coarse for the first.
_MOST_ERROR = {"float32": 2e-5, "float16": 0.01, "bfloat16": 0.05}


@dataclass(frozen=True)
class Bench:
    device: torch.device  # the one that `auto` chooses
    precision: str  # the one that `mixed_precision` gives there
    mixed_precision: bool | None
    convolutional: str
    transformer: str
    captioned: str

    def train(self, *data, **options):
        return dubio.train(*data, out="run", overwrite=True, mixed_precision=self.mixed_precision, **options)

    def finetuning(self, **options):
        return {"model": self.convolutional, "finetune": True, "epochs": 1, "tune": False} | options


def hurry(patch):
    patch.setattr("dubio._torch.training.probe._FEWEST_STEPS", 8)  # How good the probe is does not matter here.
    patch.setattr("dubio._noise.fit._STEPS", 8)
    patch.setattr("dubio._head.fit._EM_ROUNDS", 1)
    # Otherwise the probe would be kept, and tested.
    patch.setattr("dubio._torch.training.whole_network.clearly_better", lambda *_: True)
    # So most images are decoded and copied again in each epoch.
    patch.setattr("dubio._torch.training.loader._KEPT_BYTES", 5 * 3 * 16**2)


def whole_job(bench, **options):
    model = bench.train(*DATA, **options)
    on_device = model.predict(DATA[0], views=3, probabilities=True)
    network = model._predictor(AnswerSettings()).extractor.network
    assert (next(network._module.parameters()).device, network.precision) == (bench.device, bench.precision)
    on_cpu = dubio.load("run", device="cpu")
    features = on_cpu.embed(DATA[0])
    assert np.linalg.norm(model.embed(DATA[0]) - features) < _MOST_ERROR[bench.precision] * np.linalg.norm(features)
    if bench.precision == "float32":
        assert (on_device.confidence - on_cpu.predict(DATA[0], views=3).confidence).abs().max() < 1e-3
    dubio.load("run").evaluate(*DATA, report="report.html")


def finetuned(bench, **options):
    whole_job(bench, **bench.finetuning(**options))


def resumed(bench):
    save, restored = Checkpoint.save, []

    def save_and_stop(self, state):
        save(self, state)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            finetuned(bench, epochs=2)
        patch.setattr(Checkpoint, "save", lambda _, state: restored.append(len(state["history"])))
        finetuned(bench, epochs=2, resume=True)
    assert restored == [2]


def checked_and_updated(bench):
    write_folders("photos", *DATA)
    model = bench.train("photos", model=bench.transformer, tune=False)
    path = model.label_issues().query("given == 'red'").path.iloc[0]
    model.check([path], ["blue"])
    write_folders("more", *pictures(6, seed=1))
    issues = dubio.update("run", "more").label_issues().set_index("path")
    assert (len(issues), issues.given[path]) == (18, "blue")


def exported(bench, **options):
    """The certificate is made on the device, and holds for the file and for the run on a CPU."""
    bench.train(*pictures(60, seed=0, blur=10), **options)
    model = dubio.load("run")
    model.calibrate(*pictures(200, seed=1, blur=10), max_error=0.2)
    before = model.predict(IMAGES, probabilities=True)
    model.export("model.onnx")
    assert metadata_of("model.onnx")["promise"] == "certified"
    assert_same(answers_of("model.onnx"), before)
    assert dubio.load("run", device="cpu").evaluate(*DATA)["promise"] == "certified"
    # Exporting runs the backbone on the CPU, and must leave the device's where it is.
    assert model.predict(IMAGES).confidence.tolist() == pytest.approx(before.confidence, abs=1e-4)
    model.explain(IMAGES[:2], out="why.html")


def pickled(bench):
    """A machine without the device must be able to read it."""
    model, devices = bench.train(*DATA, **bench.finetuning()), set()
    before = model.predict(DATA[0])

    class Watching(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, torch.Tensor):
                devices.add(value.device.type)

    with io.BytesIO() as file:
        Watching(file).dump(model)
        assert devices <= {"cpu"}
        file.seek(0)
        assert pickle.load(file).predict(DATA[0]).label.tolist() == before.label.tolist()


def own_network(bench):
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3)).to(bench.device)
    images, labels = torch.rand(12, 3, 8, 8), torch.arange(12) % 3
    views = dubio.MultiView(network, views=3)
    with torch.autocast(bench.device.type, getattr(torch, bench.precision), enabled=bench.precision != "float32"):
        assert views(images.to(bench.device)).labels.device == bench.device
        views.tune([(images, labels)])
        assert views(images.to(bench.device)).labels.device == bench.device
        logits = network(images.to(bench.device))
        loss = dubio.UANLLLoss()(logits, logits[:, 0], labels.to(bench.device))
    loss.backward()
    assert loss.item() == pytest.approx(dubio.UANLLLoss()(logits.cpu(), logits[:, 0].cpu(), labels).item(), rel=1e-4)


CASES = {
    "frozen": lambda bench: whole_job(bench, model=bench.transformer, epochs=2),
    "transformer": lambda bench: finetuned(bench, model=bench.transformer),
    "class names and blocks": lambda bench: finetuned(bench, model=bench.captioned, blocks=1),
    "class names": lambda bench: whole_job(bench, model=bench.captioned, epochs=2),
    "from scratch": lambda bench: whole_job(bench, model="cnn9-small", epochs=1, tune=False),
    "ensemble": lambda bench: finetuned(bench, ensemble=2),
    "resumed": resumed,
    "checked and updated": checked_and_updated,
    "exported DINOv2": lambda bench: exported(bench, model=bench.transformer, tune=False),
    "exported convolutions": lambda bench: exported(bench, model=bench.convolutional, tune=False),
    "pickled": pickled,
    "own network": own_network,
    **{
        name: functools.partial(finetuned, method=name, trials=1 if name == "s2e" else None)
        for name in get_args(MethodName)
    },
}
