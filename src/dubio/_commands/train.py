"""`dubio train`, and its run folder: what may be replaced there, and what can be continued."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dubio._arrays import Array
from dubio._console import note
from dubio._data.checks import Check, deciding_rows, remembered, since_forgetting
from dubio._data.dataset import Dataset, LabelledImages
from dubio._data.destinations import refuse_inside_any, sources_of
from dubio._data.matching import History
from dubio._data.paths import expanded, is_folder, is_path
from dubio._data.reading import announced, read_dataset
from dubio._errors import ArgumentError, DubioError
from dubio._files import CHECKPOINT_FILE, current, is_empty, writing
from dubio._large import stacked
from dubio._processes import from_main
from dubio._report.cards import training_gallery
from dubio._report.findings import with_findings
from dubio._report.gallery import Gallery, read_gallery
from dubio._report.training import claimed_for_saving, save_with_report
from dubio._run.added import added_entries
from dubio._run.changes import changes_since
from dubio._run.check_log import read_checks
from dubio._run.evaluation import with_test_scores
from dubio._run.fitting import train_run
from dubio._run.folder import RECORD_FILE, Saved, load_run
from dubio._run.options import Options, Source
from dubio._run.run import Run, TrainingImages, spelt_limits
from dubio._run.store import Store
from dubio._run.suggestions import suggest_labels
from dubio._run.tag_evaluation import with_test_f1
from dubio._run.tag_fitting import TagSet
from dubio._run.tag_run import TagRun
from dubio._run.zero_shot import is_zero_shot, zero_shot_run
from dubio._settings import TrainSettings, user_path
from dubio._training import check_settings
from dubio._training.checkpoint import Checkpoint


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of one training."""

    data: object
    labels: object = None
    settings: TrainSettings
    corrections: object
    unlabelled: Path | None
    image_root: Path | None
    label_map: dict[str, str]
    classes: object
    overwrite: bool
    resume: bool
    forget_checks: bool = False
    gone: Sequence[Path] = ()  # the earlier run's sources that `data` takes the place of


def train_model(request: Request, folder: Path | None, earlier: Run | None = None) -> tuple[Run, Gallery, Saved | None]:
    """`earlier` is the run in the folder, if the caller has loaded it already."""
    check_settings(request.settings)
    if folder is None:
        if request.resume:
            raise DubioError("`resume` needs `out`, the folder of the interrupted training.")
        return *train_in_memory(_read(request, None, None), _options(request, None)), None
    refuse_inside_any(folder, [*sources_of(request.data, request.labels), request.unlabelled])
    with destination(folder, overwrite=request.overwrite, resume=request.resume):
        earlier = earlier or _run_in(folder)
        dataset, options = _read(request, folder, earlier), _options(request, folder)
        return train_into(folder, dataset, options, earlier, overwrite=request.overwrite, resume=request.resume)


def _read(request: Request, folder: Path | None, earlier: Run | None) -> Dataset:
    settings = request.settings
    if settings.multi_label and request.classes is not None:
        raise ArgumentError(
            "--classes does not go with --multi-label, as names tell which one class fits. Leave it out."
        )
    if (
        earlier
        and earlier.settings.multi_label != settings.multi_label
        and not request.forget_checks
        and remembered(earlier.checks, answers=True)
    ):
        raise ArgumentError(
            f"The checks in {folder} are of a run {'without' if settings.multi_label else 'with'} --multi-label, and "
            "answer another question. Choose another --out, or pass --forget-checks."
        )
    dataset = read_dataset(
        request.data,
        request.labels,
        path_column=settings.path_column,
        label_column=settings.label_column,
        group=settings.group,
        annotator=settings.annotator,
        image_root=request.image_root,
        label_map=request.label_map,
        corrections=request.corrections,
        history=_history(request, folder, earlier),
        names=request.classes,
        unlabelled_in=request.unlabelled,
        added=added_entries(folder) if folder and not request.forget_checks else (),
        out=folder,
        multi_label=settings.multi_label,
        known=store.known_files() if earlier and (store := earlier.store()) else None,
    )
    if request.gone and earlier:
        before = set(earlier.training_images.pixel_digests)
        if 2 * len(before.intersection(dataset.images.pixel_digests)) < len(before):
            raise DubioError(
                f"{request.gone[0]} is gone, and the other data lacks most of the run's images. Pass its new place. "
                "To train without them, use `dubio train --overwrite`, which keeps the checks too."
            )
    return announced(dataset)


def _options(request: Request, folder: Path | None) -> Options:
    def source(path: Path | None) -> Source | None:
        return Source.of(path, folder) if path else None

    data, model = sources_of(request.data, request.labels), request.settings.model
    paths = [Source.of(user_path("data", each), folder) for each in data] if all(map(is_path, data)) else []
    local_model = source(expanded(model)) if is_folder(expanded(model)) else None
    return Options(
        paths, source(request.image_root), source(request.unlabelled), local_model, request.label_map, request.settings
    )


@contextmanager
def destination(folder: Path, *, overwrite: bool, resume: bool = False) -> Iterator[None]:
    """Hold the folder for a new run. It is checked before the long work, which a refusal at the end would waste."""
    if from_main(lambda: os.path.isfile(folder)):  # noqa: PTH113 - `Path.is_file` raises for a folder without rights.
        raise DubioError(f"{folder} is a file, but a run is a folder. Choose another --out.")
    with claimed_for_saving(folder):
        from_main(lambda: _check(folder, overwrite, resume))
        yield


