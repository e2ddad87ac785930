"""Reading the layout of a folder: class folders, alone or inside train, val and test folders."""

from pathlib import Path

from dubio._console import some_of
from dubio._data.images import looks_like_image
from dubio._data.manifest import Entry, Manifest
from dubio._data.paths import files_under, list_folder
from dubio._data.text import fold

_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def read_folder(root: Path) -> Manifest:
    folders, files = list_folder(root)
    manifest = Manifest(str(root), "class folders", root, advice=_advice(root, folders, files))
    splits = {folder: split for folder in folders if (split := _split_of(folder))}
    if not _are_splits(splits, folders):
        _add_class_folders(manifest, root, "train")
        return manifest
    ordered = sorted(splits, key=lambda folder: ("train", "val", "test").index(splits[folder]))
    manifest.layout = "class folders in " + ", ".join(f"{folder.name}/" for folder in ordered)
    for folder in ordered:
        _add_class_folders(manifest, folder, splits[folder])
    _skip_loose_images(manifest, files)
    if others := [f"{folder.name}/" for folder in folders if folder not in splits]:
        manifest.notes.append(f"Not read, as not a train, val or test folder: {some_of(others)}.")
    return manifest


def _split_of(folder: Path) -> str | None:
    return _SPLITS.get(fold(folder.name).removesuffix("set").removesuffix("data").rstrip(" _-"))


def _are_splits(splits: dict[Path, str], folders: list[Path]) -> bool:
    """`train` beside `bus` and `car` is a class. A split holds class folders, or has only other splits beside it."""
    others = [folder for folder in folders if folder not in splits]
    if not others:
        return len(splits) > 1 or any(list_folder(folder)[0] for folder in splits)
    if not any(map(_holds_mostly_folders, splits)):
        return False
    return len(splits) > 1 or ("train" in splits.values() and not all(map(_holds_mostly_folders, others)))


def _holds_mostly_folders(folder: Path) -> bool:
    folders, files = list_folder(folder)
    return len(folders) > sum(map(looks_like_image, files))


def _add_class_folders(manifest: Manifest, parent: Path, split: str) -> None:
    folders, loose = list_folder(parent)
    _skip_loose_images(manifest, loose)
    empty = []
    for folder in folders:
        before = len(manifest.entries)
        for file in files_under(folder):
            if looks_like_image(file):
                manifest.entries.append(Entry(file.as_posix(), file, folder.name, split))
            else:
                manifest.skipped.append((file.as_posix(), "not an image"))
        if len(manifest.entries) == before:
            empty.append(folder.as_posix())
    if empty:
        manifest.notes.append(f"No images in {some_of(empty)}.")


def _skip_loose_images(manifest: Manifest, files: list[Path]) -> None:
    manifest.skipped += [(file.as_posix(), "not in a class folder") for file in files if looks_like_image(file)]


def _advice(root: Path, folders: list[Path], files: list[Path]) -> str:
    if tables := [str(file) for file in files if file.suffix.lower() in (".csv", ".tsv", ".xlsx")]:
        return f"If the labels are in a table, pass that instead: {some_of(tables)}."
    if len(folders) == 1 and not _split_of(folders[0]) and list_folder(folders[0])[0]:
        return f"If the class folders are inside {folders[0]}, pass that instead."
    return f"Put each class's images in a folder of its own, such as {root / 'cat'}, or pass a table of labels."
