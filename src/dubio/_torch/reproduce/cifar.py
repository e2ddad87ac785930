"""CIFAR-10 from its official binary files, and the labels that people have given its images."""

import hashlib
import http.client
import shutil
import tarfile
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dubio._arrays import Array
from dubio._console import note
from dubio._errors import DubioError
from dubio._files import replacing_file

CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
URL, MD5 = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz", "c32a1d4ab5d03f1284b67883e8d87530"
HUMAN_LABELS = {"aggregate": "aggre_label", "random1": "random_label1", "worst": "worse_label"}
_ARCHIVE, _FOLDER = "cifar-10-binary.tar.gz", "cifar-10-batches-bin"
_FILES = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]
_HUMAN_FILE, _VOTES_FILE = "CIFAR-10_human.pt", "cifar10h-counts.npy"
_IMAGES_IN_A_FILE, _SIDE = 10_000, 32


@dataclass(frozen=True)
class Cifar:
    folder: Path
    pixels: Array  # [images, 32, 32, 3]
    labels: Array
    test_pixels: Array
    test_labels: Array

    def human_labels(self, kind: str) -> Array:
        """CIFAR-10N's (Wei et al., 2022). Its file is a pickle, of which only arrays are let through."""
        file, rebuild = self.folder / _HUMAN_FILE, np.empty(0).__reduce__()[0]
        allowed: list[Any] = [rebuild, (rebuild, "numpy.core.multiarray._reconstruct"), np.ndarray, np.dtype]
        try:
            with torch.serialization.safe_globals([*allowed, np.dtypes.Int64DType, np.dtypes.Int32DType]):
                sets = torch.load(file, weights_only=True)
            if not np.array_equal(sets["clean_label"], self.labels):
                raise ValueError("its clean labels are not CIFAR-10's")
            return np.asarray(sets[HUMAN_LABELS[kind]], np.int64)
        except Exception as error:  # Unpickling fails in many ways.
            raise DubioError(
                f"Cannot read {file}: {str(error)[:200]}\n"
                f"--noise {kind} needs that file from the data folder of github.com/UCSC-REAL/cifar-10-100n."
            ) from error

    def votes(self) -> Array | None:
        """[test images, classes] from CIFAR-10H (Peterson et al., 2019), if the folder holds it."""
        if not (file := self.folder / _VOTES_FILE).exists():
            return None
        try:
            return np.load(file).reshape(len(self.test_labels), len(CLASSES))
        except (OSError, ValueError, EOFError) as error:
            raise DubioError(f"{file} does not hold CIFAR-10H's votes: {error}. Download it again.") from error


def read_cifar(folder: Path) -> Cifar:
    """From the folder, its subfolder or the archive in it. The archive is downloaded if there is none of those."""
    unpacked = [place for place in (folder, folder / _FOLDER) if any((place / name).exists() for name in _FILES)]
    try:
        contents = [(unpacked[0] / name).read_bytes() for name in _FILES] if unpacked else _from_archive(folder)
    except OSError as error:
        raise DubioError(f"Cannot read {error.filename}: {error.strerror}. Unpack {_ARCHIVE} again.") from error
    *training, test = map(_records, _FILES, contents)
    return Cifar(folder, *_split_records(np.concatenate(training)), *_split_records(test))


def _from_archive(folder: Path) -> list[bytes]:
    archive = folder / _ARCHIVE
    if not archive.exists():
        _download(archive)
    _require_checksum(archive, f"{archive} is damaged. Delete it, and it will be downloaded again.")
    with tarfile.open(archive) as packed:
        files = {member.name: file.read() for member in packed if (file := packed.extractfile(member))}
    return [files[f"{_FOLDER}/{name}"] for name in _FILES]


def _download(archive: Path) -> None:
    note(f"Downloading {URL} (170 MB) to {archive.parent}.")
    cure = "Try again, or download it yourself and pass its folder as --data."
    with replacing_file(archive) as partial, partial.open("wb") as file:
        try:
            with urllib.request.urlopen(URL, timeout=60) as response:
                shutil.copyfileobj(response, file)
        except (OSError, http.client.HTTPException) as error:
            raise DubioError(f"Cannot download {URL}: {error}. {cure}") from error
        file.flush()
        _require_checksum(partial, f"What came from {URL} has the wrong checksum. {cure}")


def _require_checksum(file: Path, complaint: str) -> None:
    if hashlib.md5(file.read_bytes(), usedforsecurity=False).hexdigest() != MD5:
        raise DubioError(complaint)


def _records(name: str, content: bytes) -> Array:
    """A record is a label, then the red, green and blue planes."""
    values, length = np.frombuffer(content, np.uint8), 1 + 3 * _SIDE**2
    if len(values) != _IMAGES_IN_A_FILE * length or values[::length].max() >= len(CLASSES):
        raise DubioError(f"{name} is cut off, or is not CIFAR-10's. Unpack {_ARCHIVE} again.")
    return values.reshape(-1, length)


def _split_records(records: Array) -> tuple[Array, Array]:
    pixels = records[:, 1:].reshape(-1, 3, _SIDE, _SIDE).transpose(0, 2, 3, 1)
    return np.ascontiguousarray(pixels), records[:, 0].astype(np.int64)
