"""Several processes under `torchrun`.

All run the same program, and must call these functions in the same order. They share the network's work. Whatever
decides the next step comes from the main process, because two machines may round differently. They meet in
`_torch/processes.py`, and accelerate is imported here only after that.
"""

import hashlib
import itertools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from dubio._errors import DubioError

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
# Inside `from_main` the others are waiting, so the main process must not ask them to share its work.
_ALONE = ContextVar("alone", default=False)


def process_count() -> int:
    # A cluster may set WORLD_SIZE for every program in a job, but only a launcher sets LOCAL_RANK.
    return int(os.environ.get("WORLD_SIZE", "1")) if "LOCAL_RANK" in os.environ else 1


def process_index() -> int:
    return int(os.environ["RANK"]) if process_count() > 1 else 0


def is_main_process() -> bool:
    return process_index() == 0


def keeps_cache_for_machine() -> bool:
    """Whether there are several machines, and this is the first process on its own."""
    several = process_count() > int(os.environ.get("LOCAL_WORLD_SIZE", process_count()))
    return several and os.environ["LOCAL_RANK"] == "0"


def from_main(work: Callable[[], _Result]) -> _Result:
    """Only the main process does the work. All get its result, or its error."""
    if _is_alone():
        return work()
    from accelerate.utils import broadcast_object_list

    token = _ALONE.set(True)
    try:
        outcome = _outcome_of(work) if is_main_process() else None
    finally:
        _ALONE.reset(token)
    with _explaining_lost_process():
        [outcome] = broadcast_object_list([outcome])
    if isinstance(outcome, DubioError):
        raise outcome
    return outcome


def agreed(value: _Result) -> _Result:
    """Every process gets the main process's value."""
    return from_main(lambda: value)


def require_same_input(description: object) -> None:
    """`description` is anything that JSON can hold."""
    if not _is_alone() and len(set(_gather([hashlib.sha256(json.dumps(description).encode()).digest()]))) > 1:
        raise DubioError("The processes found different input. Give every machine the same files under the same paths.")


def shared(items: Sequence[_Item], work: Callable[[Sequence[_Item]], Iterator[_Result]]) -> Iterator[_Result]:
    """A result for each item, in order, on every process. Each does the work for its own turn of the items.

    An error in one's work is raised in all, so that each stops with the cause.
    """
    if _is_alone():
        yield from work(items)
        return
    own = work(items[process_index() :: process_count()])
    for position in range(process_index(), len(items) + process_index(), process_count()):
        for outcome in _gather([_outcome_of(lambda: next(own))] if position < len(items) else []):
            if isinstance(outcome, DubioError):
                raise outcome
            yield outcome


def shared_in_runs(
    items: Sequence[_Item], work: Callable[[Sequence[_Item]], Iterator[_Result]], length: int
) -> Iterator[_Result]:
    """As `shared`, for items too small to meet over each: a turn is this many. The work is run to its end."""
    if _is_alone():
        return work(items)

    def of_runs(runs: Sequence[Sequence[_Item]]) -> Iterator[list[_Result]]:
        results = work(list(itertools.chain.from_iterable(runs)))
        for number, run in enumerate(runs, 1):
            yield list(itertools.islice(results, len(run) if number < len(runs) else None))

    runs = [items[start : start + length] for start in range(0, len(items), length)]
    return itertools.chain.from_iterable(shared(runs, of_runs))


def _is_alone() -> bool:
    return process_count() == 1 or _ALONE.get()


def _outcome_of(work: Callable[[], _Result]) -> _Result | DubioError:
    try:
        return work()
    except DubioError as error:
        return error


def _gather(values: list[_Result]) -> list[_Result]:
    from accelerate.utils import gather_object

    with _explaining_lost_process():
        return gather_object(values)


@contextmanager
def _explaining_lost_process() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # Gloo raises no class of its own.
        raise DubioError(
            f"Cannot reach the other processes: {str(error)[:300]}\n"
            "Run the same command again. A training finds the features that were finished in the cache."
        ) from error
