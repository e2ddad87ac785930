"""`dubio tune`: search the views of a run again on other images, and recalibrate."""

from dataclasses import replace

from dubio._console import counted, note
from dubio._data.dataset import Dataset
from dubio._errors import DubioError
from dubio._out_of_fold import LEARNT
from dubio._run.fitting import fit_estimate
from dubio._run.run import Run

_FEWEST_TO_TUNE = 50


def tune_run(run: Run, dataset: Dataset, device: str, views: int | None) -> Run:
    images = dataset.images if set(dataset.split) == {"test"} else dataset.images.take(dataset.split != "test")
    learnt = run.training_images.folds_of(images) == LEARNT
    if learnt.any():
        note(f"Left out {counted(int(learnt.sum()), 'image')} that the network was trained on.")
    images = images.take(~learnt)
    if len(images) < _FEWEST_TO_TUNE:
        raise DubioError(
            f"Tuning needs at least {_FEWEST_TO_TUNE} images that the network was not trained on, and there are "
            f"{len(images)}. The run is unchanged."
        )
    estimate, _ = fit_estimate(run.held_out(images, device), None, run.settings, tune=True, views=views)
    if run.certificate:
        note("The certificate held for the earlier settings only. Run `dubio calibrate` again to renew it.")
    return replace(run, estimate=estimate, certificate=None, tuned_on=run.tuned_on.union(images.pixel_digests))
