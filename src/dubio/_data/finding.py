"""Finding the file that a written path means."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath, PurePosixPath
from typing import Protocol
from urllib.parse import unquote

from dubio._console import one_line, quoted, some_of
from dubio._data.images import has_image_suffix
from dubio._data.paths import expanded, files_under, is_file, is_folder, list_if_allowed
from dubio._data.split_names import split_within
from dubio._data.text import fold
from dubio._errors import DubioError

_SAMPLE_CELLS = 200
# Label Studio serves a file from its own storage, or from a copy whose name has a random prefix.
_LOCAL_FILE = re.compile(r"/data/local-files/?\?d=([^&]+)")
_UPLOAD = re.compile(r"(?:/data/upload/(?:\d+/)?|(?:^|=)upload/\d+/(?=[0-9a-f]{8}-))((?:[0-9a-f]{8}-)?([^/]+))$")
_ADDRESS = re.compile(r"[a-z][a-z0-9]+://([^?#]+)")


class _Finder(Protocol):
    def candidates(self, written: str) -> list[Path]: ...


class Uploads:
    """Finds the files that an upload to Label Studio may be a copy of, by their names."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._files = files
        self._by_name: defaultdict[tuple[bool, str], list[Path]] | None = None

    def candidates(self, written: str) -> list[Path]:
        if not (upload := _UPLOAD.search(written.strip().replace("\\", "/"))):
            return []
        if self._by_name is None:
            self._by_name = defaultdict(list)
            for file in self._files:
                for name in {_as_uploaded(file.name), _as_uploaded(unicodedata.normalize("NFC", file.name))}:
                    self._by_name[True, name].append(file)
                    self._by_name[False, fold(name)].append(file)
        names = [_as_uploaded(unquote(name)) for name in upload.groups()]
        keys = [key for name in names for key in ((True, name), (False, fold(name)))]
        return _different(next((self._by_name[key] for key in keys if key in self._by_name), []))


class FileFinder:
    """Looks under several base folders. It lists each folder at most once, as a table may have millions of rows."""

    def __init__(self, bases: Iterable[Path]) -> None:
        self.bases = list({base.resolve(): base for base in bases}.values())
        self._listings: dict[Path, dict[str, list[Path]]] = {}
        self._uploads = Uploads(file for base in self.bases for file in list_if_allowed(base)[1])

    def candidates(self, written: str) -> list[Path]:
        """The different files that match exactly or, failing that, as Windows or macOS would match them."""
        bases = self.bases[:1] if written.startswith("/") else self.bases  # Such a path is the same under every base.
        found = [path for base in bases if is_file(path := base / written)]
        if not found and "\0" not in written:
            portable = expanded(spelled(written))
            found = [path for base in self.bases if is_file(path := base / portable)]
            found = found or [path for base in self.bases for path in self._loose_matches(base, portable.parts)]
        return _different(found) or self._uploads.candidates(written)

    def _loose_matches(self, base: Path, parts: Sequence[str]) -> list[Path]:
        if not parts:
            return []
        folders = [base]
        for part in parts[:-1]:
            exact = [folder / part for folder in folders if is_folder(folder / part)]
            folders = exact or [path for folder in folders for path in self._listing(folder).get(fold(part), [])]
        return [path for folder in folders for path in self._listing(folder).get(fold(parts[-1]), []) if is_file(path)]

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            folders, files = list_if_allowed(folder)
            self._listings[folder] = _by_name(folders + files)
        return self._listings[folder]


