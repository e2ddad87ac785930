"""Sentences about the data set as a whole: shortcuts, weak slices, shift, leaks by class and labels in conflict."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from dubio._arrays import Array
from dubio._audit.issues import COPIES, JUNK, ImageIssue
from dubio._audit.shift import Difference
from dubio._audit.shortcuts import Shortcut
from dubio._audit.slices import EVERY_CLASS, WeakSlice
from dubio._console import counted, one_line, quoted, some_of

_MOST_SHORTCUTS = 6


def describe_audit(issues: list[ImageIssue] | None, remarks: Sequence[str], *, grouped: bool) -> list[str]:
    if issues is None:
        return []
    counts, lines = Counter(each.issue for each in issues), []
    if copies := counts["duplicate"] + counts["near_duplicate"]:
        sets = len({each.related for each in issues if each.issue in ("duplicate", "near_duplicate")})
        ways = {"exactly": counts["duplicate"], "nearly": counts["near_duplicate"]}
        how = " and ".join(f"{count:,} {way}" if count < copies else way for way, count in ways.items() if count)
        lines.append(
            f"{counted(copies, 'image')} {'repeats' if copies == 1 else 'repeat'} {counted(sets, 'other')}, {how}."
            + (" Each set was held out as one." if grouped else "")
        )
    if shots := counts["same_subject"]:
        subjects = len({each.related for each in issues if each.issue == "same_subject"})
        lines.append(
            f"{shots + subjects:,} images seem to be shots of only {counted(subjects, 'thing')}. They are no copies, "
            f"{'and each group was held out as one' if grouped else 'but each group belongs in one split'}."
        )
    if counts["leak"]:
        lines.append(f"Val or test has {counted(counts['leak'], 'leak')}: copies of images in another split.")
    if faults := [f"{counts[kind]:,} {kind.replace('outlier', 'unlike the rest')}" for kind in JUNK if counts[kind]]:
        lines.append(f"Possible junk: {', '.join(faults)}.")
    return [*(lines or ["The audit found no copies and no junk."]), *remarks]


def on_leaks(labels: Array, split: Array, groups: Array) -> Iterator[str]:
    """The arguments have an entry for each file. A label may be empty."""
    earlier = split == "train"
    for name in ("val", "test"):
        own = split == name
        leaked, earlier = own & np.isin(groups, groups[earlier]), earlier | own
        if not leaked.any():
            continue
        sizes, leaks = (Counter(label for label in labels[each] if label) for each in (own, leaked))
        ranked = sorted(leaks, key=lambda label: -leaks[label] / sizes[label])
        by_class = some_of(f"{one_line(label)} {leaks[label]:,} of {sizes[label]:,}" for label in ranked)
        count = f"{leaked.sum():,} of the {counted(int(own.sum()), f'{name} image')}"
        line = f"An earlier split has a copy or another shot of {count}"
        emptied = [label for label in ranked if leaks[label] == sizes[label]]
        line += f": {by_class}." if by_class else "."
        yield line + (f" Without them, {name} has no {quoted(emptied)}." if emptied else "")


def on_conflicts(issues: list[ImageIssue], labels: dict[str, str]) -> Iterator[str]:
    sets: defaultdict[str, list[str]] = defaultdict(list)
    for each in issues:
        if each.issue in COPIES:
            sets[each.related].append(each.path)
    differing = [
        [kept, *copies] for kept, copies in sets.items() if len({*map(labels.get, [kept, *copies])} - {""}) > 1
    ]
    if differing:
        named = (
            some_of((f"{one_line(name)} as {labels[name] or 'nothing'}" for name in each), 3) for each in differing
        )
        listed = some_of((f"({each})" for each in named), 3)
        yield f"The labels disagree in {counted(len(differing), 'set')} of copies: {listed}."


def on_shortcuts(shortcuts: list[Shortcut], classes: list[str]) -> Iterator[str]:
    for each in sorted(shortcuts, key=lambda each: each.outside - each.inside)[:_MOST_SHORTCUTS]:
        yield (
            f"Shortcut: {each.inside:.0%} of {quoted(classes[label] for label in each.classes)} have "
            f"{one_line(each.trait)}, and {each.outside:.0%} of the other images."
        )
    if shortcuts:
        more = len(shortcuts) - _MOST_SHORTCUTS
        yield f"image_issues.csv has {more:,} more. " * (more > 0) + (
            "A model may learn a shortcut instead of the subject, and no score on these images would show it."
        )


def on_shift(split: str, differences: list[Difference], separability: float | None) -> Iterator[str]:
    for each in differences:
        yield (
            f"{split.capitalize()} differs from train: {each.in_split:.0%} of it has {one_line(each.trait)}, "
            f"and {each.in_train:.0%} of train."
        )
    if separability:
        yield (
            f"{split.capitalize()} looks different from train: given one image of each, their features tell which is "
            f"which {separability:.0%} of the time."
        )


def on_slices(slices: list[WeakSlice], classes: list[str]) -> Iterator[str]:
    for each in slices:
        images = "images" if each.label == EVERY_CLASS else f"images of {quoted([classes[each.label]])}"
        yield (
            f"Weak slice: held out, the model misses the label of {each.wrong:,} of the {each.images:,} {images} "
            f"{'with' if each.has_trait else 'without'} {one_line(each.trait)} ({each.wrong / each.images:.0%}, "
            f"against {each.elsewhere:.0%} elsewhere)."
        )
