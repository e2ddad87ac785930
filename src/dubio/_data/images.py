"""The one image loader, for training and prediction alike."""

import hashlib
import io
import itertools
import os
import re
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeAlias, TypeVar

import numpy as np
from PIL import Image, UnidentifiedImageError

from dubio._data.budget import Budget, return_free_memory
from dubio._data.decoding import (
    Extent,
    Picture,
    array_problem,
    decode,
    extent_of,
    from_array,
    from_image,
    measure,
    reads_heic,
    to_rgb,
)
from dubio._data.depth import DeepImage, Levels, PixelScale
from dubio._data.faults import DICOM, NO_HEIC, NO_MEMORY, OVER_THE_LIMIT, UnreadableImageError
from dubio._data.image_stats import ImageStats, stats_of
from dubio._data.origin import camera_of, mode_of
from dubio._errors import DubioError

# Just under the size at which Pillow itself refuses.
MAX_PIXELS = 175_000_000
# Phones take 200-megapixel JPEGs, and those can be decoded at an eighth of their size.
MAX_JPEG_PIXELS = 250_000_000
# Resizing takes memory in proportion to the longest side, however few pixels there are.
MAX_SIDE = 100_000
# All threads together hold this many pixels at full size, or one larger image. It is eight ordinary phone photos.
_PIXELS_AT_ONCE = Budget(100_000_000)
_MANY_PIXELS, _SMALL_FILE = 16_000_000, 2**16
# A digest is of all pixels, but for JPEGs of over 144 megapixels, which are halved to bound the memory.
_DIGESTED_SIDE, _DIGESTED_ROWS = 6000, 256

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k"),
)
_DICOM_SUFFIXES, _DICOM_PREAMBLE, _DICOM_SIGNATURE = (".dcm", ".dicom"), 128, b"DICM"
_HEIC_SIGNATURE = re.compile(rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)", re.DOTALL)
# A caller's PIL image may not be loaded yet, and may be in the list twice.
_CALLERS_IMAGE_LOCK = threading.Lock()
Item = TypeVar("Item")
Result = TypeVar("Result")
_MAX_THREADS = 8

PlainSource: TypeAlias = Path | bytes | Image.Image | np.ndarray


@dataclass(frozen=True, slots=True)
class Stored:
    """An image that stays in its data set until it is needed."""

    fetch: Callable[[int], PlainSource]
    row: int
    name: str = ""  # The name of the file that it once was, if the data set keeps that.


@dataclass(frozen=True, slots=True)
class Scaled:
    """An image that is read on its data set's scale, if it has more than 8 bits."""

    source: PlainSource | Stored
    scale: PixelScale


ImageSource: TypeAlias = PlainSource | Stored | Scaled


class Examined(NamedTuple):
    digest: str  # The SHA-256 of a file's bytes. An image in memory has none, so this is of its 8-bit pixels.
    pixel_digest: str  # This is the same for an image in a file and in memory, and on any scale.
    levels: Levels | None  # An 8-bit image has none.
    left_out: list[str]
    stats: ImageStats


class Loaded(NamedTuple):
    pixels: np.ndarray | None  # None if the image is unreadable.
    faults: list[str]  # Why it is, or what was left out of it.
    digest: str = ""  # of a file whose pixels follow from its bytes alone


def on_scale(source: ImageSource, scale: PixelScale | None) -> ImageSource:
    return source if scale is None or isinstance(source, Scaled) else Scaled(source, scale)


def open_image(source: ImageSource, at_least: int, digest: str = "") -> Image.Image:
    """Upright RGB with the aspect kept. A large JPEG comes back smaller, but with no side under `at_least`.

    With a `digest`, a file must still hold the bytes from which that was taken.
    """
    return with_image(source, at_least, lambda image: image, digest)


def with_image(source: ImageSource, at_least: int, shrink: Callable[[Image.Image], Result], digest: str = "") -> Result:
    """What `shrink` makes of the result of `open_image`. Threads use this, as it bounds their memory until then."""
    return _open(source, at_least, shrink, digest)[0]


def load_image(source: ImageSource, size: int, digest: str = "") -> np.ndarray:
    """The whole image squeezed to uint8 `[size, size, 3]`, so that nothing at its ends is lost."""
    return with_image(source, size, lambda image: _squeezed(image, size), digest)


