"""`Model.check`: a person's verdicts on some images, as checks."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from dubio._console import counted, note, quoted
from dubio._data.checks import REASONS, Check, notes_on_new_classes
from dubio._data.corrections import as_checks, checks_in, open_corrections
from dubio._data.manifest import ClassFinder, Manifest, label_key
from dubio._data.matching import Matcher, Target
from dubio._data.paths import is_path
from dubio._data.readers.sequences import as_list
from dubio._data.text import cell_text
from dubio._errors import DubioError
from dubio._no_class import NO_CLASS
from dubio._run.given import entries_of
from dubio._run.queue import next_checks
from dubio._run.run import Run


def checks_of(run: Run, paths: object, labels: object, shown: Mapping[str, str], *, bulk: bool) -> list[Check]:
    """`shown` has the reason of each card that this model has offered."""
    if is_path(paths):
        paths, labels = [paths], [labels]
    names = [Path(path).as_posix() if isinstance(path, Path) else cell_text(path) for path in _list(paths, "paths")]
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
    # Another process may have offered the cards, as when they were labelled overnight. The same run offers the same.
    if not (bulk or shown.keys() >= set(names)):
        offered = {card.path: card.reason for card in next_checks(run, len(names))}
        shown = offered if offered.keys() == {check.name for check in checks} else shown
    return [
        replace(
            check,
            verdict="no class" if check.name in without_class else check.verdict,
            reason="bulk" if bulk else REASONS.get(shown.get(check.name, ""), "user"),
        )
        for check in checks
    ]


def checks_in_corrections(run: Run, corrections: object) -> list[Check]:
    manifest, table = Manifest("the run", "", entries=entries_of(run)), open_corrections(corrections)
    matcher = Matcher(manifest.entries, run.history_of_checks(), [Path(), *([table.file.parent] if table.file else [])])
    checks = checks_in(table, manifest, matcher, ClassFinder(run.classes), run.checks)
    for line in manifest.notes:
        note(line)
    return checks


def _list(values: object, argument: str) -> list[object]:
    return as_list(values, f"`{argument}` to be a sequence")
