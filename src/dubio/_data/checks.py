"""What a person has decided about images. A check belongs to an image's content, wherever its file is."""

import io
import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple, Protocol

import numpy as np
from PIL import Image

from dubio._console import counted, quoted
from dubio._data.manifest import ClassFinder, Manifest, label_key
from dubio._data.text import tidy
from dubio._noise.queue import BULK, DOUBTFUL, FLAGGED, SPOT_CHECK, UNLABELLED
from dubio._tag_sets import label_of, tags_in

DROPPED = "dropped by the corrections"
# "drop copy" drops one file of an image that has others. "keep" says that an image is neither junk nor a needless copy:
# it cancels an earlier drop, and says nothing of the label. The last three are about other checks and about classes.
# "present" and "absent" answer the question about one tag, which is then the check's label.
Verdict = Literal["label", "present", "absent", "drop", "drop copy", "no class", "keep", "withdraw", "rename", "forget"]
ANSWERS: tuple[Verdict, Verdict] = ("absent", "present")
# Why the image was shown: the user brought it, the model chose it, or it was drawn at random as a spot check. "bulk"
# means that nobody looked: the model's suggestion was accepted together with others.
Reason = Literal["user", "model", "random", "bulk"]
# What each word in the `reason` column of a table means.
REASONS: dict[str, Reason] = {
    FLAGGED: "model",
    DOUBTFUL: "model",
    UNLABELLED: "model",
    SPOT_CHECK: "random",
    BULK: "bulk",
}

_SKETCH_SIDE = 16
# Two sketches are of one picture if they differ by less than this share of its contrast, plus this many grey levels.
_ALIKE_SHARE, _ALIKE_LEVELS = 0.1, 2.0
_CLASS = "class "
_CLOCK, _last_time = threading.Lock(), datetime.min.replace(tzinfo=UTC)


def now() -> str:
    """It is never the same twice, as a check is known by its image and its time."""
    global _last_time
    with _CLOCK:
        _last_time = max(datetime.now(UTC), _last_time + timedelta(microseconds=1))
        return _last_time.isoformat()


@dataclass(frozen=True)
class Check:
    image: str  # one of the image's `keys`
    verdict: Verdict
    label: str = ""
    name: str = ""  # the image's path at the time
    written: str = ""  # its path in a table of corrections, if the check came from one
    sketch: bytes = b""  # by which the image is recognised when its file has been saved again
    reason: Reason = "user"
    time: str = field(default_factory=now)


def withdrawal(check: Check) -> Check:
    """It can be withdrawn in its turn, which puts the check back in force."""
    return Check(check.image, "withdraw", label=check.time, name=check.name)


def renaming(old: str, new: str) -> Check:
    """A class gets another name, or joins the class that has it."""
    return Check(_CLASS + old, "rename", new)


def renamed_class(check: Check) -> str:
    return check.image.removeprefix(_CLASS)


