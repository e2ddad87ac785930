"""The TIFF files of microscopes and satellites, whose bands Pillow misreads or refuses."""

import functools
import logging
import math
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

LATER_PAGES = "only the first page of a TIFF was read"
FURTHER_BANDS = "the bands of a TIFF beyond RGB, or beyond grey, were left out"
_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# These are values of the tags PhotometricInterpretation and ExtraSamples.
_GREY, _RGB = 1, 2
_PREMULTIPLIED, _ALPHA = 1, 2
_BANDS_OF_A_PIXEL = 4


@dataclass(frozen=True)
class TiffPage:
    """The first page of a file, before its pixels are read."""

    page: Any
    has_later_pages: bool

    @property
    def pixels(self) -> int:
        """A pixel of many bands counts as several, as it takes their memory."""
        return self.page.imagewidth * self.page.imagelength * math.ceil(self.page.samplesperpixel / _BANDS_OF_A_PIXEL)

    @property
    def orientation(self) -> int:
        return self.page.tags.valueof("Orientation", 1)

    @property
    def suits_pillow(self) -> bool:
        page = self.page
        if page.photometric not in (_GREY, _RGB):
            return True
        if page.samplesperpixel == 1:
            return page.dtype not in (np.float16, np.float64, np.int64, np.uint64)
        return page.dtype == np.uint8 and page.samplesperpixel == (3 if page.photometric == _RGB else 1) + self._alphas

    @property
    def left_out(self) -> list[str]:
        further = not self.suits_pillow and self.page.samplesperpixel > self._colours + self._alphas
        return [LATER_PAGES] * self.has_later_pages + [FURTHER_BANDS] * further

    def bands(self) -> np.ndarray:
        """The values [height, width, bands] of grey or RGB, and then of alpha if a band is marked as that."""
        page = self.page
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        bands = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
        colours = bands[..., : self._colours]
        if not self._alphas:
            return colours
        alpha = bands[..., -1:]
        if page.extrasamples[-1] == _PREMULTIPLIED:
            opaque = 1 if bands.dtype.kind == "f" else np.iinfo(bands.dtype).max
            straight = np.divide(colours, alpha / opaque, out=np.zeros(colours.shape), where=alpha > 0)
            colours = np.minimum(straight, opaque).astype(bands.dtype)
        return np.dstack([colours, alpha])

    @property
    def _alphas(self) -> int:
        return sum(kind in (_PREMULTIPLIED, _ALPHA) for kind in self.page.extrasamples[-1:])

    @property
    def _colours(self) -> int:
        return 3 if self.page.samplesperpixel - self._alphas >= 3 else 1


def first_page(file: BinaryIO) -> TiffPage | None:
    """None if the file is not a TIFF. The file must stay open until the bands are read."""
    file.seek(0)
    if file.read(4) not in _SIGNATURES:
        return None
    file.seek(0)
    first, *later = _tifffile().TiffFile(file).pages[:2]
    return TiffPage(first, any(not (page.is_reduced or page.is_mask) for page in later))


@functools.cache
def _tifffile() -> Any:
    import tifffile

    # Without a handler, Python prints its remarks on odd tags, which need no action.
    logging.getLogger("tifffile").addHandler(logging.NullHandler())
    return tifffile
