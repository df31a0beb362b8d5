"""A process group of several processes, which Fabric connects."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
from lightning_fabric.strategies import DDPStrategy
from torch import Tensor, distributed

from sparrec.errors import InputError, SparrecError, TrainingError
from sparrec.spelling import either
from sparrec.training.devices import check_count
from sparrec.training.process_group import ProcessGroup, T, Worker, launched

_ABSENT, _DENSE = -2, -1  # a gradient that is neither is sparse, and is described by its number of rows


class PeerLostError(TrainingError):
    """What the others see when one process fails."""


def how_to_resume() -> str:
    again = either(python="call with resume=True", command="command with --resume")
    return f"The same {again} goes on from the last checkpoint."


@cache
def joined(device: str) -> "DistributedGroup":
    """A process connects once, however many models it fits."""
    worker, elastic = launched(), TorchElasticEnvironment.detect()
    here = os.environ.get("LOCAL_WORLD_SIZE" if elastic else "SLURM_NTASKS_PER_NODE", "")
    if not here.isdigit() or worker.size % int(here):
        raise InputError("Every machine must run as many processes. With Slurm, set that by --ntasks-per-node.")
    check_count(device, int(here))
    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
    fabric = Fabric(
        accelerator=device,
        devices=int(here),
        num_nodes=worker.size // int(here),
        # Small messages go by the CPU, so that they never make a GPU wait.
        strategy=DDPStrategy(process_group_backend="cpu:gloo,cuda:nccl" if device == "cuda" else "gloo"),
        plugins=TorchElasticEnvironment() if elastic else SLURMEnvironment(),
    )
    with _peer_errors():
        fabric.launch()
    return DistributedGroup(fabric)


class DistributedGroup(ProcessGroup):
    """Networks are not wrapped in DistributedDataParallel. That would overwrite each process's replay memory, needs
    to know beforehand which weights a step uses, and cannot send sparse gradients between GPUs."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric, self.worker = fabric, Worker(fabric.global_rank, fabric.world_size)

    def fabric(self, device: str) -> Fabric:
        return self._fabric

    def broadcast(self, value: T) -> T:
        with _peer_errors():
            return self._fabric.broadcast(value)

    def on_rank_zero(self, work: Callable[[], T]) -> T:
        outcome: Any = None
        if self.is_rank_zero:
            try:
                outcome = work()
            except SparrecError as error:
                outcome = error
        if isinstance(outcome := self.broadcast(outcome), SparrecError):
            raise outcome
        return outcome

    def all_gather(self, value: T) -> list[T]:
        values = [value] * self.worker.size
        with _peer_errors():
            distributed.all_gather_object(values, value)
        return values

    def broadcast_tensors(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            sent = tensor.contiguous()
            with _peer_errors():
                distributed.broadcast(sent, 0)
            tensor.copy_(sent)

    def average_gradients(self, parameters: Iterable[Tensor]) -> None:
        """A weight that no process used keeps no gradient, so that its optimiser skips it, as in one process."""
        parameters, dense = list(parameters), []
        for weights in parameters:
            if weights.grad is not None and weights.grad.is_sparse:
                weights.grad = weights.grad.coalesce()
        kinds = self._all_gather(torch.tensor([_kind(weights.grad) for weights in parameters]))
        for weights, counts in zip(parameters, kinds.T.tolist(), strict=True):
            if _DENSE in counts:
                weights.grad = torch.zeros_like(weights) if weights.grad is None else weights.grad.to_dense()
                dense.append(weights.grad)
            elif max(counts) != _ABSENT:
                weights.grad = self._sparse_mean(weights, counts)
        if dense:
            sums = torch.cat([gradient.flatten() for gradient in dense])
            with _peer_errors():
                distributed.all_reduce(sums)
            for gradient, mean in zip(
                dense, sums.div_(self.worker.size).split([*map(torch.numel, dense)]), strict=True
            ):
                gradient.copy_(mean.view_as(gradient))

    def _sparse_mean(self, table: Tensor, counts: list[int]) -> Tensor:
        """Only the rows that were used travel, so a step's cost does not grow with the catalogue."""
        rows = table.new_full((max(1, *counts),), -1, dtype=torch.int64)
        values = table.new_zeros(len(rows), *table.shape[1:])
        if table.grad is not None:
            own = counts[self.worker.rank]
            rows[:own], values[:own] = table.grad.indices()[0], table.grad.values()
        rows, values = self._all_gather(rows), self._all_gather(values)
        used = rows >= 0
        means = values[used] / self.worker.size
        return torch.sparse_coo_tensor(rows[used][None], means, table.shape, check_invariants=False).coalesce()

    def _all_gather(self, tensor: Tensor) -> Tensor:
        parts = tensor.new_empty(self.worker.size, *tensor.shape)
        with _peer_errors():
            distributed.all_gather(list(parts), tensor)
        return parts


def _kind(gradient: Tensor | None) -> int:
    return _ABSENT if gradient is None else len(gradient.values()) if gradient.is_sparse else _DENSE


@contextmanager
def _peer_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise PeerLostError(
            f"Another process of this job failed or cannot be reached, so training stopped. {how_to_resume()} ({error})"
        ) from error
