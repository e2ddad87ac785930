"""A run on disk: writing it whole, and reading any format back."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import distributions, version
from pathlib import Path
from typing import Any

import safetensors.numpy

from dubio._audit.album import Album
from dubio._audit.issues import IMAGE_ISSUES_FILE, issue_table
from dubio._console import note
from dubio._data.tables import write_csv
from dubio._errors import DubioError
from dubio._files import CHECKPOINT_FILE, current, replacing_in
from dubio._models.stored import CAUSE
from dubio._processes import from_main
from dubio._run.migrations import migrate
from dubio._run.run import ANNOTATOR_COLUMNS, Run, StoredAlbum
from dubio._run.schema import FORMAT, SCHEMA, Record
from dubio._run.tensors import assembled, ood_score, tensors_of

RECORD_FILE, WEIGHTS_FILE, ISSUES_FILE = "model.json", "model.safetensors", "label_issues.csv"
ANNOTATORS_FILE, ALBUM_FILE = "annotators.csv", "images.safetensors"
_LIBRARIES = ("dubio", "torch", "timm", "transformers", "numpy", "pillow")

# Gives text files that are replaced together with the run's own, by name. Only the main process calls it.
Companions = Callable[[], dict[str, str]]


@dataclass(frozen=True)
class Saved:
    folder: Path
    checksum: str  # of the weights file; it ties the record to its weights
    shipped: bool = False  # Whether `Model.save` left the pictures and paths out, which an update must then do too.


def save_run(run: Run, folder: Path, companions: Companions, replaced: Saved | None = None) -> Saved:
    """To update a saved run, pass it as `replaced`. Its label issues stay, as someone may be editing them."""
    return from_main(lambda: _save(run, folder, companions, replaced))


def load_run(folder: Path) -> tuple[Run, Saved]:
    content, weights = from_main(lambda: (_read_record(folder), read_file(folder, WEIGHTS_FILE)))
    if _sha256(weights) != content.get("weights_sha256"):
        raise DubioError(f"{folder / WEIGHTS_FILE} is damaged or belongs to another run. Copy the whole folder again.")
    with _reading_record(folder):
        migrate(content, tensors := safetensors.numpy.load(weights))
        record = SCHEMA.read(content, Record)
    written_with = ", ".join(f"{name} {number}" for name, number in record.versions.items())
    failure = (
        f"Cannot build the model that {folder / RECORD_FILE} describes: {CAUSE}\nIt was written with {written_with}."
    )
    try:
        run = assembled(record, tensors, failure)
    except Exception as error:  # Each wrong shape fails in its own way.
        raise DubioError(failure.replace(CAUSE, str(error)[:300])) from error
    if checksum := record.images_sha256:
        run = replace(run, kept_album=StoredAlbum(partial(_read_album, folder.absolute(), checksum)))
    return run, Saved(folder.absolute(), record.weights_sha256)


def checksum_of(content: dict[str, Any]) -> str:
    """The checksum of a record's values, which does not depend on its indentation or line ends."""
    return _sha256(json.dumps(content, sort_keys=True).encode())


def read_file(folder: Path, name: str) -> bytes:
    try:
        return current(folder, name).read_bytes()
    except OSError as error:
        if os.path.exists(folder / CHECKPOINT_FILE):  # noqa: PTH110 - `Path.exists` raises for a folder without rights.
            raise DubioError(f"The training in {folder} is unfinished. Run it again with --resume.") from error
        raise DubioError(
            f"{folder} is not a run folder: cannot read {name} ({error.strerror}). "
            "Pass the folder that `dubio train --out` wrote."
        ) from error


def _save(run: Run, folder: Path, companions: Companions, replaced: Saved | None) -> Saved:
    if replaced and _read_record(folder)["weights_sha256"] != replaced.checksum:
        raise DubioError(f"{folder} now holds another run. Load it again.")
    weights = safetensors.numpy.save(
        tensors_of(run)
    )  # Also on an update, as those on disk may be of an earlier format.
    installed = [name for name in _LIBRARIES if any(distributions(name=name))]  # Certifying needs no torch.
    album = None if replaced or not (kept := run.album()) else kept.to_bytes()
    album_checksum = _read_record(folder).get("images_sha256") if replaced else album and _sha256(album)
    record = Record(
        format=FORMAT,
        classes=run.classes,
        settings=run.settings,
        versions={name: version(name) for name in installed},
        weights_sha256=_sha256(weights),
        images_sha256=album_checksum or None,
        backbone=run.backbone.architecture,
        precision=run.backbone.precision,
        tiles=run.backbone.tiles,
        pixel_scale=run.pixel_scale,
        ood_score=ood_score(run),
        ood_threshold=run.ood.threshold,
        blank_threshold=run.blank_threshold,
        label_quality=run.label_quality,
        estimate=run.estimate,
        certificate=run.certificate,
        history=run.history,
        changes=run.changes,
        names=run.names,
        named=run.named,
    )
    content = SCHEMA.write(record)
    texts = {RECORD_FILE: json.dumps(content | {"sha256": checksum_of(content)}, indent=1) + "\n"} | companions()
    tables = {} if replaced else {ISSUES_FILE: run.label_issues()}
    # The annotators, issues and pictures of a run that this one replaces must not outlive it.
    if not replaced and (len(annotators := run.annotators()) or _holds_annotators(folder)):
        tables[ANNOTATORS_FILE] = annotators
    if not replaced and (run.image_issues is not None or current(folder, IMAGE_ISSUES_FILE).exists()):
        tables[IMAGE_ISSUES_FILE] = issue_table(run.image_issues or [])
    with replacing_in(folder) as new:
        (new / WEIGHTS_FILE).write_bytes(weights)
        if album or (not replaced and current(folder, ALBUM_FILE).exists()):
            (new / ALBUM_FILE).write_bytes(album or b"")
        for name, text in texts.items():
            (new / name).write_text(text, "utf-8")
        for name, table in tables.items():
            with (new / name).open("w", encoding="utf-8", newline="") as file:
                write_csv(table, file)
    return Saved(folder.absolute(), record.weights_sha256)


def _read_album(folder: Path, checksum: str) -> Album | None:
    """The file may have been deleted, to share the run without its images, or replaced since the run was loaded."""
    content = read_file(folder, ALBUM_FILE) if current(folder, ALBUM_FILE).exists() else b""
    if _sha256(content) != checksum:
        fault = "damaged or belongs to another run" if content else "missing"
        note(f"{folder / ALBUM_FILE} is {fault}, so only exact copies of training images are recognised.")
        return None
    with _reading_record(folder):
        return Album.from_bytes(content)


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _holds_annotators(folder: Path) -> bool:
    file = current(folder, ANNOTATORS_FILE)
    return file.is_file() and file.read_bytes().startswith(",".join(ANNOTATOR_COLUMNS).encode())


def _read_record(folder: Path) -> dict[str, Any]:
    text = read_file(folder, RECORD_FILE)
    with _reading_record(folder):
        content = json.loads(text)
        if content["format"] <= FORMAT:
            if content.pop("sha256") != checksum_of(content):
                raise ValueError("it has changed since it was written")
            return content
    raise DubioError(f"{folder} was saved by a newer dubio (format {content['format']}). Upgrade dubio.")


@contextmanager
def _reading_record(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each wrong type of value fails in its own way.
        raise DubioError(f"{folder / RECORD_FILE} is damaged, or not dubio's ({error!r:.200}). Restore it.") from error
