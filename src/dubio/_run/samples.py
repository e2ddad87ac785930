"""A run's record of the samples that `dubio review` drew with it."""

import json
from dataclasses import astuple
from pathlib import Path

from dubio._console import note
from dubio._data.draws import DRAWS_FILE, Draw, DrawnImage
from dubio._errors import DubioError
from dubio._files import replacing_text
from dubio._processes import from_main

_MOST_KEPT = 20


def read_draws(folder: Path) -> list[Draw]:
    """The oldest comes first."""

    def read() -> list[Draw]:
        try:
            return [[DrawnImage(*map(str, image)) for image in draw] for draw in json.loads(file.read_bytes())]
        except FileNotFoundError:
            return []
        except (OSError, ValueError, TypeError) as error:
            raise DubioError(f"{file} is damaged. Delete it, and run `dubio review` again as before.") from error

    file = folder / DRAWS_FILE
    return from_main(read)


def with_draw(draws: list[Draw], new: Draw) -> list[Draw]:
    """A sample that was continued or cut short is recorded once, at its greatest length."""
    same = [draw for draw in draws if draw[: len(new)] == new[: len(draw)]]
    return [*(draw for draw in draws if draw not in same), max([new, *same], key=len)][-_MOST_KEPT:]


def write_draws(folder: Path, draws: list[Draw], *, with_paths: bool) -> None:
    """Without the paths, the digests still show a gap in a sample."""

    def row(place: int, image: DrawnImage) -> tuple[str, ...]:
        return astuple(image) if with_paths else (f"image {place} of the sample", "", image.pixel_digest)

    def write() -> None:
        try:
            if draws or (folder / DRAWS_FILE).exists():
                with replacing_text(folder / DRAWS_FILE) as file:
                    json.dump([[row(*each) for each in enumerate(draw, start=1)] for draw in draws], file)
        except DubioError as error:  # The table's own positions still show a missing row.
            note(f"{error} Without that file, `dubio calibrate` may need the images' folder as --image-root.")

    from_main(write)
