"""The training images as a run keeps them, to recognise their copies and to show what an answer rests on."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from dubio._arrays import Array, json_array
from dubio._audit.graph import directions
from dubio._audit.pictures import Pictures
from dubio._audit.thumbnails import Thumbnails
from dubio._data.dataset import LabelledImages
from dubio._large import by_rows, packed, rows_of, unpacked


@dataclass(frozen=True)
class TrainingIndex:
    """An entry for each distinct image."""

    names: list[str]
    files: list[str]  # where the original was; empty if it was no file of 8 bits
    digests: list[str]
    labels: Array  # -1 for an image without one
    features: Array  # [images, width]
    thumbnails: Thumbnails

    @classmethod
    def of(cls, images: LabelledImages, features: Array) -> Self:
        files = [str(source.absolute()) if isinstance(source, Path) else "" for source in images.sources]
        return cls(images.names, files, images.digests, images.labels, features, Thumbnails.of(images.stats))

    def take(self, rows: list[int]) -> Self:
        names, files, digests = ([column[row] for row in rows] for column in (self.names, self.files, self.digests))
        chosen = np.array(rows, np.int64)
        features, thumbnails = rows_of(self.features, chosen), self.thumbnails.take(chosen)
        return type(self)(names, files, digests, self.labels[chosen], features, thumbnails)

    def pictures(self) -> Pictures:
        return Pictures(self.thumbnails, [Path(file) if file else None for file in self.files], self.digests)

    def similarities(self, features: Array) -> Array:
        """The cosine of each image's features with these."""
        return by_rows(lambda rows: rows @ directions(features[None])[0], self.directions)

    @cached_property
    def directions(self) -> Array:
        return directions(self.features)

    @cached_property
    def outlines(self) -> list[Array]:
        return list(map(directions, self.thumbnails.outlines()))

    def tensors(self) -> dict[str, Array]:
        jpegs, ends = packed(self.thumbnails.jpegs)
        return {
            "text": json_array([self.names, self.files, self.digests]),
            "labels": self.labels,
            "features": self.features,
            "sizes": self.thumbnails.sizes,
            "thumbnails": jpegs,
            "thumbnail_ends": ends,
        }

    @classmethod
    def from_tensors(cls, tensors: dict[str, Array]) -> Self:
        names, files, digests = json.loads(tensors["text"].tobytes())
        jpegs = unpacked(tensors["thumbnails"], tensors["thumbnail_ends"])
        return cls(names, files, digests, tensors["labels"], tensors["features"], Thumbnails(jpegs, tensors["sizes"]))
