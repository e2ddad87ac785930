"""What `--device auto` does on a CPU with a network that is large enough to gain from fewer bits."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import dubio
from dubio._inference import onnx_graphs, precision
from dubio._inference.features import FeatureExtractor
from dubio._inference.onnx_network import session_of
from dubio._tta.views import Crops, ViewPlan
from exported_files import IMAGES, answers_of, assert_same
from pictures import pictures, write_folders

pytestmark = pytest.mark.usefixtures("quick_probe")
CHECKED, NEW = pictures(400, seed=1, blur=10), pictures(30, seed=2)


@pytest.fixture(autouse=True, scope="module")
def _every_network_is_large():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(precision, "_FEWEST_WEIGHTS", 0)
        yield


@pytest.fixture(scope="module")
def certified(tmp_path_factory, captioned):
    folder = tmp_path_factory.mktemp("int8") / "run"
    dubio.train(*pictures(150, seed=0), model=captioned, out=folder, tune=False).calibrate(*CHECKED, max_error=0.1)
    return folder


def test_a_run_is_answered_in_the_precision_that_it_was_calibrated_in(certified):
    fast, exact = (dubio.load(certified, device=device) for device in ("auto", "cpu"))
    assert json.loads((certified / "model.json").read_text())["precision"] == "int8"
    assert 0 < (fast.predict(IMAGES).confidence - exact.predict(IMAGES).confidence).abs().mean() < 0.02
    assert [each.evaluate(*NEW)["promise"] for each in (fast, exact)] == ["certified", "estimated"]
    dubio.load(shutil.copytree(certified, "run"), device="cpu").calibrate(*CHECKED)
    assert dubio.load("run").evaluate(*NEW)["promise"] == "certified"
    pd.testing.assert_frame_equal(*(dubio.load("run", device=device).predict(IMAGES) for device in ("auto", "cpu")))


def test_a_cpu_that_rounds_differently_loses_the_certificate(certified, monkeypatch, capsys):
    monkeypatch.setattr("dubio._inference.onnx_network.thread_count", lambda: 3)
    assert dubio.load(certified).evaluate(*NEW)["promise"] == "certified"

    def one_bit_off(self, *given, run=onnxruntime.InferenceSession.run):
        return [np.nextafter(each, np.inf) for each in run(self, *given)]

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", one_bit_off)
    assert dubio.load(certified).evaluate(*NEW)["promise"] == "estimated"
    assert "the same kind of CPU" in capsys.readouterr().err


def test_an_answer_in_int8_does_not_depend_on_the_batch_or_the_threads(certified, monkeypatch):
    together = dubio.load(certified).predict(IMAGES[:9], views=2).confidence
    monkeypatch.setattr("dubio._inference.onnx_network.thread_count", lambda: 3)
    model = dubio.load(certified)
    assert model.predict(IMAGES[:9], views=2).confidence.tolist() == pytest.approx(together, abs=1e-5)
    assert model.predict(IMAGES[4], views=2).confidence[0] == pytest.approx(together[4], abs=1e-5)


def test_answering_and_certifying_need_no_torch_and_no_cache(certified, monkeypatch):
    write_folders("checked", *CHECKED)
    shutil.copytree(certified, "run")
    monkeypatch.setenv("DUBIO_CACHE", "elsewhere")
    script = """
