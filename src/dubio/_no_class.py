"""The verdict on an image that fits no class."""

from enum import Enum


class NoClass(Enum):
    """The label for `Model.check` that says that an image fits no class.

    Example:
        >>> model.check(model.next_checks(1).path, [dubio.NO_CLASS])
    """

    NO_CLASS = "no class"

    def __repr__(self) -> str:
        return "dubio.NO_CLASS"


NO_CLASS = NoClass.NO_CLASS
