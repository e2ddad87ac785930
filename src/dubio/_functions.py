"""The public functions. Each imports what takes seconds to load only when it is called."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from dubio._audit.issues import issue_table
from dubio._data.dataset import Dataset
from dubio._data.destinations import refuse_inside
from dubio._data.paths import is_path
from dubio._data.readers import image_folder
from dubio._data.readers.options import ReadOptions
from dubio._data.reading import announced, read_dataset, read_every_image
from dubio._data.unlabelled import unlabelled_folder
from dubio._errors import ArgumentError, DubioError
from dubio._model import LabelMap, Model, PathLike
from dubio._processes import from_main, process_count
from dubio._report.gallery import read_gallery
from dubio._run.folder import load_run
from dubio._settings import (
    TrainSettings,
    column_name,
    switch,
    train_settings,
    user_path,
    validated,
)

if TYPE_CHECKING:
    import torch


def train(
    data: object,
    labels: object = None,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
    corrections: PathLike | pd.DataFrame | None = None,
    unlabelled: PathLike | None = None,
    image_root: PathLike | None = None,
    label_map: LabelMap | None = None,
    classes: Iterable[str] | Mapping[Any, str | None] | PathLike | None = None,
    config: PathLike | None = None,
    **options: Any,
) -> Model:
    """Train a classifier from labels that may be wrong, judge those labels, tune the views and calibrate.

    Args:
        data: A folder, a table, a DataFrame, a Hugging Face or torchvision data set, or a list of those. With `labels`,
            a sequence of paths, bytes, PIL images, arrays or tensors.
        labels: A label for each image, if `data` is a sequence of images.
        out: The folder to save the run in. By default it is not saved.
        overwrite: Replace the run in that folder.
        resume: Continue the training that was interrupted in that folder, if there is any.
        corrections: A table of path and label, with labels that a person has checked.
        unlabelled: A folder of images to suggest labels for. Those that `data` lists keep their labels.
        image_root: The folder that holds a table's images, if they are not found by themselves.
        label_map: New names for labels, such as `{'kitten': 'cat', 'Skip': None}`. None leaves the images out.
        classes: For a model with a text tower: the class names, so that images need no labels, or descriptions such as
            `{'B7': 'a photo of a cracked tile'}`. A text file may hold a NAME or NAME=DESCRIPTION on each line.
        config: A TOML file with options. Keywords override it.
        options: Those of `dubio train --help`, such as `model="cnn9"`, `finetune=True` or `flip=False`.

    Returns:
        The trained model.

    Example:
        >>> model = dubio.train("photos/", out="runs/shop", flip=False)
    """
    from dubio._commands.train import destination, earlier_digests, train_in_memory, train_into
    from dubio._training import check_settings

    settings = train_settings(options, config)
    check_settings(settings)
    overwrite, resume = switch("overwrite", overwrite), switch("resume", resume)
    folder = None if out is None else user_path("out", out)

    def read() -> Dataset:
        dataset = read_dataset(
            data,
            labels,
            path_column=settings.path_column,
            label_column=settings.label_column,
            group=settings.group,
            annotator=settings.annotator,
            image_root=image_root,
            label_map=label_map,
            corrections=corrections,
            earlier_digests=lambda: earlier_digests(folder, corrections),
            names=classes,
            unlabelled_in=unlabelled_folder(unlabelled),
            out=folder,
        )
        return announced(dataset)

    if folder is None:
        if resume:
            raise DubioError("`resume` needs `out`, the folder of the interrupted training.")
        return Model(*train_in_memory(read(), settings), None, settings.device)
    _refuse_inside_any(folder, [*_sources(data, labels), unlabelled])
    with destination(folder, overwrite=overwrite, resume=resume):
        return Model(*train_into(folder, read(), settings, overwrite=overwrite, resume=resume), settings.device)


def audit(
    data: object,
    labels: object = None,
    *,
    out: PathLike | None = None,
    model: str = TrainSettings.model,
    image_size: int | None = None,
    device: "str | torch.device" = "auto",
    mixed_precision: bool | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    annotator: str | None = None,
    image_root: PathLike | None = None,
    label_map: LabelMap | None = None,
) -> pd.DataFrame:
    """Find copies, leaks between splits, outliers, and blank, dark or blurry images. `train` does this too.

    Args:
        data: The images, in any form that `train` takes. They need no labels.
        labels: A label for each image, if `data` is a sequence of images.
        out: A folder for image_issues.csv and audit.html, on which you keep or drop each finding.
        model: The pretrained model whose features are compared, as in `train`.
        image_size: The side to which images are resized for it. By default its own.
        device: auto, cpu, cuda, cuda:1, mps, or cpu-int8 for speed without a GPU.
        mixed_precision: Compute in 16 bits, as in `train`.
        path_column: The table's column of image paths, if it is not found by itself.
        label_column: The table's column of labels, if it is not found by itself.
        annotator: The table's column that says who gave each label.
        image_root: The folder that holds a table's images, if they are not found by themselves.
        label_map: New names for labels, such as `{'kitten': 'cat', 'Skip': None}`. None leaves the images out.

    Returns:
        A row for each finding: path, issue, score and related.

    Example:
        >>> findings = dubio.audit("photos/", out="audit")
    """
    from dubio._commands.audit import audit_data, audit_destination
    from dubio._training import check_settings

    options = {"model": model, "image_size": image_size, "device": device, "mixed_precision": mixed_precision}
    if (settings := train_settings(options, None)).from_scratch:
        raise ArgumentError(f"--model {model} has not been trained, and the audit needs features. Choose another.")
    check_settings(settings)
    columns = column_name("path_column", path_column), column_name("label_column", label_column)
    folder = None if out is None else user_path("out", out)
    reading = ReadOptions(*columns, annotator=column_name("annotator", annotator), image_root=image_folder(image_root))
    if folder:
        _refuse_inside_any(folder, _sources(data, labels))
    with audit_destination(folder) if folder else nullcontext():
        dataset = read_every_image(data, labels, reading, label_map, folder)
        return issue_table(audit_data(dataset, settings, folder))


def load(run: PathLike, *, device: "str | torch.device" = "auto") -> Model:
    """Open a run folder of this or any earlier release. It needs no network and none of the training images.

    Args:
        run: The folder that `train` or `Model.save` wrote.
        device: auto keeps the precision that the run was calibrated in. Or cpu (float32), cpu-int8, cuda, cuda:1, mps,
            or a `torch.device`.

    Returns:
        The model.

    Example:
        >>> model = dubio.load("runs/shop", device="cpu")
    """
    name, folder = validated("device", device, str), user_path("run", run)
    if process_count() > 1:  # The processes meet before they read anything.
        from dubio._inference.hardware import check_device

        check_device(name)
    loaded, saved = load_run(folder)
    loaded.network(name)  # A device or a network that cannot be used is refused now.
    return Model(loaded, from_main(lambda: read_gallery(folder)), saved, name)


def _sources(data: object, labels: object) -> list[object]:
    return list(data) if labels is None and isinstance(data, list | tuple) else [data]


def _refuse_inside_any(out: Path, sources: list[object]) -> None:
    for source in filter(is_path, sources):
        refuse_inside(out, user_path("data", source))
