import hashlib
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import PIL
import pytest
import torch
from PIL import Image

import dubio
from dubio import _cache as cache
from dubio._cache import Cache, FeatureCache
from dubio._data import checking
from dubio._data.images import examine, load_image
from dubio._data.known_files import stamp_of
from dubio._run import fitting
from dubio._tta.crops import crop, view_boxes
from pictures import pictures, write_folders

FEATURES = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def filled(monkeypatch, tmp_path):
    monkeypatch.setenv("DUBIO_CACHE", str(tmp_path / "cache"))
    FeatureCache("network").write(["a", "b", "c"], FEATURES)
    return next(Path("cache").iterdir())


def found(keys="abc"):
    return [each is not None for each in FeatureCache("network").read(list(keys))]


@pytest.mark.parametrize("damaged", [FEATURES[0].tobytes(), b"abc", "text", 7, None])
def test_a_damaged_entry_counts_as_missing(filled, damaged):
    with closing(sqlite3.connect(filled)) as connection, connection:
        connection.execute("UPDATE features SET value = ? WHERE key = 'b'", (damaged,))
    assert found() == [True, False, True]


@pytest.mark.parametrize("start", [0, 100, 4096])
def test_a_damaged_file_is_made_again(filled, start):
    content = filled.read_bytes()
    filled.write_bytes(content[:start] + b"\xff" * 64 + content[start + 64 :])
    assert found() == [False] * 3
    FeatureCache("network").write(["a"], FEATURES[:1])
    assert found() == [True, False, False]


@pytest.mark.parametrize(("owner", "name", "later"), [(cache, "PREPROCESSING_VERSION", 99), (PIL, "__version__", "99")])
def test_other_preprocessing_misses(filled, monkeypatch, owner, name, later):
    assert all(found())
    monkeypatch.setattr(owner, name, later)
    assert not any(found())


@pytest.mark.parametrize(("lock", "readable"), [("EXCLUSIVE", False), ("IMMEDIATE", True)])
def test_a_paused_process_is_waited_for_only_once(filled, monkeypatch, caplog, lock, readable):
    monkeypatch.setattr(cache, "_WAIT_FOR_OTHER_RUNS", 0.01)
    with closing(sqlite3.connect(filled)) as paused:
        paused.execute(f"BEGIN {lock}")
        for _ in range(3):
            assert found() == [readable] * 3
            FeatureCache("network").write(["d"], FEATURES[:1])
    assert caplog.text.count("perhaps a paused one") == 1
    assert found("ad") == [True, False]
    FeatureCache("network").write(["d"], FEATURES[:1])
    assert (found("ad"), filled.absolute() in cache._HELD) == ([True, True], False)


def mode(path):
    return Path(path).stat().st_mode & 0o777


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
def test_the_cache_is_private_and_other_things_keep_their_mode(filled, monkeypatch):
    cache.cached_bytes(f"int8-one-{'a' * 32}.bin", lambda: b"network")
    journals = []

    def write(connection):
        connection.execute("DELETE FROM features")
        journals.append(mode(f"{filled}-journal"))

    FeatureCache("network")._transact(write)
    files = list(Path("cache").iterdir())
    assert (mode("cache"), list(map(mode, files)), journals) == (0o700, [0o600] * 2, [0o600])

    (mine := Path("cache/features-2024.sqlite")).touch()
    for path in (Path("cache"), mine, *files):
        path.chmod(0o755)
    found()
    assert (mode("cache"), mode(mine), list(map(mode, files))) == (0o755, 0o755, [0o600] * 2)
    monkeypatch.delenv("DUBIO_CACHE")
    monkeypatch.setattr(cache, "user_cache_path", lambda *_, **__: Path("cache"))
    found()
    assert mode("cache") == 0o700


def test_files_of_other_versions_go(filled):
    digest, version = "a" * 32, cache.PREPROCESSING_VERSION
    stale = [f"images-{digest}.sqlite", f"images-{digest}.sqlite-journal", f"features-1-11.3.0-{digest}.sqlite"]
    of_others = [f"features-{version}-1.0-{digest}.sqlite", f"copies-99-1.0-{digest}.sqlite", f"int8-one-{digest}.bin"]
    kept = [filled.name, "images-2024.sqlite", "int8-mine.bin"]
    for name in stale + of_others + kept:
        Path("cache", name).touch()

    def left():
        FeatureCache("another network").read(["a"])
        return [name for name in stale + of_others + kept if Path("cache", name).exists()]

    assert left() == of_others + kept
    for file in Path("cache").iterdir():
        os.utime(file, (0, 0))
    assert left() == kept


