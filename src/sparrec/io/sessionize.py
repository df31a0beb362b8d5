"""Sessionization: sorting events, and finding their baskets and visits."""

from dataclasses import dataclass

import numpy as np

from sparrec.data.clock import SECOND
from sparrec.data.ragged import run_starts


@dataclass(frozen=True, eq=False)
class Sessionized:
    rows: np.ndarray  # the table's row for each event; the other arrays are in this order already
    times: np.ndarray | None
    baskets: np.ndarray
    visits: np.ndarray


def sessionize(
    users: np.ndarray,
    times: np.ndarray | None,
    orders: np.ndarray,
    sessions: np.ndarray,
    visit_gap: float,
    sequence: np.ndarray | None = None,
) -> Sessionized:
    """By user, then time, then sequence, then row. `orders` and `sessions` are numbers, with -1 for none."""
    keys = [key for key in (sequence, times, users) if key is not None]
    rows = np.lexsort(keys) if keys[1:] else np.argsort(users, kind="stable")

    # Every row of an order moves up to the order's first row, and takes its time and session.
    anchors = np.arange(len(rows))
    if len(ordered := np.flatnonzero(orders[rows] >= 0)):
        _, firsts, groups = np.unique(_pairs(users, orders)[rows[ordered]], return_index=True, return_inverse=True)
        anchors[ordered] = ordered[firsts][groups]
        moved = np.argsort(anchors, kind="stable")
        rows, anchors = rows[moved], rows[anchors[moved]]
    else:
        anchors = rows

    sessions = sessions[anchors]
    new_visit = run_starts(users[rows]) | run_starts(sessions)
    if times is not None:
        times = times[anchors]
        new_visit[1:] |= (np.diff(times) > visit_gap * 60 * SECOND) & (sessions[1:] < 0)
    return Sessionized(rows, times, _numbered(run_starts(anchors)), _numbered(new_visit))


def number_lists(users: np.ndarray, lists: np.ndarray) -> np.ndarray:
    """One number for each list of each user, rising by first appearance, and -1 for none."""
    shown = lists >= 0
    _, firsts, groups = np.unique(_pairs(users, lists)[shown], return_index=True, return_inverse=True)
    numbers = np.full(len(lists), -1, dtype=np.int32)
    numbers[shown] = np.argsort(np.argsort(firsts))[groups]
    return numbers


def _pairs(users: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return users.astype(np.int64) << 32 | groups


def _numbered(starts: np.ndarray) -> np.ndarray:
    return np.cumsum(starts, dtype=np.int32) - 1
