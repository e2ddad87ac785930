"""The description of a backbone, which needs no torch."""

from dataclasses import dataclass
from typing import Any, Literal

# "first" takes token 0 for a class token in any network. Only runs of format 1 have it.
Pooling = Literal["class", "pooler", "mean", "first"]
# The keys of a transformers config that say nothing about the network.
UNNEEDED_KEYS = ("_name_or_path", "transformers_version", "id2label", "label2id", "auto_map", "architectures")


@dataclass(frozen=True)
class Architecture:
    """All that is needed to build a backbone again, offline, and to prepare its input."""

    library: Literal["dubio", "timm", "transformers"]
    config: dict[str, Any]
    image_size: int
    mean: list[float]
    std: list[float]
    copies: int = 1  # networks of an ensemble, whose features are joined
    pooling: Pooling = "mean"  # only for transformers
    bgr: bool = False
