"""A cell's result, the folder that keeps one file for each, and the paper's claims as differences between them."""

import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import cattrs
import numpy as np
from scipy.stats import t as student

from dubio._errors import DubioError
from dubio._files import replacing_text
from dubio._torch.reproduce.protocol import Cell, Profile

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
# What is claimed to be higher, then what it is compared with: a method and a way of answering.
CLAIMS = {
    "UANLL beats CE, one view": (("uanll", "cropped"), ("ce", "cropped")),
    "UANLL beats CE, 50 views": (("uanll", "MVWCo-S"), ("ce", "MVWCo-S")),
    "The variance helps: UANLL beats the ablation": (("uanll", "MVWCo-S"), ("mse", "MVWCo-S")),
    "50 views beat one cropped view": (("uanll", "MVWCo-S"), ("uanll", "cropped")),
    "50 views beat the whole image": (("uanll", "MVWCo-S"), ("uanll", "whole")),
    "Weighting by confidence beats the mode": (("uanll", "MVWCo-S"), ("uanll", "MVM")),
    "Confidence is a better weight than certainty": (("uanll", "MVWCo-S"), ("uanll", "MVWCe-S")),
    "The swarm's hard vote beats the mode": (("uanll", "MVWCo-H"), ("uanll", "MVM")),
}
# The paper does not make these. They would hold if its loss won by resisting wrong labels.
MEMORISING_CLAIMS = {
    "UANLL memorises fewer wrong labels than CE": (("ce", "last wrong labels"), ("uanll", "last wrong labels")),
    "UANLL memorises fewer than the ablation": (("mse", "last wrong labels"), ("uanll", "last wrong labels")),
    "UANLL beats CE at the last epoch, whole image": (("uanll", "last whole"), ("ce", "last whole")),
    "UANLL beats the ablation there": (("uanll", "last whole"), ("mse", "last whole")),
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
    cpu_seconds: float = 0
    last_accuracy: dict[str, float] = field(default_factory=dict)  # `accuracy` is that of the best epoch
    agreement: dict[int, dict[str, float]] = field(default_factory=dict)  # by the epochs done, among them the best

    @property
    def best_epoch(self) -> int:
        return 1 + int(np.argmin([epoch["validation_loss"] for epoch in self.history]))

    def figures(self) -> dict[str, float]:
        """The shares that tables compare. Those of the last epoch have names that start with "last"."""
        last = self.last_accuracy | self.agreement.get(len(self.history), {})
        best = self.accuracy | self.agreement.get(self.best_epoch, {})
        return best | {f"last {name}": value for name, value in last.items()}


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
    rounded = json.loads(json.dumps(asdict(result)), parse_float=lambda text: round(float(text), _DIGITS))
    with replacing_text(result_file(folder, result.cell)) as file:
        file.write(json.dumps(rounded | {"cell": asdict(result.cell)}) + "\n")


def read_results(folder: Path, profile: Profile) -> list[Result]:
    results = []
    for file in sorted((folder / "cells").glob("[!.]*.json")):
        try:
            results.append(cattrs.Converter(detailed_validation=False).structure(json.loads(file.read_bytes()), Result))
        except Exception as error:  # Each wrong type of value fails in its own way.
            raise DubioError(f"{file} is not a cell's result ({error!r:.200}). Delete it to run it again.") from error
        if results[-1].profile != profile:
            raise DubioError(f"{file} was run at another scale than this profile's. Move it to its own folder.")
    return list({result.cell: result for result in results}.values())  # A copied file is no second seed.


@dataclass(frozen=True)
class Difference:
    mean: float
    margin: float  # of Student's 95% interval; infinite with one seed

    @classmethod
    def of(cls, values: list[float]) -> "Difference":
        if len(values) == 1:
            return cls(values[0], math.inf)
        error = np.std(values, ddof=1) / math.sqrt(len(values))
        return cls(float(np.mean(values)), float(student.ppf(0.975, len(values) - 1) * error))

    @property
    def verdict(self) -> str:
        return "held" if self.mean > self.margin else "failed" if self.mean < -self.margin else "cannot tell"


def difference(results: Results, claim: str, rate: float | None) -> Difference | None:
    higher, lower = (
        {result.cell.seed: result.figures()[way] for result in results.at(method, rate) if way in result.figures()}
        for method, way in (CLAIMS | MEMORISING_CLAIMS)[claim]
    )
    seeds = sorted(higher.keys() & lower.keys())
    return Difference.of([higher[seed] - lower[seed] for seed in seeds]) if seeds else None
