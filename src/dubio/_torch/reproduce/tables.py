"""The results as Markdown, beside the paper's."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from dubio._settings import ProfileName
from dubio._torch.reproduce.cifar import HUMAN_LABELS
from dubio._torch.reproduce.protocol import BINS, MAIN_ROWS, PROFILES
from dubio._torch.reproduce.results import CLAIMS, MEMORISING_CLAIMS, TITLES, Difference, Results, difference
from dubio._torch.reproduce.views import HARD_RULES, SOFT_RULES

_WAYS = {"whole": "one view, whole", "cropped": "one view, cropped"}
_CALIBRATIONS = ("raw", "unsmoothed", "temperature", "noise model")
_VARIANCE = ("K·σ²", "squared error", "σ² and error", "σ² and doubt", "σ² and people", "doubt and people")
_BY_EPOCH = {
    "Wrong labels repeated": "wrong labels",
    "Right labels repeated": "right labels",
    "Test: whole": "whole",
    "Test: cropped": "cropped",
    "Test: MVWCo-S": "MVWCo-S",
}
_DETECTORS = ("confidence", "variance", "neighbours", "gmm")

# Tables 1 and 2 of Kornaev et al., quoted. Each tuple is for clean labels, and 20% and 40% asymmetric noise.
_QUOTED_RATES = (0.0, 0.2, 0.4)
# Per cent. The paper ran ce, uanll and mse itself. It quotes the rest, the last four from other networks.
_QUOTED_ACCURACY: dict[tuple[str, str], tuple[str | None, ...]] = {
    ("ce", "cropped"): ("87.19 ± 1.03", "80.06 ± 0.54", "65.15 ± 1.99"),
    ("ce", "MVM"): ("92.28 ± 0.65", "86.64 ± 0.54", "71.32 ± 1.91"),
    ("ce", "MVWCo-S"): ("92.34 ± 0.66", "86.69 ± 0.56", "71.23 ± 1.91"),
    ("uanll", "cropped"): ("89.55 ± 0.10", "79.71 ± 0.19", "68.59 ± 1.42"),
    ("uanll", "MVM"): ("93.54 ± 0.08", "86.26 ± 0.25", "75.08 ± 1.25"),
    ("uanll", "MVWCo-S"): ("93.61 ± 0.12", "86.32 ± 0.31", "75.15 ± 1.24"),
    ("uanll", "MVWCe-S"): ("93.54 ± 0.09", "86.23 ± 0.28", "75.07 ± 1.22"),
    ("uanll", "MVWCo-H"): ("93.59 ± 0.05", "86.33 ± 0.25", "75.20 ± 1.28"),
    ("uanll", "MVWCe-H"): ("93.54 ± 0.08", "86.26 ± 0.25", "75.09 ± 1.26"),
    ("mse", "cropped"): ("89.41 ± 0.18", "79.95 ± 0.30", "66.57 ± 1.15"),
    ("mse", "MVM"): ("93.47 ± 0.09", "86.13 ± 0.50", "72.96 ± 0.77"),
    ("mse", "MVWCo-S"): ("93.48 ± 0.09", "86.16 ± 0.51", "72.95 ± 0.75"),
    ("mse", "MVWCe-S"): ("93.45 ± 0.09", "86.11 ± 0.50", "72.88 ± 0.72"),
    ("mse", "MVWCo-H"): ("93.48 ± 0.15", "86.01 ± 0.78", "72.58 ± 0.98"),
    ("mse", "MVWCe-H"): ("93.47 ± 0.09", "86.13 ± 0.50", "72.91 ± 0.80"),
    ("cnlcu", "whole"): (None, "85.06 ± 0.17", "75.34 ± 0.32"),
    ("coteaching", "whole"): (None, "86.87 ± 0.24", "73.43 ± 0.62"),
    ("s2e", "whole"): (None, "86.03 ± 0.56", "75.08 ± 1.25"),
    ("lvcm", "whole"): ("89.2", None, None),
    ("ensemble", "whole"): ("95.1", None, None),
    ("gmm", "whole"): ("93.5 ± 0.1", None, None),
    ("ln", "whole"): ("90.17 ± 0.55", None, None),
    ("gls", "whole"): ("93.05 ± 0.04", None, None),
}
_QUOTED_ECE = {"ce": (0.034, 0.099, 0.061), "uanll": (0.357, 0.378, 0.334), "mse": (0.356, 0.378, 0.311)}


def tables(profile: ProfileName, results: Results) -> dict[str, str]:
    """By title. Each figure is a mean ± standard deviation over seeds, and a cell that has not been run is empty."""
    if PROFILES[profile].brief:
        return {"Scale": _scale(profile, results), **_over_a_long_training(profile, results)}
    usual = [0.0, None] if results.noise in HUMAN_LABELS else list(_QUOTED_RATES)
    rates = [*usual, *(rate for rate in results.rates() if rate not in usual)]
    where = f"{profile} profile, {results.noise} noise"
    first = [method for method in TITLES if method != "mse"]
    return {
        "Scale": _scale(profile, results),
        f"Table 1: accuracy, % ({where})": _accuracy(results, first, rates),
        f"Table 2: accuracy of the ablation, % ({where})": _accuracy(results, ["mse"], rates),
        f"The claims, in points of accuracy with 95% intervals over seeds ({where})": _claims(results, CLAIMS, rates),
        f"ECE of one cropped view, {BINS} bins ({where})": _calibration(results, rates),
        f"UANLL's variance; the last four columns are rank correlations ({where})": _variance(results, rates),
        f"Other images: means, then each score's AUROC ({profile} profile, clean labels)": _other_images(results),
    } | (_over_a_long_training(profile, results) if any(result.agreement for result in results.all) else {})


def markdown(sections: dict[str, str]) -> str:
    return "\n\n".join(f"### {title}\n\n{text}" for title, text in sections.items()) + "\n"


def _over_a_long_training(profile: ProfileName, results: Results) -> dict[str, str]:
    rates, where = results.rates(), f"{profile} profile, {results.noise} noise"
    claims = [*(CLAIMS if PROFILES[profile].brief else ()), *MEMORISING_CLAIMS]
    measured = [claim for claim in claims if any(difference(results, claim, rate) for rate in rates)]
    return {
        f"The best and the last epoch, % ({where})": _best_and_last(results),
        f"Claims, in points with 95% intervals over seeds ({where})": _claims(results, measured, rates),
    }


def _best_and_last(results: Results) -> str:
    rows = []
    for rate, method in itertools.product(results.rates(), TITLES):
        if method == "gmm" or not (found := results.at(method, rate)):
            continue
        epochs = {"": f"best: {_spread((each.best_epoch for each in found), '.0f')}", "last ": "last"}
        for prefix, epoch in epochs.items():
            shares = [_spread((r.figures().get(prefix + name) for r in found), ".1%") for name in _BY_EPOCH.values()]
            if any(shares):
                rows.append([*(["", ""] if prefix else [TITLES[method], results.heading(rate)]), epoch, *shares])
    return _table(["Method", "Labels", "Epoch", *_BY_EPOCH], rows)


def _scale(name: ProfileName, results: Results) -> str:
    profile = PROFILES[name]
    machines = "; ".join(sorted({result.machine for result in results.all}))
    seeds = ", ".join(map(str, sorted({result.cell.seed for result in results.all})))
    # On a shared CPU, wall time says little, so a cell counts with its CPU time where that is known and lower.
    hours = sum(min(result.seconds, result.cpu_seconds or math.inf) for result in results.all) / 3600
    return (
        f"{profile.training:,} training, {profile.validation:,} validation and {profile.test:,} test images; "
        f"the 9-layer CNN at width {profile.width}; {profile.epochs} epochs in batches of {profile.batch_size}.\n"
        + ("" if name == "paper" else "This is scaled down, so its figures are not comparable with the paper's.\n")
        + (f"Cells: {len(results.all)}, in {hours:.1f} hours on {machines}. Seeds: {seeds}.\n" if results.all else "")
        + "Figures are means ± standard deviations over seeds. One without a spread is from one seed."
    )


def _accuracy(results: Results, methods: list[str], rates: list[float | None]) -> str:
    rows = []
    for method in methods:
        rules, own = [*SOFT_RULES, *HARD_RULES] if method in MAIN_ROWS else ["MVWCo-S"], []
        for way in ["whole"] if method == "gmm" else [*_WAYS, *rules]:
            ours = [_spread((each.accuracy.get(way) for each in results.at(method, rate)), ".1%") for rate in rates]
            quoted = _QUOTED_ACCURACY.get((method, way), (None,) * len(_QUOTED_RATES))
            if not way.startswith("MVWCe") or any(quoted):
                own.append([TITLES[method] if way == "whole" else "", _WAYS.get(way, way), *ours, *quoted])
        if filled := [row for row in own if any(row[2:])]:
            rows += [row for row in own if row[0] or row in filled]  # The first row has the method's name.
    theirs = ["Paper: clean", "Paper: 20%", "Paper: 40%"]
    return _table(["Method", "Views", *map(results.heading, rates), *theirs], rows)


def _claims(results: Results, claims: Iterable[str], rates: list[float | None]) -> str:
    def text(found: Difference | None) -> str:
        if found is None:
            return ""
        interval = f" ± {100 * found.margin:.1f}" if math.isfinite(found.margin) else ""
        return f"{found.verdict} ({100 * found.mean:+.1f}{interval})"

    rows = [[claim, *(text(difference(results, claim, rate)) for rate in rates)] for claim in claims]
    return _table(["Claim", *map(results.heading, rates)], rows)


def _calibration(results: Results, rates: list[float | None]) -> str:
    rows, kinds = [], [kind for kind in _CALIBRATIONS if any(kind in each.ece for each in results.all)]
    for method in (method for method in TITLES if method != "gmm"):
        quoted = dict(zip(_QUOTED_RATES, _QUOTED_ECE.get(method, ()), strict=False))
        for rate in rates:
            if (found := results.at(method, rate)) or rate in quoted:
                ours = [_spread((each.ece[kind] for each in found if kind in each.ece), ".3f") for kind in kinds]
                rows.append(
                    [TITLES[method], results.heading(rate), *ours, f"{quoted[rate]:.3f}" if rate in quoted else ""]
                )
    return _table(["Method", "Labels", *kinds, "Paper: raw"], rows)


def _variance(results: Results, rates: list[float | None]) -> str:
    rows = []
    for rate in rates:
        found = results.at("uanll", rate)
        rows.append(
            [results.heading(rate), *(_spread((r.variance.get(key) for r in found), ".3f") for key in _VARIANCE)]
        )
    return _table(["Labels", *_VARIANCE], rows)


def _other_images(results: Results) -> str:
    columns, rows = ("accuracy", "mean confidence", *_DETECTORS), []
    for method in ("uanll", "ce"):
        found = [result.other_images for result in results.at(method, 0)]
        for name in found[0] if found else ():
            rows.append([TITLES[method], name, *(_spread((r[name].get(key) for r in found), ".2f") for key in columns)])
    return _table(["Method", "Images", *columns], rows)


def _spread(values: Iterable[float | None], style: str) -> str:
    known = [value for value in values if value is not None]
    figures = [np.mean(known), np.std(known, ddof=1)] if len(known) > 1 else known
    return " ± ".join(format(figure, style).removesuffix("%") for figure in figures)


def _table(header: Sequence[str], rows: Sequence[Sequence[str | None]]) -> str:
    return "\n".join(f"| {' | '.join(cell or '' for cell in row)} |" for row in (header, ["---"] * len(header), *rows))
