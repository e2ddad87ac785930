"""The images that are compared: their thumbnails, and their originals for a closer look."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from PIL import Image

from dubio._audit import constants
from dubio._audit.thumbnails import Thumbnails
from dubio._data.dataset import LabelledImages
from dubio._data.faults import UnreadableImageError
from dubio._data.images import ImageSource, with_image
from dubio._data.paths import is_file


@dataclass(frozen=True)
class Pictures:
    thumbnails: Thumbnails
    sources: Sequence[ImageSource | None]
    digests: Sequence[str]
    _unread: set[int] = field(default_factory=set)  # those for which a thumbnail has stood in

    @classmethod
    def of(cls, images: LabelledImages) -> Self:
        return cls(Thumbnails.of(images.stats), images.sources, images.digests)

    def __len__(self) -> int:
        return len(self.thumbnails)

    def __add__(self, others: Self) -> Self:
        sources, digests = [*self.sources, *others.sources], [*self.digests, *others.digests]
        return type(self)(self.thumbnails + others.thumbnails, sources, digests)

    def identity(self, position: int) -> str:
        """Equal for two pictures only if a closer look sees the same."""
        source = self.sources[position]
        is_gone = source is None or (isinstance(source, Path) and not is_file(source))
        return "" if is_gone or position in self._unread else self.digests[position]

    def original(self, position: int) -> Image.Image:
        """The thumbnail stands in for a file that is gone or has changed."""
        side = constants.CLOSER_SIDES[-1]

        def reduced(image: Image.Image) -> Image.Image:
            return image.reduce((max(1, image.width // (2 * side)), max(1, image.height // (2 * side))))

        if (source := self.sources[position]) is not None:
            with suppress(UnreadableImageError):
                return with_image(source, side, reduced, self.digests[position])
        self._unread.add(position)
        return self.thumbnails.square(position).convert("RGB")
