"""The decision for several tags an image."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dubio._arrays import Array, cast, precise
from dubio._data.tables import STATUSES
from dubio._inference.predictor import Predictor
from dubio._selective.drift import Change, changes_in_answers
from dubio._selective.risk import Rule
from dubio._selective.tags import TagAnswers, TagRule
from dubio._tta.views import DrawnViews, ViewOutputs
from dubio._tta.voting import Answers


class TagDecision(NamedTuple):
    """As `Decision`. A tag is present if it is in `label` and not `unsure`, and absent if it is no candidate."""

    label: Array  # [images, tags]
    confidence: Array
    status: Array  # ok if no tag is unsure
    variance: Array
    candidates: Array  # [images, tags]
    probabilities: Array  # [images, tags]
    unsure: Array  # [images, tags]


@dataclass(frozen=True)
class TagPredictor(Predictor):
    outputs: ClassVar[tuple[str, ...]] = TagDecision._fields
    rare: Array

    @cached_property
    def tag_rule(self) -> TagRule:
        return TagRule.of(self.rule, self.rare)

    def decide(self, views: ViewOutputs, unfamiliar: Array) -> Any:
        answers = TagAnswers.of(precise(views.logits[:, 0]))
        present, absent = self.tag_rule.calls(answers.probabilities, ~unfamiliar)
        own = answers.labels, answers.confidence, self.status(answers, unfamiliar), views.variance()
        return TagDecision(*own, ~absent, answers.probabilities, ~(present | absent))

    def status(self, answers: Answers, unfamiliar: Array) -> Array:
        unsure = cast(~self.tag_rule.settles(answers.probabilities, ~unfamiliar), "int64")
        return np.where(unfamiliar, STATUSES.index("unfamiliar"), unsure)

    def answers(self, views: DrawnViews) -> Answers:
        return TagAnswers.of(views.logits)

    def changes(self, labels: Array, ok: Array, familiar: Array) -> list[Change]:
        """To the test, every image is of one class, and its answer is sure if none of its tags is unsure."""
        seen = self.baseline
        assert seen is not None
        sure, one = self.tag_rule.settles(seen.probabilities, seen.familiar)[:, None], np.ones((len(seen), 1))
        plain = replace(seen, labels=np.zeros(len(seen), int), probabilities=one * sure, truth=one)
        return changes_in_answers(plain, Rule(1, {}), self.max_error, [""], np.zeros(len(ok), int), ok, familiar)
