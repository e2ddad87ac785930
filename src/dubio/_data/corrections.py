"""A table of corrections as checks, and a run's earlier checks brought up to date with its data."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from dubio._console import counted, quoted, some_of
from dubio._data.checking import identify
from dubio._data.checks import (
    ANSWERS,
    REASONS,
    Check,
    Verdict,
    apply_checks,
    deciding,
    in_force,
    keys,
    new_class_names,
    now,
    remembered,
    renaming,
    since_forgetting,
    sketch_of,
    subject_of,
    withdrawal,
)
from dubio._data.consensus import consensus
from dubio._data.manifest import ClassFinder, Entry, Manifest, label_key, map_options
from dubio._data.matching import History, Matcher, Target
from dubio._data.own_files import refuse_as_corrections
from dubio._data.paths import existing_path
from dubio._data.readers.label_columns import LabelColumns, find_label_columns, whole_number
from dubio._data.readers.mturk import with_mturk_columns
from dubio._data.readers.table_sources import open_table
from dubio._data.readers.votes import Vote, votes_by_row
from dubio._data.table_files import LABEL_HEADERS, header_key, matching_columns
from dubio._data.tables import Table, path_text
from dubio._data.tags import spelt_label, tag_finder
from dubio._data.text import fold, tidy
from dubio._errors import DubioError
from dubio._settings import user_path
from dubio._tag_sets import NO_TAGS


class _Remarks(NamedTuple):
    """The further columns of the table that a page saves."""

    reason: str
    verdict: str  # what an empty label means
    time: str


def lay_checks_over(
    manifest: Manifest, corrections: object, history: History, named: Iterable[str] = ()
) -> tuple[list[Check], dict[str, str]]:
    """Apply a run's checks and any corrections. Returns all the checks, and each dropped image's digest by its name."""
    checks = _gather(manifest, corrections, history, named)
    return checks, apply_checks(manifest, checks, named) if remembered(checks) else {}


def _gather(manifest: Manifest, corrections: object, history: History, named: Iterable[str]) -> list[Check]:
    """The run's checks, followed by any new ones. The entries are examined if there are any."""
    checks, table = list(history.checks), None if corrections is None else open_corrections(corrections)
    if not manifest.multi_label:
        _rename_classes(manifest, new_class_names(checks))
    if table is None and not remembered(checks, answers=True):
        return checks
    identify(manifest.entries, manifest.known)
    bases = [Path(), *manifest.folders, *([table.file.parent] if table and table.file else [])]
    matcher = Matcher(manifest.entries, history, bases)
    labels = {entry.label for entry in manifest.entries if entry.label}.union(named)
    known = tag_finder(labels) if manifest.multi_label else ClassFinder(labels)
    checks += _of_files_saved_again(checks, matcher)
    if table is not None:
        checks += checks_in(table, manifest, matcher, known, checks)
    if manifest.multi_label:  # The checks follow --label-map.
        done, renamed = new_class_names(checks), manifest.label_map.items()
        return checks + [renaming(old, new or NO_TAGS) for old, new in renamed if old not in (new, *done)]
    return checks + _renamed(checks, manifest, history, known)


def _rename_classes(manifest: Manifest, names: dict[str, str]) -> None:
    known = ClassFinder([*names, *names.values()])
    new = {label: names.get(known.spell(label)) for label in {entry.label for entry in manifest.entries}}
    for entry in manifest.entries:
        if name := new[entry.label]:
            entry.unmapped, entry.label = entry.unmapped or entry.label, name


def open_corrections(corrections: object) -> Table:
    in_memory = isinstance(corrections, pd.DataFrame)
    source = corrections if in_memory else user_path("corrections", corrections, "a path or a DataFrame")
    table = open_table(existing_path(source) if isinstance(source, Path) else source)  # type: ignore[arg-type]
    refuse_as_corrections(table)
    return with_mturk_columns(table)


