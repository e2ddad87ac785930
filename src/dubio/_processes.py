"""Several processes under `torchrun`.

All run the same program, and must call these functions in the same order. They share the network's work. Whatever
decides the next step comes from the main process, because two machines may round differently. Torch is imported only
where it is needed, as `dubio --help` imports this module.
"""

from __future__ import annotations

import atexit
import functools
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, TypeVar

from dubio._errors import DubioError

if TYPE_CHECKING:
    import torch
    from torch import Tensor, nn

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
# The others wait while the main process works alone. If one dies, torchrun stops the rest without this.
_PATIENCE = timedelta(days=1)


def process_count() -> int:
    # A cluster may set WORLD_SIZE for every program in a job, but only a launcher sets LOCAL_RANK.
    return int(os.environ.get("WORLD_SIZE", "1")) if "LOCAL_RANK" in os.environ else 1


def process_index() -> int:
    return int(os.environ["RANK"]) if process_count() > 1 else 0


def is_main_process() -> bool:
    return process_index() == 0


@functools.cache
def join(*, cpu: bool) -> torch.device:
    """Meet the other processes. Returns this one's device."""
    import torch
    from accelerate import PartialState

    callers_group = torch.distributed.is_initialized()
    state = PartialState(cpu=cpu, timeout=_PATIENCE)
    if not callers_group:
        atexit.register(state.destroy_process_group)
    return state.device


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


def own_part(batch: Tensor) -> Tensor:
    return batch.tensor_split(process_count())[process_index()]


def summed(tensor: Tensor) -> Tensor:
    if process_count() == 1:
        return tensor
    from accelerate.utils import reduce

    return reduce(tensor, "sum")


def merge_rows(tables: list[Tensor], own_rows: Tensor) -> None:
    """After an epoch, in which each image went to one process: take its row from that process."""
    for table in tables if process_count() > 1 else ():
        own = table.new_zeros(table.shape)
        own[own_rows] = table[own_rows]
        table.copy_(summed(own))


def data_parallel(network: nn.Module) -> nn.Module:
    """The network, with its gradients averaged over the processes."""
    if process_count() == 1:
        return network
    from torch.nn.parallel import DistributedDataParallel

    # Pretrained networks carry parts that the features do not pass through, such as a mask token.
    return DistributedDataParallel(network, find_unused_parameters=True)


def agree_on_buffers(network: nn.Module) -> None:
    """Each process has kept BatchNorm's statistics from its own images."""
    if process_count() > 1:
        from torch.distributed import broadcast

        for buffer in network.buffers():
            broadcast(buffer, 0)


def _gather(values: list[_Result]) -> list[_Result]:
    if process_count() == 1:
        return values
    from accelerate.utils import gather_object

    return gather_object(values)
