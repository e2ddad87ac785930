"""Scores on images whose labels are taken as true."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dubio._console import note
from dubio._data.dataset import Dataset
from dubio._engine.classifier import ALL_MEMBERS
from dubio._engine.held_out import HeldOut
from dubio._outputs import Array
from dubio._stats.answers import Answers, Evidence
from dubio._stats.metrics import brier_score, expected_calibration_error, negative_log_likelihood, pick
from dubio._workflows.predicting import Policy


@dataclass(frozen=True)
class Evaluation:
    policy: Policy
    dataset: Dataset
    scored: HeldOut
    evidence: Evidence
    answers: Answers
    status: Array

    @classmethod
    def of(cls, policy: Policy, dataset: Dataset) -> Self:
        run = policy.run
        split = next(name for name in ("test", "val", "train") if name in dataset.split)
        images = dataset.images.take(dataset.split == split)
        if len(images) < len(dataset.images):
            note(f"Scoring the {split} images only.")
        extractor = run.extractor(policy.device, cached=True)
        scored = HeldOut(run.classifier, extractor, images, np.full(len(images), ALL_MEMBERS), extractor.of(images))
        evidence = scored.evidence(policy.plan)
        evaluation = cls(policy, dataset, scored, evidence, *policy.decide(evidence, scored.features))
        for warning in evaluation.warnings():
            note(warning)
        return evaluation

    @property
    def right(self) -> Array:
        return self.answers.labels == self.scored.images.labels

    def warnings(self) -> list[str]:
        seen = int(self.policy.run.seen.includes(self.scored.images.digests).sum())
        text = f"{seen:,} of these {len(self.scored):,} images took part in training, so the figures are too kind."
        return [text] if seen else []

    def scores(self, bins: int) -> dict[str, Any]:
        policy, answers, labels = self.policy, self.answers, self.scored.images.labels
        right, answered = self.right, self.status == "ok"
        candidates = policy.run.promise.candidates(answers, policy.max_error)
        return {
            "images": len(labels),
            "accuracy": float(right.mean()),
            "ece": expected_calibration_error(answers.confidence, right, bins),
            "nll": negative_log_likelihood(answers.probabilities, labels),
            "brier": brier_score(answers.probabilities, labels),
            "answered": float(answered.mean()),
            "error_when_answered": float(1 - right[answered].mean()) if answered.any() else None,
            "mean_views": float(self.evidence.views().mean()),
            "max_error": policy.max_error,
            "promise": policy.promise,
            "unfamiliar": float(np.mean(self.status == "unfamiliar")),
            "candidate_coverage": float(pick(candidates, labels).mean()),
            "mean_candidates": float(candidates.sum(1).mean()),
        }
