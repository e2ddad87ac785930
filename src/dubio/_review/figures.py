"""What the checks have bought, and whether more are worth it."""

from collections.abc import Callable
from typing import NamedTuple

from dubio._arrays import Array
from dubio._console import counted
from dubio._noise.binomial import interval
from dubio._noise.spot_checks import Interval
from dubio._run.queue import worst_rows
from dubio._run.run import BROKEN, Run
from dubio._run.summary import SETTLED_WITHIN, checks_to_settle, figures_of
from dubio._run.tag_run import TagRun
from dubio._run.wording import percent
from dubio._selective.risk import CertifiedRisk

NEXT_CARDS = 20
_TAIL = 0.025


class Figure(NamedTuple):
    title: str
    value: str
    detail: str
    # Shares, for a bar.
    estimate: float | None = None
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        return f"{self.title:<19}{self.value:<8} {self.detail}"


def main_figures(run: Run) -> list[Figure]:
    if run.zero_shot:
        return [Figure("Accuracy", "Unknown", "No labels have measured it yet.")]
    figures, labels = figures_of(run), run.label_count
    wrong, accuracy = (
        Interval(each["estimate"] or 0, each["low"], each["high"])
        for each in (figures["wrong_share"], figures["accuracy"])
    )

    def figure(title: str, found: Interval, written: Callable[[float], str], ending: str = "") -> Figure:
        detail = "No range until there are spot checks, and it may be far off."
        if found.low is not None and found.high is not None:
            detail = f"{written(found.low)} to {written(found.high)}{ending}"
        return Figure(title, written(found.estimate), detail, found.estimate, found.low, found.high)

    left = figure("Wrong labels left", wrong, lambda share: f"{share * labels:,.0f}", f", of {labels:,}")
    if isinstance(run, TagRun):
        return [left, Figure("F1", f"{run.f1:.1%}", "estimated, over all tags", run.f1), answered_figure(run)]
    return [left, figure("Accuracy", accuracy, "{:.1%}".format), answered_figure(run)]


def answered_figure(run: Run) -> Figure:
    """Which images get an answer does not depend on their labels, so its range needs no check."""
    share, images, rate = run.answered(run.settings.max_error), run.risk.images, percent(run.settings.max_error)
    if run.settings.multi_label:
        return Figure("Settled", f"{share:.0%}", f"of images have no unsure tag, at {rate} ({run.promise})", share)
    if not share:
        return Figure("Answered", "0%", f"None can be promised at {rate} wrong.", 0.0)
    low, high = interval(share * images, share * images, images, _TAIL)
    aims = {CertifiedRisk.kind: f"at most {rate} wrong", BROKEN: f"and its promise of {rate} is broken"}
    aim = aims.get(run.promise, f"aiming for {rate} wrong")
    return Figure("Answered", f"{share:.0%}", f"{low:.0%} to {high:.0%}, {aim}", share, low, high)


def advice(run: Run, doubts: Array, sure: int) -> tuple[str, bool]:
    """`doubts` are the next cards', and `sure` counts the sure mistakes. Also returns whether it is time to stop.

    The model's own certainty is no reason to stop until spot checks have borne it out.
    """
    if not len(doubts):
        return "Every image has been checked.", True
    if not run.label_quality:
        return "", False
    share, surprises = run.label_quality.wrong_share, float(doubts.sum())
    lines = [f"The model expects to be wrong on about {surprises:.0f} of the next {len(doubts)} cards."] * (
        surprises >= 1
    )
    if (count := checks_to_settle(run, share, worst_rows(run))) is not None:
        within = f"{100 * SETTLED_WITHIN:g} points"
        lines.append(f"About {counted(count, 'more check')} would measure the wrong share to within {within}.")
    if lines:
        return " ".join(lines), False
    if sure:
        return f"Single checks are hardly worth it any more. Now skim the {counted(sure, 'sure mistake')}.", False
    return "More checks are hardly worth it: the model is sure of the next cards, and the range is narrow.", True