def try_images(sources: Iterable[ImageSource], size: int, ahead: int) -> Iterator[Loaded]:
    """Load the images in order. The next `ahead` are decoded while this one is used."""

    def attempt(source: ImageSource) -> Loaded:
        try:
            return Loaded(*_open(source, size, lambda image: _squeezed(image, size), ""))
        except UnreadableImageError as error:
            return Loaded(None, [error.reason])

    return map_ahead(attempt, sources, ahead)


def load_images(sources: Iterable[ImageSource], size: int, ahead: int) -> Iterator[np.ndarray | None]:
    """As `try_images`, with only the pixels."""
    return (loaded.pixels for loaded in try_images(sources, size, ahead))


def examine(source: ImageSource) -> Examined:
    def work(picture: Picture, content: bytes, left_out: list[str], format: str) -> Examined:
        levels = picture.levels() if isinstance(picture, DeepImage) else None
        origin = mode_of(picture), format, camera_of(picture)
        image = to_rgb(picture)
        tops = range(0, image.height, _DIGESTED_ROWS)
        strips = (image.crop((0, top, image.width, min(top + _DIGESTED_ROWS, image.height))) for top in tops)
        of_pixels = of_values = _digest(image.size, (strip.tobytes() for strip in strips))
        if isinstance(picture, DeepImage) and levels and not levels.was_8_bit:
            # Different thermal images may be one flat grey in 8 bits.
            rows = (picture.values[top : top + _DIGESTED_ROWS].astype("<f8").tobytes() for top in tops)
            of_values = _digest(picture.values.shape, rows)
        digest = hashlib.sha256(content).hexdigest() if content else of_pixels
        return Examined(digest, of_values, levels, left_out, stats_of(image, *origin))

    return _read(source, _DIGESTED_SIDE, work)


def digests_of(source: ImageSource) -> tuple[str, str]:
    return examine(source)[:2]


def has_image_suffix(name: str) -> bool:
    return name.rstrip().lower().endswith(IMAGE_SUFFIXES)


def looks_like_image(path: Path) -> bool:
    """Judged by the name or, as downloads often lack an extension, by the header. It need not be readable."""
    if has_image_suffix(path.name):
        return True
    try:
        with _explained(path), _open_file(path) as file:
            _measure(file, 1, path)
    except UnreadableImageError as error:
        return error.reason in (DICOM, NO_HEIC) or error.reason.startswith(OVER_THE_LIMIT)
    return True


def _open(
    source: ImageSource, at_least: int, shrink: Callable[[Image.Image], Result], digest: str
) -> tuple[Result, list[str], str]:
    def work(picture: Picture, content: bytes, left_out: list[str], _: str) -> tuple[Result, list[str], str]:
        found = hashlib.sha256(content).hexdigest() if content else ""
        if digest and found and found != digest:
            raise UnreadableImageError(_name(source), "changed since it was checked")
        scale = source.scale if isinstance(source, Scaled) and isinstance(picture, DeepImage) else None
        return shrink(to_rgb(picture, scale)), left_out, "" if scale else found

    return _read(source, at_least, work)


def _read(source: ImageSource, at_least: int, work: Callable[[Picture, bytes, list[str], str], Result]) -> Result:
    """Do the work within the budget. It gets the image, the decoded bytes, what was left out, and any file format."""
    with _explained(source):
        source = source.source if isinstance(source, Scaled) else source
        source = source.fetch(source.row) if isinstance(source, Stored) else source
        if isinstance(source, np.ndarray):
            if problem := array_problem(source):
                raise UnreadableImageError(_name(source), problem)
            pixels = source.shape[0] * source.shape[1]
            with _room_for(Extent(None, max(source.shape), pixels, pixels), source):
                return work(from_array(source), b"", [], "")
        if isinstance(source, Image.Image):
            with _room_for(extent_of(source), source):
                return work(_copy_of(source), b"", [], "")
        if source == b"":
            raise UnreadableImageError(_name(source), "empty file")
        with (
            io.BytesIO(source) if isinstance(source, bytes) else _open_file(source) as file,
            _room_for(extent := _measure(file, at_least, source), source),
        ):
            return work(*_decoded(file, at_least, source), extent.format or "")


