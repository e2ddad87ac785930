"""From a file or an array of any colour mode, depth and orientation to the 8-bit RGB that a viewer shows."""

import functools
import io
import math
import re
import sys
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, JpegImagePlugin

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
# Mid-grey, so that both black and white figures on a clear ground stay visible.
BACKGROUND = (128, 128, 128)
# Resampling leaves floats a little outside their range, which must not change the scale.
_FLOAT_OVERSHOOT = 0.25
# A 16-bit image that stays under a quarter of its range is taken to come from a camera with fewer bits.
DIM_16_BIT = 2**14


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
    import pi_heif

    pi_heif.register_heif_opener()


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


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _from_deep_grey(image)
    elif image.mode == "CMYK" and image.info.get("icc_profile"):
        image = _from_profiled_cmyk(image)
    if image.has_transparency_data:
        image = _on_background(image)
    elif image.mode != "RGB":
        image = image.convert("RGB")
    image.info = {}  # Its orientation and colour profile no longer describe these pixels.
    return image


def array_problem(array: np.ndarray) -> str | None:
    """Why the array is not one image, if it is not."""
    if array.dtype.kind not in "buif":
        return f"an array of {array.dtype} does not hold pixels"
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))):
        return f"an array of shape {array.shape} is not height × width, or height × width × 1, 3 or 4 channels"
    return None


def from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 4:
        # An opaque alpha channel spans the full range even where the colours use only part of it.
        return Image.fromarray(np.dstack([to_8_bits(array[..., :3]), to_8_bits(array[..., 3])]))
    return Image.fromarray(to_8_bits(array[..., 0] if array.shape[2:] == (1,) else array))


def _from_deep_grey(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    grey = Image.fromarray(to_8_bits(values, from_file=True))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _from_profiled_cmyk(image: Image.Image) -> Image.Image:
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
        return ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    except (OSError, ImageCms.PyCMSError):  # Viewers ignore a damaged profile too.
        return image


def _on_background(image: Image.Image) -> Image.Image:
    figure = image.convert("LA" if image.mode == "La" else "RGBA").convert("RGBA")
    ground = Image.new("RGB", image.size, BACKGROUND)
    ground.paste(figure, mask=figure)
    return ground


def to_8_bits(values: np.ndarray, *, from_file: bool = False) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    if values.dtype == np.bool_:
        return values.astype(np.uint8) * 255
    # An array of floats or wide integers is mostly an 8-bit image after a cast. A file has its depth for a reason.
    black, white = _black_and_white(values, may_be_cast=not from_file and values.dtype != np.uint16)
    scaled = values.astype(np.result_type(values.dtype, np.float32))
    scaled -= black
    scaled /= white - black
    scaled *= 255
    return np.nan_to_num(scaled.clip(0, 255, out=scaled), copy=False).round(out=scaled).astype(np.uint8)


def _black_and_white(values: np.ndarray, may_be_cast: bool) -> tuple[float, float]:
    is_float = values.dtype.kind == "f"
    finite = values[np.isfinite(values)] if is_float else values
    low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
    slack = _FLOAT_OVERSHOOT if is_float else 0
    for white in [1] * is_float + [255] * may_be_cast:
        if high <= white * (1 + slack):
            return (0, white) if low >= -white * slack else (low, high)
    if low < 0 or high >= 2**16:
        return low, high
    if high >= DIM_16_BIT:
        return 0, 2**16 - 1
    return 0, max(2 ** math.ceil(math.log2(max(high, 2))) - 1, high)
