"""Figures as the summaries write them."""

from dubio._console import counted
from dubio._noise.spot_checks import Interval


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def share_or_dash(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def describe_interval(interval: Interval) -> str:
    return "" if interval.low is None else f" (95% interval {interval.low:.1%} to {interval.high:.1%})"


def describe_promise(promise: str, rate: float, *, refuted: bool) -> str:
    claim = "promised: at most" if promise == "certified" else "the aim:"
    return f" ({claim} {percent(rate)}, {promise}{', and refuted here' if refuted else ''})"


def aligned(rows: list[list[str]]) -> list[str]:
    """A table whose first column holds names, and the others figures."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]


def describe_tag_failures(missed: str, failures: float, images: float) -> str:
    """One part of the promise for tags. `missed` says which tags a limit is about, and is empty for the wrong ones."""
    share, among = f"{failures / max(images, 1):.1%}", counted(round(images), "image")
    if missed:
        return f"{share} of {missed} on {among} were called absent"
    return f"{share} of the tags called present on {among} were not there"
