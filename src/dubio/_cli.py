"""The command line. Torch is imported only inside a command, so that `--help` is quick."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Self

from cyclopts import App, Parameter

import dubio
from dubio._console import note, quoted, result
from dubio._errors import DubioError
from dubio._settings import DEFAULT_BINS, AnswerSettings, ReproduceSettings, TableColumns, TrainSettings, user_path
from dubio._shell import for_shell, run_command
from dubio._torch_extra import require_torch

_FLAT = Parameter(name="*")
_Switch = Annotated[bool, Parameter(negative=())]
_Device = Annotated[
    str,
    Parameter(help="auto keeps the precision that the run was calibrated in. Or cpu (float32), cpu-int8, cuda, mps."),
]
_Run = Annotated[Path, Parameter(help="A folder that `dubio train` wrote.")]
_DATA_HELP = (
    "A folder of class folders, one with train/ and val/, a table of paths and labels, or a Hugging Face data set."
)
_Data = Annotated[Path, Parameter(help=_DATA_HELP)]
_ImageRoot = Annotated[
    Path | None, Parameter(help="The folder that holds a table's images, if they are not found by themselves.")
]
_LabelMap = Annotated[
    tuple[str, ...],
    Parameter(
        help="OLD=NEW renames a label, or merges two. OLD= leaves its images out. Repeat it for each label.",
        allow_leading_hyphen=True,
        show_default=False,
    ),
]


class _TypedSettings(TrainSettings):
    """Remembers which options were typed, as only those override a config file."""

    typed: dict[str, Any]

    def __new__(cls, **typed: Any) -> Self:
        settings = super().__new__(cls)
        object.__setattr__(settings, "typed", typed)
        return settings


app = App(
    name="dubio",
    help=dubio.__doc__,
    version=dubio.__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative_iterable=()),
)


@app.command(sort_key=0)
def demo(*, out: Path = Path("runs/demo")) -> None:
    """Find and check wrong labels among handwritten digits. It downloads the 88 MB backbone once.

    Args:
        out: The folder for the run and its images.
    """
    from dubio._commands import demo
    from dubio._run.summary import describe_scores

    out = user_path("out", out)
    digits, truth = demo.prepare_demo(out)
    model = dubio.train(digits / "train.csv", out=out, overwrite=True, forget_checks=True, **demo.DEMO_OPTIONS)
    result(f"\n{model.summary()}\n\n{demo.describe_flags(model.label_issues(), truth)}")
    for _ in range(demo.ROUNDS):
        cards = model.next_checks(demo.CARDS_PER_ROUND)
        model.check(cards.path, cards.path.map(truth))
    result(demo.describe_checks(model.label_issues(), truth, model.figures()["wrong_share"]["estimate"]))
    scores = model.evaluate(digits / "test.csv")
    result(f"\nOn new digits, against their true labels:\n{describe_scores(scores, DEFAULT_BINS)}")
    result(f"""
Next
  Open {out / "report.html"} in a browser.
  dubio predict {for_shell(out)} {for_shell(digits / "test")}
  dubio train YOUR_PHOTOS --out runs/mine""")


@app.command(sort_key=1)
def train(
    data: _Data,
    /,
    *more: Path,
    out: Path,
    overwrite: _Switch = False,
    resume: _Switch = False,
    forget_checks: _Switch = False,
    corrections: Path | None = None,
    unlabelled: Path | None = None,
    image_root: _ImageRoot = None,
    label_map: _LabelMap = (),
    classes: Annotated[tuple[str, ...], Parameter(consume_multiple=True, show_default=False)] = (),
    config: Path | None = None,
    settings: Annotated[_TypedSettings, _FLAT] = _TypedSettings(),
) -> None:
    """Train a model, check the labels, tune the views and calibrate.

    Args:
        more: Further folders or tables to train on, as when new photos have arrived.
        out: The folder for the run.
        overwrite: Replace the run in that folder. Its checks stay.
        forget_checks: Train without the checks that the run in that folder has been given.
        resume: Continue the training that was interrupted in that folder, if there is any.
        corrections: A table of path,label with labels that you have checked. An empty label drops the image.
        unlabelled: A folder of images to suggest labels for. Those that the data lists keep their labels.
        classes: With a --model that reads names: NAME or NAME=DESCRIPTION for each class, or a text file of those.
        config: A TOML file with any of the options below. The command line overrides it.
    """
    model = dubio.train(
        [data, *more] if more else data,
        out=out,
        overwrite=overwrite,
        resume=resume,
        forget_checks=forget_checks,
        corrections=corrections,
        unlabelled=unlabelled,
        image_root=image_root,
        label_map=_as_dict(label_map),
        classes=classes[0] if len(classes) == 1 and _names_a_file(classes[0]) else classes or None,
        config=config,
        **settings.typed,
    )
    run, more_images = for_shell(out), f" --unlabelled {for_shell(unlabelled)}" if unlabelled else ""
    result(f"""
{model.summary()}