def test_the_least_recently_used_entries_make_room(filled, monkeypatch):
    monkeypatch.setattr(cache, "_EVICTED_AT_ONCE", 1)

    def run(keys, fingerprint="now"):
        """How many of the keys were found. The others are added."""
        bounded, hits = Cache("images", fingerprint, max_bytes=200_000), 0
        for key in map(str, keys):
            if bounded.read_bytes([key])[0]:
                hits += 1
            else:
                bounded.write_bytes({key: bytes(8000)})
        return hits

    run(range(2), "before")
    assert [run(range(8)), run(range(8, 16)), run(range(8)), run(range(16, 26))] == [0, 0, 8, 0]
    assert run(range(8)) == 8 > run(range(8, 16))
    assert (run(range(100, 140)), run(range(100, 140)) > 15) == (0, True)
    [file] = Path("cache").glob("images-*")
    assert file.stat().st_size < 220_000


def test_the_thumbnails_are_bounded(filled, monkeypatch):
    monkeypatch.setattr(checking, "_CACHED_BYTES", 30_000)
    monkeypatch.setattr(checking, "_AT_ONCE", 4)
    list(checking.examine_all(write_folders("photos", *pictures(100, seed=0))))
    assert 0 < sum(file.stat().st_size for file in Path("cache").glob("images-*")) < 50_000


def test_a_change_to_preprocessing_raises_its_version():
    """If this fails, cached features are stale: raise the version, then put the new digest here."""
    ramp = np.arange(40 * 30 * 4).reshape(40, 30, 4) * 7
    Image.fromarray((ramp % 256).astype(np.uint8)).save("clear.png")
    Image.fromarray((ramp[..., 0] % 4000).astype(np.uint16)).save("deep.png")
    pixels = np.stack([load_image(Path(name), 16) for name in ("clear.png", "deep.png")])
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
    assert (cache.PREPROCESSING_VERSION, hashlib.sha256(pixels).hexdigest()[:12]) == (3, "6040ab0468a3")
    assert crop(images, view_boxes(images, 2, 0.4, True, 0)[:, 1]).sum().item() == pytest.approx(797.954, abs=0.01)


def afresh(path):
    found = examine(path)
    return found._replace(stats=found.stats._replace(stamp=stamp_of(path)))


def test_a_file_is_decoded_for_its_check_only_once(filled, monkeypatch):
    paths = [*write_folders("photos", *pictures(3, seed=0)), Path("absent.png")]
    first = list(checking.examine_all(paths))
    assert (first[0], first[3]) == (afresh(paths[0]), "file not found")
    paths[0].write_bytes(paths[1].read_bytes())
    monkeypatch.setattr(checking, "examine", lambda _: pytest.fail("It was decoded again."))
    assert list(checking.examine_all(paths[:3])) == [afresh(paths[0]), *first[1:3]]


def test_images_are_checked_without_a_cache(monkeypatch):
    [path] = write_folders("photos", *pictures(1, seed=0))
    monkeypatch.setenv("DUBIO_CACHE", str(path / "no folder"))
    assert list(checking.examine_all([path])) == [afresh(path)]


def test_a_file_that_changes_after_its_check_does_not_spoil_the_cache(filled, backbone, monkeypatch):
    images, labels = pictures(12, seed=0)
    paths, fetch = write_folders("photos", images, labels), fitting.load_backbone
    with monkeypatch.context() as patch:
        patch.setattr(
            fitting, "load_backbone", lambda *given: paths[0].write_bytes(paths[1].read_bytes()) and fetch(*given)
        )
        with pytest.raises(dubio.DubioError, match=r"0\.png: changed since it was checked"):
            dubio.train("photos", model=backbone)
    write_folders("photos", images, labels)
    after = dubio.train("photos", model=backbone, epochs=1, tune=False).label_issues()
    cache.clear_cache()
    assert after.equals(dubio.train("photos", model=backbone, epochs=1, tune=False).label_issues())
