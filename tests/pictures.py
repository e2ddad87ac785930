"""Small pictures whose class is a colour, and a tiny backbone that needs no download."""

import json
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch
from PIL import Image

from dubio._noise.synthetic import symmetric_noise

CLASSES = ["blue", "green", "red"]
_COLOURS = np.array([[80, 80, 170], [80, 170, 80], [170, 80, 80]])


def pictures(count, seed, blur=20, shares=None):
    """Arrays and their true class names. A larger `blur` makes the classes overlap."""
    random = np.random.default_rng([seed, 2])
    true = np.arange(count) % 3 if shares is None else random.choice(3, count, p=shares)
    pixels = (
        _COLOURS[true, None, None] + random.normal(0, blur, (count, 1, 1, 3)) + random.normal(0, 8, (count, 8, 8, 3))
    )
    return pixels.clip(0, 255).astype(np.uint8), np.array(CLASSES)[true]


def arrows(count, seed):
    """Arrays of a wedge at a random place, and whether each points left or right."""
    random = np.random.default_rng([seed, 3])
    down, across = np.mgrid[:32, :32]
    top, tip = random.integers(12, 20, (count, 1, 1)), random.integers(2, 10, (count, 1, 1))
    wedges = (2 * np.abs(down - top) < across - tip) & (across < tip + 20)
    pixels = (60 + 140 * wedges + random.normal(0, 8, wedges.shape)).clip(0, 255).astype(np.uint8)
    pixels[1::2] = pixels[1::2, :, ::-1]
    return pixels, np.array(["left", "right"])[np.arange(count) % 2]


def mislabel(names, rate, seed=0):
    return np.array(CLASSES)[symmetric_noise(np.searchsorted(CLASSES, names), 3, rate, seed)]


def write_folders(folder, images, labels):
    paths = [Path(folder, label, f"{index}.png") for index, label in enumerate(labels)]
    for path, pixels in zip(paths, images, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    return paths


def write_backbone(folder):
    """A randomly initialised timm network, in the layout of a downloaded one."""
    args = {"channels": [8, 16, 16, 32], "stem_width": 16}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = timm.create_model("test_resnet", **args)
    recipe = {**network.pretrained_cfg, "input_size": [3, 16, 16]}
    config = {"architecture": "test_resnet", "pretrained_cfg": recipe, "model_args": args}
    Path(folder, "config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(network.state_dict(), Path(folder, "model.safetensors"))
    return str(folder)


def write_transformer(folder):
    """A randomly initialised transformers network, which has neither BatchNorm nor dropout."""
    import transformers

    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=8)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.Dinov2Model(config).save_pretrained(folder)
    transformers.BitImageProcessor(crop_size={"height": 16, "width": 16}).save_pretrained(folder)
    return str(folder)
