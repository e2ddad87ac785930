"""Whether the noise model's intervals and promise hold, in simulated worlds whose true classes are known."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import cyclopts
import numpy as np
import pandas as pd
from cells import Cells
from problems import f1
from scipy.special import expit, logit, softmax

import dubio
from dubio._arrays import Array, margins
from dubio._settings import DEFAULT_MAX_ERROR

_RUNS, _POPULATION = 20, 20_000
_CHECKS = (0, 30, 100, 300)
_INTERVALS = {"wrong_width": ".1%", "wrong_holds": ".0%", "accuracy_width": ".1%", "accuracy_holds": ".0%"}
_ANSWERS = {"answered": ".0%", "answerable": ".0%", "error": ".1%", "broken": ".0%"}
_TABLES = {
    0: {"accuracy": ".1%", "estimate": ".1%", "flagged": ".1%", "f1": ".2f"} | _ANSWERS,
    30: _INTERVALS,
    100: _INTERVALS | _ANSWERS,
    300: _INTERVALS,
}


@dataclass(frozen=True)
class World:
    classes: int = 5
    images: int = 1000
    separation: float = 2.5  # of the true class's signal from the others', in standard deviations
    rate: float = 0.2
    noise: str = "uniform"  # or "pairs", or "people", whose mistakes are on hard images and go to plausible classes
    imbalance: float = 1.0  # the commonest class's share over the rarest's
    frames: int = 1  # of each scene, all nearly alike and with one label
    off_topic: float = 0.0  # the share of images of no class, with random labels. No answer to them is right.
    blind: float = 0.0  # the share of images for which the model sees another image
    zero_one: bool = False

    def images_of(self, count: int, random: np.random.Generator) -> tuple[Array, Array]:
        """Logits, which are exact unless the model is blind or the image off topic, and the true classes."""
        shares = np.geomspace(self.imbalance, 1, self.classes)
        true = random.choice(self.classes, count, p=shares / shares.sum())
        seen = np.where(random.random(count) < self.blind, random.permutation(true), true)
        on_topic = random.random(count) >= self.off_topic
        signal = random.normal(size=(count, self.classes))
        signal += self.separation * (seen[:, None] == np.arange(self.classes)) * on_topic[:, None]
        return self.separation * signal + np.log(shares), np.where(on_topic, true, -1)

    def labels_of(self, logits: Array, true: Array, random: np.random.Generator) -> Array:
        appeal, chance = random.gumbel(size=logits.shape), np.full(len(true), self.rate)
        if self.noise == "pairs":
            appeal, chance = (
                1.0 * (np.arange(self.classes) == true[:, None] + 1),
                chance * (true % 2 == 0) * (true + 1 < self.classes),
            )
        if self.noise == "people":
            own, gaps = true[:, None] == np.arange(self.classes), margins(logits)
            hardness = (gaps.mean() - logits[own] + np.where(own, -np.inf, logits).max(1)) / gaps.std()
            appeal, chance = appeal + 0.7 * logits / gaps.std(), expit(logit(self.rate) + 0.45 * hardness.clip(-3, 3))
        other = np.where(true[:, None] == np.arange(self.classes), -np.inf, appeal).argmax(1)
        return np.where((random.random(len(true)) < chance) | (true < 0), other, true)

    def probabilities(self, logits: Array) -> Array:
        """Too timid, as a real classifier's are after wrong labels."""
        return np.eye(self.classes)[logits.argmax(1)] if self.zero_one else softmax(logits / 2, axis=1)


