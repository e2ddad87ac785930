"""A run as it is sent to other people: it answers as before, and holds no picture, path or annotator's name."""

import re
from dataclasses import replace
from pathlib import PureWindowsPath

from dubio._audit.issues import AuditNotes
from dubio._data.checks import Check, unreadable_key
from dubio._run.run import Run

_PUBLIC_NAME = re.compile(r"\w[\w.:@-]+(/[\w.@-]+)?")  # as in timm and on the Hugging Face hub


def for_shipping(run: Run) -> Run:
    """Each image's path becomes a number. Its digests stay, so that a training image can never certify the run."""
    images, numbers = run.training_images, dict[str, int]()

    def unnamed(name: str) -> str:
        # An image that was passed in memory already goes by its row's number.
        return name if name.isdecimal() or not name else f"image-{numbers.setdefault(name, len(numbers) + 1)}"

    images = replace(
        images,
        names=list(map(unnamed, images.names)),
        dropped={unnamed(name): digest for name, digest in images.dropped.items()},
    )
    issues = run.image_issues and [
        # What gives a class away may be a value from the user's table.
        each._replace(path=unnamed(each.path), related="" if each.issue == "shortcut" else unnamed(each.related))
        for each in run.image_issues
    ]
    if quality := run.label_quality:
        people = [replace(each, name=f"annotator-{number}") for number, each in enumerate(quality.annotators, 1)]
        quality = replace(quality, annotators=people)
    run = replace(run, audit_notes=AuditNotes(), label_quality=quality, tuned_groups=frozenset())
    checks = without_paths(run.checks)
    return replace(
        with_model_name(run), training_images=images, image_issues=issues, kept_store=None, checks=checks, options=None
    )


def without_paths(checks: list[Check]) -> list[Check]:
    return [replace(check, name="", written="", sketch=b"") for check in checks if _by_content(check)]


def _by_content(check: Check) -> bool:
    """A check on one copy, or on a file that could not be read, means nothing without its path."""
    return check.verdict != "drop copy" and check.image != unreadable_key(check.name)


def with_model_name(run: Run) -> Run:
    """The run with the name of a local backbone's folder in place of its path."""
    model = run.settings.model
    name = model if _PUBLIC_NAME.fullmatch(model) else f"…/{PureWindowsPath(model).name}"
    return replace(run, settings=replace(run.settings, model=name))