Next
  Review the labels: open {out / "report.html"}, then: dubio update {run} --corrections FILE
  Write clean data:  dubio clean {run} {for_shell(data)}{more_images} --out clean.csv
  Label new images:  dubio predict {run} IMAGES --out predictions.csv
  Score a test set:  dubio evaluate {run} DATA
  Certify:           dubio review {run} NEW_IMAGES --out sample.html, then dubio calibrate""")


@app.command(sort_key=1.2)
def update(run: _Run, /, *data: Path, corrections: Path | None = None, device: str | None = None) -> None:
    """Train again with the run's own data, options and checks, and any new ones.

    Args:
        data: Further folders or tables, which the run then keeps too.
        corrections: A table of path,label with labels that you have checked. An empty label drops the image.
        device: As in `dubio train`. By default the one that the run was trained with.
    """
    result(f"\n{dubio.update(run, list(data), corrections=corrections, device=device).summary()}")


@app.command(sort_key=1.5)
def audit(
    data: Annotated[Path, Parameter(help="A folder or table of images, with labels or without.")],
    /,
    *more: Path,
    out: Path,
    model: str = TrainSettings.model,
    image_size: int | None = None,
    device: _Device = "auto",
    mixed_precision: bool | None = None,
    columns: Annotated[TableColumns, _FLAT] = TableColumns(),
    image_root: _ImageRoot = None,
    label_map: _LabelMap = (),
) -> None:
    """Find copies, leaks between splits, outliers, and blank, dark or blurry images.

    Args:
        more: Further folders or tables.
        out: The folder for image_issues.csv and audit.html.
        model: The pretrained model whose features are compared, as in `dubio train`.
        image_size: The side to which images are resized for it. By default its own.
        mixed_precision: Compute in 16 bits, as in `dubio train`.
    """
    found = dubio.audit(
        [data, *more] if more else data,
        out=out,
        model=model,
        image_size=image_size,
        device=device,
        mixed_precision=mixed_precision,
        **asdict(columns),
        image_root=image_root,
        label_map=_as_dict(label_map),
    )
    result(
        f"Wrote {out / 'image_issues.csv'}." + (f" To keep or drop them, open {out / 'audit.html'}." * bool(len(found)))
    )


@app.command(sort_key=2)
def predict(
    run: _Run,
    /,
    *images: Path,
    out: Path | None = None,
    answers: Annotated[AnswerSettings, _FLAT] = AnswerSettings(),
    probabilities: _Switch = False,
    path_column: str | None = None,
    image_root: _ImageRoot = None,
    device: _Device = "auto",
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
    parts = model._predictions(_one_or_all(images), answers, probabilities, path_column, image_root)
    statuses = write_predictions(parts, file)
    note(
        ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
        + (f". Wrote {out}." if out else ".")
    )


@app.command(sort_key=2.5)
def explain(
    run: _Run,
    /,
    *images: Path,
    out: Path,
    max_error: float | None = None,
    path_column: str | None = None,
    image_root: _ImageRoot = None,
    device: _Device = "auto",
) -> None:
    """Show why each answer was given: a heat map, the runner-up, and the most similar training images.

    Args:
        images: Files, folders or a table of paths. The first 200 are explained.
        out: The HTML file to write.
        max_error: The share of wrong answers to accept among those marked ok. By default the run's own.
        path_column: The table's column of image paths, if it is not found by itself.
    """
    dubio.load(run, device=device).explain(
        _one_or_all(images),
        out=out,
        max_error=max_error,
        path_column=path_column,
        image_root=image_root,
    )


@app.command(sort_key=3)
def evaluate(
    run: _Run,
    data: _Data,
    /,
    *,
    as_json: Annotated[_Switch, Parameter(name="--json")] = False,
    bins: int = DEFAULT_BINS,
    report: Path | None = None,
    answers: Annotated[AnswerSettings, _FLAT] = AnswerSettings(),
    columns: Annotated[TableColumns, _FLAT] = TableColumns(),
    image_root: _ImageRoot = None,
    label_map: _LabelMap = (),
    device: _Device = "auto",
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
        label_map=_as_dict(label_map),
    )
    result(json.dumps(scores, indent=2) if as_json else describe_scores(scores, bins))


@app.command(sort_key=4)
def tune(
    run: _Run,
    data: _Data,
    /,
    *,
    views: int | None = None,
    columns: Annotated[TableColumns, _FLAT] = TableColumns(),
    image_root: _ImageRoot = None,
    label_map: _LabelMap = (),
    device: _Device = "auto",
) -> None:
    """Search the view settings again, then recalibrate. The labels may be wrong.

    Args:
        views: The most views to try for an image. By default 5 with a frozen backbone, and otherwise 17.
    """
    model = dubio.load(run, device=device)
    model.tune(data, views=views, **asdict(columns), image_root=image_root, label_map=_as_dict(label_map))
    result(model.summary())


@app.command(sort_key=5)
def review(
    run: _Run,
    /,
    *images: Path,
    out: Path,
    count: int | None = None,
    max_error: float | None = None,
    path_column: str | None = None,
    image_root: _ImageRoot = None,
    device: _Device = "auto",
) -> None:
    """Draw a random sample of new images, to check in a browser and then certify on.

    Args:
        images: Files, folders or a table of paths. They need no labels.
        out: The HTML file to write.
        count: The most images to ask about. A larger count continues the same sample. By default 300 to 1,000.
        max_error: The share of wrong answers that you mean to certify. By default the run's own.
        path_column: The table's column of image paths, if it is not found by itself.
    """
    dubio.load(run, device=device).review(
        _one_or_all(images), out=out, count=count, max_error=max_error, path_column=path_column, image_root=image_root
    )
    rate = "" if max_error is None else f" --max-error {max_error:g}"
    result(f"""Next
  Open {out} in a browser, check the images in order, and save sample.csv.
  dubio calibrate {for_shell(run)} sample.csv{rate}""")


@app.command(sort_key=6)
def calibrate(
    run: _Run,
    data: _Data,
    /,
    *,
    max_error: float | None = None,
    group: str | None = None,
    columns: Annotated[TableColumns, _FLAT] = TableColumns(),
    image_root: _ImageRoot = None,
    label_map: _LabelMap = (),
    device: _Device = "auto",
) -> None:
    """Certify the error rate on a random sample of new images with checked labels.

    Args:
        max_error: The share of wrong answers to certify, which becomes the run's default. By default the run's own.
        group: A column, such as patient or product, whose images count as one observation.
    """
    model = dubio.load(run, device=device)
    model.calibrate(
        data, max_error=max_error, group=group, **asdict(columns), image_root=image_root, label_map=_as_dict(label_map)
    )
    result(model.summary())


@app.command(sort_key=7)
def clean(
    run: _Run,
    data: Annotated[Path, Parameter(help="The folder or table that the run was trained on. It is not changed.")],
    /,
    *,
    out: Path,
    suggestions: _Switch = False,
    corrections: Path | None = None,
    unlabelled: Path | None = None,
    columns: Annotated[TableColumns, _FLAT] = TableColumns(),
    image_root: _ImageRoot = None,
    label_map: _LabelMap = (),
    device: _Device = "auto",
) -> None:
    """Write the data set with your corrections applied.

    Args:
        out: A .csv file, which gets all your columns and the original label, or a new folder for class folders.
        suggestions: Also apply the suggestions that nobody has checked.
        corrections: A table of path,label with further checked labels, besides those that the run was trained with.
        unlabelled: The folder that training was given as --unlabelled. Its images join once they have a label.
    """
    dubio.load(run, device=device).clean(
        data,
        out=out,
        suggestions=suggestions,
        corrections=corrections,
        unlabelled=unlabelled,
        **asdict(columns),
        image_root=image_root,
        label_map=_as_dict(label_map),
    )


@app.command(sort_key=8)
def export(
    run: _Run,
    /,
    *,
    out: Path,
    int8: bool | None = None,
    check: Path | None = None,
    answers: Annotated[AnswerSettings, _FLAT] = AnswerSettings(),
) -> None:
    """Write one ONNX file that goes from pixels to label, confidence and status.

    Args:
        out: The file to write, such as model.onnx.
        int8: Use 8-bit integers, for a smaller and faster file. By default if the run was calibrated in them.
        check: Images on which the file must match `dubio predict`. By default thumbnails, or generated images.
    """
    dubio.load(run).export(out, int8=int8, check=check, **asdict(answers))


@app.command(sort_key=9)
def reproduce(
    *,
    options: Annotated[
        ReproduceSettings, Parameter(name="*", consume_multiple=True, negative=())
    ] = ReproduceSettings(),
) -> None:
    """Run the paper's experiments on CIFAR-10, and make its tables and figures."""
    require_torch("dubio reproduce")
    from dubio._torch.reproduce.command import reproduce

    result(reproduce(options))


@app.command(sort_key=10)
def cache(*, clear: _Switch = False) -> None:
    """Show where the cache is, and its size.

    Args:
        clear: Delete it. Runs do not depend on it.
    """
    from dubio._cache import cache_folder, cached_files, clear_cache

    megabytes = sum(file.stat().st_size for file in cached_files()) / 1e6
    if clear:
        clear_cache()
    result(f"{cache_folder()}: {megabytes:,.1f} MB{', deleted' if clear else ''}")


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command(app, arguments)


def _one_or_all(images: tuple[Path, ...]) -> Path | tuple[Path, ...]:
    """A single missing path raises an error. Among several, it gets an `unreadable` row."""
    return images[0] if len(images) == 1 else images


def _names_a_file(text: str) -> bool:
    return text.lower().endswith(".txt") or os.path.isfile(text)  # noqa: PTH113 - `Path.is_file` raises for a long text.


def _as_dict(label_map: Sequence[str]) -> dict[str, str]:
    if unclear := [pair for pair in label_map if "=" not in pair]:
        raise DubioError(f"Write --label-map as OLD=NEW, or as OLD= to leave a label out, not {quoted(unclear)}.")
    return {old: new for old, _, new in (pair.rpartition("=") for pair in label_map)}
