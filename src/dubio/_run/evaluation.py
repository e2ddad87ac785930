"""Scores on images whose labels are taken as true."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dubio._arrays import Array, pick
from dubio._console import note
from dubio._data.dataset import Dataset
from dubio._inference.held_out import HeldOut
from dubio._inference.predictor import STATUSES, Predictor
from dubio._out_of_fold import NO_FOLD
from dubio._run.run import Run
from dubio._selective.metrics import brier_score, expected_calibration_error, negative_log_likelihood
from dubio._tta.views import DrawnViews
from dubio._tta.voting import Answers, answer


@dataclass(frozen=True)
class Evaluation:
    run: Run
    predictor: Predictor
    dataset: Dataset
    scored: HeldOut
    drawn: DrawnViews
    answers: Answers
    status: Array

    @classmethod
    def of(cls, run: Run, predictor: Predictor, dataset: Dataset) -> Self:
        split = next(name for name in ("test", "val", "train") if name in dataset.split)
        images = dataset.images.take(dataset.split == split)
        if len(images) < len(dataset.images):
            note(f"Scoring the {split} images only.")
        extractor = predictor.extractor
        scored = HeldOut(run.head, extractor, images, np.full(len(images), NO_FOLD), extractor.of(images))
        drawn, blank = scored.draw(predictor.plan), images.contrasts < run.blank_threshold
        answers = answer(drawn, predictor.plan, predictor.calibration)
        status = predictor.status(answers, blank | run.ood.unfamiliar(scored.features[:, 0]))
        evaluation = cls(run, predictor, dataset, scored, drawn, answers, np.array(STATUSES)[status])
        for warning in evaluation.warnings():
            note(warning)
        return evaluation

    @property
    def right(self) -> Array:
        return self.answers.labels == self.scored.images.labels

    def warnings(self) -> list[str]:
        images = self.scored.images
        used = int((self.run.training_images.includes(images) | self.run.was_tuned_on(images)).sum())
        text = f"{used:,} of these {len(images):,} images took part in training or tuning, so the figures are too kind."
        return [text] if used else []

    def scores(self, bins: int) -> dict[str, Any]:
        predictor, answers, labels = self.predictor, self.answers, self.scored.images.labels
        right, answered = self.right, self.status == "ok"
        candidates = predictor.sets.of(answers, predictor.max_error)
        return {
            "images": len(labels),
            "accuracy": float(right.mean()),
            "ece": expected_calibration_error(answers.confidence, right, bins),
            "nll": negative_log_likelihood(answers.probabilities, labels),
            "brier": brier_score(answers.probabilities, labels),
            "answered": float(answered.mean()),
            "error_when_answered": float(1 - right[answered].mean()) if answered.any() else None,
            "mean_views": float(self.drawn.views().mean()),
            "max_error": predictor.max_error,
            "promise": predictor.promise,
            "unfamiliar": float(np.mean(self.status == "unfamiliar")),
            "candidate_coverage": float(pick(candidates, labels).mean()),
            "mean_candidates": float(candidates.sum(1).mean()),
        }
