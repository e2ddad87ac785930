"""Feature extractors from timm, transformers and this package, behind one interface."""

import copy
import hashlib
import inspect
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from dubio._models.hugging_face import transformers_config

PAPER_WIDTH = 128


@dataclass(frozen=True)
class Architecture:
    """All that is needed to build a backbone again, offline, and to prepare its input."""

    library: Literal["dubio", "timm", "transformers"]
    config: dict[str, Any]
    image_size: int
    mean: list[float]
    std: list[float]
    copies: int = 1  # networks of an ensemble, whose features are joined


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

    @classmethod
    def joined(cls, backbones: Sequence["Backbone"]) -> Self:
        return cls(replace(backbones[0].architecture, copies=len(backbones)), _Joined(backbones))

    def sibling(self) -> Self:
        """Another start for training: the same pretrained weights, or new random ones."""
        return type(self)(self.architecture) if self.architecture.library == "dubio" else copy.deepcopy(self)

    def forward(self, images: Tensor) -> Tensor:
        if self.architecture.copies > 1:
            return self.network(images)
        pixels = (images - self.mean) / self.std
        if self.architecture.library != "transformers":
            return self.network(pixels)
        hidden = self.network(pixel_values=pixels, **self._options).last_hidden_state
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        return torch.cat([hidden[:, 0], hidden[:, 1:].mean(1)], 1)

    def width(self) -> int:
        size = self.architecture.image_size
        with torch.no_grad():
            return self.eval()(torch.zeros(1, 3, size, size, device=self.mean.device)).shape[1]

    def fingerprint(self) -> str:
        """Equal for two backbones only if they give the same features."""
        digest = hashlib.sha256(json.dumps(asdict(self.architecture), sort_keys=True).encode())
        for tensor in self.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()


class _Joined(nn.ModuleList):
    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([backbone(images) for backbone in self], 1)


def _untrained(architecture: Architecture) -> nn.Module:
    if architecture.copies > 1:
        return _Joined(Backbone(replace(architecture, copies=1)) for _ in range(architecture.copies))
    config = architecture.config
    if architecture.library == "dubio":
        return cnn9(config["width"])
    if architecture.library == "timm":
        import timm

        # `model_entrypoint` knows only timm's own networks, so a saved name cannot lead to a download or a file.
        size = {"img_size": architecture.image_size} if config["fixed_size"] else {}
        return timm.models.model_entrypoint(config["name"])(pretrained=False, num_classes=0, **size, **config["args"])

    import transformers

    return transformers.AutoModel.from_config(transformers_config(config), trust_remote_code=False)


def cnn9(width: int = PAPER_WIDTH) -> nn.Sequential:
    """Images [batch, 3, size, size] to features [batch, width]. The size must be at least 28."""
    return nn.Sequential(
        *_convolutions([3, width, width, width], padding=1),
        nn.MaxPool2d(2),
        nn.Dropout2d(0.25),
        *_convolutions([width, 2 * width, 2 * width, 2 * width], padding=1),
        nn.MaxPool2d(2),
        nn.Dropout2d(0.25),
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
