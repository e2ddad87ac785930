"""Embedding pictures in a page, within its limit of 15 MB."""

import base64
import io
import itertools
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from PIL import Image

from dubio._data.faults import UnreadableImageError
from dubio._data.images import ImageSource, map_ahead, with_image
from dubio._report.gallery import Card

# The bytes that each part of a page may take.
BUDGETS = {
    "cards": 6_000_000,
    "unlabelled": 2_000_000,
    "typical": 1_000_000,
    "conflicts": 1_000_000,
    "checks": 1_500_000,
    "log": 1_000_000,
}
SIDE, SMALL_SIDE = 224, 128
MOST_PICTURED, _LARGEST_SIDE, _QUALITY = 2000, 512, 70
_BYTES_PER_PIXEL = 0.16  # of a photograph's bounding square, in base64


def pictured(
    cards: Sequence[Card], sources: Sequence[ImageSource], budget: int, side: int = SIDE, *, enlarged: bool = True
) -> list[Card]:
    """The first cards, as many as fit with their pictures. The fewer there are, the further those exceed `side`."""
    cards = cards[:MOST_PICTURED]
    side = int(
        np.clip(np.sqrt(budget / _BYTES_PER_PIXEL / max(len(cards), 1)), side, _LARGEST_SIDE if enlarged else side)
    )
    pictures = map_ahead(lambda source: picture_of(source, side), sources[: len(cards)], ahead=16)
    whole = zip(cards, pictures, sources, strict=False)
    return within((replace(card, picture=each, file=_address(source)) for card, each, source in whole), budget)


def within(cards: Iterable[Card], budget: int) -> list[Card]:
    counted, kept = itertools.tee(cards)
    totals = itertools.accumulate(len(card.picture) + _page_bytes(card) for card in counted)
    return [card for card, _ in zip(kept, itertools.takewhile(lambda total: total <= budget, totals), strict=False)]


def picture_of(source: ImageSource, side: int) -> str:
    try:
        return with_image(source, side, lambda image: encoded(image, side))
    except UnreadableImageError:  # Moved during training, which is no reason to lose the run.
        return ""


def encoded(image: Image.Image, side: int) -> str:
    image.thumbnail((side, side))
    image.save(file := io.BytesIO(), "JPEG", quality=_QUALITY if max(image.size) > SIDE / 2 else 92, optimize=True)
    return base64.b64encode(file.getvalue()).decode()


def decoded(picture: str) -> bytes:
    return base64.b64decode(picture)


def _address(source: ImageSource) -> str:
    """An image with more than 8 bits has none, as a browser would show it on another scale than the model sees."""
    return source.absolute().as_uri() if isinstance(source, Path) else ""


def _page_bytes(card: Card) -> int:
    """The size of a card's text. A page holds it twice, and escapes a character such as `<` in six bytes."""
    text = json.dumps(asdict(replace(card, picture="")))
    return 2 * (len(text) + 5 * sum(map(text.count, "<>&'")))
