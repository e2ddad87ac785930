"""dubio's own graph of DINOv2, against transformers."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
import transformers

from dubio import DubioError
from dubio._inference.onnx_graphs import backbone_graph
from dubio._inference.onnx_network import session_of
from dubio._inference.precision import network_on, relative_error
from dubio._models.loading import load_backbone
from dubio._models.stored import StoredBackbone
from dubio._torch.models.pretrained import fetch_backbone
from pictures import write_dinov2


def views(size, count=4):
    random = np.random.default_rng(0)
    return (random.random((count, 3, size, size)) * random.random((count, 3, 1, 1))).astype(np.float32)


def features(backbone, images, device="cpu"):
    return network_on(backbone, device)(images, np.zeros(len(images)), lambda own, _: own)


def in_transformers(folder, size, images):
    return fetch_backbone(str(folder), size).eval()(torch.from_numpy(images)).detach().numpy()


@pytest.mark.parametrize(
    ("size", "options"),
    [
        (24, {}),
        (16, {"qkv_bias": False, "hidden_act": "gelu_new"}),
        (43, {"use_swiglu_ffn": True}),
        (20, {"hidden_act": "silu", "layer_norm_eps": 0.1, "num_attention_heads": 4}),
        (7, {"hidden_act": "relu", "mlp_ratio": 3}),
    ],
)
def test_every_graph_gives_the_features_of_transformers(tmp_path, size, options):
    backbone, images = load_backbone(write_dinov2(tmp_path, **options), size), views(size)
    assert backbone._module is None
    expected, standard = in_transformers(tmp_path, size, images), backbone_graph(backbone, int8=False)
    assert features(backbone, images) == pytest.approx(expected, abs=2e-5)
    assert 0 < relative_error(features(backbone, images, "cpu-int8"), expected) < 0.1
    onnx.checker.check_model(standard, full_check=True)
    assert {node.domain for node in standard.graph.node} == {""}
    found = session_of(standard.SerializeToString(), 1).run(["features"], {"views": images})[0]
    assert found == pytest.approx(expected, abs=2e-5)

    # Torch gets the same network from a run's weights, and runs of format 1 hold them under torch's own names.
    module = backbone.module().eval()
    assert module(torch.from_numpy(images)).detach().numpy() == pytest.approx(expected, abs=2e-5)
    raw = replace(backbone, weights={name: each.numpy() for name, each in module.state_dict().items()})
    assert raw.fingerprint == StoredBackbone.of(module).fingerprint == backbone.fingerprint


@pytest.mark.parametrize("device", ["cpu", "cpu-int8"])
def test_features_depend_on_neither_the_batch_nor_the_threads(tmp_path, monkeypatch, device):
    backbone, images = load_backbone(write_dinov2(tmp_path, hidden_size=96), 64), views(64)
    monkeypatch.setattr("dubio._inference.onnx_network.thread_count", lambda: 1)
    together = features(backbone, images, device)
    monkeypatch.setattr("dubio._inference.onnx_network.thread_count", lambda: 3)
    assert np.array_equal(features(backbone, images, device), together)
    assert np.array_equal(features(backbone, images[2:3], device), together[2:3])


@pytest.mark.parametrize(
    ("dtype", "processor"),
    [
        (torch.bfloat16, transformers.BitImageProcessor(crop_size=20, rescale_factor=1 / 100)),
        (torch.float16, transformers.ViTImageProcessor(size={"height": 12, "width": 12}, do_normalize=False)),
    ],
)
def test_a_classifiers_checkpoint_is_read_as_transformers_reads_it(tmp_path, dtype, processor):
    network = transformers.Dinov2ForImageClassification.from_pretrained(write_dinov2("plain"))
    for part in (network.to(dtype), processor):
        part.save_pretrained(tmp_path)
    backbone = load_backbone(str(tmp_path), None)
    assert backbone._module is None
    assert backbone.image_size == fetch_backbone(str(tmp_path), None).architecture.image_size
    images = views(backbone.image_size)
    assert features(backbone, images) == pytest.approx(in_transformers(tmp_path, None, images), abs=1e-4)


def test_an_unusual_dinov2_is_left_to_torch():
    assert not load_backbone(write_dinov2("mish", hidden_act="mish"), None).is_dinov2
    file = Path(write_dinov2("pickled"), "model.safetensors")
    torch.save(safetensors.torch.load_file(file), file.with_name("pytorch_model.bin"))
    file.unlink()
    backbone = load_backbone("pickled", None)
    assert features(backbone, views(16)) == pytest.approx(in_transformers("pickled", None, views(16)), abs=2e-5)


def test_the_fingerprint_follows_the_weights_the_config_and_the_size():
    backbone = load_backbone(write_dinov2("model"), None)
    shifted = {**backbone.weights, "network.layernorm.bias": backbone.weights["network.layernorm.bias"] + 1}
    others = [load_backbone("model", 20), load_backbone(write_dinov2("relu", hidden_act="relu"), None)]
    assert len({each.fingerprint for each in (backbone, replace(backbone, weights=shifted), *others)}) == 4


@pytest.mark.parametrize(
    ("change", "size", "message"),
    [
        ({"num_hidden_layers": 3}, None, "lacks weights such as encoder.layer.2"),
        ({"hidden_size": 32}, None, "has the shape"),
        ({"patch_size": 0}, None, "Cannot load the model"),
        ({}, 3, "Choose another --image-size"),
    ],
)
def test_files_that_do_not_fit_are_refused(change, size, message):
    file = Path(write_dinov2("model"), "config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(DubioError, match=message):
        load_backbone("model", size)
