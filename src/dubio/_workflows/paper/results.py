"""A cell's result, and the folder that keeps one file for each."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from dubio._errors import DubioError
from dubio._plain import from_plain, to_plain
from dubio._workflows.files import replacing_text
from dubio._workflows.paper.protocol import Cell, Profile

_DIGITS = 5
TITLES = {
    "ce": "CE",
    "uanll": "UANLL",
    "mse": "Ablation",
    "cnlcu": "CNLCU-S",
    "coteaching": "Co-teaching",
    "s2e": "S2E",
    "lvcm": "LVCM",
    "ensemble": "Deep ensemble",
    "gmm": "GMM (CE's network)",
    "ln": "LN",
    "gls": "GLS",
    "evidential": "Evidential",
    "elr": "ELR",
    "dubio": "dubio",
}


@dataclass
class Result:
    cell: Cell
    profile: Profile
    machine: str
    wrong_labels: float
    history: list[dict[str, float]]
    seconds: float = 0
    accuracy: dict[str, float] = field(default_factory=dict)
    ece: dict[str, float] = field(default_factory=dict)
    swarm: dict[str, float] = field(default_factory=dict)
    sweeps: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    variance: dict[str, float] = field(default_factory=dict)
    other_images: dict[str, dict[str, float]] = field(default_factory=dict)


class Results:
    """Those with one kind of noise, and those with clean labels."""

    def __init__(self, results: Iterable[Result], noise: str) -> None:
        self.noise, self.all = noise, [result for result in results if result.cell.noise in (noise, "clean")]

    def at(self, method: str, rate: float | None) -> list[Result]:
        """One for each seed. The GMM changes no prediction, so its row is that of cross-entropy."""
        wanted = ("ce" if method == "gmm" else method, rate)
        return [result for result in self.all if (result.cell.method, result.cell.rate) == wanted]

    def rates(self) -> list[float | None]:
        return sorted({result.cell.rate for result in self.all}, key=lambda rate: 2 if rate is None else rate)

    def heading(self, rate: float | None) -> str:
        return self.noise if rate is None else f"{100 * rate:g}% {self.noise}" if rate else "clean"


def result_file(folder: Path, cell: Cell) -> Path:
    return folder / "cells" / f"{cell.name}.json"


def write_result(folder: Path, result: Result) -> None:
    rounded = json.loads(json.dumps(to_plain(result)), parse_float=lambda text: round(float(text), _DIGITS))
    with replacing_text(result_file(folder, result.cell)) as file:
        file.write(json.dumps(rounded | {"cell": to_plain(result.cell)}) + "\n")


def read_results(folder: Path, profile: Profile) -> list[Result]:
    results = []
    for file in sorted((folder / "cells").glob("[!.]*.json")):
        try:
            results.append(from_plain(json.loads(file.read_bytes()), Result))
        except Exception as error:  # Each wrong type of value fails in its own way.
            raise DubioError(f"{file} is not a cell's result ({error!r:.200}). Delete it to run it again.") from error
        if results[-1].profile != profile:
            raise DubioError(f"{file} was run at another scale than this profile's. Move it to its own folder.")
    return list({result.cell: result for result in results}.values())  # A copied file is no second seed.
