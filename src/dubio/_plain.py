"""Dataclasses to and from the plain values that JSON holds."""

from typing import Any, TypeVar

import cattrs
import numpy as np

from dubio._outputs import Array

_T = TypeVar("_T")

_converter = cattrs.Converter(detailed_validation=False)
_converter.register_structure_hook_func(lambda kind: kind == Array, lambda values, _: np.array(values, np.float64))
_converter.register_unstructure_hook_func(lambda kind: kind == Array, np.ndarray.tolist)


def to_plain(value: object) -> Any:
    return _converter.unstructure(value)


def from_plain(content: object, kind: type[_T]) -> _T:
    return _converter.structure(content, kind)
