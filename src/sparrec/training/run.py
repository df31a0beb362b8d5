"""How a model is trained, as opposed to what the model is, and the record of how it went."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sparrec.data.splits import Cases
from sparrec.errors import InputError
from sparrec.spelling import option
from sparrec.training.process_group import ProcessGroup, Worker


@dataclass
class PhaseRecord:
    name: str
    epochs: list[dict[str, float]] = field(default_factory=list)  # mean losses, diagnostics, validation, seconds
    best_epoch: int = 0  # whose weights were kept, counted from 1; 0 if those from before the phase were
    before: float | None = None  # the validation score of those
    steps: int = 0
    stopped_by: Literal["epochs", "validation", "time"] = "epochs"


@dataclass(frozen=True)
class UpdateRecord:
    time: str  # ISO 8601, in UTC
    source: str
    events: int  # that were new, as were so many of the next two
    users: int
    items: int
    erased: int  # users
    seconds: float
    cases: int  # of validation, one for each user
    before: float | None  # NDCG@10 on those, of the model that it began from
    after: float | None
    forced: bool = False  # whether it was kept although it validated clearly worse


@dataclass
class Run:
    seed: int = 0
    device: str = "auto"
    precision: str = "auto"
    time_limit: float | None = None
    checkpoint: Path | None = None
    resume: bool = False
    progress: bool = True
    started: float = field(default_factory=time.monotonic)
    on_epoch: Callable[[str, float], None] | None = None  # hears the phase and its validation score; may raise to stop
    process_group: ProcessGroup = field(default_factory=ProcessGroup)
    refit_follows: bool = False  # whether events are held out, to be learned afterwards
    cases: int = 0  # of validation. A time limit can make them fewer, so a resumed run may have others.
    validation: Cases | None = None  # those cases, for a phase that has a measure of its own

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**63:
            raise InputError(f"{option('seed')} must be a whole number from 0 to 2^63. It is {self.seed}.")
        if self.time_limit is not None and not self.time_limit > 0:
            raise InputError(f"{option('time_limit')} must be above 0 seconds. It is {self.time_limit}.")
        if self.resume and self.checkpoint is None:
            raise InputError("To resume, name the earlier run's file with checkpoint=.")

    def seconds_left(self, share: float = 1.0) -> float:
        """Until this share of the time limit is used up, by the clock of rank 0."""
        if self.time_limit is None:
            return math.inf
        return self.process_group.broadcast(self.started + share * self.time_limit - time.monotonic())


def process_group_of(worker: Worker, device: str) -> ProcessGroup:
    if worker.size == 1:
        return ProcessGroup()
    from sparrec.training.distributed import joined  # which needs Fabric

    return joined(device)
