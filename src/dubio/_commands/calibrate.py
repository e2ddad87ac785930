"""`dubio calibrate`: certify the error rate of a run on a random sample with checked labels."""

from dataclasses import replace

import numpy as np

from dubio._console import counted, note
from dubio._data.dataset import Dataset, LabelledImages
from dubio._errors import DubioError
from dubio._run.run import Certificate, Run
from dubio._selective.certification import Pilot, certify_sample, images_needed, sample_needed


def calibrate_run(run: Run, dataset: Dataset, device: str, max_error: float) -> Run:
    images = _new_images(run, dataset.images)
    if len(images) < (fewest := images_needed(max_error)):
        raise DubioError(
            f"Certifying --max-error {max_error:g} takes at least {fewest:,} new images if every answer is right, and "
            f"several times as many if some are wrong. There are {len(images):,}. The run is unchanged."
        )
    sample, estimate = run.held_out(images, device), run.estimate
    drawn, familiar = sample.draw(estimate.views), ~run.ood.unfamiliar(sample.features[:, 0])
    pilot = Pilot(estimate.risk.thresholds, estimate.risk.coverage, estimate.risk.errors)
    calibration, risk, sets = certify_sample(
        drawn, familiar, images.labels, estimate.views, estimate.calibration, pilot, run.settings.seed
    )
    if risk.level(max_error) is None:
        needed = sample_needed(drawn, familiar, images.labels, estimate.views, calibration, max_error)
        cure = (
            "Even the surest answers are wrong too often on them: check their labels, or raise --max-error."
            if needed is None
            else f"At the error rates seen on them, that takes about {needed:,}. Add images, or raise --max-error."
        )
        raise DubioError(
            f"{len(images):,} images do not certify --max-error {max_error:g}. {cure} The run is unchanged."
        )
    settings = replace(run.settings, max_error=max_error)
    return replace(
        run, settings=settings, certificate=Certificate(calibration, risk, sets, sample.extractor.runtime.precision)
    )


def _new_images(run: Run, images: LabelledImages) -> LabelledImages:
    """The bound counts each image as a fresh draw, so none may have chosen anything about the run."""
    trained = run.training_images.includes(images)
    tuned = run.was_tuned_on(images) & ~trained
    for step, used in {"training": trained, "tuning": tuned}.items():
        if used.any():
            note(f"Left out {counted(int(used.sum()), 'image')} that took part in {step}.")
    new = images.take(~trained & ~tuned)
    # One image of each group, at random, as the others are no new draws. Copies of an image are in one group.
    shuffled = np.random.default_rng(run.settings.seed).permutation(len(new))
    kept = shuffled[np.unique(new.groups[shuffled], return_index=True)[1]]
    if len(kept) < len(new):
        note(f"Left out {counted(len(new) - len(kept), 'image')}, as copies and groups count once.")
    return new.take(np.sort(kept))
