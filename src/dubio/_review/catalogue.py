"""The files that a review may show. The page knows each only by its id, and so can ask for no other."""

import io
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from dubio._data.checks import ANSWERS, Check, picture_of_sketch, question_key
from dubio._data.faults import UnreadableImageError
from dubio._data.images import ImageSource, examine, with_image
from dubio._data.text import fold
from dubio._errors import DubioError
from dubio._report.decks import card_id, short_key
from dubio._report.gallery import read_gallery
from dubio._report.originals import Originals
from dubio._report.pictures import decoded
from dubio._run.given import votes_of
from dubio._run.run import Run
from dubio._run.tag_run import NO, YES
from dubio._tag_sets import tags_in

_QUALITY = 88


@dataclass(slots=True)
class File:
    id: str
    image: str  # the key under which its checks are saved
    path: str
    digest: str = ""
    labels: list[str] = field(default_factory=list)  # its votes, before any check
    split: str = "train"
    position: int | None = None  # in the store
    sketch: bytes = b""  # all that the run has of an image that was dropped
    tag: str = ""  # the one that its card asks about; its labels are then yes or no

    @property
    def subject(self) -> str:
        return question_key(self.image, self.tag) if self.tag else self.image

    @property
    def label(self) -> str:
        return Counter(self.labels).most_common(1)[0][0] if len(self.labels) > 1 else "".join(self.labels)


class Catalogue:
    def __init__(self, run: Run, folder: Path) -> None:
        self._folder, self._originals, store = folder, Originals.of(run, folder), run.store()
        self.index, self.by_path = store.images if store else None, dict[str, File]()
        checked, positions = (
            {check.image for check in run.checks if check.verdict not in ANSWERS},
            store.positions if store else {},
        )
        for vote in votes_of(run):
            if (file := self.by_path.get(vote.name)) is None:
                file = self.by_path[vote.name] = _file(vote.pixel_digest, vote.name, vote.digest)
                file.split, file.position = vote.split, positions.get(vote.pixel_digest, positions.get(vote.digest))
            was_checked = vote.pixel_digest in checked or vote.digest in checked
            file.labels += [label] if (label := vote.original if was_checked else vote.label) else []
        self.by_id = {file.id: file for file in self.by_path.values()}
        self.by_image = {key: file for file in reversed(self.by_path.values()) for key in (file.digest, file.image)}
        for check in run.checks:
            if check.verdict not in ("withdraw", "rename", "forget"):
                self.file_of(check)

    def question(self, file: File, tag: str) -> File:
        """The file itself if there is no tag."""
        if (key := card_id(file.image, file.path, tag)) not in self.by_id:
            labels = [YES if tag in tags_in(label) else NO for label in file.labels]
            self.by_id[key] = replace(file, id=key, tag=tag, labels=labels)
        return self.by_id[key] if tag else file

    def file_of(self, check: Check) -> File:
        return self.question(self._file_of(check), check.label if check.verdict in ANSWERS else "")

    def _file_of(self, check: Check) -> File:
        """Training has left out what was dropped, and the check is then all that tells of the file."""
        known = self.by_image.get(check.image)
        if known and check.verdict != "drop copy":
            return known
        file = _file(known.image if known else check.image, check.name, "")
        file.sketch = check.sketch
        if known:
            file.position, file.labels = known.position, known.labels
        self.by_image.setdefault(check.image, file)
        return self.by_id.setdefault(file.id, file)

    def key(self, image: str) -> str:
        """What the page calls the image. A check may know it by its file's digest."""
        return short_key(self.by_image[image].image if image in self.by_image else image)

    @staticmethod
    def named(files: list[File], search: str) -> list[File]:
        wanted = fold(search)
        return [file for file in files if wanted in fold(file.path)] if wanted else files

    def like(self, file: File) -> list[File]:
        """The most similar first, beginning with the image itself."""
        if self.index is None or file.position is None:
            return [file]
        order = np.argsort(-self.index.similarities(self.index.features[file.position]), kind="stable")
        found = (self.by_image.get(self.index.digests[position]) for position in order.tolist())
        return [file, *(each for each in found if each and each.image != file.image)]

    def size(self, file: File) -> str:
        if self.index and file.position is not None:
            return "{} × {}".format(*self.index.thumbnails.sizes[file.position])
        with suppress(UnreadableImageError):
            if (source := self._source(file)) is not None:
                return "{0.width} × {0.height}".format(examine(source).stats)
        return ""

    def thumbnail(self, file: File) -> bytes:
        return bytes(self.index.thumbnails.jpegs[file.position]) if self.index and file.position is not None else b""

    def photo(self, file: File, side: int) -> bytes:
        """From the original, or else from the best that the run has kept."""
        if jpeg := photo_of(self._source(file), side):
            return jpeg
        if picture := self._pictures.get(file.image):
            return decoded(picture)
        if self.index and file.position is not None:
            return _jpeg(self.index.thumbnails.picture(file.position), side)
        return _jpeg(picture_of_sketch(file.sketch), side)

    def _source(self, file: File) -> ImageSource | None:
        """It is looked for each time, as another photo may have taken the file's place."""
        last_seen = self.index.files[file.position] if self.index and file.position is not None else ""
        return self._originals.find(file.path, last_seen, {file.image, file.digest})

    @cached_property
    def _pictures(self) -> dict[str, str]:
        with suppress(DubioError):  # The thumbnails will do if it is damaged.
            return {card.image: card.picture for card in read_gallery(self._folder).every_card()}
        return {}


def photo_of(source: ImageSource | None, side: int, digest: str = "") -> bytes:
    with suppress(UnreadableImageError):
        if source is not None:
            return with_image(source, side, lambda image: _jpeg(image, side), digest)
    return b""


def _file(image: str, path: str, digest: str) -> File:
    return File(card_id(image, path), image, path, digest)


def _jpeg(image: Image.Image, side: int) -> bytes:
    image.thumbnail((side, side))
    image.save(file := io.BytesIO(), "JPEG", quality=_QUALITY if max(image.size) > side / 4 else 96)
    return file.getvalue()
