"""Networks from transformers: their configs, weights, pixels and pooling."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from PIL import Image
from torch import Tensor

from dubio._models.architecture import UNNEEDED_KEYS, Pooling

# These can name an attention kernel on the hub, which transformers would fetch and run. Its defaults compute the same.
_KERNEL_KEYS = re.compile(r".*(implementation|use_kernels|kernel_config|quantization_config).*")
_OTHER_MODEL_KEYS = ("backbone", "use_pretrained_backbone", "use_timm_backbone")
_NOT_PATCHES = ("cls_token", "distillation_token", "register_tokens")


def transformers_config(values: dict[str, Any]) -> Any:
    """A config from a file that a stranger may have written."""
    import transformers

    with _quiet():
        return transformers.AutoConfig.for_model(**_self_contained(values))


def load_network(config: Any, source: str | dict[str, Tensor]) -> tuple[Any, list[str]]:
    """The network from a folder, a hub id or `portable_weights`, and the names of the weights that were missing."""
    name, weights = (source, None) if isinstance(source, str) else (None, source)
    with _quiet():
        network, report = _network_class(type(config)).from_pretrained(
            name, config=config, state_dict=weights, dtype=torch.float32, use_kernels=False, output_loading_info=True
        )
    return network, sorted(report["missing_keys"])


def load_tokenizer(source: str) -> Any:
    import transformers

    with _quiet():
        return transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)


def portable_weights(network: Any) -> dict[str, Tensor]:
    """The weights under a checkpoint's names, which every version reads. Those in `state_dict` change."""
    return _as_saved(network, {name: tensor.cpu() for name, tensor in network.state_dict().items()})


def portable_names(network: Any) -> dict[str, str]:
    """A checkpoint's name for each weight that it holds whole. Each is filled with its number, to find it again."""
    own = network.state_dict()
    numbered = {name: torch.full(own[name].shape, float(number)) for number, name in enumerate(own)}
    names, found = list(own), {}
    for portable, tensor in _as_saved(network, numbered).items():
        if tensor.numel() and tensor.shape == own[name := names[int(tensor.flatten()[0])]].shape:
            found[name] = portable
    return found


def _as_saved(network: Any, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    with _quiet(), tempfile.TemporaryDirectory() as folder:
        network.save_pretrained(folder, state_dict=weights, max_shard_size="1000GB")
        return safetensors.torch.load(Path(folder, "model.safetensors").read_bytes())


def plain_config(network: Any) -> dict[str, Any]:
    values = json.loads(network.config.to_json_string(use_diff=False))
    return {key: value for key, value in values.items() if key not in UNNEEDED_KEYS}


def pixel_recipe(source: str) -> tuple[int, list[float], list[float], bool]:
    """The image size, the mean and standard deviation of each channel, and whether the channels are BGR.

    They are measured on plain colours, as processors rescale, normalise and reorder in many ways.
    """
    import transformers

    with _quiet():
        processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    sides = dict(processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size)
    size, colours = sides.get("height") or sides["shortest_edge"], [(0, 0, 0), (255, 255, 255), (255, 51, 0)]
    batch = processor([Image.new("RGB", (size, size), colour) for colour in colours], return_tensors="pt")
    black, white, orange = batch["pixel_values"].double().mean((2, 3))
    std, measured = 1 / (white - black), (255 * (orange - black) / (white - black)).round().tolist()
    if measured not in ([255, 51, 0], [0, 51, 255]):
        raise ValueError("its processor does more to an image than to resize it and scale its channels")
    return size, (-black * std).round(decimals=6).tolist(), std.round(decimals=6).tolist(), measured[0] == 0


def own_pooling(network: Any, outputs: Any) -> Pooling:
    """How the network's own classifier reads these outputs."""
    if (
        outputs.last_hidden_state.ndim == 3
        and leading_tokens(network)
        and not getattr(network.config, "use_mean_pooling", False)
    ):
        return "class"
    pooled = getattr(outputs, "pooler_output", None)
    return "pooler" if pooled is not None and pooled.isfinite().all() else "mean"


def leading_tokens(network: Any) -> int:
    """How many tokens come before the patches."""
    return sum(each.shape[-2] for name, each in network.named_parameters() if name.endswith(_NOT_PATCHES))


def pooled_features(outputs: Any, pooling: Pooling, leading: int) -> Tensor:
    hidden = outputs.last_hidden_state
    if pooling == "pooler":
        return outputs.pooler_output.flatten(1)
    if hidden.ndim == 4:
        return hidden.mean((2, 3))
    if pooling == "mean":
        return hidden.mean(1)
    return torch.cat([hidden[:, 0], hidden[:, 1 if pooling == "first" else leading :].mean(1)], 1)


def _network_class(config_class: type) -> Any:
    """The mapping lacks some image towers, such as MetaCLIP 2's. Their classes are named after their configs."""
    import transformers

    if config_class not in transformers.MODEL_MAPPING and config_class.__name__.endswith("VisionConfig"):
        return getattr(transformers, config_class.__name__.removesuffix("Config") + "Model")
    return transformers.MODEL_MAPPING[config_class]


def _self_contained(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if any(map(value.get, _OTHER_MODEL_KEYS)) or str(value.get("model_type")).startswith("timm"):
        raise ValueError("its config wraps another model, which would be fetched from elsewhere")
    return {key: _self_contained(inner) for key, inner in value.items() if not _KERNEL_KEYS.fullmatch(key)}


@contextmanager
def _quiet() -> Iterator[None]:
    """transformers reports every classifier weight that it drops, and dropping them is the intent."""
    from transformers import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
