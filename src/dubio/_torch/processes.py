"""Several processes under `torchrun`: their meeting, and the tensors that they share."""

import atexit
import functools
from datetime import timedelta

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from dubio._processes import process_count, process_index

# The others wait while the main process works alone. If one dies, torchrun stops the rest without this.
_PATIENCE = timedelta(days=1)


@functools.cache
def join(*, cpu: bool) -> torch.device:
    """Meet the other processes. Returns this one's device."""
    from accelerate import PartialState

    callers_group = torch.distributed.is_initialized()
    state = PartialState(cpu=cpu, timeout=_PATIENCE)
    if not callers_group:
        atexit.register(state.destroy_process_group)
    return state.device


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
    # Pretrained networks carry parts that the features do not pass through, such as a mask token.
    return DistributedDataParallel(network, find_unused_parameters=True)


def agree_on_buffers(network: nn.Module) -> None:
    """Each process has kept BatchNorm's statistics from its own images."""
    if process_count() > 1:
        for buffer in network.buffers():
            torch.distributed.broadcast(buffer, 0)
