"""The audit's findings as cards, in the training report and on the page of `dubio audit`."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from dubio._audit.issues import COPIES, ImageIssue
from dubio._data.dataset import Dataset
from dubio._report.decks import Deck, script_data
from dubio._report.gallery import Card, Gallery
from dubio._report.page import render
from dubio._report.pictures import SIDE, SMALL_SIDE, pictured
from dubio._run.summary import describe_image_issues

# The bytes that the cards may take, in a report that has other cards too and on a page of their own.
_IN_A_REPORT, _ALONE = 1_200_000, 12_000_000
_KEPT = "kept"
_NOTES = {
    _KEPT: "The copy to keep",
    "duplicate": "Exact copy",
    "near_duplicate": "Near-duplicate",
    "leak": "Leak between splits",
    "blank": "Blank",
    "dark": "Dark",
    "blurry": "Blurry",
    "outlier": "Unlike the rest",
}


def with_findings(gallery: Gallery, dataset: Dataset, issues: list[ImageIssue], *, alone: bool = False) -> Gallery:
    """An image whose label a person has checked has been seen and kept, so it is not shown again."""
    images = dataset.images + dataset.unlabelled
    rows = {name: row for row, name in reversed(list(enumerate(images.names)))}
    budget, side = (_ALONE, SIDE) if alone else (_IN_A_REPORT, SMALL_SIDE)

    def cards(findings: Iterable[ImageIssue], marks: Iterable[str], room: int) -> list[Card]:
        chosen = images.take([rows[each.path] for each in findings])
        labels = [dataset.classes[label] if label >= 0 else "" for label in chosen.labels]
        plain = [
            Card(path, label, "", 0, mark, "") for path, label, mark in zip(chosen.names, labels, marks, strict=True)
        ]
        return pictured(plain, chosen.sources, room, side)

    unseen = [each for each in issues if not images.checked[rows[each.path]]]
    junk, sets = [each for each in unseen if each.issue not in COPIES], defaultdict[str, list[ImageIssue]](list)
    in_conflict = {card.path for copies in gallery.conflicts for card in copies}  # These have a section already.
    for each in unseen:
        if each.issue in COPIES and not {each.path, each.related} <= in_conflict:
            sets[each.related].append(each)
    # Copies under different labels come first, as one of those labels is wrong.
    order = sorted(
        sets, key=lambda kept: all(images.labels[rows[e.path]] == images.labels[rows[kept]] for e in sets[kept])
    )
    members = [(each, kept) for kept in order for each in (sets[kept][0]._replace(path=kept), *sets[kept])]
    marks = [_KEPT if each.path == kept else each.issue for each, kept in members]
    share = budget * len(junk) // max(1, len(junk) + len(members))
    share = max(share, budget // 4) if junk else 0
    copies: list[list[Card]] = []
    for card in cards((each for each, _ in members), marks, budget - share):
        if card.mark == _KEPT:
            copies.append([])
        copies[-1].append(card)
    return replace(
        gallery,
        copies=[each for each in copies if len(each) > 1],
        copy_count=len(sets),
        junk=cards(junk, (each.issue for each in junk), share),
        junk_count=len(junk),
    )


def finding_decks(gallery: Gallery) -> list[Deck]:
    return [Deck("copies", gallery.copies, _describe), Deck("junk", [gallery.junk], _describe)]


def audit_page(dataset: Dataset, gallery: Gallery, issues: list[ImageIssue], subtitle: str) -> str:
    gallery, images = with_findings(gallery, dataset, issues, alone=True), dataset.images
    key = hashlib.sha256(json.dumps(["audit", images.names, images.digests]).encode()).hexdigest()
    data = script_data(key, dataset.classes, finding_decks(gallery), {})
    lines = describe_image_issues(issues, grouped=False)
    return render("audit.html", "audit", data, subtitle=subtitle, gallery=gallery, lines=lines)


def _describe(card: Card) -> str:
    return _NOTES.get(card.mark, "")
