"""What a page's script is given: decks of cards, on which a person keeps, relabels or drops images, and the checks."""

import hashlib
import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dubio._data.checks import Check
from dubio._data.tables import csv_cell
from dubio._noise.queue import BULK, DOUBTFUL, SPOT_CHECK
from dubio._report.gallery import Card, Gallery

_DIGEST_DIGITS, _KEPT_DIGITS = 64, 20
_REASON_WORDS = {"model": DOUBTFUL, "random": SPOT_CHECK, "bulk": BULK, "user": ""}


@dataclass(frozen=True)
class Deck:
    """The cards of one section, which the template places with the macro `deck`."""

    name: str
    sets: Sequence[Sequence[Card]]  # Each set starts a new row.
    describe: Callable[[Card], str] = lambda _: ""

    @property
    def cards(self) -> list[Card]:
        return [card for cards in self.sets for card in cards]


def conflict_deck(gallery: Gallery) -> Deck:
    return Deck("conflicts", gallery.conflicts)


def chance(score: float) -> str:
    return "Over 99%" if score > 0.99 else "Under 1%" if score < 0.01 else f"{score:.0%}"


def describe_label(score: float, without_class: bool) -> str:
    """A flag that suggests no other class is for an image like those that were checked as fitting none."""
    return f"{chance(score)} likely wrong" + ": it may fit no class" * without_class


def describe_guess(card: Card) -> str:
    return f"{chance(card.score)} sure"


def short_key(image: str) -> str:
    """A page keeps a choice under the image's content, as the same path may stand for another image later."""
    return image[:_KEPT_DIGITS] if len(image) == _DIGEST_DIGITS and image.isalnum() else image


def card_id(image: str, path: str, tag: str = "") -> str:
    """Copies of an image are told apart by their paths, and its questions by their tags."""
    path = f"{path}\0{tag}" if tag else path
    digest = short_key(image) if image.isalnum() else ""
    return f"{digest}-{zlib.crc32(path.encode(errors='surrogatepass')):08x}"


def plain_card(card: Card, note: str, set_number: int = 0) -> dict[str, Any]:
    """A gallery of an earlier format has no digests, and its paths stand in."""
    return {
        "id": card_id(card.image, card.path, card.tag),
        "image": short_key(card.image) or card.path,
        "path": card.path,
        "given": card.given,
        "guess": card.suggested,
        "runnerUp": card.runner_up,
        "mark": card.mark,
        "note": note,
        "size": card.size,
        "set": set_number,
        "tag": card.tag,
    }


def log_entry(check: Check, renamed: Mapping[str, str]) -> dict[str, str]:
    return {
        "image": short_key(check.image),
        "time": check.time,
        "verdict": check.verdict,
        "label": renamed.get(check.label, check.label),
        "reason": _REASON_WORDS[check.reason],
        "path": check.name,
    }


def script_data(key: str, classes: list[str], decks: list[Deck], typical: Mapping[str, list[str]]) -> dict[str, Any]:
    """For a page without a server. Text that may go into its saved table is written as CSV cells here."""

    def plain(card: Card, deck: Deck, number: int) -> dict[str, Any]:
        own = {name: getattr(card, name) for name in ("flagged", "sure", "picture", "file")}
        return plain_card(card, deck.describe(card), number) | own | {"cell": csv_cell(card.path)}

    return {
        "key": key,
        "edition": hashlib.sha256(json.dumps([[card.path for card in d.cards] for d in decks]).encode()).hexdigest(),
        "classes": [{"name": name, "cell": csv_cell(name), "typical": typical.get(name, [])} for name in classes],
        "decks": {
            deck.name: [plain(card, deck, number) for number, cards in enumerate(deck.sets) for card in cards]
            for deck in decks
            if deck.cards
        },
        "log": [],
    }
