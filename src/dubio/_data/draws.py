"""The random samples that `dubio review` has drawn, by which a checked sample's missing images are noticed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dubio._console import counted, some_of
from dubio._data.manifest import Entry
from dubio._data.paths import is_file
from dubio._data.table_files import header_key, matching_columns
from dubio._data.text import as_number, cell_text
from dubio._errors import DubioError

# Each image's place in the draw, from 1. An image that nobody was asked about has a row too, with no label.
POSITION = "sample_position"
DRAWS_FILE = "samples.json"


@dataclass(frozen=True)
class DrawnImage:
    name: str  # as the page and its table have it, relative to the data
    file: str  # the full path
    pixel_digest: str


Draw = list[DrawnImage]


def find_drawn_files(entries: list[Entry], draws: Sequence[Draw]) -> None:
    """A sample's table is saved wherever the browser puts it, so its paths are looked up in the run's record."""
    listed, positions = [entry for entry in entries if entry.row], _positions(entries)

    def fit(draw: Draw) -> tuple[int, int]:
        places = {image.name: place + 1 for place, image in enumerate(draw)}
        in_place = sum(places.get(entry.name, -1) == positions.get(id(entry)) for entry in listed)
        return in_place, sum(entry.name in places for entry in listed)

    files = {image.name: image.file for image in max(reversed(draws), key=fit, default=[])}
    # Someone's own table may use the same names for other files, and then it finds those.
    if 2 * sum(entry.name in files for entry in listed) > len(listed) and (positions or not any(map(_exists, listed))):
        for entry in listed:
            if entry.name in files and is_file(files[entry.name]):
                entry.source = Path(files[entry.name])


def in_order_of_drawing(entries: list[Entry], draws: Sequence[Draw], origin: str) -> list[Entry]:
    """Sort examined entries as they were drawn, and refuse a sample with a gap. Stopping early leaves no gap.

    The order never depends on a label. Without a draw to follow, the digests shuffle the images.
    """
    places = _places_in_draw(entries, draws, origin) or _places_in_tables(entries)
    return sorted(entries, key=lambda entry: (places.get(id(entry), len(entries)), entry.pixel_digest, entry.name))


def _places_in_draw(entries: list[Entry], draws: Sequence[Draw], origin: str) -> dict[int, int]:
    """The places in the draw that most of the images are from, if there is one.

    An entry whose file no longer holds the image that was drawn loses its digest, as if the file were missing.
    """
    fits = [(draw, _places(entries, draw)) for draw in reversed(draws)]
    fits = [(draw, places) for draw, places in fits if 2 * len(set(places.values())) > _images_among(entries)]
    if not fits:
        return {}
    draw, places = max(fits, key=lambda fit: (len(fit[1]), not _gaps(*fit)))
    if gaps := _gaps(draw, places):
        raise DubioError(
            f"{origin} lacks {counted(len(gaps), 'image')} of the sample that `dubio review` drew, and holds later "
            f"ones, so it is no random sample: {some_of(gaps, 3)}. Keep every image, also those without a label, or "
            f"save the table from the page again. If you drew these at random yourself, delete the run's {DRAWS_FILE}."
        )
    for entry in entries:
        if id(entry) in places and entry.pixel_digest != draw[places[id(entry)]].pixel_digest:
            entry.pixel_digest = ""
    return places


def _places(entries: list[Entry], draw: Draw) -> dict[int, int]:
    """An image is known by its content. One that is missing or has changed is known by its path."""
    by_content = {image.pixel_digest: place for place, image in enumerate(draw)}
    by_file = {image.file: place for place, image in enumerate(draw)}
    by_name = {image.name: place for place, image in enumerate(draw)}

    def place_of(entry: Entry) -> int | None:
        file = entry.source.absolute().as_posix() if isinstance(entry.source, Path) else ""
        if file and file in by_file and entry.pixel_digest not in by_content:
            return by_file[file]
        return by_content.get(entry.pixel_digest) if entry.pixel_digest else by_name.get(entry.name)

    places = {id(entry): place for entry in entries if (place := place_of(entry)) is not None}
    # A folder that has been filled again under the same names holds another sample.
    unchanged = sum(entry.pixel_digest in by_content for entry in entries)
    return places if unchanged else {}


def _gaps(draw: Draw, places: dict[int, int]) -> list[str]:
    present = set(places.values())
    return [image.name for place, image in enumerate(draw[: max(present)]) if place not in present]


def _images_among(entries: list[Entry]) -> int:
    return len({entry.pixel_digest or entry.name for entry in entries})


def _places_in_tables(entries: list[Entry]) -> dict[int, int]:
    """A sample that was drawn with another copy of the run still has its positions."""
    positions, by_table = _positions(entries), defaultdict(set)
    for entry in entries:
        if entry.row and id(entry) in positions:
            by_table[entry.row.table.name].add(positions[id(entry)])
    for table, present in by_table.items():
        if missing := [str(position) for position in range(1, len(present) + 1) if position not in present]:
            raise DubioError(
                f"{table} lacks the row with {POSITION} {some_of(missing)}, so it is no random sample. "
                "Keep every row, also those without a label, or save it from the page again."
            )
    return {key: position - 1 for key, position in positions.items()}


def _positions(entries: list[Entry]) -> dict[int, int]:
    """What the column of positions holds for each entry whose table has one. A cell that is no number gives 0."""
    tables = {id(entry.row.table): entry.row.table for entry in entries if entry.row}
    columns = {key: matching_columns(table.columns, [{header_key(POSITION)}]) for key, table in tables.items()}
    return {
        id(entry): int(as_number(cell_text(row.cells()[found[0]])) or 0)
        for entry in entries
        if (row := entry.row) and (found := columns[id(row.table)])
    }


def _exists(entry: Entry) -> bool:
    return not isinstance(entry.source, Path) or is_file(entry.source)
