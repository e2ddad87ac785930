"""`dubio calibrate`: certify the error rate of a run on a random sample with checked labels."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import beta

from dubio._arrays import Array
from dubio._console import counted, note
from dubio._data.dataset import LabelledImages
from dubio._data.sample import Sample
from dubio._data.splits import describe_known_groups, first_of_each
from dubio._errors import DubioError
from dubio._inference.held_out import HeldOut
from dubio._inference.onnx_network import Int8Network
from dubio._inference.predictor import Predictor
from dubio._noise.truth import NO_LABEL
from dubio._run.auditing import groups_with_copies
from dubio._run.leaks import Leak, leaks_among, recorded_leaks
from dubio._run.run import Certificate, Measured, Run
from dubio._run.summary import describe_sample_misses
from dubio._run.tag_evaluation import outcome_of
from dubio._run.tag_run import TagRun
from dubio._run.training_set import spot_check_places
from dubio._run.wording import describe_tag_failures
from dubio._selective.baseline import Baseline
from dubio._selective.certification import (
    asking_threshold,
    certify,
    checks_needed,
    conformal_sets,
    measured_accuracy,
    refutes,
)
from dubio._selective.risk import CertifiedRisk, PredictionSets, RiskBound, Rule, lowest_rate, starts
from dubio._selective.tags import TagOutcome, TagRule
from dubio._tta.voting import Answers

_EVEN_CHANCE, _GOOD_CHANCE = 0.5, 0.8
_FAR_OFF = 0.02  # how far the mean confidence may lie outside the accuracy's interval without a note


class NotCertifiedError(DubioError):
    """The sample is usable, but does not certify the promise."""


@dataclass(frozen=True)
class _Outcome:
    """The model's answers to a sample, beside its labels."""

    answers: Answers
    familiar: Array
    labels: Array
    absent: int

    def answered(self, rule: Rule) -> Array:
        return self.familiar & rule.accepts(self.answers)

    @property
    def checked(self) -> Array:
        return self.labels != NO_LABEL

    @property
    def wrong(self) -> Array:
        return self.checked & (self.answers.labels != self.labels)

    def unconfirmed(self, rule: Rule) -> int:
        return self.absent + int(np.sum(self.answered(rule) & ~self.checked))

    def coverage(self, risk: CertifiedRisk) -> Array:
        return risk.sums(self.answers, self.familiar) / len(self.labels)


def calibrate_run(run: Run, sample: Sample, device: str, max_error: float) -> Run:
    predictor, pilot = run.predictor_to_certify(device), run.pilot(max_error)
    new = _new_images(run, predictor, sample.images)
    if new is None or (new.images.labels == NO_LABEL).all():
        raise DubioError(
            "Certifying takes new images with checked labels, which had no part in training or tuning. There are 0. "
            "`dubio review` draws a sample from a folder of new images. The run is unchanged."
        )
    _, answers, familiar = predictor.judge(new)
    if isinstance(run, TagRun):
        risk, measured, truth = _certify_tags(
            run, outcome_of(run, new.images, answers, familiar, sample.tags), sample.absent, max_error
        )
        sets = run.estimate.sets
    else:
        outcome = _Outcome(answers, familiar, new.images.labels, sample.absent)
        risk, measured, truth, sets = _certify_classes(run, outcome, pilot, max_error)
    network = predictor.extractor.network
    keys = spot_check_places(new.images.pixel_digests)
    baseline = Baseline.of(new.features[:, 0], answers, truth, familiar, np.arange(len(keys)), keys)
    # The images that certified a promise before it broke cannot mend it.
    broken = run.broken if run.baseline and np.isin(run.baseline.keys, keys).mean() > 0.5 else None
    certificate = Certificate(
        run.estimate.calibration, risk, sets, network.precision, measured, network.runtime_here, baseline, broken
    )
    if isinstance(network, Int8Network) and run.backbone.int8_graph is None:  # Converting again might give another.
        run = replace(run, backbone=replace(run.backbone, int8_graph=network.graph))
    return replace(run, settings=replace(run.settings, max_error=max_error), certificate=certificate)


