"""The paper's Figures 2 and 3, and one of memorising: means over seeds, in a band from the lowest to the highest."""

from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from dubio._files import replacing_file
from dubio._torch.reproduce.protocol import MAIN_ROWS
from dubio._torch.reproduce.results import TITLES, Result, Results

_LINES = ("solid", "dashed")
_PANELS = {
    "Views, voting by MVWCo-S": ("views",),
    "Smallest crop area (dashed: one view)": ("scale", "scale, one view"),
    "Threshold of MVWCo-H (dashed: MVWCe-H)": ("MVWCo-H", "MVWCe-H"),
}
_MEMORISING_PANELS = {
    "Wrong training labels repeated, %\n(dashed: wrong validation labels)": ("wrong labels", "held-out wrong labels"),
    "Right training labels repeated, %": ("right labels",),
    "Validation accuracy by true classes, %": ("held-out true classes",),
}


def draw_figures(profile: str, results: Results, folder: Path) -> None:
    def rates_with(measured: Callable[[Result], object]) -> list[float | None]:
        return [rate for rate in results.rates() if any(map(measured, results.at("uanll", rate)))]

    for title, draw, rates in (
        ("Figure 2", _views, rates_with(lambda result: result.sweeps)),
        ("Figure 3", _curves, rates_with(lambda result: not result.profile.brief)),
        ("Memorising", _memorising, rates_with(lambda result: result.agreement and result.wrong_labels)),
    ):
        if rates:
            figure = draw(results, rates)
            figure.suptitle(f"{title}, {profile} profile")
            with replacing_file(folder / f"{title.lower().replace(' ', '')}-{results.noise}.png") as file:
                figure.savefig(file, format="png", dpi=90)


def _views(results: Results, rates: list[float | None]) -> Figure:
    figure = Figure((12, 3.8), layout="constrained")
    for axes, (label, names) in zip(figure.subplots(1, len(_PANELS), sharey=True), _PANELS.items(), strict=True):
        for colour, rate in enumerate(rates):
            for name, line in zip(names, _LINES, strict=False):
                points = np.array([result.sweeps[name] for result in results.at("uanll", rate)])
                _band(axes, points[0, :, 0], 100 * points[..., 1], colour, line, results.heading(rate))
        axes.set_xlabel(label)
    figure.axes[0].set_ylabel("UANLL's test accuracy, %")
    figure.axes[0].legend()
    return figure


def _curves(results: Results, rates: list[float | None]) -> Figure:
    figure = Figure((4 * len(rates), 6), layout="constrained")
    grid = figure.subplots(2, len(rates), sharex=True, sharey="row", squeeze=False)
    for (above, below), rate in zip(grid.T, rates, strict=True):
        for colour, method in enumerate(MAIN_ROWS):
            if histories := [result.history for result in results.at(method, rate)]:
                epochs = np.arange(1, len(histories[0]) + 1)
                accuracy = [[100 * epoch["validation_accuracy"] for epoch in history] for history in histories]
                _band(below, epochs, accuracy, colour, "solid", TITLES[method])
                if method == "uanll":  # The loop divides equation 7 by the number of classes.
                    _band(above, epochs, [[10 * epoch["validation_loss"] for epoch in each] for each in histories], 0)
        above.set_title(results.heading(rate))
        below.set_xlabel("Epoch")
    # One epoch's loss can be thousands of times the others', so the axis ends just above the first epoch's.
    curves = [np.asarray(line.get_ydata()) for axes in grid[0] for line in axes.lines]
    lowest, first = min(map(np.min, curves)), max(curve[0] for curve in curves)
    if max(map(np.max, curves)) > first > lowest:
        grid[0, 0].set_ylim(lowest - 0.1 * (first - lowest), first + 0.1 * (first - lowest))
    grid[0, 0].set_ylabel("UANLL's validation loss")
    grid[1, 0].set_ylabel("Validation labels matched, %")
    grid[1, 0].legend()
    return figure


def _memorising(results: Results, rates: list[float | None]) -> Figure:
    figure = Figure((12, 3.8 * len(rates)), layout="constrained")
    for row, rate in zip(figure.subplots(len(rates), len(_MEMORISING_PANELS), squeeze=False), rates, strict=True):
        for axes, (label, names) in zip(row, _MEMORISING_PANELS.items(), strict=True):
            axes.set(title=results.heading(rate), xlabel="Epoch", ylabel=label)
            for (colour, method), (name, line) in product(enumerate(MAIN_ROWS), zip(names, _LINES, strict=False)):
                if curves := [result.agreement for result in results.at(method, rate) if result.agreement]:
                    epochs = [epoch for epoch in curves[0] if all(epoch in curve for curve in curves)]
                    shares = [[100 * curve[epoch].get(name, np.nan) for epoch in epochs] for curve in curves]
                    _band(axes, epochs, shares, colour, line, TITLES[method])
    figure.axes[-1].legend()
    return figure


def _band(axes: Axes, across: ArrayLike, seeds: ArrayLike, colour: int, line: str = "solid", label: str = "") -> None:
    values = np.asarray(seeds)
    axes.plot(across, values.mean(0), color=f"C{colour}", linestyle=line, label=label)
    axes.fill_between(across, values.min(0), values.max(0), color=f"C{colour}", alpha=0.15, linewidth=0)
    axes.grid(True, alpha=0.3)
