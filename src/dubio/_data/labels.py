"""Labels that are not what they seem: renaming them, and pointing out those that may be no class."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from decimal import Decimal

import numpy as np

from dubio._console import counted, quoted, some_of
from dubio._data.manifest import ClassFinder, Manifest
from dubio._data.text import as_number, cell_text, class_key, fold, natural_key, tidy
from dubio._errors import DubioError

_NO_ANSWER = {"not sure", "unsure", "uncertain", "unclear", "unknown", "don't know", "dont know", "can't tell", "?"}
_NO_ANSWER |= {"skip", "skipped", "ignore", "discard", "delete", "unlabeled", "unlabelled", "no label", "unsorted"}
_NO_ANSWER |= {"n/a", "#n/a", "na", "<na>", "nan", "null", "none", "undefined", "tbd", "todo", "-", "??", "???", "-1"}
_LIST = re.compile(r"""\[.*\]|\{\s*"choices"\s*:\s*\[.*\]\s*\}""", re.DOTALL)
_LONGEST_LIST = 1000
_ONE_LABEL = "dubio learns one label for each image"


def labels_in(value: object) -> list[str]:
    """The labels in one cell, which may hold a list, or Label Studio's `{"choices": [...]}`."""
    if isinstance(value, str) and value.startswith('{"choices"'):
        value = _parsed(value) or value
    if isinstance(value, dict) and "choices" in value:
        value = value["choices"]
    values = value if isinstance(value, list | tuple | np.ndarray) and np.ndim(value) else [value]
    return [text for text in map(cell_text, values) if text]


def map_labels(manifest: Manifest, label_map: Mapping[str, str]) -> None:
    """Rename each label once. An empty new name leaves the image without a label."""
    present = {entry.label for entry in manifest.entries}
    known = ClassFinder(present)
    found = {old: known.find(old) for old in label_map}
    new_names = {class_key(label): label_map[old] for old, label in found.items() if label}
    renamed = {label: new_names[class_key(label)] for label in present if class_key(label) in new_names}
    for entry in manifest.entries:
        if entry.label in renamed:
            entry.label, entry.several = renamed[entry.label], False
            entry.left_out = not entry.label
    if done := [f"'{old}' to {f'{new!r}' if new else 'no label'}" for old, new in label_map.items() if found[old]]:
        manifest.notes.append(f"Mapped {some_of(done, 20)}.")
    if unused := [old for old, label in found.items() if not label]:
        manifest.notes.append(f"No image has the label {quoted(unused)} (--label-map). Check the spelling.")


def refuse_several(manifest: Manifest) -> None:
    if several := [entry for entry in manifest.entries if entry.several]:
        label = several[0].label
        raise DubioError(
            f"In {manifest.origin} there are several labels for {counted(len(several), 'image')}, such as "
            f"{quoted([label])} for {quoted([several[0].name])}, and {_ONE_LABEL}. Train on one question at a time "
            f"(--label-column), or give each combination one name or none, as in --label-map {quoted([label + '='])}."
        )


def doubts_about(counts: Counter[str]) -> list[str]:
    """Notes on the classes that may be mistakes. Only their owner can tell, so none is changed."""
    classes, notes = sorted(counts, key=natural_key), []
    if no_answer := [name for name in classes if class_key(name).replace("_", " ").replace("’", "'") in _NO_ANSWER]:
        listed = some_of((f"'{name}' ({counts[name]:,})" for name in no_answer), 20)
        notes.append(
            f"These labels may mean that there is no answer, but are learnt as classes: {listed}. "
            f"To leave one out, pass --label-map {quoted([no_answer[0] + '='])}."
        )
    by_number: defaultdict[Decimal, list[str]] = defaultdict(list)
    for name in classes:
        if (number := as_number(name)) is not None:
            by_number[number].append(name)
    if equal := [names for names in by_number.values() if len(names) > 1]:
        notes.append(
            f"These classes are the same number: {some_of(f'({quoted(names)})' for names in equal)}. "
            f"To merge two, pass --label-map {equal[0][0]}={equal[0][1]}."
        )
    if combined := _combinations(classes):
        notes.append(
            f"These look like several labels for one image: {quoted(combined)}. Multi-label images are not supported: "
            f"{_ONE_LABEL}, so each combination is a class of its own. --label-map OLD=NEW renames or merges them."
        )
    return notes


def _combinations(classes: list[str]) -> list[str]:
    """A name counts if it is written as a list, or its parts are classes, or make up another class too."""
    known, parts = set(map(fold, classes)), {name: _parts(name) for name in classes}
    uses = Counter(parts.values())
    return [
        name
        for name, own in parts.items()
        if len(own) > 1 and (own <= known or uses[own] > 1 or re.search("[|;]", name) or _parsed(name))
    ]


def _parts(name: str) -> frozenset[str]:
    if isinstance(listed := _parsed(name), list):
        return frozenset(fold(cell_text(part)) for part in listed)
    parts = re.split(r"[|;,+&/]", name)
    return frozenset(fold(part) for part in (parts if len(parts) > 1 else name.split()) if tidy(part))


def _parsed(text: str) -> object:
    """The value of a list that pandas or Label Studio has saved as text."""
    try:
        return ast.literal_eval(text) if len(text) <= _LONGEST_LIST and _LIST.fullmatch(text) else None
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None
