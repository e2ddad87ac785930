"""Why an image was not read, or not all of it, and what to do about that."""

from collections import defaultdict
from collections.abc import Iterable

from dubio._console import counted, one_line, some_of
from dubio._data.tiff import FURTHER_BANDS, LATER_PAGES
from dubio._errors import DubioError

DICOM = "DICOM is not read"
NO_HEIC = "HEIC needs dubio's `heic` extra"
OVER_THE_LIMIT = "over the limit of"
NO_MEMORY = "too large for the free memory"
_SHRINK = "Save a smaller copy, as with `vipsthumbnail IN --size 2000 -o OUT.png`, or cut it into tiles."
# Each cure is listed under the first words of its reason.
_CURES = {
    DICOM: "Convert the files to 16-bit PNG, as with DCMTK's `dcmj2pnm +on2 IN OUT.png`.",
    NO_HEIC: "Install it with `pip install pillow-heif`, and run this again.",
    OVER_THE_LIMIT: _SHRINK,
    NO_MEMORY: _SHRINK,
    LATER_PAGES: "If the pages are channels, save up to three of them as one RGB image.",
    FURTHER_BANDS: "To use other bands, save those as the first three.",
}


class UnreadableImageError(DubioError):
    """An image that cannot be used. `reason` is a few words that are the same for every image with that fault."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name = name
        self.reason = reason

    def __str__(self) -> str:
        return f"Cannot read {one_line(self.name)}: {self.reason}. {cure_for(self.reason)}".strip()


def cure_for(reason: str) -> str:
    return next((cure for start, cure in _CURES.items() if reason.startswith(start)), "")


def describe_faults(faults: Iterable[tuple[str, str]], verb: str = "Skipped") -> list[str]:
    """A line for each reason, from the name and the reason of each image."""
    by_reason = defaultdict(list)
    for name, reason in faults:
        by_reason[reason].append(name)
    lines = []
    for reason, names in by_reason.items():
        partly_read = reason in (LATER_PAGES, FURTHER_BANDS)
        start = f"In {counted(len(names), 'image')}, {reason}" if partly_read else f"{verb} {len(names):,} ({reason})"
        lines.append(". ".join(filter(None, [f"{start}: {some_of(names)}", cure_for(reason)])))
    return lines
