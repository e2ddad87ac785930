"""What `dubio review` may draw a sample from, and a run's record of the samples that it drew."""

import json
import os
from dataclasses import astuple
from pathlib import Path

from dubio._console import note
from dubio._data.draws import DRAWS_FILE, Draw, DrawnImage
from dubio._data.images import ImageSource
from dubio._errors import DubioError
from dubio._files import replacing_text
from dubio._processes import from_main
from dubio._run.run import Run

_MOST_KEPT = 20


def list_to_sample(
    run: Run, images: object, path_column: str | None, image_root: str | os.PathLike[str] | None
) -> tuple[list[str], list[ImageSource]]:
    """One image of each group that is new to the run."""
    from dubio._data.readers import list_images  # Loading a run does without all that this imports.

    group, known = run.settings.group, run.known_groups
    return list_images(images, path_column=path_column, image_root=image_root, one_of_each=group, known_groups=known)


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
