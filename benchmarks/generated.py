"""Generated images with noisy labels, and a backbone that costs next to nothing, so that dubio's own costs show."""

import json
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy
from PIL import Image

from dubio._models.dinov2 import Config
from dubio._noise.synthetic import symmetric_noise

WRONG_SHARE, SIDE, _IN_A_FOLDER = 0.2, 32, 1000


def labelled_images(folder: Path, first: int, count: int, classes: int, side: int = SIDE) -> pd.DataFrame:
    """Writes those that `folder` lacks. The columns are `path`, `label` and `true`.

    Each class is a pattern of 16 × 16 colours, and each image is that pattern under much noise.
    """
    numbers = np.arange(first, first + count)
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(_write, folder, classes, side), np.unique(numbers // _IN_A_FOLDER).tolist()))
    paths, true = [str(folder / _name(number)) for number in numbers.tolist()], numbers % classes
    return pd.DataFrame({"path": paths, "label": symmetric_noise(true, classes, WRONG_SHARE, seed=first), "true": true})


def cheap_backbone(folder: Path) -> Path:
    """A DINOv2 of one random layer and one patch. Its features are as wide as the default backbone's."""
    config = {"hidden_size": 384, "num_hidden_layers": 1, "num_attention_heads": 6, "mlp_ratio": 1}
    config |= {"model_type": "dinov2", "image_size": SIDE, "patch_size": SIDE}
    processor = {"image_processor_type": "ViTImageProcessor", "size": SIDE, "image_mean": 0.5, "image_std": 0.25}
    random, weights = np.random.default_rng(0), {}
    for name, shape in Config.of(config).shapes().items():
        drawn = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        weights[name] = drawn if len(shape) > 1 else np.full(shape, not name.endswith("bias"))
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file({n: w.astype(np.float32) for n, w in weights.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def _name(number: int) -> str:
    return f"{number // _IN_A_FOLDER}/{number}.jpg"


def _write(folder: Path, classes: int, side: int, part: int) -> None:
    numbers = range(part * _IN_A_FOLDER, (part + 1) * _IN_A_FOLDER)
    if (folder / _name(numbers[-1])).exists():
        return
    (folder / str(part)).mkdir(parents=True, exist_ok=True)
    patterns, random = np.random.default_rng(0).normal(128, 14, (classes, 16, 16, 3)), np.random.default_rng([1, part])
    every = random.normal(patterns[np.array(numbers) % classes], 40).clip(0, 255).astype(np.uint8)
    for number, colours in zip(numbers, every, strict=True):
        Image.fromarray(colours).resize((side, side), Image.Resampling.NEAREST).save(folder / _name(number), quality=60)
