"""`dubio train`, and its run folder: what may be replaced there, and what can be continued."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from dubio._console import note
from dubio._data.dataset import Dataset
from dubio._errors import DubioError
from dubio._files import CHECKPOINT_FILE, current, is_empty, writing
from dubio._processes import from_main
from dubio._report.gallery import Gallery, training_gallery
from dubio._report.training import read_gallery, save_with_report
from dubio._run.fitting import train_run
from dubio._run.folder import RECORD_FILE, Saved, load_run
from dubio._run.run import Run
from dubio._settings import TrainSettings
from dubio._training.checkpoint import Checkpoint


def check_destination(folder: Path, *, overwrite: bool, resume: bool = False) -> None:
    """Called before the long work, which a refusal at the end would waste."""
    from_main(lambda: _check(folder, overwrite, resume))


def train_in_memory(
    dataset: Dataset, settings: TrainSettings, checkpoint: Checkpoint | None = None
) -> tuple[Run, Gallery]:
    run, view_sample = train_run(dataset, settings, checkpoint=checkpoint)
    return run, from_main(lambda: training_gallery(run, dataset, view_sample))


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
    run, gallery = train_in_memory(dataset, settings, checkpoint)
    if not overwrite:
        from_main(lambda: _require_empty(folder))  # Another run may have been saved here meanwhile.
    saved = save_with_report(run, gallery, folder)
    checkpoint.remove()
    return run, gallery, saved


def _finished(folder: Path, dataset: Dataset, settings: TrainSettings) -> tuple[Run, Gallery, Saved]:
    """A job that always passes --resume may be started once more after it has ended."""
    run, saved = load_run(folder)
    images = dataset.images.take(dataset.split != "test")
    given = (replace(settings, device=run.settings.device), dataset.classes, images.digests, images.labels.tolist())
    if given != (run.settings, run.classes, run.training_images.digests, run.training_images.issues.given.tolist()):
        raise DubioError(
            f"{folder} holds a finished run on other data or options. Choose another --out, or pass --overwrite."
        )
    note(f"The training in {folder} has already finished.")
    return run, from_main(lambda: read_gallery(folder)), saved


def _check(folder: Path, overwrite: bool, resume: bool) -> None:
    with writing(folder):
        if folder.exists() and not folder.is_dir():
            raise DubioError(f"{folder} is a file, but a run is a folder. Choose another --out.")
        unfinished = (folder / CHECKPOINT_FILE).exists()
        if unfinished and not (overwrite or resume):
            raise DubioError(
                f"{folder} holds unfinished training. Pass --resume to continue it, or --overwrite to start again."
            )
        if not (overwrite or (resume and (unfinished or current(folder, RECORD_FILE).exists()))):
            _require_empty(folder)
        nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
        tempfile.TemporaryFile(dir=nearest).close()


def _require_empty(folder: Path) -> None:
    if folder.exists() and not is_empty(folder):
        holds = "already holds a run" if current(folder, RECORD_FILE).exists() else "is not empty"
        raise DubioError(f"{folder} {holds}. Choose another --out, or pass --overwrite.")
