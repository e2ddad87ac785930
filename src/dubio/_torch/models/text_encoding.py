"""Running the text tower of CLIP or SigLIP on the class names."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.nn import functional

from dubio._console import progress
from dubio._models.text_tower import BLAND_NAMES, NameVectors
from dubio._torch.models import hugging_face

_PROMPT = "a photo of a {}."
_TEXTS_AT_ONCE = 16


@torch.no_grad()
def embed_names(source: str, config: Any, classes: Sequence[str], descriptions: Mapping[str, str]) -> NameVectors:
    """A description is read as it was written, in place of its class's name."""
    (network, missing), tokenizer = hugging_face.load_network(config, source), hugging_face.load_tokenizer(source)
    if missing:
        raise ValueError(f"it lacks weights such as {missing[0]}")
    if 2 * len(tokenizer) < config.text_config.vocab_size:  # Without its files, transformers builds an empty one.
        raise ValueError("it lacks its tokenizer's files")
    texts = [descriptions.get(name) or _prompt(name) for name in classes] + list(map(_prompt, BLAND_NAMES))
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
