"""`dubio calibrate`: certify the error rate of a run on a random sample with checked labels."""

from dataclasses import replace

import numpy as np

from dubio._arrays import Array
from dubio._console import counted, note
from dubio._data.dataset import Dataset, LabelledImages
from dubio._errors import DubioError
from dubio._inference.held_out import HeldOut
from dubio._run.auditing import groups_with_copies, leaks_among
from dubio._run.run import Certificate, Measured, Run
from dubio._selective.certification import (
    NO_LABEL,
    certify,
    checks_needed,
    conformal_sets,
    measured_accuracy,
)
from dubio._selective.risk import CertifiedRisk, lowest_rate
from dubio._tta.voting import Answers

_EVEN_CHANCE, _GOOD_CHANCE = 0.5, 0.8
_FAR_OFF = 0.02  # how far the mean confidence may lie outside the accuracy's interval without a note


def calibrate_run(run: Run, dataset: Dataset, device: str, max_error: float) -> Run:
    checked = _new_images(run, dataset.images, device)
    if checked is None:
        raise DubioError(
            "Certifying takes new images, which had no part in training or tuning. There are 0. "
            "`dubio review` draws a sample from a folder of them. The run is unchanged."
        )
    # Nothing that decides an answer may depend on the sample, or a second try would test another model.
    estimated = replace(run, certificate=None)
    parts = [checked, *filter(None, [_new_images(run, dataset.unlabelled, device)])]
    judged = [estimated.answer(sample) for sample in parts]
    answers = Answers(
        np.concatenate([each.labels for each, _ in judged]), np.concatenate([each.probabilities for each, _ in judged])
    )
    familiar = np.concatenate([each for _, each in judged])
    labels = np.concatenate([each.images.labels for each in parts])

    risk = certify(run.estimate.risk, answers, familiar, labels)
    if risk.level(max_error) is None:
        raise DubioError(f"{_shortfall(risk, max_error)} The run is unchanged.")
    answered = familiar & (answers.confidence >= risk.threshold(max_error))
    measured = _measured(answers, answered, labels)
    # The prediction sets are about every image, so only a sample that is checked in full can fit them.
    sets = run.estimate.sets if NO_LABEL in labels else conformal_sets(answers, labels)
    precision = checked.extractor.network.precision
    certificate = Certificate(run.estimate.calibration, risk, sets, precision, measured)
    return replace(run, settings=replace(run.settings, max_error=max_error), certificate=certificate)


def _measured(answers: Answers, answered: Array, labels: Array) -> Measured:
    accuracy, confidence = measured_accuracy(answers, labels), answers.confidence.mean()
    if accuracy and not accuracy.low - _FAR_OFF <= confidence <= accuracy.high + _FAR_OFF:
        note(
            f"The confidence averages {confidence:.0%} here, but {accuracy.estimate:.0%} are right. The certificate "
            "holds all the same. To mend the confidence, run `dubio tune` on other checked images, and certify again."
        )
    counts = (
        np.bincount(answers.labels[chosen], minlength=answers.probabilities.shape[1]).tolist()
        for chosen in (answered, answered & (answers.labels != labels))
    )
    return Measured(accuracy, *counts)


def _shortfall(risk: CertifiedRisk, max_error: float) -> str:
    lines = [f"--max-error {max_error:g} is not certified by {counted(risk.images, 'checked image')}."]
    if (lowest := lowest_rate(risk)) is not None:
        lines.append(
            f"The sample certifies --max-error {lowest:g} now, answering about "
            f"{risk.coverage[risk.level(lowest)]:.0%} of images. Pass that to use it."
        )
    likely, safe = (checks_needed(risk, max_error, chance) for chance in (_EVEN_CHANCE, _GOOD_CHANCE))
    if likely is None:
        lines.append("Even the surest answers are wrong too often on it: check their labels, or raise --max-error.")
    else:
        unlucky = "far more" if safe is None else f"{safe:,}"
        lines.append(
            f"At the errors seen so far, {max_error:g} takes about {likely:,} in all, or {unlucky} with bad luck. "
            "Add images to the sample and try again, as often as you like."
        )
    return "\n".join(lines)


def _new_images(run: Run, images: LabelledImages, device: str) -> HeldOut | None:
    """The bound counts each image as a fresh draw, so none may have chosen anything about the run."""
    trained = run.training_images.includes(images)
    tuned = run.was_tuned_on(images) & ~trained
    for step, used in {"training": trained, "tuning": tuned}.items():
        if used.any():
            note(f"Left out {counted(int(used.sum()), 'image')} that took part in {step}.")
    if (trained | tuned).all():
        return None
    sample = run.held_out(images.take(~trained & ~tuned), device)
    if (leaked := leaks_among(run, sample.images, sample.features[:, 0])).any():
        note(f"Left out {counted(int(leaked.sum()), 'near-duplicate')} of training images.")
    new = sample.take(~leaked)
    groups = groups_with_copies(new.images, new.features[:, 0])
    # One image of each group, as the others are no new draws. Its digest picks it at random, and the same on each try.
    shuffled = np.argsort(new.images.pixel_digests, kind="stable")
    kept = shuffled[np.unique(groups[shuffled], return_index=True)[1]]
    if len(kept) < len(new):
        note(f"Left out {counted(len(new) - len(kept), 'image')}, as copies and groups count once.")
    return new.take(np.sort(kept)) if len(kept) else None
