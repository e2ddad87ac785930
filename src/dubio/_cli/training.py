"""The commands that make or change a model."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Self

from cyclopts import Parameter

import dubio
from dubio._cli.arguments import FLAT, Data, Device, ImageRoot, LabelMap, RunFolder, Switch, app, as_dict
from dubio._console import result
from dubio._settings import DEFAULT_BINS, ReproduceSettings, TableColumns, TrainSettings, user_path
from dubio._shell import for_shell
from dubio._torch_extra import require_torch


class _TypedSettings(TrainSettings):
    """Remembers which options were typed, as only those override a config file."""

    typed: dict[str, Any]

    def __new__(cls, **typed: Any) -> Self:
        settings = super().__new__(cls)
        object.__setattr__(settings, "typed", typed)
        return settings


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
  dubio review {for_shell(out)}
  dubio predict {for_shell(out)} {for_shell(digits / "test")}
  dubio train YOUR_PHOTOS --out runs/mine""")


@app.command(sort_key=1)
def train(
    data: Data,
    /,
    *more: Path,
    out: Path,
    overwrite: Switch = False,
    resume: Switch = False,
    forget_checks: Switch = False,
    corrections: Path | None = None,
    unlabelled: Path | None = None,
    image_root: ImageRoot = None,
    label_map: LabelMap = (),
    classes: Annotated[tuple[str, ...], Parameter(consume_multiple=True, show_default=False)] = (),
    config: Path | None = None,
    settings: Annotated[_TypedSettings, FLAT] = _TypedSettings(),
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
        label_map=as_dict(label_map),
        classes=classes[0] if len(classes) == 1 and _names_a_file(classes[0]) else classes or None,
        config=config,
        **settings.typed,
    )
    run, more_images = for_shell(out), f" --unlabelled {for_shell(unlabelled)}" if unlabelled else ""
    result(f"""
{model.summary()}

Next
  Review the labels: dubio review {run}, or open {out / "report.html"}
  Write clean data:  dubio clean {run} {for_shell(data)}{more_images} --out clean.csv
  Label new images:  dubio predict {run} IMAGES --out predictions.csv
  Score a test set:  dubio evaluate {run} DATA
  Certify:           dubio review {run} NEW_IMAGES
  Watch for drift:   dubio monitor {run} NEW_IMAGES""")


@app.command(sort_key=1.2)
def update(run: RunFolder, /, *data: Path, corrections: Path | None = None, device: str | None = None) -> None:
    """Train again with the run's own data, options and checks, and any new ones.

    Args:
        data: Further folders or tables, which the run then keeps too.
        corrections: A table of path,label with labels that you have checked. An empty label drops the image.
        device: As in `dubio train`. By default the one that the run was trained with.
    """
    result(f"\n{dubio.update(run, list(data), corrections=corrections, device=device).summary()}")


@app.command(sort_key=4)
def tune(
    run: RunFolder,
    data: Data,
    /,
    *,
    views: int | None = None,
    columns: Annotated[TableColumns, FLAT] = TableColumns(),
    image_root: ImageRoot = None,
    label_map: LabelMap = (),
    device: Device = "auto",
) -> None:
    """Search the view settings again, then recalibrate. The labels may be wrong.

    Args:
        views: The most views to try for an image. By default 5 with a frozen backbone, and otherwise 17.
    """
    model = dubio.load(run, device=device)
    model.tune(data, views=views, **asdict(columns), image_root=image_root, label_map=as_dict(label_map))
    result(model.summary())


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
def cache(*, clear: Switch = False) -> None:
    """Show where the cache is, and its size.

    Args:
        clear: Delete it. Runs do not depend on it.
    """
    from dubio._cache import cache_folder, cached_files, clear_cache

    megabytes = sum(file.stat().st_size for file in cached_files()) / 1e6
    if clear:
        clear_cache()
    result(f"{cache_folder()}: {megabytes:,.1f} MB{', deleted' if clear else ''}")


def _names_a_file(text: str) -> bool:
    return text.lower().endswith(".txt") or os.path.isfile(text)  # noqa: PTH113 - `Path.is_file` raises for a long text.
