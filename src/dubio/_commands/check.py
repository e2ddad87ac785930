"""`Model.check`: a person's verdicts on some images, as checks."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from dubio._console import counted, note, quoted
from dubio._data.checks import ANSWERS, REASONS, Check, Reason, notes_on_new_classes
from dubio._data.corrections import answer_check, as_checks, checks_in, open_corrections
from dubio._data.labels import labels_in
from dubio._data.manifest import ClassFinder, Manifest, label_key
from dubio._data.matching import Matcher, Target
from dubio._data.readers.sequences import as_list
from dubio._data.tags import spelt_label
from dubio._data.text import cell_text
from dubio._errors import DubioError
from dubio._no_class import NO_CLASS
from dubio._run.given import entries_of
from dubio._run.queue import next_checks
from dubio._run.run import Run
from dubio._tag_sets import tags_in


def checks_of(
    run: Run, paths: Iterable[object], labels: object, shown: Mapping[tuple[str, str], str], *, bulk: bool
) -> list[Check]:
    """`shown` has the reason of each card that this model has offered."""
    names = list(map(_name, paths))
    if len(names) != len(verdicts := _list(labels, "labels")):
        raise DubioError(f"There are {counted(len(names), 'path')} but {counted(len(verdicts), 'label')}.")
    matcher, known = Matcher(entries_of(run), run.history_of_checks(), [Path()]), ClassFinder(run.classes)
    decided: dict[Target, str] = {}
    without_class = set()
    for position, (name, verdict) in enumerate(zip(names, verdicts, strict=True)):
        if isinstance(verdict, Iterable) and not isinstance(verdict, str | bytes):
            raise DubioError(f"Label {position} is a {type(verdict).__name__}. Pass one class name for each image.")
        text = "" if verdict is NO_CLASS else cell_text(verdict)
        label, target = known.spell(text), matcher.match(name, f"Path {position}")
        if label_key(decided.setdefault(target, label)) != label_key(label):
            raise DubioError(f"{quoted([name])} is checked twice, as {quoted([decided[target], label])}. Keep one.")
        without_class.update([target.name] * (verdict is NO_CLASS))
    checks = as_checks(decided, matcher, run.checks)
    for line in notes_on_new_classes("checks", decided.values(), known):
        note(line)
    checks = [replace(check, verdict="no class") if check.name in without_class else check for check in checks]
    return list(map(_with_reason, checks, _reasons(run, [(check.name, "") for check in checks], shown, bulk=bulk)))


def tag_checks_of(
    run: Run, paths: Iterable[object], labels: object, tags: object, shown: Mapping[tuple[str, str], str], *, bulk: bool
) -> list[Check]:
    """As `checks_of`. A label answers the question about its tag, and without a tag it lists all the image's tags."""
    names, verdicts = list(map(_name, paths)), _list(labels, "labels")
    asked = [tags or ""] * len(names) if tags is None or isinstance(tags, str) else _list(tags, "tags")
    if not len(names) == len(verdicts) == len(asked):
        raise DubioError(f"Pass one label, and one tag if any, for each of the {counted(len(names), 'path')}.")
    matcher, known = Matcher(entries_of(run), run.history_of_checks(), [Path()]), ClassFinder(run.classes)
    checks, whole = list[Check](), dict[Target, str]()
    for position, (name, verdict, tag) in enumerate(zip(names, verdicts, map(cell_text, asked), strict=True)):
        target = matcher.match(name, where := f"Path {position}")
        if verdict is NO_CLASS:
            raise DubioError(
                "With tags, [] says that no tag applies to an image, and None drops it. Pass one of those."
            )
        if tag and verdict is not None:
            checks.append(answer_check(target, known.spell(tag), cell_text(verdict), where))
        elif isinstance(verdict, bool | np.bool_):
            raise DubioError("True or False answers the question about one tag. Say which, as in tags=cards.tag.")
        else:
            listed = isinstance(verdict, Iterable) and not isinstance(verdict, str)
            whole[target] = spelt_label(labels_in(verdict) if listed else cell_text(verdict), known)
    named = [check.label for check in checks if check.verdict == "present"]
    for line in notes_on_new_classes(
        "checks", [*named, *(tag for each in whole.values() for tag in tags_in(each))], known
    ):
        note(line.replace("classes", "tags", 1))
    checks = as_checks(whole, matcher, run.checks) + checks
    cards = [(check.name, check.label if check.verdict in ANSWERS else "") for check in checks]
    return list(map(_with_reason, checks, _reasons(run, cards, shown, bulk=bulk)))


def _reasons(
    run: Run, cards: list[tuple[str, str]], shown: Mapping[tuple[str, str], str], *, bulk: bool
) -> list[Reason]:
    """Why each pair of a path and a tag, which is empty for a whole image, was shown."""
    # Another process may have offered the cards, as when they were labelled overnight. The same run offers the same.
    if not (bulk or shown.keys() >= set(cards)):
        offered = {(card.path, card.tag): card.reason for card in next_checks(run, len(cards))}
        shown = offered if offered.keys() == set(cards) else shown
    return ["bulk" if bulk else REASONS.get(shown.get(card, ""), "user") for card in cards]


def _with_reason(check: Check, reason: Reason) -> Check:
    return replace(check, reason=reason)


def _name(path: object) -> str:
    return path.as_posix() if isinstance(path, Path) else cell_text(path)


def checks_in_corrections(run: Run, corrections: object) -> list[Check]:
    manifest, table = (
        Manifest("the run", "", entries=entries_of(run), multi_label=run.settings.multi_label),
        open_corrections(corrections),
    )
    matcher = Matcher(manifest.entries, run.history_of_checks(), [Path(), *([table.file.parent] if table.file else [])])
    checks = checks_in(table, manifest, matcher, ClassFinder(run.classes), run.checks)
    for line in manifest.notes:
        note(line)
    return checks


def _list(values: object, argument: str) -> list[object]:
    return as_list(values, f"`{argument}` to be a sequence")
