"""The pixels of training batches."""

import itertools
from collections.abc import Iterator, Sequence

from torch import Tensor

from dubio._data.dataset import LabelledImages
from dubio._data.images import load_batches
from dubio._errors import DubioError
from dubio._outputs import Array

_KEPT_BYTES = 2**29


class TrainingPixels:
    """Keeps decoded images up to a fixed amount of memory, and decodes the rest again in every epoch."""

    def __init__(self, images: LabelledImages, size: int) -> None:
        self._images, self._size = images, size
        self._kept: dict[int, Array] = {}

    def batches(self, batches: Sequence[Tensor]) -> Iterator[list[Array]]:
        order = [batch.tolist() for batch in batches]
        missing = [self._images.sources[index] for batch in order for index in batch if index not in self._kept]
        decoded = itertools.chain.from_iterable(load_batches(missing, self._size, len(order[0])))
        for batch in order:
            yield [self._kept[index] if index in self._kept else self._keep(index, next(decoded)) for index in batch]

    def _keep(self, index: int, pixels: Array | None) -> Array:
        if pixels is None:
            raise vanished(self._images.names[index])
        if len(self._kept) * pixels.nbytes < _KEPT_BYTES:
            self._kept[index] = pixels
        return pixels


def vanished(name: str) -> DubioError:
    return DubioError(f"{name} could be read a moment ago, but no longer. Run the command again.")
