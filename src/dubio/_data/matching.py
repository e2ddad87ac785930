"""Which image a person meant by a path, though files may have been moved, renumbered, saved again or deleted since."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dubio._console import counted, quoted, some_of
from dubio._data.checking import examine_all
from dubio._data.checks import Check, keys, look_alike, remembered, sketch_of
from dubio._data.finding import FileFinder, TakenFiles, Uploads, is_upload, path_parts, shared_tail, spelled
from dubio._data.images import Examined
from dubio._data.manifest import Entry
from dubio._data.paths import is_file
from dubio._errors import DubioError


@dataclass(frozen=True)
class History:
    """What an earlier run knows."""

    checks: Sequence[Check] = ()
    images: Mapping[str, str] = field(default_factory=dict)  # the key of the image that each path stood for
    thumbnail: Callable[[str], bytes] = lambda _: b""  # by that key; empty if the run has none
    classes: Set[str] = frozenset()  # those that its data had before any check


class Target(NamedTuple):
    image: str
    name: str
    sketch: bytes


class Matcher:
    """The person saw the earlier run's paths, so those come first. Then come the data's own, and the files on disk."""

    def __init__(self, entries: list[Entry], history: History, bases: Iterable[Path]) -> None:
        self._entries, self._history, self._finder = entries, history, FileFinder(bases)
        self._by_name = _indexed(entries, lambda entry: [entry.name])
        self._by_key = _indexed(entries, keys)
        # Another data set may use the same names, as images in memory always do.
        earlier = set(history.images.values())
        related = 2 * sum(key in self._by_key for key in earlier) > min(len(earlier), len(self._by_name))
        self._earlier, self._earlier_keys = (history.images, earlier) if related else ({}, set())
        self._checked = {path: check for check in remembered(history.checks) for path in (check.name, check.written)}
        self._taken = TakenFiles("Write each path as label_issues.csv has it.")
        self._moved: defaultdict[str, list[str]] = defaultdict(list)
        self._gone: list[str] = []

    def match(self, written: str, where: str) -> Target:
        name = written if written in self._by_name or written in self._earlier else written.strip()
        if image := self._earlier.get(name):
            return self.follow(Target(image, name, sketch_of(self._history.thumbnail(image))))
        if name in self._by_name:
            return _target(self._by_name[name][0])
        files = self._uploads.candidates(written) or self._finder.candidates(written)
        listed = [file for file in files if os.path.realpath(file) in self._by_file]
        if len(listed) == 1:
            if is_upload(written):
                self._taken.add(written, listed[0])
            return _target(self._by_file[os.path.realpath(listed[0])][0])
        if listed:
            raise DubioError(f"{where}: {quoted([written])} could be {listed[0]} or {listed[1]}. Write its full path.")
        content = next(examine_all(files)) if len(files) == 1 else None
        if isinstance(content, Examined) and content.pixel_digest in self._by_key:
            return self._noted("content", written, self._by_key[content.pixel_digest][0])
        if check := self._checked.get(name):
            return Target(check.image, check.name, check.sketch)
        # Where the content is known and is not in the data, a file of the same name is another image.
        if not isinstance(content, Examined) and (found := self._ending_like(spelled(written))):
            self._taken.add(written, Path(found.name))
            return self._noted("the end of the path", written, found)
        example = f", such as {quoted([self._entries[0].name])}" if self._entries else ""
        raise DubioError(
            f"{where}: {quoted([written])} matches no image in the data. "
            f"Write paths as label_issues.csv has them{example}, or remove the row. "
            "If the image has been renamed, keep the corrections in the folder of the run that they are from. "
            "If it is a photo that the data does not list, pass its folder as --unlabelled."
        )

    def follow(self, earlier: Target) -> Target:
        """The image as the data has it now. If it is gone, a check waits for it and is laid on no other."""
        if found := self._by_key.get(earlier.image):
            if same_name := [entry for entry in found if entry.name == earlier.name]:
                return _target(same_name[0])
            # A copy that has been deleted keeps its own name, so that dropping it leaves the others alone.
            if any(self._earlier.get(entry.name) == earlier.image for entry in found):
                return _target(found[0])._replace(name=earlier.name)
            return self._noted("content", earlier.name, found[0])
        if entry := self.saved_again(earlier):
            return _target(entry)
        self._gone.append(earlier.name)
        return earlier

    def saved_again(self, earlier: Target) -> Entry | None:
        """The file of that name, if the image is gone and this new one shows the same picture."""
        if earlier.image in self._by_key or earlier.name not in self._by_name:
            return None
        entry = self._by_name[earlier.name][0]
        is_new = bool(entry.pixel_digest) and self._earlier_keys.isdisjoint(keys(entry))
        # The run has no thumbnail of a test image, so there the name must decide.
        alike = look_alike(earlier.sketch, _target(entry).sketch) if earlier.sketch else earlier.name in self._earlier
        return entry if is_new and alike else None

    def names_of(self, image: str) -> set[str]:
        """The paths of an image's copies in the data."""
        return {entry.name for entry in self._by_key.get(image, [])}

    def stands_for_another(self, check: Check) -> bool:
        """Whether the path by which a table named the checked image has since gone to another."""
        image = self._earlier.get(check.written)
        return image is not None and image != check.image and not self.names_of(image) & self.names_of(check.image)

    def notes(self) -> list[str]:
        notes = [
            f"{counted(len(moves), 'corrected image')} had moved, and went by {way}: {some_of(moves, 3)}."
            for way, moves in self._moved.items()
        ]
        if self._gone:
            notes.append(
                f"The data no longer has {counted(len(self._gone), 'corrected image')}, whose checks wait for them: "
                f"{some_of(self._gone, 3)}."
            )
        return notes

    def _ending_like(self, written: str) -> Entry | None:
        """The one image whose name ends so, with its folder too if both have one."""
        parts = path_parts(written)
        named = {path_parts(entry.name): entry for entry in self._by_last_part.get(parts[-1:], [])}
        shared = {own: shared_tail(parts, own) for own in named}
        best = [own for own, count in shared.items() if count == max(shared.values()) >= min(2, len(parts), len(own))]
        return named[best[0]] if len(best) == 1 else None

    def _noted(self, way: str, written: str, found: Entry) -> Target:
        self._moved[way].append(f"{written} is {found.name}")
        return _target(found)

    @functools.cached_property
    def _uploads(self) -> Uploads:
        return Uploads(entry.source for entry in self._entries if isinstance(entry.source, Path))

    @functools.cached_property
    def _by_file(self) -> dict[object, list[Entry]]:
        def real_files(entry: Entry) -> list[str]:
            return [os.path.realpath(entry.source)] if isinstance(entry.source, Path) and is_file(entry.source) else []

        return _indexed(self._entries, real_files)

    @functools.cached_property
    def _by_last_part(self) -> dict[object, list[Entry]]:
        return _indexed(self._entries, lambda entry: [path_parts(entry.name)[-1:]])


def _target(entry: Entry) -> Target:
    return Target(keys(entry)[0], entry.name, sketch_of(bytes(entry.stats.thumbnail)))


def _indexed(entries: list[Entry], keys_of: Callable[[Entry], Iterable[object]]) -> dict[object, list[Entry]]:
    found = defaultdict(list)
    for entry in entries:
        for key in dict.fromkeys(keys_of(entry)):
            found[key].append(entry)
    return dict(found)
