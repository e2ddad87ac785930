"""The part of a report that needs the images. A run keeps it, so that the report can be written again without them."""

import base64
import io
import json
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from dubio._data.images import ImageSource
from dubio._errors import DubioError
from dubio._files import current
from dubio._run.folder import read_file
from dubio._run.schema import Schema

GALLERY_FILE = "gallery.json"


@dataclass(frozen=True)
class Card:
    path: str
    given: str  # empty if the image has no label
    suggested: str  # the model's guess, which may be `given`; empty if the card offers none
    score: float  # the chance that the label is wrong, or the confidence in the guess
    mark: str  # FLAGGED, SPOT_CHECK, "unfamiliar", a finding of the audit, or nothing
    picture: str  # a JPEG in base64; empty if there is no room for it
    runner_up: str = ""  # the likeliest class besides the guess
    file: str = ""  # the address of the original, if a browser may be able to show it
    image: str = ""  # the digest of its pixels
    size: str = ""  # as in "640 × 480", where that helps to choose between copies
    flagged: bool = False
    sure: bool = False  # whether its guess may be accepted in bulk
    tag: str = ""  # the one that it asks about, with the labels yes and no


@dataclass(frozen=True)
class View:
    picture: str
    vote: str
    confidence: float


@dataclass(frozen=True)
class Example:
    path: str
    given: str
    answer: str
    drawn: int
    views: list[View]


@dataclass(frozen=True)
class Gallery:
    """Each list is cut to what fits in a report."""

    cards: list[Card] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)
    examples_for: str = ""  # the way of answering that they show, which `dubio tune` may replace
    conflicts: list[list[Card]] = field(default_factory=list)
    conflict_count: int = 0
    skipped: list[tuple[str, str]] = field(default_factory=list)
    skipped_count: int = 0
    unlabelled: list[Card] = field(default_factory=list)
    unlabelled_count: int = 0
    typical: dict[str, list[str]] = field(default_factory=dict)  # some pictures of each class
    key: str = ""  # what a browser keeps the choices under; each round of one review has the same
    copies: list[list[Card]] = field(default_factory=list)  # Each set starts with the copy to keep.
    copy_count: int = 0  # of sets
    junk: list[Card] = field(default_factory=list)
    junk_count: int = 0
    dropped: list[Card] = field(default_factory=list)  # for the pictures of images that checks have left out

    def every_card(self) -> list[Card]:
        copies = [card for cards in (*self.conflicts, *self.copies) for card in cards]
        return [*self.dropped, *copies, *self.junk, *self.unlabelled, *self.cards]

    def thumbnails(self) -> list[ImageSource]:
        pictures = [card.picture for card in self.cards]
        pictures += [view.picture for each in self.examples for view in each.views[:1]]
        pictures = pictures or [picture for each in self.typical.values() for picture in each]
        return [Image.open(io.BytesIO(base64.b64decode(each)), formats=["JPEG"]) for each in pictures if each]


# The keys that format 1 lacks have defaults.
GALLERY_SCHEMA = Schema(
    {
        Card: "path given suggested score mark picture runner_up file image size flagged sure tag",
        View: "picture vote confidence",
        Example: "path given answer drawn views",
        Gallery: """cards examples examples_for conflicts conflict_count skipped skipped_count unlabelled
            unlabelled_count typical key copies copy_count junk junk_count dropped""",
    }
)


def read_gallery(folder: Path) -> Gallery:
    """The file may have been deleted, to share the run without any of its images."""
    if not current(folder, GALLERY_FILE).exists():
        return Gallery()
    text = read_file(folder, GALLERY_FILE)
    try:
        return GALLERY_SCHEMA.read(json.loads(text), Gallery)
    except Exception as error:  # Each wrong type of value fails in its own way.
        raise DubioError(f"{folder / GALLERY_FILE} is damaged ({error!r:.200}). Restore it, or delete it.") from error
