"""The commands that find the faults of a data set, and write it without them."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import dubio
from dubio._cli.arguments import FLAT, Device, ImageRoot, LabelMap, RunFolder, Switch, app, as_dict
from dubio._console import result
from dubio._settings import TableColumns, TrainSettings


@app.command(sort_key=1.5)
def audit(
    data: Annotated[Path, Parameter(help="A folder or table of images, with labels or without.")],
    /,
    *more: Path,
    out: Path,
    model: str = TrainSettings.model,
    image_size: int | None = None,
    device: Device = "auto",
    mixed_precision: bool | None = None,
    columns: Annotated[TableColumns, FLAT] = TableColumns(),
    image_root: ImageRoot = None,
    label_map: LabelMap = (),
) -> None:
    """Find copies, leaks between splits, shortcuts, outliers, and blank, dark or blurry images.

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
        label_map=as_dict(label_map),
    )
    result(
        f"Wrote {out / 'image_issues.csv'}." + (f" To see the findings, open {out / 'audit.html'}." * bool(len(found)))
    )


@app.command(sort_key=7)
def clean(
    run: RunFolder,
    data: Annotated[Path, Parameter(help="The folder or table that the run was trained on. It is not changed.")],
    /,
    *,
    out: Path,
    suggestions: Switch = False,
    drop_copies: Switch = False,
    groups: Switch = False,
    certify: float = 0.0,
    test: float = 0.0,
    corrections: Path | None = None,
    unlabelled: Path | None = None,
    columns: Annotated[TableColumns, FLAT] = TableColumns(),
    image_root: ImageRoot = None,
    label_map: LabelMap = (),
    device: Device = "auto",
) -> None:
    """Write the data set with your corrections applied, and if you like without copies and in new splits.

    Args:
        out: A .csv file, which gets all your columns and the original label, or a new folder for class folders.
        suggestions: Also apply the suggestions that nobody has checked.
        drop_copies: Leave out copies of one picture, and those in val or test that leak from an earlier split.
        groups: Add a column with a number for each subject, which copies and other shots of it share.
        certify: Draw this share of the images, such as 0.15, as a split for `dubio calibrate`. Groups stay whole.
        test: Draw this share as the test split, in the same way.
        corrections: A table of path,label with further checked labels, besides those that the run was trained with.
        unlabelled: The folder that training was given as --unlabelled. Its images join once they have a label.
    """
    dubio.load(run, device=device).clean(
        data,
        out=out,
        suggestions=suggestions,
        drop_copies=drop_copies,
        groups=groups,
        certify=certify,
        test=test,
        corrections=corrections,
        unlabelled=unlabelled,
        **asdict(columns),
        image_root=image_root,
        label_map=as_dict(label_map),
    )
