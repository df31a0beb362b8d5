"""Appending later events to a log: the one rule that a warm start, evaluation and the server share."""

from dataclasses import replace
from typing import Any

import numpy as np

from sparrec.data.clock import SECOND
from sparrec.data.ids import Ids
from sparrec.data.log import EventLog
from sparrec.data.ragged import offsets_of, run_starts

Arrays = dict[str, Any]  # by the names of `EventLog`'s fields
MISSING = {"f": np.nan, "i": -1, "b": False}  # by the kind of a column's dtype


def append(past: EventLog, later: EventLog, rows: np.ndarray) -> tuple[EventLog, np.ndarray]:
    """One log of both, and the position that each of its events has in the two laid end to end.

    `later` is numbered like `past`, and `rows` gives each of its users' row in `past`. Both have times, or neither.
    No duplicate is dropped, and shown lists keep their numbers.
    """
    owners = np.concatenate([past.owners, rows[later.owners]])
    sessions = "session_id" in later.report.columns
    arrays, order = append_arrays(past.arrays, later.arrays, owners, later.options.visit_gap, sessions)
    offsets = offsets_of(np.bincount(owners, minlength=len(past.users)))
    return replace(past, offsets=offsets, event_types=later.event_types, **arrays), order


def append_arrays(
    past: Arrays, later: Arrays, owners: np.ndarray, visit_gap: float, sessions: bool = False
) -> tuple[Arrays, np.ndarray]:
    """`append` on the logs' `arrays`. `owners` has the user of each event of `past`, and then of `later`.

    A user's events are put in order of time, those of `past` first at a tie. A log keeps no order or session ids. So
    where the two meet a basket always ends, and a visit ends with a pause, or without times if `later` had `sessions`.
    """
    both = end_to_end(past, later)
    order = np.lexsort((both["times"], owners)) if "times" in both else np.argsort(owners, kind="stable")
    both = {name: array[order] for name, array in both.items()}

    first, seam = run_starts(owners[order]), run_starts(order >= len(past["items"]))
    new_visit, at, times = run_starts(both["visits"]), seam.nonzero()[0], both.get("times")
    new_visit[at] = sessions if times is None else times[at] - times[at - 1] > visit_gap * 60 * SECOND
    both["visits"] = (first | new_visit).cumsum(dtype=np.int32) - 1
    both["baskets"] = (first | seam | run_starts(both["baskets"])).cumsum(dtype=np.int32) - 1
    return both, order


def end_to_end(past: Arrays, later: Arrays) -> Arrays:
    """A column that one side lacks is missing there."""

    def column(side: Arrays, name: str, like: np.ndarray) -> np.ndarray:
        if name in side:
            return side[name]
        return np.full((len(side["items"]), *like.shape[1:]), MISSING[like.dtype.kind], like.dtype)

    return {
        name: np.concatenate([column(past, name, array), column(later, name, array)])
        for name, array in (past | later).items()
    }


def with_users(log: EventLog, users: Ids) -> EventLog:
    """`users` starts with the log's own. The others get an empty history."""
    return replace(log, users=users, offsets=np.pad(log.offsets, (0, len(users) - len(log.users)), mode="edge"))
