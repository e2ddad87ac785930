"""Why a run gave an answer: where in the image it found the class, and the training images that are most like it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dubio._arrays import Array
from dubio._audit.graph import directions
from dubio._data.images import ImageSource, load_images, on_scale
from dubio._inference.devices import choose_runtime, enough_memory
from dubio._models.heat import heat_maps
from dubio._run.run import Run
from dubio._settings import INT8_DEVICE
from dubio._tta.tiles import pooled_over_tiles, tiled


@dataclass(frozen=True)
class Explanation:
    heat: Array  # [side, side] over the whole image; higher where a part speaks for the answer
    similarities: Array  # the cosine to each image of the run's album; empty if it has none


def explain(run: Run, sources: Sequence[ImageSource], answers: Array, device: str) -> Iterator[Explanation | None]:
    """`answers` are the classes to explain. An image that cannot be read gets None."""
    album, runtime = run.album(), choose_runtime("cpu" if device == INT8_DEVICE else device, False)
    loaded = load_images((on_scale(each, run.pixel_scale) for each in sources), run.backbone.image_size, ahead=8)
    for pixels, answer in zip(loaded, answers.tolist(), strict=True):
        if pixels is None:
            yield None
            continue
        with enough_memory():
            heat, features = _heat(run, torch.from_numpy(pixels).to(runtime.device).permute(2, 0, 1) / 255, answer)
        yield Explanation(heat, album.directions @ directions(features)[0] if album else np.zeros(0))


def _heat(run: Run, image: Tensor, answer: int) -> tuple[Array, Array]:
    """The map of the answer's log-odds, and the image's features [1, width]."""
    tiles, others = run.backbone.tiles, [each for each in range(len(run.classes)) if each != answer]

    def log_odds(features: Tensor) -> Tensor:
        logits: Any = run.calibration.logits(run.head.rows(pooled_over_tiles(features, tiles))[:, :-1])
        return logits[:, answer] - logits[:, others].logsumexp(1)

    maps, features = heat_maps(run.backbone.module().to(image.device), tiled(image[None], tiles), log_odds)
    heat = maps[0]
    if tiles > 1:
        mosaic = maps[1:].unflatten(0, (tiles, tiles)).permute(0, 2, 1, 3).flatten(2).flatten(0, 1)
        heat = mosaic + functional.interpolate(heat[None, None], mosaic.shape)[0, 0]
    return heat.cpu().numpy(), pooled_over_tiles(features, tiles).cpu().numpy()
