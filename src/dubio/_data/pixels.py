"""Any colour mode, bit depth or array, turned into the 8-bit RGB that a viewer shows."""

import io

import numpy as np
from PIL import Image, ImageCms

from dubio._data.depth import to_8_bits

# Mid-grey, so that both black and white figures on a clear ground stay visible.
BACKGROUND = (128, 128, 128)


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
