"""What only very many images set off, on a few images and with the limits lowered."""

import errno
import hashlib
import mmap
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageOps

import dubio
from dubio import _large
from dubio._audit.thumbnails import Thumbnails
from dubio._data import checking, known_files
from dubio._data.splits import content_keys
from dubio._head import fit
from dubio._noise.labels import Labels
from dubio._noise.synthetic import symmetric_noise
from dubio._run.tensor_files import content_of, read_content, tensors_in, write_content
from dubio._settings import TrainSettings
from pictures import mislabel, pictures, scenes, write_folders


def lower_limits(patch):
    patch.setattr(_large, "LARGEST_IN_MEMORY", 500)
    patch.setattr(_large, "CELLS_AT_ONCE", 400)


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(getattr(array, "obj", None), mmap.mmap)


@given(st.integers(1, 300), st.integers(1, 9), st.integers(0, 99))
def test_each_operation_on_parts_equals_numpys(count, width, seed):
    random = np.random.default_rng(seed)
    array, rows, columns = random.normal(size=(count, width)), *random.integers((count, width), size=(150, 2)).T
    owners = random.integers(3, size=count)
    with pytest.MonkeyPatch.context() as patch:
        lower_limits(patch)
        doubled = _large.by_rows(np.add, array, array)
        assert is_mapped(doubled) == (array.nbytes > 500)
        assert np.array_equal(doubled, 2 * array)
        assert np.array_equal(_large.rows_of(doubled, rows), 2 * array[rows])
        assert np.array_equal(_large.rows_of(doubled, owners == 0), 2 * array[owners == 0])
        assert np.array_equal(_large.cells_of(doubled, rows, columns), 2 * array[rows, columns])
        assert np.array_equal(_large.stacked(array, doubled), np.vstack([array, doubled]))
        assert _large.mean_row(doubled) == pytest.approx(doubled.mean(0))
        sources = [array[owners == each].__getitem__ for each in range(3)]
        assert np.array_equal(_large.interleaved(owners, sources, width), array.astype(np.float32))


def test_the_library_and_dubio_read_each_others_files(tmp_path):
    tensors = {"text": np.arange(3, dtype=np.uint8), "none": np.zeros((0, 2)), "turned": np.eye(3, 5, 1, "f2").T}
    write_content(file := tmp_path / "ours", content_of(tensors))
    (theirs := tmp_path / "theirs").write_bytes(safetensors.numpy.save(read := safetensors.numpy.load_file(file)))
    for found in (read, tensors_in(read_content(theirs))):
        np.testing.assert_equal(found, tensors)