WORLDS = {
    "5 classes, 1,000 images, 20% wrong at random": World(),
    "clean labels": World(rate=0),
    "5% wrong": World(rate=0.05),
    "40% wrong": World(rate=0.4),
    "40% wrong in pairs of classes": World(noise="pairs", rate=0.4),
    "people's mistakes": World(noise="people"),
    "people's mistakes, 5,000 images": World(noise="people", images=5000),
    "100 images": World(images=100),
    "5,000 images": World(images=5000),
    "2 classes": World(classes=2),
    "20 classes": World(classes=20, separation=3.3),
    "100 classes, 2,000 images": World(classes=100, images=2000, separation=4),
    "20 classes at 30:1": World(classes=20, separation=3.3, imbalance=30, rate=0.05),
    "2 classes at 99:1, 5% of the common one wrong": World(classes=2, imbalance=99, noise="pairs", rate=0.05),
    "a strong model": World(separation=4),
    "a weak model": World(classes=10, separation=1.5, rate=0.21),
    "a weak model, clean labels": World(classes=10, separation=1.5, rate=0),
    "a weak model, people's mistakes": World(classes=10, separation=1.5, noise="people"),
    "a weak model with blind spots, clean labels": World(classes=10, separation=2, blind=0.08, rate=0),
    "a strong model with blind spots, clean labels": World(separation=4, blind=0.08, rate=0),
    "a model that knows nothing, clean labels": World(classes=2, blind=1, rate=0),
    "200 scenes of 5 frames": World(frames=5),
    "40 scenes of 5 frames, 2 look-alike classes, clean": World(
        classes=2, images=200, frames=5, separation=0.35, rate=0
    ),
    "10% off-topic images": World(off_topic=0.1, separation=3.5),
    "probabilities of 0 and 1, clean labels": World(classes=10, rate=0, zero_one=True),
}


def trial(world: World, seed: int, checks: Sequence[int] = _CHECKS) -> dict[int, dict[str, float | None]]:
    """The scores after each number of checks by a faultless reviewer."""
    random = np.random.default_rng(seed)
    logits, true = world.images_of(world.images // world.frames, random)
    scenes = np.arange(len(true)).repeat(world.frames)
    labels, true = world.labels_of(logits, true, random)[scenes], true[scenes]
    logits = logits[scenes] + (world.frames > 1) * random.normal(
        0, 0.05 * world.separation, (len(scenes), world.classes)
    )
    model = dubio.NoiseModel(labels, world.probabilities(logits), groups=scenes)
    new_logits, new_true = world.images_of(_POPULATION, random)
    scores = {}
    for done, total in pairwise([0, *checks]):
        if len(cards := model.next_checks(total - done).index):
            model.check(cards, [dubio.NO_CLASS if each < 0 else each for each in true[cards]])
        scores[total] = _scores(model, true, model.calibrate(world.probabilities(new_logits)), new_true)
    return scores


def _scores(model: dubio.NoiseModel, true: Array, new: Array, new_true: Array) -> dict[str, float | None]:
    right, answered = new.argmax(1) == new_true, new.max(1) >= model.threshold(DEFAULT_MAX_ERROR)
    (estimate, low, high), (least, most), issues = model.accuracy(), model.wrong_share_range, model.label_issues()
    wrong, error = issues.given != true[issues.index], 1 - right[answered].mean() if answered.any() else None
    errors = (~right[np.argsort(-new.max(1))]).cumsum() / np.arange(1, len(right) + 1)
    return {
        "accuracy": right.mean(),
        "estimate": estimate,
        "accuracy_width": high - low,
        "accuracy_holds": float(low <= right.mean() <= high),
        "wrong_width": most - least,
        "wrong_holds": float(least - 1e-9 <= wrong.mean() <= most + 1e-9),
        "error": error,
        "broken": float((error or 0) > DEFAULT_MAX_ERROR),
        "answered": answered.mean(),
        "answerable": (np.flatnonzero(errors <= DEFAULT_MAX_ERROR).max(initial=-1) + 1) / len(right),
        "flagged": issues.flagged.mean(),
        "f1": f1(issues.flagged, wrong),
    }


def main(*, measure: bool = False) -> None:
    """Measure the missing cells if asked, then print all results."""
    cells = Cells("simulation")
    for name, world in WORLDS.items() if measure else ():
        cells.fill({"world": name}, partial(_means, world))
    for checks, columns in _TABLES.items():
        print(f"After {checks} checks", cells.table(["world"], columns, {"checks": checks}), sep="\n\n", end="\n\n")


def _means(world: World) -> list[dict[str, object]]:
    trials = [trial(world, seed) for seed in range(_RUNS)]
    means = {checks: pd.DataFrame([each[checks] for each in trials], dtype=float).mean() for checks in _CHECKS}
    return [{"checks": checks, **each.dropna()} for checks, each in means.items()]


if __name__ == "__main__":
    cyclopts.run(main)
