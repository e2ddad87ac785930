"""From the labels as written to a list of classes."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from dubio._data.entries import Inventory
from dubio._data.text import counted, fold, natural_key, quoted, some_of, tidy
from dubio._errors import DubioError
from dubio._settings import MAX_CLASSES


def unify_spellings(inventory: Inventory) -> None:
    """Give each class one spelling: the commonest in the training labels as they came."""
    uses = Counter((entry.label, entry.split == "train" and not entry.reviewed) for entry in inventory.entries)
    spellings: defaultdict[str, list[str]] = defaultdict(list)
    for label, _ in sorted(uses, key=lambda use: (not use[1], -uses[use], use[0])):
        spellings[fold(label)].append(label)
    if len(spellings) > MAX_CLASSES:
        raise DubioError(
            f"There are {len(spellings):,} classes in {inventory.origin}, over the limit of {MAX_CLASSES:,}. "
            f"{inventory.advice}".strip()
        )
    names = {label: tidy(labels[0]) for labels in spellings.values() for label in labels}
    for entry in inventory.entries:
        entry.label = names[entry.label]
    if merged := [quoted(dict.fromkeys(labels)) for labels in spellings.values() if len(set(labels)) > 1]:
        inventory.notes.append(f"Spellings taken as one class: {some_of(f'({labels})' for labels in merged)}.")


def match_classes(inventory: Inventory, classes: Sequence[str]) -> None:
    """Respell labels as a saved model has them, and skip the images of classes that it does not know."""
    known = {fold(name): name for name in classes}
    names = {label: known.get(fold(label)) for label in {entry.label for entry in inventory.entries}}
    if unknown := sorted((label for label, name in names.items() if name is None), key=natural_key):
        if len(unknown) == len(names):
            raise DubioError(
                f"The model does not know the classes in {inventory.origin}: {quoted(unknown)}. "
                f"It knows {quoted(classes, 20)}. Use those names."
            )
        inventory.notes.append(f"The model does not know {quoted(unknown)}. It knows {quoted(classes, 20)}.")
        inventory.skip("class unknown to the model", lambda entry: names[entry.label] is None)
    for entry in inventory.entries:
        entry.label = known[fold(entry.label)]


def training_classes(inventory: Inventory) -> list[str]:
    """The classes that have training images, of which there must be two."""
    classes = sorted({entry.label for entry in inventory.entries if entry.split == "train"}, key=natural_key)
    if not classes:
        raise DubioError(f"There are no training images in {inventory.origin}. Put class folders in its train/ folder.")
    if len(classes) == 1:
        raise DubioError(
            f"There is only one class in {inventory.origin}, {quoted(classes)}, and training needs at least two. "
            f"{inventory.explanation()}".strip()
        )
    return classes


def compare_splits(inventory: Inventory, classes: list[str]) -> None:
    """Report the classes that val or test lack, and skip the images of those that train lacks."""
    trained = set(classes)
    for split in ("val", "test"):
        present = {entry.label for entry in inventory.entries if entry.split == split}
        if extra := sorted(present - trained, key=natural_key):
            inventory.notes.append(f"In {split} but not in train, so left out: {quoted(extra)}.")
        if present and (missing := [name for name in classes if name not in present]):
            inventory.notes.append(f"No {split} images of {counted(len(missing), 'class')}: {quoted(missing)}.")
    inventory.skip("class not in train", lambda entry: entry.label not in trained)
