import hashlib
import io
import os
import struct
import subprocess
import sys
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from dubio._data import decoding, images
from dubio._data.budget import Budget
from dubio._data.faults import UnreadableImageError
from dubio._data.images import digests_of, load_image, load_images, looks_like_image, open_image, try_images

# A folder with a subfolder for each third-party collection, such as PngSuite and exif-orientation-examples.
FORMATS = os.environ.get("DUBIO_TEST_IMAGES")
NOISE = np.random.default_rng(0).integers(0, 256, (24, 40, 3), dtype=np.uint8)
RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)
GREY = [128, 128, 128]


def saved(image, name, **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(name, **options)
    return Path(name)


def pixels(source):
    return np.asarray(open_image(source, 10_000)).astype(int)


def raw_png(width, height, depth, colour_type, rows, key=None):
    """Pillow cannot write 16-bit colour, 4-bit grey or a header without its pixels."""
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))]
    chunks += [(b"tRNS", key)] if key else []
    chunks += [(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows))), (b"IEND", b"")]
    body = (struct.pack(">I", len(d)) + kind + d + struct.pack(">I", zlib.crc32(kind + d)) for kind, d in chunks)
    Path("raw.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(body))
    return Path("raw.png")


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_an_ordinary_image_is_a_plain_bicubic_resize(name):
    path = saved(NOISE, name)
    expected = Image.open(path).convert("RGB").resize((13, 13), Image.BICUBIC)
    np.testing.assert_array_equal(load_image(path, 13), expected)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, NOISE[:, ::-1]),
        (3, NOISE[::-1, ::-1]),
        (4, NOISE[::-1]),
        (5, NOISE.swapaxes(0, 1)),
        (6, np.rot90(NOISE)),
        (7, NOISE[::-1, ::-1].swapaxes(0, 1)),
        (8, np.rot90(NOISE, -1)),
    ],
)
def test_a_turned_file_equals_its_upright_twin(name, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = saved(stored, name, exif=exif)
    np.testing.assert_array_equal(pixels(path), NOISE)
    np.testing.assert_array_equal(pixels(open_image(path, 1)), NOISE)
    np.testing.assert_array_equal(pixels(Image.open(io.BytesIO(path.read_bytes()))), NOISE)


def test_damaged_metadata_does_not_hide_the_picture():
    np.testing.assert_array_equal(pixels(saved(NOISE, "a.png", exif=b"Exif\0\0nonsense")), NOISE)


@pytest.mark.parametrize(
    ("name", "kind", "mode"),
    [
        ("a.JPG", "JPEG", "CMYK"),
        ("a.tif", "TIFF", "CMYK"),
        ("a.gif", "GIF", "RGB"),
        ("a.avif", "AVIF", "RGB"),
        ("a.jpg", "BMP", "RGB"),
        ("a.png", "JPEG", "RGB"),
    ],
)
def test_formats_are_told_by_content_and_keep_their_colour(name, kind, mode):
    path = saved(Image.new("RGB", (16, 16), (200, 30, 60)).convert(mode), name, format=kind)
    assert np.abs(pixels(path) - [200, 30, 60]).max() <= 4


def test_heic_is_read_with_its_extra_and_names_that_otherwise(monkeypatch):
    pillow_heif.from_pillow(Image.new("RGB", (64, 64), (200, 30, 60))).save("photo")
    assert np.abs(pixels(Path("photo")) - [200, 30, 60]).max() <= 4
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    uncached = decoding.reads_heic.__wrapped__
    for module in (decoding, images):
        monkeypatch.setattr(module, "reads_heic", uncached)
    with pytest.raises(UnreadableImageError, match=r"`heic` extra\. Install it with `pip install pillow-heif`"):
        pixels(Path("photo"))
    assert looks_like_image(Path("photo"))
    np.testing.assert_array_equal(pixels(saved(NOISE, "a.png")), NOISE)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_sixteen_bit_files_are_scaled_by_the_bits_in_use(bits):
    deep = np.round(RAMP / 255 * (2**bits - 1)).astype(np.uint16)
    for source in (deep, saved(deep, "a.png"), saved(deep, "a.tif")):
        np.testing.assert_array_equal(pixels(source)[..., 0], RAMP)
    colour = raw_png(16, 16, 16, 2, [row.repeat(3).astype(">u2").tobytes() for row in deep])
    np.testing.assert_array_equal(pixels(colour)[..., 1], RAMP)


@pytest.mark.parametrize("values", [RAMP / 255, RAMP * 1.0, RAMP / 127.5 - 1, RAMP * 1e6])
def test_floats_of_any_range(values):
    for source in (values, values[..., None], saved(values.astype(np.float32), "a.tif")):
        np.testing.assert_array_equal(pixels(source)[..., 0], RAMP)


def test_a_dark_array_stays_dark_in_any_type():
    dark = RAMP // 8
    for array in (dark.astype(np.int64), dark.astype(np.float32), dark / 255):
        np.testing.assert_array_equal(pixels(array)[..., 0], dark)


def test_overshoot_and_missing_values_do_not_change_the_scale():
    assert pixels(np.array([[np.nan, -0.02, 0.2, 1.03, np.inf]]))[0, :, 0].tolist() == [0, 0, 51, 255, 255]


def test_black_and_white_figures_on_a_clear_ground_stay_visible():
    figure = np.array([[[0, 0, 0, 255], [0, 0, 0, 0], [255, 255, 255, 255]]], dtype=np.uint8)
    palette = Image.frombytes("P", (3, 1), bytes([0, 1, 2]))
    palette.putpalette([0, 0, 0, 0, 0, 0, 255, 255, 255])
    for source in (figure, figure / 255, saved(figure, "a.png"), saved(palette, "p.png", transparency=1)):
        assert pixels(source).tolist() == [[[0, 0, 0], GREY, [255, 255, 255]]]


@pytest.mark.parametrize(
    ("depth", "colour_type", "row", "key"),
    [(4, 0, "0f", "000f"), (16, 0, "00009234", "9234"), (16, 2, "0000" * 3 + "9234" * 3, "9234" * 3)],
)
def test_a_transparent_colour_at_any_depth(depth, colour_type, row, key):
    path = raw_png(2, 1, depth, colour_type, [bytes.fromhex(row)], bytes.fromhex(key))
    assert pixels(path).tolist() == [[[0, 0, 0], GREY]]


def test_a_large_jpeg_is_decoded_small_but_not_too_small():
    path = saved(Image.new("RGB", (1600, 800)), "a.jpg")
    assert open_image(path, 100).size == (200, 100)
    assert open_image(path, 101).size == (400, 200)


def test_the_square_holds_both_ends_of_a_long_image():
    strip = np.zeros((640, 120), dtype=np.uint8)
    strip[-40:] = 255
    square = load_image(strip, 32)
    assert (square[0].max(), square[-1].min()) == (0, 255)
    assert load_image(strip[:1, :1], 32).shape == (32, 32, 3)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.bmp", "a.gif", "a.avif"])
def test_a_cut_off_file_is_unreadable_even_at_the_smallest_size(name):
    path = saved(NOISE, name)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(UnreadableImageError, match=name):
        open_image(path, 1)


def test_each_fault_has_its_reason():
    Path("empty.jpg").touch()
    Path("page.jpg").write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n")
    reasons = {
        "empty.jpg": "empty file",
        "page.jpg": "not in a supported image format",
        "gone.jpg": "file not found",
        ".": "not a file",
        raw_png(20_000, 20_000, 8, 0, []): "over the limit of 175,000,000 pixels",
    }
    for name, reason in reasons.items():
        with pytest.raises(UnreadableImageError) as caught:
            load_image(Path(name), 8)
        assert caught.value.reason == reason


def test_a_jpeg_over_the_limit_is_refused_from_its_header():
    path = saved(NOISE, "a.jpg")
    path.write_bytes(path.read_bytes().replace(struct.pack(">BHH", 8, 24, 40), struct.pack(">BHH", 8, 20_000, 20_000)))
    with pytest.raises(UnreadableImageError, match=r"a\.jpg: over the limit of 250,000,000 pixels"):
        open_image(path, 8)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [(170_000_000, 1), (1, 100_001)])
