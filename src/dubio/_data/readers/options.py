"""What the caller has said about how to read a source."""

from dataclasses import dataclass, field
from pathlib import Path

from dubio._errors import DubioError


@dataclass(frozen=True)
class ReadOptions:
    path_column: str | None = None
    label_column: str | None = None
    group: str | None = None
    annotator: str | None = None
    image_root: Path | None = None
    mapped: frozenset[str] = frozenset()  # The folded labels in --label-map. A folder of such a name is a class.
    labels_optional: bool = False  # as when the class names can stand in for them
    default_annotator: str | None = None  # Unlike `annotator`, this column may be missing.
    default_group: str | None = None  # And so may this one.
    known_groups: frozenset[str] = frozenset()  # A sample leaves out their images, as training has seen them.
    own_map: dict[str, str] = field(default_factory=dict)  # A saved run's new names for labels, under --label-map.
    multi_label: bool = False
    known_tags: list[str] | None = None  # a saved model's

    @property
    def named(self) -> list[str]:
        """The columns that the caller has named."""
        return list(self._by_flag().values())

    def refuse_for(self, source: str) -> None:
        """Refuse the options that only a table has a use for."""
        for flag in self._by_flag():
            raise DubioError(f"{flag} names a column, but {source} is not a table. Pass a table.")
        if self.image_root is not None:
            raise DubioError(f"--image-root says where a table's images are, but {source} is not a table.")

    def _by_flag(self) -> dict[str, str]:
        flags = ("--path-column", "--label-column", "--group", "--annotator")
        names = (self.path_column, self.label_column, self.group, self.annotator)
        return {flag: name for flag, name in zip(flags, names, strict=True) if name is not None}
