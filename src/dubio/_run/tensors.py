"""The arrays of a run, under their names in model.safetensors. docs/reference/run-folder.md describes them."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from dubio._arrays import Array, json_array
from dubio._audit.issues import AuditNotes, ImageIssue
from dubio._models.fitted_head import FittedHead, KernelMap
from dubio._models.names import NameEvidence
from dubio._models.readouts import Readout
from dubio._models.stored import StoredBackbone
from dubio._noise.issues import LabelIssues
from dubio._ood import ClassSupport, CosineSimilarity, Density, SupportWithExamples
from dubio._run.run import Run, TrainingImages
from dubio._run.schema import Record
from dubio._run.tag_run import TagRun
from dubio._selective.baseline import Baseline
from dubio._selective.misses import MissCurves

# The tensors of each part, in the order of its constructor's arguments.
_ISSUE_TENSORS = ("images.given", "images.suggested", "images.score", "images.flagged", "images.doubt")
_TAG_TENSORS = ("tags", "places")
_HEAD_TENSORS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "kernel": (KernelMap, ("centre", "landmarks", "projection", "offset")),
    "names": (NameEvidence, ("directions", "offsets", "head_weight")),
}
_BACKBONE, _HEAD, _INT8_GRAPH = "network.backbone.", "network.head.", "network.int8_graph"
_OOD_TENSORS = {
    "support": ("centre", "references", "radii", "weights", "medians", "spreads"),
    "examples": ("centre", "references", "radii", "weights", "medians", "spreads", "style"),
    "cosine": ("centre", "references"),
    "density": ("centre", "axes", "means", "whiteners", "log_scales", "leftover_variance"),
}
_OOD_SCORES: dict[str, Any] = {
    "support": ClassSupport,
    "examples": SupportWithExamples,
    "cosine": CosineSimilarity,
    "density": Density,
}
_BASELINE_TENSORS = ("features", "labels", "probabilities", "truth", "familiar", "groups", "keys")
# The arrays of the estimate and the certificate, which model.json leaves out.
_PROMISE_TENSORS: dict[tuple[str, str], tuple[Any, tuple[str, ...]]] = {
    ("estimate", "misses"): (MissCurves, ("expected", "bounds", "shares")),
    ("estimate", "baseline"): (Baseline, _BASELINE_TENSORS),
    ("certificate", "baseline"): (Baseline, _BASELINE_TENSORS),
}


def ood_score(run: Run) -> str:
    return next(name for name, kind in _OOD_SCORES.items() if type(run.ood) is kind)


def tensors_of(run: Run) -> dict[str, Array]:
    images, issues = run.training_images, run.training_images.issues
    tensors = {
        **_head_tensors(run.head),
        **{f"novelty.{name}": getattr(run.ood, name) for name in _OOD_TENSORS[ood_score(run)]},
        **dict(zip(_ISSUE_TENSORS, vars(issues).values(), strict=True)),
        "images.folds": images.folds,
        "images.names": json_array(images.names),
        "images.originals": json_array(images.originals),
        "images.dropped": json_array(images.dropped),
        "images.issues": json_array(run.image_issues),
        "images.audit_notes": json_array(run.audit_notes),
        "images.predicted": images.predicted,
        "images.checked": images.checked,
        "images.digests": _packed(images.digests),
        "images.pixel_digests": _packed(images.pixel_digests),
        "tuning.pixel_digests": _packed(sorted(run.tuned_on)),
        "tuning.groups": json_array(sorted(run.tuned_groups)),
    }
    if run.settings.multi_label:
        tensors |= {f"images.{name}": getattr(images, name) for name in _TAG_TENSORS}
    for (owner, part), (_, names) in _PROMISE_TENSORS.items():
        if (arrays := getattr(getattr(run, owner), part, None)) is not None:
            tensors |= {f"{owner}.{part}.{name}": getattr(arrays, name) for name in names}
    return {name: np.asarray(array, order="C") for name, array in tensors.items()}


def backbone_tensors(backbone: StoredBackbone) -> dict[str, Array]:
    tensors = {_BACKBONE + name: np.asarray(array, order="C") for name, array in backbone.weights.items()}
    return tensors | ({_INT8_GRAPH: np.frombuffer(backbone.int8_graph, np.uint8)} if backbone.int8_graph else {})


def _head_tensors(head: FittedHead) -> dict[str, Array]:
    tensors = {f"{_HEAD}weight": head.weight, f"{_HEAD}bias": head.bias}
    for part, (_, names) in _HEAD_TENSORS.items():
        if (arrays := getattr(head, part)) is not None:
            tensors |= {f"{_HEAD}{part}.{name}": getattr(arrays, name) for name in names}
    return tensors


def _network(record: Record, tensors: dict[str, Array], failure: str) -> tuple[StoredBackbone, FittedHead]:
    weights = {name.removeprefix(_BACKBONE): array for name, array in tensors.items() if name.startswith(_BACKBONE)}
    graph = tensors[_INT8_GRAPH].tobytes() if _INT8_GRAPH in tensors else None
    parts = {
        part: kind(*(tensors[f"{_HEAD}{part}.{name}"] for name in names))
        for part, (kind, names) in _HEAD_TENSORS.items()
        if f"{_HEAD}{part}.{names[0]}" in tensors
    }
    readout, ensemble = Readout.of(record.settings, len(record.classes)), record.backbone.copies > 1
    head = FittedHead(tensors[f"{_HEAD}weight"], tensors[f"{_HEAD}bias"], readout, ensemble, **parts)
    head.outputs(np.ones((1, 1, head.width), np.float32))  # This fails if its parts do not fit together.
    return StoredBackbone(record.backbone, weights, record.precision, record.tiles, graph, failure), head


def assembled(record: Record, tensors: dict[str, Array], failure: str) -> Run:
    classes, novelty = len(record.classes), record.ood_score
    if classes != len(record.estimate.calibration.offsets):
        raise ValueError("the number of classes has changed")
    images = TrainingImages(
        names=json.loads(tensors["images.names"].tobytes()),
        digests=_unpacked(tensors["images.digests"]),
        pixel_digests=_unpacked(tensors["images.pixel_digests"]),
        folds=tensors["images.folds"],
        issues=LabelIssues(*(tensors[name] for name in _ISSUE_TENSORS)),
        predicted=tensors["images.predicted"],
        originals=json.loads(tensors["images.originals"].tobytes()),
        checked=tensors["images.checked"],
        dropped=json.loads(tensors["images.dropped"].tobytes()),
        **{name: tensors[f"images.{name}"] for name in _TAG_TENSORS if record.settings.multi_label},
    )
    ood = _OOD_SCORES[novelty](record.ood_threshold, *(tensors[f"novelty.{name}"] for name in _OOD_TENSORS[novelty]))
    issues = json.loads(tensors["images.issues"].tobytes())
    backbone, head = _network(record, tensors, failure)
    for (owner, part), (kind, names) in _PROMISE_TENSORS.items():
        if f"{owner}.{part}.{names[0]}" in tensors:
            arrays = kind(*(tensors[f"{owner}.{part}.{name}"] for name in names))
            record = replace(record, **{owner: replace(getattr(record, owner), **{part: arrays})})
    return (TagRun if record.settings.multi_label else Run)(
        classes=record.classes,
        settings=record.settings,
        backbone=backbone,
        head=head,
        ood=ood,
        training_images=images,
        label_quality=record.label_quality,
        history=record.history,
        estimate=record.estimate,
        certificate=record.certificate,
        tuned_on=frozenset(_unpacked(tensors["tuning.pixel_digests"])),
        tuned_groups=frozenset(json.loads(tensors["tuning.groups"].tobytes())),
        pixel_scale=record.pixel_scale,
        changes=record.changes,
        names=record.names,
        named=record.named,
        blank_threshold=record.blank_threshold,
        options=record.options,
        head_tuning=record.head_tuning,
        image_issues=None if issues is None else [ImageIssue(*each) for each in issues],
        audit_notes=AuditNotes.from_json(*json.loads(bytes(tensors.get("images.audit_notes", b"[]")))),
    )


def _packed(digests: list[str]) -> Array:
    return np.frombuffer(bytes.fromhex("".join(digests)), np.uint8).reshape(-1, 32)


def _unpacked(digests: Array) -> list[str]:
    return [digest.tobytes().hex() for digest in digests]