def _history(request: Request, out: Path | None, earlier: Run | None) -> History:
    """The checks in `out`, even if its run is damaged. Corrections go by the paths of the run that they lie in."""
    history = earlier.history_of_checks() if earlier else History(from_main(lambda: read_checks(out)) if out else ())
    beside = user_path("corrections", request.corrections).parent if is_path(request.corrections) else None
    if beside and not (out and beside.resolve() == out.resolve()) and (other := _run_in(beside)):
        seen = other.history_of_checks()
        history = replace(history, images=seen.images, thumbnail=seen.thumbnail)
    if request.forget_checks and since_forgetting(history.checks):
        history = replace(history, checks=[*history.checks, Check("", "forget")])
    return history


def _run_in(folder: Path) -> Run | None:
    with suppress(DubioError):
        return load_run(folder)[0]
    return None


def train_in_memory(
    dataset: Dataset, options: Options, checkpoint: Checkpoint | None = None, earlier: Run | None = None
) -> tuple[Run, Gallery]:
    settings = _with_limits_spelt(options.settings, dataset)
    if is_zero_shot(dataset):
        run, details = zero_shot_run(dataset, settings), None
    else:
        run, details = train_run(dataset, settings, checkpoint, earlier=earlier)
    suggestions = suggest_labels(run, dataset.unlabelled)
    run = replace(run, checks=dataset.checks, options=options)
    if details:
        audited, features = details.dataset, details.record.features
        if suggestions:
            features = stacked(features, suggestions.features)
        else:
            audited = replace(audited, unlabelled=LabelledImages.of())
        run = replace(
            run, kept_store=Store.of(audited, features, details.encoder, details.searches) + details.without_class
        )
        run = with_test_f1(run, dataset) if isinstance(run, TagRun) else with_test_scores(run, dataset)

    def gallery() -> Gallery:
        return with_findings(training_gallery(run, dataset, details, suggestions), dataset, run.image_issues or [])

    return run, from_main(gallery)


def _with_limits_spelt(settings: TrainSettings, dataset: Dataset) -> TrainSettings:
    names = TagSet.of(dataset).tags if settings.multi_label and settings.max_miss else dataset.classes
    return replace(settings, max_miss=spelt_limits(names, settings.max_miss))


def train_into(
    folder: Path, dataset: Dataset, options: Options, earlier: Run | None, *, overwrite: bool, resume: bool
) -> tuple[Run, Gallery, Saved]:
    settings = _with_limits_spelt(options.settings, dataset)
    checkpoint = Checkpoint(folder, dataset, settings)
    # Whoever began the unfinished training was allowed to replace the run beside it.
    overwrite = overwrite or (resume and from_main((folder / CHECKPOINT_FILE).exists))
    if resume and not overwrite and from_main(current(folder, RECORD_FILE).exists):
        return _finished(folder, dataset, settings)
    if resume:
        checkpoint.check()
    else:
        checkpoint.remove()
    run, gallery = _following(folder, earlier, *train_in_memory(dataset, options, checkpoint, earlier))
    saved = save_with_report(run, gallery, folder)
    checkpoint.remove()
    return run, gallery, saved


def _following(folder: Path, earlier: Run | None, run: Run, gallery: Gallery) -> tuple[Run, Gallery]:
    """A run that replaces one on the same images says what has changed, and its report takes over the review."""
    if earlier is None:
        return run, gallery
    with suppress(DubioError):  # Its gallery may be damaged.
        # A training that was stopped just after it had saved its run replaces that very run when it resumes.
        itself = bool(run.history) and earlier.history == run.history
        run = replace(run, changes=earlier.changes if itself else changes_since(earlier, run))
        if run.changes:
            gallery = replace(gallery, key=from_main(lambda: read_gallery(folder)).key or gallery.key)
    return run, gallery


def _finished(folder: Path, dataset: Dataset, settings: TrainSettings) -> tuple[Run, Gallery, Saved]:
    """A job that always passes --resume may be started once more after it has ended."""
    run, saved = load_run(folder)
    # Training may have switched mirroring off, or kept the frozen backbone.
    settings = settings.without_finetuning() if run.history and run.settings.frozen else settings
    settings = replace(settings, device=run.settings.device, flip=settings.flip and run.settings.flip)
    if (settings, dataset.named) != (run.settings, run.named) or not _has_same_labels(run, dataset):
        raise DubioError(
            f"{folder} holds a finished run on other data, checks or options. Pass --overwrite, or another --out."
        )
    note(f"The training in {folder} has already finished.")
    return run, from_main(lambda: read_gallery(folder)), saved


def _has_same_labels(run: Run, dataset: Dataset) -> bool:
    """A run that cannot be refitted may hold checks that it has not learnt. They make no difference here."""
    if run.settings.multi_label:
        return TagSet.of(dataset).was_learnt_by(run)
    images, trained = dataset.images.take(dataset.split != "test"), run.training_images
    own_checks = run.checks if dataset.checks == run.checks else []

    def undecided(rows: LabelledImages | TrainingImages, classes: list[str], labels: Array) -> list[object]:
        found = deciding_rows(own_checks, rows.names, rows.digests, rows.pixel_digests)
        each = zip(found, rows.digests, labels, rows.checked, strict=True)
        return [(digest, classes[label], checked) for check, digest, label, checked in each if not check]

    same = undecided(images, dataset.classes, images.labels) == undecided(trained, run.classes, trained.issues.given)
    return same and set(trained.digests) <= {*images.digests, *dataset.dropped.values()}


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
