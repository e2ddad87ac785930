"""From the name given as `--model` to a backbone with its weights and its own preprocessing."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from dubio._console import note
from dubio._errors import DubioError
from dubio._models.backbones import PAPER_WIDTH, Architecture, Backbone
from dubio._models.hugging_face import transformers_config
from dubio._settings import SCRATCH_MODELS

_CNN9_SIZE = 32
_CNN9_MEAN, _CNN9_STD = [0.4914, 0.4822, 0.4465], [0.2470, 0.2435, 0.2616]  # CIFAR-10's


def fetch_backbone(name: str, image_size: int | None) -> Backbone:
    if name in SCRATCH_MODELS:
        backbone = untrained_cnn9(PAPER_WIDTH // SCRATCH_MODELS[name], image_size)
    else:
        local = Path(name).expanduser().is_dir()
        note(f"Loading {name}." + ("" if local else " It is downloaded on first use."))
        backbone = _download(name, image_size)
    try:
        backbone.width()
    except (RuntimeError, ValueError, AssertionError, TypeError, AttributeError) as error:
        size = backbone.architecture.image_size
        raise DubioError(
            f"The model '{name}' gives no features for an image of {size} pixels: {_first_line(error)}\n"
            "Choose another --image-size, or a --model that takes images."
        ) from error
    return backbone


def untrained_cnn9(width: int, image_size: int | None = None) -> Backbone:
    return Backbone(Architecture("dubio", {"width": width}, image_size or _CNN9_SIZE, _CNN9_MEAN, _CNN9_STD))


def _download(name: str, image_size: int | None) -> Backbone:
    try:
        # Layers that a checkpoint lacks start at random. A fixed seed keeps the cache's fingerprint the same.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return _from_any_library(name, image_size)
    except DubioError:
        raise
    except Exception as error:  # Three libraries, each with its own exceptions.
        raise DubioError(
            f"Cannot load the model '{name}': {_first_line(error)}\n"
            "Check the name, and the network if this is its first use. Offline, pass --model a folder that holds "
            "a downloaded model, or --model cnn9 to train from scratch."
        ) from error


def _from_any_library(name: str, image_size: int | None) -> Backbone:
    local = Path(name).expanduser().is_dir()
    if local:
        name = str(Path(name).expanduser())
        config_file = Path(name, "config.json")
    elif "/" not in name:
        return _from_timm(name, image_size, {})
    elif not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise DubioError(f"There is no folder {name}. Give --model a folder, a hub id (owner/name) or a timm name.")
    else:
        from huggingface_hub import hf_hub_download

        config_file = Path(hf_hub_download(name, "config.json"))
    config = json.loads(config_file.read_bytes())
    if "pretrained_cfg" in config:
        return _from_timm(("local-dir:" if local else "hf-hub:") + name, image_size, config)
    return _from_transformers(name, image_size, config)


def _from_timm(source: str, image_size: int | None, config: dict[str, Any]) -> Backbone:
    import timm

    network = timm.create_model(source, pretrained=True, num_classes=0)
    recipe = network.pretrained_cfg
    fixed_size = bool(recipe.get("fixed_input_size"))
    if fixed_size and image_size not in (None, recipe["input_size"][-1]):
        network = timm.create_model(source, pretrained=True, num_classes=0, img_size=image_size)
    args = {key: value for key, value in config.get("model_args", {}).items() if key not in ("num_classes", "img_size")}
    rebuild = {"name": config.get("architecture", recipe["architecture"]), "fixed_size": fixed_size, "args": args}
    size = image_size or recipe["input_size"][-1]
    return Backbone(Architecture("timm", rebuild, size, list(recipe["mean"]), list(recipe["std"])), network)


def _from_transformers(name: str, image_size: int | None, values: dict[str, Any]) -> Backbone:
    import transformers

    with _quiet_transformers():
        config = transformers_config(values)
        config = getattr(config, "vision_config", config)  # CLIP and its kind also hold a text model.
        network = transformers.AutoModel.from_pretrained(
            name, config=config, dtype=torch.float32, trust_remote_code=False
        )
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False).to_dict()
    sides = dict(processor["crop_size"] if processor.get("do_center_crop") else processor["size"])
    size = image_size or sides.get("height") or sides["shortest_edge"]
    normalised = processor.get("do_normalize", True)
    mean, std = (processor["image_mean"], processor["image_std"]) if normalised else ([0.0] * 3, [1.0] * 3)
    rebuild = json.loads(network.config.to_json_string(use_diff=False))
    for key in ("_name_or_path", "transformers_version", "id2label", "label2id", "auto_map"):
        rebuild.pop(key, None)
    return Backbone(Architecture("transformers", rebuild, size, list(mean), list(std)), network)


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """It reports every dropped classifier weight, which is just what we want it to drop."""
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


def _first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
