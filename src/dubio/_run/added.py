"""Images that join a run after its training, so that a person can check them.

The run keeps a copy of each file. A batch's folder is often emptied or filled again, and the check must outlive that.
"""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dubio._console import counted, note
from dubio._data.dataset import LabelledImages
from dubio._data.depth import PixelScale
from dubio._data.images import looks_like_image
from dubio._data.manifest import Entry
from dubio._data.paths import is_file
from dubio._data.reading import read_unlabelled
from dubio._errors import DubioError
from dubio._files import replacing_file, writing
from dubio._processes import from_main
from dubio._run.run import Run
from dubio._run.store import Store
from dubio._run.tensor_files import write_content

ADDED_FOLDER, ADDED_FILE = "added", "added.safetensors"
_DIGITS, _LONGEST_STEM = 10, 40


def unknown_files(run: Run, paths: Sequence[object]) -> list[Path]:
    """The files among these paths that are none of the run's own, by their names or their places."""
    if not ((store := run.store()) and store.votes):
        return []
    own = {vote.name for vote in store.votes}.union(store.images.files)
    files = [Path(path) for path in paths if isinstance(path, str | Path) and path not in own]
    return [file for file in files if own.isdisjoint([file.as_posix(), str(file.absolute())]) and is_file(file)]


def new_files(run: Run, files: list[Path]) -> list[Entry]:
    """An entry for each readable image that the run does not have yet, under the name that it would get there."""
    if not files:
        return []
    store, entries = run.store(), [Entry(file.as_posix(), file, "") for file in files]
    known = {vote.pixel_digest for vote in store.votes} if store else set()
    _read(entries, run.pixel_scale)
    new = {
        entry.pixel_digest: Entry(f"{ADDED_FOLDER}/{_file_name(file, entry.pixel_digest)}", file, "")
        for file, entry in zip(files, entries, strict=True)
        if entry.pixel_digest and entry.pixel_digest not in known
    }
    return list(new.values())


def with_added(run: Run, entries: list[Entry], folder: Path | None, device: str) -> Run:
    """The run with these images among its unlabelled ones. The caller holds the lock of the `folder`."""
    if not ((store := run.store()) and store.votes):
        raise DubioError("This run keeps no labelled images that others could join. Train it with --unlabelled.")
    if folder:
        from_main(lambda: _copy(entries, folder))
        entries = [replace(entry, source=folder / entry.name) for entry in entries]
    images = _read(entries, run.pixel_scale)
    added = Store.of_rows(images, run.extractor(device).of(images)[:, 0], store.encoder)
    if folder:
        from_main(lambda: _append(added, folder / ADDED_FILE))
    else:  # Without a copy, the file's place may soon be another image's.
        added = replace(added, images=replace(added.images, files=[""] * len(added.images.files)))
    note(f"Added {counted(len(entries), 'image')} to the run.")
    return replace(run, kept_store=store + added)


def added_entries(folder: Path) -> list[Entry]:
    """For the next training, which puts them into the run's own store."""
    files = from_main(lambda: sorted(filter(looks_like_image, (folder / ADDED_FOLDER).glob("*"))))
    return [Entry(f"{ADDED_FOLDER}/{file.name}", file, "") for file in files]


def copy_added(source: Path, target: Path) -> None:
    entries = added_entries(source) if source.resolve() != target.resolve() else []
    from_main(lambda: _copy(entries, target))


def _read(entries: list[Entry], scale: PixelScale | None) -> LabelledImages:
    return read_unlabelled(entries, scale, [], frozenset())


def _file_name(file: Path, digest: str) -> str:
    return f"{digest[:_DIGITS]}-{file.stem[:_LONGEST_STEM]}{file.suffix}"


def _copy(entries: list[Entry], folder: Path) -> None:
    for entry in entries:
        with replacing_file(folder / entry.name) as partial:
            shutil.copyfile(str(entry.source), partial)


def _append(added: Store, file: Path) -> None:
    with writing(file):
        added = Store.from_file(file) + added if file.is_file() and file.stat().st_size else added
    with replacing_file(file) as partial:
        write_content(partial, added.content())
