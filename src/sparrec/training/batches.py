"""An epoch of shuffled rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sparrec.training.process_group import ALONE, Worker


class Shuffled:
    """Deals `count` rows into batches of about `size`. `build` makes one from its rows and its own random numbers."""

    def __init__(
        self, count: int, size: int, build: Callable[[np.ndarray, np.random.Generator], Any], rng: np.random.Generator
    ) -> None:
        self.parts = np.array_split(rng.permutation(count), max(1, -(-count // size)))
        self.build, self.seed = build, int(rng.integers(2**62))

    def __len__(self) -> int:
        return len(self.parts)

    def __getitem__(self, step: int) -> Any:
        return self.part(step, ALONE)

    def part(self, step: int, worker: Worker) -> Any:
        rows = self.parts[step]
        return self.build(rows[worker.rows(len(rows))], worker.rng(self.seed, step))
