"""Scores on images whose labels are taken as true."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dubio._arrays import Array, pick
from dubio._console import counted, note, some_of
from dubio._data.dataset import Dataset, LabelledImages
from dubio._data.sample import Sample
from dubio._data.splits import describe_known_groups
from dubio._data.tables import STATUSES
from dubio._errors import DubioError
from dubio._inference.held_out import HeldOut
from dubio._inference.predictor import Predictor
from dubio._noise.truth import OTHER_CLASS
from dubio._processes import agreed
from dubio._run.leaks import TOOK_PART, Leak, leaks_among
from dubio._run.run import Run, SplitScores
from dubio._selective.certification import refutes
from dubio._selective.metrics import brier_score, expected_calibration_error, negative_log_likelihood
from dubio._selective.risk import Rule
from dubio._tta.views import DrawnViews
from dubio._tta.voting import Answers


@dataclass(frozen=True)
class Scored:
    """The answers to some images."""

    seen: HeldOut
    drawn: DrawnViews
    answers: Answers
    status: Array
    leaks: Array  # each image's `Leak`

    @classmethod
    def of(cls, run: Run, predictor: Predictor, images: LabelledImages) -> Self:
        drawn, answers, familiar = predictor.judge(seen := predictor.look_at(images))
        status = np.array(STATUSES)[predictor.status(answers, ~familiar)]
        return cls(seen, drawn, answers, status, leaks_among(run, images, seen.features[:, 0]))

    @property
    def leaked(self) -> Array:
        return np.asarray(self.leaks != Leak.NONE)

    @property
    def right(self) -> Array:
        return self.answers.labels == self.seen.images.labels


@dataclass(frozen=True)
class Evaluation:
    """Accuracy is about the model's own classes. The promise is about every image, so it counts the others too."""

    run: Run
    predictor: Predictor
    dataset: Dataset
    known: Scored
    others: Scored | None  # the images of classes that the model lacks
    tags: dict[str, str]  # as in the sample

    @classmethod
    def of(cls, run: Run, predictor: Predictor, sample: Sample) -> Self:
        other = sample.images.labels == OTHER_CLASS
        known = Scored.of(run, predictor, sample.images.take(~other))
        others = Scored.of(run, predictor, sample.images.take(other)) if other.any() else None
        evaluation = cls(run, predictor, sample.dataset, known, others, sample.tags)
        for warning in evaluation.warnings():
            note(warning)
        return evaluation

    def of_all(self, values: Callable[[Scored], Array]) -> Array:
        return np.concatenate([values(part) for part in (self.known, self.others) if part])

    def warnings(self) -> list[str]:
        images, leaks, leaked, lines = self.known.seen.images, self.known.leaks, self.known.leaked, []
        if (used := np.isin(leaks, TOOK_PART)).any():
            lines.append(
                f"{used.sum():,} of these {len(images):,} images took part in training or tuning, so the figures are "
                "too kind."
            )
        if mates := int(np.sum(leaks == Leak.GROUP)):
            lines.append(describe_known_groups(mates, self.run.settings.group))
        if near := images.take(leaks == Leak.COPY).names:
            count = counted(len(near), "image")
            lines.append(f"Training had a copy or another shot of {count} here: {some_of(near, 3)}.")
        if leaked.any() and not leaked.all():
            lines.append(f"Without the leaks, the accuracy is {self.known.right[~leaked].mean():.1%}.")
        if self.others:
            lines.append(
                f"The model lacks the class of {counted(len(self.others.seen), 'image')}. Its answers to those count "
                "as wrong answers, and the accuracy leaves them out."
            )
        return lines

    def scores(self, bins: int) -> dict[str, Any]:
        without = None if self.known.leaked.all() else self._scores(bins, with_leaks=False)
        leaks = int(self.of_all(lambda part: part.leaked).sum())
        return self._scores(bins, with_leaks=True) | {"leaks": leaks, "without_leaks": without}

    def refuted(self, max_error: float) -> bool:
        """Whether the new images show clearly that more than `max_error` of the answers at that rate are wrong."""
        answered = self.answered(self.predictor.risk.rule(max_error)) & ~self.of_all(lambda part: part.leaked)
        wrong = answered & ~self.of_all(lambda part: part.right)
        return refutes(int(wrong.sum()), int(answered.sum()), max_error)

    def answered(self, rule: Rule) -> Array:
        return self.of_all(lambda part: (part.status != "unfamiliar") & rule.accepts(part.answers))

    def _by_class(self, chosen: Array) -> dict[str, dict[str, Any]]:
        """Recall and misses are of a class's images, and the error is among the `ok` answers that name it."""
        classes, limits = self.run.classes, self.predictor.max_miss
        labels, answers = (self.of_all(each) for each in (lambda x: x.seen.images.labels, lambda x: x.answers.labels))
        ok, new = self.of_all(lambda part: part.status == "ok"), ~self.of_all(lambda part: part.leaked)
        right = labels == answers

        def count(of: Array, where: Array) -> list[int]:
            return np.bincount(of[where & (of >= 0)], minlength=len(classes)).tolist()

        of_images = (
            count(labels, each) for each in (chosen, chosen & right, chosen & ok & ~right, new, new & ok & ~right)
        )
        of_answers = (count(answers, each) for each in (chosen & ok, chosen & ok & ~right))
        return {
            name: {
                "images": images,
                "recall": found / images if images else None,
                "misses": missed,
                "miss_rate": missed / images if images else None,
                "answers": answered,
                "error_when_answered": wrong / answered if answered else None,
                "max_miss": limits.get(name),
                "refuted": name in limits and refutes(new_missed, new_images, limits[name]),
            }
            for name, images, found, missed, new_images, new_missed, answered, wrong in zip(
                classes, *of_images, *of_answers, strict=True
            )
        }

    def _scores(self, bins: int, *, with_leaks: bool) -> dict[str, Any]:
        known, predictor = self.known, self.predictor
        chosen, counts = ~known.leaked | with_leaks, ~self.of_all(lambda part: part.leaked) | with_leaks
        labels, right = known.seen.images.labels[chosen], known.right[chosen]
        answers = Answers(known.answers.labels[chosen], known.answers.probabilities[chosen])
        status = self.of_all(lambda part: part.status)[counts]
        right_when_answered = self.of_all(lambda part: part.right)[counts][status == "ok"]
        candidates = predictor.sets.of(answers, predictor.max_error)
        classes, refuted = self._by_class(counts), self.refuted(predictor.max_error)
        return {
            "images": len(labels),
            "other_class_images": len(status) - len(labels),
            "accuracy": float(right.mean()),
            "ece": expected_calibration_error(answers.confidence, right, bins),
            "nll": negative_log_likelihood(answers.probabilities, labels),
            "brier": brier_score(answers.probabilities, labels),
            "answered": float(np.mean(status == "ok")),
            "error_when_answered": float(1 - right_when_answered.mean()) if len(right_when_answered) else None,
            "mean_views": float(known.drawn.views()[chosen].mean()),
            "max_error": predictor.max_error,
            "promise": predictor.promise,
            "refuted": refuted or any(each["refuted"] for each in classes.values()),
            "error_refuted": refuted,
            "unfamiliar": float(np.mean(status == "unfamiliar")),
            "candidate_coverage": float(pick(candidates, labels).mean()),
            "mean_candidates": float(candidates.sum(1).mean()),
            "classes": classes,
        }


def with_test_scores(run: Run, dataset: Dataset) -> Run:
    """The run with the scores of the data's test split, if it has one. An image counts once, by its commonest label."""
    rows = dataset.images.take(dataset.split == "test")
    if not len(rows) or run.zero_shot:
        return run
    first, image_of_row = rows.distinct()
    votes = np.zeros((len(first), len(run.classes)))
    np.add.at(votes, (image_of_row, rows.labels), rows.vote_counts.clip(1))
    try:
        images = replace(rows.take(first), labels=votes.argmax(1))
        scored = Scored.of(run, run.plain_predictor(run.settings.device), images)
    except DubioError as error:  # A file that moved during training is no reason to lose the run.
        note(f"The test split is not scored. {error}")
        return run
    right, ok = scored.right[~scored.leaked], scored.status[~scored.leaked] == "ok"
    counts = len(right), right.sum(), ok.sum(), np.sum(ok & ~right), scored.leaked.sum()
    return replace(run, estimate=replace(run.estimate, test=agreed(SplitScores(*map(int, counts)))))
