"""TIFF files. Pillow reads the plain ones, and tifffile the rest, which Pillow often misreads without an error."""

import functools
import logging
import math
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from PIL import UnidentifiedImageError

LATER_PAGES = "only the first page of a TIFF was read"
FURTHER_BANDS = "the bands of a TIFF beyond RGB, or beyond grey, were left out"
_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# These are values of the tags PhotometricInterpretation, ExtraSamples, SampleFormat and PlanarConfiguration.
_INVERTED_GREY, _GREY, _RGB, _PALETTE, _CMYK, _YCBCR = 0, 1, 2, 3, 5, 6
_PREMULTIPLIED, _ALPHA = 1, 2
_UNSIGNED = _INTERLEAVED = 1
# Every build of Pillow has these values of the tag Compression: none, CCITT, LZW, JPEG, Deflate and PackBits.
_PLAIN_COMPRESSIONS = (1, 2, 3, 4, 5, 6, 7, 8, 32771, 32773, 32946)
_JPEG = 7
_BANDS_OF_A_PIXEL = 4


@dataclass(frozen=True)
class TiffPage:
    """The first page of a file, before its pixels are read."""

    page: Any
    has_later_pages: bool

    @property
    def size(self) -> tuple[int, int]:
        return self.page.imagewidth, self.page.imagelength

    @property
    def pixels(self) -> int:
        """A pixel of many bands counts as several, as it takes their memory. A tile may be larger than its image."""
        page = self.page
        area = max(math.prod(self.size) * page.imagedepth, page.tilewidth * page.tilelength * page.tiledepth)
        return area * math.ceil(page.samplesperpixel / _BANDS_OF_A_PIXEL)

    @property
    def orientation(self) -> int:
        return self.page.tags.valueof("Orientation", 1)

    @property
    def is_cmyk(self) -> bool:
        return self.page.photometric == _CMYK and self.page.samplesperpixel >= 4 and self.page.sampleformat == _UNSIGNED

    @property
    def icc_profile(self) -> bytes | None:
        return self.page.tags.valueof("InterColorProfile")

    @property
    def suits_pillow(self) -> bool:
        """It has at most 8 bits and no unusual part, or a colour space such as Lab, which only Pillow converts."""
        page = self.page
        if (page.photometric, page.compression) == (_YCBCR, _JPEG):  # The JPEG decoder itself gives RGB.
            return self._bits <= 8
        if page.photometric not in (_INVERTED_GREY, _GREY, _RGB, _PALETTE) and not self.is_cmyk:
            return True
        alphas = 0 if page.photometric == _INVERTED_GREY else self._alphas
        return (
            self._bits <= 8
            and page.sampleformat == _UNSIGNED
            and page.compression in _PLAIN_COMPRESSIONS
            and page.samplesperpixel == {_RGB: 3, _CMYK: 4}.get(page.photometric, 1) + alphas
            and (page.samplesperpixel == 1 or (self._bits == 8 and page.planarconfig == _INTERLEAVED))
        )

    @property
    def left_out(self) -> list[str]:
        further = not self.suits_pillow and self.page.samplesperpixel > self._colours + self._alphas
        return [LATER_PAGES] * (self.has_later_pages or self.page.imagedepth > 1) + [FURTHER_BANDS] * further

    def bands(self) -> np.ndarray:
        """The values [height, width, bands] of 8-bit CMYK, or of grey or RGB and then any band marked as alpha."""
        page = self.page
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        bands = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
        if bands.dtype.kind not in "buif":
            raise UnidentifiedImageError(f"Values of {bands.dtype} are not pixels.")
        bands = bands.view(np.uint8) if bands.dtype == np.bool_ else bands
        colours, alpha = bands[..., : self._colours], bands[..., -1:]
        full = 1 if bands.dtype.kind == "f" else 2 ** (self._bits - (bands.dtype.kind == "i")) - 1
        if self._alphas and page.extrasamples[-1] == _PREMULTIPLIED:
            straight = np.divide(colours, alpha / full, out=np.zeros(colours.shape), where=alpha > 0)
            colours = np.minimum(straight, full).astype(bands.dtype)
        if page.photometric == _INVERTED_GREY:
            colours = ~colours if bands.dtype.kind == "i" else full - colours
        if page.photometric == _PALETTE:
            colours = (page.colormap.T >> 8).astype(np.uint8)[colours[..., 0]]
        elif self._bits < 8:
            colours = _filling(np.dtype(np.uint8), colours, full)
        elif self.is_cmyk:
            colours = (colours >> (self._bits - 8)).astype(np.uint8)
        return np.dstack([colours, _filling(colours.dtype, alpha, full)]) if self._alphas else colours

    @property
    def _bits(self) -> int:
        """tifffile gives a tuple for bands of unequal depth, and widens their values to 8 bits."""
        return self.page.bitspersample if isinstance(self.page.bitspersample, int) else 8

    @property
    def _alphas(self) -> int:
        return 0 if self.is_cmyk else sum(kind in (_PREMULTIPLIED, _ALPHA) for kind in self.page.extrasamples[-1:])

    @property
    def _colours(self) -> int:
        if self.is_cmyk:
            return 4
        return 3 if self.page.samplesperpixel - self._alphas >= 3 and self.page.photometric != _PALETTE else 1


def first_page(file: BinaryIO) -> TiffPage | None:
    """None if the file is not a TIFF. The file must stay open until the bands are read."""
    file.seek(0)
    if file.read(4) not in _SIGNATURES:
        return None
    file.seek(0)
    first, *later = _tifffile().TiffFile(file).pages[:2]
    return TiffPage(first, any(not (page.is_reduced or page.is_mask) for page in later))


def _filling(dtype: np.dtype, values: np.ndarray, full: int) -> np.ndarray:
    """Values from 0 to `full`, stretched over the range of the type."""
    if dtype.kind == "f" or full == np.iinfo(dtype).max:
        return values
    return (values * np.float32(np.iinfo(dtype).max / full)).round().astype(dtype)


@functools.cache
def _tifffile() -> Any:
    import tifffile

    # Without a handler, Python prints its remarks on odd tags, which need no action.
    logging.getLogger("tifffile").addHandler(logging.NullHandler())
    return tifffile