def _copy_of(image: Image.Image) -> Picture:
    with _CALLERS_IMAGE_LOCK:
        image.load()
        picture = from_image(image)
        return picture.copy() if picture is image else picture


def _decoded(file: BinaryIO, at_least: int, source: ImageSource) -> tuple[Picture, bytes, list[str]]:
    file.seek(0)
    stream = io.BytesIO(content := file.read())
    if not isinstance(file, io.BytesIO):  # It may have been written again while it waited for its turn.
        _check_size(_measure(stream, at_least, source), source)
    picture, left_out = decode(stream, at_least)
    return picture, content, left_out


def _squeezed(image: Image.Image, size: int) -> np.ndarray:
    return np.array(image.resize((size, size), Image.Resampling.BICUBIC))


def _digest(shape: tuple[int, ...], parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256(repr(shape).encode())
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def _open_file(path: Path) -> BinaryIO:
    """A small file is read at once, which is quicker than reading its header first."""
    if not path.is_file():  # Opening a named pipe would wait for ever.
        raise UnreadableImageError(str(path), "not a file" if path.exists() else "file not found")
    if (size := path.stat().st_size) == 0:
        raise UnreadableImageError(str(path), "empty file")
    return io.BytesIO(path.read_bytes()) if size <= _SMALL_FILE else path.open("rb")


def _measure(file: BinaryIO, at_least: int, source: ImageSource) -> Extent:
    try:
        return measure(file, at_least)
    except UnidentifiedImageError as error:
        file.seek(0)
        start = file.read(_DICOM_PREAMBLE + len(_DICOM_SIGNATURE))
        if start[_DICOM_PREAMBLE:] == _DICOM_SIGNATURE or _name(source).lower().endswith(_DICOM_SUFFIXES):
            raise UnreadableImageError(_name(source), DICOM) from error
        if _HEIC_SIGNATURE.match(start) and not reads_heic():
            raise UnreadableImageError(_name(source), NO_HEIC) from error
        raise


@contextmanager
def _room_for(extent: Extent, source: ImageSource) -> Iterator[None]:
    _check_size(extent, source)
    with _PIXELS_AT_ONCE.holding(extent.decoded_pixels):
        try:
            yield
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # They hold the pixels of a file that is cut off.
            raise
        finally:
            if extent.decoded_pixels > _MANY_PIXELS:
                return_free_memory()


def _check_size(extent: Extent, source: ImageSource) -> None:
    limit = MAX_JPEG_PIXELS if extent.format == "JPEG" else MAX_PIXELS
    if extent.pixels > limit:
        raise UnreadableImageError(_name(source), _over(limit))
    if extent.longest_side > MAX_SIDE:
        raise UnreadableImageError(_name(source), f"{_over(MAX_SIDE)} on a side")
    if not extent.pixels:
        raise UnreadableImageError(_name(source), "no pixels")


@contextmanager
def _explained(source: ImageSource) -> Iterator[None]:
    try:
        yield
    except DubioError:
        raise
    except Exception as error:  # Decoders raise almost any type on damaged input.
        raise UnreadableImageError(_name(source), _reason(error)) from error


def _reason(error: Exception) -> str:
    match error:
        case Image.DecompressionBombError():
            return _over(min(MAX_PIXELS, 2 * (Image.MAX_IMAGE_PIXELS or MAX_PIXELS)))
        case UnidentifiedImageError():
            return "not in a supported image format"
        case MemoryError():
            return NO_MEMORY
        case OSError(strerror=str(message)):
            return message.lower()
    return "damaged or cut off"


def _over(limit: int) -> str:
    return f"{OVER_THE_LIMIT} {limit:,} pixels"


def _name(source: ImageSource) -> str:
    source = source.source if isinstance(source, Scaled) else source
    return str(source) if isinstance(source, Path) else "the image"


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item], ahead: int) -> Iterator[Result]:
    """Like `map`, with at most `ahead` results computed before they are asked for."""
    rest = iter(items)
    if len(first := list(itertools.islice(rest, 2))) < 2:  # One image is not worth starting a thread.
        yield from map(function, first)
        return
    pool = ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1), thread_name_prefix="dubio-images")
    pending: deque[Future[Result]] = deque()
    try:
        for item in itertools.chain(first, rest):
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