def test_a_side_over_the_limit_is_refused_from_its_header(size):
    with pytest.raises(UnreadableImageError, match="over the limit of 100,000 pixels on a side"):
        load_image(raw_png(*size, 8, 0, []).read_bytes(), 8)


def test_a_resize_that_runs_out_of_memory_leaves_the_image_unreadable(monkeypatch):
    monkeypatch.setattr(Image.Image, "resize", lambda *_: bytes(2**60))
    [loaded] = try_images([NOISE], 8, 1)
    assert (loaded.pixels, loaded.faults) == (None, ["too large for the free memory"])


@pytest.mark.parametrize(("total", "together"), [(1, 1), (2 * 24 * 40, 2)])
def test_all_threads_share_one_budget_of_pixels(monkeypatch, total, together):
    path = saved(NOISE, "a.png")
    sources, inside, crowds = [path, path.read_bytes(), NOISE, Image.fromarray(NOISE)], [], []
    partners = threading.Barrier(together)

    def shrink(_):
        inside.append(1)
        partners.wait(60)
        crowds.append(len(inside))
        time.sleep(0.05)  # This gives the other threads time to come in, if nothing stops them.
        inside.pop()

    monkeypatch.setattr(images, "_PIXELS_AT_ONCE", Budget(total))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda source: images.with_image(source, 8, shrink), sources))
    assert max(crowds) == together


