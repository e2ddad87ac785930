"""What can be said of an image without looking at its subject, as traits that an image has or lacks."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from dubio._arrays import Array
from dubio._data.dataset import LabelledImages

_FEWEST_IMAGES, _MOST_VALUES = 5, 100
_CUTS = np.arange(1, 20) / 20  # the quantiles at which an ordered value is cut in two
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_LONGEST_VALUE = 40  # characters
_SQUARE_WITHIN = 0.02
_Trait = tuple[str, Array]


@dataclass(frozen=True)
class Traits:
    attributes: Array  # [traits]; equal for those about one thing, such as the size
    names: list[str]  # such as "size 512 × 512"
    held: Array  # bool [traits, images]

    @classmethod
    def of(cls, images: LabelledImages, columns: Mapping[str, Mapping[str, str]], *, quality: bool = False) -> Self:
        """`quality` adds the brightness and sharpness, which may well belong to a class's subject."""
        stats = pd.DataFrame([each[1:] for each in images.stats], columns=list(images.stats[0]._fields[1:]))
        width, height = stats.width.to_numpy(), stats.height.to_numpy()
        aspect = width / height
        shape = np.select(
            [aspect > 1 + _SQUARE_WITHIN, aspect < 1 - _SQUARE_WITHIN], ["landscape", "portrait"], "square"
        )
        sizes = [f"{across} × {down}" for across, down in zip(width, height, strict=True)]
        found = [
            [*_values("size {}", sizes), *_ranges("a shorter side {} {:,} pixels", np.minimum(width, height))],
            [*_values("a {} shape", shape), *_ranges("a width {} {:.2f} times the height", aspect.round(2))],
            [*_values("the format {}", stats["format"], "no file")],
            [*_values("the colour mode {}", stats["mode"])],
            [*_values("{}", stats.border, "no border")],
            [*_values("the camera {}", stats.camera, "no camera in the metadata")],
            *([*_column(name, [texts.get(each, "") for each in images.names])] for name, texts in columns.items()),
        ]
        if quality:
            found.append([*_ranges("highlights {} {:.0f} of 255", stats.brightness.to_numpy())])
            found.append([*_ranges("a sharpness {} {:.2f}", stats.sharpness.to_numpy().round(2))])
        traits = [(number, name, held) for number, own in enumerate(found) for name, held in own]
        traits = [each for each in traits if _FEWEST_IMAGES <= each[2].sum() <= len(images) - _FEWEST_IMAGES]
        held = np.array([each[2] for each in traits], bool).reshape(len(traits), len(images))
        return cls(np.array([each[0] for each in traits], np.int64), [each[1] for each in traits], held)

    @classmethod
    def of_classes(cls, labels: Array, classes: list[str]) -> Self:
        held = np.arange(len(classes))[:, None] == labels
        return cls(np.zeros(len(classes), np.int64), [f"the class '{name}'" for name in classes], held)

    def take(self, chosen: Array) -> Self:
        return type(self)(self.attributes[chosen], list(itertools.compress(self.names, chosen)), self.held[chosen])

    def counts(self, labels: Array, classes: int, among: Array) -> Array:
        """[traits, classes]: how many of the images where `among` is true have each trait."""
        own = labels[among]
        counts = [np.bincount(own[held[among]], minlength=classes) for held in self.held]
        return np.array(counts, np.int64).reshape(len(self.names), classes)


def independent(groups: Array, labels: Array) -> Array:
    """True for a group's first image of each class. The others are no further evidence, and would mislead a test."""
    chosen = np.zeros(len(groups), bool)
    chosen[np.unique([groups, labels], axis=1, return_index=True)[1]] = True
    return chosen


def _column(name: str, texts: list[str]) -> Iterator[_Trait]:
    column = f"'{name[:_LONGEST_VALUE]}'".replace("{", "{{").replace("}", "}}")
    filled = pd.Series(texts, dtype=object)[lambda each: each != ""]
    numbers = pd.to_numeric(pd.Series(texts, dtype=object), errors="coerce").to_numpy(float)
    yield from _values(f"{column} = {{}}", texts, f"an empty {column}")
    if len(filled) and np.isfinite(numbers).sum() == len(filled):
        # Row numbers follow the class in any sorted table, and say nothing about the images.
        if not (filled.is_unique and filled.str.isdecimal().all()):
            yield from _ranges(f"{column} {{}} {{:.6g}}", numbers)
    elif len(filled) and all(map(_DATE.match, filled)):
        days = pd.to_datetime(pd.Series(texts).str[:10], format="%Y-%m-%d", errors="coerce").to_numpy("datetime64[D]")
        yield from _ranges(f"{column} {{}} {{}}", days)


def _values(wording: str, texts: Sequence[str] | Array | pd.Series, empty: str = "") -> Iterator[_Trait]:
    codes, values = pd.factorize(np.asarray(texts, object))
    for code in np.argsort(-np.bincount(codes), kind="stable")[:_MOST_VALUES]:
        yield wording.format(values[code][:_LONGEST_VALUE]) if values[code] else empty, codes == code


def _ranges(wording: str, values: Array) -> Iterator[_Trait]:
    if len(np.unique(known := np.sort(values[~np.isnan(values)]))) > 2:
        for cut in np.unique(known[(_CUTS * len(known)).astype(np.int64)]):
            yield wording.format("under", cut), values < cut
            yield wording.format("of at least", cut), values >= cut
