"""The one exception that a user's mistake raises."""


class DubioError(Exception):
    """A mistake in the input or the options. The message names the cause and the cure.

    Example:
        >>> try:
        ...     dubio.load("no such run")
        ... except dubio.DubioError as error:
        ...     message = str(error)
    """
