"""One span of time, shared among the runs of a comparison."""

import math
import time
from collections.abc import Callable

from sparrec.errors import InputError, TrainingError
from sparrec.spelling import either

TRAINING_SHARE = 0.85  # of a run's time; the rest is for answering
OVERRUN = 1.5  # times its seconds of training, for which any run may go on


class Budget:
    """Each run gets an equal part of what is left, so that a quick one passes its time on."""

    def __init__(self, seconds: float | None, runs: int) -> None:
        if seconds is not None and not seconds > 0:
            raise InputError(
                f"The time budget ({either(python='budget', command='--time-limit')}) must be above 0 seconds. "
                f"It is {seconds}."
            )
        self._end = time.monotonic() + (math.inf if seconds is None else seconds)
        self._runs = runs
        self._granted: dict[str, float] = {}

    def grant(self, group: str) -> float:
        """The next run's seconds of training, or 0 if time is up. Runs of one group get the same."""
        left = max(0.0, self._end - time.monotonic())
        part = TRAINING_SHARE * left / max(1, self._runs)
        self._runs -= 1
        return self._granted.setdefault(group, part) if left else 0.0

    def watcher(self, granted: float) -> Callable[[], None]:
        """Ends a run that is far past its own time, once it has also used half of all that was left."""
        began = time.monotonic()
        allowed = max(OVERRUN * granted, (self._end - began) / 2)

        def check() -> None:
            if (taken := time.monotonic() - began) > allowed:
                raise TrainingError(f"It ran out of time, and was stopped after {taken:.0f} seconds.")

        return check

    def charge(self, seconds: float) -> None:
        """Counts the time of a run from before an interruption."""
        self._end -= seconds