def checks_in(
    table: Table, manifest: Manifest, matcher: Matcher, known: ClassFinder, earlier: Sequence[Check]
) -> list[Check]:
    """The table's new checks. An empty label drops the image, but in a table of votes it is no vote."""
    paths = table.path_column(cure="In a --corrections file, call it 'path'.")
    found, names = _label_columns(table, paths), list(map(path_text, table.values(paths)))
    voted = table.annotators_in is not None or table.answers is not None or found.form != "names"
    people = table.texts(table.columns.index(table.annotators_in)) if table.annotators_in else [""] * len(names)
    votes_in = list(votes_by_row(table, found, people, set(range(len(names)))))
    pairs = {(name, label_key("".join(vote.labels))) for name, own in zip(names, votes_in, strict=True) for vote in own}
    skipped, repeated = {name for name, _ in manifest.skipped}, _with_old_paths(pairs, earlier, matcher)
    rows: defaultdict[Target, list[Entry]] = defaultdict(list)
    remarks, new_names = _remarks(table), new_class_names(earlier)
    remark_on, first = dict[Target, _Remarks](), list[Check]()
    has_questions = manifest.multi_label and {"tag", "label"} <= set(table.columns)
    tags = table.texts(table.columns.index("tag")) if has_questions else [""] * len(names)
    answered = {(subject_of(each), each.verdict) for each in since_forgetting(earlier) if each.written}
    for row, votes in enumerate(votes_in):
        written, where = names[row], table.where(row)
        if written in skipped or not (any(vote.labels for vote in votes) or (written.strip() and not voted)):
            continue
        target, remark = repeated.get(written) or matcher.match(written, where), remarks[row]
        if remark.verdict in ("withdraw", "keep", "drop copy") and not any(vote.labels for vote in votes):
            first += _without_label(target, remark, earlier)
            continue
        if tag := known.spell(tags[row]):
            answer = answer_check(target, tag, "".join(votes[0].labels), where)
            answer = replace(answer, written=written, reason=REASONS.get(remark.reason, "user"))
            if remark.time or (subject_of(answer), answer.verdict) not in answered:
                first.append(replace(answer, time=remark.time or answer.time))
            continue
        if manifest.multi_label:
            votes = [_as_one_label(vote, known) for vote in votes]
        own, remark_on[target] = rows[target], remark
        for vote in votes:
            if len(vote.labels) > 1:
                raise DubioError(f"{where}: {quoted([written])} has the labels {quoted(vote.labels)}. Keep one.")
            label = "".join(vote.labels) if manifest.multi_label else known.spell("".join(vote.labels))
            label = new_names.get(label, label)
            if own and not voted and label_key(own[0].label) != label_key(label):
                raise DubioError(
                    f"{where}: {quoted([written])} is corrected twice, to {quoted([own[0].label, label])}. "
                    "Keep one of the rows."
                )
            own.append(replace(vote.entry(written, Path()), label=label))
    labels = {target: consensus(own) for target, own in rows.items()}
    if voted and (tied := [target.name for target, label in labels.items() if not label]):
        manifest.notes.append(f"{counted(len(tied), 'image')} had tied answers, and no correction: {some_of(tied, 3)}.")
    labels = {target: label for target, label in labels.items() if label or not voted}
    manifest.notes += [*table.notes, *matcher.notes()]
    timed, untimed = list[Check](), list[Check]()
    for check, target in zip(as_checks(labels, matcher, earlier), labels, strict=True):
        reason, verdict, time = remark_on[target]
        check = replace(check, written=rows[target][0].name, reason=REASONS.get(reason, "user"))
        if not check.label and verdict in ("drop", "no class"):
            check = replace(check, verdict="drop" if verdict == "drop" else "no class")
        (timed if time else untimed).append(replace(check, time=time or check.time))

    # A row with a time is one particular check of its image. It is new only once, unless its label has been edited.
    def marks(check: Check, label: str) -> set[tuple[str, str, str]]:
        return {(check.time, label_key(label), image) for image in (check.image, check.written or check.name)}

    logged = {mark for each in earlier for mark in marks(each, new_names.get(each.label, each.label))}
    timed = [each for each in [*first, *timed] if logged.isdisjoint(marks(each, each.label))]
    timed.sort(key=lambda each: datetime.fromisoformat(each.time))
    return timed + _news([*earlier, *timed], untimed)


