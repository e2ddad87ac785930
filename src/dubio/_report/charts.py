"""Line charts, laid out for the page's SVG, which scales with the window and follows its colours."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from dubio._arrays import Array
from dubio._selective.metrics import Curve, Diagnostics

LEFT, RIGHT, TOP, BOTTOM = 60, 346, 10, 200
_MOST_MARKED, _MOST_INTERVALS = 20, 5


@dataclass(frozen=True)
class Axis:
    label: str
    percent: bool = True
    whole: bool = False
    spanning: tuple[float, ...] = ()  # values that it takes in besides the lines'


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    labels: tuple[str, str]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: dict[str, Curve]  # in the SVG's units
    guide: str  # the name of a line that is only a reference
    ring: tuple[float, float] | None = None  # a point to draw attention to

    def path(self, name: str) -> str:
        return " ".join(f"{x},{y}" for x, y in self.lines[name])

    def marked(self, name: str) -> Curve:
        """The points that get a dot."""
        return self.lines[name] if name != self.guide and len(self.lines[name]) <= _MOST_MARKED else []


def chart(
    title: str,
    caption: str,
    lines: Mapping[str, Iterable[tuple[float, float]]],
    x: Axis,
    y: Axis,
    guide: str = "",
    ring: tuple[float, float] | None = None,
) -> Chart:
    points = {name: np.array(list(line), float) for name, line in lines.items()}
    every = np.concatenate([*points.values(), *([[ring]] if ring else [])])
    across, up = _ticks(every[:, 0], x), _ticks(every[:, 1], y)

    def placed(values: Iterable[float], ticks: list[float], start: int, end: int) -> list[float]:
        return np.interp(list(values), (ticks[0], ticks[-1]), (start, end)).round(1).tolist()

    def labelled(ticks: list[float], axis: Axis, start: int, end: int) -> list[tuple[float, str]]:
        texts = (f"{round(100 * tick, 6):g}%" if axis.percent else f"{round(tick, 6) + 0:g}" for tick in ticks)
        return list(zip(placed(ticks, ticks, start, end), texts, strict=True))

    def drawn(line: Array) -> Curve:
        return list(zip(placed(line[:, 0], across, LEFT, RIGHT), placed(line[:, 1], up, BOTTOM, TOP), strict=True))

    ticks = labelled(across, x, LEFT, RIGHT), labelled(up, y, BOTTOM, TOP)
    curves = {name: drawn(line) for name, line in points.items()}
    return Chart(
        title, caption, (x.label, y.label), *ticks, curves, guide, drawn(np.array([ring]))[0] if ring else None
    )


def error_chart(
    lines: Mapping[str, Iterable[tuple[float, float]]],
    caption: str,
    max_error: float,
    chosen: tuple[float, float] | None,
) -> Chart:
    """`chosen` is the share answered and its error, at the threshold that `max_error` gives."""
    accepted = f"{100 * max_error:g}% accepted"
    where = f"The ring marks the {chosen[0]:.0%} that it answers." if chosen else "It answers none."
    return chart(
        "Error against share answered",
        f"The surest images are answered first. {where} {caption}",
        {**lines, accepted: [(0, max_error), (1, max_error)]},
        Axis("Images answered"),
        Axis("Wrong among the answers", spanning=(0,)),
        accepted,
        chosen,
    )


def settled_chart(shares: Mapping[float, float], max_error: float) -> Chart:
    """For tags. `shares` has the share of images without an unsure tag, by the accepted error."""
    axes = Axis("Accepted error"), Axis("Images with no unsure tag", spanning=(0,))
    caption = "A higher rate leaves fewer tags unsure. The ring marks the rate that is chosen."
    return chart(
        "Images settled against error", caption, {"Settled": shares.items()}, *axes, ring=(max_error, shares[max_error])
    )


def diagnostic_charts(diagnostics: Diagnostics, basis: str) -> Iterable[Chart]:
    lines = {
        "Calibrated": diagnostics.calibrated,
        "Before calibration": diagnostics.raw,
        "Ideal": [(0.0, 0.0), (1.0, 1.0)],
    }
    lines = {name: line for name, line in lines.items() if line}
    caption = f"On the diagonal, a confidence of 80% is right 80% of the time. {basis}"
    if diagnostics.calibrated:
        yield chart("Can the confidence be trusted?", caption, lines, Axis("Confidence"), Axis("Accuracy"), "Ideal")
    if diagnostics.views:
        first = diagnostics.views[0][1]
        yield chart(
            "Accuracy against views",
            f"Only doubtful images get crops, and each point allows them more. {basis}",
            {"Mean of the views": diagnostics.views},
            Axis("Views per image, on average", percent=False),
            Axis("Accuracy", spanning=(max(0, first - 0.01), min(1, first + 0.01))),
        )


def training_charts(history: list[dict[str, float]]) -> Iterable[Chart]:
    def line(name: str) -> Curve:
        return [(float(number), epoch[name]) for number, epoch in zip(itertools.count(1), history, strict=False)]

    if history:
        epochs = Axis("Epoch", percent=False, whole=True)
        caption = "The method's own loss, on the images that it learns. It may be negative."
        yield chart("Training loss", caption, {"Training": line("training_loss")}, epochs, Axis("Loss", percent=False))
        caption = "Against the given labels, so wrong ones hold it below the true accuracy."
        lines = {"Held out": line("validation_accuracy")}
        yield chart("Agreement with held-out labels", caption, lines, epochs, Axis("Agreement"))


def _ticks(values: Iterable[float], axis: Axis) -> list[float]:
    every = [*values, *axis.spanning]
    low, high = min(every), max(every)
    margin = 0.0 if high - low > 1e-6 else 1 if axis.whole else 0.01
    low, high = low - margin, high + margin
    least = max((high - low) / _MOST_INTERVALS, float(axis.whole))
    power = 10 ** math.floor(math.log10(least))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least * (1 - 1e-9))
    first, last = math.floor(round(low / step, 9)), math.ceil(round(high / step, 9))
    return [float(place * step) for place in range(first, last + 1)]
