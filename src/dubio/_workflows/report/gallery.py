"""The part of a report that needs the images. A run keeps it, so that the report can be written again without them."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Card:
    path: str
    given: str
    suggested: str  # the same as `given` if nothing else is
    score: float  # the chance that the label is wrong, or a mistaken answer's confidence
    mark: str  # "flagged", an answer's status, or nothing
    picture: str  # a JPEG in base64; empty if there is no room for it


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
    views: list[View]  # the first of those drawn


@dataclass(frozen=True)
class Gallery:
    """Each list is cut to what fits in a report."""

    cards: list[Card] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)
    conflicts: list[list[Card]] = field(default_factory=list)
    conflict_count: int = 0
    skipped: list[tuple[str, str]] = field(default_factory=list)
    skipped_count: int = 0
    corrections: list[tuple[str, str]] | None = field(default_factory=list)  # trained with; None if too many to hold