def _certify_classes(
    run: Run, outcome: _Outcome, pilot: RiskBound, max_error: float
) -> tuple[CertifiedRisk, Measured, Array, PredictionSets]:
    answers, labels = outcome.answers, outcome.labels
    risk = certify(pilot, answers, outcome.familiar, labels, outcome.absent)
    if risk.level(max_error) is None:
        raise NotCertifiedError(_shortfall(run, outcome, risk, max_error))

    # The prediction sets are about every image of the model's classes, so only a sample that is checked in full can
    # fit them.
    sets, known = run.estimate.sets, labels >= 0
    if outcome.checked.all() and not outcome.absent and known.any():
        sets = conformal_sets(Answers(answers.labels[known], answers.probabilities[known]), labels[known])
    # An image that was not checked is as likely to be of each class as the model says.
    truth = np.where(outcome.checked[:, None], labels[:, None] == np.arange(len(run.classes)), answers.probabilities)
    return risk, _measured(outcome, risk, max_error), truth, sets


def _certify_tags(
    run: TagRun, outcome: TagOutcome, absent: int, max_error: float
) -> tuple[CertifiedRisk, Measured, Array]:
    risk, unconfirmed = (
        outcome.certify(run.pilot(max_error), absent),
        absent + int(np.sum(outcome.familiar & ~outcome.checked)),
    )
    if risk.level(max_error) is None:
        assert risk.limits is not None
        level = np.flatnonzero(starts(risk, max_error))[-1]
        parts = ["", *map(run.promised, risk.limits.classes)], *(each[level] for each in risk.tallies())
        lines = [
            f"{_not_certified(run, risk, max_error)} With a strict rule:",
            *(f"  {each}." for each in map(describe_tag_failures, *parts)),
        ]
        if unconfirmed:
            lines.append(f"That counts as wrong the answers to {counted(unconfirmed, 'image')} that nobody confirmed.")
        if (lowest := lowest_rate(risk)) is not None and not run.limits:
            lines.append(f"The sample certifies --max-error {lowest:g} now. Pass that to use it.")
        raise NotCertifiedError("\n".join([*lines, _forecast(run, risk, max_error, failed=False)]))
    rule, checked = TagRule.of(risk.rule(max_error), run.rare), outcome.checked[:, None]
    present = rule.calls(outcome.probabilities, outcome.familiar)[0] & checked
    counts = present.sum(0).tolist(), (present & ~outcome.truth).sum(0).tolist()
    return (
        risk,
        Measured(None, *counts, unconfirmed, risk.coverage.tolist()),
        np.where(checked, outcome.truth, outcome.probabilities),
    )


def _not_certified(run: Run, risk: CertifiedRisk, max_error: float) -> str:
    limited = " with --max-miss" if run.limits else ""
    return f"--max-error {max_error:g}{limited} is not certified by {counted(risk.images, 'checked image')}."


def _measured(outcome: _Outcome, risk: CertifiedRisk, max_error: float) -> Measured:
    answers, rule = outcome.answers, risk.rule(max_error)
    accuracy, confidence = measured_accuracy(answers, outcome.labels, outcome.absent), answers.confidence.mean()
    if accuracy and not (accuracy.low or 0) - _FAR_OFF <= confidence <= (accuracy.high or 0) + _FAR_OFF:
        note(
            f"The confidence averages {confidence:.0%} here, but {accuracy.estimate:.0%} are right. The certificate "
            "holds all the same. To mend the confidence, run `dubio tune` on other checked images, and certify again."
        )
    checked, wrong = (
        np.bincount(answers.labels[outcome.answered(rule) & chosen], minlength=answers.probabilities.shape[1])
        for chosen in (outcome.checked, outcome.wrong)
    )
    coverage = outcome.coverage(risk).tolist()
    return Measured(accuracy, checked.tolist(), wrong.tolist(), outcome.unconfirmed(rule), coverage)


