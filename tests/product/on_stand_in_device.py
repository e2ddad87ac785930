"""The program that tests/product/test_devices.py runs in a process of its own. It records how each case ended."""

import functools
import json
import sys
import traceback
from pathlib import Path
from typing import get_args

import torch

import dubio
from dubio._noise import fit
from dubio._settings import MethodName
from dubio._torch import devices
from dubio._torch.training import loader, probe, whole_network
from dubio._training.checkpoint import Checkpoint
from pictures import pictures
from stand_in_device import DEVICE

convolutional, transformer, captioned = sys.argv[1:]
probe._FEWEST_STEPS, fit._STEPS = 8, 8  # How good the probe is does not matter here.
whole_network.clearly_better = lambda *_: True  # Otherwise the probe would be kept, and tested.
devices._available_devices = lambda: [str(DEVICE), "cpu"]
torch.optim.AdamW = functools.partial(lambda kind, *rest, fused, **more: kind(*rest, **more), torch.optim.AdamW)
loader._KEPT_BYTES = 5 * 3 * 16**2  # So most images are decoded and copied again in each epoch.
DATA, FINETUNE = pictures(12, seed=0), {"model": convolutional, "finetune": True, "epochs": 1, "tune": False}


def whole_job(**options):
    model = dubio.train(*DATA, out="run", overwrite=True, **options)
    on_device = model.predict(DATA[0], views=3, probabilities=True)
    assert next(model._run.backbone.module().parameters()).device == DEVICE
    on_cpu = dubio.load("run", device="cpu").predict(DATA[0], views=3, probabilities=True)
    assert (on_device.confidence - on_cpu.confidence).abs().max() < 1e-3
    dubio.load("run").evaluate(*DATA, report="report.html")


def resumed():
    def save_and_stop(self, state, save=Checkpoint.save):
        save(self, state)
        Checkpoint.save = save
        raise KeyboardInterrupt

    Checkpoint.save = save_and_stop
    try:
        whole_job(**FINETUNE | {"epochs": 2})
    except KeyboardInterrupt:
        whole_job(**FINETUNE | {"epochs": 2, "resume": True})


def own_network():
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3)).to(DEVICE)
    images, labels = torch.rand(12, 3, 8, 8), torch.arange(12) % 3
    views = dubio.MultiView(network, views=3)
    views.tune([(images, labels)])
    assert views(images.to(DEVICE)).labels.device == DEVICE
    logits = network(images.to(DEVICE))
    dubio.UANLLLoss()(logits, logits[:, 0], labels.to(DEVICE)).backward()


CASES = {
    "mixed devices": lambda: torch.ones(2, device=DEVICE) + torch.ones(2),
    "numpy": lambda: torch.ones(2, device=DEVICE).numpy(),
    "float64": lambda: torch.ones(2, device=DEVICE).double(),
    "frozen": lambda: whole_job(model=transformer, epochs=2),
    "transformer": lambda: whole_job(**FINETUNE | {"model": transformer}),
    "class names and blocks": lambda: whole_job(**FINETUNE | {"model": captioned, "blocks": 1}),
    "class names": lambda: whole_job(model=captioned, epochs=2),
    "ensemble": lambda: whole_job(**FINETUNE, ensemble=2),
    "resumed": resumed,
    "own network": own_network,
    **{
        name: functools.partial(whole_job, **FINETUNE, method=name, trials=1 if name == "s2e" else None)
        for name in get_args(MethodName)
    },
}
faults = {}
for name, case in CASES.items():
    try:
        case()
    except Exception:
        faults[name] = traceback.format_exc(-6)
Path("outcome.json").write_text(json.dumps({"cases": len(CASES), "faults": faults}))
