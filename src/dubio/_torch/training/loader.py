"""Batches of pixels for training a whole network, which needs every image in every epoch."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from dubio._data.dataset import LabelledImages

_KEPT_BYTES = 2**29
_BATCHES_AHEAD = 2


class BatchLoader:
    """Keeps the first images on the device, up to a fixed amount of memory, and decodes the rest each time."""

    def __init__(self, images: LabelledImages, size: int, device: torch.device) -> None:
        self._images, self._size, self._device = images, size, device

    def batches(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        """For each batch of positions, its images [batch, 3, size, size] in 0 to 1."""
        kept, ahead = self._kept, _BATCHES_AHEAD * max(map(len, batches), default=1)
        decoded = self._decode([index for batch in batches for index in batch[batch >= len(kept)].tolist()], ahead)
        for batch in batches:
            pixels = kept[self.to_device(batch.clamp(max=len(kept) - 1))]
            if len(places := (batch >= len(kept)).nonzero()[:, 0]):
                pixels[self.to_device(places)] = self.to_device(torch.stack([next(decoded) for _ in places]))
            yield pixels.permute(0, 3, 1, 2) / 255

    def to_device(self, tensor: Tensor) -> Tensor:
        """From pinned memory, CUDA copies while the CPU goes on."""
        cuda = self._device.type == "cuda"
        return (tensor.pin_memory() if cuda else tensor).to(self._device, non_blocking=cuda)

    @cached_property
    def _kept(self) -> Tensor:
        count = min(len(self._images), max(1, _KEPT_BYTES // (3 * self._size**2)))
        kept = torch.empty(count, self._size, self._size, 3, dtype=torch.uint8)
        for index, pixels in enumerate(self._decode(range(count), ahead=32)):
            kept[index] = pixels
        return kept.to(self._device)

    def _decode(self, positions: Sequence[int], ahead: int) -> Iterator[Tensor]:
        return map(torch.from_numpy, self._images.take(positions).load(self._size, ahead))
