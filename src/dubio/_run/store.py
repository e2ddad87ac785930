"""What a run keeps of its data, so that it can be fitted again without the images."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import safetensors.numpy

from dubio._arrays import Array, json_array
from dubio._audit.training_index import TrainingIndex
from dubio._data.dataset import Dataset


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
    def from_bytes(cls, content: bytes) -> Self:
        tensors = safetensors.numpy.load(content)
        votes, encoder = json.loads(tensors["votes"].tobytes()) if "votes" in tensors else ([], "")
        return cls(TrainingIndex.from_tensors(tensors), list(map(Vote._make, votes)), encoder)


@dataclass(frozen=True)
class UnreadStore:
    """It is large and predicting has no need of it, so it is read on first use."""

    read: Callable[[], Store | None]

    @cached_property
    def store(self) -> Store | None:
        return self.read()
