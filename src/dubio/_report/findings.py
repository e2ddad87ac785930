"""The audit's findings as cards: in the training report, on the page of `dubio audit`, and in the live review."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from dubio._audit.issues import COPIES, JUNK, ImageIssue
from dubio._audit.junk import junk_to_show
from dubio._data.checks import kept_images
from dubio._data.dataset import Dataset
from dubio._report.decks import Deck, script_data
from dubio._report.gallery import Card, Gallery
from dubio._report.page import render
from dubio._report.pictures import SIDE, SMALL_SIDE, pictured
from dubio._run.run import Run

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


def copy_sets(issues: Iterable[ImageIssue], label_of: Callable[[str], object]) -> list[list[tuple[str, str]]]:
    """The path and the kind of each file, beginning with the one to keep. Only true copies are offered for dropping.

    Sets under different labels come first, as one of those labels is wrong.
    """
    sets = defaultdict[str, dict[str, str]](dict)
    for each in issues:
        if each.issue in COPIES:
            sets[each.related].setdefault(each.path, each.issue)
    order = sorted(sets, key=lambda kept: all(label_of(path) == label_of(kept) for path in sets[kept]))
    return [[(kept, _KEPT), *sets[kept].items()] for kept in order]


def junk_findings(run: Run, dropped: Mapping[str, bool]) -> list[ImageIssue]:
    """Those that are still to be decided. `dropped` has a person's verdicts so far, by path."""
    return junk_to_show(run.image_issues or [], run.audit_notes.next_junk, dropped)


def describe_finding(kind: str) -> str:
    return _NOTES.get(kind, "")


def with_findings(gallery: Gallery, dataset: Dataset, issues: list[ImageIssue], *, alone: bool = False) -> Gallery:
    """An image that a person has kept, or whose label they have checked, is not shown again."""
    images, kept = dataset.images + dataset.unlabelled, kept_images(dataset.checks)
    rows = {name: row for row, name in reversed(list(enumerate(images.names)))}
    budget, side = (_ALONE, SIDE) if alone else (_IN_A_REPORT, SMALL_SIDE)

    def cards(findings: Sequence[tuple[str, str]], room: int) -> list[Card]:
        chosen, plain = images.take([rows[path] for path, _ in findings]), []
        for row, (path, kind) in enumerate(findings):
            label = dataset.classes[chosen.labels[row]] if chosen.labels[row] >= 0 else ""
            size = f"{chosen.stats[row].width} × {chosen.stats[row].height}"
            plain.append(Card(path, label, "", 0, kind, "", image=chosen.pixel_digests[row], size=size))
        return pictured(plain, chosen.sources, room, side)

    unseen = [e for e in issues if not (images.checked[rows[e.path]] or images.pixel_digests[rows[e.path]] in kept)]
    junk = list({each.path: (each.path, each.issue) for each in unseen if each.issue in JUNK}.values())
    in_conflict = {card.path for copies in gallery.conflicts for card in copies}  # These have a section already.
    apart = (each for each in unseen if not {each.path, each.related} <= in_conflict)
    sets = copy_sets(apart, lambda path: images.labels[rows[path]])
    members = [member for each in sets for member in each]
    share = max(budget * len(junk) // max(1, len(junk) + len(members)), budget // 4) if junk else 0
    copies: list[list[Card]] = []
    for card in cards(members, budget - share):
        if card.mark == _KEPT:
            copies.append([])
        copies[-1].append(card)
    return replace(
        gallery,
        copies=[each for each in copies if len(each) > 1],
        copy_count=len(sets),
        junk=cards(junk, share),
        junk_count=len(junk),
    )


def finding_decks(gallery: Gallery) -> list[Deck]:
    return [Deck("copies", gallery.copies, _describe), Deck("junk", [gallery.junk], _describe)]


def audit_page(dataset: Dataset, gallery: Gallery, issues: list[ImageIssue], subtitle: str, lines: list[str]) -> str:
    gallery = with_findings(gallery, dataset, issues, alone=True)
    # A verdict is true of its image in any data set, so all audits share their choices and each shows its own images'.
    data = script_data("audit", dataset.classes, finding_decks(gallery), {})
    return render("audit.html", "audit", data, subtitle=subtitle, gallery=gallery, lines=lines)


def _describe(card: Card) -> str:
    return describe_finding(card.mark)
