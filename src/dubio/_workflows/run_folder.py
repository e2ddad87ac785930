"""A run on disk. docs/run-folder.md describes the format; a change to it needs a new version and a migration."""

import hashlib
import json
import os
from dataclasses import dataclass, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from dubio._data.tables import write_csv
from dubio._engine.classifier import Classifier
from dubio._engine.processes import from_main
from dubio._errors import DubioError
from dubio._nn.backbones import Architecture, Backbone
from dubio._nn.heads import Head
from dubio._outputs import Array
from dubio._plain import from_plain, to_plain
from dubio._settings import TrainSettings
from dubio._stats.labels import Verdicts
from dubio._workflows.files import CHECKPOINT_FILE, current, replacing_in
from dubio._workflows.report.gallery import Gallery
from dubio._workflows.report.of_training import training_report
from dubio._workflows.run import NOVELTIES, Certificate, Estimate, Run, SeenImages

FORMAT = 1
RECORD_FILE, WEIGHTS_FILE, ISSUES_FILE = "model.json", "model.safetensors", "label_issues.csv"
REPORT_FILE, GALLERY_FILE = "report.html", "gallery.json"
_LIBRARIES = ("dubio", "torch", "timm", "transformers", "numpy", "pillow")


@dataclass(frozen=True)
class Saved:
    folder: Path
    checksum: str  # of the weights file; it ties the record to its weights


@dataclass(frozen=True)
class _Record:
    format: int
    classes: list[str]
    settings: TrainSettings
    versions: dict[str, str]
    weights_sha256: str
    backbone: Architecture
    head: dict[str, int]
    novelty_threshold: float | None
    estimate: Estimate
    certificate: Certificate | None
    history: list[dict[str, float]]


def save_run(run: Run, folder: Path) -> Saved:
    return from_main(lambda: _save(run, folder))


def update_run(run: Run, saved: Saved) -> None:
    """After tuning or calibration. It leaves the label issues alone, which someone may be editing."""
    from_main(lambda: _update(run, saved))


def load_run(folder: Path) -> tuple[Run, Saved]:
    record, weights = from_main(lambda: (_read_record(folder), _read(folder, WEIGHTS_FILE)))
    if hashlib.sha256(weights).hexdigest() != record.weights_sha256:
        raise DubioError(f"{folder / WEIGHTS_FILE} is damaged or belongs to another run. Copy the whole folder again.")
    gallery = from_main(lambda: _read_gallery(folder))
    try:
        return _assemble(record, safetensors.numpy.load(weights), gallery), Saved(
            folder.absolute(), record.weights_sha256
        )
    except Exception as error:  # Each library refuses a wrong description of its network in its own way.
        written_with = ", ".join(f"{name} {number}" for name, number in record.versions.items())
        raise DubioError(
            f"Cannot build the model that {folder / RECORD_FILE} describes: {str(error)[:300]}\n"
            f"It was written with {written_with}."
        ) from error


