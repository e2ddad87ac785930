import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch

import dubio
from dubio import _onnx
from dubio._inference import onnx_graphs
from dubio._onnx import decision
from dubio._settings import AnswerSettings, VoteRule
from dubio._tta.views import Crops, ViewPlan
from pictures import CLASSES, pictures

EXAMPLE = Path(__file__).parents[2] / "examples" / "onnx_only.py"
# At the backbones' own size, so that nothing is resized. The last is unfamiliar.
IMAGES = (
    np.concatenate([pictures(59, seed=3, blur=40)[0], np.full((1, 8, 8, 3), 255, np.uint8)]).repeat(2, 1).repeat(2, 2)
)


def with_crops(model, rule):
    thresholds = model._run.estimate.views.thresholds
    plan = ViewPlan(Crops(4, 0.3, True), rule, thresholds, margin=3.0)
    model._run = replace(model._run, estimate=replace(model._run.estimate, views=plan))
    return model


def answers_of(file, images=IMAGES):
    return onnxruntime.InferenceSession(file).run(decision.OUTPUTS, {"images": images})


def assert_same(outputs, expected):
    label, confidence, status, variance, candidates, probabilities = map(np.asarray, outputs)
    assert np.array(CLASSES)[label].tolist() == expected.label.tolist()
    assert np.array(decision.STATUSES)[status].tolist() == expected.status.tolist()
    assert confidence == pytest.approx(expected.confidence.to_numpy(), abs=2e-3)
    assert variance == pytest.approx(expected.variance.to_numpy(), rel=2e-3, nan_ok=True)
    assert [set(np.array(CLASSES)[row]) for row in candidates] == list(map(set, expected.candidates))
    assert probabilities == pytest.approx(expected.iloc[:, -3:].to_numpy(), abs=2e-3)


@pytest.fixture(scope="module")
def transformer(tmp_path_factory, captioned):
    folder = tmp_path_factory.mktemp("transformer")
    dubio.train(*pictures(150, seed=0), model=captioned, out=folder / "run", tune=False)
    return folder / "run"


@pytest.fixture(scope="module")
def exported(shop, tmp_path_factory):
    model, file = with_crops(dubio.load(shop.run), "certainty-hard"), tmp_path_factory.mktemp("export") / "model.onnx"
    model.export(file, max_error=0.02)
    return model, file


@pytest.mark.parametrize("views", [None, 1, 6])
@pytest.mark.parametrize("rule", VoteRule.__args__)
def test_the_torch_modules_decide_as_predict_does(shop, rule, views):
    model = with_crops(dubio.load(shop.run), rule)
    predictor = model._run.predictor(AnswerSettings(views=views), "cpu")
    crops = predictor.plan.crops
    network = torch.nn.Sequential(
        decision.Views(crops), predictor.classifier.backbone, decision.Decision(predictor, 1 + crops.count)
    )
    with torch.no_grad():
        assert_same(network.eval()(torch.from_numpy(IMAGES)), model.predict(IMAGES, views=views, probabilities=True))


def test_the_file_holds_the_whole_decision_for_any_batch(exported):
    model, file = exported
    expected = model.predict(IMAGES, max_error=0.02, probabilities=True)
    assert set(expected.status) == set(decision.STATUSES)
    assert expected.views.nunique() > 2
    assert_same(answers_of(file), expected)
    assert_same(answers_of(file, IMAGES[:1]), expected[:1])
    onnx.checker.check_model(file, full_check=True)
    assert b"decision.py" not in file.read_bytes()


def test_a_blank_image_in_a_known_colour_is_never_answered(exported):
    model, file = exported
    plain = np.broadcast_to(pictures(3, seed=4, blur=0)[0].mean((1, 2), keepdims=True), (3, 16, 16, 3)).astype(np.uint8)
    assert not model._run.ood.unfamiliar(
        model._run.extractor("cpu", cached=False).of_views(list(plain), [0] * 3, Crops(0, 1, False), [""] * 3)
    ).any()
    assert set(model.predict(plain).status) == {"unfamiliar"}
    assert set(answers_of(file, plain)[2]) == {decision.STATUSES.index("unfamiliar")}
    assert model.evaluate(plain, CLASSES)["unfamiliar"] == 1


