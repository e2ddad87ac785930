import json
import re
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
from dubio._inference.predictor import STATUSES
from dubio._onnx.check import generated_images
from dubio._settings import AnswerSettings, VoteRule
from dubio._tta.views import Crops, ViewPlan
from exported_files import IMAGES, answers_of, assert_nothing_private, assert_same, metadata_of
from pictures import CLASSES, mislabel, pictures, write_dinov2, write_folders

EXAMPLE = Path(__file__).parents[2] / "examples" / "onnx_only.py"


def with_crops(model, rule):
    thresholds = model._run.estimate.views.thresholds
    plan = ViewPlan(Crops(4, 0.3, True), rule, thresholds, margin=3.0)
    model._run = replace(model._run, estimate=replace(model._run.estimate, views=plan))
    return model


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run of DINOv2, whose graph is built without torch's slow exporter."""
    folder, (images, true) = tmp_path_factory.mktemp("export"), pictures(450, seed=0)
    dubio.train(images, mislabel(true, 0.2), model=write_dinov2(folder / "model"), out=folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def exported(trained):
    model, file = with_crops(dubio.load(trained), "certainty-hard"), trained.with_name("model.onnx")
    # Whatever the head has learnt, this threshold leaves a quarter of the images unsure.
    thresholds, errors = np.array([model.predict(IMAGES).confidence.quantile(0.25), 0]), np.array([0.01, 0.1])
    risk = replace(model._run.estimate.risk, thresholds=thresholds, coverage=np.ones(2), errors=errors, bounds=errors)
    model._run = replace(model._run, estimate=replace(model._run.estimate, risk=risk))
    model.export(file, max_error=0.02)
    return model, file


@pytest.mark.parametrize("views", [None, 1, 6])
@pytest.mark.parametrize("rule", VoteRule.__args__)
def test_the_file_votes_as_predict_does(trained, rule, views):
    model = with_crops(dubio.load(trained), rule)
    model.export("model.onnx", views=views, check=IMAGES[:2])
    assert_same(answers_of("model.onnx"), model.predict(IMAGES, views=views, probabilities=True))


@pytest.mark.parametrize("name", ["format-1-transformers-5.0", "format-2-int8"])
def test_a_run_of_an_earlier_format(name):
    model = dubio.load(Path(__file__).parents[1] / "saved_runs" / name / "run")
    model.export("model.onnx")
    images = generated_images(20, int(metadata_of("model.onnx")["image_size"]))
    assert_same(answers_of("model.onnx", images), model.predict(images, probabilities=True))


def test_the_file_holds_the_whole_decision_for_any_batch(exported):
    model, file = exported
    expected = model.predict(IMAGES, max_error=0.02, probabilities=True)
    assert set(expected.status) == set(STATUSES)
    assert expected.views.nunique() > 2
    assert_same(answers_of(file), expected)
    assert_same(answers_of(file, IMAGES[:1]), expected[:1])
    onnx.checker.check_model(file, full_check=True)
    assert [each.domain for each in onnx.load(file).opset_import] == [""]
    assert_nothing_private(file)


def test_a_blank_image_in_a_known_colour_is_never_answered(exported):
    model, file = exported
    plain = np.broadcast_to(pictures(3, seed=4, blur=0)[0].mean((1, 2), keepdims=True), (3, 16, 16, 3)).astype(np.uint8)
    assert not model._run.ood.unfamiliar(
        model._run.extractor("cpu", read_only=True).of_views(list(plain), [0] * 3, Crops(0, 1, False), [""] * 3)
    ).any()
    assert set(model.predict(plain).status) == {"unfamiliar"}
    assert set(answers_of(file, plain)[2]) == {STATUSES.index("unfamiliar")}
    assert model.evaluate(plain, CLASSES)["unfamiliar"] == 1


def test_the_file_pays_only_for_the_views_that_it_needs(exported):
    (model, file), options = exported, onnxruntime.SessionOptions()
    options.enable_profiling = True
    (session := onnxruntime.InferenceSession(file, options)).run(None, {"images": IMAGES})
    events = [each for each in json.loads(Path(session.end_profiling()).read_text()) if "Conv" in str(each.get("args"))]
    shapes = [each["args"]["input_type_shape"][0]["float"] for each in events if each["name"] == events[0]["name"]]
    assert sum(shape[0] for shape in shapes) == model.predict(IMAGES).views.sum() < 3 * len(IMAGES)


def test_an_ensemble_with_a_sampled_readout_and_a_density(backbone, monkeypatch):
    monkeypatch.setattr("dubio._torch.training.probe._FEWEST_STEPS", 8)
    options = {"method": "lvcm", "novelty": "gmm", "ensemble": 2, "finetune": True, "epochs": 1, "noise_model": False}
    model = dubio.train(*pictures(360, seed=0), model=backbone, tune=False, **options)
    assert model._run.ood.threshold is not None
    model.export("model.onnx", views=1)
    assert_same(answers_of("model.onnx"), model.predict(IMAGES, views=1, probabilities=True))
    assert_nothing_private("model.onnx")


def test_the_example_needs_no_torch_and_matches_predict(exported):
    (model, file), images = exported, list(map(str, write_folders("new", *pictures(10, seed=1))))
    script = f"import runpy, sys; sys.modules.update(torch=None, dubio=None); runpy.run_path({str(EXAMPLE)!r})"
    printed = subprocess.check_output([sys.executable, "-c", script, file, *images], text=True)
    expected = model.predict(images, max_error=0.02)
    rows = [[row.path, row.label, pytest.approx(row.confidence, abs=2e-3), row.status] for row in expected.itertuples()]
    assert [[a, b, float(c), d] for a, b, c, d in (line.split("\t") for line in printed.splitlines())] == rows


@pytest.mark.parametrize("views", [1, 3])
def test_convolutions_in_int8(cli, shop, views):
    model = dubio.load(shop.run)
    printed = cli("export", shop.run, "--out", "model.onnx", "--int8", "--views", views, "--check", shop.test).err
    assert "On 32 images" in printed
    assert_nothing_private("model.onnx")
    graph = onnx.load("model.onnx").graph
    graph = next((node.attribute[0].g for node in graph.node if node.op_type == "Loop"), graph)
    weights = [each for each in graph.initializer if len(each.dims) == 4 and each.dims[0] > 1]
    assert {each.data_type for each in weights} == {onnx.TensorProto.INT8}
    assert (np.array(CLASSES)[answers_of("model.onnx")[0]] == model.predict(IMAGES, views=views).label).mean() > 0.9


def test_a_file_that_answers_differently_is_not_written(exported, monkeypatch):
    Path("model.onnx").write_text("earlier")
    monkeypatch.setattr(_onnx, "_graph", lambda *_: onnx.load(exported[1]))
    with pytest.raises(dubio.DubioError, match="answers differently"):
        exported[0].export("model.onnx", max_error=0.0001)
    assert Path("model.onnx").read_text() == "earlier"


def test_mistakes_are_named(cli, run):
    assert "ends in .onnx" in cli("export", run, "--out", run / "model.json", status=2).err
    (run / "gallery.json").unlink()
    assert "as --check" in cli("export", run, "--out", "model.onnx", "--int8", status=2).err
    Path("broken.png").write_text("no image")
    assert "can be read" in cli("export", run, "--out", "model.onnx", "--check", "broken.png", status=2).err


def test_a_run_without_pictures_is_checked_on_generated_images_with_crops(exported, monkeypatch, capsys):
    model, file = exported
    monkeypatch.setattr(_onnx, "_graph", lambda *_: onnx.load(file))
    _onnx.export(model._run, Path("model.onnx"), AnswerSettings(max_error=0.02), None, [], int8=None)
    cropped = re.search(r"On 32 generated images, (\d+) of them with crops, .* label for 32", capsys.readouterr().err)
    assert int(cropped[1]) >= 8
    assert metadata_of("model.onnx")["promise"] == "estimated"
