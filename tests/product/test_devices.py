"""What a GPU would do, shown without one."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import dubio
from dubio import _cli, _shell
from dubio._inference import hardware
from dubio._torch import devices, processes
from dubio._torch.devices import Runtime
from dubio._torch.network import TorchNetwork
from dubio._torch.reproduce import protocol
from dubio._torch.training.trainer import Trainer
from pictures import pictures, write_folders, write_transformer

pytestmark = pytest.mark.usefixtures("quick_probe")
FINETUNE = {"finetune": True, "epochs": 2, "tune": False}


def out_of_memory(*_):
    raise torch.OutOfMemoryError("CUDA out of memory.")


def test_every_way_of_training_keeps_its_tensors_on_the_device(backbone, captioned, tmp_path):
    command = [
        sys.executable,
        Path(__file__).with_name("on_stand_in_device.py"),
        backbone,
        write_transformer(tmp_path / "t"),
        captioned,
    ]
    finished = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr[-3000:]
    outcome = json.loads(Path("outcome.json").read_text())
    faults = outcome["faults"]
    assert "same device" in faults.pop("mixed devices")
    assert "numpy" in faults.pop("numpy").splitlines()[-1]
    assert "no float64" in faults.pop("float64")
    assert not faults, "\n".join(f"{name}: {trace}" for name, trace in faults.items())
    assert outcome["cases"] >= 23


def test_a_gpu_that_torch_counts_but_cannot_use_is_passed_over(cli, backbone, monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("This machine's GPU works.")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    devices._note_once.cache_clear()
    write_folders("photos", *pictures(12, seed=0))
    notes = cli("train", "photos", "--out", "run", "--model", backbone, "--epochs", 1).err
    assert notes.count("Using the CPU, as this torch cannot use cuda") == 1
    assert "Training on cpu in float32." in notes
    assert "pass --device cpu" in cli("predict", "run", "photos", "--device", "cuda", status=2).err


def test_only_the_networks_buffers_are_sent_between_processes(backbone, monkeypatch):
    """The weight average has a buffer on the CPU, which NCCL cannot send."""
    sent = []
    monkeypatch.setattr(processes, "agree_on_buffers", lambda module: sent.extend(dict(module.named_buffers())))
    dubio.train(*pictures(12, seed=0), model=backbone, **FINETUNE)
    assert sum(name.endswith("network.bn1.running_mean") for name in sent) == 4
    assert "started" not in sent


def test_mps_gets_no_channels_last(monkeypatch, quick_probe):
    assert Runtime(torch.device("mps")).memory_format == torch.contiguous_format
    monkeypatch.setattr(Runtime, "memory_format", torch.contiguous_format)
    contiguous = []

    def watch(module, inputs):
        if isinstance(module, torch.nn.BatchNorm2d) and module.training:
            contiguous.append(inputs[0].is_contiguous())

    with torch.nn.modules.module.register_module_forward_pre_hook(watch):
        dubio.train(*pictures(12, seed=0), model="cnn9-small", epochs=1, tune=False)
    assert set(contiguous) == {True}


def test_float32_on_cuda_is_not_tf32_and_leaves_the_callers_setting():
    convolutions = torch.backends.cudnn.conv
    assert convolutions.fp32_precision == "tf32"
    with Runtime(torch.device("cuda")).without_tf32():
        assert convolutions.fp32_precision == "ieee"
    with pytest.raises(torch.OutOfMemoryError), Runtime(torch.device("cuda")).without_tf32():
        out_of_memory()
    assert convolutions.fp32_precision == "tf32"


def test_an_operation_that_mps_lacks_is_explained():
    with pytest.raises(dubio.DubioError, match="PYTORCH_ENABLE_MPS_FALLBACK=1"), devices.explained_gpu_errors():
        raise NotImplementedError("The operator 'aten::x' is not currently implemented for the MPS device.")


@pytest.mark.parametrize(
    ("cuda", "driver", "expected"),
    [("'13.0'", True, True), ("'13.0'", False, False), ("None", True, False)],
)
def test_torch_is_asked_only_where_it_may_find_a_gpu(tmp_path, monkeypatch, cuda, driver, expected):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").touch()
    (tmp_path / "torch/version.py").write_text(f"cuda: Optional[str] = {cuda}\nhip: Optional[str] = None\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(hardware, "_LINUX_DRIVERS", [tmp_path if driver else tmp_path / "absent"])
    assert hardware.may_have_gpu() is expected


def test_a_batch_that_does_not_fit_is_halved(shop, monkeypatch):
    images, run = pictures(20, seed=3)[0], TorchNetwork._features
    expected = dubio.load(shop.run).predict(images)
    monkeypatch.setattr(
        TorchNetwork,
        "_features",
        lambda self, pixels, *rest: (out_of_memory if len(pixels) > 5 else run)(self, pixels, *rest),
    )
    assert dubio.load(shop.run).predict(images).confidence.tolist() == pytest.approx(expected.confidence, abs=1e-4)
    monkeypatch.setattr(TorchNetwork, "_features", out_of_memory)
    with pytest.raises(dubio.DubioError, match="out of memory"):
        dubio.load(shop.run).predict(images)


def test_training_that_does_not_fit_names_the_batch_size_also_on_resuming(backbone, monkeypatch):
    options, end_epoch = {"model": backbone, "out": "run", "resume": True, **FINETUNE}, Trainer._end_epoch
    monkeypatch.setattr(
        Trainer, "_end_epoch", lambda self, loss: (out_of_memory if self._history else end_epoch)(self, loss)
    )
    for _ in range(2):
        with pytest.raises(dubio.DubioError, match="smaller --batch-size"):
            dubio.train(*pictures(12, seed=0), **options)
        monkeypatch.setattr(Trainer, "restore", out_of_memory)
    assert Path("run/checkpoint.safetensors").exists()


def test_a_certificate_in_16_bits_does_not_cover_32(backbone):
    model = dubio.train(*pictures(60, seed=0, blur=10), model=backbone, mixed_precision=True, tune=False, out="run")
    model.calibrate(*pictures(200, seed=1, blur=10), max_error=0.1)
    assert dubio.load("run").evaluate(*pictures(9, seed=2))["promise"] == "certified"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dubio._torch.devices.choose_runtime", lambda *_: Runtime(torch.device("cpu")))
        assert dubio.load("run").evaluate(*pictures(9, seed=2))["promise"] == "estimated"


def test_reproducing_goes_on_without_a_compiler(monkeypatch, capsys):
    def without_compiler(_):
        raise RuntimeError("Failed to find C compiler")

    for compile_, works in ((without_compiler, False), (lambda function: function, True)):
        monkeypatch.setattr(torch, "compile", compile_)
        assert protocol._can_compile.__wrapped__(torch.device("cpu")) is works
    assert "without compilation, which fails here: Failed to find C compiler" in capsys.readouterr().err


def test_redirected_output_is_utf8_in_any_code_page(backbone, monkeypatch):
    write_folders("photos", pictures(8, seed=0)[0], ["żaba", "σ"] * 4)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    assert _cli.main(["train", "photos", "--out", "run", "--model", backbone, "--epochs", "1"]) == 0
    assert "żaba" in written.getvalue().decode()


def test_commands_are_quoted_for_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert _shell.for_shell("dubio", r"C:\runs\a", r"my runs\b", "R&D") == r'dubio C:\runs\a "my runs\b" "R&D"'
