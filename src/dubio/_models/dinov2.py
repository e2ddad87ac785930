"""DINOv2 (Oquab et al., 2023) without torch: its settings, and its weights under one set of names."""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

import numpy as np

from dubio._arrays import Array
from dubio._models.architecture import Architecture

# Raise this with any change to the graphs that are built from these weights, as it keys the cache.
GRAPH_VERSION = 1
ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "silu", "swish")
# Weights may be saved under the names that transformers uses in memory. These give a checkpoint's names for them.
_RENAMED = {
    "attention.q_proj": "attention.attention.query",
    "attention.k_proj": "attention.attention.key",
    "attention.v_proj": "attention.attention.value",
    "attention.o_proj": "attention.output.dense",
    "mlp.down_proj": "mlp.weights_out",
}
_MOST_WEIGHTS = (2**31 - 2**27) // 4  # what an ONNX graph holds in float32


@dataclass(frozen=True)
class Config:
    """The keys of config.json that the features depend on, with the defaults of transformers."""

    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    mlp_ratio: float = 4
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-6
    image_size: int | list[int] = 224
    patch_size: int | list[int] = 14
    qkv_bias: bool = True
    use_swiglu_ffn: bool = False

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        return cls(**{each.name: values[each.name] for each in fields(cls) if each.name in values})

    @property
    def patch(self) -> tuple[int, int]:
        return _pair(self.patch_size)

    def grid(self, image_size: int | list[int]) -> tuple[int, int]:
        """The rows and columns of patches. Pixels beyond the last whole patch are not seen."""
        height, width = _pair(image_size)
        return height // self.patch[0], width // self.patch[1]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The weights that the features pass through, under a checkpoint's names."""
        width, inner = self.hidden_size, int(self.hidden_size * self.mlp_ratio)
        matrices = {f"attention.attention.{each}": (width, width) for each in ("query", "key", "value")}
        unbiased = set() if self.qkv_bias else set(matrices)
        matrices["attention.output.dense"] = (width, width)
        if self.use_swiglu_ffn:
            inner = (int(inner * 2 / 3) + 7) // 8 * 8
            matrices |= {"mlp.weights_in": (2 * inner, width), "mlp.weights_out": (width, inner)}
        else:
            matrices |= {"mlp.fc1": (inner, width), "mlp.fc2": (width, inner)}
        block: dict[str, tuple[int, ...]] = {f"{name}.weight": shape for name, shape in matrices.items()}
        block |= {f"{name}.bias": shape[:1] for name, shape in matrices.items() if name not in unbiased}
        for side in "12":
            block |= dict.fromkeys((f"norm{side}.weight", f"norm{side}.bias", f"layer_scale{side}.lambda1"), (width,))
        return {
            "embeddings.cls_token": (1, 1, width),
            "embeddings.position_embeddings": (1, 1 + math.prod(self.grid(self.image_size)), width),
            "embeddings.patch_embeddings.projection.weight": (width, 3, *self.patch),
            "embeddings.patch_embeddings.projection.bias": (width,),
            **{
                f"encoder.layer.{i}.{name}": each for i in range(self.num_hidden_layers) for name, each in block.items()
            },
            "layernorm.weight": (width,),
            "layernorm.bias": (width,),
        }


def is_dinov2(architecture: Architecture) -> bool:
    """Whether dubio can build this backbone's graph itself. Torch runs all others."""
    values = architecture.config
    if (architecture.library, values.get("model_type"), architecture.copies) != ("transformers", "dinov2", 1):
        return False
    config = Config.of(values)
    try:
        weights = config.num_hidden_layers * config.hidden_size**2 * (4 + 2 * config.mlp_ratio)
        counts = (config.num_hidden_layers, config.num_attention_heads, *config.patch, *_pair(config.image_size))
        fits = all(isinstance(each, int) and 0 < each < 10_000 for each in counts) and 0 < weights < _MOST_WEIGHTS
        fits = fits and config.layer_norm_eps > 0 and len(set(config.grid(config.image_size))) == 1
    except (TypeError, LookupError):  # transformers says what is wrong with such a config.
        return False
    usual = config.hidden_act in ACTIVATIONS and "head_dim" not in values
    return fits and usual and architecture.pooling == "class"


def checked_weights(architecture: Architecture, saved: Mapping[str, Array]) -> dict[str, Array]:
    """The weights of `Config.shapes`, from those of a run. Raises a `ValueError` if they do not fit."""
    config, found = Config.of(architecture.config), {checkpoint_name(name): saved[name] for name in saved}
    for gate in [name for name in found if ".gate_proj." in name]:
        halves = [found[gate], found[gate.replace("gate_proj", "up_proj")]]
        found[gate.replace("gate_proj", "weights_in")] = np.concatenate(halves)
    if config.hidden_size % config.num_attention_heads or not min(config.grid(architecture.image_size)) > 0:
        raise ValueError("its heads do not divide its width, or its patches are larger than its images")
    if not len(architecture.mean) == len(architecture.std) == 3:
        raise ValueError("it needs a mean and a standard deviation for each of three channels")
    for name, shape in (shapes := config.shapes()).items():
        if name not in found:
            raise ValueError(f"it lacks weights such as {name}")
        if found[name].shape != shape:
            raise ValueError(f"{name} has the shape {found[name].shape}, and its config gives {shape}")
    return {name: np.ascontiguousarray(found[name], np.float32) for name in shapes}


def checkpoint_name(name: str) -> str:
    """A run's weights start with `network.`, and those of a classifier's checkpoint with `dinov2.`."""
    name = re.sub(r"^(network\.)?(dinov2\.)?", "", name)
    for old, new in _RENAMED.items():
        name = name.replace(old, new)
    return name


def fingerprint(architecture: Architecture, weights: Mapping[str, Array]) -> str:
    """Equal for two backbones only if they give the same features. It takes `checked_weights`."""
    pixels = (architecture.image_size, architecture.mean, architecture.std, architecture.bgr)
    digest = hashlib.sha256(json.dumps([asdict(Config.of(architecture.config)), pixels]).encode())
    for each in weights.values():
        digest.update(each.data)
    return digest.hexdigest()


def _pair(size: int | list[int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])
