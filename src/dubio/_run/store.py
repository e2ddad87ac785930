"""What a run keeps of its data, so that it can be fitted again without the images."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from dubio._arrays import Array, json_array
from dubio._audit.training_index import TrainingIndex
from dubio._console import quoted
from dubio._data.checks import Check, deciding
from dubio._data.dataset import Dataset, LabelledImages
from dubio._data.image_stats import NO_STATS
from dubio._data.known_files import KnownFiles
from dubio._data.manifest import ClassFinder
from dubio._data.text import natural_key
from dubio._errors import DubioError
from dubio._large import stacked
from dubio._ood import Examples
from dubio._run.tensor_files import Content, content_of, read_content, tensors_in

_KEPT = ("scans", "searches")


class Vote(NamedTuple):
    """A row of the data as it was trained on. An image without a label has one too."""

    name: str
    digest: str
    pixel_digest: str
    label: str
    original: str  # the label before any check
    checked: bool
    split: str
    group: int
    group_name: str
    annotator: str
    people: int  # how many gave this label if a table counts them, and otherwise 0
    tally: int  # equal for the counts that come from one row of a table


@dataclass(frozen=True)
class Store:
    images: TrainingIndex  # each distinct image outside the test split, with or without a label
    votes: list[Vote]  # empty if it was not trained on labels, or is of an earlier format
    encoder: str = ""  # the fingerprint of the network that gave the features
    # These only save time in the next training.
    scans: dict[str, Array] = field(default_factory=dict)  # what checking found in the files of the first `images`
    searches: dict[str, Array] = field(default_factory=dict)  # the audit's

    @classmethod
    def of(cls, dataset: Dataset, features: Array, encoder: str, searches: dict[str, Array]) -> Self:
        """`features` are those of the distinct train and val images, followed by the distinct unlabelled ones."""
        rows, splits = (
            dataset.images + dataset.unlabelled,
            [*dataset.split.tolist(), *["train"] * len(dataset.unlabelled)],
        )
        votes = _votes(rows, np.array([*dataset.classes, ""], object)[rows.labels].tolist(), rows.checked, splits)
        learnt = dataset.images.take(dataset.split != "test") + dataset.unlabelled
        images = learnt.take(learnt.distinct()[0])
        scans = KnownFiles.tensors_of(images.pixel_digests, images.stats)
        return cls(TrainingIndex.of(images, features), votes, encoder, scans, searches)

    @classmethod
    def of_rows(cls, rows: LabelledImages, features: Array, encoder: str) -> Self:
        """Images that have no class now. Each keeps any label that it had, in case its check is withdrawn."""
        votes = _votes(rows, rows.originals, np.zeros(len(rows), bool), ["train"] * len(rows))
        return cls(TrainingIndex.of(rows.take(rows.distinct()[0]), features), votes, encoder)

    def __add__(self, others: "Store") -> "Store":
        """With those of the others that it does not have yet."""
        if not others.votes:
            return self
        known, groups = {vote.pixel_digest for vote in self.votes}, max((vote.group for vote in self.votes), default=-1)
        new = others._with([vote for vote in others.votes if vote.pixel_digest not in known])
        if not new.votes or not self.votes:
            return new if new.votes else self
        own, more = self.images, new.images
        images = TrainingIndex(
            own.names + more.names,
            own.files + more.files,
            own.digests + more.digests,
            np.append(own.labels, np.full(len(more.names), -1)),
            stacked(own.features, more.features),
            own.thumbnails + more.thumbnails,
        )
        votes = [vote._replace(group=groups + 1 + vote.group) for vote in new.votes]
        return replace(self, images=images, votes=self.votes + votes)

    def without_class(self, checks: list[Check]) -> "Store":
        """The part that the checks say fits no class."""
        if not any(check.verdict == "no class" for check in checks):
            return self._with([])
        decided = zip(self.votes, deciding(checks, self.votes), strict=True)
        return self._with([vote for vote, check in decided if check and check.verdict == "no class"])

    def examples(self, checks: list[Check]) -> Examples:
        own, decided = self.without_class(checks), zip(self.votes, deciding(checks, self.votes), strict=True)
        unlabelled = self._with([vote for vote, check in decided if not (vote.label or check) and own.votes])
        return Examples(own.images.features, any(vote.original for vote in own.votes), unlabelled.images.features)

    def _with(self, votes: list[Vote]) -> "Store":
        votes = [vote for vote in votes if vote.split != "test" and vote.pixel_digest in self.positions]
        rows = sorted({self.positions[vote.pixel_digest] for vote in votes})
        return Store(self.images.take(rows), votes, self.encoder)

    def dataset(self, checks: list[Check], *, multi_label: bool = False) -> Dataset:
        """The train and val rows with these checks laid over them. It has no pixels."""
        known = ClassFinder({vote.label for vote in self.votes if vote.label})
        votes, dropped = list[Vote](), {}
        for vote, check in zip(self.votes, deciding(checks, self.votes), strict=True):
            if check and not check.label:
                dropped[vote.name] = vote.digest
            elif vote.split != "test" and (check or vote.label) and vote.pixel_digest in self.positions:
                votes.append(vote._replace(label=known.spell(check.label), checked=True) if check else vote)
        classes = sorted({vote.label for vote in votes if vote.split == "train" or multi_label}, key=natural_key)
        if len(classes) < 2:
            raise DubioError(f"The checks leave only the classes {quoted(classes)}, and a model needs at least two.")
        numbers = {name: number for number, name in enumerate(classes)}
        votes = [vote for vote in votes if vote.label in numbers]
        column = dict(zip(Vote._fields, zip(*votes, strict=True), strict=True))
        images = LabelledImages(
            names=list(column["name"]),
            sources=[Path()] * len(column["name"]),
            labels=np.array([numbers[label] for label in column["label"]], np.int64),
            groups=np.array(column["group"], np.int64),
            group_names=list(column["group_name"]),
            digests=list(column["digest"]),
            pixel_digests=list(column["pixel_digest"]),
            checked=np.array(column["checked"], bool),
            originals=list(column["original"]),
            annotators=list(column["annotator"]),
            stats=[NO_STATS] * len(column["name"]),
            vote_counts=np.array(column["people"], np.int64),
            tallies=np.array(column["tally"], np.int64),
        )
        return Dataset(
            classes, images, np.array(column["split"]), "the run", [], [], [], dropped=dropped, checks=checks
        )

    @cached_property
    def positions(self) -> dict[str, int]:
        """Where `images` has each image, by the digest of its pixels or of its file."""
        of_files = {digest: position for position, digest in enumerate(self.images.digests)}
        return of_files | {vote.pixel_digest: of_files[vote.digest] for vote in self.votes if vote.digest in of_files}

    def thumbnail(self, digest: str) -> bytes:
        return bytes(self.images.thumbnails.jpegs[self.positions[digest]]) if digest in self.positions else b""

    def known_files(self) -> KnownFiles | None:
        return KnownFiles(self.scans, self.images.digests, self.images.thumbnails.jpegs) if self.scans else None

    def content(self) -> Content:
        kept = {f"{part}.{name}": array for part in _KEPT for name, array in getattr(self, part).items()}
        return content_of(self.images.tensors() | kept | {"votes": json_array([self.votes, self.encoder])})

    @classmethod
    def from_file(cls, file: Path) -> Self:
        return cls.from_tensors(tensors_in(read_content(file)))

    @classmethod
    def from_tensors(cls, tensors: dict[str, Array]) -> Self:
        votes, encoder = json.loads(tensors["votes"].tobytes())
        images = TrainingIndex.from_tensors(tensors)
        # JSON gives a new string for each mention, and with a million images those would take a gigabyte.
        one = {text: text for text in (*images.names, *images.digests)}.setdefault
        for place, vote in enumerate(votes):
            votes[place] = Vote._make([one(each, each) if type(each) is str else each for each in vote])
        kept = (
            {name.removeprefix(f"{part}."): array for name, array in tensors.items() if name.startswith(f"{part}.")}
            for part in _KEPT
        )
        return cls(images, votes, encoder, *kept)


def _votes(rows: LabelledImages, labels: list[str], checked: Array, splits: list[str]) -> list[Vote]:
    columns = (
        *(rows.names, rows.digests, rows.pixel_digests, labels, rows.originals),
        *(checked.tolist(), splits, rows.groups.tolist(), rows.group_names, rows.annotators),
        *(rows.vote_counts.tolist(), rows.tallies.tolist()),
    )
    return list(map(Vote._make, zip(*columns, strict=True)))


@dataclass(frozen=True)
class UnreadStore:
    """It is large and predicting has no need of it, so it is read on first use."""

    read: Callable[[], Store | None]

    @cached_property
    def store(self) -> Store | None:
        return self.read()
