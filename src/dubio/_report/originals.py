"""Finding the file of an image that a run knows, also after the project has moved."""

import hashlib
from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from dubio._data.depth import PixelScale
from dubio._data.faults import UnreadableImageError
from dubio._data.images import ImageSource, examine, on_scale
from dubio._data.paths import is_file
from dubio._run.added import ADDED_FOLDER
from dubio._run.run import Run


@dataclass(frozen=True)
class Originals:
    sources: list[tuple[Path, Path]]  # each as the user typed it, and where it is now
    scale: PixelScale | None

    @classmethod
    def of(cls, run: Run, folder: Path | None) -> Self:
        options = run.options
        sources = [*options.data, options.image_root, options.unlabelled] if options else []
        places = [(Path(each.typed), each.find(folder)) for each in sources if each]
        return cls(places + ([(Path(ADDED_FOLDER), folder / ADDED_FOLDER)] if folder else []), run.pixel_scale)

    def find(self, name: str, last_seen: str, digests: Set[str]) -> ImageSource | None:
        """Only a file with that content counts, so a name can never lead to anything else on the disk."""
        for file in dict.fromkeys(self._candidates(Path(name), last_seen)):
            with suppress(OSError, UnreadableImageError):
                if is_file(file) and (_digest_of(file) in digests or examine(file).pixel_digest in digests):
                    return on_scale(file, self.scale)
        return None

    def _candidates(self, name: Path, last_seen: str) -> Iterator[Path]:
        yield Path(last_seen) if last_seen else name
        for typed, now in self.sources:
            if name.is_relative_to(typed):
                yield now / name.relative_to(typed)
            yield from (now / name, now.parent / name)
        yield name


def _digest_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
