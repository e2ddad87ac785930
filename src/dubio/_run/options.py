"""What a run was trained on and how, so that `dubio update` needs none of it again."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dubio._data.paths import exists
from dubio._settings import TrainSettings


@dataclass(frozen=True)
class Source:
    typed: str  # as the user gave it, which is how the images' paths start
    full: str
    from_run: str  # relative to the run's folder, by which it is found when both have moved

    @classmethod
    def of(cls, path: Path, run: Path | None) -> "Source":
        from_run = full = str(path.resolve())
        with suppress(ValueError):  # They are on different drives.
            from_run = os.path.relpath(full, run.resolve()) if run else full
        return cls(path.as_posix(), full, from_run)

    def find(self, run: Path | None) -> Path:
        """It does not exist if the source is gone."""
        beside = (run or Path()).resolve() / self.from_run
        found = beside.resolve() if exists(beside) else Path(self.full)
        return Path(self.typed) if Path(self.typed).resolve() == found else found


@dataclass(frozen=True)
class Reading:
    """How training read one of its sources."""

    path_column: str | None = None
    label_column: str | None = None
    image_root: Path | None = None
    unlabelled: Path | None = None


@dataclass(frozen=True)
class Options:
    data: list[Source]  # empty if any of it was passed in memory
    image_root: Source | None
    unlabelled: Source | None
    model: Source | None  # if the backbone is a local folder
    label_map: dict[str, str]
    settings: TrainSettings  # as they were asked for, before training chose anything

    def reading_of(self, data: Path, run: Path | None) -> Reading:
        """Empty unless `data` is one of the sources. The unlabelled images go with the first of those."""

        def find(source: Source | None) -> Path | None:
            return found if source and exists(found := source.find(run)) else None

        places = [source.find(run).resolve() for source in self.data]
        if data.resolve() not in places:
            return Reading()
        unlabelled = find(self.unlabelled) if data.resolve() == places[0] else None
        if len(places) > 1 and data.is_dir():  # The columns are then another source's.
            return Reading(unlabelled=unlabelled)
        return Reading(self.settings.path_column, self.settings.label_column, find(self.image_root), unlabelled)
