"""From a file or an array of any colour mode, depth and orientation to the 8-bit RGB that a viewer shows."""

import functools
import io
from typing import BinaryIO, NamedTuple, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, JpegImagePlugin

from dubio._data.deep_colour import deep_colour
from dubio._data.depth import DeepImage, PixelScale, to_8_bits
from dubio._data.tiff import first_page

# An upright image with the values that it came with.
Picture: TypeAlias = Image.Image | DeepImage
# Listed, because Pillow would otherwise hand a PostScript file named `.jpg` to Ghostscript.
_FORMATS_BESIDES_JPEG = ("PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM", "JPEG2000")
_JPEG_SIGNATURE = b"\xff\xd8\xff"
# For each EXIF orientation: Pillow's turn, and whether it swaps the axes and then reverses the rows and the columns.
_TURNS = {
    2: (Image.Transpose.FLIP_LEFT_RIGHT, False, 1, -1),
    3: (Image.Transpose.ROTATE_180, False, -1, -1),
    4: (Image.Transpose.FLIP_TOP_BOTTOM, False, -1, 1),
    5: (Image.Transpose.TRANSPOSE, True, 1, 1),
    6: (Image.Transpose.ROTATE_270, True, 1, -1),
    7: (Image.Transpose.TRANSVERSE, True, -1, -1),
    8: (Image.Transpose.ROTATE_90, True, -1, 1),
}
# Mid-grey, so that both black and white figures on a clear ground stay visible.
BACKGROUND = (128, 128, 128)


class Extent(NamedTuple):
    """What a header claims."""

    format: str | None
    longest_side: int
    pixels: int
    decoded_pixels: int  # There are fewer for a JPEG that is decoded at a fraction of its size.


def measure(file: BinaryIO, at_least: int) -> Extent:
    if page := first_page(file):
        return Extent("TIFF", max(page.size), page.pixels, page.pixels)
    header = _read_header(file)
    whole = extent_of(header)
    # The decoder holds all coefficients of a progressive JPEG, however small the result is.
    if header.format == "JPEG" and not header.info.get("progressive"):
        header.draft(None, (at_least, at_least))
    return whole._replace(decoded_pixels=header.width * header.height)


def extent_of(image: Image.Image) -> Extent:
    return Extent(image.format, max(image.size), image.width * image.height, image.width * image.height)


def decode(file: BinaryIO, at_least: int) -> tuple[Picture, list[str]]:
    """The first frame, and what was left out of it."""
    page = first_page(file)
    left_out = page.left_out if page else []
    if page and not page.suits_pillow:
        bands = _upright_array(page.bands(), page.orientation)
        return _cmyk_image(bands, page.icc_profile) if page.is_cmyk else from_array(bands, from_file=True), left_out
    header = _read_header(file)
    if header.format == "JPEG":
        header.draft(None, (at_least, at_least))
    if (values := deep_colour(header, file)) is not None:
        return from_array(_upright_array(values, _orientation(header)), from_file=True), left_out
    raw_mode = str(header.tile[0].args) if header.format == "PNG" and header.tile else ""
    header.load()
    _rescale_transparency_key(header, raw_mode)
    return from_image(header), left_out


def from_image(image: Image.Image) -> Picture:
    """`ImageOps.exif_transpose` also rewrites the metadata, which fails on the odd tags of some cameras."""
    if turn := _TURNS.get(_orientation(image)):
        image = image.transpose(turn[0])
    if not image.mode.startswith(("I", "F")):
        return image
    values, key = np.asarray(image), image.info.get("transparency")
    return DeepImage(values, None if key is None else to_8_bits(values != key))


def from_array(array: np.ndarray, *, from_file: bool = False) -> Picture:
    bands = np.atleast_3d(array)
    colours = bands[..., :3] if bands.shape[2] >= 3 else bands[..., 0]
    alpha = None if bands.shape[2] % 2 else _opacity(bands[..., -1], from_file)
    if colours.dtype not in (np.uint8, np.bool_):
        return DeepImage(colours, alpha, from_file)
    return Image.fromarray(to_8_bits(colours) if alpha is None else np.dstack([to_8_bits(colours), alpha]))


def to_rgb(picture: Picture, scale: PixelScale | None = None) -> Image.Image:
    image = picture.in_8_bits(scale) if isinstance(picture, DeepImage) else picture
    if image.mode == "CMYK" and image.info.get("icc_profile"):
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


def _cmyk_image(inks: np.ndarray, profile: bytes | None) -> Image.Image:
    image = Image.frombytes("CMYK", (inks.shape[1], inks.shape[0]), inks.tobytes())
    image.info["icc_profile"] = profile
    return image


def _opacity(alpha: np.ndarray, from_file: bool) -> np.ndarray:
    """Alpha spans its type's full range, even where the colours use only a part of it."""
    return (alpha >> 8).astype(np.uint8) if from_file and alpha.dtype == np.uint16 else to_8_bits(alpha)


def _read_header(file: BinaryIO) -> ImageFile.ImageFile:
    file.seek(0)
    is_jpeg = file.read(len(_JPEG_SIGNATURE)) == _JPEG_SIGNATURE
    file.seek(0)
    if is_jpeg:  # Not through `Image.open`, whose size limit can only be raised for the whole process.
        return JpegImagePlugin.JpegImageFile(file)
    return Image.open(file, formats=_FORMATS_BESIDES_JPEG + ("HEIF",) * reads_heic())


@functools.cache
def reads_heic() -> bool:
    """The decoder is an extra, as its wheels are under the GPL."""
    try:
        import pillow_heif
    except ImportError:
        return False
    pillow_heif.register_heif_opener()
    return True


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a picture whose metadata is damaged in any way.
        return 1


def _upright_array(values: np.ndarray, orientation: int) -> np.ndarray:
    _, swapped, down, across = _TURNS.get(orientation, (None, False, 1, 1))
    return (values.swapaxes(0, 1) if swapped else values)[::down, ::across]


def _rescale_transparency_key(image: Image.Image, raw_mode: str) -> None:
    """Pillow scales a PNG's pixels to 8 bits, but not the colour that stands for clear."""
    key, white = image.info.get("transparency"), {"L;2": 3, "L;4": 15}.get(raw_mode)
    if key is not None and white and key <= white:
        image.info["transparency"] = key * 255 // white


def _from_profiled_cmyk(image: Image.Image) -> Image.Image:
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
        return ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    except (OSError, ImageCms.PyCMSError):  # Viewers ignore a damaged profile too.
        return image


def _on_background(image: Image.Image) -> Image.Image:
    figure = image.convert("LA") if image.mode == "La" else image
    figure = figure if figure.mode == "RGBA" else figure.convert("RGBA")  # Converting would copy it.
    ground = Image.new("RGB", image.size, BACKGROUND)
    ground.paste(figure, mask=figure)
    return ground
