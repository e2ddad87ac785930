"""Reading several tags for an image: splitting labels into tags, and giving each tag one spelling."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path

from dubio._console import counted, quoted
from dubio._data.checking import identify
from dubio._data.labels import labels_in, map_labels, parsed, refuse_doubtful
from dubio._data.manifest import ClassFinder, Entry, Manifest, unify_spellings
from dubio._data.text import fold, natural_key, tidy
from dubio._errors import DubioError
from dubio._tag_sets import NO_TAGS, label_of, tags_in

_NO_TAGS = {NO_TAGS, "no tag", "no tags"}


def read_tags(
    manifest: Manifest, label_map: Mapping[str, str], known: Sequence[str] | None, *, optional: Set[str]
) -> None:
    """Give each entry the label of all its tags. `known` are a saved model's tags, and None for a training."""
    entries = [*manifest.entries, *manifest.unread]
    if any(entry.vote_count for entry in entries):
        raise DubioError(
            f"{manifest.origin} counts votes, which does not say how many people left a tag out. For --multi-label, "
            "give each person's tags a row or a column, or mark each tag with 0 or 1."
        )
    tables, finder = defaultdict[int, list[Entry]](list), ClassFinder(known or ())
    for entry in entries:
        tables[id(entry.row and entry.row.table)].append(entry)
    for own in tables.values():
        found = split([entry.label if entry.tags is None else entry.tags for entry in own], finder)
        for entry, tags in zip(own, found, strict=True):
            entry.tags = [NO_TAGS] if tags is None and label_map.get("") == NO_TAGS else tags
    names = _names(manifest, entries, {old: new for old, new in label_map.items() if old}, known, optional)
    if not any(entry.row for entry in entries) and "class folders" in manifest.layout:
        identify(entries)  # An image that lies in several folders has the tag of each.

    # One person's rows for an image add up, as in a table with a row for each tag.
    together = defaultdict[object, set[str]](set)
    for entry in entries:
        together[_vote(entry)].update(names[tag] for tag in entry.tags or ())
    for entry in entries:
        named = together[_vote(entry)]
        entry.label, entry.several, entry.left_out = label_of(named) if any(named) else "", False, named == {""}
        if label_map and entry.tags and any(names[tag] != tag for tag in entry.tags):
            entry.unmapped = label_of(entry.tags)
    manifest.multi_label = True
    labelled = {entry.name for entry in entries if entry.label or entry.left_out}
    if known is None and (empty := len({entry.name for entry in manifest.entries if entry.row} - labelled)):
        manifest.notes.append(
            f"An empty cell says that nobody has tagged the image ({empty:,}). Where no tag applies, write "
            f"{NO_TAGS}. If that goes for them all, pass --label-map ={NO_TAGS}."
        )


def split(labels: Sequence[str | list[str]], known: ClassFinder) -> list[list[str] | None]:
    """The tags in the labels of one source, or None for an empty one. A list without a tag gives `NO_TAGS`.

    Commas part tags only in a source that has no other way, as they also occur in names.
    """
    texts = {label: parsed(label.strip()) for label in labels if isinstance(label, str)}
    lists = [*filter(None, texts.values()), *(label for label in labels if not isinstance(label, str))]
    listed = {tag for each in lists for tag in labels_in(each)}
    has_bars, has_semicolons = (any(mark in text for text in texts) for mark in "|;")

    def tags_of(text: str) -> list[str]:
        if texts[text] is not None:
            return labels_in(texts[text])
        if known.find(text) or text in listed:
            return [text]
        parts = tags_in(text) if has_bars else re.split(";" if has_semicolons or listed else ",", text)
        return [tag for part in parts for tag in ([part] if known.find(part) else part.split(";"))] or [NO_TAGS]

    def tidied(tags: Iterable[str]) -> list[str]:
        return [NO_TAGS if fold(tag) in _NO_TAGS else tidy(tag) for tag in tags if tidy(tag)] or [NO_TAGS]

    of_texts = {text: tidied(tags_of(text)) if tidy(text) else None for text in texts}
    return [of_texts[label] if isinstance(label, str) else tidied(label) for label in labels]


def spelt_label(label: str | list[str], known: ClassFinder) -> str:
    """One image's tags as a person has given them. It is empty if they gave nothing, not even an empty list."""
    return label_of(map(known.spell, tags)) if (tags := split([label], known)[0]) else ""


def tag_finder(labels: Iterable[str]) -> ClassFinder:
    return ClassFinder({tag for label in set(labels) for tag in tags_in(label)})


def require_tags(tags: Iterable[str]) -> list[str]:
    if len(found := sorted(set(tags), key=natural_key)) < 2:
        raise DubioError(
            f"The training images have {counted(len(found), 'tag')} ({quoted(found) or NO_TAGS}), and "
            "--multi-label needs two. For one question of yes or no, train on two classes without it."
        )
    return found


def _vote(entry: Entry) -> object:
    return entry.pixel_digest or entry.name, fold(entry.annotator), entry.checked


def _names(
    manifest: Manifest,
    entries: list[Entry],
    label_map: Mapping[str, str],
    known: Sequence[str] | None,
    optional: Set[str],
) -> dict[str, str]:
    """What each tag is to be called. Tags are renamed, questioned and respelt as classes are."""
    uses = Counter(tag for entry in entries for tag in entry.tags or () if tag != NO_TAGS)
    each = {tag: Entry(tag, Path(), tag) for tag in uses}
    listed = replace(manifest, entries=[each[tag] for tag in uses.elements()], unread=[], suspects={}, multi_label=True)
    if label_map:
        map_labels(replace(listed, entries=list(each.values())), label_map, optional=optional)
        manifest.label_map = listed.label_map = dict(label_map)
    listed.entries = [entry for entry in listed.entries if entry.label not in ("", NO_TAGS)]
    if known is None:
        refuse_doubtful(listed)
        unify_spellings(listed)
    finder = ClassFinder(known or ())
    return {tag: finder.spell(entry.label) for tag, entry in each.items()} | {NO_TAGS: NO_TAGS}
