"""The part of a report that needs the images. A run keeps it, so that the report can be written again without them."""

import base64
import io
import itertools
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import torch
from PIL import Image

from dubio._data.corrections import DROPPED
from dubio._data.dataset import Dataset, LabelledImages
from dubio._data.images import ImageSource, UnreadableImageError, load_image, map_ahead, open_image
from dubio._inference.features import VIEW_SEED
from dubio._noise.calibration import Calibration
from dubio._run.fitting import ViewSample
from dubio._run.run import Run
from dubio._run.schema import Schema
from dubio._tta.crops import crop, view_boxes

# Together with the rest of a page, these stay under 15 MB.
_PICTURED_BYTES, _NAMED_BYTES, _CONFLICT_BYTES, _CORRECTION_BYTES = 7_500_000, 1_000_000, 1_000_000, 1_500_000
_MOST_PICTURED, _FEWEST_SUSPECTS = 2000, 24
_MOST_CONFLICTS, _MOST_COPIES, _MOST_SKIPPED = 50, 6, 200
_EXAMPLES, _VIEWS_SHOWN = 4, 6
_SIDE, _QUALITY = 224, 70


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

    def thumbnails(self) -> list[ImageSource]:
        pictures = [card.picture for card in self.cards] + [
            view.picture for each in self.examples for view in each.views[:1]
        ]
        return [Image.open(io.BytesIO(base64.b64decode(each)), formats=["JPEG"]) for each in pictures if each]


GALLERY_SCHEMA = Schema(
    {
        Card: "path given suggested score mark picture",
        View: "picture vote confidence",
        Example: "path given answer drawn views",
        Gallery: "cards examples conflicts conflict_count skipped skipped_count corrections",
    }
)


def training_gallery(run: Run, dataset: Dataset, view_sample: ViewSample) -> Gallery:
    images, issues = dataset.images.take(dataset.split != "test"), run.training_images.issues
    classes, order = dataset.classes, issues.worst_first()
    order = order[~images.checked[order]]
    order = order[
        np.sort(np.unique(np.array(images.names, object)[order], return_index=True)[1])
    ]  # One card for an image's votes.
    shown = order[issues.flagged[order] | (np.arange(len(order)) < _FEWEST_SUSPECTS)][:_MOST_PICTURED]
    cards = [
        Card(
            images.names[i],
            classes[issues.given[i]],
            classes[issues.suggested[i]],
            float(issues.score[i]),
            mark,
            "",
        )
        for i, mark in zip(shown, np.where(issues.flagged[shown], "flagged", "").tolist(), strict=True)
    ]
    return replace(
        shared_gallery(dataset, view_sample, run.calibration, run.classifier.backbone.architecture.image_size),
        cards=_pictured(cards, images.take(shown), _PICTURED_BYTES),
        corrections=_corrections(dataset),
    )


def pictured_then_named(cards: list[Card], images: LabelledImages) -> list[Card]:
    pictured = _pictured(cards[:_MOST_PICTURED], images, _PICTURED_BYTES)
    return pictured + _within(cards[len(pictured) :], _NAMED_BYTES)


