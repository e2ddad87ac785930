"""`dubio clean`: the data set with a run's corrections applied."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from dubio._commands.arranging import Arrangement, arranged
from dubio._console import counted, note, progress, quoted
from dubio._data.checking import identify
from dubio._data.checks import ANSWERS, Check, answers_by_image, kept_images, keys, new_class_names, with_answers
from dubio._data.classes import match_named
from dubio._data.cleaned import Cleaned, is_table, write_folders, write_table
from dubio._data.corrections import lay_checks_over
from dubio._data.destinations import refuse_among_images
from dubio._data.faults import describe_faults
from dubio._data.labels import refuse_several
from dubio._data.manifest import Entry, Manifest, refuse_lookalikes
from dubio._data.matching import History
from dubio._data.own_files import list_suggested
from dubio._data.split_names import CERTIFY, SPARE
from dubio._data.text import class_key, tidy
from dubio._data.unlabelled import add_unlabelled
from dubio._errors import ArgumentError, DubioError
from dubio._inference.predictor import Predictor
from dubio._processes import from_main
from dubio._run.run import Run
from dubio._tag_sets import label_of, tags_in

# Flags go lower, as they are for a person to check. Under this, the label is likelier right than wrong.
_LOWEST_APPLIED = 0.5
_FOR_SCORING = (CERTIFY, SPARE, "test")


def clean_data(
    run: Run,
    history: History,
    manifest: Manifest,
    corrections: object,
    unlabelled: Path | None,
    predictor: Predictor | None,
    out: Path,
    arrangement: Arrangement,
    device: str,
) -> None:
    """With a `predictor`, suggestions that nobody has checked are applied too."""
    if arrangement.groups and not is_table(out):
        raise ArgumentError("Class folders cannot hold --groups. Give --out a name that ends in .csv.")
    if manifest.multi_label and not is_table(out):
        raise ArgumentError("Class folders cannot hold several tags for an image. Give --out a name that ends in .csv.")
    listed, images = len(manifest.entries), run.training_images
    refuse_lookalikes(manifest, run.classes)
    add_unlabelled(manifest, unlabelled)
    if not is_table(out):
        refuse_among_images(out, manifest.entries)
    named = match_named(manifest, run.named) if run.named else {}
    identify(entries := list(manifest.entries))
    known = {*images.digests, *images.pixel_digests, *images.dropped.values()}
    if known and all(known.isdisjoint(keys(entry)) for entry in entries):
        raise DubioError(f"The run knows no image in {manifest.origin}. Pass the data that it was trained on.")
    manifest.notes = []
    checks = lay_checks_over(manifest, corrections, history, named)[0]
    if corrections is not None:
        note("\n".join(manifest.notes))
    # A photo in the folder of unlabelled ones may be labelled in another of the run's sources, and belongs there.
    elsewhere = set(itertools.compress(images.digests, images.originals))
    entries[listed:] = [entry for entry in entries[listed:] if entry.digest not in elsewhere]

    checked = list(map(_cleaned, entries))
    if manifest.multi_label:
        checked = _with_tags_answered(checked, checks)
    if arrangement:
        checked = arranged(checked, arrangement, run, kept_images(checks), device)
    suggested = (_with_tags_suggested if manifest.multi_label else _with_classes_suggested)(checked, run)
    rows = _with_answers(suggested, predictor) if predictor else checked
    refuse_several(replace(manifest, entries=[each.entry for each in rows if each.source == "given"]))
    if any(entry.row for entry in entries):  # A photo that a table does not list joins it only once it has a label.
        rows = rows[:listed] + [each for each in rows[listed:] if each.label]
    faults = from_main(
        lambda: write_table(rows, out, multi_label=manifest.multi_label) if is_table(out) else write_folders(rows, out)
    )
    if not is_table(out):
        from_main(lambda: list_suggested(out, [each.entry.digest for each in rows if each.source == "suggested"]))
    missing = () if manifest.multi_label else _missing_classes(rows)
    note("\n".join([*describe_faults(faults or []), _describe(rows, out), *missing]))
    if not predictor and (waiting := sum(each.source == "suggested" for each in suggested)):
        note(f"{counted(waiting, 'unchecked label')} may still be wrong. --suggestions replaces those too.")


def _with_classes_suggested(rows: list[Cleaned], run: Run) -> list[Cleaned]:
    suggestions = _suggestions(run)
    return [_with_suggestion(each, suggestions) for each in rows]


def _with_tags_answered(rows: list[Cleaned], checks: list[Check]) -> list[Cleaned]:
    """A row counts as checked if a person has changed its tags, or has checked them all."""
    answers, renamed = answers_by_image(checks), new_class_names(checks)

    def answered(row: Cleaned) -> Cleaned:
        row, own = (
            replace(row, label=label_of(tags_in(row.label, renamed))),
            next(filter(None, map(answers.get, keys(row.entry))), {}),
        )
        if (label := with_answers(row.label, own.values())) == row.label:
            return row
        return replace(
            row, label=label, source="suggested" if any(each.reason == "bulk" for each in own.values()) else "checked"
        )

    return [answered(row) if row.label else row for row in rows]


def _with_tags_suggested(rows: list[Cleaned], run: Run) -> list[Cleaned]:
    images, issues, answered = run.training_images, run.training_images.issues, answers_by_image(run.checks)
    changes = defaultdict[str, list[Check]](list)
    for row in np.flatnonzero(issues.flagged & (issues.score > _LOWEST_APPLIED)):
        if run.row_tags[row] not in answered.get(image := images.pixel_digests[row], ()):
            changes[image].append(Check(image, ANSWERS[issues.suggested[row]], run.row_tags[row]))

    def suggested(row: Cleaned) -> Cleaned:
        label = with_answers(row.label, changes[row.entry.pixel_digest])
        return row if label == row.label else replace(row, label=label, source="suggested")

    return [suggested(x) if x.label and not x.entry.checked and x.split not in _FOR_SCORING else x for x in rows]


def _suggestions(run: Run) -> dict[tuple[str, str], str]:
    """The class to suggest, by the image's digest and its label, so that the data may have moved."""
    images, issues = run.training_images, run.training_images.issues
    return {
        (digest, class_key(run.classes[issues.given[row]])): run.classes[issues.suggested[row]]
        for row in np.flatnonzero(issues.flagged & (issues.score > _LOWEST_APPLIED))
        for digest in (images.digests[row], images.pixel_digests[row])
    }


