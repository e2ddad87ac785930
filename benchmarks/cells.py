"""Results kept as one JSON line for each cell, so that a benchmark can be stopped and started again."""

import json
import os
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import torch

SEEDS = (0, 1, 2)
_RESULTS = Path(__file__).parent / "results"


class Cells:
    def __init__(self, benchmark: str) -> None:
        self._file = _RESULTS / f"{benchmark}.jsonl"

    def fill(self, key: dict[str, object], measure: Callable[[], list[dict[str, object]]]) -> None:
        """Stores the records that `measure` returns under `key`, unless they are there already."""
        if self._has(key):
            return
        records = [key | record | _machine() for record in measure()]
        if self._has(key):  # Another process has measured it meanwhile, and a cell must not count twice.
            return
        with self._file.open("a", encoding="utf-8") as file:
            file.write("".join(json.dumps(record) + "\n" for record in records))

    def table(self, by: list[str], columns: dict[str, str], where: dict[str, object] | None = None) -> str:
        """Mean ± standard deviation over seeds, as Markdown. `columns` gives each column's number format."""
        records = pd.DataFrame([each for each in self._records() if (where or {}).items() <= each.items()])
        if records.empty:
            return "Nothing has been measured yet."
        records = records.reindex(columns=records.columns.union(list(columns)))
        rows = [[*by, *columns, "seeds"], ["---"] * (len(by) + len(columns) + 1)]
        # Cells that were measured at the same time are interleaved in the file.
        records = pd.concat(group for _, group in records.groupby(by[0], sort=False))
        for names, group in records.groupby(by, sort=False):
            if group[list(columns)].isna().all(axis=None):
                continue
            figures = [_mean_and_spread(group[name].dropna(), style) for name, style in columns.items()]
            rows.append([*map(str, names), *figures, str(group.seed.nunique() if "seed" in group else len(group))])
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    def _has(self, key: dict[str, object]) -> bool:
        return any(key.items() <= record.items() for record in self._records())

    def _records(self) -> list[dict[str, object]]:
        lines = self._file.read_text("utf-8").splitlines() if self._file.exists() else []
        return [json.loads(line) for line in lines]


def _mean_and_spread(values: pd.Series, style: str) -> str:
    figures = [values.mean(), values.std()][: len(values)]
    return " ± ".join(format(figure, style).removesuffix("%") for figure in figures) or "–"


def _machine() -> dict[str, object]:
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else torch.cpu.get_capabilities()["cpu_name"]
    return {"machine": f"{device}, {os.cpu_count()} cores", "torch": version("torch")}
