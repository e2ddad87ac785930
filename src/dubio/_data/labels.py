"""Labels that are not what they seem: renaming them, and asking about those that may be no class."""

import ast
import html
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from dubio._console import counted, quoted, some_of
from dubio._data.manifest import Manifest, label_key, map_options, spelling_key
from dubio._data.text import as_number, cell_text, class_key, fold, natural_key, tidy
from dubio._errors import DubioError

_NO_ANSWER = re.compile(
    r"(i'?m )?not sure|unsure|uncertain|unclear|unknown|undecided|ambiguous|no idea|idk|(i )?(don'?t|do not) know"
    r"|(can'?t|can ?not) (tell|say|decide)|skip(ped)?|ignore|discard|delete|tbd|to ?do|no (label|answer)"
    r"|(un|not )labell?ed|un(sorted|annotated|classified|categori[sz]ed)|not (applicable|available)"
    r"|n/?a|n\.a\.?|<na>|nan|null|\\n|undefined|#(n/a|value!|ref!|name\?)|-1|-+|[–—]|\?+"
)
_MOST_LISTED = 60
_LIST = re.compile(r"""\[.*\]|\{\s*"choices"\s*:\s*\[.*\]\s*\}""", re.DOTALL)
_LONGEST_LIST = 20_000
_ONE_LABEL = "dubio learns one label for each image unless you train with --multi-label"
_COMBINED = f"look like several labels for one image, and {_ONE_LABEL}"


def labels_in(value: object) -> list[str]:
    """The labels in one cell, which may hold a list, or Label Studio's `{"choices": [...]}`."""
    if isinstance(value, str) and value.startswith('{"choices"'):
        value = parsed(value) or value
    if isinstance(value, dict) and "choices" in value:
        value = value["choices"]
    value = sorted(value, key=cell_text) if isinstance(value, set | frozenset) else value
    values = value if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim) else [value]
    return [text for text in map(cell_text, values) if text]


def clear_minus_one(manifest: Manifest, mapped: Collection[str]) -> None:
    """Beside whole numbers from 0 up, -1 is no label, as in scikit-learn and `datasets`. `mapped` can keep it."""
    keys = {label: class_key(label) for label in {entry.label for entry in manifest.entries}}
    others = set(keys.values()) - {""} - set(_no_answers(list(keys.values()))) - {"none"}
    if "-1" not in keys.values() or "-1" in map(class_key, mapped):
        return
    if all(map(str.isdecimal, others)) and any(as_number(key) == 0 for key in others):
        cleared = [entry for entry in manifest.entries if keys[entry.label] == "-1"]
        for entry in cleared:
            entry.label = ""
        text = f"-1 is no label ({len(cleared):,}). If it is a class, pass {map_options([('-1', '-1')])}."
        manifest.notes.append(text)
        manifest.advice = f"{manifest.advice} {text}".strip()


def map_labels(manifest: Manifest, label_map: Mapping[str, str], optional: Container[str]) -> None:
    """Rename each label once, in all its spellings. An empty new name leaves the image without a label."""
    key = spelling_key(manifest)
    exact, loose = ({way(old): old for old in label_map} for way in (tidy, key))
    present = {entry.label for entry in manifest.entries}
    found = {label: old for label in present if (old := exact.get(tidy(label)) or loose.get(key(label)))}
    for entry in manifest.entries:
        if entry.label in found:
            entry.unmapped = entry.label
            entry.label, entry.several = label_map[found[entry.label]], False
            entry.left_out = not entry.label
    for entry in manifest.unread:
        if old := exact.get(tidy(entry.label)) or loose.get(key(entry.label)):
            entry.label = label_map[old]
    manifest.label_map, used = dict(label_map), set(found.values())
    if done := [f"'{old}' to {f'{new!r}' if new else 'no label'}" for old, new in label_map.items() if old in used]:
        manifest.notes.append(f"Mapped {some_of(done, 20)}.")
    if unused := [old for old in label_map if old not in used and old not in optional]:
        manifest.notes.append(f"No image has the label {quoted(unused)} (--label-map). Check the spelling.")


