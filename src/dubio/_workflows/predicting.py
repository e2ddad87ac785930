"""A row for every input image."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dubio._console import note, progress
from dubio._data.images import ImageSource, load_images
from dubio._engine.devices import INT8
from dubio._engine.looking import Subject, look
from dubio._engine.processes import require_same_input, shared
from dubio._errors import DubioError
from dubio._outputs import Array
from dubio._settings import AnswerSettings
from dubio._stats.answers import Answers, Evidence, ViewPlan, answer
from dubio._stats.voting import needs_variance
from dubio._workflows.run import Run


@dataclass(frozen=True)
class Policy:
    """A run's way of answering, with a caller's options laid over it."""

    run: Run
    plan: ViewPlan
    max_error: float
    device: str

    @classmethod
    def of(cls, run: Run, options: AnswerSettings, device: str) -> "Policy":
        tuned = run.estimate.views
        plan = replace(tuned, rule=options.vote or tuned.rule)
        if options.views is not None:
            plan = replace(plan, crops=replace(plan.crops, count=options.views - 1), margin=None)
        if needs_variance(plan.rule) and not run.classifier.has_variance:
            raise DubioError(
                f"--vote {plan.rule} needs a variance, which --method {run.settings.method} does not learn. "
                "Choose another rule."
            )
        policy = cls(run, plan, options.max_error or run.settings.max_error, device)
        if options.vote and plan.whole_only:
            note("--vote has no effect on a single view. Pass --views too.")
        if not policy.as_fitted:
            note(
                "Confidence and the error rate were fitted for the run's own views and vote, and may be off for these."
            )
        elif policy.promise != run.promise.kind:
            note("The certificate is for another precision, so the promise is only estimated on this --device.")
        if run.promise.level(policy.max_error) is None:
            note(
                f"No answer can be promised at --max-error {policy.max_error:g}, so none is marked ok. "
                "Raise it, or train with more images."
            )
        return policy

    @property
    def as_fitted(self) -> bool:
        tuned = self.run.estimate.views
        return self.plan == tuned or (self.plan.whole_only and tuned.whole_only)

    @property
    def promise(self) -> str:
        certificate = self.run.certificate
        holds = certificate and self.as_fitted and certificate.int8 == (self.device == INT8)
        return "certified" if holds else "estimated"

    def decide(self, evidence: Evidence, features: Array) -> tuple[Answers, Array]:
        """The answers and their statuses. `features` are the whole images'."""
        answers = answer(evidence, self.plan, self.run.calibration)
        status = np.where(answers.confidence >= self.run.promise.threshold(self.max_error), "ok", "unsure")
        return answers, np.where(self.run.novelty.unfamiliar(features[:, 0]), "unfamiliar", status)


def predict(
    policy: Policy, names: list[str], sources: list[ImageSource], *, probabilities: bool
) -> Iterator[pd.DataFrame]:
    """A few rows at a time, in the order of the input."""
    extractor = policy.run.extractor(policy.device, cached=False)
    views = 1 + policy.plan.crops.count if policy.plan.margin is None else 1
    size = math.ceil(extractor.chunk_size / views)
    require_same_input(names)

    def work(chunks: Sequence[range]) -> Iterator[pd.DataFrame]:
        own = (sources[position] for chunk in chunks for position in chunk)
        pixels = load_images(own, extractor.image_size, 2 * extractor.batch_size)
        subjects = look(map(Subject, pixels), policy.plan, extractor, policy.run.classifier)
        for chunk in chunks:
            yield _rows(
                policy, names[chunk.start : chunk.stop], list(itertools.islice(subjects, len(chunk))), probabilities
            )

    with progress("Predicting", len(names)) as advance:
        for rows in shared([range(len(names))[start : start + size] for start in range(0, len(names), size)], work):
            yield rows
            advance(len(rows))


def _rows(policy: Policy, names: list[str], images: list[Subject], probabilities: bool) -> pd.DataFrame:
    run, classes = policy.run, np.array(policy.run.classes, object)
    readable = [position for position, image in enumerate(images) if image.views]
    features = np.array([images[position].features for position in readable], np.float32)
    features = features.reshape(len(readable), 1, run.classifier.head.shape["width"])
    evidence = Evidence.of_each([np.array(images[position].views) for position in readable], len(classes))
    answers, status = policy.decide(evidence, features)
    columns = {
        "label": classes[answers.labels],
        "confidence": answers.confidence,
        "status": status,
        "variance": evidence.variance(),
        "views": evidence.views(),
    }
    if probabilities:
        columns |= {f"p_{name}": values for name, values in zip(run.classes, answers.probabilities.T, strict=True)}
    rows = pd.DataFrame(columns, index=readable).reindex(range(len(images)))
    rows = rows.fillna({"label": "", "status": "unreadable", "views": 0})
    candidates = dict(zip(readable, _candidates(policy, answers, classes), strict=True))
    rows.insert(0, "path", names)
    rows.insert(6, "candidates", [candidates.get(position, []) for position in range(len(images))])
    return rows.astype({"label": str, "status": str, "views": int})


def _candidates(policy: Policy, answers: Answers, classes: Array) -> list[list[str]]:
    """Likeliest first."""
    chosen = policy.run.promise.candidates(answers, policy.max_error)
    orders = np.argsort(-answers.probabilities, axis=1, kind="stable")
    return [classes[order[row[order]]].tolist() for row, order in zip(chosen, orders, strict=True)]
