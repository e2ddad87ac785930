"""From the name given as `--model` to a backbone. DINOv2's files are read here, and all others by torch's libraries."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import safetensors

from dubio._arrays import Array
from dubio._console import note
from dubio._errors import DubioError
from dubio._models import dinov2
from dubio._models.architecture import UNNEEDED_KEYS, Architecture
from dubio._models.hub import explained_failure, is_timm_name, model_file
from dubio._models.stored import CAUSE, StoredBackbone
from dubio._models.text_tower import MODEL_TYPES, NameVectors
from dubio._settings import SCRATCH_MODELS
from dubio._torch_extra import has_torch, require_torch

# These processors only resize, crop and scale. The value says whether one crops by default.
_PLAIN_PROCESSORS = {"Bit": True, "CLIP": True, "ViT": False}
_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2"}


def check_model(name: str) -> None:
    """Refuses a model that needs torch where that is missing. It downloads no weights."""
    if not has_torch() and _dinov2_architecture(name) is None:
        require_torch(_needed_by(name))


def load_backbone(name: str, image_size: int | None, seed: int = 0) -> StoredBackbone:
    """`seed` draws the weights of a network that is trained from scratch."""
    if name not in SCRATCH_MODELS:
        note(f"Loading {name}.")
    if (architecture := _dinov2_architecture(name)) and (weights := _weights(name)):
        return _dinov2(name, replace(architecture, image_size=image_size or architecture.image_size), weights)
    require_torch(_needed_by(name))
    from dubio._torch.models.pretrained import fetch_backbone

    return StoredBackbone.of(fetch_backbone(name, image_size, seed))


def load_names(
    name: str, backbone: StoredBackbone, classes: Sequence[str], descriptions: Mapping[str, str]
) -> NameVectors | None:
    """None if the model that this backbone came from has no text tower."""
    if not str(backbone.architecture.config.get("model_type")).startswith(MODEL_TYPES):
        return None
    from dubio._torch.models.pretrained import fetch_names

    return fetch_names(name, classes, descriptions)


def _needed_by(name: str) -> str:
    if name in SCRATCH_MODELS:
        return f"Training from scratch (--model {name})"
    return f"--model {name}, like any model but a DINOv2 in one model.safetensors,"


def _dinov2_architecture(name: str) -> Architecture | None:
    if name in SCRATCH_MODELS or is_timm_name(name):
        return None
    with explained_failure(name):
        if (file := model_file(name, "config.json")) is None:
            raise FileNotFoundError("it has no config.json")
        config = json.loads(file.read_bytes())
        if config.get("model_type") != "dinov2" or config.get("use_mean_pooling"):
            return None
        file = model_file(name, "preprocessor_config.json")
        if not file or not (recipe := _pixel_recipe(json.loads(file.read_bytes()))):
            return None
    config = {key: value for key, value in config.items() if key not in UNNEEDED_KEYS}
    architecture = Architecture("transformers", config, *recipe, pooling="class")
    return architecture if dinov2.is_dinov2(architecture) else None


def _pixel_recipe(values: dict[str, Any]) -> tuple[int, list[float], list[float]] | None:
    """The image size, and each channel's mean and standard deviation. None if only transformers can tell them."""
    kind = str(values.get("image_processor_type")).removesuffix("Fast").removesuffix("ImageProcessor")
    if kind not in _PLAIN_PROCESSORS or not {"image_mean", "image_std"} <= values.keys():
        return None
    size = values.get("crop_size" if values.get("do_center_crop", _PLAIN_PROCESSORS[kind]) else "size")
    size = size.get("height") or size.get("shortest_edge") if isinstance(size, dict) else size
    white = 255 * (values.get("rescale_factor", 1 / 255) if values.get("do_rescale", True) else 1)
    moments = (values["image_mean"], values["image_std"]) if values.get("do_normalize", True) else (0, 1)
    mean, std = ((np.broadcast_to(each, 3) / white).round(6).tolist() for each in moments)
    return (size, mean, std) if isinstance(size, int) else None


def _weights(name: str) -> dict[str, Array] | None:
    """In float32, under the names that a run gives them."""
    with explained_failure(name):
        if (file := model_file(name, "model.safetensors")) is None:
            return None
        tensors = sorted(safetensors.deserialize(file.read_bytes()), key=lambda each: each[0])
        return {
            f"network.{dinov2.checkpoint_name(key)}": _in_float32(**tensor)
            for key, tensor in tensors
            if not key.startswith("classifier.")
        }


def _in_float32(dtype: str, shape: list[int], data: bytes) -> Array:
    if dtype == "BF16":  # NumPy lacks this type, which is the upper half of a float32.
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    if dtype not in _FLOATS:
        raise ValueError(f"it has weights of the type {dtype}")
    return np.frombuffer(data, _FLOATS[dtype]).astype(np.float32, copy=False).reshape(shape)


def _dinov2(name: str, architecture: Architecture, weights: dict[str, Array]) -> StoredBackbone:
    if 0 in dinov2.Config.of(architecture.config).grid(architecture.image_size):
        raise DubioError(
            f"The model '{name}' gives no features for an image of {architecture.image_size} pixels, which is smaller "
            "than one of its patches. Choose another --image-size."
        )
    # The features never pass through the mask token, so a checkpoint may lack it.
    config = architecture.config | {"use_mask_token": "network.embeddings.mask_token" in weights}
    failure = (
        f"The checkpoint of {name} does not fit its config: {CAUSE}. "
        "If it was saved from a compiled or wrapped model, save the inner model instead."
    )
    backbone = StoredBackbone(replace(architecture, config=config), weights, None, failure=failure)
    backbone.dinov2_weights()
    return backbone
