"""`--classes`: names for images that have no label, and descriptions of classes in the user's own words."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from bs4 import UnicodeDammit

from dubio._console import quoted
from dubio._data.manifest import ClassFinder, Manifest, label_key, map_options
from dubio._data.table_files import ENCODINGS
from dubio._data.text import cell_text, class_key, natural_key, tidy
from dubio._errors import ArgumentError, DubioError
from dubio._settings import MAX_CLASSES, user_path

_FORMS = "a list of names, a dict of names and descriptions, or a text file with a name on each line"


def named_classes(classes: object) -> dict[str, str]:
    """Each class's description, which may be empty. In a list or a file, a line is NAME or NAME=DESCRIPTION."""
    if isinstance(classes, str | os.PathLike):
        classes = [line for line in _read_lines(user_path("classes", classes)) if line.strip()]
    if isinstance(classes, Mapping):
        pairs = [(cell_text(name), cell_text(text)) for name, text in classes.items()]
    elif isinstance(classes, Iterable) and not isinstance(classes, bytes):
        pairs = [cell_text(line).partition("=")[::2] for line in classes]
    else:
        raise ArgumentError(f"--classes must be {_FORMS}, not {classes!r:.100}.")
    if not 0 < len(pairs) <= MAX_CLASSES or not all(tidy(name) for name, _ in pairs):
        raise ArgumentError(f"--classes must name between 1 and {MAX_CLASSES:,} classes, and no name may be empty.")
    named: dict[str, tuple[str, str]] = {}
    for name, text in pairs:
        first, description = named.setdefault(class_key(name), (tidy(name), tidy(text)))
        if label_key(first) != label_key(name):
            raise ArgumentError(
                f"--classes names {quoted([first, name])}, which differ only in case. Give one another name, there "
                f"and in the labels, as with {map_options([(name, f'{tidy(name)}_2')])}."
            )
        if description != tidy(text):
            raise ArgumentError(f"--classes describes {quoted([name])} in two ways. Keep one.")
    return dict(named.values())


def match_named(manifest: Manifest, named: Mapping[str, str]) -> dict[str, str]:
    """Spell the names as the labels do. Folders that bear none of the names, such as dates, are no classes."""
    labels = sorted({entry.label for entry in manifest.entries if tidy(entry.label)}, key=natural_key)
    known = ClassFinder(labels)
    if labels and not any(map(known.find, named)):
        cure = f"To say what a label means, pass --classes {quoted([f'{labels[0]}=a photo of a cat'])}."
        if len(named) == 1 or not manifest.layout.startswith("class folders"):
            raise DubioError(
                f"The labels in {manifest.origin} are {quoted(labels)}, and --classes names none of them. {cure} "
                "To start without labels, pass only the images."
            )
        manifest.notes.append(f"--classes names none of the folders {quoted(labels)}, so they are no labels. {cure}")
        for entry in manifest.entries:
            entry.label = ""
    return {known.find(name) or name: text for name, text in named.items()}


def with_named(
    manifest: Manifest, named: Mapping[str, str], *, any_unlabelled: bool
) -> tuple[list[str], dict[str, str]]:
    """The classes and their descriptions. A name that no image bears is a class while some image may turn out to."""
    labels = {entry.label for entry in manifest.entries if entry.split == "train"}
    known = ClassFinder(labels)
    absent = [name for name in named if not known.find(name)]
    if absent and labels:
        fate = "It is known by its name alone" if any_unlabelled else "It is left out"
        manifest.notes.append(f"No image has the label {quoted(absent)} (--classes). {fate}. Check the spelling.")
    classes = sorted(labels | set(absent if any_unlabelled else ()), key=natural_key)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise DubioError(
            f"The classes are {quoted(classes)}, and training needs between 2 and {MAX_CLASSES:,}. Give --classes each "
            f"name by itself, with no commas between them. {manifest.explanation()}".strip()
        )
    described = {known.find(name) or name: text for name, text in named.items()}
    return classes, {name: described[name] for name in classes if name in described}


def _read_lines(file: Path) -> list[str]:
    try:
        return (UnicodeDammit(file.read_bytes(), user_encodings=ENCODINGS).unicode_markup or "").splitlines()
    except OSError as error:
        raise ArgumentError(f"Cannot read {file}: {error.strerror}. --classes must be {_FORMS}.") from error
