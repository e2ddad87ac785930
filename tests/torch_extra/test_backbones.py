import json
from unittest.mock import MagicMock

import huggingface_hub
import pytest
import safetensors.torch
import timm
import torch
import transformers
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from dubio import DubioError
from dubio._models.loading import load_backbone
from dubio._settings import TrainSettings
from dubio._torch.models.backbones import Backbone
from dubio._torch.models.pretrained import fetch_backbone
from dubio._torch.training.methods import method_for
from pictures import write_dinov2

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
    rebuilt = Backbone.restored(backbone.architecture, backbone.weights()).eval()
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


VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
VIT |= {"patch_size": 8, "image_size": 32}
TEXT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
SQUARE = {"size": {"height": 32, "width": 32}}
CROPPED = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}


def pooler(outputs):
    return outputs.pooler_output.flatten(1)


def class_and_patches(outputs):
    return torch.cat([outputs.last_hidden_state[:, 0], outputs.last_hidden_state[:, -16:].mean(1)], 1)


# The class of the checkpoint, its config, its processor with its options, and how its features are read.
FAMILIES = {
    "vit": ("ViTForImageClassification", VIT, "ViT", SQUARE, class_and_patches),
    "deit": ("DeiTModel", VIT, "ViT", SQUARE, class_and_patches),
    "registers": ("Dinov2WithRegistersModel", VIT, "Bit", CROPPED, class_and_patches),
    "mae": (
        "ViTMAEForPreTraining",
        VIT | {"decoder_hidden_size": 16, "decoder_num_hidden_layers": 1},
        "ViT",
        SQUARE,
        class_and_patches,
    ),
    "clip": ("CLIPModel", {"vision_config": VIT, "text_config": TEXT}, "CLIP", CROPPED, pooler),
    "metaclip_2": ("MetaClip2Model", {"vision_config": VIT, "text_config": TEXT}, "CLIP", CROPPED, pooler),
    "siglip": ("SiglipModel", {"vision_config": VIT, "text_config": TEXT}, "Siglip", SQUARE, pooler),
    "swin": (
        "SwinModel",
        {"image_size": 32, "embed_dim": 8, "depths": [1], "num_heads": [2], "window_size": 4},
        "ViT",
        SQUARE,
        pooler,
    ),
    "mobilevit": (
        "MobileViTModel",
        {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "initializer_range": 0.3},
        "MobileViT",
        CROPPED,
        pooler,
    ),
    "efficientnet": (
        "EfficientNetModel",
        {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128, "initializer_range": 0.3},
        "EfficientNet",
        SQUARE,
        pooler,
    ),
}


def save_family(name, folder):
    kind, config, processor, options, _ = FAMILIES[name]
    kind = getattr(transformers, kind)
    torch.manual_seed(0)
    network = kind(kind.config_class(**config)).eval()
    network.save_pretrained(folder)
    (processor := getattr(transformers, f"{processor}ImageProcessor")(**options)).save_pretrained(folder)
    return getattr(network, "vision_model", network.base_model), processor


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_gets_its_own_pixels_and_pooling(name, tmp_path):
    network, processor = save_family(name, tmp_path)
    network.config.mask_ratio = 0.0
    pixels = torch.randint(0, 256, (2, 3, 32, 32), dtype=torch.uint8)
    prepared = processor(list(pixels), return_tensors="pt").pixel_values
    expected = FAMILIES[name][-1](network(pixel_values=prepared))
    backbone = fetch_backbone(str(tmp_path), None).eval()
    features = backbone(pixels / 255)
    rebuilt = Backbone.restored(backbone.architecture, backbone.weights()).eval()
    for found in (features, rebuilt(pixels / 255)):
        assert (found - expected).abs().max() < 1e-3 * (expected[0] - expected[1]).abs().max()
    assert torch.equal(backbone(pixels / 255), features)
    assert not backbone.network.train().use_kernels


def test_weights_are_saved_under_the_checkpoints_names(tmp_path):
    save_transformers(tmp_path)
    names = {f"network.{name}" for name in safetensors.torch.load_file(tmp_path / "model.safetensors")}
    assert fetch_backbone(str(tmp_path), None).weights().keys() == names
    assert any("attention.attention.key" in name for name in names)


@pytest.mark.parametrize(("save", "prefix"), [(save_transformers, "_orig_mod."), (save_timm, "wrapped.")])
def test_a_checkpoint_with_other_names_is_refused(tmp_path, save, prefix):
    save(tmp_path)
    weights = safetensors.torch.load((file := tmp_path / "model.safetensors").read_bytes())
    safetensors.torch.save_file({prefix + name: each for name, each in weights.items()}, file)
    with pytest.raises(DubioError, match=r"lacks \d+ weights"):
        fetch_backbone(str(tmp_path), None)


@pytest.mark.parametrize(("kind", "cause"), [(GatedRepoError, "is gated"), (RepositoryNotFoundError, "spelling")])
def test_a_refusal_by_the_hub_names_its_cause(monkeypatch, kind, cause):
    def refuse(*_):
        raise OSError("401 Client Error") from kind("401", response=MagicMock(headers={}))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(DubioError, match=f"{cause}.*hf auth login"):
        fetch_backbone("owner/name", None)


@pytest.mark.parametrize(
    ("save", "name", "stored"),
    [
        (save_transformers, "owner/name", "owner--name"),
        (write_dinov2, "owner/name", "owner--name"),
        (save_timm, "owner/name", "owner--name"),
        (save_timm, "test_resnet", "timm--test_resnet.r160_in1k"),
    ],
)
def test_a_downloaded_model_needs_no_hub(tmp_path, monkeypatch, save, name, stored):
    repository, commit = tmp_path / f"models--{stored}", "a" * 40
    for folder in ("refs", f"snapshots/{commit}"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    save(repository / "snapshots" / commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(
        huggingface_hub.file_download, "_hf_hub_download_to_cache_dir", lambda **_: pytest.fail("The hub was asked.")
    )
    assert load_backbone(name, None).module().width()
