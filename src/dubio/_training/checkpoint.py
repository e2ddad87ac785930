"""The state of unfinished training, kept in the run folder after each epoch."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import safetensors

from dubio._data.dataset import Dataset
from dubio._errors import DubioError
from dubio._files import CHECKPOINT_FILE, replacing_file, writing
from dubio._processes import from_main
from dubio._settings import TrainSettings

if TYPE_CHECKING:
    from torch import Tensor

_START_AGAIN = "Or start again: leave out --resume, and pass --overwrite."


class Checkpoint:
    """Only the main process touches the file, so machines need not share a disk."""

    def __init__(self, folder: Path, dataset: Dataset, settings: TrainSettings) -> None:
        self._file = folder / CHECKPOINT_FILE
        options = {f"--{name.replace('_', '-')}": value for name, value in asdict(settings).items() if name != "device"}
        facts = {"version of dubio": version("dubio"), "data": dataset.fingerprint(), **options}
        self._facts = {name: json.dumps(value) for name, value in facts.items()}

    def check(self) -> None:
        """Refuse, before the long work, to continue what was begun with other data or options."""
        from_main(self._check)

    def load(self) -> dict[str, Tensor] | None:
        return from_main(self._load)

    def save(self, state: dict[str, Tensor]) -> None:
        from_main(lambda: self._save(state))

    def remove(self) -> None:
        with writing(self._file):
            from_main(lambda: self._file.unlink(missing_ok=True))

    def _check(self) -> None:
        if not self._file.exists():
            return
        with self._reading(), safetensors.safe_open(self._file, "np") as file:
            facts = file.metadata() or {}
        if changed := [name for name, value in self._facts.items() if facts.get(name) != value]:
            earlier = (
                f"{name} (it was {facts.get(name)})" if name != "data" else "images or labels" for name in changed
            )
            raise DubioError(
                f"The training in {self._file.parent} began with other {', '.join(earlier)}. "
                f"Resume it as it began. {_START_AGAIN}"
            )

    def _load(self) -> dict[str, Tensor] | None:
        if not self._file.exists():
            return None
        with self._reading(), safetensors.safe_open(self._file, "pt") as file:
            # A copy, as a mapped file could not be replaced on Windows.
            state = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            if file.metadata().get("sha256") != _checksum(state):
                raise ValueError("its checksum is wrong")
        return state

    def _save(self, state: dict[str, Tensor]) -> None:
        from safetensors.torch import save

        state = {name: tensor.cpu().contiguous() for name, tensor in state.items()}
        with replacing_file(self._file) as partial:
            partial.write_bytes(save(state, self._facts | {"sha256": _checksum(state)}))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, safetensors.SafetensorError) as error:
            raise DubioError(f"{self._file} is damaged ({error}). Restore it. {_START_AGAIN}") from error


def _checksum(state: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(state.items()):
        digest.update(name.encode() + tensor.numpy().tobytes())
    return digest.hexdigest()