def _cleaned(entry: Entry) -> Cleaned:
    given = _before(entry)
    original = given if entry.unmapped is None else tidy(entry.unmapped)
    if entry.checked:
        return Cleaned(
            entry, entry.label, original, "suggested" if entry.in_bulk else "checked", kept=bool(entry.label)
        )
    return Cleaned(entry, given, original, "given" if given else "", kept=not entry.left_out)


def _with_suggestion(row: Cleaned, suggestions: dict[tuple[str, str], str]) -> Cleaned:
    """No split that is drawn to score a model gets the labels of one."""
    if row.kept and not row.entry.checked and row.split not in _FOR_SCORING:
        for key in keys(row.entry):
            if suggested := suggestions.get((key, class_key(row.label))):
                return replace(row, label=suggested, source="suggested")
    return row


def _before(entry: Entry) -> str:
    """Its label before any check."""
    return tidy(entry.label if entry.original is None else entry.original)


def _with_answers(rows: list[Cleaned], predictor: Predictor) -> list[Cleaned]:
    """An image that has no label gets the model's answer, if that is marked ok."""
    labelled = {each.entry.name for each in rows if each.label}
    wanted = {e.entry.name: e.entry.source for e in rows if e.kept and (e.split or e.entry.split) not in _FOR_SCORING}
    wanted = {name: source for name, source in wanted.items() if name not in labelled}
    answers: dict[str, str] = {}
    with progress("Predicting", len(wanted)) as advance:
        for part in predictor.predict(list(wanted), list(wanted.values()), probabilities=False):
            answers |= {
                path: label if isinstance(label, str) else label_of(label)
                for path, label in part.loc[part.status == "ok", ["path", "label"]].to_numpy()
            }
            advance(len(part))
    return [
        replace(each, label=answers[each.entry.name], source="suggested") if each.entry.name in answers else each
        for each in rows
    ]


def _missing_classes(rows: list[Cleaned]) -> Iterator[str]:
    """A split should have every class if it is new, and otherwise those that it had."""
    classes = {class_key(each.label): each.label for each in rows if each.kept and each.label}
    before, after = defaultdict[str, dict[str, str]](dict), defaultdict[str, set[str]](set)
    for each in rows:
        if each.split and each.split != SPARE:
            before[each.split] = classes
        if each.kept:
            after[each.split or each.entry.split].add(class_key(each.label))
    if not before:
        for each in filter(lambda each: _before(each.entry) and not each.entry.left_out, rows):
            before[each.entry.split][class_key(_before(each.entry))] = _before(each.entry)
    for split, expected in before.items():
        if missing := sorted(name for key, name in expected.items() if key not in after[split]):
            yield f"The {split} split is left with no images of {quoted(missing, 20)}."


def _describe(rows: list[Cleaned], out: Path) -> str:
    kept = [each for each in rows if each.kept]
    changed = Counter(each.source for each in kept if class_key(each.label) != class_key(_before(each.entry)))
    counts = {
        "changed by a person": changed["checked"],
        "changed as suggested": changed["suggested"],
        "without a label": sum(not each.label for each in kept),
        "left out": len(rows) - len(kept),
    }
    listed = ", ".join(f"{count:,} {words}" for words, count in counts.items() if count) or "no label changed"
    return f"Wrote {counted(len({each.entry.name for each in kept}), 'image')} to {out}: {listed}."
