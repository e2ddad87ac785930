"""A run on disk: writing it whole, and reading any format back."""

import hashlib
import io
import itertools
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import distributions, version
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import safetensors.numpy

from dubio._audit.issues import IMAGE_ISSUES_FILE, issue_table
from dubio._console import note
from dubio._data.checks import Check
from dubio._data.draws import Draw
from dubio._data.tables import write_csv
from dubio._errors import DubioError
from dubio._files import CHECKPOINT_FILE, current, replacing_in
from dubio._models.stored import CAUSE
from dubio._processes import from_main
from dubio._run.added import ADDED_FILE
from dubio._run.check_log import append_checks, read_checks
from dubio._run.migrations import migrate, migrate_store
from dubio._run.run import ANNOTATOR_COLUMNS, Run
from dubio._run.samples import write_draws
from dubio._run.schema import FORMAT, SCHEMA, Record
from dubio._run.shipping import without_paths
from dubio._run.store import Store, UnreadStore
from dubio._run.tensor_files import as_content, read_content, sha256_of, tensors_in, write_content
from dubio._run.tensors import assembled, backbone_tensors, ood_score, tensors_of

RECORD_FILE, WEIGHTS_FILE, BACKBONE_FILE = "model.json", "model.safetensors", "backbone.safetensors"
ISSUES_FILE, ANNOTATORS_FILE, STORE_FILE = "label_issues.csv", "annotators.csv", "images.safetensors"
_LIBRARIES = ("dubio", "onnxruntime", "torch", "timm", "transformers", "numpy", "pillow")
_Content = TypeVar("_Content")

# Gives text files that are replaced together with the run's own, by name. Only the main process calls it.
Companions = Callable[[], dict[str, str]]


@dataclass(frozen=True)
class Saved:
    """Where a run was saved, and what tells that the folder still holds it."""

    folder: Path
    checksum: str  # of the weights file; it ties the record to its weights
    store_checksum: str | None  # It stays the same through `tune`, `calibrate` and `check`.
    has_int8_graph: bool
    shipped: bool = False  # Whether `Model.save` left the pictures and paths out, which an update must then do too.

    def all_checks(self, own: list[Check]) -> list[Check]:
        """These and any that another process has added. Those in a shipped folder lack the paths that a refit needs."""
        saved = {} if self.shipped else dict.fromkeys(from_main(lambda: read_checks(self.folder)))
        return [*(check for check in own if check not in saved), *saved]

    def add_checks(self, checks: list[Check]) -> None:
        from_main(lambda: append_checks(self.folder, without_paths(checks) if self.shipped else checks))

    def require_same_training(self) -> None:
        if from_main(lambda: _read_record(self.folder)).get("images_sha256") != self.store_checksum:
            raise DubioError(f"{self.folder} now holds another run. Load it again.")

    def record_draws(self, draws: list[Draw]) -> None:
        write_draws(self.folder, draws, with_paths=not self.shipped)


def save_run(
    run: Run, folder: Path, companions: Companions, replaced: Saved | None = None, *, refitted: bool = False
) -> Saved:
    """To update a saved run, pass it as `replaced`. Its tables are written again only if it was `refitted`."""
    return from_main(lambda: _save(run, folder, companions, replaced, refitted))


def load_run(folder: Path) -> tuple[Run, Saved]:
    content = from_main(lambda: _read_record(folder))
    checksums = {WEIGHTS_FILE: content.get("weights_sha256"), BACKBONE_FILE: content.get("backbone_sha256")}
    files = from_main(lambda: [_verified(folder, name, each) for name, each in checksums.items() if each])
    with _reading_record(folder):
        tensors = {name: array for file in files for name, array in safetensors.numpy.load(file).items()}
        unlogged = migrate(content, tensors)
        record = SCHEMA.read(content, Record)
    written_with = ", ".join(f"{name} {number}" for name, number in record.versions.items())
    failure = (
        f"Cannot build the model that {folder / RECORD_FILE} describes: {CAUSE}\nIt was written with {written_with}."
    )
    try:
        run = assembled(record, tensors, failure)
    except Exception as error:  # Each wrong shape fails in its own way.
        raise DubioError(failure.replace(CAUSE, str(error)[:300])) from error
    checks = [*unlogged, *from_main(lambda: read_checks(folder))]
    store = UnreadStore(partial(_read_store, folder.absolute(), each)) if (each := record.images_sha256) else None
    run = replace(run, checks=list(dict.fromkeys(checks)), kept_store=store)
    return run, Saved(folder.absolute(), record.weights_sha256, record.images_sha256, bool(run.backbone.int8_graph))


def checksum_of(content: dict[str, Any]) -> str:
    """The checksum of a record's values, which does not depend on its indentation or line ends."""
    return _sha256(json.dumps(content, sort_keys=True).encode())


def read_file(folder: Path, name: str) -> bytes:
    return _read(folder, name, Path.read_bytes)


def _read(folder: Path, name: str, read: Callable[[Path], _Content]) -> _Content:
    try:
        return read(current(folder, name))
    except OSError as error:
        if os.path.exists(folder / CHECKPOINT_FILE):  # noqa: PTH110 - `Path.exists` raises for a folder without rights.
            raise DubioError(f"The training in {folder} is unfinished. Run it again with --resume.") from error
        raise DubioError(
            f"{folder} is not a run folder: cannot read {name} ({error.strerror}). "
            "Pass the folder that `dubio train --out` wrote."
        ) from error


