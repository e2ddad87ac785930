"""Several processes under `torchrun`.

All run the same program, and must call these functions in the same order. They share the network's work. Whatever
decides the next step comes from the main process, because two machines may round differently. They meet in
`_torch/processes.py`, and accelerate is imported here only after that.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from dubio._errors import DubioError

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def process_count() -> int:
    # A cluster may set WORLD_SIZE for every program in a job, but only a launcher sets LOCAL_RANK.
    return int(os.environ.get("WORLD_SIZE", "1")) if "LOCAL_RANK" in os.environ else 1


def process_index() -> int:
    return int(os.environ["RANK"]) if process_count() > 1 else 0


def is_main_process() -> bool:
    return process_index() == 0


def from_main(work: Callable[[], _Result]) -> _Result:
    """Only the main process does the work. All get its result, or its error."""
    if process_count() == 1:
        return work()
    from accelerate.utils import broadcast_object_list

    outcome: _Result | DubioError | None = None
    if is_main_process():
        try:
            outcome = work()
        except DubioError as error:
            outcome = error
    [result] = broadcast_object_list([outcome])
    if isinstance(result, DubioError):
        raise result
    return result


def agreed(value: _Result) -> _Result:
    """Every process gets the main process's value."""
    return from_main(lambda: value)


def require_same_input(description: object) -> None:
    """`description` is anything that JSON can hold."""
    if process_count() > 1 and len(set(_gather([hashlib.sha256(json.dumps(description).encode()).digest()]))) > 1:
        raise DubioError("The processes found different input. Give every machine the same files under the same paths.")


def shared(items: Sequence[_Item], work: Callable[[Sequence[_Item]], Iterator[_Result]]) -> Iterator[_Result]:
    """A result for each item, in order, on every process. Each does the work for its own turn of the items."""
    own = work(items[process_index() :: process_count()])
    for position in range(process_index(), len(items) + process_index(), process_count()):
        yield from _gather([next(own)] if position < len(items) else [])


def _gather(values: list[_Result]) -> list[_Result]:
    if process_count() == 1:
        return values
    from accelerate.utils import gather_object

    return gather_object(values)
