"""The public functions. Each imports what takes seconds to load only when it is called."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import pandas as pd

from dubio._audit.issues import issue_table
from dubio._data.destinations import refuse_inside_any, sources_of
from dubio._data.readers import image_folder
from dubio._data.readers.options import ReadOptions
from dubio._data.reading import checked_map, read_every_image
from dubio._data.unlabelled import unlabelled_folder
from dubio._errors import ArgumentError
from dubio._model import LabelMap, Model, PathLike
from dubio._processes import from_main, process_count
from dubio._report.gallery import read_gallery
from dubio._run.folder import Saved, load_run
from dubio._run.run import Run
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
    forget_checks: bool = False,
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
        overwrite: Replace the run in that folder. Its checks stay.
        resume: Continue the training that was interrupted in that folder, if there is any.
        forget_checks: Train without the checks that the run in that folder has been given.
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
    from dubio._commands.train import Request, train_model

    folder = None if out is None else user_path("out", out)
    request = Request(
        data=data,
        labels=labels,
        settings=train_settings(options, config),
        corrections=corrections,
        unlabelled=unlabelled_folder(unlabelled),
        image_root=image_folder(image_root),
        label_map=checked_map(label_map),
        classes=classes,
        overwrite=switch("overwrite", overwrite),
        resume=switch("resume", resume),
        forget_checks=switch("forget_checks", forget_checks),
    )
    return Model(*train_model(request, folder), request.settings.device)


def update(
    run: PathLike,
    data: PathLike | Sequence[PathLike] = (),
    *,
    corrections: PathLike | pd.DataFrame | None = None,
    device: "str | torch.device | None" = None,
) -> Model:
    """Train a saved run again with its own data, options and checks, and with any new images and corrections.

    Args:
        run: The run's folder.
        data: Further folders or tables, which the run then keeps too.
        corrections: A table of path and label, with labels that a person has checked.
        device: As in `train`. By default the one that the run was trained with.

    Returns:
        The trained model.

    Example:
        >>> model = dubio.update("runs/shop", corrections="corrections.csv")
    """
    from dubio._commands.check import checks_in_corrections
    from dubio._commands.train import train_model
    from dubio._commands.update import request_to_update, was_trained_in_memory

    folder, device = user_path("run", run), validated("device", device, str | None)
    added = [user_path("data", each) for each in (data if isinstance(data, list | tuple) else [data])]
    earlier, saved = load_run(folder)
    if was_trained_in_memory(earlier) and corrections is not None and not added:
        model = _model_of(earlier, saved, device or "auto")
        model._learn(checks_in_corrections(earlier, corrections))
        return model
    request = request_to_update(earlier, folder, added, corrections, device)
    return Model(*train_model(request, folder, earlier), request.settings.device)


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
    """Find copies, leaks between splits, shortcuts, outliers, and blank, dark or blurry images. `train` does this too.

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
        refuse_inside_any(folder, sources_of(data, labels))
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
    return _model_of(*load_run(folder), name)


def _model_of(run: Run, saved: Saved, device: str) -> Model:
    run.network(device)  # A device or a network that cannot be used is refused now.
    return Model(run, from_main(lambda: read_gallery(saved.folder)), saved, device)
