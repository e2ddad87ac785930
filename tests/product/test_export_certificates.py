"""When an exported file keeps its run's certificate, and what export says when it cannot."""

import copy
import os
import re
import runpy
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import dubio
from dubio import _onnx
from dubio._inference import onnx_graphs, precision
from dubio._inference.onnx_network import Int8Network
from dubio._onnx.check import Comparison, generated_images
from dubio._tta.views import Crops, ViewPlan
from exported_files import answers_of, assert_nothing_private, assert_same, metadata_of
from pictures import pictures, write_dinov2, write_folders

EXAMPLE = Path(__file__).parents[2] / "examples" / "onnx_only.py"
CHECKED = pictures(200, seed=1, blur=10)


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    """An int8 model with tiles and crops, and its exported file."""
    backbone = write_dinov2(tmp_path_factory.mktemp("dinov2"))
    model = dubio.train(*pictures(90, seed=0), model=backbone, tune=False, tiles=2, device="cpu-int8")
    plan = ViewPlan(Crops(2, 0.5, True), "mean", {}, margin=3.0)
    model._run = replace(model._run, estimate=replace(model._run.estimate, views=plan))
    model.calibrate(*CHECKED, max_error=0.2)
    model.export(file := tmp_path_factory.mktemp("certified") / "model.onnx")
    return model, file


@pytest.fixture
def unconverted(monkeypatch):
    """What a file promises depends on how it compares with `predict`, and on nothing else in its graph."""
    comparison = Comparison(np.ones(32, bool), np.ones(32, bool), np.zeros(32), np.zeros(32, bool))
    monkeypatch.setattr(_onnx, "_graph", lambda *_: onnx.ModelProto())
    monkeypatch.setattr(Comparison, "of", lambda *_: comparison)
    return comparison


def saved_with(model, **changes):
    (model := copy.copy(model))._run = replace(model._run, certificate=replace(model._run.certificate, **changes))
    model.save("run")
    write_folders("checked", *CHECKED)


def export(cli, *options):
    printed = cli("export", "run", "--out", "model.onnx", *options).err
    promise = metadata_of("model.onnx")["promise"]
    assert f"Its error rate is {promise}" in printed
    assert ("cannot keep the certificate" in printed) == (promise == "estimated")
    return promise, printed


def follow_the_command_in(printed, cli):
    [command] = re.findall("`dubio (calibrate RUN DATA.*?)`", printed)
    cli(*shlex.split(command.replace("RUN DATA", "run checked")))


def test_crops_and_tiles_in_int8_give_the_answers_of_predict_in_any_batch(certified):
    (model, file), images = certified, generated_images(200, 32)
    expected = model.predict(images, probabilities=True)
    assert (expected.views > 1).sum() > 20
    for rows in (slice(None), slice(5, 6)):
        found = answers_of(file, images[rows])[-1]
        assert found == pytest.approx(expected.iloc[rows, -3:].to_numpy(), abs=1e-5)
    metadata = metadata_of(file)
    assert (metadata["promise"], metadata["runtime"]) == ("certified", f"onnxruntime {onnxruntime.__version__}")
    assert_nothing_private(file)


@pytest.mark.parametrize(("field", "value"), [("same_label", False), ("same_status", False), ("gaps", 0.01)])
def test_one_different_answer_costs_the_certificate(certified, unconverted, capsys, field, value):
    getattr(unconverted, field)[7] = value
    certified[0].export("model.onnx")
    assert "whose answers are all the same" in capsys.readouterr().err
    assert metadata_of("model.onnx")["promise"] == "estimated"
    assert "runtime" not in metadata_of("model.onnx")


def test_dinov2_is_exported_with_its_certificate_where_torch_is_missing(certified, cli):
    saved_with(certified[0])
    Path("run").rename("int8")
    saved_with(certified[0])
    cli("calibrate", "run", "checked", "--device", "cpu")
    Path("run").rename("float32")
    script = """
import sys
class Absent:
    def find_spec(self, name, *_):
        if name in "torch torchvision timm transformers accelerate onnxscript sklearn matplotlib".split():
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
from dubio._cli import main
assert not main("export int8 --out int8.onnx".split())
assert not main("export float32 --out float32.onnx".split())
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    images = generated_images(20, 32)
    for precision_name in ("int8", "float32"):
        metadata = metadata_of(file := f"{precision_name}.onnx")
        assert (metadata["promise"], "runtime" in metadata) == ("certified", precision_name == "int8")
        assert_same(answers_of(file, images), dubio.load(precision_name).predict(images, probabilities=True))


@pytest.mark.usefixtures("unconverted")
@pytest.mark.parametrize(
    ("certified_in", "runtime", "options"),
    [
        ("int8", Int8Network.runtime, ["--no-int8"]),
        ("int8", "onnxruntime 1.0.0", []),
        ("float32", None, ["--int8"]),
        ("bfloat16", None, []),
        ("bfloat16", None, ["--int8"]),
    ],
)
def test_the_command_that_is_named_restores_the_certificate(certified, cli, certified_in, runtime, options):
    saved_with(certified[0], precision=certified_in, runtime=runtime)
    promise, printed = export(cli, *options)
    assert promise == "estimated"
    follow_the_command_in(printed, cli)
    assert export(cli, *options)[0] == "certified"


@pytest.mark.usefixtures("unconverted")
@pytest.mark.parametrize("options", [["--views", 1], ["--vote", "mode"], ["--no-int8"]])
def test_the_option_to_leave_out_is_named(certified, cli, options):
    saved_with(certified[0])
    promise, printed = export(cli, *options)
    assert promise == "estimated"
    assert re.search(f"Leave out .*{options[0]}", printed)
    assert export(cli)[0] == "certified"


@pytest.mark.usefixtures("unconverted")
def test_convolutions_in_int8_are_never_certified(cli, run, shop):
    cli("calibrate", run, shop.test, "--max-error", 0.2)
    promise, printed = export(cli, "--int8", "--check", shop.test)
    assert (promise, "Leave out --int8" in printed) == ("estimated", True)
    assert export(cli)[0] == "certified"
    assert "runtime" not in metadata_of("model.onnx")


def test_another_runtime_converts_again_and_shares_no_features(monkeypatch):
    """This run is of a network that goes through ONNX Runtime's quantiser."""
    backbone, conversions = dubio.load(Path(__file__).parents[1] / "saved_runs/format-2-int8/run")._run.backbone, []
    graph = onnx.load_from_string(backbone.int8_graph)
    monkeypatch.setenv("DUBIO_CACHE", "own")
    monkeypatch.setattr(onnx_graphs, "backbone_graph", lambda _, int8: conversions.append(Int8Network.runtime) or graph)
    fingerprints = []
    for runtime in ("onnxruntime 1.22.0", "onnxruntime 1.22.0", "onnxruntime 1.32.0"):
        monkeypatch.setattr(Int8Network, "runtime", runtime)
        fingerprints.append(precision.in_int8(replace(backbone, int8_graph=None)).fingerprint())
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]
    assert conversions == ["onnxruntime 1.22.0", "onnxruntime 1.32.0"]


@pytest.mark.parametrize("version", [onnxruntime.__version__, "1.0.0"])
def test_the_example_says_when_its_runtime_is_not_the_certified_one(certified, monkeypatch, capsys, version):
    monkeypatch.setattr(sys, "argv", ["", str(certified[1])])
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(onnxruntime, "__version__", version)
    runpy.run_path(EXAMPLE)
    assert ("only an estimate" in capsys.readouterr().err) == (version == "1.0.0")
