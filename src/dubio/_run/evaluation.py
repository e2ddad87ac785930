"""Scores on images whose labels are taken as true."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dubio._arrays import Array, pick
from dubio._console import counted, note, some_of
from dubio._data.dataset import Dataset
from dubio._inference.held_out import HeldOut
from dubio._inference.predictor import STATUSES, Predictor
from dubio._out_of_fold import NO_FOLD
from dubio._run.auditing import leaks_among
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
    leaked: Array  # true for an image that took part in training or tuning, and for its near-duplicates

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
        leaked = leaks_among(run, images, scored.features[:, 0])
        evaluation = cls(run, predictor, dataset, scored, drawn, answers, np.array(STATUSES)[status], leaked)
        for warning in evaluation.warnings():
            note(warning)
        return evaluation

    @property
    def right(self) -> Array:
        return self.answers.labels == self.scored.images.labels

    def warnings(self) -> list[str]:
        images, lines = self.scored.images, []
        used = self.run.training_images.includes(images) | self.run.was_tuned_on(images)
        if used.any():
            lines.append(
                f"{used.sum():,} of these {len(images):,} images took part in training or tuning, so the figures are "
                "too kind."
            )
        if near := images.take(self.leaked & ~used).names:
            lines.append(f"Training had near-duplicates of {counted(len(near), 'image')} here: {some_of(near, 3)}.")
        if self.leaked.any() and not self.leaked.all():
            lines.append(f"Without the leaks, the accuracy is {self.right[~self.leaked].mean():.1%}.")
        return lines

    def scores(self, bins: int) -> dict[str, Any]:
        without = None if self.leaked.all() else self._scores(~self.leaked, bins)
        return self._scores(np.ones_like(self.leaked), bins) | {
            "leaks": int(self.leaked.sum()),
            "without_leaks": without,
        }

    def _scores(self, chosen: Array, bins: int) -> dict[str, Any]:
        predictor, labels, status = self.predictor, self.scored.images.labels[chosen], self.status[chosen]
        answers = Answers(self.answers.labels[chosen], self.answers.probabilities[chosen])
        right, answered = self.right[chosen], status == "ok"
        candidates = predictor.sets.of(answers, predictor.max_error)
        return {
            "images": len(labels),
            "accuracy": float(right.mean()),
            "ece": expected_calibration_error(answers.confidence, right, bins),
            "nll": negative_log_likelihood(answers.probabilities, labels),
            "brier": brier_score(answers.probabilities, labels),
            "answered": float(answered.mean()),
            "error_when_answered": float(1 - right[answered].mean()) if answered.any() else None,
            "mean_views": float(self.drawn.views()[chosen].mean()),
            "max_error": predictor.max_error,
            "promise": predictor.promise,
            "unfamiliar": float(np.mean(status == "unfamiliar")),
            "candidate_coverage": float(pick(candidates, labels).mean()),
            "mean_candidates": float(candidates.sum(1).mean()),
        }
