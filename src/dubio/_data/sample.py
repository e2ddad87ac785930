"""The table of a random sample, which the page of `dubio review` saves and `dubio calibrate` reads."""

from collections import defaultdict
from collections.abc import Sequence

from dubio._console import counted, quoted, some_of
from dubio._data.manifest import ClassFinder, Entry, Manifest
from dubio._data.table_files import header_key, matching_columns
from dubio._data.text import as_number, cell_text, tidy
from dubio._errors import DubioError

# Each image's place in the draw, from 1. An image that nobody was asked about has a row too, with no label.
POSITION = "sample_position"


def take_unchecked(manifest: Manifest, classes: Sequence[str]) -> list[Entry]:
    """Remove a sample's images that have none of the `classes`, and return them. They still count as drawn."""
    drawn, known = _drawn(manifest), ClassFinder(classes)
    unchecked = [entry for entry in drawn if not tidy(entry.label) or known.find(entry.label) is None]
    if len(unchecked) in (0, len(drawn)):  # A sample without any known label is refused later, with the reason.
        return []
    taken = set(map(id, unchecked))
    manifest.entries = [entry for entry in manifest.entries if id(entry) not in taken]
    if unknown := sorted({tidy(entry.label) for entry in unchecked} - {""}):
        manifest.notes.append(f"The model does not know {quoted(unknown)}, so its answers to those images are wrong.")
    manifest.notes.append(
        f"The sample also holds {counted(len(unchecked), 'image')} without a class, such as those that nobody was "
        "asked about. A certificate allows for them. Other scores leave them out, and so look too good."
    )
    return unchecked


def _drawn(manifest: Manifest) -> list[Entry]:
    """The entries of any sample's table, which must have no gap."""
    positions: defaultdict[str, set[object]] = defaultdict(set)
    tables, drawn = {id(entry.row.table): entry.row.table for entry in manifest.entries if entry.row}, []
    columns = {key: matching_columns(table.columns, [{header_key(POSITION)}]) for key, table in tables.items()}
    for entry in manifest.entries:
        if (row := entry.row) and (found := columns[id(row.table)]):
            positions[row.table.name].add(as_number(cell_text(row.cells()[found[0]])))
            drawn.append(entry)
    for table, present in positions.items():
        if missing := [str(position) for position in range(1, len(present) + 1) if position not in present]:
            raise DubioError(
                f"{table} lacks the row with {POSITION} {some_of(missing)}, so it is no random sample. "
                "Keep every row, also those without a label, or save it from the page again."
            )
    return drawn
