"""One answer from many views (Kornaev et al., equations 9 to 12). Export traces it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dubio._arrays import Array, cast, like, pick, softmax, totals_by_class
from dubio._noise.calibration import Calibration
from dubio._settings import VoteRule
from dubio._tta.views import DrawnViews, ViewOutputs, ViewPlan, pooled_logits


@dataclass(frozen=True)
class Ballots:
    """What the rules need of each view. Worked out once, as a search tries many rules on the same views."""

    choice: Array  # [images, views]
    confidence: Array  # [images, views]
    certainty: Array  # [images, views]
    drawn: Array  # [images, views]
    mean_probabilities: Array  # [images, classes]

    @classmethod
    def of(cls, outputs: ViewOutputs, calibration: Calibration) -> Self:
        probabilities = softmax(calibration.shifted(outputs.logits))
        # Certainties all lie so near 1 that telling them apart needs float64.
        certainty = 1 / (1 + np.exp(cast(outputs.log_variance, "float64")))
        mean = calibration.probabilities(pooled_logits(outputs))
        return cls(probabilities.argmax(2), np.amax(probabilities, 2), certainty, outputs.drawn, mean)

    def scores(self, rule: VoteRule) -> Array:
        """The per-view score that a weighted or hard rule looks at."""
        return self.certainty if needs_variance(rule) else self.confidence

    def winners(self, rule: VoteRule, threshold: float) -> Array:
        """The class that each image's views elect.

        A tie goes to the tied class with the highest mean probability, then to the first of them.
        Where no view passes a hard threshold, every view counts, as in `mode`.
        """
        mean = self.mean_probabilities
        if rule == "mean":
            return mean.argmax(1)
        totals = totals_by_class(self.choice, self._weights(rule, threshold), mean.shape[1])
        return np.where(totals == np.amax(totals, 1)[:, None], mean, -1).argmax(1)

    def _weights(self, rule: VoteRule, threshold: float) -> Array:
        scores = self.scores(rule)
        if rule == "mode":
            return cast(self.drawn, "float32")
        if not rule.endswith("-hard"):
            return np.where(self.drawn, scores, 0)
        passed = self.drawn & (scores > like(scores, threshold))
        return cast(passed | (self.drawn & ~passed.any(1)[:, None]), "float32")


def needs_variance(rule: VoteRule) -> bool:
    return rule.startswith("certainty")


@dataclass(frozen=True)
class Answers:
    labels: Array
    probabilities: Array  # [images, classes]

    @property
    def confidence(self) -> Array:
        return pick(self.probabilities, self.labels)

    @property
    def contenders(self) -> Array:
        """Chances whose margin says how settled each image's answer is."""
        return self.probabilities

    def texts(self, classes: list[str]) -> list[str]:
        """Each answer as a label."""
        return [classes[label] for label in self.labels.tolist()]

    def runners_up(self, classes: list[str]) -> list[str]:
        others = np.where(np.arange(len(classes)) == self.labels[:, None], -1, self.probabilities)
        return [classes[label] for label in others.argmax(1).tolist()]

    def take(self, images: Array) -> Self:
        return type(self)(self.labels[images], self.probabilities[images])


def vote(outputs: ViewOutputs, plan: ViewPlan, calibration: Calibration) -> Answers:
    """The vote picks the label. Its confidence comes from the calibrated mean probabilities, whatever the rule."""
    if plan.rule == "mean" or outputs.views == 1:
        probabilities = calibration.probabilities(pooled_logits(outputs))
        return Answers(probabilities.argmax(1), probabilities)
    ballots = Ballots.of(outputs, calibration)
    return Answers(ballots.winners(plan.rule, plan.thresholds.get(plan.rule, 0.0)), ballots.mean_probabilities)


def answer(drawn: DrawnViews, plan: ViewPlan, calibration: Calibration) -> Answers:
    """As `vote`, for many images of which few have crops."""
    answers, cropped = vote(drawn.whole, plan, calibration), vote(drawn.all_views, plan, calibration)
    answers.labels[drawn.cropped], answers.probabilities[drawn.cropped] = cropped.labels, cropped.probabilities
    return answers
