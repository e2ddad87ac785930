"""`dubio tune`: search the views of a run again on other images, and recalibrate."""

from dataclasses import replace

import numpy as np

from dubio._console import counted, note
from dubio._data.dataset import Dataset
from dubio._errors import DubioError
from dubio._noise.fit import evidence_of
from dubio._out_of_fold import LEARNT
from dubio._processes import from_main
from dubio._run.estimating import fit_estimate, labels_of
from dubio._run.run import Run

_FEWEST_TO_TUNE = 50


def tune_run(run: Run, dataset: Dataset, device: str, views: int | None) -> Run:
    images = dataset.images if set(dataset.split) == {"test"} else dataset.images.take(dataset.split != "test")
    learnt = run.training_images.folds_of(images) == LEARNT
    if learnt.any():
        note(f"Left out {counted(int(learnt.sum()), 'image')} that the network was trained on.")
    images = images.take(~learnt)
    first, labels = images.distinct()[0], labels_of(images, run.classes)[0]
    if len(first) < _FEWEST_TO_TUNE:
        raise DubioError(
            f"Tuning needs at least {_FEWEST_TO_TUNE} images that the network was not trained on, and there are "
            f"{len(first)}. The run is unchanged."
        )
    held_out, every = run.held_out(images.take(first), device), np.ones(len(first), bool)
    # These labels may be by other people than the training labels, so they get a noise model of their own.
    evidence = from_main(
        lambda: evidence_of(held_out.whole.logits[:, 0], labels, allow_mistakes=run.settings.noise_model)
    )
    estimate, _ = fit_estimate(held_out, evidence, every, run.settings, tune=True, views=views, thorough=True)
    if run.certificate:
        note("The certificate held for the earlier settings only. Run `dubio calibrate` again to renew it.")
    return replace(run, estimate=estimate, certificate=None, tuned_on=run.tuned_on.union(images.pixel_digests))
