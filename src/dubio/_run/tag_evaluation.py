"""Scores of tags, on images whose tags are taken as true."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dubio._arrays import TINY, Array
from dubio._console import note
from dubio._data.checks import new_class_names
from dubio._data.consensus import tag_consensus
from dubio._data.dataset import Dataset, LabelledImages
from dubio._data.manifest import Entry
from dubio._errors import DubioError
from dubio._noise.truth import NO_LABEL
from dubio._processes import agreed
from dubio._run.evaluation import Evaluation, Scored
from dubio._run.run import SplitScores
from dubio._run.tag_run import TagRun
from dubio._selective.certification import refutes
from dubio._selective.metrics import expected_calibration_error
from dubio._selective.tags import COMMON, RARE, TagOutcome, TagRule, f1_score
from dubio._tag_sets import marks_of
from dubio._tta.voting import Answers


def outcome_of(
    run: TagRun, images: LabelledImages, answers: Answers, familiar: Array, tags: dict[str, str]
) -> TagOutcome:
    """`tags` has each image's label, as in a `Sample`."""
    truth = marks_of([tags[each] for each in images.pixel_digests], run.classes, new_class_names(run.checks))
    return TagOutcome(answers.probabilities, familiar, truth, images.labels != NO_LABEL, run.rare)


@dataclass(frozen=True)
class TagEvaluation(Evaluation):
    run: TagRun

    @cached_property
    def outcome(self) -> TagOutcome:
        known = self.known
        return outcome_of(self.run, known.seen.images, known.answers, known.status != "unfamiliar", self.tags)

    @property
    def leaked(self) -> Array:
        return self.known.leaked

    def warnings(self) -> list[str]:
        count = int(self.leaked.sum())
        return [f"Training had {count:,} of these images or near-duplicates, so the figures are too kind."] * bool(
            count
        )

    def scores(self, bins: int, max_error: float | None = None) -> dict[str, Any]:
        max_error, every = max_error or self.predictor.max_error, np.ones(len(self.leaked), bool)
        without = None if self.leaked.all() else self._scores_of(~self.leaked, bins, max_error)
        return self._scores_of(every, bins, max_error) | {"leaks": int(self.leaked.sum()), "without_leaks": without}

    def _scores_of(self, chosen: Array, bins: int, max_error: float) -> dict[str, Any]:
        outcome, tags, limits = self.outcome, self.run.classes, self.predictor.max_miss
        rule, promised = self.predictor.risk.rule(max_error), [RARE, COMMON, *map(tags.index, limits)]
        (failures, counts, _), (new_failures, new_counts, _) = (
            replace(outcome, checked=each).tallies(rule, promised) for each in (chosen, ~self.leaked)
        )
        refuted = list(map(refutes, new_failures, new_counts, [max_error] * 3 + [*limits.values()]))
        chances, truth, familiar = outcome.probabilities[chosen], outcome.truth[chosen], outcome.familiar[chosen]
        (present, absent), named = TagRule.of(rule, outcome.rare).calls(chances, familiar), chances >= 0.5
        right, answers, images = (named & truth).sum(0), named.sum(0), truth.sum(0)
        f1, unsure = f1_score(right, answers, images), ~(present | absent)
        missed, called, wrong = (absent & truth).sum(0), present.sum(0), (present & ~truth).sum(0)
        by_tag = {
            tag: {
                "images": int(images[each]),
                "rare": bool(outcome.rare[each]),
                "f1": float(f1[each]) if images[each] + answers[each] else None,
                "precision": _ratio(right[each], answers[each]),
                "recall": _ratio(right[each], images[each]),
                "misses": int(missed[each]),
                "miss_rate": _ratio(missed[each], images[each]),
                "answers": int(called[each]),
                "error_when_answered": _ratio(wrong[each], called[each]),
                "unsure": int(unsure[:, each].sum()),
                "max_miss": limits.get(tag),
                "refuted": tag in limits and refuted[3 + [*limits].index(tag)],
            }
            for each, tag in enumerate(tags)
        }
        return {
            "images": len(truth),
            "micro_f1": float(f1_score(right.sum(), answers.sum(), images.sum())),
            "macro_f1": _ratio(f1.sum(), np.sum(images + answers > 0)),
            "accuracy": float(np.mean(named == truth)),
            "exact_match": float((named == truth).all(1).mean()),
            "ece": expected_calibration_error(chances.ravel(), truth.ravel(), bins),
            "nll": float(-np.log(np.where(truth, chances, 1 - chances) + TINY).mean()),
            "brier": float(np.square(chances - truth).mean()),
            "answered": float(np.mean(~unsure.any(1))),
            "mean_unsure": float(unsure.sum(1).mean()),
            "found": _ratio((present & truth).sum(), images.sum()),
            **dict(zip(PROMISES, map(_ratio, failures, counts), strict=False)),
            "max_error": max_error,
            "promise": self.predictor.promise,
            "refuted": any(refuted),
            "error_refuted": any(refuted[:3]),
            "refuted_parts": list(itertools.compress(PROMISES, refuted)),
            "unfamiliar": float(1 - familiar.mean()),
            "classes": by_tag,
        }


# The key and the title of each part of the promise.
PROMISES = {
    "error_when_answered": "Wrongly present",
    "rare_miss_rate": "Rare tags missed",
    "common_miss_rate": "Common tags missed",
}


def with_test_f1(run: TagRun, dataset: Dataset) -> TagRun:
    """As `with_test_scores`."""
    rows, votes = dataset.images.take(dataset.split == "test"), defaultdict[str, list[Entry]](list)
    if not len(rows):
        return run
    for image, label, person in zip(rows.pixel_digests, rows.labels, rows.annotators, strict=True):
        votes[image].append(Entry("", b"", dataset.classes[label], annotator=person))
    try:
        scored = Scored.of(run, run.plain_predictor(run.settings.device), rows.take(rows.distinct()[0]))
    except DubioError as error:  # A file that moved during training is no reason to lose the run.
        note(f"The test split is not scored. {error}")
        return run
    labels = list(map(tag_consensus, votes.values()))
    truth = marks_of(labels, run.classes, new_class_names(run.checks))[~scored.leaked]
    named = scored.answers.labels[~scored.leaked]
    counts = len(truth), (named & truth).sum(), named.sum(), (truth & ~named).sum(), scored.leaked.sum()
    return replace(run, estimate=replace(run.estimate, test=agreed(SplitScores(*map(int, counts)))))


def _ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None
