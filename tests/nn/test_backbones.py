import json

import pytest
import safetensors.torch
import timm
import torch
import transformers

from dubio import DubioError
from dubio._models.backbones import Backbone
from dubio._models.pretrained import fetch_backbone
from dubio._settings import TrainSettings
from dubio._training.methods import method_for

MEAN, STD = [0.1, 0.2, 0.3], [0.5, 0.6, 0.7]


def save_timm(folder):
    network = timm.create_model("test_resnet").eval()
    recipe = {**network.pretrained_cfg, "mean": MEAN, "std": STD, "input_size": [3, 32, 32]}
    (folder / "config.json").write_text(json.dumps({"architecture": "test_resnet", "pretrained_cfg": recipe}))
    safetensors.torch.save_file(network.state_dict(), folder / "model.safetensors")
    return lambda pixels: network.forward_features(pixels).mean((2, 3))


def save_transformers(folder):
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=8)
    network = transformers.Dinov2Model(config).eval()
    network.save_pretrained(folder)
    processor = transformers.BitImageProcessor(crop_size={"height": 32, "width": 32}, image_mean=MEAN, image_std=STD)
    processor.save_pretrained(folder)

    def features(pixels):
        tokens = network(pixels).last_hidden_state
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)

    return features


@pytest.mark.parametrize("save", [save_timm, save_transformers])
def test_a_local_model_keeps_its_preprocessing_and_is_rebuilt_without_its_folder(tmp_path, save):
    reference = save(tmp_path)
    backbone = fetch_backbone(str(tmp_path), None).eval()
    rebuilt = Backbone(backbone.architecture).eval()
    rebuilt.load_state_dict(backbone.state_dict())
    images = torch.rand(2, 3, 32, 32)
    expected = reference((images - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1))

    assert backbone.architecture.image_size == 32
    assert torch.allclose(backbone(images), expected, atol=1e-5)
    assert torch.allclose(rebuilt(images), expected, atol=1e-5)
    assert rebuilt.fingerprint() == backbone.fingerprint() != fetch_backbone(str(tmp_path), 48).fingerprint()


def test_cnn9_has_the_papers_size():
    backbone = fetch_backbone("cnn9", None)
    head = method_for(TrainSettings(), 10).new_head(backbone.width())
    assert sum(parameter.numel() for part in (backbone, head) for parameter in part.parameters()) == 4_434_699


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("no_such_network", None, "Cannot load the model 'no_such_network'"),
        ("./no/such/folder", None, "There is no folder"),
        ("cnn9-small", 16, "Choose another --image-size"),
    ],
)
def test_a_model_that_cannot_be_used_is_explained(name, size, message):
    with pytest.raises(DubioError, match=message):
        fetch_backbone(name, size)