class Identified(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def digest(self) -> str: ...
    @property
    def pixel_digest(self) -> str: ...


class _Row(NamedTuple):
    name: str
    digest: str
    pixel_digest: str


def keys(image: Identified) -> list[str]:
    """What a check may know the image by, best first. A file that cannot be read has only its name."""
    return [*filter(None, (image.pixel_digest, image.digest)), unreadable_key(image.name)]


def unreadable_key(name: str) -> str:
    return f"unreadable {name}"


def sketch_of(thumbnail: bytes) -> bytes:
    if not thumbnail:
        return b""
    return Image.open(io.BytesIO(thumbnail)).resize((_SKETCH_SIDE, _SKETCH_SIDE), Image.Resampling.BOX).tobytes()


def picture_of_sketch(sketch: bytes) -> Image.Image:
    """Plain grey if there is none."""
    size = _SKETCH_SIDE, _SKETCH_SIDE
    return Image.frombytes("RGB", size, sketch) if sketch else Image.new("RGB", size, "grey")


def look_alike(first: bytes, second: bytes) -> bool:
    one, other = (np.frombuffer(sketch, np.uint8).reshape(-1, 3).astype(float) for sketch in (first, second))
    if not len(one) or len(one) != len(other):
        return False
    return bool(np.sqrt(np.mean((one - other) ** 2)) < _ALIKE_SHARE * one.std(0).mean() + _ALIKE_LEVELS)


def since_forgetting(checks: Sequence[Check]) -> list[Check]:
    """The log since the last time that the user asked to forget it."""
    start = max((place + 1 for place, check in enumerate(checks) if check.verdict == "forget"), default=0)
    return list(checks[start:])


def in_force(checks: Sequence[Check]) -> list[Check]:
    """Those that nothing later has withdrawn or cancelled, oldest first. `choices.js` reads a log in the same way."""
    withdrawn, kept, standing = set[tuple[str, str]](), set[tuple[str, str]](), []
    for check in reversed(since_forgetting(checks)):
        if (check.image, check.time) in withdrawn:
            continue
        if check.verdict == "withdraw":
            withdrawn.add((check.image, check.label))
        elif check.verdict == "keep":
            kept |= {(check.image, ""), (check.image, check.name)}
            standing.append(check)
        elif (check.image, {"drop": "", "drop copy": check.name}.get(check.verdict)) not in kept:
            standing.append(check)
    return standing[::-1]


def remembered(checks: Sequence[Check], *, answers: bool = False) -> list[Check]:
    """The checks in force that give an image a class or leave it out. Each names its class as that is called now.

    With `answers`, those about one tag are among them.
    """
    names = new_class_names(standing := in_force(checks))
    return [
        replace(check, label=names[check.label]) if check.label in names else check
        for check in standing
        if check.verdict not in ("keep", "rename") and (answers or check.verdict not in ANSWERS)
    ]


def question_key(image: str, tag: str) -> str:
    return f"{image} {tag}"


def subject_of(check: Check) -> str:
    """The key of the question that it answers, or else of its image."""
    return question_key(check.image, check.label) if check.verdict in ANSWERS else check.image


def answers_by_image(checks: Sequence[Check]) -> dict[str, dict[str, Check]]:
    """For each image and tag, the answer that decides it. A later check of the whole image replaces them all."""
    answers: dict[str, dict[str, Check]] = {}
    for check in remembered(checks, answers=True):
        if check.verdict in ANSWERS:
            answers.setdefault(check.image, {})[check.label] = check
        elif check.verdict == "label":
            answers.pop(check.image, None)
    return answers


def with_answers(label: str, answers: Iterable[Check]) -> str:
    there = dict.fromkeys(tags_in(label), True) | {check.label: check.verdict == "present" for check in answers}
    return label_of(tag for tag in there if there[tag])


def kept_images(checks: Sequence[Check]) -> set[str]:
    """The keys of the images that a person has kept, although the audit had listed them."""
    return {check.image for check in in_force(checks) if check.verdict == "keep"}


def new_class_names(checks: Sequence[Check]) -> dict[str, str]:
    """What each renamed class is called now. No new name is also an old one, so renaming twice changes nothing."""
    names: dict[str, str] = {}
    for check in in_force(checks):
        if check.verdict == "rename":
            old = renamed_class(check)
            names = {first: check.label if last == old else last for first, last in names.items()} | {old: check.label}
            names.pop(check.label, None)
    return names


def deciding(checks: Sequence[Check], images: Sequence[Identified]) -> list[Check | None]:
    """The check that decides each image, which is its latest. Dropping copies never drops the last of them."""
    latest: dict[str, Check] = {}
    dropped_files: dict[tuple[str, str], Check] = {}
    for check in remembered(checks):
        if check.verdict == "drop copy":
            dropped_files[check.image, check.name] = check
        else:
            latest[check.image] = check
            dropped_files.pop((check.image, check.name), None)
    if not (latest or dropped_files):
        return [None] * len(images)
    own_keys = list(map(keys, images))
    as_copies = [
        next((dropped_files[key, image.name] for key in own if (key, image.name) in dropped_files), None)
        for image, own in zip(images, own_keys, strict=True)
    ]
    kept = {own[0] for own, dropped in zip(own_keys, as_copies, strict=True) if not dropped}
    return [
        dropped if dropped and own[0] in kept else next((latest[key] for key in own if key in latest), None)
        for own, dropped in zip(own_keys, as_copies, strict=True)
    ]


def deciding_rows(
    checks: Sequence[Check], names: list[str], digests: list[str], pixel_digests: list[str]
) -> list[Check | None]:
    return deciding(checks, list(map(_Row, names, digests, pixel_digests)))


def apply_checks(manifest: Manifest, checks: Sequence[Check], named: Iterable[str]) -> dict[str, str]:
    """Lay the checks over entries that have been examined. Returns the digest of each dropped image, by its name."""
    known = ClassFinder({entry.label for entry in manifest.entries if entry.label}.union(named))
    outcomes: Counter[str] = Counter()
    dropped: dict[str, str] = {}
    labels: set[str] = set()
    for entry, check in zip(manifest.entries, deciding(checks, manifest.entries), strict=True):
        if check is None:
            continue
        if label := known.spell(check.label):
            outcome = "confirmed" if label_key(label) == label_key(entry.label) else "changed"
            outcomes[outcome if tidy(entry.label) else "added"] += entry.vote_count or 1
            labels.add(label)
        else:
            dropped[entry.name] = entry.digest
        if not entry.checked:  # A check that is replaced does not become a vote.
            entry.original = tidy(entry.label)
        entry.label, entry.checked, entry.several = label, True, False
        entry.in_bulk = check.reason == "bulk"
    manifest.skip(DROPPED, lambda entry: entry.checked and not entry.label)

    added = f"{outcomes['added']:,} added, " if outcomes["added"] else ""
    manifest.notes.append(
        f"Corrections: {counted(outcomes['changed'], 'label')} changed, {outcomes['confirmed']:,} confirmed, "
        f"{added}{counted(len(dropped), 'image')} dropped."
    )
    if not manifest.multi_label:
        manifest.notes += notes_on_new_classes("corrections", labels, known)
    return dropped


def notes_on_new_classes(subject: str, labels: Iterable[str], known: ClassFinder) -> list[str]:
    new = sorted({label for label in labels if label and not known.find(label)})
    return [f"The {subject} add new classes: {quoted(new)}. Check the spelling."] if new else []
