"""What a page's script is given: decks of cards, on which a person keeps, relabels or drops images."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dubio._console import printable
from dubio._data.tables import csv_cell
from dubio._report.gallery import Card, Gallery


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


def describe_guess(card: Card) -> str:
    return f"{chance(card.score)} sure"


def script_data(key: str, classes: list[str], decks: list[Deck], typical: Mapping[str, list[str]]) -> dict[str, Any]:
    """A class goes by its number. Text that may go into a saved table is written as CSV cells here."""
    numbers = {name: number for number, name in enumerate(classes)}

    def plain(card: Card, deck: Deck, number: int) -> dict[str, Any]:
        return {
            "path": printable(card.path),
            "cell": csv_cell(card.path),
            "given": numbers.get(card.given),
            "guess": numbers.get(card.suggested),
            "runnerUp": numbers.get(card.runner_up),
            "score": card.score,
            "mark": card.mark,
            "note": deck.describe(card),
            "set": number,
            "picture": card.picture,
            "file": card.file,
        }

    return {
        "key": key,
        "edition": hashlib.sha256(json.dumps([[card.path for card in d.cards] for d in decks]).encode()).hexdigest(),
        "classes": [
            {"name": printable(name), "cell": csv_cell(name), "typical": typical.get(name, [])} for name in classes
        ],
        "decks": {
            deck.name: [plain(card, deck, number) for number, cards in enumerate(deck.sets) for card in cards]
            for deck in decks
            if deck.cards
        },
    }
