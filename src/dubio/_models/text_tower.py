"""What class names mean to a model that was trained on captions, as CLIP and SigLIP were."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from dubio._arrays import Array
from dubio._console import progress
from dubio._models import hugging_face

# Each compares texts with the pooled features of its image tower, or with a linear map of them.
MODEL_TYPES = ("siglip", "clip", "metaclip_2")
_PROMPT = "a photo of a {}."
# These fit any photo a little. A name that a photo does not fit better than these says nothing about it.
_BLAND_NAMES = ("thing", "image", "item", "object", "0", "B7")
_TEXTS_AT_ONCE = 16


@dataclass(frozen=True)
class NameVectors:
    vectors: Array  # [joint width, classes and then the bland names], times the model's own logit scale
    projection: Array | None  # [joint width, width]

    @property
    def classes(self) -> int:
        return self.vectors.shape[1] - len(_BLAND_NAMES)

    def directions(self, features: Array) -> tuple[Array, Array]:
        """[width, names] for the classes, and for the bland names. Unit features times these are zero-shot logits.

        Behind a projection that holds up to a factor for each image, which is about 1 on these `features`.
        """
        directions = self.vectors
        if self.projection is not None:
            lengths = np.linalg.norm(features @ self.projection.T, axis=1)
            directions = self.projection.T @ directions * np.linalg.norm(features, axis=1).mean() / lengths.mean()
        return directions[:, : self.classes], directions[:, self.classes :]


@torch.no_grad()
def embed_names(source: str, config: Any, classes: Sequence[str], descriptions: Mapping[str, str]) -> NameVectors:
    """A description is read as it was written, in place of its class's name."""
    (network, missing), tokenizer = hugging_face.load_network(config, source), hugging_face.load_tokenizer(source)
    if missing:
        raise ValueError(f"it lacks weights such as {missing[0]}")
    if 2 * len(tokenizer) < config.text_config.vocab_size:  # Without its files, transformers builds an empty one.
        raise ValueError("it lacks its tokenizer's files")
    texts = [descriptions.get(name) or _prompt(name) for name in classes] + list(map(_prompt, _BLAND_NAMES))
    # SigLIP reads the last position, and has only seen texts in lower case that are padded to the full length.
    options = {"padding": "max_length", "truncation": True, "max_length": config.text_config.max_position_embeddings}
    parts = []
    with progress("Reading the class names", len(texts)) as advance:
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = [text.lower() for text in texts[start : start + _TEXTS_AT_ONCE]]
            parts.append(network.get_text_features(**tokenizer(batch, return_tensors="pt", **options)).pooler_output)
            advance(len(batch))
    vectors = functional.normalize(torch.cat(parts), dim=1).T * network.logit_scale.exp()
    projection = network.visual_projection.weight.detach().numpy() if hasattr(network, "visual_projection") else None
    return NameVectors(vectors.numpy(), projection)


def _prompt(name: str) -> str:
    return _PROMPT.format(name.replace("_", " "))
