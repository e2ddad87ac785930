"""Scientific images: more than 8 bits, more than three bands, more than one page."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from dubio._data import images
from dubio._data.depth import PixelScale
from dubio._data.images import digests_of, open_image
from dubio._data.reading import read_dataset
from dubio._errors import DubioError

RANDOM = np.random.default_rng(0)
RGB = RANDOM.integers(0, 256, (12, 10, 3), dtype=np.uint8)
DEEP = RGB.astype(np.uint16) * 257


def pixels(source):
    return np.asarray(open_image(source, 100)).astype(int)


def as_files(arrays, suffix=".tif"):
    paths = [Path(f"{index}{suffix}") for index in range(len(arrays))]
    for path, array in zip(paths, arrays, strict=True):
        path.write_bytes((imagecodecs.png_encode if suffix == ".png" else imagecodecs.tiff_encode)(array))
    return paths


def read(sources):
    return read_dataset(sources, np.arange(len(sources)) % 2)


def thermal():
    frames = RANDOM.uniform(51_000, 51_900, (20, 1, 1)) + RANDOM.normal(0, 2, (20, 40, 40))
    frames[:, 10:20, 10:20] += 100
    return frames


@pytest.mark.parametrize(
    "make",
    [
        lambda frames: as_files(frames.astype(np.uint16), ".png"),
        lambda frames: as_files(frames.astype(np.uint16)[..., None].repeat(3, -1), ".png"),
        lambda frames: as_files((frames - 52_000).astype(np.int16)),
        lambda frames: as_files(frames / 100 - 480),
        lambda frames: (frames / 100 - 480).astype(np.float32),
    ],
)
def test_a_warm_figure_stays_visible(make):
    data = read(make(thermal()))
    assert all(image[15, 15, 0] - image[30, 30, 0] > 20 for image in map(pixels, data.images.sources))
    assert f"20 images with more than 8 bits, {data.scale}" in data.summary()
    assert len(set(data.images.groups)) == 20


def test_whole_kelvins_are_not_taken_for_8_bits():
    assert read(np.arange(280.0, 312).reshape(2, 4, 4)).scale == PixelScale(280, 311)


def test_dead_pixels_borders_and_a_blank_frame_do_not_flatten_the_scale():
    frames = thermal().astype(np.uint16)
    frames[:, :5], frames[:, -1, -1], frames[0] = 0, 65_535, 7
    scale = read(as_files(frames)).scale
    assert 50_000 < scale.black < 51_200 < 51_800 < scale.white < 53_000


def test_classes_that_differ_in_brightness_still_do(read_for_model):
    frames = RANDOM.normal(np.array([1800, 7300] * 3)[:, None, None], 50, (6, 8, 8)).astype(np.uint16)
    data = read(as_files(frames))
    means = [pixels(source).mean() for source in data.images.sources]
    assert max(means[::2]) < 20 < 235 < min(means[1::2])
    alone = read_for_model(frames[:1], ["0"], classes=data.classes, scale=data.scale).images
    np.testing.assert_array_equal(pixels(alone.sources[0]), pixels(data.images.sources[0]))
    assert alone.pixel_digests == data.images.pixel_digests[:1]
    assert read([frames[0], frames[2]]).images.cache_keys[0] != read(frames).images.cache_keys[0]


def test_ordinary_images_in_another_type_keep_their_usual_range():
    photos = np.stack([RGB, RGB // 2])
    assert read(as_files(photos.astype(np.uint16) * 257)).scale == PixelScale(0, 65_535)
    for arrays in (photos, photos / 255, photos.astype(int) // 8, photos / 255.5, photos * 0.999):
        assert read(arrays).scale is None


@pytest.mark.parametrize("compression", [None, "lzw", "zlib"])
@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize("values", [RGB, DEEP, DEEP >> 4, (RGB / 255).astype(np.float32)])
def test_a_tiff_in_any_layout(values, planes, compression):
    stored = np.moveaxis(values, -1, 0) if planes == "separate" else values
    tifffile.imwrite("a.tif", stored, photometric="rgb", planarconfig=planes, compression=compression, byteorder=">")
    np.testing.assert_array_equal(pixels(Path("a.tif")), RGB)


def assert_holds(path, values):
    """The pixel digest is of the values themselves, before they are cut to 8 bits."""
    assert digests_of(Path(path))[1] == digests_of(values)[1]


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "zstd"])
@pytest.mark.parametrize("kind", ["int8", "int16", "uint16", "int32", "uint32", "float32"])
def test_a_grey_tiff_of_any_type_keeps_its_values(kind, compression, order):
    values = RANDOM.integers(0, 2**32, (12, 10)).astype(kind)
    tifffile.imwrite("a.tif", values, compression=compression, byteorder=order)
    assert_holds("a.tif", values)


@pytest.mark.parametrize("values", [RGB, RGB[..., 0], DEEP[..., 0] + 1, RGB[..., 0] / np.float32(7) - 9])
def test_a_tiff_in_lerc(values):
    tifffile.imwrite("a.tif", values, compression="lerc")
    assert_holds("a.tif", values)


def packed_tiff(values, bits, **options):
    """tifffile cannot write every depth, so the packed rows are written as bytes, and the tags are then corrected."""
    digits = values.reshape(len(values), -1, 1) >> np.arange(bits)[::-1] & 1
    rows = np.packbits(digits.reshape(len(values), -1), axis=1).tobytes()
    tifffile.imwrite("a.tif", iter([rows]), shape=values.shape, dtype="uint16", compression="zlib", **options)
    with tifffile.TiffFile("a.tif", mode="r+") as file:
        tags = file.pages[0].tags
        tags["BitsPerSample"].overwrite([bits] * tags["SamplesPerPixel"].value)
        tags["Compression"].overwrite(1)
    return Path("a.tif")


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_a_tiff_of_any_depth_in_grey_inverted_grey_and_colour(bits):
    white = 2**bits - 1
    values, order = RANDOM.integers(0, white, (12, 10, 3), dtype=np.uint16), {"byteorder": ">"}
    assert_holds(packed_tiff(values, bits, photometric="rgb", **order), values)
    assert_holds(packed_tiff(values[..., 0], bits, **order), values[..., 0])
    assert_holds(packed_tiff(white - values[..., 0], bits, photometric="miniswhite", **order), values[..., 0])
    opaque = np.dstack([values, np.full((12, 10), white)])
    found = pixels(packed_tiff(opaque, bits, photometric="rgb", extrasamples=["unassalpha"], **order))
    np.testing.assert_array_equal(found, pixels(packed_tiff(values, bits, photometric="rgb", **order)))


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (RGB[..., 0] > 99, {"photometric": "miniswhite"}),
        (RGB[..., 0], {"photometric": "miniswhite"}),
        (RGB[..., 0], {"photometric": "palette", "colormap": RANDOM.integers(0, 2**16, (3, 256), dtype=np.uint16)}),
        (RGB[..., [0, 1, 2, 0]], {"photometric": "separated"}),
    ],
)
def test_an_8_bit_tiff_looks_the_same_through_both_libraries(values, options):
    tifffile.imwrite("plain.tif", values, **options)
    tifffile.imwrite("other.tif", values, compression="zstd", **options)
    for name in ("plain.tif", "other.tif"):
        np.testing.assert_array_equal(pixels(Path(name)), Image.open("plain.tif").convert("RGB"))


def test_a_tiff_in_12_bit_jpeg():
    orange = np.full((16, 16, 3), [4000, 2000, 160], np.uint16)
    tifffile.imwrite("a.tif", orange, compression="jpeg", photometric="rgb")
    assert np.abs(pixels(Path("a.tif")) - [249, 125, 10]).max() <= 2


def test_deep_cmyk_in_planes():
    inks = RGB[..., [0, 1, 2, 0]]
    tifffile.imwrite("a.tif", inks, photometric="separated")
    tifffile.imwrite("b.tif", np.moveaxis(inks * np.uint16(257), -1, 0), photometric="separated", planarconfig=2)
    np.testing.assert_array_equal(pixels(Path("b.tif")), pixels(Path("a.tif")))


FINE = RANDOM.integers(51_000, 52_000, (12, 10, 3), dtype=np.uint16)


@pytest.mark.parametrize(
    ("content", "values"),
    [
        (b"P6 10 12 65535\n" + FINE.astype(">u2").tobytes(), FINE),
        (b"P3\n# a remark\n10 12\n65535\n" + " ".join(map(str, FINE.ravel())).encode(), FINE),
        (b"P6 10 12 13107\n" + (FINE // 5).astype(">u2").tobytes(), FINE // 5 * 5),
        (imagecodecs.png_encode(FINE), FINE),
        (imagecodecs.jpeg2k_encode(FINE, codecformat="jp2"), FINE),
        (imagecodecs.jpeg2k_encode(FINE >> 4, codecformat="j2k", bitspersample=12), FINE >> 4 << 4),
        (imagecodecs.jpeg2k_encode(RGB, codecformat="jp2"), RGB),
    ],
    ids=["ppm", "text ppm", "ppm with a lower white", "png", "jp2", "12-bit j2k", "8-bit jp2"],
)
def test_colour_files_keep_all_their_bits(content, values):
    Path("a").write_bytes(content)
    assert_holds("a", values)
    with pytest.raises(DubioError, match="cut off"):
        digests_of(content[:-100])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_as_an_ordinary_one_is(orientation):
    for name, values in {"a.tif": RGB, "b.tif": DEEP}.items():
        tifffile.imwrite(name, values, extratags=[(274, "H", 1, orientation)])
    np.testing.assert_array_equal(pixels(Path("b.tif")), pixels(Path("a.tif")))


@pytest.mark.parametrize("values", [RGB, DEEP])
def test_further_bands_and_pages_are_named_once(values):
    dark = np.zeros_like(values)
    tifffile.imwrite("a.tif", np.dstack([values, dark[..., 0]]), photometric="rgb", extrasamples=["unspecified"])
    tifffile.imwrite("b.tif", np.dstack([values, dark]), photometric="minisblack", planarconfig="contig")
    tifffile.imwrite("c.tif", np.moveaxis(values, -1, 0), photometric="minisblack")
    tifffile.imwrite("d.tif", np.dstack([values, dark[..., 0]]), photometric="rgb", extrasamples=["unassalpha"])
    Image.fromarray(np.dstack([RGB, RGB[..., 0] * 0])).save("e.tif")
    with tifffile.TiffFile("e.tif") as file:
        place = file.pages[0].tags["ExtraSamples"].offset
    content = bytearray(Path("e.tif").read_bytes())
    content[place : place + 2] = b"\xff\xff"  # Some cameras write no such tag.
    Path("e.tif").write_bytes(content)

    data = read([f"{name}.tif" for name in "abcde"])
    for name, expected in zip("abcde", [RGB, RGB, RGB[..., [0, 0, 0]], RGB * 0 + 128, RGB], strict=True):
        np.testing.assert_array_equal(pixels(Path(f"{name}.tif")), expected)
    assert "were left out: a.tif, b.tif, e.tif." in data.summary()
    assert "only the first page of a TIFF was read: c.tif." in data.summary()


def test_dicom_is_named_with_the_way_out():
    for name in ("d/sick/1.dcm", "d/well/IM0001"):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_bytes(bytes(128) + b"DICM" + bytes(100))
    with pytest.raises(DubioError, match=r"Skipped 2 \(DICOM is not read\).*Convert the files") as caught:
        read_dataset("d")
    assert "folder" not in str(caught.value)


def test_an_image_that_is_too_large_gets_a_reason_and_a_cure(monkeypatch):
    [path] = as_files([RGB], ".png")
    with monkeypatch.context() as patch:
        patch.setattr(images, "MAX_PIXELS", 100)
        with pytest.raises(DubioError, match=r"over the limit of 100 pixels\. Save a smaller copy"):
            digests_of(path)
    monkeypatch.setattr(images, "decode", lambda *_: bytes(2**60))
    with pytest.raises(DubioError, match=r"free memory\. Save a smaller copy"):
        digests_of(path)