def refuse_several(manifest: Manifest) -> None:
    if problem := _several(manifest):
        raise DubioError(problem)


def _several(manifest: Manifest) -> str:
    if not (several := [entry for entry in manifest.entries if entry.several]):
        return ""
    label = several[0].label
    return (
        f"In {manifest.origin} there are several labels for {counted(len(several), 'image')}, such as "
        f"{quoted([label])} for {quoted([several[0].name])}, and {_ONE_LABEL}. Or train on one question at a time "
        f"(--label-column), or give each combination one name or none, as in --label-map {quoted([label + '='])}."
    )


class _Doubt(NamedTuple):
    labels: list[str]
    reason: str
    answers: dict[str, list[tuple[str, str]]]  # Each has the pairs of an old and a new name that give it.


def refuse_doubtful(manifest: Manifest, named: Iterable[str] = ()) -> None:
    """Stop with one message about all labels that may be no class, as only their owner can tell.

    `named` holds the names in --classes. Those and the new names in --label-map are classes.
    """
    key = spelling_key(manifest)
    uses = Counter((entry.label, entry.split == "train") for entry in manifest.entries if not entry.several)
    counts: Counter[str] = Counter()
    names: dict[str, str] = {}
    for (label, _), count in uses.most_common():
        counts[names.setdefault(key(label), tidy(label))] += count
    labels = sorted(filter(None, counts), key=natural_key)
    trained = {names[key(label)] for label, in_train in uses if in_train}
    kept = {names.get(key(name)) for name in (*named, *(o for o, n in manifest.label_map.items() if key(o) == key(n)))}
    settled = kept | {names.get(key(new)) for new in manifest.label_map.values()}
    classes = [label for label in labels if label in trained]

    doubts = []
    if found := [label for label in _no_answers(classes) if label not in settled]:
        answers = {"To leave them out": [(label, "") for label in found], "To keep them as classes": _as_is(found)}
        doubts.append(_Doubt(found, "may mean that there is no answer", answers))
    doubts += _about_spellings([group for group in _alike(labels, class_key) if trained.intersection(group)])
    numbers = [group for group in _alike(labels, as_number) if len(set(map(class_key, group))) > 1]
    doubts += _about_numbers([each for each in numbers if trained.intersection(each) and len(set(each) - settled) > 1])
    suspects = {reason: set(map(key, each)) for reason, each in manifest.suspects.items()}
    groups = {reason: [label for label in labels if key(label) in keys] for reason, keys in suspects.items()}
    if not manifest.multi_label:
        groups[_COMBINED] = _combinations(classes)
    for reason, group in groups.items():
        # There may be hundreds, so one that is kept answers for its kind.
        if kept.isdisjoint(group) and (found := [label for label in group if label not in settled]):
            answers = {"If they are all classes": _as_is(found[:1]), "To leave them out": [(x, "") for x in found]}
            doubts.append(_Doubt(found, reason, answers))
    if len(combined := groups.get(_COMBINED, [])) > _MOST_LISTED and kept.isdisjoint(combined):
        raise DubioError(
            f"{len(combined):,} labels in {manifest.origin}, such as {quoted(combined, 3)}, {_COMBINED}. "
            f"If they are all classes: {map_options(_as_is(combined[:1]))}"
        )
    if doubts:
        raise DubioError(_question(manifest, doubts, counts))


def _question(manifest: Manifest, doubts: list[_Doubt], counts: Counter[str]) -> str:
    lines = [f"Some labels in {manifest.origin} may not be classes. Say what they are, and train again."]
    for labels, reason, answers in doubts:
        lines.append(f"These {reason}: {some_of((f'{name!r} ({counts[name]:,})' for name in labels), _MOST_LISTED)}.")
        lines += [f"  {answer}: {map_options(pairs[:_MOST_LISTED])}" for answer, pairs in answers.items()]
    lines.append("--label-map OLD=NEW renames a label, or merges it with another.")
    doubtful = {label_key(label) for doubt in doubts for label in doubt.labels}
    corrected = {tidy(entry.label) for entry in manifest.entries if entry.original is not None}
    if checked := {label for label in corrected if label_key(label) in doubtful}:
        lines.append(
            f"It does not change --corrections, so rename or empty {quoted(sorted(checked), 20)} in that file."
        )
    return "\n".join([*lines, _several(manifest)]).strip()


