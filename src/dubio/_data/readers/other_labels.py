"""Refusing to take folders for classes where a file among them gives their images other labels."""

import functools
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from dubio._console import one_line, quoted, some_of
from dubio._data.finding import TreeFinder
from dubio._data.manifest import Manifest, map_options
from dubio._data.paths import is_file
from dubio._data.readers.folders import are_parts
from dubio._data.readers.listings import LISTING_SUFFIXES, FolderFinder, Listing, read_listing
from dubio._data.readers.options import ReadOptions
from dubio._data.split_names import split_of, split_within
from dubio._data.table_files import form_option, header_key
from dubio._data.text import as_number, class_key, fold, natural_key
from dubio._errors import DubioError

# A column with such a header says where an image is from, or how it is stored.
_BOOKKEEPING = re.compile(
    r"(image|img|file|original)?(width|height|size|bytes|channels|format|ext(ension)?|mode|folder|dir(ectory)?|date|time)"
    r"|(split|set|subset|fold|batch|part|shard|group|source|licen[sc]e|camera|device|year|month|day|idx?|index|url)(id)?"
    r"|(annotator|labell?er|worker|sender|author|photographer|user|owner|by|patient|subject)(id|name)?"
    r"|(site|clinic|hospital|cent(er|re)|lab|scanner|session|study|plate|upload)(id|name)?"
    r"|[xy](min|max|\d)|[whx]|area|bbox.*|is(train|val|valid|test).*|(date|time).*|(created|updated)at|unnamed:\d+"
)
_ENOUGH_ROWS = 20
_MOST_DISAGREEMENT = 1 / 3
# Goodman and Kruskal's lambda. With two equal classes, this allows for a fifth of the labels being wrong.
_LEAST_ASSOCIATION = 0.6


def compare_with_files(manifest: Manifest, root: Path, files: list[Path], options: ReadOptions) -> None:
    """Stop if a file's labels do not follow the folders. Name it if they do, but for some images."""
    images = {entry.source: entry.label for entry in manifest.entries if entry.split == "train"}
    classes = sorted(set(images.values()), key=natural_key)
    candidates = [file for file in files if file.suffix.lower() in LISTING_SUFFIXES]
    if len(classes) < 2 or not candidates or options.mapped.intersection(map(fold, classes)):
        return
    finder = functools.cache(lambda: TreeFinder([root]))

    def folder_of(written: str, file: Path) -> str:
        if not written.strip() or "\0" in written:
            return ""
        if own := images.get(file.parent / written):
            return own
        found = {images[each] for each in finder().candidates(written) if each in images}
        return found.pop() if len(found) == 1 else ""

    least = min(_ENOUGH_ROWS, len(images) / 2)
    listings = [each for each in _listings(manifest, root, candidates, folder_of) if each.rows >= least]
    in_parts = are_parts(set(classes))
    confirming = [] if in_parts else [(each, labels) for each in listings for labels in _naming_the_folders(each)]
    for listing in listings:
        if listing.labels is not None:
            if in_parts or _contradict(listing, listing.labels, len(images)):
                raise _refusal(listing, None, root, classes)
        elif not confirming:
            if listing.text and not _mentions(listing.text, classes):
                raise _refusal(listing, None, root, classes)
            for name, values in _possible_labels(listing):
                if in_parts or _contradict(listing, values, len(images)):
                    raise _refusal(listing, name, root, classes)
    labelled = [*confirming, *((each, each.labels) for each in listings if each.labels)]
    differing = (each for each, labels in labelled if any(folder != label for folder, label in _pairs(each, labels)))
    for names in dict.fromkeys(some_of(map(str, each.files), 3) for each in differing):
        manifest.notes.append(f"{names} has other labels for some images. It was not read: pass it to use those.")


def _listings(manifest: Manifest, root: Path, files: list[Path], folder_of: FolderFinder) -> list[Listing]:
    """Tables of one layout in the subfolders are one listing, as each may cover only its own folder."""
    listed = (entry.source for entry in (*manifest.entries, *manifest.unread))
    stems = {each.stem for each in listed if isinstance(each, Path)}
    has_splits = any(entry.split != "train" for entry in (*manifest.entries, *manifest.unread))
    found: dict[object, Listing] = {}
    for file in files:
        # A file with one image's name holds its boxes or its caption.
        if file.suffix.lower() in (".txt", ".json", ".xml") and stems & {file.stem, Path(file.stem).stem}:
            continue
        splits = {split_within(file.stem)[0], *map(split_of, file.relative_to(root).parts[:-1])}
        if not is_file(file) or (has_splits and splits & {"val", "test"}):  # Those may use the same names again.
            continue
        if listing := read_listing(file, root, folder_of):
            key = file if file.parent == root else (listing.labels is None, *listing.columns, bool(listing.text))
            found[key] = _joined(found[key], listing) if key in found else listing
    return list(found.values())


