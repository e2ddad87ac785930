"""Any colour mode, bit depth or array, turned into the 8-bit RGB that a viewer shows."""

import io

import numpy as np
from PIL import Image, ImageCms

# Mid-grey, so that both black and white figures on a clear ground stay visible.
BACKGROUND = (128, 128, 128)

# Cameras store 8, 10 or 12 bits in 16-bit files without saying so.
_INTEGER_WHITES = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**16 - 1)
_FLOAT_WHITES = (1, *_INTEGER_WHITES)
# Resampling leaves floats a little outside their range, which must not change the scale.
_FLOAT_OVERSHOOT = 0.25


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _from_deep_grey(image)
    elif image.mode == "CMYK" and image.info.get("icc_profile"):
        image = _from_profiled_cmyk(image)
    if image.has_transparency_data:
        return _on_background(image)
    return image if image.mode == "RGB" else image.convert("RGB")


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
        return Image.fromarray(np.dstack([_to_8_bits(array[..., :3]), _to_8_bits(array[..., 3])]))
    return Image.fromarray(_to_8_bits(array[..., 0] if array.shape[2:] == (1,) else array))


def _to_8_bits(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    if values.dtype == np.bool_:
        return values.astype(np.uint8) * 255
    black, white = _black_and_white(values)
    scaled = values.astype(np.result_type(values.dtype, np.float32))
    scaled -= black
    scaled /= white - black
    scaled *= 255
    return np.nan_to_num(scaled.clip(0, 255, out=scaled), copy=False).round(out=scaled).astype(np.uint8)


def _black_and_white(values: np.ndarray) -> tuple[float, float]:
    """The smallest usual range that holds the values, or else their own range."""
    is_float = values.dtype.kind == "f"
    finite = values[np.isfinite(values)] if is_float else values
    low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
    whites, slack = (_FLOAT_WHITES, _FLOAT_OVERSHOOT) if is_float else (_INTEGER_WHITES, 0.0)
    white = next((white for white in whites if high <= white * (1 + slack)), None)
    return (0, white) if white and low >= -white * slack else (low, high)


def _from_deep_grey(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    grey = Image.fromarray(_to_8_bits(values))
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
