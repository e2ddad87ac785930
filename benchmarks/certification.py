"""Whether the certificate holds for someone who tries again and again, and what that costs in checks.

The error at each confidence is known, so every certificate can be held against the truth. The peer is the bound for a
single try: Learn then Test with Clopper and Pearson's bound, which is what runs of format 1 hold.
A second table does the same for a limit on misses together with the error rate, and a third follows a nightly
`monitor`.
"""

from dataclasses import dataclass, replace

import numpy as np
from cells import Cells
from scipy.special import expit, ndtri

from dubio._arrays import Array
from dubio._noise.labels import Labels
from dubio._noise.model import Evidence
from dubio._run.fixed_sample_risk import FixedSampleRisk
from dubio._selective.baseline import Baseline
from dubio._selective.certification import checks_expected, checks_needed
from dubio._selective.drift import Tally, judge_batches
from dubio._selective.estimation import accounts_of, estimate_errors
from dubio._selective.misses import estimate_misses, rules_to_certify
from dubio._selective.risk import CertifiedRisk, RiskBound, lowest_rate, upper_bound
from dubio._tta.voting import Answers

MAX_ERROR, TRIALS, STEP, MOST = 0.05, 1000, 50, 2000
COVERAGE = np.arange(1, 201) / 200
_FORECAST_AT, _OFFERS_AT = 100, (100, 300)
_COLUMNS = {
    "broken_at_any_try": ".1%",
    "checks_for_half": ".0f",
    "checks_for_four_fifths": ".0f",
    "answered_at_300": ".0%",
    "answered_at_1000": ".0%",
    "offer_broken": ".1%",
    "within_forecast": ".0%",
    "within_unlucky_forecast": ".0%",
}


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
    passed, broken, answered, offer_broken, forecasts = [], [], [], [], []
    for seed in range(trials):
        bounds = [world.bound(kind, *each) for each in zip(*world.samples(seed), strict=True)]
        levels = [bound.level(MAX_ERROR) for bound in bounds]
        passed.append([level is not None for level in levels])
        broken.append(any(level is not None and world.risks[level] > MAX_ERROR for level in levels))
        answered.append([0 if level is None else COVERAGE[level] for level in levels])
        if isinstance(early := bounds[_try(_FORECAST_AT)], CertifiedRisk):
            offers = [bounds[_try(size)] for size in _OFFERS_AT]
            offer_broken.append(any(world.breaks(each, lowest_rate(each)) for each in offers))
            if (first := np.argmax([*passed[-1], True])) > _try(_FORECAST_AT):
                # The try that passes is the first after the checks that it took.
                needed = [checks_needed(early, MAX_ERROR, chance) or np.inf for chance in (0.5, 0.8)]
                forecasts.append([STEP * first < each for each in needed])
    # Only the anytime bound may count an earlier try's success.
    chances = np.mean(passed if kind == "single try" else np.maximum.accumulate(passed, axis=1), axis=0)
    checks = {share: int(STEP * (1 + np.argmax(chances >= share))) for share in (0.5, 0.8) if chances.max() >= share}
    within = np.mean(forecasts, axis=0) if forecasts and checks else (None, None)
    return {
        "broken_at_any_try": np.mean(broken),
        "checks_for_half": checks.get(0.5),
        "checks_for_four_fifths": checks.get(0.8),
        **{f"answered_at_{size}": np.mean(answered, axis=0)[_try(size)] for size in (300, 1000)},
        "offer_broken": np.mean(offer_broken) if offer_broken else None,
        "within_forecast": within[0],
        "within_unlucky_forecast": within[1],
    }


def _try(images: int) -> int:
    return images // STEP - 1


@dataclass(frozen=True)
class TwoClasses:
    """Sound and defective parts, whose scores are normal. Some defects are invisible, and score as sound parts do."""

    defective: float
    invisible: float = 0.0
    apart: float = 3.0

    def chances(self) -> tuple[Array, Array]:
        """The model's answers to 4,000 kinds of image, and the chance [kinds, classes] of each kind and true class."""
        quantiles = ndtri((np.arange(2000) + 0.5) / 2000)
        scores, hidden = np.append(quantiles, quantiles + self.apart), self.defective * self.invisible
        chance = expit(self.apart * (scores - self.apart / 2) + np.log(self.defective / (1 - self.defective)))
        joint = np.repeat([[1 - self.defective, hidden], [0, self.defective - hidden]], 2000, 0) / 2000
        return Answers((chance > 0.5).astype(int), np.column_stack([1 - chance, chance])), joint

    def draw(self, images: int, seed: int) -> tuple[Answers, Array]:
        answers, joint = self.chances()
        kinds, true = np.divmod(np.random.default_rng(seed).choice(joint.size, images, p=joint.ravel()), 2)
        return Answers(answers.labels[kinds], answers.probabilities[kinds]), true


MAX_MISS, MISS_TRIALS = 0.05, 400
MISS_WORLDS = {
    "30% defective": TwoClasses(0.3),
    "5% defective": TwoClasses(0.05),
    "the run underrates misses": TwoClasses(0.3, 0.03),
    "5.1% of defects are invisible": TwoClasses(0.3, 0.051, 6.0),
}


