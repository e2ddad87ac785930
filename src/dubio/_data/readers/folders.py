"""Reading the layout of a folder: class folders, alone or inside train, val and test folders."""

import re
from pathlib import Path

from dubio._console import quoted, some_of
from dubio._data.images import looks_like_image
from dubio._data.manifest import LOOSE, Entry, Manifest
from dubio._data.paths import files_under, list_folder
from dubio._data.readers.options import ReadOptions
from dubio._data.readers.table_sources import TABLE_SUFFIXES
from dubio._data.split_names import SPLITS, is_plain_split, split_of, split_within, splits_among
from dubio._data.text import class_of_folder, fold

_NOT_A_CLASS = re.compile(
    r"(unlabell?ed|unsup|pred(ict(ions?)?)?|infer(ence)?|extra|samples?|images?|masks?|new|certify)[\W\d_]*"
)
_PART = re.compile(
    r"(?P<prefix>.*[ _-])?(?:images?|imgs?|photos?|data|part|batch|fold|shard|chunk|folder|set)"
    r"(?:[ _-]*\(?\d*\)?|[ _-][a-z])"
)


def read_folder(root: Path, options: ReadOptions) -> Manifest:
    folders, files = list_folder(root)
    splits = split_folders(root, options)
    manifest = Manifest(str(root), "class folders", [root])
    if not splits:
        _add_class_folders(manifest, root, None)
    else:
        manifest.layout = "class folders in " + ", ".join(f"{folder.name}/" for folder in splits)
        for folder, split in splits.items():
            _add_class_folders(manifest, _unwrapped(folder), split)
        _skip_loose_images(manifest, files)
        if others := [f"{folder.name}/" for folder in folders if folder not in splits]:
            manifest.notes.append(f"Not read, as not a train, val or test folder: {some_of(others)}.")
    labels = {entry.label for entry in manifest.entries if entry.split == "train"}
    if len(labels) < 2:
        manifest.advice = _advice(root, folders, list(splits))
    elif are_parts(labels):
        manifest.suspects["folders look like parts of a data set. If a table has the labels, pass that instead"] = (
            labels
        )
    return manifest


def add_unread(manifest: Manifest, root: Path, files: list[Path], options: ReadOptions) -> None:
    """Record every image among the folder's `files` that the manifest does not list, whichever reader has made it."""
    listed = {entry.source for entry in (*manifest.entries, *manifest.unread) if isinstance(entry.source, Path)}
    if not (others := [file for file in files if file not in listed and looks_like_image(file)]):
        return
    known = set(map(_identity, listed))  # A link, or a table's own spelling, is another path to a listed file.
    splits = split_folders(root, options)
    for file in others:
        if _identity(file) not in known:
            top = root / file.relative_to(root).parts[0]
            split = splits.get(top, top.name) if splits and top != file else "train"
            manifest.unread.append(Entry(file.as_posix(), file, "", split))


def _identity(file: Path) -> object:
    try:
        status = file.stat()
    except (OSError, ValueError):
        return file
    return (status.st_dev, status.st_ino) if status.st_ino else file


def is_part(name: str) -> bool:
    return bool(_PART.fullmatch(fold(name)))


def are_parts(names: set[str]) -> bool:
    """Whether folders are named like `images_part_1` and `images_part_2`, and unlike `cat_images` and `dog_images`."""
    found = [_PART.fullmatch(fold(name)) for name in names]
    return all(found) and len({each["prefix"] for each in found if each}) == 1


def split_folders(root: Path, options: ReadOptions) -> dict[Path, str]:
    """The subfolders that are splits, with the training ones first."""
    folders = list_folder(root)[0]
    named = zip(folders, splits_among([folder.name for folder in folders]), strict=True)
    splits = {folder: split for folder, split in named if split}
    if any(fold(folder.name) in options.mapped for folder in splits) or not _are_splits(splits, folders):
        return {}
    # Beside `train`, a folder such as `train_256` or `train_masks` mostly holds the same images again.
    plain = {split for folder, split in splits.items() if is_plain_split(folder.name)}
    kept = [(folder, split) for folder, split in splits.items() if split not in plain or is_plain_split(folder.name)]
    return dict(sorted(kept, key=lambda item: SPLITS.index(item[1])))


