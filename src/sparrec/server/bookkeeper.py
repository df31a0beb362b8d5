"""Keeps the store's daily figures up to date, and lets old rows expire, in steps too short to hold up a write."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from sparrec.data.clock import DAY, SECOND
from sparrec.errors import InputError
from sparrec.evaluation.ab import stage_of
from sparrec.server.model_pool import ModelPool
from sparrec.server.store_client import StoreClient
from sparrec.store import StoreUnavailable, now

STEP_SECONDS = 0.1
FEWEST_ROWS, MOST_ROWS = 100, 50_000  # in a step
EXPIRE_EVERY = 60  # seconds
OTHERS_LAG = SECOND  # within which the other servers have stored their lists


class Retention(NamedTuple):
    """In days. Without one, those rows are kept for good."""

    lists: float | None = None
    events: float | None = None

    def check(self) -> None:
        for name, days in self._asdict().items():
            if days is not None and not 0 < days < math.inf:
                raise InputError(f"--keep-{name} is a number of days above 0. It is {days}. To keep all, leave it out.")

    def cutoffs(self) -> list[int | None]:
        return [None if days is None else int(max(0, now() - days * DAY)) for days in self]


class Bookkeeper:
    def __init__(self, store_client: StoreClient, pool: ModelPool, keep: Retention, stopped: threading.Event) -> None:
        self._store_client, self._pool, self.keep, self._stopped = store_client, pool, keep, stopped
        self._rows, self._expired = 2000, -math.inf
        self.problem: str | None = None  # why the last step failed

    def work(self) -> None:
        """Until nothing is left. It rests as long as it works, so that writers of any server get their turns."""
        with suppress(StoreUnavailable):
            self._in_steps(partial(self._count, lag=OTHERS_LAG))
            if any(self.keep) and time.monotonic() - self._expired > EXPIRE_EVERY:
                self._in_steps(self._expire)
                self._expired = time.monotonic()

    def catch_up(self) -> None:
        """One step, which is all that it takes unless an old store is still being counted."""
        with suppress(StoreUnavailable):
            if self._store_client.healthy:
                self._step(self._count)

    def _count(self, rows: int, lag: int = 0) -> bool:
        until = now() - lag
        self._store_client.flush()
        values = {
            name: value for arm in self._pool.arms[::-1] for name, value in arm.served.model.log.options.values.items()
        }
        return self._store_client.store.count_more(partial(stage_of, values=values), rows, until)

    def _expire(self, rows: int) -> bool:
        lists_before, events_before = self.keep.cutoffs()
        return self._store_client.store.expire_more(lists_before, events_before, rows)

    def _in_steps(self, step: Callable[[int], bool]) -> None:
        while self._store_client.healthy and self._step(step) and not self._stopped.wait(STEP_SECONDS):
            pass

    def _step(self, step: Callable[[int], bool]) -> bool:
        """Its size follows the time that the last one took."""
        began, rows = time.monotonic(), self._rows
        try:
            more = step(rows)
        except StoreUnavailable as error:
            self._rows, self.problem = max(FEWEST_ROWS, rows // 4), str(error)
            raise
        self.problem = None
        if more:
            fitting = rows * min(2, STEP_SECONDS / max(1e-3, time.monotonic() - began))
            self._rows = int(min(max(fitting, FEWEST_ROWS), MOST_ROWS))
        return more
