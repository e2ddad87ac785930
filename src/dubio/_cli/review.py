"""The command with which a person checks images."""

import gc
import os
import signal
import sys
import threading
import time
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import dubio
from dubio._cli.arguments import Device, ImageRoot, RunFolder, app, one_or_all
from dubio._console import note, result
from dubio._errors import ArgumentError, DubioError
from dubio._settings import user_path, validated
from dubio._shell import for_shell

if TYPE_CHECKING:
    from dubio._review.session import Session


@app.command(sort_key=1.1)
def review(
    run: RunFolder,
    /,
    *images: Path,
    out: Path | None = None,
    count: int | None = None,
    max_error: float | None = None,
    max_miss: tuple[str, ...] = (),
    path_column: str | None = None,
    image_root: ImageRoot = None,
    port: Annotated[int, Parameter(show_default=False)] = 0,
    browser: bool = True,
    device: Device = "auto",
) -> None:
    """Check labels in a browser while the model learns. With new images, check a random sample and certify on it.

    Args:
        images: Files, folders or a table of paths, to draw a sample from. They need no labels.
        out: Write the sample as an HTML file to send to someone, and start no server.
        count: The most images to ask about. A larger count continues the same sample. With --out, 300 to 1,000.
        max_error: The share of wrong answers that you mean to certify. By default the run's own.
        max_miss: CLASS=RATE: the share of that class's images with an ok answer of another class, to certify too.
        path_column: The table's column of image paths, if it is not found by itself.
        port: The port to listen on, as for an SSH tunnel. By default any that is free.
        browser: Open the page. Its address is printed in any case.
    """
    folder, max_error = user_path("run", run), validated("max_error", max_error, float | None)
    if not images:
        if max_miss or any(each is not None for each in (out, count, max_error, path_column, image_root)):
            raise DubioError(
                f"Those options are for a sample, so name the new images: dubio review {for_shell(run)} IMAGES. "
                f"The offline page for the run's own labels is {run / 'report.html'}."
            )
        with _without_collections():
            from dubio._review.labels import LabelSession

            session = LabelSession(folder, device)
        _serve(session, port, browser)
    elif out is None:
        from dubio._review.sample import SampleSession

        if count is not None and count < 1:
            raise ArgumentError(f"--count must be at least 1, not {count}.")
        sample = SampleSession(folder, device, one_or_all(images), max_error, max_miss, count, path_column, image_root)
        _serve(sample, port, browser)
    else:
        dubio.load(run, device=device).review(
            one_or_all(images),
            out=out,
            count=count,
            max_error=max_error,
            max_miss=max_miss,
            path_column=path_column,
            image_root=image_root,
        )
        rate = "" if max_error is None else f" --max-error {max_error:g}"
        rate += "".join(f" --max-miss {for_shell(each)}" for each in max_miss)
        result(f"""Next
  Open {out} in a browser, check the images in order, and save sample.csv.
  dubio calibrate {for_shell(run)} sample.csv{rate}""")


@contextmanager
def _without_collections() -> Iterator[None]:
    """What is loaded here stays. The garbage collector would walk through it all, now and later while a key waits."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()


def _serve(session: "Session", port: int, browser: bool) -> None:
    from dubio._review.server import serving

    # A shell makes a job in the background ignore SIGINT, and a service gets SIGTERM. Either must end the review.
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.default_int_handler)
    with suppress(KeyboardInterrupt), serving(session, port) as address:
        result(f"Review at {address}")
        sys.stdout.flush()
        note("Each choice is saved in the run at once. Press Ctrl-C here when you are done.")
        # Without a screen, Python would start a text browser in this terminal.
        if browser and (sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}):
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        while True:
            time.sleep(3600)
    note("\nFinishing with the last checks…")
    session.close()
    result(session.summary())