def checksum_of(content: dict[str, Any]) -> str:
    """Of a record's values, whatever its indentation and line ends."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _save(run: Run, folder: Path) -> Saved:
    weights = safetensors.numpy.save(_tensors(run))
    saved = Saved(folder.absolute(), hashlib.sha256(weights).hexdigest())
    with replacing_in(folder) as new:
        (new / WEIGHTS_FILE).write_bytes(weights)
        _write_record(run, saved, new)
        (new / GALLERY_FILE).write_text(json.dumps(to_plain(run.gallery)), "utf-8")
        (new / REPORT_FILE).write_text(training_report(run), "utf-8")
        with (new / ISSUES_FILE).open("w", encoding="utf-8", newline="") as file:
            write_csv(run.label_issues(), file)
    return saved


def _update(run: Run, saved: Saved) -> None:
    if _read_record(saved.folder).weights_sha256 != saved.checksum:
        raise DubioError(f"{saved.folder} now holds another run. Load it again.")
    with replacing_in(saved.folder) as new:
        _write_record(run, saved, new)
        (new / REPORT_FILE).write_text(training_report(run), "utf-8")


def _write_record(run: Run, saved: Saved, folder: Path) -> None:
    record = _Record(
        format=FORMAT,
        classes=run.classes,
        settings=run.settings,
        versions={name: version(name) for name in _LIBRARIES},
        weights_sha256=saved.checksum,
        backbone=run.classifier.backbone.architecture,
        head=run.classifier.head.shape,
        novelty_threshold=run.novelty.threshold,
        estimate=run.estimate,
        certificate=run.certificate,
        history=run.history,
    )
    content = to_plain(record)
    (folder / RECORD_FILE).write_text(json.dumps(content | {"sha256": checksum_of(content)}, indent=1) + "\n", "utf-8")


def _read_record(folder: Path) -> _Record:
    text = _read(folder, RECORD_FILE)
    try:
        content = json.loads(text)
        if content["format"] <= FORMAT:
            if content.pop("sha256") != checksum_of(content):
                raise ValueError("it has changed since it was written")
            return from_plain(content, _Record)
    except Exception as error:  # Each wrong type of value fails in its own way.
        raise DubioError(f"{folder / RECORD_FILE} is damaged, or not dubio's ({error!r:.200}). Restore it.") from error
    raise DubioError(f"{folder} was saved by a newer dubio (format {content['format']}). Upgrade dubio.")


def _read_gallery(folder: Path) -> Gallery:
    """It may have been deleted, to share the run without any of its images."""
    if not current(folder, GALLERY_FILE).exists():
        return Gallery()
    text = _read(folder, GALLERY_FILE)
    try:
        return from_plain(json.loads(text), Gallery)
    except Exception as error:
        raise DubioError(f"{folder / GALLERY_FILE} is damaged ({error!r:.200}). Restore it, or delete it.") from error


def _read(folder: Path, name: str) -> bytes:
    try:
        return current(folder, name).read_bytes()
    except OSError as error:
        if os.path.exists(folder / CHECKPOINT_FILE):  # noqa: PTH110 - `Path.exists` raises for a folder without rights.
            raise DubioError(f"The training in {folder} is unfinished. Run it again with --resume.") from error
        raise DubioError(
            f"{folder} is not a run folder: cannot read {name} ({error.strerror}). "
            "Pass the folder that `dubio train --out` wrote."
        ) from error


def _tensors(run: Run) -> dict[str, Array]:
    network = {f"network.{name}": tensor.cpu().numpy() for name, tensor in run.classifier.state_dict().items()}
    verdicts = {f"images.{field.name}": getattr(run.seen.verdicts, field.name) for field in fields(Verdicts)}
    novelty = {f"novelty.{name}": array for name, array in vars(run.novelty).items() if name != "threshold"}
    rest = {
        "images.members": run.seen.members,
        "images.names": np.frombuffer(json.dumps(run.seen.names).encode(), np.uint8),
        "images.digests": np.frombuffer(bytes.fromhex("".join(run.seen.digests)), np.uint8).reshape(-1, 32),
    }
    return {name: np.asarray(array, order="C") for name, array in (network | verdicts | novelty | rest).items()}


def _assemble(record: _Record, tensors: dict[str, Any], gallery: Gallery) -> Run:
    classes = len(record.classes)
    if classes != len(record.estimate.calibration.offsets):
        raise ValueError("the number of classes has changed")
    with torch.random.fork_rng(devices=[]):
        classifier = Classifier(Backbone(record.backbone), Head(**record.head), classes, record.settings)
    classifier.load_state_dict({name: torch.tensor(array) for name, array in _under("network.", tensors).items()})
    seen = SeenImages(
        names=json.loads(tensors["images.names"].tobytes()),
        digests=[digest.tobytes().hex() for digest in tensors["images.digests"]],
        members=tensors["images.members"],
        verdicts=Verdicts(**{field.name: tensors[f"images.{field.name}"] for field in fields(Verdicts)}),
    )
    novelty = NOVELTIES[record.settings.novelty](record.novelty_threshold, **_under("novelty.", tensors))
    return Run(
        record.classes,
        record.settings,
        classifier,
        novelty,
        seen,
        record.history,
        record.estimate,
        gallery,
        record.certificate,
    )


def _under(prefix: str, tensors: dict[str, Array]) -> dict[str, Any]:
    return {name.removeprefix(prefix): array for name, array in tensors.items() if name.startswith(prefix)}
