"""Fitting a saved run's decisions again on other images: `tune` and `calibrate`."""

from dataclasses import replace

import numpy as np

from dubio._console import note
from dubio._data.dataset import Dataset, LabelledImages
from dubio._data.text import counted
from dubio._engine.devices import INT8
from dubio._engine.held_out import HeldOut
from dubio._errors import DubioError
from dubio._stats.certification import Pilot, certify_sample, images_needed, sample_needed
from dubio._workflows.estimating import fit_estimate
from dubio._workflows.run import LEARNT, Certificate, Run

_FEWEST_TO_TUNE = 50


def tune_run(run: Run, dataset: Dataset, device: str, views: int | None) -> Run:
    images = dataset.images if set(dataset.split) == {"test"} else dataset.images.take(dataset.split != "test")
    learnt = run.seen.members_for(images.digests) == LEARNT
    if learnt.any():
        note(f"Left out {counted(int(learnt.sum()), 'image')} that the network was trained on.")
    images = images.take(~learnt)
    if len(images) < _FEWEST_TO_TUNE:
        raise DubioError(
            f"Tuning needs at least {_FEWEST_TO_TUNE} images that the network was not trained on, and there are "
            f"{len(images)}. The run is unchanged."
        )
    estimate, _ = fit_estimate(_held_out(run, images, device), None, run.settings, tune=True, views=views)
    if run.certificate:
        note("The certificate held for the earlier settings only. Run `dubio calibrate` again to renew it.")
    return replace(run, estimate=estimate, certificate=None)


def calibrate_run(run: Run, dataset: Dataset, device: str, max_error: float) -> Run:
    images = _new_images(run, dataset.images)
    if len(images) < (fewest := images_needed(max_error)):
        raise DubioError(
            f"Certifying --max-error {max_error:g} takes at least {fewest:,} new images if every answer is right, and "
            f"several times as many if some are wrong. There are {len(images):,}. The run is unchanged."
        )
    sample, estimate = _held_out(run, images, device), run.estimate
    evidence, familiar = sample.evidence(estimate.views), ~run.novelty.unfamiliar(sample.features[:, 0])
    pilot = Pilot(estimate.promise.thresholds, estimate.promise.answered, estimate.promise.errors)
    calibration, promise = certify_sample(
        evidence, familiar, images.labels, estimate.views, estimate.calibration, pilot, run.settings.seed
    )
    if promise.level(max_error) is None:
        needed = sample_needed(evidence, familiar, images.labels, estimate.views, calibration, max_error)
        cure = (
            "Even the surest answers are wrong too often on them: check their labels, or raise --max-error."
            if needed is None
            else f"At the error rates seen on them, that takes about {needed:,}. Add images, or raise --max-error."
        )
        raise DubioError(
            f"{len(images):,} images do not certify --max-error {max_error:g}. {cure} The run is unchanged."
        )
    settings = replace(run.settings, max_error=max_error)
    return replace(run, settings=settings, certificate=Certificate(calibration, promise, device == INT8))


def _new_images(run: Run, images: LabelledImages) -> LabelledImages:
    """The bound counts each image as a fresh draw."""
    seen = run.seen.includes(images.digests)
    if seen.any():
        note(f"Left out {counted(int(seen.sum()), 'image')} that took part in training.")
    new = images.take(~seen)
    _, first = np.unique(new.digests, return_index=True)
    if len(first) < len(new):
        note(f"Left out {counted(len(new) - len(first), 'duplicate')}.")
    return new.take(np.sort(first))


def _held_out(run: Run, images: LabelledImages, device: str) -> HeldOut:
    extractor = run.extractor(device, cached=True)
    return HeldOut(run.classifier, extractor, images, run.seen.members_for(images.digests), extractor.of(images))