class TreeFinder:
    """Looks at any depth under some folders, for the file whose path ends as the written one does."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self._direct = FileFinder(roots)
        self._parents = {
            file: path_parts(file.parent.relative_to(root))
            for root in roots
            for file in files_under(root, strict=False)
        }
        self._by_name = _by_name(self._parents)
        self._uploads = Uploads(self._parents)

    def candidates(self, written: str) -> list[Path]:
        if is_upload(written):  # The folders that its original was in are not known.
            return self._uploads.candidates(written) or self._direct.candidates(written)
        if found := [] if PurePath(written).anchor else self._direct.candidates(written):
            return found
        *parents, name = path_parts(spelled(written)) or [""]
        named = self._by_name.get(name, [])
        # `cat/1.jpg` is never `dog/1.jpg`: one of the two paths must be the end of the other.
        shared = {file: shared_tail(parents, self._parents[file]) for file in named}
        fitting = [file for file in named if shared[file] == min(len(parents), len(self._parents[file]))]
        longest = max((shared[file] for file in fitting), default=0)
        return _different([file for file in fitting if shared[file] == longest] or self._direct.candidates(written))


class Locator:
    """Finds the files of one table, and says where it found them unless that is where the paths lead."""

    def __init__(self, table: Path | None, image_root: Path | None) -> None:
        self._table = table
        self._tree = None if image_root is None else TreeFinder([image_root])
        self.home = image_root or (Path() if table is None else table.parent)
        self.notes: list[str] = []
        self._taken = TakenFiles()

    def find(self, written: Sequence[str], split: str | None) -> list[Path]:
        """The file for each cell. A cell that matches no file gives a path that does not exist."""
        found = _find_all(written, self._tree or FileFinder([Path(), self.home]))
        searched = self._tree is not None
        if not searched and self._table is not None and written and not any(found):
            found, searched = _find_all(written, _beside(self._table, written, split)), True
        for text, file in zip(written, found, strict=True):
            if file and (searched or is_upload(text)):
                self._taken.add(text, file)
        if searched and any(found):
            folders = dict.fromkeys(f"{file.parent.as_posix()}/" for file in found if file)
            self.notes.append(f"The images of {self._table or 'the table'} were found in {some_of(folders, 3)}.")
        return [path or self.home / text for path, text in zip(found, written, strict=True)]


class TakenFiles:
    """Refuses two paths that a search has led to one file, unless they can be spellings of each other."""

    def __init__(self, cure: str | None = None) -> None:
        self._texts: defaultdict[Path, dict[str, None]] = defaultdict(dict)
        self._cure = cure

    def add(self, text: str, file: Path) -> None:
        for other in () if text in self._texts[file] else self._texts[file]:
            if _are_different(text, other):
                raise DubioError(
                    f"{quoted([other])} and {quoted([text])} are different paths, but both fit only "
                    f"{one_line(str(file))}. {self._cure or _cure(text)} If they are one image, give both one path."
                )
        self._texts[file][text] = None


def is_upload(written: str) -> bool:
    return bool(_UPLOAD.search(written.strip().replace("\\", "/")))


def spelled(written: str) -> str:
    """The path in a cell, which may be from Windows or a web address."""
    text = written.strip().replace("\\", "/")
    if local := _LOCAL_FILE.search(text):
        return unquote(local[1]).replace("\\", "/").lstrip("/")
    return unquote(address[1]) if (address := _ADDRESS.match(text)) else text


def path_parts(path: str | PurePath) -> tuple[str, ...]:
    return tuple(map(fold, PurePosixPath(str(path).strip().replace("\\", "/")).parts))


def shared_tail(first: Sequence[str], second: Sequence[str]) -> int:
    """How many parts two paths have in common at their ends."""
    pairs = zip(reversed(first), reversed(second), strict=False)
    return next((count for count, (a, b) in enumerate(pairs) if a != b), min(len(first), len(second)))


def _beside(table: Path, written: Sequence[str], split: str | None) -> _Finder:
    """Published data sets often list bare names, with the files in a folder beside the table."""
    folders, _ = list_if_allowed(table.parent)
    sample, split = written[:: 1 + len(written) // _SAMPLE_CELLS], split or split_within(table.stem)[0]
    same_name = [folder for folder in folders if fold(folder.name) == fold(table.stem)]
    same_split = [folder for folder in folders if split and split_within(folder.name)[0] == split]
    for named in filter(None, (same_name, same_split)):
        for finder in (FileFinder, TreeFinder):
            if any(map((found := finder(named)).candidates, sample)):
                return found
    return FileFinder(folder for folder in folders if any(map(FileFinder([folder]).candidates, sample)))


def _find_all(written: Sequence[str], finder: _Finder) -> list[Path | None]:
    files: list[Path | None] = []
    for text in written:
        if len(found := finder.candidates(text)) > 1:
            first, second = (one_line(str(file.absolute())) for file in found[:2])
            in_one_folder = found[0].parent == found[1].parent and not is_upload(text)
            cure = "Write its extension too." if in_one_folder else _cure(text)
            raise DubioError(f"{quoted([text])} could be {first} or {second}. {cure}")
        files.append(found[0] if found else None)
    return files


def _cure(written: str) -> str:
    folder = "Label Studio's own folder media/upload" if is_upload(written) else "the right folder"
    return f"Pass {folder} as --image-root."


def _are_different(first: str, second: str) -> bool:
    """Whether neither is the end of the other. Two uploads are told apart by their prefixes."""
    if is_upload(first) or is_upload(second):
        return is_upload(first) == is_upload(second) and _upload_name(first) != _upload_name(second)
    paths = (path_parts(posixpath.normpath(spelled(text))) for text in (first, second))
    one, other = ([part for part in parts[:-1] if part not in ("..", "~", "/")] for parts in paths)
    return shared_tail(one, other) < min(len(one), len(other))


def _upload_name(written: str) -> str:
    return fold(unquote(path_parts(written)[-1]))


def _as_uploaded(name: str) -> str:
    """What Django's `get_valid_filename` leaves of a name."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))


def _by_name(paths: Iterable[Path]) -> dict[str, list[Path]]:
    """Paths by their folded names, and images also by those without the extension."""
    found = defaultdict(list)
    for path in paths:
        found[fold(path.name)].append(path)
        if has_image_suffix(path.name):
            found[fold(path.stem)].append(path)
    return found


def _different(files: list[Path]) -> list[Path]:
    files = list(dict.fromkeys(files))  # An absolute path is the same under every base, and resolving it is slow.
    return files if len(files) < 2 else list({path.resolve(): path for path in reversed(files)}.values())[::-1]
