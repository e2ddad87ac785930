"""A run with several tags for an image. Its `classes` are the tags, and its training labels are cells."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from dubio._arrays import Array
from dubio._console import quoted
from dubio._data.tables import text_column
from dubio._errors import ArgumentError
from dubio._inference.features import FeatureExtractor
from dubio._inference.predictor import Predictor
from dubio._inference.tag_predictor import TagPredictor
from dubio._run.run import Run, RunMetrics
from dubio._selective.misses import MissCurves
from dubio._selective.risk import EstimatedRisk, RiskBound
from dubio._selective.tags import (
    COMMON,
    RARE,
    TagAnswers,
    TagRule,
    estimated_rules,
    f1_score,
    members_of,
    rare_tags,
    rules_to_certify,
)
from dubio._settings import AnswerSettings
from dubio._tta.views import ViewPlan

NO, YES = "no", "yes"
NO_CROPS_FOR_TAGS = "A crop may lack some of an image's tags, so a run with --multi-label looks at whole images."


@dataclass(frozen=True, kw_only=True)
class TagRun(Run):
    @property
    def label_names(self) -> list[str]:
        return [NO, YES]

    @property
    def label_count(self) -> int:
        return len(set(self.training_images.names)) * len(self.classes)

    def answers_to(self, logits: Array) -> TagAnswers:
        return TagAnswers.of(logits)

    @property
    def f1(self) -> float:
        figures = self.estimate.diagnostics
        return float(f1_score(figures.right.sum(), figures.answers.sum(), figures.images.sum()))

    def metrics(self) -> RunMetrics:
        assert self.label_quality is not None
        return replace(super().metrics(), wrong_labels=self.label_quality.wrong_share.estimate * self.label_count)

    @property
    def curves(self) -> MissCurves:
        assert self.estimate.misses is not None
        return self.estimate.misses

    @cached_property
    def rare(self) -> Array:
        return rare_tags(self.curves.shares[:RARE])

    @cached_property
    def risk(self) -> RiskBound:
        if self.certificate:
            return self.certificate.risk
        return estimated_rules(self.estimate.risk, self.curves, self.limits, self.settings.max_error)

    def pilot(self, max_error: float) -> EstimatedRisk:
        return rules_to_certify(self.estimate.risk, self.curves, self.limits, max_error)

    def rule(self, max_error: float) -> TagRule:
        return TagRule.of(self.risk.rule(max_error), self.rare)

    def answered(self, max_error: float) -> float:
        """The share of images that have no unsure tag."""
        seen = self.baseline
        assert seen is not None
        return float(self.rule(max_error).settles(seen.probabilities, seen.familiar).mean())

    def promised(self, limit: int) -> str:
        """What a limit on misses is about."""
        return {RARE: "the rare tags", COMMON: "the common tags"}.get(limit) or quoted([self.classes[limit]])

    def predictor(self, options: AnswerSettings, device: str, *, cached: bool = False) -> Predictor:
        if (options.views or 1) > 1 or options.vote:
            raise ArgumentError(f"{NO_CROPS_FOR_TAGS} Leave out --views and --vote.")
        return super().predictor(options, device, cached=cached)

    def warnings(self) -> list[str]:
        lines, cutoffs = self._standing_warnings(), self.risk.rule(self.settings.max_error).cutoffs
        for limit in (limit for limit, cutoff in cutoffs.items() if not cutoff):
            tags = np.array(self.classes, object)[members_of(limit, self.rare)]
            cure = "raise the rate" if limit >= 0 else "raise --max-error, or leave tags out with --label-map TAG=none"
            lines.append(
                f"The images are too few to vouch for the misses of {quoted(tags)}, so it never calls "
                f"{'them' if len(tags) > 1 else 'that'} absent. Add such images, or {cure}."
            )
        return lines

    def _predictor(self, extractor: FeatureExtractor, plan: ViewPlan, max_error: float, promise: str) -> Predictor:
        own = replace(self, settings=replace(self.settings, max_error=max_error))  # Its rules then include this rate.
        return TagPredictor(**vars(Run._predictor(own, extractor, plan, max_error, promise)), rare=self.rare)

    def label_issues(self) -> pd.DataFrame:
        images, issues = self.training_images, self.training_images.issues
        columns = {
            "path": text_column(images.names),
            "tag": text_column(np.array(self.classes, object)[images.tags]),
            "given": issues.given == 1,
            "suggested": issues.suggested == 1,
            "score": issues.score,
            "flagged": issues.flagged,
            "predicted": images.predicted == 1,
            "original": np.array(images.originals, object) == YES,
            "checked": images.checked,
        }
        table = pd.DataFrame(columns).iloc[issues.worst_first()]
        return table[table.given | table.flagged | table.original | table.checked].reset_index(drop=True)
