"""The pixels of images that are needed in every epoch."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from dubio._data.dataset import LabelledImages
from dubio._inference.features import load_labelled

_KEPT_BYTES = 2**29
_DECODED_AHEAD = 32


class BatchLoader:
    """Keeps the first images on the device, up to a fixed amount of memory, and decodes the rest each time."""

    def __init__(self, images: LabelledImages, size: int, device: torch.device) -> None:
        self._images, self._size, self._device = images, size, device

    def batches(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        """For each batch of positions, its images [batch, 3, size, size] in 0 to 1."""
        kept = self._kept
        decoded = self._decode([index for batch in batches for index in batch[batch >= len(kept)].tolist()])
        for batch in batches:
            pixels = kept[batch.clamp(max=len(kept) - 1).to(self._device)]
            for place in (batch >= len(kept)).nonzero()[:, 0].tolist():
                pixels[place] = next(decoded)
            yield pixels.permute(0, 3, 1, 2) / 255

    @cached_property
    def _kept(self) -> Tensor:
        count = min(len(self._images), max(1, _KEPT_BYTES // (3 * self._size**2)))
        kept = torch.empty(count, self._size, self._size, 3, dtype=torch.uint8)
        for index, pixels in enumerate(self._decode(range(count))):
            kept[index] = pixels
        return kept.to(self._device)

    def _decode(self, positions: Sequence[int]) -> Iterator[Tensor]:
        return map(torch.from_numpy, load_labelled(self._images.take(positions), self._size, _DECODED_AHEAD))
