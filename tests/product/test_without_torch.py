"""The default path, in a process that cannot import the packages of the `torch` extra."""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd

from pictures import pictures, write_dinov2, write_folders

BLOCK = """
import sys
class Absent:
    def find_spec(self, name, *_):
        if name in "torch torchvision timm transformers accelerate onnxscript sentencepiece sklearn matplotlib".split():
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
"""
WHOLE_JOB = """
from dubio._cli import main
from dubio._inference import precision
precision._FEWEST_WEIGHTS = 0
for command in (
    "train photos --out run --model model",
    "predict run new --out answers.csv",
    "predict run new --device cpu --out exact.csv",
    "explain run new/red --out why.html",
    "evaluate run photos --report scores.html",
    "export run --out model.onnx",
    "predict old new --out old.csv",
    "audit photos --model model --out audit",
):
    assert not main(command.split()), command
"""
AGAIN = """
import sys, onnxruntime, dubio
from dubio._inference import hardware
from dubio._inference import precision
precision._FEWEST_WEIGHTS, hardware._LINUX_DRIVERS, onnxruntime.InferenceSession = 0, (), None
assert dubio.train("photos", model="model")._run.precision == "int8"
assert "onnx" not in sys.modules, "A graph was built."
assert sys.platform != "linux" or "torch" not in sys.modules
"""
REFUSALS = """
import os, pytest, dubio
from dubio import *
from dubio._cli import main

def refused(cause):
    return pytest.raises(dubio.DubioError, match=cause + r".* Run: pip install 'dubio\\[torch\\]'")

for cause, options in {
    "Fine-tuning": {"finetune": True},
    "from scratch": {"model": "cnn9"},
    "--model resnet18": {"model": "resnet18"},
    "--model other": {"model": "other"},
    "--method elr": {"method": "elr"},
    "--device cuda": {"device": "cuda"},
    "--mixed-precision": {"mixed_precision": True},
}.items():
    with refused(cause):
        dubio.train("no such folder", **{"model": "model"} | options)
for name in ("UANLLLoss", "MultiView"):
    with refused(name):
        getattr(dubio, name)
assert main(["reproduce"]) == 2
os.environ |= {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "RANK": "0"}
with refused("several processes"):
    dubio.load("run")
"""


def run(script):
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr[-3000:]
    return finished.stderr


def test_the_default_path_needs_no_torch_and_training_again_builds_no_network():
    write_dinov2("model")
    write_folders("photos", *pictures(60, seed=0, blur=10))
    shutil.copytree(Path(__file__).parents[1] / "saved_runs/format-1-transformers-5.0/run", "old")
    write_folders("new", *pictures(9, seed=1, blur=0))
    assert "Training on cpu in int8." in run(BLOCK + WHOLE_JOB)
    for answers in map(pd.read_csv, ("answers.csv", "exact.csv")):
        assert answers.label.tolist() == [path.split("/")[-2] for path in answers.path]
    run(AGAIN)


def test_what_needs_torch_names_the_extra_before_it_reads_any_image():
    write_dinov2("model")
    write_dinov2("other", model_type="vit")
    assert "dubio reproduce needs torch" in run(BLOCK + REFUSALS)
