"""Feature extractors from timm, transformers and this package, behind one interface."""

import copy
import hashlib
import inspect
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import pairwise
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from dubio._arrays import Array
from dubio._models.architecture import Architecture
from dubio._torch.models import hugging_face

PAPER_WIDTH, PAPER_DROPOUT = 128, 0.25


class Backbone(nn.Module):
    """Images [batch, 3, size, size] in 0 to 1, to features [batch, width]."""

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture, network: nn.Module | None = None) -> None:
        super().__init__()
        self.architecture = architecture
        self.network = _untrained(architecture) if network is None else network
        self.register_buffer("mean", torch.tensor(architecture.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(architecture.std).view(-1, 1, 1), persistent=False)
        resizable = "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizable else {}
        self._leading_tokens = hugging_face.leading_tokens(self.network) if architecture.pooling == "class" else 0

    @classmethod
    def from_arrays(cls, architecture: Architecture, weights: Mapping[str, Array]) -> "Backbone":
        with torch.random.fork_rng(devices=[]):  # Building a network draws random numbers.
            # Torch needs arrays that it may write to, and a run's may be mapped from a file.
            return cls.restored(architecture, {name: torch.tensor(array) for name, array in weights.items()})

    @classmethod
    def restored(cls, architecture: Architecture, weights: dict[str, Tensor]) -> "Backbone":
        """The inverse of `weights`."""
        own = _under_prefix("network.", weights)
        if architecture.copies > 1:
            single = replace(architecture, copies=1)
            return cls.joined([cls.restored(single, _under_prefix(f"{i}.", own)) for i in range(architecture.copies)])
        if architecture.library != "transformers":
            (backbone := cls(architecture)).load_state_dict(weights)
            return backbone
        network, missing = hugging_face.load_network(hugging_face.transformers_config(architecture.config), own)
        if missing:
            raise ValueError(f"it lacks weights such as {missing[0]}")
        return cls(architecture, network)

    def weights(self) -> dict[str, Tensor]:
        """The weights under names that do not depend on a library's version."""
        if isinstance(self.network, _Joined):
            parts = enumerate(cast(Iterable[Backbone], self.network))
            own = {f"{index}.{name}": each for index, part in parts for name, each in part.weights().items()}
        elif self.architecture.library == "transformers":
            own = hugging_face.portable_weights(self.network)
        else:
            own = self.network.state_dict()
        return {f"network.{name}": tensor for name, tensor in own.items()}

    def portable_names(self) -> dict[str, str]:
        """The name in `weights` for each name in `state_dict` that may depend on a library's version."""
        names = hugging_face.portable_names(self.network) if self.architecture.library == "transformers" else {}
        return {f"network.{own}": f"network.{portable}" for own, portable in names.items()}

    @classmethod
    def joined(cls, backbones: Sequence["Backbone"]) -> Self:
        return cls(replace(backbones[0].architecture, copies=len(backbones)), _Joined(backbones))

    def sibling(self) -> Self:
        """Another start for training: the same pretrained weights, or new random ones."""
        return type(self)(self.architecture) if self.architecture.library == "dubio" else copy.deepcopy(self)

    def forward(self, images: Tensor) -> Tensor:
        if self.architecture.copies > 1:
            return self.network(images)
        if self.architecture.library != "transformers":
            return self.network((images - self.mean) / self.std)
        return hugging_face.pooled_features(self.raw_outputs(images), self.architecture.pooling, self._leading_tokens)

    def raw_outputs(self, images: Tensor) -> Any:
        """What a network from transformers returns, before pooling."""
        pixels = ((images.flip(1) if self.architecture.bgr else images) - self.mean) / self.std
        options, config = dict[str, Any](self._options), self.architecture.config
        if config["model_type"] == "vit_mae":  # It shuffles its patches at random, unless it is given their order.
            patches = (self.architecture.image_size // config["patch_size"]) ** 2
            options["noise"] = torch.arange(patches, device=pixels.device).float().expand(pixels.shape[0], -1)
        return self.network(pixel_values=pixels, **options)

    def width(self) -> int:
        size = self.architecture.image_size
        with torch.no_grad():
            return self.eval()(torch.zeros(1, 3, size, size, device=self.mean.device)).shape[1]

    def is_convolutional(self) -> bool:
        layers = (module for module in self.modules() if isinstance(module, nn.Conv2d))
        return 2 * sum(layer.weight.numel() for layer in layers) > sum(map(torch.numel, self.parameters()))

    def fingerprint(self) -> str:
        """Equal for two backbones only if they give the same features."""
        digest = hashlib.sha256(json.dumps(asdict(self.architecture), sort_keys=True).encode())
        for tensor in self.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()


class _Joined(nn.ModuleList):
    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([backbone(images) for backbone in self], 1)


def _under_prefix(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with the prefix, named without it."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _untrained(architecture: Architecture) -> nn.Module:
    config = architecture.config
    if architecture.library == "dubio":
        return cnn9(config["width"], config.get("dropout", PAPER_DROPOUT))
    import timm

    # `model_entrypoint` knows only timm's own networks, so a saved name cannot lead to a download or a file.
    size = {"img_size": architecture.image_size} if config["fixed_size"] else {}
    return timm.models.model_entrypoint(config["name"])(pretrained=False, num_classes=0, **size, **config["args"])


def cnn9(width: int, dropout: float) -> nn.Sequential:
    """The 9-layer CNN of Han et al. (2018), which the paper uses. It needs images of at least 28 pixels."""
    return nn.Sequential(
        *_convolutions([3, width, width, width], padding=1),
        nn.MaxPool2d(2),
        nn.Dropout2d(dropout),
        *_convolutions([width, 2 * width, 2 * width, 2 * width], padding=1),
        nn.MaxPool2d(2),
        nn.Dropout2d(dropout),
        *_convolutions([2 * width, 4 * width, 2 * width, width], padding=0),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


def _convolutions(channels: list[int], padding: int) -> list[nn.Module]:
    return [
        layer
        for before, after in pairwise(channels)
        for layer in (
            nn.Conv2d(before, after, 3, padding=padding),
            nn.BatchNorm2d(after),
            nn.LeakyReLU(0.01, inplace=True),
        )
    ]
