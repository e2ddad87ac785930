"""The small pictures on which copies are compared."""

import io
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from PIL import Image

from dubio._arrays import Array
from dubio._audit import constants
from dubio._data.image_stats import SIDE, ImageStats

_OUTLINE_SIDE, _SMALLEST_SIDE = 16, 8
_MEASURED = 32


@dataclass(frozen=True)
class Thumbnails:
    """As JPEGs, 100,000 of them fit in a few hundred megabytes."""

    jpegs: list[bytes]
    sizes: Array  # [images, 2]; the originals' width and height

    @classmethod
    def of(cls, stats: list[ImageStats]) -> Self:
        sizes = np.array([(each.width, each.height) for each in stats], np.int64).reshape(-1, 2)
        return cls([each.thumbnail for each in stats], sizes)

    def __len__(self) -> int:
        return len(self.jpegs)

    def __add__(self, others: Self) -> Self:
        return type(self)(self.jpegs + others.jpegs, np.concatenate([self.sizes, others.sizes]))

    @cached_property
    def side(self) -> int:
        """The size at which they are compared."""
        return int(np.clip(np.median(self.sizes.max(1)), _SMALLEST_SIDE, SIDE))

    @cached_property
    def comparable(self) -> bool:
        """Whether a fair share of them have the detail that tells a copy from a look-alike. Enlarging adds none."""
        some = map(self._square, range(0, len(self), 1 + len(self) // _MEASURED))
        large = self.side >= constants.SMALLEST_COMPARED
        return large and bool(np.quantile(list(map(_fine_detail, some)), 0.75) >= constants.LEAST_FINE_DETAIL)

    def pixels(self, positions: Iterable[int]) -> Array:
        return np.stack([np.asarray(self._square(position).resize((self.side, self.side))) for position in positions])

    def outlines(self) -> Array:
        """[images, 256]: the coarse pattern of light and dark, which no mirroring, exposure or compression changes."""
        grey = np.empty((len(self), _OUTLINE_SIDE, _OUTLINE_SIDE), np.float32)
        for position, row in enumerate(grey):
            (square := self._square(position)).draft("L", row.shape)
            row[:] = np.asarray(square.convert("L").resize(row.shape, Image.Resampling.BILINEAR))
        grey -= grey.mean((1, 2), keepdims=True)
        grey /= grey.std((1, 2), keepdims=True) + 1
        left, right = grey[..., : _OUTLINE_SIDE // 2], grey[..., : _OUTLINE_SIDE // 2 - 1 : -1]
        return np.concatenate([left + right, np.abs(left - right)], 2).reshape(len(grey), -1)

    def picture(self, position: int) -> Image.Image:
        """In the original's shape."""
        square, (width, height) = self._square(position), self.sizes[position].tolist()
        stretch = min(max(width / height, 1 / 9), 9) ** 0.5
        return square.resize((max(1, round(square.width * stretch)), max(1, round(square.height / stretch))))

    def _square(self, position: int) -> Image.Image:
        return Image.open(io.BytesIO(self.jpegs[position]), formats=["JPEG"])


def _fine_detail(square: Image.Image) -> float:
    """What its outline lacks of an image, as a share of the image's contrast."""
    grey = square.convert("F")
    outline = grey.resize((_OUTLINE_SIDE,) * 2, Image.Resampling.LANCZOS).resize(grey.size, Image.Resampling.LANCZOS)
    return float((np.asarray(grey) - np.asarray(outline)).std() / (np.asarray(grey).std() + 1))
