"""What the page may send."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Known:
    """What the page has already."""

    checks: int = 0  # the length of its log
    edition: int = -1


@dataclass(frozen=True)
class CardsWanted:
    deck: str
    count: int
    have: list[str] = field(default_factory=list)  # the ids of the cards in that deck so far
    filter: str = ""
    search: str = ""
    like: str = ""  # the id of the card whose likenesses to list


@dataclass(frozen=True)
class Choice:
    verdict: Literal["label", "present", "absent", "no class", "drop", "drop copy", "keep", "withdraw"]
    id: str = ""  # the card's
    label: str = ""  # As in the log, a withdrawal has here the time of the check that it withdraws.
    reason: str = ""  # as the card had it
    image: str = ""  # of the check to withdraw


@dataclass(frozen=True)
class Decision:
    choices: list[Choice]
    checks: int = 0


@dataclass(frozen=True)
class ClassRenamed:
    old: str
    new: str