def _about_spellings(groups: list[list[str]]) -> Iterator[_Doubt]:
    """Many file systems ignore case, so two classes need names that differ in more than that."""
    if groups:
        others = [(name, first, number) for first, *rest in groups for number, name in enumerate(rest, start=2)]
        answers = {
            "To merge them": [(name, first) for name, first, _ in others],
            "To keep them apart, rename one": [(name, f"{name}_{number}") for name, _, number in others],
        }
        yield _Doubt([name for group in groups for name in group], "may be one class in two spellings", answers)


def _about_numbers(groups: list[list[str]]) -> Iterator[_Doubt]:
    if groups:
        merges = [(name, min(group, key=len)) for group in groups for name in group if name != min(group, key=len)]
        answers = {"To merge them": merges, "To keep them apart": _as_is(name for name, _ in merges)}
        yield _Doubt([name for group in groups for name in group], "are the same number", answers)


def _as_is(labels: Iterable[str]) -> list[tuple[str, str]]:
    return [(label, label) for label in labels]


def _alike(labels: list[str], key: Callable[[str], object]) -> list[list[str]]:
    groups = defaultdict(list)
    for label in labels:
        groups[key(label)].append(label)
    return [group for shared, group in groups.items() if shared is not None and len(group) > 1]


def _no_answers(classes: list[str]) -> list[str]:
    """Some are ordinary classes among their like: `-` beside `+`, the syllable `na`, and -1 beside 1 or -2."""
    keys = {name: class_key(name).replace("_", " ").replace("’", "'") for name in classes}
    others = [key for key in keys.values() if key and key != "none" and not _NO_ANSWER.fullmatch(key)]
    numbers = [number for key in others if (number := as_number(key)) is not None]
    among_symbols = any(len(key) == 1 and not key.isalnum() for key in others)
    among_syllables = sum(len(key) == 2 and key.isalpha() for key in others) > 2

    def counts(name: str, key: str) -> bool:
        if key == "none":
            return len(numbers) == len(others) > 0
        if key == "-1":
            return not (numbers and (min(numbers) < 0 or (set(numbers) == {1} and len(numbers) == len(others))))
        is_ordinary = (len(key) == 1 and among_symbols) or (key == "na" and name != "NA" and among_syllables)
        return bool(_NO_ANSWER.fullmatch(key)) and not is_ordinary

    return [name for name, key in keys.items() if counts(name, key)]


def _combinations(classes: list[str]) -> list[str]:
    """A name counts if it is written as a list, or its parts are classes, or make up another class too.

    Spaces and `&` also join the words of one name, as in `baseball bat`, so it takes many such names to count.
    """
    known, parts = set(map(fold, classes)), {name: _parts(name) for name in classes}
    uses, holders = Counter(parts.values()), Counter(part for own in set(parts.values()) for part in own)
    # The parts of `tench, Tinca tinca` are in no other name, while each tag turns up in several combinations.
    known |= {part for name, own in parts.items() if "," in name for part in own if holders[part] > 1}
    found = [
        name
        for name, own in parts.items()
        if len(own) > 1 and (own <= known or uses[own] > 1 or re.search("[|;]", html.unescape(name)) or parsed(name))
    ]
    clear = [name for name in found if re.search(r"[|;,+/]|^[\d\s]+$", name)]
    return found if len(found) >= max(2, len(classes) / 10) else clear


def _parts(name: str) -> frozenset[str]:
    if isinstance(listed := parsed(name), list):
        return frozenset(fold(cell_text(part)) for part in listed)
    parts = re.split(r"[|;,+&/]", html.unescape(name))
    return frozenset(fold(part) for part in (parts if len(parts) > 1 else name.split()) if tidy(part))


def parsed(text: str) -> object:
    """The value of a list that pandas or Label Studio has saved as text."""
    try:
        return ast.literal_eval(text) if len(text) <= _LONGEST_LIST and _LIST.fullmatch(text) else None
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None
