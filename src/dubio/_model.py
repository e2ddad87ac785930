"""The public model, and the two ways to get one."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from dubio._commands.calibrate import calibrate_run
from dubio._commands.predict import predict
from dubio._commands.train import check_destination, train_in_memory, train_into
from dubio._commands.tune import tune_run
from dubio._console import note
from dubio._data.dataset import Dataset, read_dataset
from dubio._data.readers import list_images
from dubio._errors import DubioError
from dubio._inference.devices import choose_runtime, require_onnx
from dubio._processes import from_main, require_same_input
from dubio._report.evaluation import check_report_file, write_evaluation_report
from dubio._report.gallery import Gallery
from dubio._report.training import read_gallery, save_with_report
from dubio._run.evaluation import Evaluation
from dubio._run.folder import Saved, load_run
from dubio._run.run import Run
from dubio._run.summary import describe_run
from dubio._settings import DEFAULT_BINS, AnswerSettings, VoteRule, train_settings, validated

_PathLike = str | os.PathLike[str]


class Model:
    """A trained classifier. Get one from `dubio.train` or `dubio.load`.

    Wherever a method takes `data`, that is a folder of class folders, a table, a DataFrame, or a sequence of images
    with `labels`.
    """

    def __init__(self, _run: Run, _gallery: Gallery, _saved: Saved | None, _device: str) -> None:
        self._run, self._gallery, self._saved, self._device = _run, _gallery, _saved, _device

    def __repr__(self) -> str:
        return f"<dubio.Model {self._run.settings.model!r}, {len(self.classes)} classes>"

    @property
    def classes(self) -> list[str]:
        return list(self._run.classes)

    def summary(self) -> str:
        """How good the model is, in plain words."""
        return describe_run(self._run)

    def label_issues(self) -> pd.DataFrame:
        """A row for every training image, worst first: path, given, suggested, score, flagged."""
        return self._run.label_issues()

    def predict(
        self,
        images: object,
        *,
        max_error: float | None = None,
        views: int | None = None,
        vote: VoteRule | None = None,
        probabilities: bool = False,
        path_column: str | None = None,
    ) -> pd.DataFrame:
        """A row for every image: path, label, confidence, status, variance, views, candidates.

        `images` is a file, a folder, a table, a PIL image or an array, or a sequence of those.
        """
        options = AnswerSettings(max_error=max_error, views=views, vote=vote)
        return pd.concat(self._predictions(images, options, probabilities, path_column), ignore_index=True)

    def evaluate(
        self,
        data: object,
        labels: object = None,
        *,
        max_error: float | None = None,
        views: int | None = None,
        vote: VoteRule | None = None,
        bins: int = DEFAULT_BINS,
        report: _PathLike | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
    ) -> dict[str, Any]:
        """Accuracy, ECE and the other scores, taking the labels as true. `report` is an HTML file to write."""
        bins = validated("bins", bins, int)
        predictor = self._run.predictor(
            AnswerSettings(max_error=max_error, views=views, vote=vote), self._device, cached=True
        )
        if file := None if report is None else Path(report).expanduser():
            check_report_file(file)
        evaluation = Evaluation.of(self._run, predictor, self._read(data, labels, path_column, label_column))
        if file:
            write_evaluation_report(evaluation, bins, file)
        return evaluation.scores(bins)

    def tune(
        self,
        data: object,
        labels: object = None,
        *,
        views: int | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
    ) -> None:
        """Search the view settings again, up to `views` views, and recalibrate. Updates the run folder."""
        views = validated("views", views, int | None)
        self._update(tune_run(self._run, self._read(data, labels, path_column, label_column), self._device, views))

    def calibrate(
        self,
        data: object,
        labels: object = None,
        *,
        max_error: float | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
    ) -> None:
        """Certify the error rate on a random sample of new images with checked labels. Updates the run folder."""
        max_error = validated("max_error", max_error, float | None) or self._run.settings.max_error
        dataset = self._read(data, labels, path_column, label_column)
        self._update(calibrate_run(self._run, dataset, self._device, max_error))

    def export(
        self,
        out: _PathLike,
        *,
        int8: bool = False,
        check: object = None,
        max_error: float | None = None,
        views: int | None = None,
        vote: VoteRule | None = None,
    ) -> None:
        """Write the whole decision as one ONNX file, once it has matched `predict` on some images.

        Those are the report's thumbnails, or `check`, which takes what `predict` takes.
        """
        require_onnx("Export")
        from dubio._onnx import export

        options = AnswerSettings(max_error=max_error, views=views, vote=vote)
        export(
            self._run,
            Path(out).expanduser(),
            options,
            check,
            self._gallery.thumbnails(),
            int8=validated("int8", int8, bool),
        )

    def save(self, out: _PathLike, *, overwrite: bool = False) -> None:
        """Write a run folder, which from then on is this model's."""
        check_destination(folder := Path(out).expanduser(), overwrite=overwrite)
        self._saved = save_with_report(self._run, self._gallery, folder)

    def _predictions(
        self, images: object, options: AnswerSettings, probabilities: bool, path_column: str | None
    ) -> Iterator[pd.DataFrame]:
        names, sources = list_images(images, path_column=path_column)
        return predict(self._run.predictor(options, self._device), names, sources, probabilities)

    def _read(self, data: object, labels: object, path_column: str | None, label_column: str | None) -> Dataset:
        dataset = read_dataset(data, labels, path_column=path_column, label_column=label_column, classes=self.classes)
        return _announced(dataset)

    def _update(self, run: Run) -> None:
        if self._saved:
            self._saved = save_with_report(run, self._gallery, self._saved.folder, self._saved)
        self._run = run


def train(
    data: object,
    labels: object = None,
    *,
    out: _PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
    corrections: _PathLike | pd.DataFrame | None = None,
    config: _PathLike | None = None,
    **options: Any,
) -> Model:
    """Train, check the labels, tune the views and calibrate. With `out`, save the run there.

    With `resume`, continue the training that was interrupted in `out`, if there is any.
    `data` is a folder of class folders, a table, a DataFrame, or a sequence of images with `labels`.
    `options` are those of `dubio train --help`, such as `model="cnn9"`, `finetune=True` or `flip=False`.
    """
    settings = train_settings(options, config)
    choose_runtime(settings.device)
    folder = None if out is None else Path(out).expanduser()
    if folder is not None:
        _refuse_inside(folder, data)
        check_destination(folder, overwrite=overwrite, resume=resume)
    elif resume:
        raise DubioError("`resume` needs `out`, the folder of the interrupted training.")
    dataset = read_dataset(
        data,
        labels,
        path_column=settings.path_column,
        label_column=settings.label_column,
        group=settings.group,
        corrections=corrections,
    )
    if folder is None:
        return Model(*train_in_memory(_announced(dataset), settings), None, settings.device)
    trained = train_into(folder, _announced(dataset), settings, overwrite=overwrite, resume=resume)
    return Model(*trained, settings.device)


def load(run: _PathLike, *, device: str = "auto") -> Model:
    """Open a run folder. It needs no network and none of the training images."""
    choose_runtime(device)
    loaded, saved = load_run(folder := Path(run).expanduser())
    return Model(loaded, from_main(lambda: read_gallery(folder)), saved, device)


def _announced(dataset: Dataset) -> Dataset:
    require_same_input(dataset.fingerprint())
    note(dataset.summary())
    return dataset


def _refuse_inside(out: Path, data: object) -> None:
    if isinstance(data, str | os.PathLike) and out.resolve().is_relative_to(Path(data).expanduser().resolve()):
        raise DubioError(f"{out} is inside {data}, where it would be taken for a class. Choose another --out.")
