"""`dubio train`, and its run folder: what may be replaced there, and what can be continued."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from dubio._console import note
from dubio._data.dataset import Dataset
from dubio._errors import DubioError
from dubio._files import CHECKPOINT_FILE, current, is_empty, writing
from dubio._processes import from_main
from dubio._report.cards import training_gallery
from dubio._report.findings import with_findings
from dubio._report.gallery import Gallery, read_gallery
from dubio._report.training import claimed_for_saving, save_with_report
from dubio._run.changes import changes_since
from dubio._run.fitting import train_run
from dubio._run.folder import RECORD_FILE, Saved, load_run
from dubio._run.run import Run
from dubio._run.suggestions import suggest_labels
from dubio._run.zero_shot import is_zero_shot, zero_shot_run
from dubio._settings import TrainSettings, user_path
from dubio._training.checkpoint import Checkpoint


@contextmanager
def destination(folder: Path, *, overwrite: bool, resume: bool = False) -> Iterator[None]:
    """Hold the folder for a new run. It is checked before the long work, which a refusal at the end would waste."""
    if from_main(lambda: os.path.isfile(folder)):  # noqa: PTH113 - `Path.is_file` raises for a folder without rights.
        raise DubioError(f"{folder} is a file, but a run is a folder. Choose another --out.")
    with claimed_for_saving(folder):
        from_main(lambda: _check(folder, overwrite, resume))
        yield


def earlier_digests(out: Path | None, corrections: object) -> dict[str, str]:
    """What each name held in the run that is being replaced, and in the run whose folder the corrections are in."""
    beside = user_path("corrections", corrections).parent if isinstance(corrections, str | os.PathLike) else None
    digests: dict[str, str] = {}
    for folder in filter(None, (out, beside)):
        with suppress(DubioError):
            images = load_run(folder)[0].training_images
            digests |= zip(images.names, images.digests, strict=True)
    return digests


def train_in_memory(
    dataset: Dataset, settings: TrainSettings, checkpoint: Checkpoint | None = None
) -> tuple[Run, Gallery]:
    if is_zero_shot(dataset):
        run, byproducts = zero_shot_run(dataset, settings), None
    else:
        run, byproducts = train_run(dataset, settings, checkpoint=checkpoint)
    suggestions = suggest_labels(run, dataset.unlabelled)

    def gallery() -> Gallery:
        return with_findings(training_gallery(run, dataset, byproducts, suggestions), dataset, run.image_issues or [])

    return run, from_main(gallery)


def train_into(
    folder: Path, dataset: Dataset, settings: TrainSettings, *, overwrite: bool, resume: bool
) -> tuple[Run, Gallery, Saved]:
    checkpoint = Checkpoint(folder, dataset, settings)
    # Whoever began the unfinished training was allowed to replace the run beside it.
    overwrite = overwrite or (resume and from_main((folder / CHECKPOINT_FILE).exists))
    if resume and not overwrite and from_main(current(folder, RECORD_FILE).exists):
        return _finished(folder, dataset, settings)
    if resume:
        checkpoint.check()
    else:
        checkpoint.remove()
    run, gallery = _following(folder, *train_in_memory(dataset, settings, checkpoint))
    saved = save_with_report(run, gallery, folder)
    checkpoint.remove()
    return run, gallery, saved


def _following(folder: Path, run: Run, gallery: Gallery) -> tuple[Run, Gallery]:
    """A run that replaces one on the same images says what has changed, and its report takes over the review."""
    with suppress(DubioError):  # There may be no earlier run, or a damaged one.
        earlier = load_run(folder)[0]
        # A training that was stopped just after it had saved its run replaces that very run when it resumes.
        itself = bool(run.history) and earlier.history == run.history
        run = replace(run, changes=earlier.changes if itself else changes_since(earlier, run))
        if run.changes:
            gallery = replace(gallery, key=from_main(lambda: read_gallery(folder)).key or gallery.key)
    return run, gallery


def _finished(folder: Path, dataset: Dataset, settings: TrainSettings) -> tuple[Run, Gallery, Saved]:
    """A job that always passes --resume may be started once more after it has ended."""
    run, saved = load_run(folder)
    images = dataset.images.take(dataset.split != "test")
    # Training may have switched mirroring off, or kept the frozen backbone.
    settings = settings.without_finetuning() if run.history and run.settings.frozen else settings
    settings = replace(settings, device=run.settings.device, flip=settings.flip and run.settings.flip)
    given = (settings, dataset.classes, dataset.named, images.digests, images.labels.tolist())
    trained = run.training_images
    if given != (run.settings, run.classes, run.named, trained.digests, trained.issues.given.tolist()):
        raise DubioError(
            f"{folder} holds a finished run on other data or options. Choose another --out, or pass --overwrite."
        )
    note(f"The training in {folder} has already finished.")
    return run, from_main(lambda: read_gallery(folder)), saved


def _check(folder: Path, overwrite: bool, resume: bool) -> None:
    with writing(folder):
        unfinished = (folder / CHECKPOINT_FILE).exists()
        if unfinished and not (overwrite or resume):
            raise DubioError(
                f"{folder} holds unfinished training. Pass --resume to continue it, or --overwrite to start again."
            )
        finished = current(folder, RECORD_FILE).exists()
        if not (overwrite or (resume and (unfinished or finished)) or is_empty(folder)):
            holds = "already holds a run" if finished else "is not empty"
            raise DubioError(f"{folder} {holds}. Choose another --out, or pass --overwrite.")
