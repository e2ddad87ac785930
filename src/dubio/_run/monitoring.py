"""What `monitor` finds in a batch of images."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

import pandas as pd

from dubio._console import counted, quoted
from dubio._run.wording import describe_tag_failures, percent
from dubio._selective.drift import Change, Tally

Verdict = Literal["same", "shifted", "holds", "broken", "too few"]
_MEANINGS: dict[Verdict, str] = {
    "same": "Nothing in these images speaks against the promise. Only labels can show that it holds.",
    "shifted": "These images differ from those that the promise rests on, so it no longer applies.",
    "holds": "These labels show that the promise holds, with 95% confidence.",
    "broken": "These labels show that the promise does not hold.",
    "too few": "That is not enough to tell. Pass more images, as often as you like. Those with labels add up.",
}


@dataclass(frozen=True)
class Monitoring:
    verdict: Verdict
    images: pd.DataFrame  # a row for each image: path, label, confidence, status, novel and group
    changes: list[Change]
    tests: list[Tally]  # empty without labels
    promise: str  # the run's, after this batch
    batches: int = 0  # how many batches with labels the tests count
    since: str | None = None  # the date of the first of them

    @property
    def alarm(self) -> bool:
        """Whether someone should look. Too few labels do not excuse a shift, nor a good batch a broken promise."""
        shifted = self.verdict != "holds" and any(each.harmful for each in self.changes)
        return shifted or "broken" in (self.verdict, self.promise)

    def groups(self) -> list[pd.DataFrame]:
        """The novel images, with the largest group first."""
        return [rows for _, rows in self.images[self.images.novel].groupby("group")]

    def lines(self) -> list[str]:
        """What the verdict means, and then what it rests on."""
        lines = [_MEANINGS[self.verdict], *map(_describe_test, self.tests)]
        if self.batches > 1:
            lines.append(f"That adds up {self.batches:,} batches with labels, from {self.since} on.")
        elif self.verdict == "broken":
            lines.append(f"That was in one batch, on {self.since}.")
        if harmful := [each.text for each in self.changes if each.harmful]:
            lines += [_MEANINGS["shifted"]] * (self.verdict == "too few") + harmful
        # A harmless change may be the trace of a harmful one, as a new class changes the mix of the answers.
        lines += [each.text + ("" if harmful else " That does no harm.") for each in self.changes if not each.harmful]
        if self.promise == "broken":
            lines.append("The run is marked as broken, and its predictions say so.")
        count, novel = len(self.images), int(self.images.novel.sum())
        groups = f", in {counted(len(self.groups()), 'group')}" if novel else ""
        return [
            *lines,
            f"Of {counted(count, 'image')}, {(self.images.status == 'ok').mean():.0%} are answered and {novel:,} look "
            f"novel{groups}. About 3 in 100 ordinary images do.",
        ]

    def summary(self) -> str:
        """The text that `dubio monitor` prints."""
        advice = "--out shows them on a page. With --add they join the run, and `dubio review` asks for their class."
        return "\n".join([self.verdict, *self.lines(), *[advice] * bool(self.alarm and self.images.novel.any())])

    def figures(self) -> dict[str, Any]:
        """What `dubio monitor --json` prints."""
        return {
            "verdict": self.verdict,
            "alarm": self.alarm,
            "promise": self.promise,
            "images": len(self.images),
            "answered": float((self.images.status == "ok").mean()),
            "novel": int(self.images.novel.sum()),
            "changes": list(map(asdict, self.changes)),
            "tests": list(map(asdict, self.tests)),
            "batches": self.batches,
            "since": self.since,
            "groups": [rows.path.tolist() for rows in self.groups()],
        }


def _describe_test(test: Tally) -> str:
    found = f"{test.failures:,} of {counted(test.images, 'checked answer')} were wrong"
    if test.missed:
        found = f"{test.failures:,} of {counted(test.images, 'image')} of {quoted([test.missed])} were missed"
    if test.tags:
        found = describe_tag_failures(test.missed, test.failures, test.images)
    unchecked = f" Another {test.unchecked:,} have no label, and could be too." if test.unchecked else ""
    return f"{found}, where {percent(test.rate)} is accepted.{unchecked}"
