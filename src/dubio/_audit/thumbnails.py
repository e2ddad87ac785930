"""The small pictures on which images are first compared."""

import io
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy  # It loads each part on first use.
from PIL import Image

from dubio._arrays import Array
from dubio._audit import constants
from dubio._data.image_stats import SIDE, ImageStats
from dubio._large import Blob, joined, parts

_OUTLINE_SIDE, _SMALLEST_SIDE = 16, 8
_MEASURED, _OUTLINES_AT_ONCE = 32, 1024
_WHOLE = np.array([0, 0, 1, 1.0])


@dataclass(frozen=True)
class Thumbnails:
    jpegs: list[Blob]
    sizes: Array  # [images, 2]; the originals' width and height

    @classmethod
    def of(cls, stats: list[ImageStats]) -> Self:
        sizes = np.array([(each.width, each.height) for each in stats], np.int64).reshape(-1, 2)
        return cls([each.thumbnail for each in stats], sizes)

    def __len__(self) -> int:
        return len(self.jpegs)

    def __add__(self, others: Self) -> Self:
        return type(self)(self.jpegs + others.jpegs, np.concatenate([self.sizes, others.sizes]))

    def take(self, rows: Array) -> Self:
        return type(self)([self.jpegs[row] for row in rows.tolist()], self.sizes[rows])

    @cached_property
    def side(self) -> int:
        """The size at which they are compared."""
        return int(np.clip(np.median(self.sizes.max(1)), _SMALLEST_SIDE, constants.FIRST_SIDE))

    @cached_property
    def comparable(self) -> bool:
        """Whether a fair share of them have the detail that tells a copy from a look-alike. Enlarging adds none."""
        some = map(self.square, range(0, len(self), 1 + len(self) // _MEASURED))
        large = self.side >= constants.SMALLEST_COMPARED
        return large and bool(np.quantile(list(map(_fine_detail, some)), 0.75) >= constants.LEAST_FINE_DETAIL)

    def box(self, position: int) -> Array:
        """Left, top, right and bottom of what lies inside any plain bars or margin, as shares of the sides."""
        if np.isnan(box := self._boxes[position]).any():
            box[:] = content_box(np.asarray(self._grey(position)))
        return box

    def pixels(self, position: int) -> Array:
        """uint8 [3, side, side], without the margins."""
        return cut_out(self.square(position).convert("RGB"), self.box(position), self.side)

    def outlines(self) -> tuple[Array, Array]:
        """Twice [images, 272]: the strengths of coarse waves, which no mirroring, quarter turn or exposure changes.

        The first are of the whole image. The second leave out its margins, and so are less exact.
        """
        both = joined(map(self._outlines, parts(len(self), _OUTLINES_AT_ONCE)))
        return both[:, 0], both[:, 1]

    def _outlines(self, part: slice) -> Array:
        grey = np.empty((part.stop - part.start, 2, _OUTLINE_SIDE, _OUTLINE_SIDE), np.float32)
        for position, (own, box) in enumerate(zip(grey, self._boxes[part], strict=True), part.start):
            box[:] = content_box(np.asarray(square := self._grey(position)))
            own[:] = cut_out(square, _WHOLE, _OUTLINE_SIDE)
            if area_of(box) < 1:
                own[1:] = cut_out(square, box, _OUTLINE_SIDE)
        # Finer waves are weaker in any picture, so they are weighted up.
        waves = np.abs(scipy.fft.dctn(grey, axes=(2, 3))) * np.hypot(*np.indices(grey.shape[2:]), dtype=np.float32)
        down, across = np.triu_indices(_OUTLINE_SIDE)
        along, turned = waves[..., down, across], waves[..., across, down]
        return np.concatenate([np.maximum(along, turned), np.minimum(along, turned)], 2)

    def picture(self, position: int) -> Image.Image:
        """In the original's shape."""
        square, (width, height) = self.square(position), self.sizes[position].tolist()
        stretch = min(max(width / height, 1 / 9), 9) ** 0.5
        return square.resize((max(1, round(square.width * stretch)), max(1, round(square.height / stretch))))

    def square(self, position: int) -> Image.Image:
        return Image.open(io.BytesIO(bytes(self.jpegs[position])), formats=["JPEG"])

    def _grey(self, position: int) -> Image.Image:
        (square := self.square(position)).draft("L", (SIDE, SIDE))
        return square.convert("L")

    @cached_property
    def _boxes(self) -> Array:
        return np.full((len(self), 4), np.nan)


def content_box(grey: Array) -> Array:
    """Plain rows and columns are taken off the edges. A second pass finds a margin that lay inside bars."""
    side, faintest = len(grey), constants.PLAIN_MARGIN * np.ptp(grey)
    left, top, right, bottom = 0, 0, side, side
    for _ in range(2):
        before = left, top, right, bottom
        if len(rows := np.flatnonzero(np.ptp(grey[top:bottom, left:right], 1) > faintest)):
            top, bottom = top + rows[0], top + rows[-1] + 1
        if len(columns := np.flatnonzero(np.ptp(grey[top:bottom, left:right], 0) > faintest)):
            left, right = left + columns[0], left + columns[-1] + 1
        if before == (left, top, right, bottom):
            break
    is_speck = min(right - left, bottom - top) < side / 4
    return _WHOLE if is_speck else np.array([left, top, right, bottom]) / side


def area_of(box: Array) -> float:
    return float((box[2] - box[0]) * (box[3] - box[1]))


def cut_out(image: Image.Image, box: Array, side: int) -> Array:
    """uint8 [channels, side, side]: what lies in the box."""
    square = image.resize((side, side), Image.Resampling.BICUBIC, tuple((box * (image.size * 2)).tolist()))
    return np.atleast_3d(np.asarray(square)).transpose(2, 0, 1).copy()


def _fine_detail(square: Image.Image) -> float:
    """What its outline lacks of an image, as a share of the image's contrast."""
    grey = square.convert("F")
    outline = grey.resize((_OUTLINE_SIDE,) * 2, Image.Resampling.LANCZOS).resize(grey.size, Image.Resampling.LANCZOS)
    return float((np.asarray(grey) - np.asarray(outline)).std() / (np.asarray(grey).std() + 1))
