"""What a run keeps of its data, so that it can be fitted again without the images."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy

from dubio._arrays import Array, json_array
from dubio._audit.training_index import TrainingIndex
from dubio._console import quoted
from dubio._data.checks import Check, deciding
from dubio._data.dataset import Dataset, LabelledImages
from dubio._data.image_stats import NO_STATS
from dubio._data.manifest import ClassFinder
from dubio._data.text import natural_key
from dubio._errors import DubioError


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
    annotator: str
    people: int  # how many gave this label if a table counts them, and otherwise 0
    tally: int  # equal for the counts that come from one row of a table


@dataclass(frozen=True)
class Store:
    images: TrainingIndex  # each distinct image outside the test split, with or without a label
    votes: list[Vote]  # empty if it was not trained on labels, or is of an earlier format
    encoder: str = ""  # the fingerprint of the network that gave the features

    @classmethod
    def of(cls, dataset: Dataset, features: Array, encoder: str) -> Self:
        """`features` are those of the distinct train and val images, followed by the distinct unlabelled ones."""
        rows, labels = dataset.images + dataset.unlabelled, [*dataset.classes, ""]
        splits = [*dataset.split.tolist(), *["train"] * len(dataset.unlabelled)]
        columns = (
            *(rows.names, rows.digests, rows.pixel_digests, [labels[label] for label in rows.labels], rows.originals),
            *(rows.checked.tolist(), splits, rows.groups.tolist(), rows.annotators),
            *(rows.vote_counts.tolist(), rows.tallies.tolist()),
        )
        learnt = dataset.images.take(dataset.split != "test") + dataset.unlabelled
        votes = list(map(Vote._make, zip(*columns, strict=True)))
        return cls(TrainingIndex.of(learnt.take(learnt.distinct()[0]), features), votes, encoder)

    def dataset(self, checks: list[Check]) -> Dataset:
        """The train and val rows with these checks laid over them. It has no pixels."""
        known = ClassFinder({vote.label for vote in self.votes if vote.label})
        votes, dropped = list[Vote](), {}
        for vote, check in zip(self.votes, deciding(checks, self.votes), strict=True):
            if check and not check.label:
                dropped[vote.name] = vote.digest
            elif vote.split != "test" and (check or vote.label) and vote.pixel_digest in self.positions:
                votes.append(vote._replace(label=known.spell(check.label), checked=True) if check else vote)
        classes = sorted({vote.label for vote in votes if vote.split == "train"}, key=natural_key)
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
        return self.images.thumbnails.jpegs[self.positions[digest]] if digest in self.positions else b""

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(self.images.tensors() | {"votes": json_array([self.votes, self.encoder])})

    @classmethod
    def from_tensors(cls, tensors: dict[str, Array]) -> Self:
        votes, encoder = json.loads(tensors["votes"].tobytes())
        return cls(TrainingIndex.from_tensors(tensors), list(map(Vote._make, votes)), encoder)


@dataclass(frozen=True)
class UnreadStore:
    """It is large and predicting has no need of it, so it is read on first use."""

    read: Callable[[], Store | None]

    @cached_property
    def store(self) -> Store | None:
        return self.read()
