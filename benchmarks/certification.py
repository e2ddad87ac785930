"""Whether the certificate holds for someone who tries again and again, and what that costs in checks.

    python benchmarks/certification.py > benchmarks/results/certification.jsonl

The error at each confidence is known, so every certificate can be held against the truth. The peer is the bound for a
single try: Learn then Test with Clopper and Pearson's bound, which is what runs of format 1 hold.
"""

import json
from dataclasses import dataclass

import numpy as np

from dubio._arrays import Array
from dubio._selective.certification import checks_needed
from dubio._selective.risk import CertifiedRisk, FixedSampleRisk, RiskBound, lowest_rate, upper_bound

MAX_ERROR, TRIALS, STEP, MOST = 0.05, 1000, 50, 2000
COVERAGE = np.arange(1, 201) / 200


@dataclass(frozen=True)
class World:
    """The chance of an error at each of 200 equally likely confidences, from the highest, and what the run expects."""

    true: Array
    expected: Array

    @property
    def risks(self) -> Array:
        return self.true.cumsum() / (200 * COVERAGE)

    def samples(self, seed: int) -> tuple[Array, Array]:
        """The answers and errors [tries, thresholds] of one sample that grows by `STEP` images at each try."""
        random = np.random.default_rng(seed)
        counts = random.multinomial(STEP, np.full(200, 1 / 200), MOST // STEP)
        return counts.cumsum(0).cumsum(1), random.binomial(counts, self.true).cumsum(0).cumsum(1)

    def bound(self, kind: str, counts: Array, wrong: Array) -> RiskBound:
        pilot = (int(counts[-1]), 1 - COVERAGE, COVERAGE, self.expected.cumsum() / (200 * COVERAGE))
        if kind == "single try":
            return FixedSampleRisk(*pilot, upper_bound(wrong, counts))
        return CertifiedRisk(*pilot, np.ones(200), counts, wrong)  # Its bounds are only for the plot.

    def breaks(self, bound: RiskBound, max_error: float | None) -> bool:
        level = None if max_error is None else bound.level(max_error)
        return level is not None and bool(self.risks[level] > max_error)


def rising(error: float, floor: float = 0.003) -> Array:
    """Errors that gather among the least sure answers, as a real model's do."""
    power = 0.6 / (error - floor) - 1
    return floor + 0.6 * COVERAGE**power


WORLDS = {
    "accuracy 96%": World(rising(0.04), rising(0.04)),
    "accuracy 90%": World(rising(0.10), rising(0.10)),
    "accuracy 80%": World(rising(0.20), rising(0.20)),
    "accuracy 90%, taken for 96%": World(rising(0.10), rising(0.04)),
    "accuracy 90%, taken for 75%": World(rising(0.10), rising(0.25, 0.02)),
    "5.1% wrong at every confidence": World(np.full(200, 0.051), rising(0.04)),
}


def measure(world: World, kind: str, trials: int) -> dict[str, object]:
    passed, broken, offer_broken, answered, forecasts = [], [], [], [], []
    for seed in range(trials):
        bounds = [world.bound(kind, *each) for each in zip(*world.samples(seed), strict=True)]
        levels = [bound.level(MAX_ERROR) for bound in bounds]
        passed.append([level is not None for level in levels])
        broken.append(any(level is not None and world.risks[level] > MAX_ERROR for level in levels))
        answered.append([0 if level is None else COVERAGE[level] for level in levels])
        if isinstance(first := bounds[100 // STEP - 1], CertifiedRisk):
            offer_broken.append(any(world.breaks(each, lowest_rate(each)) for each in (first, bounds[300 // STEP - 1])))
            if not any(passed[-1][: 100 // STEP]):
                taken = STEP * (1 + np.argmax([*passed[-1], True]))
                forecasts.append([taken <= STEP + (checks_needed(first, MAX_ERROR, c) or np.inf) for c in (0.5, 0.8)])
    # Only the anytime bound may count an earlier try's success.
    chances = np.mean(passed if kind == "single try" else np.maximum.accumulate(passed, axis=1), axis=0)
    needed = {share: int(STEP * (1 + np.argmax(chances >= share))) for share in (0.5, 0.8) if chances.max() >= share}
    answered = np.array(answered)
    return {
        "broken_at_any_try": np.mean(broken),
        "checks_for_half": needed.get(0.5),
        "checks_for_four_fifths": needed.get(0.8),
        **{f"answered_at_{size}": round(answered[:, size // STEP - 1].mean(), 3) for size in (300, 1000)},
        "offer_broken": np.mean(offer_broken) if offer_broken else None,
        "within_forecasts": np.mean(forecasts, axis=0).round(2).tolist() if forecasts else None,
    }


if __name__ == "__main__":
    for name, world in WORLDS.items():
        for kind in ("anytime", "single try"):
            figures = measure(world, kind, TRIALS)
            print(json.dumps({"world": name, "bound": kind, "trials": TRIALS, **figures}), flush=True)