def shared_gallery(dataset: Dataset, view_sample: ViewSample, calibration: Calibration, image_size: int) -> Gallery:
    """What the reports of a training and of an evaluation both show."""
    skipped = [(name, reason) for name, reason in dataset.skipped if reason != DROPPED]
    conflicts = []
    for positions in dataset.conflicts[:_MOST_CONFLICTS]:
        copies = dataset.images.take(positions[:_MOST_COPIES])
        names = [dataset.classes[label] for label in copies.labels]
        cards = [Card(path, name, name, 0, "", "") for path, name in zip(copies.names, names, strict=True)]
        conflicts.append(_pictured(cards, copies, _CONFLICT_BYTES // min(len(dataset.conflicts), _MOST_CONFLICTS), 128))
    return Gallery(
        examples=_examples(view_sample, calibration, dataset.classes, image_size),
        conflicts=[cards for cards in conflicts if cards],
        conflict_count=len(dataset.conflicts),
        skipped=skipped[:_MOST_SKIPPED],
        skipped_count=len(skipped),
    )


def _corrections(dataset: Dataset) -> list[tuple[str, str]] | None:
    """The next corrections file must hold these too, as it takes their file's place."""
    checked = dataset.images.take(dataset.images.checked)
    rows = list(
        {name: dataset.classes[label] for name, label in zip(checked.names, checked.labels, strict=True)}.items()
    )
    rows += [(name, "") for name, reason in dataset.skipped if reason == DROPPED]
    return rows if len(json.dumps(rows)) <= _CORRECTION_BYTES else None


def _examples(view_sample: ViewSample, calibration: Calibration, classes: list[str], image_size: int) -> list[Example]:
    """The images whose first views disagree most."""
    outputs, images = view_sample.drawn.all_views, view_sample.images.take(view_sample.drawn.cropped)
    first = outputs.first_views(_VIEWS_SHOWN)
    probabilities = calibration.probabilities(np.nan_to_num(first.logits))
    dissent = (first.drawn & (probabilities.argmax(2) != probabilities[:, :1].argmax(2))).sum(1)
    answers = calibration.logits(view_sample.drawn.logits[view_sample.drawn.cropped]).argmax(1)
    examples = []
    for row in np.argsort(-np.minimum(dissent, _VIEWS_SHOWN // 2), kind="stable")[:_EXAMPLES]:
        pictures = _view_pictures(images.sources[row], view_sample, image_size, int(first.drawn[row].sum()))
        views = [
            View(picture, classes[p.argmax()], float(p.max()))
            for picture, p in zip(pictures, probabilities[row], strict=False)
        ]
        given, drawn = classes[images.labels[row]], int(outputs.drawn[row].sum())
        examples.append(Example(images.names[row], given, classes[answers[row]], drawn, views))
    return examples


def _view_pictures(source: ImageSource, view_sample: ViewSample, image_size: int, count: int) -> list[str]:
    try:
        whole = torch.from_numpy(load_image(source, image_size)).permute(2, 0, 1)[None] / 255
    except UnreadableImageError:
        return []
    boxes = view_boxes(whole, view_sample.crops.count, view_sample.crops.scale, view_sample.crops.flip, VIEW_SEED)[
        0, : count - 1
    ]
    views = torch.cat([whole, crop(whole.expand(len(boxes), -1, -1, -1), boxes)])
    return [_encoded(Image.fromarray(view), _SIDE) for view in (255 * views).round().byte().permute(0, 2, 3, 1).numpy()]


def _pictured(cards: list[Card], images: LabelledImages, budget: int, side: int = _SIDE) -> list[Card]:
    def picture(source: ImageSource) -> str:
        try:
            return _encoded(open_image(source, side), side)
        except UnreadableImageError:  # Moved during training, which is no reason to lose the run.
            return ""

    pictures = map_ahead(picture, images.sources[: len(cards)], ahead=16)
    return _within((replace(card, picture=each) for card, each in zip(cards, pictures, strict=True)), budget)


def _within(cards: Iterable[Card], budget: int) -> list[Card]:
    counted, kept = itertools.tee(cards)
    totals = itertools.accumulate(len(card.picture) + _page_bytes(card) for card in counted)
    return [card for card, _ in zip(kept, itertools.takewhile(lambda total: total <= budget, totals), strict=False)]


def _page_bytes(card: Card) -> int:
    """The size of a card's text. A page holds it twice, and escapes a character such as `<` in six bytes."""
    text = json.dumps(asdict(replace(card, picture="")))
    return 2 * (len(text) + 5 * sum(map(text.count, "<>&'")))


def _encoded(image: Image.Image, side: int) -> str:
    image.thumbnail((side, side))
    image.save(file := io.BytesIO(), "JPEG", quality=_QUALITY if max(image.size) > side / 2 else 92, optimize=True)
    return base64.b64encode(file.getvalue()).decode()
