"""`dubio clean`: the data set with a run's corrections applied."""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from dubio._console import counted, note, progress
from dubio._data.checking import file_digests
from dubio._data.classes import match_named
from dubio._data.cleaned import Cleaned, is_table, write_folders, write_table
from dubio._data.corrections import apply_corrections
from dubio._data.destinations import refuse_among_images
from dubio._data.faults import describe_faults
from dubio._data.finding import path_parts, shared_tail
from dubio._data.labels import refuse_several
from dubio._data.manifest import Entry, Manifest, refuse_lookalikes
from dubio._data.own_files import list_suggested
from dubio._data.text import class_key, tidy
from dubio._data.unlabelled import add_unlabelled
from dubio._errors import DubioError
from dubio._inference.predictor import Predictor
from dubio._processes import from_main
from dubio._run.run import Run

# Flags go lower, as they are for a person to check. Under this, the label is likelier right than wrong.
_LOWEST_APPLIED = 0.5


@dataclass(frozen=True)
class _Known:
    """What the run knows of one label."""

    name: str
    label: str  # empty if the image was dropped
    checked: bool
    suggested: str = ""


def clean_data(
    run: Run, manifest: Manifest, corrections: object, unlabelled: Path | None, predictor: Predictor | None, out: Path
) -> None:
    """With a `predictor`, suggestions that nobody has checked are applied too."""
    known, listed = _known(run), len(manifest.entries)
    refuse_lookalikes(manifest, run.classes)
    add_unlabelled(manifest, unlabelled)
    if not is_table(out):
        refuse_among_images(out, manifest.entries)
    named = match_named(manifest, run.named) if run.named else {}
    _fill_digests(entries := list(manifest.entries))
    if known and not any(entry.digest in known for entry in entries):
        raise DubioError(f"The run knows no image in {manifest.origin}. Pass the data that it was trained on.")
    if corrections is not None:
        manifest.notes = []
        apply_corrections(
            manifest, corrections, lambda: {e.name: key for key, each in known.items() for e in each}, named
        )
        note("\n".join(manifest.notes))
    # A photo in the folder of unlabelled ones may be labelled in another of the run's sources, and belongs there.
    elsewhere = set(itertools.compress(run.training_images.digests, run.training_images.originals))
    entries[listed:] = [entry for entry in entries[listed:] if entry.digest not in elsewhere]

    checked, suggested = ([_cleaned(e, known.get(e.digest, []), each) for e in entries] for each in (False, True))
    rows = _with_answers(suggested, predictor) if predictor else checked
    refuse_several(replace(manifest, entries=[each.entry for each in rows if each.source == "given"]))
    if any(entry.row for entry in entries):  # A photo that a table does not list joins it only once it has a label.
        rows = rows[:listed] + [each for each in rows[listed:] if each.label]
    faults = from_main(lambda: write_table(rows, out) if is_table(out) else write_folders(rows, out))
    if not is_table(out):
        from_main(lambda: list_suggested(out, [each.entry.digest for each in rows if each.source == "suggested"]))
    note("\n".join([*describe_faults(faults or []), _describe(rows, out)]))
    if not predictor and (waiting := sum(each.source == "suggested" for each in suggested)):
        note(f"{counted(waiting, 'unchecked label')} may still be wrong. --suggestions replaces those too.")


def _fill_digests(entries: list[Entry]) -> None:
    with progress("Checking images", len(entries)) as advance:
        for entry, digest in zip(entries, file_digests([each.source for each in entries]), strict=True):
            entry.digest = digest
            advance(1)


def _known(run: Run) -> dict[str, list[_Known]]:
    """By the file's digest, so that the data may have moved."""
    images, issues, known = run.training_images, run.training_images.issues, defaultdict(list)
    for row, (name, digest) in enumerate(zip(images.names, images.digests, strict=True)):
        applies = issues.flagged[row] and issues.score[row] > _LOWEST_APPLIED
        suggested = run.classes[issues.suggested[row]] if applies else ""
        known[digest].append(_Known(name, run.classes[issues.given[row]], bool(images.checked[row]), suggested))
    for name, digest in images.dropped.items():
        known[digest].append(_Known(name, "", True))
    return known


def _cleaned(entry: Entry, copies: list[_Known], suggestions: bool) -> Cleaned:
    if entry.checked:
        return Cleaned(
            entry,
            entry.label,
            entry.label if entry.original is None else entry.original,
            "checked",
            kept=bool(entry.label),
        )
    # Files that cannot be read all have the empty digest, so there the name alone decides.
    copies = [each for each in copies if entry.digest or each.name == entry.name]
    # Copies of an image may have been decided differently, and their paths tell which one this is.
    tails = [shared_tail(path_parts(entry.name), path_parts(each.name)) for each in copies]
    own, given = [each for each, tail in zip(copies, tails, strict=True) if tail == max(tails)], tidy(entry.label)
    if checked := [each.label for each in own if each.checked]:
        return Cleaned(entry, max(checked), given, "checked", kept=any(checked))
    suggested = [each.suggested for each in own if each.suggested and class_key(each.label) == class_key(given)]
    if suggestions and suggested:
        return Cleaned(entry, suggested[0], given, "suggested")
    return Cleaned(entry, given, given, "given" if given else "", kept=not entry.left_out)


def _with_answers(rows: list[Cleaned], predictor: Predictor) -> list[Cleaned]:
    """An image that has no label gets the model's answer, if that is marked ok."""
    labelled = {each.entry.name for each in rows if each.label}
    wanted = {e.entry.name: e.entry.source for e in rows if e.kept and e.entry.split != "test"}
    wanted = {name: source for name, source in wanted.items() if name not in labelled}
    answers: dict[str, str] = {}
    with progress("Predicting", len(wanted)) as advance:
        for part in predictor.predict(list(wanted), list(wanted.values()), probabilities=False):
            answers |= zip(part.path[part.status == "ok"], part.label[part.status == "ok"], strict=True)
            advance(len(part))
    return [
        replace(each, label=answers[each.entry.name], source="suggested") if each.entry.name in answers else each
        for each in rows
    ]


def _describe(rows: list[Cleaned], out: Path) -> str:
    kept = [each for each in rows if each.kept]
    changed = Counter(each.source for each in kept if class_key(each.label) != class_key(each.original))
    counts = {
        "changed by a person": changed["checked"],
        "changed as suggested": changed["suggested"],
        "without a label": sum(not each.label for each in kept),
        "left out": len(rows) - len(kept),
    }
    listed = ", ".join(f"{count:,} {words}" for words, count in counts.items() if count) or "no label changed"
    return f"Wrote {counted(len({each.entry.name for each in kept}), 'image')} to {out}: {listed}."