def _joined(first: Listing, second: Listing) -> Listing:
    return first._replace(
        files=first.files + second.files,
        folders=first.folders + second.folders,
        labels=None if first.labels is None else first.labels + (second.labels or []),
        columns={name: values + second.columns[name] for name, values in first.columns.items()},
        rows=first.rows + second.rows,
    )


def _pairs(listing: Listing, labels: list[str]) -> list[tuple[str, str]]:
    keys = {text: class_key(text) for text in {*listing.folders, *labels}}
    return [(keys[folder], keys[label]) for folder, label in zip(listing.folders, labels, strict=True) if keys[label]]


def _possible_labels(listing: Listing) -> Iterator[tuple[str, list[str]]]:
    """The columns of a few names or whole numbers that recur."""
    for name, values in listing.columns.items():
        distinct = set(map(class_key, set(values))) - {""}
        numbers = [number for value in distinct if (number := as_number(value)) is not None]
        is_measure = any(number != number.to_integral_value() for number in numbers)
        recur = 1 < len(distinct) < len(values) and len(distinct) <= max(10, len(values) / (10 if numbers else 3))
        if recur and not (is_measure or _BOOKKEEPING.fullmatch(header_key(name)) or all(map(split_of, distinct))):
            yield name, values


def _contradict(listing: Listing, labels: list[str], images: int) -> bool:
    """Whether the labels are neither the folders' names with a few mistakes, nor other names or finer classes."""
    pairs = _pairs(listing, labels)
    if len({label for _, label in pairs}) < 2:
        return False
    folders = set(map(class_key, set(listing.folders)))
    if 2 * sum(label in folders for _, label in pairs) > len(pairs):
        # A list of fixes disagrees on all of its rows, and still on few of the images.
        differing = sum(folder != label for folder, label in pairs) / len(labels) * min(listing.rows, images)
        if differing <= _MOST_DISAGREEMENT * images:
            return False
    return _association(pairs) < _LEAST_ASSOCIATION


def _naming_the_folders(listing: Listing) -> Iterator[list[str]]:
    """The columns with one value for each folder, which show that the file's author takes them for classes too."""
    for labels in [listing.labels] if listing.labels else [values for _, values in _possible_labels(listing)]:
        if pairs := _pairs(listing, labels):
            same = sum(folder == label for folder, label in pairs) >= (1 - _MOST_DISAGREEMENT) * len(pairs)
            if same or min(_association(pairs), _association([pair[::-1] for pair in pairs])) >= _LEAST_ASSOCIATION:
                yield labels


def _association(pairs: list[tuple[str, str]]) -> float:
    """The share of the errors in guessing a pair's first item that knowing its second one avoids."""
    best: Counter[str] = Counter()
    for (_, second), count in Counter(pairs).items():
        best[second] = max(best[second], count)
    commonest = max(Counter(first for first, _ in pairs).values())
    return (best.total() - commonest) / (len(pairs) - commonest) if commonest < len(pairs) else 0.0


def _mentions(text: str, classes: Iterable[str]) -> bool:
    """Whether a folder's name occurs by itself, and not only in paths."""
    return any(re.search(rf"(?<![\w/\\]){re.escape(name)}(?![\w/\\.])", text, re.IGNORECASE) for name in classes)


def _refusal(listing: Listing, column: str | None, root: Path, classes: list[str]) -> DubioError:
    files, where = listing.files, f" in {quoted([column])}" if column else ""
    if listing.is_table:
        words = [shlex.quote(str(source)) for source in dict.fromkeys(map(_above_partitions, files))]
        words += [f"--path-column {shlex.quote(listing.path_column)}"] if listing.path_column else []
        words += [form_option("names", [column])] if column else []
        in_class_folders = all(file.parent.name in classes for file in files)
        words += [] if in_class_folders else [f"--image-root {shlex.quote(str(root))}"]
        cure = f"To use its labels, pass in place of the folder: {one_line(' '.join(words))}"
    else:
        cure = "To use its labels, write them as a table with the columns path and label, and pass that."
    return DubioError(
        f"{some_of(map(str, files), 3)} lists the images in {root}, whose folders {quoted(classes, 3)} do not look "
        f"like its labels{where}.\n{cure}\nIf the folders are the classes: {map_options([(classes[0], classes[0])])}"
    )


def _above_partitions(file: Path) -> Path:
    """A Parquet table with folders such as `label=cat` is passed as a whole."""
    return next(folder for folder in file.parents if "=" not in folder.name) if "=" in file.parent.name else file