def _shortfall(run: Run, outcome: _Outcome, risk: CertifiedRisk, max_error: float) -> str:
    lines = [_not_certified(run, risk, max_error)]
    loosest = np.flatnonzero(starts(risk, max_error))[-1]
    rule = risk.rule_at(loosest) if risk.limits else Rule(asking_threshold(risk, max_error), {})
    if failure := _failure(run, outcome, rule, max_error):
        lines.append(failure)
    lines += describe_sample_misses(run.classes, risk, loosest)
    if unconfirmed := outcome.unconfirmed(rule):
        lines.append(f"Up to {counted(unconfirmed, 'answer')} that nobody confirmed counted as wrong.")
    if (lowest := lowest_rate(risk)) is not None:
        lines.append(
            f"The sample certifies --max-error {lowest:g} now, answering about "
            f"{outcome.coverage(risk)[risk.level(lowest)]:.0%} of images. Pass that to use it."
        )
    return "\n".join([*lines, _forecast(run, risk, max_error, failed=bool(failure))])


def _forecast(run: Run, risk: CertifiedRisk, max_error: float, *, failed: bool) -> str:
    likely, safe = (checks_needed(risk, max_error, chance) for chance in (_EVEN_CHANCE, _GOOD_CHANCE))
    # The forecast leans on the estimate, so where that has failed, the sample's own surest answers must support it.
    tested, (wrong, counts) = starts(risk, max_error) > 0, risk.tallies()
    supported = (beta.median(wrong + 1, counts - wrong + 1)[tested] < risk.promises(max_error)[0]).all(1).any()
    if failed and (likely is None or not supported):
        return "More images will not help: check their labels, or train on images like these."
    if likely is None:
        cure = "check their labels, or raise --max-error" + (" and --max-miss" if run.limits else "")
        return f"Even the surest answers are wrong too often on it: {cure}."
    unlucky = "far more" if safe is None else f"{safe:,}"
    return (
        f"At the errors seen so far, {'that' if run.limits else f'{max_error:g}'} takes about {likely:,} in all, "
        f"or {unlucky} with bad luck. Add images to the sample and try again, as often as you like."
    )


def _failure(run: Run, outcome: _Outcome, rule: Rule, max_error: float) -> str:
    """The measured errors, if they are clearly more than is accepted or than the estimate allows."""
    sure = outcome.answered(rule) & outcome.checked
    wrong, checked = int(outcome.wrong.sum()), int(outcome.checked.sum())
    wrong_though_sure, accuracy = int(outcome.wrong[sure].sum()), run.estimate.accuracy
    if not (
        refutes(wrong_though_sure, int(sure.sum()), max_error)
        or refutes(wrong, checked, max(max_error, 1 - (accuracy.estimate if accuracy.low is None else accuracy.low)))
    ):
        return ""
    surest = f", and so are {wrong_though_sure:,} of the {sure.sum():,} that it is sure of" if sure.any() else ""
    return f"The model fails on these images: {wrong / checked:.0%} of its {checked:,} answers are wrong{surest}."


def _new_images(run: Run, predictor: Predictor, images: LabelledImages) -> HeldOut | None:
    """The bound counts each image as a fresh draw, so none may have chosen anything about the run."""
    leaks = recorded_leaks(run, images)
    for step, leak in {"training": Leak.TRAINED, "tuning": Leak.TUNED}.items():
        if used := int(np.sum(leaks == leak)):
            note(f"Left out {counted(used, 'image')} that took part in {step}.")
    if mates := int(np.sum(leaks == Leak.GROUP)):
        note(describe_known_groups(mates, run.settings.group))
    if (known := leaks != Leak.NONE).all():
        return None
    if run.index() is None:
        note("This run keeps no thumbnails of its training images, so only exact copies of them are left out.")
    sample = predictor.look_at(images.take(~known))
    if (leaked := leaks_among(run, sample.images, sample.features[:, 0]) != Leak.NONE).any():
        note(f"Left out {counted(int(leaked.sum()), 'image')} of which training had a copy or another shot.")
    new = sample.take(~leaked)
    # Only a group's first image counts, as the others are not independent. The order does not depend on labels.
    kept = first_of_each(groups_with_copies(new.images, new.features[:, 0]))
    if repeats := int(np.sum(~kept)):
        note(f"Left out {counted(repeats, 'image')}, as copies and groups count once.")
    return new.take(kept) if kept.any() else None