def answer_check(target: Target, tag: str, answer: str, where: str) -> Check:
    if not answer.strip() or (there := whole_number(answer)) not in (0, 1):
        raise DubioError(
            f"{where}: say with true or false whether {quoted([tag])} is there, not with {quoted([answer])}."
        )
    return Check(target.image, ANSWERS[bool(there)], tag, target.name, sketch=target.sketch)


def _as_one_label(vote: Vote, known: ClassFinder) -> Vote:
    return vote._replace(labels=[spelt_label(vote.labels if vote.listed else "".join(vote.labels), known)])


def _remarks(table: Table) -> list[_Remarks]:
    def column(name: str) -> list[str]:
        return table.texts(table.columns.index(name)) if name in table.columns else [""] * len(table.rows)

    def time(text: str) -> str:
        try:
            return text if datetime.fromisoformat(text).tzinfo else ""
        except ValueError:  # Someone's own table may hold anything there.
            return ""

    rows = zip(*map(column, _Remarks._fields), strict=True)
    return [_Remarks(fold(reason), fold(verdict), time(text)) for reason, verdict, text in rows]


def _without_label(target: Target, remark: _Remarks, earlier: Sequence[Check]) -> list[Check]:
    """These may stand beside a row with the image's label. Without a time, all its checks are withdrawn."""
    if remark.verdict != "withdraw":
        verdict: Verdict = "keep" if remark.verdict == "keep" else "drop copy"
        return [Check(target.image, verdict, name=target.name, sketch=target.sketch, time=remark.time or now())]
    standing = in_force(earlier)
    timed = [check for check in standing if remark.time and check.time == remark.time]
    own = [check for check in standing if check.image == target.image and remark.time in ("", check.time)]
    return list(map(withdrawal, own or timed))


def as_checks(labels: dict[Target, str], matcher: Matcher, earlier: Sequence[Check]) -> list[Check]:
    """A check for each image, in order. An empty label drops the image, or only that file if other copies stay."""
    dropped = {(check.image, check.name) for check in remembered(earlier) if check.verdict == "drop copy"}
    dropping = dropped.union((target.image, target.name) for target, label in labels.items() if not label)
    labelled: dict[str, Target] = {}
    checks = []
    for target, label in labels.items():
        if label and label_key(labels[other := labelled.setdefault(target.image, target)]) != label_key(label):
            raise DubioError(
                f"{quoted([other.name])} and {quoted([target.name])} are the same image, and are checked as "
                f"{quoted([labels[other], label])}. Give both the same label, or drop one."
            )
        stays = any((target.image, name) not in dropping for name in matcher.names_of(target.image))
        as_copy = stays or (target.image, target.name) in dropped
        verdict: Verdict = "label" if label else "drop copy" if as_copy else "drop"
        checks.append(Check(target.image, verdict, label, target.name, sketch=target.sketch))
    return checks


def _with_old_paths(rows: set[tuple[str, str]], earlier: Sequence[Check], matcher: Matcher) -> dict[str, Target]:
    """A table that was used before the files were renumbered still has the old paths, and means the old images."""
    last = {check.written: check for check in remembered(earlier) if check.written}
    outdated = {path: check for path, check in last.items() if matcher.stands_for_another(check)}
    as_before = sum((path, label_key(check.label)) in rows for path, check in outdated.items())
    as_now = sum(
        any((name, label_key(check.label)) in rows for name in matcher.names_of(check.image))
        for check in outdated.values()
    )
    if as_before <= max(as_now, len(outdated) / 2):
        return {}
    return {path: Target(check.image, check.name, check.sketch) for path, check in outdated.items()}