import sys
class Absent:
    def find_spec(self, name, *_):
        if name.partition(".")[0] in ("torch", "transformers", "timm", "onnx"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
from dubio._cli import main
assert not main("predict run checked --views 3 --out answers.csv".split())
assert not {"scipy.stats", "scipy.optimize", "sklearn", "matplotlib"} & sys.modules.keys(), "These are slow to import."
assert not main("evaluate run checked --report scores.html".split())
assert not main("calibrate run checked".split())
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    expected = dubio.load(certified).predict("checked", views=3)
    assert pd.read_csv("answers.csv").confidence.tolist() == pytest.approx(expected.confidence, abs=1e-3)


def test_the_exported_file_keeps_the_precision_and_the_certificate(certified):
    model = dubio.load(certified)
    model.export("model.onnx")
    assert {each.key: each.value for each in onnx.load("model.onnx").metadata_props}["promise"] == "certified"
    expected = model.predict(IMAGES, probabilities=True)
    assert_same(answers_of("model.onnx"), expected)
    assert_same(answers_of("model.onnx", IMAGES[5:7]), expected[5:7])


def test_crops_and_tiles_are_exported_in_int8(captioned, certified, monkeypatch):
    monkeypatch.setattr(onnx_graphs, "_quantised", lambda *_, **__: pytest.fail("It was converted again."))
    model = dubio.train(*pictures(60, seed=0), model=captioned, tune=False, tiles=2)
    plan, large = ViewPlan(Crops(2, 0.5, True), "mean", {}, margin=3.0), IMAGES.repeat(2, 1).repeat(2, 2)
    model._run = replace(model._run, estimate=replace(model._run.estimate, views=plan))
    model.export("model.onnx")
    expected, found = model.predict(large), answers_of("model.onnx", large)[1]
    assert expected.views.nunique() > 1
    assert np.median(np.abs(found - expected.confidence)) < 1e-3


@pytest.mark.parametrize(("instructions", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_a_precision_that_blurs_the_images_together_is_passed_over(
    captioned, certified, monkeypatch, capsys, instructions, expected
):
    def coarse(self, *given, exact=precision.Int8Network.__call__):
        return exact(self, *given) + 10

    # A cache without features, but with the graph that `certified` has converted, as that takes long.
    shutil.copytree(os.environ["DUBIO_CACHE"], "own", ignore=shutil.ignore_patterns("*.sqlite*"))
    monkeypatch.setenv("DUBIO_CACHE", "own")
    monkeypatch.setattr(precision.Int8Network, "__call__", coarse)
    monkeypatch.setattr("dubio._torch.devices.has_bfloat16_instructions", lambda: instructions)
    assert dubio.train(*pictures(30, seed=0), model=captioned, tune=False)._run.precision == expected
    assert f"Using {expected}, because int8 is too coarse" in capsys.readouterr().err


def test_a_failing_quantiser_leaves_float32_under_auto(captioned, monkeypatch):
    def fail(*_, **__):
        raise AssertionError("It is not a valid graph.")

    monkeypatch.setenv("DUBIO_CACHE", "own")
    monkeypatch.setattr("dubio._torch.export.exported_backbone", lambda *_, **__: onnx.ModelProto())
    monkeypatch.setattr("onnxruntime.quantization.quantize_dynamic", fail)
    monkeypatch.setattr("dubio._torch.devices.has_bfloat16_instructions", lambda: False)
    assert dubio.train(*pictures(30, seed=0), model=captioned, tune=False)._run.precision == "float32"
    with pytest.raises(dubio.DubioError, match="pass --device cpu"):
        dubio.train(*pictures(30, seed=0), model=captioned, tune=False, device="cpu-int8")


@pytest.mark.parametrize("options", [{"device": "cpu"}, {"mixed_precision": False}])
def test_float32_can_be_asked_for(captioned, options):
    assert dubio.train(*pictures(30, seed=0), model=captioned, tune=False, **options)._run.precision == "float32"


def test_the_error_is_judged_by_how_much_the_usual_images_differ():
    random = np.random.default_rng(0)
    varied, error = random.normal(size=(16, 50)), 0.1 * random.normal(size=(16, 50))
    alike = np.vstack([100 * varied[:1], 5 + varied[1:] / 10])
    assert precision.relative_error(varied + error, varied) == pytest.approx(0.1, abs=0.02)
    assert precision.relative_error(alike + error, alike) == pytest.approx(1, abs=0.2)


def test_predicting_reads_the_cache_and_adds_nothing_to_it(shop, monkeypatch, tmp_path):
    model = dubio.load(shop.run)
    monkeypatch.setenv("DUBIO_CACHE", str(tmp_path / "cache"))
    expected = model.predict(shop.test, views=1)
    assert not (tmp_path / "cache").exists()
    model.evaluate(shop.test, views=1)
    monkeypatch.setattr(FeatureExtractor, "_forward", lambda *_: pytest.fail("The backbone ran again."))
    pd.testing.assert_frame_equal(model.predict(shop.test, views=1), expected, atol=1e-5)


def test_a_strangers_graph_cannot_read_files(tmp_path):
    weights = onnx.numpy_helper.from_array(np.ones(4, np.float32), "secret")
    graph = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 20]> g (float[4] views) => (float[4] out) { out = Add(views, secret) }'
    )
    graph.graph.initializer.append(weights)
    onnx.save(graph, "graph.onnx", save_as_external_data=True, location="private", size_threshold=0)
    with pytest.raises(dubio.DubioError, match="cannot load the network"):
        session_of((tmp_path / "graph.onnx").read_bytes(), 1)
