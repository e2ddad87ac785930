"""The table of a random sample, which the page of `dubio review` saves and `dubio calibrate` reads."""

from dubio._console import counted, some_of
from dubio._data.manifest import Entry, Manifest
from dubio._data.text import as_number, cell_text, tidy
from dubio._errors import DubioError

# Each image's place in the draw, from 1. An image that nobody was asked about has a row too, with no label.
POSITION = "sample_position"


def take_unchecked(manifest: Manifest) -> list[Entry]:
    """Remove a sample's images that have no label, and return them. They still count as drawn."""
    positions: dict[str, set[object]] = {}
    unchecked = []
    for entry in manifest.entries:
        if (row := entry.row) and POSITION in row.table.columns:
            cell = row.cells()[row.table.columns.index(POSITION)]
            positions.setdefault(row.table.name, set()).add(as_number(cell_text(cell)))
            unchecked += [] if tidy(entry.label) else [entry]
    for table, found in positions.items():
        if missing := [str(position) for position in range(1, len(found) + 1) if position not in found]:
            raise DubioError(
                f"{table} lacks the row with {POSITION} {some_of(missing)}, so it is no random sample. "
                "Keep every row, also those without a label, or save it from the page again."
            )
    taken = set(map(id, unchecked))
    manifest.entries = [entry for entry in manifest.entries if id(entry) not in taken]
    if unchecked:
        manifest.notes.append(
            f"The sample also holds {counted(len(unchecked), 'image')} without a label, mostly ones that the model "
            "would not answer. A certificate allows for them. Other scores leave them out, and so look too good."
        )
    return unchecked
