"""The worker's job in a review of the labels: fit the run again whenever its checks have changed."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import dubio
from dubio._data.checks import Check, new_class_names, remembered
from dubio._errors import DubioError
from dubio._head_cache import HeadCache
from dubio._review.fit import Fit
from dubio._run.added import ADDED_FILE
from dubio._run.check_log import CHECKS_FILE
from dubio._run.folder import RECORD_FILE
from dubio._run.given import learns_at_once

if TYPE_CHECKING:
    from dubio._model import Model

LEARN = "learn"  # the user's leave to withdraw a certificate


@dataclass
class Learner:
    folder: Path
    device: str
    _model: "Model | None" = None
    _cache: HeadCache = field(default_factory=HeadCache)
    _record: object = None  # how the run's files looked when they were last read
    _log: object = None
    _learnt: object = None
    _may_withdraw: bool = False

    def step(self, commands: set[str]) -> Fit | None:
        from dubio._run.refitting import has_learnt  # The server does without all that this imports.

        self._may_withdraw |= LEARN in commands
        record, log = self._run_stamp(), _stamp(self.folder / CHECKS_FILE)
        if (record, log) == (self._record, self._log) and not commands:
            return None
        self._log = None  # After an error, the next step tries again.
        if self._model is None or record != self._record:
            model = dubio.load(self.folder, device=self.device)
            run = model._run
            behind = learns_at_once(run) and run.checks and not has_learnt(run, run.checks)
            self._model, self._record, self._learnt = model, record, None if behind else _lesson(run.checks)
        model, checks = self._model, self._model._checks()
        behind = learns_at_once(model._run) and _lesson(checks) != self._learnt
        held_back = behind and model._run.certificate is not None and not self._may_withdraw
        if behind and not held_back:
            self._refit(model, checks)
        assert model._saved is not None
        self._log = log
        return Fit.of(replace(model._run, checks=checks), model._saved, held_back=held_back)

    def _run_stamp(self) -> object:
        return _stamp(self.folder / RECORD_FILE), _stamp(self.folder / ADDED_FILE)

    def _refit(self, model: "Model", checks: list[Check]) -> None:
        from threadpoolctl import threadpool_limits

        from dubio._report.training import claimed_for_updating
        from dubio._run.refitting import refit

        try:
            # One thread leaves a core to the browser. The folder is held only for saving, so other commands can run.
            with threadpool_limits(1):
                run = refit(replace(model._run, checks=checks), checks, self.device, self._cache)
            with claimed_for_updating(model._saved):
                if self._run_stamp() != self._record:
                    raise DubioError("Another command has changed the run, so it is loaded again.")
                model._update(run, refitted=True)
                self._record = self._run_stamp()
        except DubioError as error:
            raise DubioError(f"The checks are saved, but the model has not learnt them. {error}") from error
        self._learnt, self._may_withdraw = _lesson(checks), False


def _lesson(checks: list[Check]) -> object:
    return remembered(checks, answers=True), new_class_names(checks)


def _stamp(file: Path) -> object:
    try:
        found = file.stat()
    except OSError:
        return ()
    return found.st_mtime_ns, found.st_size, found.st_ino
