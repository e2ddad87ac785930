"""The command with which a person checks images."""

from pathlib import Path

import dubio
from dubio._cli.arguments import Device, ImageRoot, RunFolder, app, one_or_all
from dubio._console import result
from dubio._shell import for_shell


@app.command(sort_key=5)
def review(
    run: RunFolder,
    /,
    *images: Path,
    out: Path,
    count: int | None = None,
    max_error: float | None = None,
    path_column: str | None = None,
    image_root: ImageRoot = None,
    device: Device = "auto",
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
        one_or_all(images), out=out, count=count, max_error=max_error, path_column=path_column, image_root=image_root
    )
    rate = "" if max_error is None else f" --max-error {max_error:g}"
    result(f"""Next
  Open {out} in a browser, check the images in order, and save sample.csv.
  dubio calibrate {for_shell(run)} sample.csv{rate}""")