def test_a_full_disk_is_named(monkeypatch):
    def refuse(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    lower_limits(monkeypatch)
    monkeypatch.setattr("tempfile.TemporaryFile", refuse)
    with pytest.raises(dubio.DubioError, match=r"No space left on device\.\nFree some disk space"):
        _large.stacked(np.zeros(1000))


def test_a_run_on_files_equals_one_in_memory(dinov2, monkeypatch):
    images, true = pictures(150, seed=0)
    labels = mislabel(true, 0.2)

    def outcome(folder):
        dubio.train(images, labels, out=folder, model=dinov2, tune=False)
        model = dubio.load(folder)
        before, cards = model.label_issues(), model.next_checks(9)
        model.check(cards.path, true[cards.path.astype(int)])
        return model, [each.set_index("path").sort_index() for each in (before, model.label_issues())]

    model, expected = outcome("in-memory")
    thumbnails = model._run.store().images.thumbnails.jpegs
    lower_limits(monkeypatch)
    model, found = outcome("on-files")
    assert is_mapped((index := model._run.store().images).features)
    assert is_mapped(index.thumbnails.jpegs[0])
    assert list(map(bytes, index.thumbnails.jpegs)) == thumbnails
    for tables in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(*tables, atol=0.01)


@pytest.mark.parametrize("on_files", [False, True])
def test_an_update_needs_no_cache_to_open_only_changed_files_and_equals_a_new_training(dinov2, monkeypatch, on_files):
    if on_files:
        lower_limits(monkeypatch)
    images, true = scenes(64, seed=0, side=48)
    files = write_folders(Path("photos"), map(np.asarray, images[:60]), true[:60])
    dubio.train("photos", out="run", model=dinov2, tune=False)
    added = write_folders(
        Path("more"), map(np.asarray, [*images[60:63], ImageOps.mirror(images[7])]), true[[60, 61, 62, 7]]
    )
    files[0].unlink()
    images[63].save(files[1])
    monkeypatch.setenv("DUBIO_CACHE", "another cache")
    read, outlined, outlines = [], [], Thumbnails.outlines
    monkeypatch.setattr(checking, "_digest", lambda file, digest=checking._digest: read.append(file) or digest(file))
    monkeypatch.setattr(Thumbnails, "outlines", lambda own: outlined.append(len(own)) or outlines(own))
    dubio.update("run", "more")
    assert (set(read), outlined) == ({files[1], *added}, [5])
    updated, new = dubio.load("run"), dubio.train(["photos", "more"], model=dinov2, tune=False)
    assert added[-1].as_posix() in {name for each in updated._run.image_issues for name in (each.path, each.related)}
    pd.testing.assert_frame_equal(updated.image_issues(), new.image_issues(), atol=1e-3)
    pd.testing.assert_frame_equal(updated.label_issues(), new.label_issues(), atol=1e-3)


def test_images_beyond_the_sample_that_chose_the_penalty_are_learnt(monkeypatch):
    random, digests = np.random.default_rng(0), list(map(str, range(900)))
    # The last class has no image in the sample.
    true = np.where(np.argsort(np.argsort(content_keys(digests, 0))) < 800, np.arange(900) % 3, 3)
    features = (random.normal(size=(4, 16))[true] + random.normal(0, 0.7, (900, 16))).astype(np.float32)
    monkeypatch.setattr(fit, "_MOST_TO_CHOOSE", 150)
    monkeypatch.setattr("dubio._head.members._MOST_CELLS_PASSED", 0)
    labels = Labels.single(symmetric_noise(true, 4, 0.2, seed=0))
    found = fit.fit_head(features, labels, digests, np.zeros(900, bool), 4, TrainSettings())
    right = found.logits.argmax(1) == true
    assert min(right.mean(), right[true == 3].mean()) > 0.93


def test_too_many_images_and_too_little_disk_are_refused_before_any_is_read(shop, monkeypatch):
    monkeypatch.setattr("dubio._data.reading.check_images", None)
    lower_limits(monkeypatch)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**6))
    with pytest.raises(dubio.DubioError, match="need room for temporary files"):
        dubio.train(shop.photos)
    monkeypatch.setattr("dubio._data.reading.MAX_LABELS", 449)
    with pytest.raises(dubio.DubioError, match=r"450 images or labels in .*, over the limit of 449"):
        dubio.train(shop.photos)


def test_a_file_is_read_again_only_if_it_has_changed(monkeypatch):
    files, read = write_folders(Path("photos"), *pictures(6, seed=0)), []
    monkeypatch.setattr(checking, "_digest", lambda file, digest=checking._digest: read.append(file) or digest(file))

    def digests():
        read.clear()
        return [each.digest for each in checking.examine_all(files)]

    before = digests()
    assert (digests(), read) == (before, [])
    times = files[0].stat()
    files[0].write_bytes(files[1].read_bytes() + b" ")
    os.utime(files[0], ns=(times.st_atime_ns, times.st_mtime_ns))
    assert (digests()[0], read) == (hashlib.sha256(files[0].read_bytes()).hexdigest(), files[:1])


@pytest.mark.parametrize(
    ("changed", "waits", "known"), [(-5, [], True), (0, [1.5], True), (0.49, [0.01], True), (9, [], False)]
)
def test_a_file_is_read_only_once_its_times_could_show_a_change(monkeypatch, changed, waits, known):
    (file := Path("photo.png")).touch()
    second, slept = int(file.stat().st_ctime) + 100, []
    os.utime(file, ns=(0, second * 10**9 + round(changed * 1e9)))
    monkeypatch.setattr(known_files, "time", SimpleNamespace(time=lambda: second + 0.5, sleep=slept.append))
    assert bool(known_files.stamp_of(file)) == known
    assert slept == pytest.approx(waits, abs=1e-4)
