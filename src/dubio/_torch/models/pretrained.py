"""Loading any model through timm or transformers, with its weights and its own preprocessing."""

import json
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import huggingface_hub
import torch

from dubio._console import counted, note
from dubio._errors import DubioError
from dubio._models.architecture import Architecture
from dubio._models.hub import bars_unless_silent, explained_failure, first_line, model_file
from dubio._models.text_tower import MODEL_TYPES, NameVectors
from dubio._settings import SCRATCH_MODELS, user_path
from dubio._torch.models import hugging_face
from dubio._torch.models.backbones import PAPER_WIDTH, Backbone
from dubio._torch.models.text_encoding import embed_names

_CNN9_SIZE = 32
_CNN9_MEAN, _CNN9_STD = [0.4914, 0.4822, 0.4465], [0.2470, 0.2435, 0.2616]  # CIFAR-10's


def fetch_backbone(name: str, image_size: int | None, seed: int = 0) -> Backbone:
    with torch.random.fork_rng(devices=[]):  # Building a network draws random numbers.
        torch.default_generator.manual_seed(seed)
        if name in SCRATCH_MODELS:
            backbone = untrained_cnn9(PAPER_WIDTH // SCRATCH_MODELS[name], image_size)
        else:
            with explained_failure(name), bars_unless_silent():
                backbone = _from_any_library(name, image_size)
    try:
        backbone.width()
    except (RuntimeError, ValueError, AssertionError, TypeError, AttributeError) as error:
        size = backbone.architecture.image_size
        raise DubioError(
            f"The model '{name}' gives no features for an image of {size} pixels: {first_line(error)}\n"
            "Choose another --image-size, or a --model that takes images."
        ) from error
    return backbone


def fetch_names(model: str, classes: Sequence[str], descriptions: Mapping[str, str]) -> NameVectors | None:
    """None if a model that `fetch_backbone` has loaded has no text tower. A broken one is passed over, with a note."""
    folder = user_path("model", model)
    if model in SCRATCH_MODELS or not (folder.is_dir() or "/" in model):
        return None
    file = folder / "config.json" if folder.is_dir() else _downloaded(model, "config.json")
    # A model's files may have been downloaded from two revisions, and only the later one is then looked in.
    file = file or Path(huggingface_hub.hf_hub_download(model, "config.json"))
    if (values := json.loads(file.read_bytes())).get("model_type") not in MODEL_TYPES:
        return None
    config = hugging_face.transformers_config(values)
    try:
        with torch.random.fork_rng(devices=[]), bars_unless_silent():
            # What has been downloaded is used first, as for the backbone.
            with suppress(Exception) if not folder.is_dir() else nullcontext():
                return embed_names(str(file.parent), config, classes, descriptions)
            return embed_names(model, config, classes, descriptions)
    except Exception as error:  # Each tokenizer has its own exceptions.
        note(f"The class names are not used, as the text tower of {model} does not load: {first_line(error)}")
        return None


def untrained_cnn9(width: int, image_size: int | None = None, **options: float) -> Backbone:
    return Backbone(Architecture("dubio", {"width": width, **options}, image_size or _CNN9_SIZE, _CNN9_MEAN, _CNN9_STD))


def _from_any_library(name: str, image_size: int | None) -> Backbone:
    """What has been downloaded before is used first, so that a hub that is down costs no waiting."""
    if (folder := user_path("model", name)).is_dir():
        return _from_config(folder / "config.json", None, image_size)
    if "/" not in name:
        import timm

        hub_id = getattr(timm.models.get_pretrained_cfg(name), "hf_hub_id", None)
        weights = hub_id and _downloaded(hub_id, "model.safetensors")
        return _from_timm(name, image_size, {}, pretrained_cfg_overlay={"file": str(weights)} if weights else None)
    if (config_file := model_file(name, "config.json")) is None:
        raise FileNotFoundError("it has no config.json")
    with suppress(OSError):  # Only some of its files have been downloaded.
        return _from_config(config_file, None, image_size)
    return _from_config(config_file, name, image_size)


def _downloaded(hub_id: str, file: str) -> Path | None:
    found = huggingface_hub.try_to_load_from_cache(hub_id, file)
    return Path(found) if isinstance(found, str) else None


def _from_config(file: Path, hub_id: str | None, image_size: int | None) -> Backbone:
    config = json.loads(file.read_bytes())
    if "pretrained_cfg" in config:
        return _from_timm(f"hf-hub:{hub_id}" if hub_id else f"local-dir:{file.parent}", image_size, config)
    return _from_transformers(hub_id or str(file.parent), image_size, config)


def _from_timm(source: str, image_size: int | None, config: dict[str, Any], **options: Any) -> Backbone:
    import timm

    def build(seed: int) -> Any:
        torch.default_generator.manual_seed(seed)
        return timm.create_model(source, pretrained=True, num_classes=0, **options)

    first = build(0)
    recipe = first.pretrained_cfg
    fixed_size = bool(recipe.get("fixed_input_size"))
    # Without its classifier, timm says nothing of the weights that a checkpoint lacks. They differ between two seeds.
    weights, network = first.state_dict(), build(1)
    if missing := [name for name, tensor in network.state_dict().items() if not torch.equal(tensor, weights[name])]:
        raise _incomplete(source, missing)
    if fixed_size and image_size not in (None, recipe["input_size"][-1]):
        options["img_size"] = image_size
        network = build(0)
    args = {key: value for key, value in config.get("model_args", {}).items() if key not in ("num_classes", "img_size")}
    rebuild = {"name": config.get("architecture", recipe["architecture"]), "fixed_size": fixed_size, "args": args}
    size = image_size or recipe["input_size"][-1]
    return Backbone(Architecture("timm", rebuild, size, list(recipe["mean"]), list(recipe["std"])), network)


@torch.no_grad()
def _from_transformers(source: str, image_size: int | None, values: dict[str, Any]) -> Backbone:
    config = hugging_face.transformers_config(values)
    config = getattr(config, "vision_config", config)  # CLIP and its kind also hold a text model.
    if config.model_type == "vit_mae":
        config.mask_ratio = 0.0
    network, missing = hugging_face.load_network(config, source)
    size, mean, std, bgr = hugging_face.pixel_recipe(source)
    architecture = Architecture("transformers", hugging_face.plain_config(network), size, mean, std, bgr=bgr)

    # A checkpoint may lack parts that the features never pass through. NaN in the missing ones shows whether they do.
    absent = [tensor for name, tensor in network.state_dict().items() if name in missing and tensor.is_floating_point()]
    for tensor in absent:
        tensor.fill_(torch.nan)
    outputs = Backbone(architecture, network).eval().raw_outputs(torch.zeros(1, 3, size, size))
    if not outputs.last_hidden_state.isfinite().all():
        raise _incomplete(source, missing)
    pooling = hugging_face.own_pooling(network, outputs)
    for tensor in absent:
        tensor.zero_()
    return Backbone(replace(architecture, image_size=image_size or size, pooling=pooling), network)


def _incomplete(source: str, missing: list[str]) -> DubioError:
    return DubioError(
        f"The checkpoint of {source} lacks {counted(len(missing), 'weight')} of its network, such as {missing[0]}. "
        "If it was saved from a compiled or wrapped model, save the inner model instead."
    )
