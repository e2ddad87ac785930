"""Input at its real limits, in a process that has far too little memory and time to read it all."""

import os
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import pytest
from PIL import Image

from dubio._data.table_files import MAX_BYTES, MAX_ROWS
from dubio._settings import MAX_CLASSES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")

CAPPED = """
import resource, sys
from dubio import DubioError
from dubio._data.reading import read_dataset

with open("/proc/self/status") as status:
    in_use = next(1024 * int(line.split()[1]) for line in status if line.startswith("VmData"))
resource.setrlimit(resource.RLIMIT_DATA, (in_use + 300_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for data in sys.argv[1:]:
    try:
        print(repr(read_dataset(data).summary()))
    except DubioError as error:
        print(repr(str(error)))
"""


def png_that_claims(side):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(10**6))) + chunk(b"IEND", b"")


def test_input_past_a_limit_is_refused_and_a_phone_photo_is_read():
    for name in ("photos/a", "photos/b"):
        Path(name).mkdir(parents=True)
    Image.new("RGB", (8000, 6000), "red").save("photos/a/phone.jpg")
    Image.new("RGB", (1, 1)).save("photos/b/dot.png")
    Path("photos/b/just-over.png").write_bytes(png_that_claims(13_300))
    Path("photos/b/far-over.png").write_bytes(png_that_claims(100_000))
    Path("bytes.csv").touch()
    os.truncate("bytes.csv", MAX_BYTES + 1)
    Path("rows.csv").write_text("path,label\n" + "a.jpg,cat\n" * MAX_ROWS)
    Path("mac-rows.csv").write_bytes(b"path,label\r" + b"a.jpg,cat\r" * MAX_ROWS)
    Path("classes.csv").write_text("path,label\n" + "".join(f"photos/b/dot.png,{n}\n" for n in range(MAX_CLASSES + 1)))
    with (
        zipfile.ZipFile("packed.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
        book.open("a", "w") as part,
    ):
        for _ in range(1 + MAX_BYTES // 10**7):
            part.write(bytes(10**7))

    expected = {
        "photos": ["Found 2 images", "limit of 175,000,000 pixels", "just-over.png", "far-over.png"],
        "bytes.csv": ["limit of 500,000,000 bytes"],
        "packed.xlsx": ["limit of 500,000,000 bytes"],
        "rows.csv": ["limit of 5,000,000 rows"],
        "mac-rows.csv": ["limit of 5,000,000 rows"],
        "classes.csv": ["2,000"],
    }
    finished = subprocess.run([sys.executable, "-c", CAPPED, *expected], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    for line, phrases in zip(finished.stdout.splitlines(), expected.values(), strict=True):
        assert all(phrase in line for phrase in phrases), line


UPLOADS = """
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from dubio._data.images import try_images

def peak_after(uploads):
    with ThreadPoolExecutor(uploads) as pool:
        found = pool.map(lambda content: next(try_images([content], 224, 1)), [Path("big.png").read_bytes()] * uploads)
        assert all(each.pixels is not None for each in found)
    return next(line.split()[1] for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)

print(peak_after(1), peak_after(4))
"""


def test_large_uploads_at_once_take_the_memory_of_one():
    Image.new("1", (8000, 8000)).save("big.png")
    one, four = map(int, subprocess.check_output([sys.executable, "-c", UPLOADS], text=True).split())
    assert four < 1.7 * one