def _verified(folder: Path, name: str, checksum: str) -> bytes:
    if _sha256(content := read_file(folder, name)) != checksum:
        raise DubioError(f"{folder / name} is damaged or belongs to another run. Copy the whole folder again.")
    return content


def _save(run: Run, folder: Path, companions: Companions, replaced: Saved | None, refitted: bool) -> Saved:
    earlier = _read_record(folder) if replaced else {}
    # A refit learns every check in the folder, so it may take the place of another refit of the same training.
    same_training = (
        refitted and replaced and replaced.store_checksum and earlier.get("images_sha256") == replaced.store_checksum
    )
    if replaced and earlier["weights_sha256"] != replaced.checksum and not same_training:
        raise DubioError(f"{folder} now holds another run. Load it again.")
    files = {WEIGHTS_FILE: safetensors.numpy.save(tensors_of(run))}
    # Only a certificate adds to the backbone, when it is the first use of int8.
    if not (replaced and earlier.get("backbone_sha256")) or (run.backbone.int8_graph and not replaced.has_int8_graph):
        files[BACKBONE_FILE] = safetensors.numpy.save(backbone_tensors(run.backbone))
    if not replaced and current(folder, ADDED_FILE).exists():
        files[ADDED_FILE] = b""  # The new store has them.
    if refitted or not replaced:
        files |= _tables(run, folder)
    # A refit does not audit, so the image issues change only where shipping numbers the images anew.
    if replaced and not replaced.shipped:
        files.pop(IMAGE_ISSUES_FILE, None)
    contents = {name: as_content(each) for name, each in files.items()}
    if not replaced and ((store := run.store()) or current(folder, STORE_FILE).exists()):
        contents[STORE_FILE] = store.content() if store else []  # The pictures of an earlier run must not outlive it.

    def checksum(name: str, key: str) -> str | None:
        return (sha256_of(contents[name]) if contents[name] else None) if name in contents else earlier.get(key)

    installed = [name for name in _LIBRARIES if any(distributions(name=name))]
    record = Record(
        format=FORMAT,
        classes=run.classes,
        settings=run.settings,
        versions={name: version(name) for name in installed},
        weights_sha256=_sha256(files[WEIGHTS_FILE]),
        backbone_sha256=checksum(BACKBONE_FILE, "backbone_sha256"),
        images_sha256=checksum(STORE_FILE, "images_sha256"),
        issues_sha256=checksum(ISSUES_FILE, "issues_sha256"),
        options=run.options,
        head_tuning=run.head_tuning,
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
    if not refitted:  # A refit's checks were saved before it began.
        append_checks(folder, run.checks)
    with replacing_in(folder) as new:
        for name, each in contents.items():
            write_content(new / name, each)
        for name, text in texts.items():
            (new / name).write_text(text, "utf-8")
    return Saved(folder.absolute(), record.weights_sha256, record.images_sha256, bool(run.backbone.int8_graph))


def _tables(run: Run, folder: Path) -> dict[str, bytes]:
    """The annotators and image issues of an earlier run are emptied, and label issues that were edited are kept."""
    tables = {ISSUES_FILE: run.label_issues()}
    if len(annotators := run.annotators()) or _holds_annotators(folder):
        tables[ANNOTATORS_FILE] = annotators
    if run.image_issues is not None or current(folder, IMAGE_ISSUES_FILE).exists():
        tables[IMAGE_ISSUES_FILE] = issue_table(run.image_issues or [])
    files = {name: _as_csv(table) for name, table in tables.items()}
    if (file := current(folder, ISSUES_FILE)).is_file() and _was_edited(content := file.read_bytes(), folder):
        names = (f"label_issues-edited-{number}.csv" for number in itertools.count(1))
        files[kept := next(name for name in names if not (folder / name).exists())] = content
        note(f"{folder / ISSUES_FILE} may hold your edits, so it is kept as {kept}.")
    return files


def _was_edited(content: bytes, folder: Path) -> bool:
    with suppress(DubioError):
        return _sha256(content) != _read_record(folder).get("issues_sha256")
    return True


def _as_csv(table: pd.DataFrame) -> bytes:
    write_csv(table, text := io.StringIO(newline=""))
    return text.getvalue().encode()


def _read_store(folder: Path, checksum: str) -> Store | None:
    """The file may have been deleted, or replaced since the run was loaded."""
    content = [_read(folder, STORE_FILE, read_content)] if _has_bytes(folder, STORE_FILE) else []
    if sha256_of(content) != checksum:
        fault = "damaged or belongs to another run" if content else "missing"
        note(f"{folder / STORE_FILE} is {fault}, so only exact copies of training images are recognised.")
        return None
    with _reading_record(folder):
        store = Store.from_tensors(migrate_store(tensors_in(content[0])))
    try:
        return store + Store.from_file(current(folder, ADDED_FILE)) if _has_bytes(folder, ADDED_FILE) else store
    except Exception as error:  # Each wrong shape fails in its own way.
        raise DubioError(f"{folder / ADDED_FILE} is damaged. Delete it, and run `dubio update`.") from error


def _has_bytes(folder: Path, name: str) -> bool:
    return (file := current(folder, name)).exists() and file.stat().st_size > 0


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
