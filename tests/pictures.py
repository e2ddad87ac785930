"""Small pictures whose class is a colour, and tiny backbones that need no download."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy
from PIL import Image

from dubio._models.dinov2 import Config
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


def scenes(count, seed, side=64):
    """PIL images with detail at several scales, as photographs have, and their true class names."""
    random, true = np.random.default_rng([seed, 4]), np.arange(count) % 3

    def layer(cells):
        return np.asarray(Image.fromarray(random.normal(size=(cells, cells)).astype(np.float32)).resize((side, side)))

    def scene(colour):
        detail = 22 * layer(3) + 16 * np.sign(layer(7)) + 12 * layer(16) + 8 * layer(32)
        return Image.fromarray((colour + random.normal(0, 10, 3) + detail[..., None]).clip(0, 255).astype(np.uint8))

    return [scene(colour) for colour in _COLOURS[true]], np.array(CLASSES)[true]


def mislabel(names, rate, seed=0):
    return np.array(CLASSES)[symmetric_noise(np.searchsorted(CLASSES, names), 3, rate, seed)]


def write_folders(folder, images, labels):
    paths = [Path(folder, label, f"{index}.png") for index, label in enumerate(labels)]
    for path, pixels in zip(paths, images, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    return paths


def write_dinov2(folder, size=16, **options):
    """A tiny random DINOv2 in the layout of a downloaded one, written without torch. `options` go into its config."""
    config = {"model_type": "dinov2", "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config |= {"mlp_ratio": 2, "patch_size": 4, "image_size": 24, **options}
    random, weights = np.random.default_rng(0), {}
    for name, shape in Config.of(config).shapes().items():
        if len(shape) > 1 and name.endswith("weight"):
            weights[name] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        else:
            weights[name] = random.normal(1 if name.endswith("weight") else 0.5 if "scale" in name else 0, 0.1, shape)
    weights["embeddings.mask_token"] = np.zeros((1, config["hidden_size"]))
    processor = {"image_processor_type": "BitImageProcessor", "crop_size": {"height": size, "width": size}}
    processor |= {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "config.json").write_text(json.dumps(config))
    Path(folder, "preprocessor_config.json").write_text(json.dumps(processor))
    tensors = {name: each.astype(np.float32) for name, each in weights.items()}
    safetensors.numpy.save_file(tensors, Path(folder, "model.safetensors"), {"format": "pt"})
    return str(folder)


def write_backbone(folder):
    """A randomly initialised timm network, in the layout of a downloaded one."""
    import safetensors.torch
    import timm
    import torch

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
    import torch
    import transformers

    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=8)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.Dinov2Model(config).save_pretrained(folder)
    transformers.BitImageProcessor(crop_size={"height": 16, "width": 16}).save_pretrained(folder)
    return str(folder)


def write_captioned(folder, kind="Siglip"):
    """A tiny model with a text tower, which is trained here for a moment to know the three colours by name."""
    import tokenizers
    import torch
    import transformers

    words = ["[pad]", "[unknown]", "[end]", *CLASSES]
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "[unknown]"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    core.post_processor = tokenizers.processors.TemplateProcessing("$A [end]", special_tokens=[("[end]", 2)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="[pad]", model_input_names=["input_ids"]
    )
    layers = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    text = layers | {"num_hidden_layers": 1, "vocab_size": len(words), "max_position_embeddings": 8}
    config = getattr(transformers, f"{kind}Config")(
        text_config=text | {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": 2 if kind == "Siglip" else 0},
        vision_config=layers | {"num_hidden_layers": 2, "patch_size": 8, "image_size": 16},
        **({} if kind == "Siglip" else {"projection_dim": 8}),
    )
    size = {"size": {"height": 16, "width": 16}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    processor, (images, true) = transformers.SiglipImageProcessor(**size), pictures(90, seed=99)
    captions = [f"a photo of a {name}." for name in [*CLASSES, "thing"]]
    inputs = {**tokenizer(captions, padding="max_length", max_length=8, return_tensors="pt")}
    inputs["pixel_values"] = processor(list(images), return_tensors="pt").pixel_values
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = getattr(transformers, f"{kind}Model")(config)
    network.logit_scale.data.fill_(2.5)
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(60):
        optimiser.zero_grad()
        logits = network(**inputs).logits_per_image
        torch.nn.functional.cross_entropy(logits, torch.from_numpy(np.searchsorted(CLASSES, true))).backward()
        optimiser.step()
    for part in (network, tokenizer, processor):
        part.save_pretrained(folder)
    return str(folder)
