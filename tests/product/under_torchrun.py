"""The program that tests/product/test_processes.py runs alone and under torchrun. It records what each process did."""

import json
import os
import sys
from pathlib import Path

import safetensors.torch

import dubio
from dubio._cli import main
from dubio._data.dataset import LabelledImages
from dubio._inference import features, predictor
from dubio._noise import fit
from dubio._run import folder
from dubio._torch.devices import Runtime
from dubio._torch.training import probe, whole_network
from dubio._torch.training.trainer import Trainer
from dubio._training.checkpoint import Checkpoint

data, nine, convolutional, transformer = sys.argv[1:]
probe._FEWEST_STEPS, fit._STEPS = 8, 8  # How good the probe is does not matter here.
whole_network.clearly_better = lambda *_: True  # Otherwise the probe would be kept, and tested.
rank = os.environ.get("RANK", "0")
record = {"looked_at": [], "learnt": [], "writes": 0}
try_images, loss, save, save_checkpoint = predictor.try_images, Trainer._loss, folder._save, Checkpoint.save


def recorded_images(sources, *sizes):
    sources = list(sources)
    record["looked_at"] += map(str, sources)
    return try_images(sources, *sizes)


def recorded_labelled(self, *sizes, load=LabelledImages.load):
    record["looked_at"] += map(str, self.sources)
    return load(self, *sizes)


def recorded_loss(self, images, boxes, ids):
    record["learnt"] += ids.tolist()
    return loss(self, images, boxes, ids)


def counted_save(*arguments):
    record["writes"] += 1
    return save(*arguments)


def copied_checkpoint(self, state):
    safetensors.torch.save_file({name: tensor.contiguous() for name, tensor in state.items()}, f"state-{rank}")
    save_checkpoint(self, state)


def stop_after_checkpoint(self, state):
    save_checkpoint(self, state)
    raise KeyboardInterrupt


def step(name, *arguments):
    record.update(looked_at=[], learnt=[], writes=0)
    status = main(list(arguments))
    Path(f"{name}-{rank}.json").write_text(json.dumps(record | {"status": status}))


predictor.try_images, LabelledImages.load = recorded_images, recorded_labelled
Trainer._loss, folder._save = recorded_loss, counted_save
features._FEWEST_IN_A_CHUNK = 4
Runtime.batch_size = lambda *_: 12  # Even these few images then come in several chunks.
once = ["--no-tune", "--no-flip"]  # Either would look at some images again.
step("frozen", "train", data, "--out", "frozen", "--model", convolutional, *once)
step("tune", "tune", "frozen", data)
step("predict", "predict", "frozen", nine, "--views", "8", "--out", "nine.csv")
step("taken", "train", data, "--out", "frozen", "--model", convolutional)
Path(f"scores-{rank}.json").write_text(json.dumps(dubio.load("frozen").evaluate(nine)))
step("different", "predict", "frozen", nine if rank == "0" else data, "--out", "different.csv")

finetune = ["train", data, "--finetune", "--epochs", "3", "--no-tune"]
Checkpoint.save = copied_checkpoint
step("transformer", *finetune, "--model", transformer, "--out", "transformer", "--learning-rate", "1e-3")
Checkpoint.save = stop_after_checkpoint
step("stopped", *finetune, "--model", convolutional, "--out", "resumed")
Checkpoint.save = save_checkpoint
step("resumed", *finetune, "--model", convolutional, "--out", "resumed", "--resume")
step("unbroken", *finetune, "--model", convolutional, "--out", "unbroken")
