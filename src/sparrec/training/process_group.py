"""The processes that train one model together. This is the usual case, of one; `distributed.py` has that of several."""

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from sparrec.errors import InputError

if TYPE_CHECKING:
    from lightning_fabric import Fabric
    from torch import Tensor

T = TypeVar("T")
_INTERACTIVE_STEP = (str(0xFFFFFFFA), "-6")  # the number that Slurm keeps for it, unsigned and signed


class Worker(NamedTuple):
    """One of `size` processes."""

    rank: int = 0
    size: int = 1

    def rows(self, count: int) -> slice:
        """Its part of a batch. None goes empty: in a batch too small to go round, some take the same row."""
        first = count * self.rank // self.size
        return slice(first, max(first + 1, count * (self.rank + 1) // self.size))

    def rng(self, seed: int, step: int) -> np.random.Generator:
        return np.random.default_rng([seed, step, self.rank] if self.rank else [seed, step])


ALONE = Worker()


def launched(devices: int | None = None) -> Worker:
    """This process, as torchrun or srun started it. With `devices` of 1 it stays alone all the same."""
    worker = ALONE
    if "TORCHELASTIC_RUN_ID" in os.environ:
        worker = Worker(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    elif "SLURM_STEP_NUM_TASKS" in os.environ and not _in_slurm_shell():  # SLURM_NTASKS is also set outside srun
        worker = Worker(int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_STEP_NUM_TASKS"]))
    if devices not in (None, 1, worker.size):
        raise InputError(
            f"{devices} devices need {devices} processes, and {worker.size} of them run. "
            f"Leave the count out, or start them with `torchrun --nproc-per-node {devices}`."
        )
    return ALONE if devices == 1 else worker


def _in_slurm_shell() -> bool:
    """Whether someone typed this into the shell of `salloc` or `srun --pty`, so that no other task runs it.

    The tasks of an `srun` that is started from such a shell inherit its variables, but not its terminal.
    """
    if os.environ.get("SLURM_STEP_ID") in _INTERACTIVE_STEP:
        return True
    is_the_task = os.environ.get("SLURM_TASK_PID") == str(os.getpid())
    return "SLURM_PTY_PORT" in os.environ and not is_the_task and any(map(os.isatty, range(3)))


class ProcessGroup:
    """Each method waits for all members, so all must call the same ones in the same order."""

    worker = ALONE

    @property
    def is_rank_zero(self) -> bool:
        return self.worker.rank == 0

    def fabric(self, device: str) -> "Fabric":
        # Fabric takes a second to import, and inference needs none of it.
        from lightning_fabric import Fabric
        from lightning_fabric.plugins.environments import LightningEnvironment

        return Fabric(accelerator=device, devices=1, plugins=LightningEnvironment())

    def broadcast(self, value: T) -> T:
        """Rank 0's value. Whatever decides the course of training goes through here."""
        return value

    def on_rank_zero(self, work: Callable[[], T]) -> T:
        """Only rank 0 does the work. All get its result, or its error."""
        return work()

    def all_gather(self, value: T) -> list[T]:
        """Each member's value, by rank."""
        return [value]

    def broadcast_tensors(self, tensors: Iterable["Tensor"]) -> None:
        """In place."""

    def average_gradients(self, parameters: Iterable["Tensor"]) -> None:
        """Leaves every member with the same gradients, so that their weights stay the same."""