def _are_splits(splits: dict[Path, str], folders: list[Path]) -> bool:
    """`train` beside `bus` and `car` is a class. A split holds class folders, or has another split beside it."""
    others = [folder for folder in folders if folder not in splits]
    if not others:
        return len(splits) > 1 or any(list_folder(folder)[0] or _tables_in(folder) for folder in splits)
    if "train" in splits.values() and (
        len(set(splits.values())) > 1 or all(_NOT_A_CLASS.fullmatch(fold(folder.name)) for folder in others)
    ):
        return True
    if not any(map(_holds_mostly_folders, splits)):
        return False
    return len(splits) > 1 or ("train" in splits.values() and not all(map(_holds_mostly_folders, others)))


def _holds_mostly_folders(folder: Path) -> bool:
    folders, files = list_folder(folder)
    return len(folders) > sum(map(looks_like_image, files))


def _unwrapped(folder: Path) -> Path:
    """Unpacking `train.zip` into a folder of its name gives `train/train/`."""
    inner = list_folder(folder)[0]
    is_wrapper = len(inner) == 1 and split_within(inner[0].name)[0] == split_within(folder.name)[0]
    return inner[0] if is_wrapper else folder


def _add_class_folders(manifest: Manifest, parent: Path, split: str | None) -> None:
    """Without a `split`, a class may have split folders of its own."""
    folders, loose = list_folder(parent)
    _skip_loose_images(manifest, loose)
    empty = []
    for folder in folders:
        before = len(manifest.entries)
        inner = {} if split else {each.name: split_of(each.name) for each in list_folder(folder)[0]}
        inner = inner if "train" in inner.values() else {}
        for file in files_under(folder):
            if looks_like_image(file):
                own = split or inner.get(file.parts[len(folder.parts)]) or "train"
                manifest.entries.append(Entry(file.as_posix(), file, class_of_folder(folder.name), own))
            else:
                manifest.skipped.append((file.as_posix(), "not an image"))
        if len(manifest.entries) == before:
            empty.append(folder.as_posix())
    manifest.class_lists.append([class_of_folder(each.name) for each in folders if each.as_posix() not in empty])
    if empty:
        manifest.notes.append(f"No images in {some_of(empty)}.")


def _skip_loose_images(manifest: Manifest, files: list[Path]) -> None:
    manifest.skipped += [(file.as_posix(), LOOSE) for file in files if looks_like_image(file)]


def _tables_in(folder: Path) -> list[str]:
    return [str(file) for file in list_folder(folder)[1] if file.suffix.lower() in set(TABLE_SUFFIXES) - {".txt"}]


def _advice(root: Path, folders: list[Path], splits: list[Path]) -> str:
    tables = [table for folder in (root, *splits) for table in _tables_in(folder)]
    use_table = f"If the labels are in a table, pass that instead: {some_of(tables)}." if tables else ""
    if names := [folder.name for folder in splits]:
        return (
            f"Folders that look like splits are not taken for classes: {quoted(names)}. Put class folders in a "
            "train/ folder, or pass a table of paths and labels, as you must if the labels are in the file names. "
            f"If they are classes, say so with --label-map {quoted([f'{names[0]}={names[0]}'])}. {use_table}"
        ).strip()
    if tables:
        return use_table
    if len(folders) == 1 and list_folder(folders[0])[0]:
        return f"If the class folders are inside {folders[0]}, pass that instead."
    return f"Put each class's images in a folder of its own, such as {root / 'cat'}, or pass a table of labels."
