"""The commands that use a trained model, and say how far it can be trusted."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import dubio
from dubio._cli.arguments import FLAT, Data, Device, ImageRoot, LabelMap, RunFolder, Switch, app, as_dict, one_or_all
from dubio._console import note, result
from dubio._settings import DEFAULT_BINS, AnswerSettings, TableColumns, user_path


@app.command(sort_key=2)
def predict(
    run: RunFolder,
    /,
    *images: Path,
    out: Path | None = None,
    answers: Annotated[AnswerSettings, FLAT] = AnswerSettings(),
    probabilities: Switch = False,
    path_column: str | None = None,
    image_root: ImageRoot = None,
    device: Device = "auto",
) -> None:
    """Label images, with a confidence and a status for each.

    Args:
        images: Files, folders, a table of paths, or a Hugging Face data set.
        out: The CSV file to write. By default the rows are printed.
        probabilities: Add a column p_<class> for every class.
        path_column: The table's column of image paths, if it is not found by itself.
    """
    from dubio._commands.predict import check_replaceable, write_predictions

    if file := out and user_path("out", out):
        check_replaceable(file)
    model = dubio.load(run, device=device)
    parts = model._predictions(one_or_all(images), answers, probabilities, path_column, image_root)
    statuses = write_predictions(parts, file)
    note(
        ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
        + (f". Wrote {out}." if out else ".")
    )


@app.command(sort_key=2.5)
def explain(
    run: RunFolder,
    /,
    *images: Path,
    out: Path,
    max_error: float | None = None,
    path_column: str | None = None,
    image_root: ImageRoot = None,
    device: Device = "auto",
) -> None:
    """Show why each answer was given: a heat map, the runner-up, and the most similar training images.

    Args:
        images: Files, folders or a table of paths. The first 200 are explained.
        out: The HTML file to write.
        max_error: The share of wrong answers to accept among those marked ok. By default the run's own.
        path_column: The table's column of image paths, if it is not found by itself.
    """
    dubio.load(run, device=device).explain(
        one_or_all(images),
        out=out,
        max_error=max_error,
        path_column=path_column,
        image_root=image_root,
    )


@app.command(sort_key=3)
def evaluate(
    run: RunFolder,
    data: Data,
    /,
    *,
    as_json: Annotated[Switch, Parameter(name="--json")] = False,
    bins: int = DEFAULT_BINS,
    report: Path | None = None,
    answers: Annotated[AnswerSettings, FLAT] = AnswerSettings(),
    columns: Annotated[TableColumns, FLAT] = TableColumns(),
    image_root: ImageRoot = None,
    label_map: LabelMap = (),
    device: Device = "auto",
) -> None:
    """Score a run on images whose labels are taken as true.

    Args:
        as_json: Print the scores as JSON.
        bins: The number of bins for the expected calibration error. The paper uses 32.
        report: An HTML file to write, with the plots and the mistakes.
    """
    from dubio._run.summary import describe_scores

    scores = dubio.load(run, device=device).evaluate(
        data,
        bins=bins,
        report=report,
        **asdict(answers),
        **asdict(columns),
        image_root=image_root,
        label_map=as_dict(label_map),
    )
    result(json.dumps(scores, indent=2) if as_json else describe_scores(scores, bins))


@app.command(sort_key=6)
def calibrate(
    run: RunFolder,
    data: Data,
    /,
    *,
    max_error: float | None = None,
    max_miss: tuple[str, ...] = (),
    group: str | None = None,
    columns: Annotated[TableColumns, FLAT] = TableColumns(),
    image_root: ImageRoot = None,
    label_map: LabelMap = (),
    device: Device = "auto",
) -> None:
    """Certify the error rate on a random sample of new images with checked labels.

    Args:
        max_error: The share of wrong answers to certify, which becomes the run's default. By default the run's own.
        max_miss: CLASS=RATE: also certify the share of that class's images that get an ok answer of another class.
        group: A column, such as patient or product, whose images count as one observation.
    """
    model = dubio.load(run, device=device)
    model.calibrate(
        data,
        max_error=max_error,
        max_miss=max_miss,
        group=group,
        **asdict(columns),
        image_root=image_root,
        label_map=as_dict(label_map),
    )
    result(model.summary())


@app.command(sort_key=7)
def monitor(
    run: RunFolder,
    /,
    *images: Path,
    as_json: Annotated[Switch, Parameter(name="--json")] = False,
    out: Path | None = None,
    add: Switch = False,
    ignore_labels: Switch = False,
    group: str | None = None,
    columns: Annotated[TableColumns, FLAT] = TableColumns(),
    image_root: ImageRoot = None,
    label_map: LabelMap = (),
    device: Device = "auto",
) -> int:
    """Say whether the promise applies to new images. The exit status is 1 if they have shifted, or it is broken.

    Args:
        images: Files, folders or a table of paths. With checked labels, the promise itself is tested.
        as_json: Print the findings as JSON.
        out: An HTML file to write, with the verdict and the novel images in groups.
        add: Copy the novel images into the run, where `dubio review` asks for their class.
        ignore_labels: Only compare the images, as when their labels have not been checked.
        group: A column, such as patient or product, whose images count as one observation.
    """
    found = dubio.load(run, device=device).monitor(
        one_or_all(images),
        out=out,
        add=add,
        ignore_labels=ignore_labels,
        group=group,
        **asdict(columns),
        image_root=image_root,
        label_map=as_dict(label_map),
    )
    result(json.dumps(found.figures(), indent=2) if as_json else found.summary())
    return int(found.alarm)


@app.command(sort_key=8)
def export(
    run: RunFolder,
    /,
    *,
    out: Path,
    int8: bool | None = None,
    check: Path | None = None,
    answers: Annotated[AnswerSettings, FLAT] = AnswerSettings(),
) -> None:
    """Write one ONNX file that goes from pixels to label, confidence and status.

    Args:
        out: The file to write, such as model.onnx.
        int8: Use 8-bit integers, for a smaller and faster file. By default if the run was calibrated in them.
        check: Images on which the file must match `dubio predict`. By default thumbnails, or generated images.
    """
    dubio.load(run).export(out, int8=int8, check=check, **asdict(answers))
