"""The one image loader, for training and prediction alike."""

import functools
import hashlib
import io
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np
from PIL import Image, UnidentifiedImageError

from dubio._data.decoding import array_problem, decode, from_array, read_header, to_rgb, upright
from dubio._errors import DubioError

ImageSource: TypeAlias = Path | Image.Image | np.ndarray
# Just under the size at which Pillow itself refuses.
MAX_PIXELS = 175_000_000
# Phones take 200-megapixel JPEGs, and those can be decoded at an eighth of their size.
MAX_JPEG_PIXELS = 250_000_000
# A digest is of all pixels, but for JPEGs of over 144 megapixels, which are halved to bound the memory.
_DIGESTED_SIDE, _DIGESTED_ROWS = 6000, 256

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k"),
)
# A caller's PIL image may not be loaded yet, and may be in the list twice.
_CALLERS_IMAGE_LOCK = threading.Lock()
Item = TypeVar("Item")
Result = TypeVar("Result")
# Each thread may hold one full-size photograph, so this also bounds memory.
_MAX_THREADS = 8


class UnreadableImageError(DubioError):
    """An image that cannot be used. `reason` is a few words that are the same for every image with that fault."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name = name
        self.reason = reason

    def __str__(self) -> str:
        return f"Cannot read {self.name}: {self.reason}."


def open_image(source: ImageSource, at_least: int, digest: str = "") -> Image.Image:
    """Upright RGB with the aspect kept. A large JPEG comes back smaller, but with no side under `at_least`.

    With a `digest`, a file must still hold the bytes from which that was taken.
    """
    image, found = _read(source, at_least, hashed=bool(digest))
    if found and found != digest:
        raise UnreadableImageError(_name(source), "changed since it was checked")
    return image


def load_image(source: ImageSource, size: int, digest: str = "") -> np.ndarray:
    """The whole image squeezed to uint8 `[size, size, 3]`, so that nothing at its ends is lost."""
    return np.array(open_image(source, size, digest).resize((size, size), Image.Resampling.BICUBIC))


def load_images(sources: Iterable[ImageSource], size: int, ahead: int) -> Iterator[np.ndarray | None]:
    """In order, with None for an unreadable image. The next `ahead` are decoded while this one is used."""
    return map_ahead(functools.partial(_load_or_none, size=size), sources, ahead)


def digests_of(source: ImageSource) -> tuple[str, str]:
    """The SHA-256 of a file's bytes, and that of the image's pixels, which is the same in a file and in memory.

    An image in memory has no bytes, so both are of its pixels.
    """
    image, of_file = _read(source, _DIGESTED_SIDE, hashed=True)
    of_pixels = hashlib.sha256(repr(image.size).encode())
    for top in range(0, image.height, _DIGESTED_ROWS):
        of_pixels.update(image.crop((0, top, image.width, min(top + _DIGESTED_ROWS, image.height))).tobytes())
    return of_file or of_pixels.hexdigest(), of_pixels.hexdigest()


def has_image_suffix(name: str) -> bool:
    return name.rstrip().lower().endswith(IMAGE_SUFFIXES)


def looks_like_image(path: Path) -> bool:
    """Judged by the name or, as downloads often lack an extension, by the header."""
    if has_image_suffix(path.name):
        return True
    try:
        with _explained(path), _open_file(path) as file:
            read_header(file)
    except UnreadableImageError:
        return False
    return True


def _read(source: ImageSource, at_least: int, *, hashed: bool) -> tuple[Image.Image, str]:
    """The image and, for a file that is `hashed`, the digest of the very bytes that were decoded."""
    with _explained(source):
        if isinstance(source, np.ndarray):
            if problem := array_problem(source):
                raise UnreadableImageError(_name(source), problem)
            return to_rgb(from_array(source)), ""
        if isinstance(source, Image.Image):
            _check_size(source, source)
            with _CALLERS_IMAGE_LOCK:
                source.load()
                image = upright(source).copy()
            return to_rgb(image), ""
        with _open_file(source) as file:
            _check_size(read_header(file), source)  # Before a huge file of some other kind is read into memory.
            file.seek(0)
            content = file.read()
        _check_size(header := read_header(stream := io.BytesIO(content)), source)
        return to_rgb(decode(header, stream, at_least)), hashlib.sha256(content).hexdigest() if hashed else ""


def _load_or_none(source: ImageSource, size: int) -> np.ndarray | None:
    try:
        return load_image(source, size)
    except UnreadableImageError:
        return None


def _open_file(path: Path) -> io.BufferedReader:
    if not path.is_file():  # Opening a named pipe would wait for ever.
        raise UnreadableImageError(str(path), "not a file" if path.exists() else "file not found")
    if path.stat().st_size == 0:
        raise UnreadableImageError(str(path), "empty file")
    return path.open("rb")


def _check_size(image: Image.Image, source: ImageSource) -> None:
    limit = MAX_JPEG_PIXELS if image.format == "JPEG" else MAX_PIXELS
    if image.width * image.height > limit:
        raise UnreadableImageError(_name(source), _over(limit))
    if 0 in image.size:
        raise UnreadableImageError(_name(source), "no pixels")


@contextmanager
def _explained(source: ImageSource) -> Iterator[None]:
    try:
        yield
    except UnreadableImageError:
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
            return "too large for the free memory"
        case OSError(strerror=str(message)):
            return message.lower()
    return "damaged or cut off"


def _over(limit: int) -> str:
    return f"over the limit of {limit:,} pixels"


def _name(source: ImageSource) -> str:
    return str(source) if isinstance(source, Path) else "the image"


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item], ahead: int) -> Iterator[Result]:
    """Like `map`, with at most `ahead` results computed before they are asked for."""
    pool = ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1), thread_name_prefix="dubio-images")
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
