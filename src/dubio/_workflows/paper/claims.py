"""The paper's claims, each as a difference in accuracy between runs that share a seed."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import t as student

from dubio._workflows.paper.results import Results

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
        {result.cell.seed: result.accuracy[way] for result in results.at(method, rate)} for method, way in CLAIMS[claim]
    )
    seeds = sorted(higher.keys() & lower.keys())
    return Difference.of([higher[seed] - lower[seed] for seed in seeds]) if seeds else None
