"""Pillow's decoders, with what they leave undone for 16-bit colour, transparency keys and orientation."""

import functools
import re
import sys
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin

from dubio._data.depth import DIM_16_BIT, to_8_bits

# Listed, because Pillow would otherwise hand a PostScript file named `.jpg` to Ghostscript.
_FORMATS_BESIDES_JPEG = ("PNG", "WEBP", "AVIF", "HEIF", "BMP", "GIF", "TIFF", "PPM", "JPEG2000")
_JPEG_SIGNATURE = b"\xff\xd8\xff"
_DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_header(file: BinaryIO) -> ImageFile.ImageFile:
    file.seek(0)
    is_jpeg = file.read(len(_JPEG_SIGNATURE)) == _JPEG_SIGNATURE
    file.seek(0)
    if is_jpeg:  # Not through `Image.open`, whose size limit can only be raised for the whole process.
        return JpegImagePlugin.JpegImageFile(file)
    _register_heif()
    return Image.open(file, formats=_FORMATS_BESIDES_JPEG)


def decode(header: ImageFile.ImageFile, file: BinaryIO, at_least: int) -> Image.Image:
    """The upright first frame, in whatever mode the file has."""
    if header.format == "JPEG":
        header.draft(None, (at_least, at_least))
    raw_mode = _raw_mode(header)
    header.load()
    _rescale_transparency_key(header, raw_mode)
    image = upright(header)
    if _DEEP_COLOUR.fullmatch(raw_mode) and np.asarray(image)[..., :3].max() < DIM_16_BIT >> 8:
        return _from_both_bytes(image, upright(_low_bytes(file, raw_mode)))
    return image


def upright(image: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose` also rewrites the metadata, which fails on the odd tags of some cameras."""
    try:
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a picture whose metadata is damaged in any way.
        return image
    return image if turn is None else image.transpose(turn)


@functools.cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


def _raw_mode(header: ImageFile.ImageFile) -> str:
    """How the file stores a pixel, such as `RGB;16B`."""
    if header.format not in ("PNG", "TIFF") or not header.tile:
        return ""
    arguments = header.tile[0].args
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _rescale_transparency_key(image: Image.Image, raw_mode: str) -> None:
    """Pillow scales a PNG's pixels to 8 bits, but not the colour that stands for clear."""
    if (key := image.info.get("transparency")) is None:
        return
    if raw_mode == "RGB;16B":
        image.info["transparency"] = tuple(channel >> 8 for channel in key)
    elif (white := {"L;2": 3, "L;4": 15}.get(raw_mode)) and key <= white:
        image.info["transparency"] = key * 255 // white


def _low_bytes(file: BinaryIO, raw_mode: str) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour. Told the opposite byte order, it keeps the low one."""
    swapped = raw_mode[:-1] + _OTHER_BYTE_ORDER[raw_mode[-1]]
    image = read_header(file)
    image.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        for tile in image.tile
    ]
    image.load()
    return image


def _from_both_bytes(high: Image.Image, low: Image.Image) -> Image.Image:
    values = np.asarray(high).astype(np.uint16) << 8 | np.asarray(low)
    image = Image.fromarray(to_8_bits(values[..., :3]))
    if high.has_transparency_data:
        image.putalpha(high.convert("RGBA").getchannel("A"))
    return image
