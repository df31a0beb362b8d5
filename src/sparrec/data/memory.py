"""Refusing work that cannot fit in memory, before the system ends it without a word."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from sparrec.errors import InputError
from sparrec.spelling import either, option

VARIABLE = "SPARREC_MEMORY_GB"
EVENT_BYTES = 8  # that any fitting keeps in memory, beside the arrays on disk
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def capacity() -> float:
    """The bytes that the machine or the container has, whoever is using them now. Unlimited where that is unknown."""
    if stated := os.environ.get(VARIABLE):
        if not stated.replace(".", "", 1).isdecimal():
            raise InputError(f"{VARIABLE} must be a number of gigabytes, such as 16. It is {stated!r}.")
        return float(stated) * 1e9
    return _detected()


@cache  # every request asks
def _detected() -> float:
    limits = [float("inf")]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in map(Path, _CONTAINER_LIMITS):
        if os.access(path, os.R_OK) and (limit := path.read_text().strip()).isdecimal():
            limits.append(int(limit))
    return min(limits)


def require_room_for(name: str, events: int, needs: Mapping[str, float]) -> None:
    """For fitting a model. `needs` are the least bytes that each setting, such as `dim=64`, costs."""
    remedies = {f"Lower {need}{either(python='', command=', with --set')}.": size for need, size in needs.items()}
    remedies[f"Name fewer files, or leave some events out with {option('ignore_events')}."] = events * EVENT_BYTES
    require_memory(
        sum(remedies.values()), f"Training {name} on {events:,} events", max(remedies, key=remedies.__getitem__)
    )


def require_memory(needed: float, work: str, remedy: str) -> None:
    """`needed` is a lower bound in bytes, so that no work is refused that would fit."""
    if needed > (limit := capacity()):
        raise InputError(
            f"{work} needs at least {needed / 1e9:,.2f} GB of memory, and there are {limit / 1e9:,.2f} GB. {remedy} "
            f"If there is more, or enough swap, set the environment variable {VARIABLE} to that."
        )