def measure_misses(world: TwoClasses, trials: int) -> dict[str, object]:
    """The run's held-out images have no invisible defect. Every image is checked, with a try after each 100."""
    answers, true = replace(world, invisible=0).draw(2000, 10**6)
    logits, each = np.log(answers.probabilities + 1e-30), np.arange(2000)
    evidence, seen = Evidence.trusting(Labels.single(true), 2), (np.eye(2)[true], each >= 0, each, each)
    risk, curves = (
        estimate_errors(logits, evidence, answers)[0],
        estimate_misses(accounts_of(logits, evidence), evidence, answers),
    )
    pilot = rules_to_certify(risk, curves, Baseline.of(logits, answers, *seen), {1: MAX_MISS}, MAX_ERROR)
    every, joint = world.chances()
    # [4, levels, kinds times classes]: whether an image is an answer, a wrong one, a miss, and defective.
    ok = np.array([pilot.rule_at(level).accepts(every) for level in range(len(pilot.errors))]).repeat(2, 1)
    wrong, defective = (every.labels[:, None] != [0, 1]).ravel(), np.tile([False, True], len(joint))
    terms = np.stack([ok, ok & wrong, ok & wrong & defective, np.broadcast_to(defective, ok.shape)])
    coverage, errors, missed, _ = terms @ joint.ravel()
    false = (errors > MAX_ERROR * coverage) | (missed > MAX_MISS * world.defective)
    levels, sizes = [], range(2 * STEP, MOST + 1, 2 * STEP)
    by_image = np.ascontiguousarray(terms.T)

    def level_of(counts: Array, wrong: Array, missed: Array, members: Array) -> int | None:
        limits = replace(pilot.limits, missed=missed[:, None], members=members[:, None])
        plan = pilot.thresholds, pilot.coverage, pilot.errors, pilot.bounds
        return CertifiedRisk(0, *plan, counts, wrong, limits=limits).level(MAX_ERROR)

    for seed in range(trials):
        drawn = np.random.default_rng(seed).choice(joint.size, (len(sizes), 2 * STEP), p=joint.ravel())
        levels.append([level_of(*each.T) for each in by_image[drawn].sum(1, np.int16).cumsum(0)])
    found = np.array([[-1 if level is None else level for level in each] for each in levels])
    chances, answered = np.maximum.accumulate(found >= 0, axis=1).mean(0), np.append(coverage, 0)[found].mean(0)
    return {
        "broken_at_any_try": np.append(false, False)[found].any(1).mean(),
        "checks_foretold": checks_expected(pilot, MAX_ERROR),
        "checks_for_half": sizes[np.argmax(chances >= 0.5)] if chances.max() >= 0.5 else None,
        **{f"answered_at_{size}": answered[sizes.index(size)] for size in (500, 2000)},
        "answerable": coverage[~false].max(initial=0),
    }


NIGHT_TRIALS, A_NIGHT = 300, 20
# The error on the nights before those that are followed, and on those.
NIGHTS = {
    "exactly 5% wrong": ([], [0.05] * 100),
    "2% wrong": ([], [0.02] * 100),
    "10% wrong": ([], [0.1] * 100),
    "2% for a year, then 15%": ([0.02] * 365, [0.15] * 100),
}


def measure_nights(before: list[float], errors: list[float], trials: int) -> dict[str, object]:
    """Each night adds `A_NIGHT` checked answers. A run is followed until `broken`, or a true `holds`."""
    verdicts, waits = [], []
    for seed in range(trials):
        wrong = np.random.default_rng(seed).binomial(A_NIGHT, [*before, *errors])
        batches, ends = [[Tally("", MAX_ERROR, each, A_NIGHT, 0)] for each in wrong], set()
        for night in range(len(before) + 1, len(batches) + 1):
            ends.add(verdict := judge_batches(batches[:night], [0] * night).verdict)
            if verdict == "broken" or (verdict == "holds" and errors[0] < MAX_ERROR):
                break
        verdicts.append([verdict == each if before else each in ends for each in ("holds", "broken")])
        waits.append(night - len(before))
    holds, broken = np.mean(verdicts, 0)
    return {"holds": holds, "broken": broken, "nights": np.median(waits) if np.median(waits) < len(errors) else None}


if __name__ == "__main__":
    cells = Cells("certification")
    for name, world in WORLDS.items():
        for kind in ("anytime", "single try"):
            key = {"world": name, "bound": kind, "trials": TRIALS}
            cells.fill(key, lambda world=world, kind=kind: [measure(world, kind, TRIALS)])
    print(cells.table(["world", "bound"], _COLUMNS))
    cells = Cells("certification_misses")
    for name, classes in MISS_WORLDS.items():
        cells.fill(
            {"world": name, "trials": MISS_TRIALS}, lambda classes=classes: [measure_misses(classes, MISS_TRIALS)]
        )
    counts = dict.fromkeys(("checks_foretold", "checks_for_half"), ".0f")
    shares = dict.fromkeys(("answered_at_500", "answered_at_2000", "answerable"), ".0%")
    print(cells.table(["world"], {"broken_at_any_try": ".1%"} | counts | shares))
    cells = Cells("certification_nights")
    for name, nights in NIGHTS.items():
        cells.fill(
            {"world": name, "trials": NIGHT_TRIALS}, lambda nights=nights: [measure_nights(*nights, NIGHT_TRIALS)]
        )
    print(cells.table(["world"], {"holds": ".1%", "broken": ".1%", "nights": ".0f"}))