def test_an_ensemble_with_a_sampled_readout_and_a_density(backbone):
    options = {"method": "lvcm", "novelty": "gmm", "ensemble": 2, "finetune": True, "epochs": 1, "noise_model": False}
    model = dubio.train(*pictures(360, seed=0), model=backbone, tune=False, **options)
    assert model._run.ood.threshold is not None
    model.export("model.onnx", views=1)
    assert_same(answers_of("model.onnx"), model.predict(IMAGES, views=1, probabilities=True))


def test_the_example_needs_no_torch_and_matches_predict(exported, shop):
    (model, file), images = exported, sorted(map(str, shop.test.glob("*/1?.png")))
    script = f"import runpy, sys; sys.modules.update(torch=None, dubio=None); runpy.run_path({str(EXAMPLE)!r})"
    printed = subprocess.check_output([sys.executable, "-c", script, file, *images], text=True)
    expected = model.predict(images, max_error=0.02)
    rows = [[row.path, row.label, pytest.approx(row.confidence, abs=2e-3), row.status] for row in expected.itertuples()]
    assert [[a, b, float(c), d] for a, b, c, d in (line.split("\t") for line in printed.splitlines())] == rows


@pytest.mark.parametrize("views", [1, 3])
def test_convolutions_in_int8(cli, shop, views):
    model = dubio.load(shop.run)
    printed = cli("export", shop.run, "--out", "model.onnx", "--int8", "--views", views, "--check", shop.test).err
    assert "On 32 images it gives predict's label for" in printed
    weights = [each for each in onnx.load("model.onnx").graph.initializer if len(each.dims) == 4 and each.dims[0] > 1]
    assert {each.data_type for each in weights} == {onnx.TensorProto.INT8}
    assert (np.array(CLASSES)[answers_of("model.onnx")[0]] == model.predict(IMAGES, views=views).label).mean() > 0.9


def test_a_transformer_in_int8_answers_alike_in_dubio_and_in_the_file(transformer, monkeypatch):
    fast, exact = (dubio.load(transformer, device=device) for device in ("cpu-int8", "cpu"))
    together = fast.predict(IMAGES, probabilities=True)
    assert 0 < (together.confidence - exact.predict(IMAGES).confidence).abs().mean() < 0.02
    fast.export("model.onnx", int8=True)
    assert_same(answers_of("model.onnx"), together)
    assert_same(answers_of("model.onnx", IMAGES[5:7]), together[5:7])

    monkeypatch.setattr(onnx_graphs, "dynamic_graph", lambda _: pytest.fail("It was converted again."))
    again = dubio.load(transformer, device="cpu-int8").predict(IMAGES, probabilities=True)
    pd.testing.assert_frame_equal(again, together)


def test_a_certificate_holds_only_in_its_own_precision(transformer):
    model, test = dubio.load(transformer), pictures(30, seed=2)
    model.save("run")
    model.calibrate(*pictures(400, seed=1, blur=10), max_error=0.1)
    assert dubio.load("run").evaluate(*test)["promise"] == "certified"
    fast = dubio.load("run", device="cpu-int8")
    assert fast.evaluate(*test)["promise"] == "estimated"
    fast.calibrate(*pictures(400, seed=1, blur=10))
    assert fast.evaluate(*test)["promise"] == "certified"


def test_a_file_that_answers_differently_is_not_written(exported, transformer, monkeypatch):
    Path("model.onnx").write_text("earlier")
    monkeypatch.setattr(_onnx, "_graph", lambda *_: onnx.load(exported[1]))
    with pytest.raises(dubio.DubioError, match="answers differently"):
        dubio.load(transformer).export("model.onnx")
    assert Path("model.onnx").read_text() == "earlier"


def test_mistakes_are_named(cli, run):
    assert "ends in .onnx" in cli("export", run, "--out", run / "model.json", status=2).err
    (run / "gallery.json").unlink()
    assert "--check" in cli("export", run, "--out", "model.onnx", status=2).err