def test_the_callers_image_is_left_alone():
    image = Image.open(saved(NOISE, "a.jpg", dpi=(300, 300)))
    open_image(image, 1).thumbnail((2, 2))
    assert (image.size, image.info["dpi"]) == ((40, 24), (300, 300))


def test_digests():
    path = saved(NOISE, "a.png")
    assert digests_of(path) == (hashlib.sha256(path.read_bytes()).hexdigest(), digests_of(NOISE)[0])
    assert digests_of(NOISE) == digests_of(Image.fromarray(NOISE)) != digests_of(NOISE.reshape(40, 24, 3))


def test_a_large_turned_jpeg_has_the_pixel_digest_of_its_pil_image():
    (exif := Image.Exif())[274] = 6
    path = saved(Image.fromarray(NOISE).resize((3000, 2100)), "a.jpg", exif=exif)
    assert digests_of(path)[1] == digests_of(Image.open(path))[1] == digests_of(Image.open(path).convert("RGB"))[1]


def test_images_keep_their_order_and_mark_unreadable_images():
    sources = [np.full((2, 2), shade, dtype=np.uint8) for shade in range(4)]
    loaded = load_images([*sources[:1], Path("gone.jpg"), *sources[1:]], 4, 2)
    assert [None if image is None else image.max() for image in loaded] == [0, None, 1, 2, 3]


def test_images_are_read_a_bounded_distance_ahead():
    sources = iter([RAMP] * 1000)
    next(load_images(sources, 4, 10))
    assert 1000 - len(list(sources)) == 11


def test_importing_changes_nothing_in_pillow():
    script = (
        "import sys, dubio._data.images; from PIL import Image;"
        "print(Image.MAX_IMAGE_PIXELS, 'HEIF' in Image.OPEN, 'torch' in sys.modules)"
    )
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2] / "src")}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.split() == [str(Image.MAX_IMAGE_PIXELS), "False", "False"]


@pytest.mark.skipif(not FORMATS, reason="DUBIO_TEST_IMAGES names no folder of third-party image files")
def test_real_files_of_many_formats():
    loaded = {p.name: load_image(p, 32).astype(int) for p in Path(FORMATS).glob("*/*") if "LICENSE" not in p.name}
    assert loaded
    for name, image in loaded.items():
        assert 5 < image.mean() < 250, name
    for prefix, reference in (("Landscape", "Landscape_1.jpg"), ("hopper.", "hopper.png")):
        for name in (name for name in loaded if name.startswith(prefix)):
            assert np.abs(loaded[name].mean(2) - loaded[reference].mean(2)).mean() < 8, name
    assert all(image[0, 0].tolist() == GREY for name, image in loaded.items() if name.startswith("tb"))
