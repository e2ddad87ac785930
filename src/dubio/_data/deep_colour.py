"""Colour files of more than 8 bits, of which Pillow would keep only 8."""

import io
from typing import BinaryIO

import numpy as np
from PIL import ImageFile, PpmImagePlugin

_CODESTREAM_BOX, _CODESTREAM_START = b"jp2c", b"\xff\x4f\xff\x51"
_FIRST_COMPONENT = 42  # bytes from the start of a JPEG 2000 codestream
_SIGNED = 0x80


def deep_colour(header: ImageFile.ImageFile, file: BinaryIO) -> np.ndarray | None:
    """The values [height, width, bands], or None if Pillow would lose nothing. The header must not be loaded yet."""
    reader = _READERS.get(header.format or "")
    return reader(header, file) if reader and header.tile and header.mode in ("RGB", "RGBA", "LA") else None


def _png(header: ImageFile.ImageFile, file: BinaryIO) -> np.ndarray | None:
    if not str(header.tile[0].args).endswith(";16B"):
        return None
    from imagecodecs import png_decode

    header.load()  # This finds a file that is cut off, and an orientation that follows the pixels.
    return png_decode(_content(file))


def _ppm(header: ImageFile.ImageFile, file: BinaryIO) -> np.ndarray | None:
    """Pillow keeps all bits of grey, so the samples are read as a grey image of three times the width."""
    [(codec, _, start, arguments)] = header.tile
    if not isinstance(arguments, tuple) or (white := int(arguments[-1])) <= 255:
        return None
    grey = f"{'P2' if codec == 'ppm_plain' else 'P5'} {3 * header.width} {header.height} {white}\n"
    samples = PpmImagePlugin.PpmImageFile(io.BytesIO(grey.encode() + _content(file)[start:]))
    return np.asarray(samples).astype(np.uint16).reshape(header.height, header.width, 3)


def _jpeg_2000(header: ImageFile.ImageFile, file: BinaryIO) -> np.ndarray | None:
    """The values are shifted to fill 16 bits, as Pillow does for grey."""
    content = _content(file)
    codestream = 0 if content.startswith(_CODESTREAM_START) else content.index(_CODESTREAM_BOX)
    start, bands = content.index(_CODESTREAM_START, codestream) + _FIRST_COMPONENT, len(header.getbands())
    # Each component has a byte for its sign and depth, and two for its subsampling, which only Pillow undoes.
    signed, bits = content[start] & _SIGNED, content[start] % _SIGNED + 1
    if bits <= 8 or content[start : start + 3 * bands] != bytes([content[start], 1, 1]) * bands:
        return None
    from imagecodecs import jpeg2k_decode

    values = jpeg2k_decode(content)
    if bits > 16:
        return values
    return (values.astype(np.uint16) + (2 ** (bits - 1) if signed else 0)) << (16 - bits)


def _content(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()


_READERS = {"PNG": _png, "PPM": _ppm, "JPEG2000": _jpeg_2000}
