"""Scores on images whose labels are taken as true."""

from typing import Any

import numpy as np

from dubio._console import note
from dubio._data.dataset import Dataset
from dubio._engine.classifier import ALL_MEMBERS
from dubio._engine.held_out import HeldOut
from dubio._stats.metrics import brier_score, expected_calibration_error, negative_log_likelihood, pick
from dubio._workflows.predicting import Policy


def evaluate(policy: Policy, dataset: Dataset, device: str, bins: int) -> dict[str, Any]:
    run = policy.run
    split = next(name for name in ("test", "val", "train") if name in dataset.split)
    images = dataset.images.take(dataset.split == split)
    if len(images) < len(dataset.images):
        note(f"Scoring the {split} images only.")
    if seen := int(run.seen.includes(images.digests).sum()):
        note(f"{seen:,} of these {len(images):,} images took part in training, so the figures are too kind.")
    extractor = run.extractor(device, cached=True)
    scored = HeldOut(run.classifier, extractor, images, np.full(len(images), ALL_MEMBERS), extractor.of(images))
    evidence = scored.evidence(policy.plan)
    answers, status = policy.decide(evidence, scored.features)
    right, answered = answers.labels == images.labels, status == "ok"
    candidates = run.promise.candidates(answers, policy.max_error)
    return {
        "images": len(images),
        "accuracy": float(right.mean()),
        "ece": expected_calibration_error(answers.confidence, right, bins),
        "nll": negative_log_likelihood(answers.probabilities, images.labels),
        "brier": brier_score(answers.probabilities, images.labels),
        "answered": float(answered.mean()),
        "error_when_answered": float(1 - right[answered].mean()) if answered.any() else None,
        "mean_views": float(evidence.views().mean()),
        "max_error": policy.max_error,
        "promise": policy.promise,
        "unfamiliar": float(np.mean(status == "unfamiliar")),
        "candidate_coverage": float(pick(candidates, images.labels).mean()),
        "mean_candidates": float(candidates.sum(1).mean()),
    }
