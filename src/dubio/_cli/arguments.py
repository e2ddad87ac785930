"""The application, and the arguments that several commands take."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

import dubio
from dubio._console import quoted
from dubio._errors import DubioError

FLAT = Parameter(name="*")
Switch = Annotated[bool, Parameter(negative=())]
Device = Annotated[
    str,
    Parameter(help="auto keeps the precision that the run was calibrated in. Or cpu (float32), cpu-int8, cuda, mps."),
]
RunFolder = Annotated[Path, Parameter(help="A folder that `dubio train` wrote.")]
_DATA_HELP = (
    "A folder of class folders, one with train/ and val/, a table of paths and labels, or a Hugging Face data set."
)
Data = Annotated[Path, Parameter(help=_DATA_HELP)]
ImageRoot = Annotated[
    Path | None, Parameter(help="The folder that holds a table's images, if they are not found by themselves.")
]
LabelMap = Annotated[
    tuple[str, ...],
    Parameter(
        help="OLD=NEW renames a label, or merges two. OLD= leaves its images out. Repeat it for each label.",
        allow_leading_hyphen=True,
        show_default=False,
    ),
]


app = App(
    name="dubio",
    help=dubio.__doc__,
    version=dubio.__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative_iterable=()),
)


def one_or_all(images: tuple[Path, ...]) -> Path | tuple[Path, ...]:
    """A single missing path raises an error. Among several, it gets an `unreadable` row."""
    return images[0] if len(images) == 1 else images


def as_dict(label_map: Sequence[str]) -> dict[str, str]:
    if unclear := [pair for pair in label_map if "=" not in pair]:
        raise DubioError(f"Write --label-map as OLD=NEW, or as OLD= to leave a label out, not {quoted(unclear)}.")
    return {old: new for old, _, new in (pair.rpartition("=") for pair in label_map)}
