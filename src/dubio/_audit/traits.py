"""What can be said of an image without looking at its subject, as traits that an image has or lacks."""

import itertools
import operator
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from dubio._arrays import Array
from dubio._data.dataset import LabelledImages
from dubio._data.splits import first_of_each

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
    bits: list[Array]  # for each trait, the images that have it, packed
    images: int

    @classmethod
    def of(cls, images: LabelledImages, columns: Mapping[str, Mapping[str, str]], *, quality: bool = False) -> Self:
        """`quality` adds the brightness and sharpness, which may well belong to a class's subject."""
        attributes, names, bits, count = [], [], [], len(images)
        for attribute, traits in enumerate(_attributes(images, columns, quality)):
            for name, held in traits:
                if _FEWEST_IMAGES <= held.sum() <= count - _FEWEST_IMAGES:
                    attributes.append(attribute)
                    names.append(name)
                    bits.append(np.packbits(held))
        return cls(np.array(attributes, np.int64), names, bits, count)

    @classmethod
    def of_classes(cls, labels: Array, classes: list[str]) -> Self:
        bits = [np.packbits(labels == label) for label in range(len(classes))]
        return cls(np.zeros(len(classes), np.int64), [f"the class '{name}'" for name in classes], bits, len(labels))

    def take(self, chosen: Array) -> Self:
        names, bits = list(itertools.compress(self.names, chosen)), list(itertools.compress(self.bits, chosen))
        return type(self)(self.attributes[chosen], names, bits, self.images)

    def held(self, trait: int | np.integer) -> Array:
        """Whether each image has the trait."""
        return np.unpackbits(self.bits[trait], count=self.images).view(bool)

    def counts(self, labels: Array, classes: int, among: Array) -> Array:
        """[traits, classes]: how many of the images where `among` is true have each trait."""
        counts = [np.bincount(labels[self.held(each) & among], minlength=classes) for each in range(len(self.names))]
        return np.array(counts, np.int64).reshape(len(self.names), classes)


def _attributes(
    images: LabelledImages, columns: Mapping[str, Mapping[str, str]], quality: bool
) -> Iterator[Iterable[_Trait]]:
    """The traits of each, which are made one at a time."""

    def measured(name: str, dtype: type = object) -> Array:
        return np.fromiter(map(operator.attrgetter(name), images.stats), dtype, len(images))

    width, height = measured("width", int), measured("height", int)
    size, sizes = pd.factorize(width + 1j * height)
    texts = np.array([f"{each.real:.0f} × {each.imag:.0f}" for each in sizes], object)[size]
    yield itertools.chain(
        _values("size {}", texts), _ranges("a shorter side {} {:,} pixels", np.minimum(width, height))
    )
    aspect = width / height
    shapes = np.array(["portrait", "square", "landscape"], object)
    shape = shapes[1 + (aspect > 1 + _SQUARE_WITHIN) - (aspect < 1 - _SQUARE_WITHIN)]
    yield itertools.chain(_values("a {} shape", shape), _ranges("a width {} {:.2f} times the height", aspect.round(2)))
    yield _values("the format {}", measured("format"), "no file")
    yield _values("the colour mode {}", measured("mode"))
    yield _values("{}", measured("border"), "no border")
    yield _values("the camera {}", measured("camera"), "no camera in the metadata")
    for name, cells in columns.items():
        yield _column(name, [cells.get(each, "") for each in images.names])
    if quality:
        yield _ranges("highlights {} {:.0f} of 255", measured("brightness", float))
        yield _ranges("a sharpness {} {:.2f}", measured("sharpness", float).round(2))


def independent(groups: Array, labels: Array) -> Array:
    """True for a group's first image of each class. The others are no further evidence, and would mislead a test."""
    return first_of_each(groups * (labels.max(initial=0) + 2) + labels)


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


def _values(wording: str, texts: Sequence[str] | Array, empty: str = "") -> Iterator[_Trait]:
    codes, values = pd.factorize(np.asarray(texts, object))
    for code in np.argsort(-np.bincount(codes), kind="stable")[:_MOST_VALUES]:
        yield wording.format(values[code][:_LONGEST_VALUE]) if values[code] else empty, codes == code


def _ranges(wording: str, values: Array) -> Iterator[_Trait]:
    if len(np.unique(known := np.sort(values[~np.isnan(values)]))) > 2:
        for cut in np.unique(known[(_CUTS * len(known)).astype(np.int64)]):
            yield wording.format("under", cut), values < cut
            yield wording.format("of at least", cut), values >= cut
