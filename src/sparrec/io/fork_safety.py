"""A forked process has none of its parent's threads, and Polars would wait for them for ever."""

import multiprocessing
import os
import threading
from functools import cache

import polars as pl

from sparrec.errors import InputError

TIMEOUT_SECONDS = 5  # seconds, for a sum of two numbers
_IMPORTED_BY = os.getpid()


def check_fork_safety() -> None:
    may_be_forked = os.getpid() != _IMPORTED_BY or multiprocessing.parent_process() is not None
    if may_be_forked and not _polars_responds(os.getpid()):
        raise InputError(
            "Tables cannot be read in a process that was forked after Polars had run. Start workers with "
            "multiprocessing.get_context('spawn'), or let the parent read nothing before it forks."
        )


@cache
def _polars_responds(_process: int) -> bool:
    sums = pl.LazyFrame({"a": [1, 2]}).select(pl.col("a").sum(), most=pl.col("a").max())
    probe = threading.Thread(target=sums.collect, daemon=True)
    probe.start()
    probe.join(TIMEOUT_SECONDS)
    return not probe.is_alive()
