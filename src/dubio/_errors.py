"""The one exception that a user's mistake raises."""

import re

_FLAG = re.compile(r"(?<![^\s(])--(no-)?([a-z][a-z0-9-]*)")


class DubioError(Exception):
    """A mistake in the input or the options. The message names the cause and the cure.

    Example:
        >>> try:
        ...     dubio.load("no such run")
        ... except dubio.DubioError as error:
        ...     message = str(error)
    """


class DivergedError(DubioError):
    """A network's loss or output is not finite."""


class ArgumentError(DubioError):
    """A wrong value for an argument. The message is written with flags, and Python's callers read keywords."""

    def __str__(self) -> str:
        return _FLAG.sub(lambda flag: f"`{flag[2].replace('-', '_')}{'=False' if flag[1] else ''}`", self.for_shell)

    @property
    def for_shell(self) -> str:
        return self.args[0]
