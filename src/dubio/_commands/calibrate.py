"""`dubio calibrate`: certify the error rate of a run on a random sample with checked labels."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import beta

from dubio._arrays import Array
from dubio._console import counted, note
from dubio._data.dataset import LabelledImages
from dubio._data.sample import Sample
from dubio._errors import DubioError
from dubio._inference.held_out import HeldOut
from dubio._inference.onnx_network import Int8Network
from dubio._inference.predictor import Predictor
from dubio._noise.truth import NO_LABEL
from dubio._run.auditing import groups_with_copies, leaks_among
from dubio._run.run import Certificate, Measured, Run
from dubio._selective.certification import (
    asking_threshold,
    certify,
    checks_needed,
    conformal_sets,
    measured_accuracy,
    refutes,
)
from dubio._selective.risk import CertifiedRisk, lowest_rate, starts, sums_above
from dubio._tta.voting import Answers

_EVEN_CHANCE, _GOOD_CHANCE = 0.5, 0.8
_FAR_OFF = 0.02  # how far the mean confidence may lie outside the accuracy's interval without a note


@dataclass(frozen=True)
class _Outcome:
    """The model's answers to a sample, beside its labels."""

    answers: Answers
    familiar: Array
    labels: Array
    absent: int

    def answered(self, threshold: float) -> Array:
        return self.familiar & (self.answers.confidence >= threshold)

    @property
    def checked(self) -> Array:
        return self.labels != NO_LABEL

    @property
    def wrong(self) -> Array:
        return self.checked & (self.answers.labels != self.labels)

    def unconfirmed(self, threshold: float) -> int:
        return self.absent + int(np.sum(self.answered(threshold) & ~self.checked))

    def coverage(self, thresholds: Array) -> Array:
        return sums_above(self.answers.confidence, thresholds, self.familiar) / len(self.labels)


def calibrate_run(run: Run, sample: Sample, device: str, max_error: float) -> Run:
    predictor = run.predictor_to_certify(device)
    new = _new_images(run, predictor, sample.images)
    if new is None or (new.images.labels == NO_LABEL).all():
        raise DubioError(
            "Certifying takes new images with checked labels, which had no part in training or tuning. There are 0. "
            "`dubio review` draws a sample from a folder of new images. The run is unchanged."
        )
    _, answers, familiar = predictor.judge(new)
    outcome = _Outcome(answers, familiar, labels := new.images.labels, sample.absent)
    risk = certify(run.estimate.risk, answers, familiar, labels, sample.absent)
    if risk.level(max_error) is None:
        raise DubioError(f"{_shortfall(run, outcome, risk, max_error)} The run is unchanged.")

    # The prediction sets are about every image of the model's classes, so only a sample that is checked in full can
    # fit them.
    sets, known = run.estimate.sets, labels >= 0
    if outcome.checked.all() and not sample.absent and known.any():
        sets = conformal_sets(Answers(answers.labels[known], answers.probabilities[known]), labels[known])
    network, measured = predictor.extractor.network, _measured(outcome, risk, max_error)
    certificate = Certificate(run.estimate.calibration, risk, sets, network.precision, measured, network.runtime)
    if isinstance(network, Int8Network) and run.backbone.int8_graph is None:  # Converting again might give another.
        run = replace(run, backbone=replace(run.backbone, int8_graph=network.graph))
    return replace(run, settings=replace(run.settings, max_error=max_error), certificate=certificate)


def _measured(outcome: _Outcome, risk: CertifiedRisk, max_error: float) -> Measured:
    answers, threshold = outcome.answers, risk.threshold(max_error)
    accuracy, confidence = measured_accuracy(answers, outcome.labels, outcome.absent), answers.confidence.mean()
    if accuracy and not (accuracy.low or 0) - _FAR_OFF <= confidence <= (accuracy.high or 0) + _FAR_OFF:
        note(
            f"The confidence averages {confidence:.0%} here, but {accuracy.estimate:.0%} are right. The certificate "
            "holds all the same. To mend the confidence, run `dubio tune` on other checked images, and certify again."
        )
    checked, wrong = (
        np.bincount(answers.labels[outcome.answered(threshold) & chosen], minlength=answers.probabilities.shape[1])
        for chosen in (outcome.checked, outcome.wrong)
    )
    coverage = outcome.coverage(risk.thresholds).tolist()
    return Measured(accuracy, checked.tolist(), wrong.tolist(), outcome.unconfirmed(threshold), coverage)


def _shortfall(run: Run, outcome: _Outcome, risk: CertifiedRisk, max_error: float) -> str:
    lines = [f"--max-error {max_error:g} is not certified by {counted(risk.images, 'checked image')}."]
    threshold = asking_threshold(run.estimate.risk, max_error)
    if failure := _failure(run, outcome, threshold, max_error):
        lines.append(failure)
    if unconfirmed := outcome.unconfirmed(threshold):
        lines.append(f"Up to {counted(unconfirmed, 'answer')} that nobody confirmed counted as wrong.")
    if (lowest := lowest_rate(risk)) is not None:
        lines.append(
            f"The sample certifies --max-error {lowest:g} now, answering about "
            f"{outcome.coverage(risk.thresholds)[risk.level(lowest)]:.0%} of images. Pass that to use it."
        )
    likely, safe = (checks_needed(risk, max_error, chance) for chance in (_EVEN_CHANCE, _GOOD_CHANCE))
    # The forecast leans on the estimate, so where that has failed, the sample's own surest answers must support it.
    tested = starts(risk, max_error) > 0
    supported = (beta.median(risk.wrong + 1, risk.counts - risk.wrong + 1)[tested] < max_error).any()
    if failure and (likely is None or not supported):
        lines.append("More images will not help: check their labels, or train on images like these.")
    elif likely is None:
        lines.append("Even the surest answers are wrong too often on it: check their labels, or raise --max-error.")
    else:
        unlucky = "far more" if safe is None else f"{safe:,}"
        lines.append(
            f"At the errors seen so far, {max_error:g} takes about {likely:,} in all, or {unlucky} with bad luck. "
            "Add images to the sample and try again, as often as you like."
        )
    return "\n".join(lines)


def _failure(run: Run, outcome: _Outcome, threshold: float, max_error: float) -> str:
    """The measured errors, if they are clearly more than is accepted or than the estimate allows."""
    sure = outcome.answered(threshold) & outcome.checked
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
    trained = run.training_images.includes(images)
    tuned = run.was_tuned_on(images) & ~trained
    for step, used in {"training": trained, "tuning": tuned}.items():
        if used.any():
            note(f"Left out {counted(int(used.sum()), 'image')} that took part in {step}.")
    if (trained | tuned).all():
        return None
    if run.index() is None:
        note("This run keeps no thumbnails of its training images, so only exact copies of them are left out.")
    sample = predictor.look_at(images.take(~trained & ~tuned))
    if (leaked := leaks_among(run, sample.images, sample.features[:, 0])).any():
        note(f"Left out {counted(int(leaked.sum()), 'near-duplicate')} of training images.")
    new = sample.take(~leaked)
    # Only a group's first image counts, as the others are not independent. The order does not depend on labels.
    kept = np.unique(groups_with_copies(new.images, new.features[:, 0]), return_index=True)[1]
    if len(kept) < len(new):
        note(f"Left out {counted(len(new) - len(kept), 'image')}, as copies and groups count once.")
    return new.take(np.sort(kept)) if len(kept) else None
