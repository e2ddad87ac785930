"""The paper's Figures 2 and 3, as means over seeds with a band from the lowest to the highest."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from dubio._files import replacing_file
from dubio._reproduce.results import TITLES, Results

_LINES = ("solid", "dashed")
_PANELS = {
    "Views, voting by MVWCo-S": ("views",),
    "Smallest crop area (dashed: one view)": ("scale", "scale, one view"),
    "Threshold of MVWCo-H (dashed: MVWCe-H)": ("MVWCo-H", "MVWCe-H"),
}


def draw_figures(profile: str, results: Results, folder: Path) -> None:
    if rates := [rate for rate in results.rates() if results.at("uanll", rate)]:
        for number, draw in ((2, _views), (3, _curves)):
            figure = draw(results, rates)
            figure.suptitle(f"Figure {number}, {profile} profile")
            with replacing_file(folder / f"figure{number}-{results.noise}.png") as file:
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
        for colour, method in enumerate(("uanll", "ce", "mse")):
            if histories := [result.history for result in results.at(method, rate)]:
                epochs = np.arange(1, len(histories[0]) + 1)
                accuracy = [[100 * epoch["validation_accuracy"] for epoch in history] for history in histories]
                _band(below, epochs, accuracy, colour, "solid", TITLES[method])
                if method == "uanll":  # The loop divides equation 7 by the number of classes.
                    _band(above, epochs, [[10 * epoch["validation_loss"] for epoch in each] for each in histories], 0)
        above.set_title(results.heading(rate))
        below.set_xlabel("Epoch")
    grid[0, 0].set_ylabel("UANLL's validation loss")
    grid[1, 0].set_ylabel("Validation labels matched, %")
    grid[1, 0].legend()
    return figure


def _band(axes: Axes, across: ArrayLike, seeds: ArrayLike, colour: int, line: str = "solid", label: str = "") -> None:
    values = np.asarray(seeds)
    axes.plot(across, values.mean(0), color=f"C{colour}", linestyle=line, label=label)
    axes.fill_between(across, values.min(0), values.max(0), color=f"C{colour}", alpha=0.15, linewidth=0)
    axes.grid(True, alpha=0.3)
