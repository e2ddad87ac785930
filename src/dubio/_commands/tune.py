"""`dubio tune`: search the views of a run again on other images, and recalibrate."""

from dataclasses import replace

import numpy as np

from dubio._console import counted, note
from dubio._data.checks import Check
from dubio._data.dataset import Dataset
from dubio._data.splits import describe_known_groups
from dubio._errors import DubioError
from dubio._noise.fit import evidence_of
from dubio._out_of_fold import LEARNT
from dubio._processes import from_main
from dubio._run.auditing import groups_with_copies
from dubio._run.estimating import fit_estimate
from dubio._run.leaks import Leak, leaks_among
from dubio._run.run import Run
from dubio._run.training_set import labels_of

_FEWEST_TO_TUNE = 50


def tune_run(run: Run, dataset: Dataset, checks: list[Check], device: str, views: int | None) -> Run:
    images = dataset.images if set(dataset.split) == {"test"} else dataset.images.take(dataset.split != "test")
    learnt = run.training_images.folds_of(images) == LEARNT
    if learnt.any():
        note(f"Left out {counted(int(learnt.sum()), 'image')} that the network was trained on.")
    first, image_of_row = (images := images.take(~learnt)).distinct()
    _require_enough(len(first))
    held_out = run.held_out(images.take(first), device)
    # A training image has a head that never learnt it, but a copy of it would be judged by them all.
    leaks = leaks_among(run, held_out.images, held_out.features[:, 0])
    leaked = np.isin(leaks, (Leak.GROUP, Leak.COPY))
    if mates := int(np.sum(leaks == Leak.GROUP)):
        note(describe_known_groups(mates, run.settings.group))
    if copies := int(np.sum(leaks == Leak.COPY)):
        note(f"Left out {counted(copies, 'image')} of which training had a copy or another shot.")
    held_out, images = held_out.take(~leaked), images.take(~leaked[image_of_row])
    _require_enough(len(held_out))
    labels, every = labels_of(images, run.classes, checks)[0], np.ones(len(held_out), bool)
    labels = replace(labels, groups=groups_with_copies(held_out.images, held_out.features[:, 0]))
    # These labels may be by other people than the training labels, so they get a noise model of their own.
    logits, features, allowed = held_out.whole.logits[:, 0], held_out.features[:, 0], run.settings.noise_model
    evidence = from_main(lambda: evidence_of(logits, labels, features, allow_mistakes=allowed))
    estimate, _ = fit_estimate(held_out, evidence, every, run.settings, tune=True, views=views, thorough=True)
    if run.certificate:
        note("The certificate held for the earlier settings only. Run `dubio calibrate` again to renew it.")
    digests, groups = run.tuned_on.union(images.pixel_digests), run.tuned_groups.union(filter(None, images.group_names))
    return replace(run, estimate=estimate, certificate=None, tuned_on=digests, tuned_groups=groups)


def _require_enough(count: int) -> None:
    if count < _FEWEST_TO_TUNE:
        raise DubioError(
            f"Tuning needs at least {_FEWEST_TO_TUNE} images that the network was not trained on, and there are "
            f"{count}. The run is unchanged."
        )