def _news(earlier: Sequence[Check], read: list[Check]) -> list[Check]:
    """A row that is passed again as it was is no new check, and so does not undo a later one.

    A look at a card is new, though, if its label had only been accepted in bulk.
    """

    def subject(check: Check) -> tuple[str, str]:
        return check.image, check.name if check.verdict == "drop copy" else ""

    said = {subject(check): label_key(check.label) for check in since_forgetting(earlier) if check.written}
    standing = {subject(check): label_key(check.label) for check in remembered(earlier)}
    in_bulk = {subject(check): check.reason == "bulk" for check in remembered(earlier)}
    return [
        check
        for check in read
        if label_key(check.label) not in (said.get(subject(check)), standing.get(subject(check)))
        or (in_bulk.get(subject(check)) and check.reason in ("model", "random"))
    ]


def _of_files_saved_again(checks: Sequence[Check], matcher: Matcher) -> list[Check]:
    latest = {subject_of(each): each for each in remembered(checks, answers=True) if each.verdict != "drop copy"}
    found = {check: matcher.saved_again(Target(check.image, check.name, check.sketch)) for check in latest.values()}
    return [
        replace(check, image=keys(entry)[0], sketch=sketch_of(bytes(entry.stats.thumbnail)), time=now())
        for check, entry in found.items()
        if entry and subject_of(replace(check, image=keys(entry)[0])) not in latest
    ]


def _renamed(checks: Sequence[Check], manifest: Manifest, history: History, known: ClassFinder) -> list[Check]:
    """Checks name the classes that the data had. If it has others now, only the user can say what they mean."""
    label_map, earlier = {tidy(old): new for old, new in manifest.label_map.items()}, set(history.checks)
    lost = {name for name in history.classes if not known.find(name) and label_map.get(name) != name}
    decided = dict.fromkeys(deciding(checks, manifest.entries)) if lost else {}
    stale = [check for check in decided if check and check in earlier and check.label in lost]
    if unclear := sorted({check.label for check in stale} - label_map.keys()):
        raise DubioError(
            f"The run has checks that name {quoted(unclear)}, and {manifest.origin} no longer has those classes. "
            f"Say what they are called now, as in {map_options([(unclear[0], 'NEW')])}, which may be the same name. "
            "If the checks answer another question than these labels do, train with --forget-checks."
        )
    return [
        replace(
            check, label=(new := label_map[check.label]), verdict="label" if new else "drop", written="", time=now()
        )
        for check in stale
    ]


def _label_columns(table: Table, paths: int) -> LabelColumns:
    if table.answers is not None:
        answers = table.label_columns([paths])
        if len(answers) == 1 or len(table.void_rows) == len(table.rows):
            return LabelColumns("names", answers[:1])
        raise DubioError(
            f"Cannot tell which column of {table.name} (--corrections) holds the answers. {table.columns_found()} "
            "Keep only the paths and the answers of the answered tasks, in columns called 'path' and 'label'."
        )
    labels = [1 - paths] if table.columns == ["1", "2"] else matching_columns(table.columns, LABEL_HEADERS)
    message = (
        f"{table.name} (--corrections) needs one column called 'label'. {table.columns_found()} "
        "Keep only the rows you have checked, and put the right class in a 'label' column: rename 'suggested' "
        "if you start from label_issues.csv. An empty label drops the image."
    )
    if not labels:
        raise DubioError(message)
    # Beside `given`, the corrections of two classes would look one-hot.
    if len(labels) == 1 and header_key(table.columns[labels[0]]) == "label":
        return LabelColumns("names", labels)
    try:
        return find_label_columns(table, [paths], range(len(table.rows)), optional=False)
    except DubioError as error:  # Its cures are options that only DATA has.
        raise DubioError(f"{message} Remove the other columns.") from error
