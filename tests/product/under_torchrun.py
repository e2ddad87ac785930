"""The program of tests/product/test_processes.py. It records what each process did.

It starts torchrun's launcher from Python and forks every process, as importing takes longer than their work.
"""

import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import numpy as np
import safetensors.torch
import timm  # noqa: F401 - Once for all forks.
import torch
from torch.distributed.launcher.api import LaunchConfig, elastic_launch
from transformers import Dinov2Model  # noqa: F401 - Once for all forks.

import dubio
from dubio._cli import main
from dubio._data import checking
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
record = {}
try_images, loss, save, save_checkpoint = predictor.try_images, Trainer._loss, folder._save, Checkpoint.save
# Tuning or mirroring would look at some images again.
FROZEN = ["train", data, "--out", "frozen", "--model", convolutional, "--no-tune", "--no-flip"]


def recorded_scan(sources, known, examine_all=checking.examine_all):
    record["scanned"] += map(str, sources)
    return examine_all(sources, known)


def recorded_images(sources, *sizes):
    sources = list(sources)
    record["looked_at"] += map(str, sources)
    return try_images(sources, *sizes)


def recorded_labelled(self, *sizes, load=LabelledImages.load):
    record["looked_at"] += map(str, self.sources)
    return load(self, *sizes)


def killed_in_second_turn(self, *sizes):
    if record["looked_at"]:
        write("killed", record)
        os.kill(os.getpid(), signal.SIGKILL)
    return recorded_labelled(self, *sizes)


def recorded_loss(self, images, boxes, ids):
    record["learnt"] += ids.tolist()
    return loss(self, images, boxes, ids)


def counted_save(*arguments):
    record["writes"] += 1
    return save(*arguments)


def copied_checkpoint(self, state):
    tensors = {name: tensor.contiguous() for name, tensor in state.items()}
    safetensors.torch.save_file(tensors, f"state-{os.environ['RANK']}")
    save_checkpoint(self, state)


def stop_after_checkpoint(self, state):
    save_checkpoint(self, state)
    raise KeyboardInterrupt


def write(name, value):
    Path(f"{name}-{os.environ['RANK']}.json").write_text(json.dumps(value))


def step(name, *arguments):
    record.update(scanned=[], looked_at=[], learnt=[], writes=0)
    status = main(list(arguments))
    write(name, record | {"status": status})


def finetune(name, *arguments):
    step(name, "train", data, "--finetune", "--epochs", "3", "--no-tune", *arguments)


def compared_steps():
    step("frozen", *FROZEN)
    step("tune", "tune", "frozen", data)
    step("predict", "predict", "frozen", nine, "--views", "8", "--out", "nine.csv")
    write("scores", (model := dubio.load("frozen")).evaluate(nine))
    paths = sorted(Path(data).rglob("*.png"))[:30]
    np.save(f"features-{os.environ['RANK']}", model.embed([*paths[:20], Path("missing.png"), *paths[20:]]))
    Checkpoint.save = copied_checkpoint
    finetune("transformer", "--model", transformer, "--out", "transformer", "--learning-rate", "1e-3")


def alone():
    os.chdir("../one")
    os.environ.update(RANK="0", DUBIO_CACHE="cache")
    compared_steps()


def one_of_three(rank):
    """Two share the machine that goes on later. The third is lost with its machine and its cache."""
    os.environ.update(RANK=str(rank), WORLD_SIZE="3", LOCAL_RANK=str(rank % 2), LOCAL_WORLD_SIZE=str(2 - rank // 2))
    os.environ["MASTER_ADDR"] = "127.0.0.1"  # accelerate asks for it, though these meet through a file.
    if rank == 2:
        os.environ["DUBIO_CACHE"], LabelledImages.load = "lost cache", killed_in_second_turn
    torch.distributed.init_process_group("gloo", Path("meeting").absolute().as_uri(), world_size=3, rank=rank)
    step("killed", *FROZEN)


def one_of_two():
    compared_steps()
    own_input = nine if os.environ["RANK"] == "0" else data
    step("taken", "train", data, "--out", "frozen", "--model", convolutional)
    step("different", "predict", "frozen", own_input, "--out", "different.csv")
    step("different-scan", "train", own_input, "--out", "different", "--model", convolutional)
    Checkpoint.save = stop_after_checkpoint
    finetune("stopped", "--model", convolutional, "--out", "resumed")
    Checkpoint.save = save_checkpoint
    finetune("resumed", "--model", convolutional, "--out", "resumed", "--resume")
    finetune("unbroken", "--model", convolutional, "--out", "unbroken")


def forked(work, *arguments):
    (process := multiprocessing.get_context("fork").Process(target=work, args=arguments)).start()
    return process


checking.examine_all, predictor.try_images, LabelledImages.load = recorded_scan, recorded_images, recorded_labelled
Trainer._loss, folder._save = recorded_loss, counted_save
# Even these few images then come in several chunks.
features._FEWEST_IN_A_CHUNK, checking._AHEAD, Runtime.batch_size = 4, 8, lambda *_: 6

single, three = forked(alone), [forked(one_of_three, rank) for rank in range(3)]
Path("exits.json").write_text(json.dumps([process.join() or process.exitcode for process in three]))
meeting = {"rdzv_backend": "c10d", "rdzv_endpoint": "127.0.0.1:0", "local_addr": "127.0.0.1", "run_id": "test"}
elastic_launch(LaunchConfig(1, 1, 2, max_restarts=0, start_method="fork", **meeting), one_of_two)()
sys.exit(single.join() or single.exitcode)
