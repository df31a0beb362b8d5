"""What a log's times say: when "now" is, and how long its items live."""

import numpy as np

from sparrec.data.ragged import blocks

SECOND = 1_000_000  # times are whole microseconds since 1970, in UTC
DAY = 86_400 * SECOND
HOUR = 3600 * SECOND

SETTLED = 0.2  # the oldest events, which may be wrongly dated too, and say little of the log's pace
NEWEST, LEAST_NEWEST, MOST_SAMPLED = 0.2, 200, 1_000_000  # the events that tell how long items live


def present(times: np.ndarray) -> int:
    """The latest time, strays aside: a few events far beyond the rest have a wrong date, and are not the present."""
    parts = [np.unique(times[block] // HOUR, return_counts=True) for block in blocks(len(times))]
    hours, rows = np.unique(np.concatenate([hours for hours, _ in parts]), return_inverse=True)
    so_far, count = np.bincount(rows, np.concatenate([counts for _, counts in parts])).cumsum(), len(times)
    first = so_far.searchsorted(SETTLED * count, "right")
    hours, later = hours[first:], count - so_far[first:-1]
    pauses, spans = np.diff(hours) / 24, (hours[:-1] - hours[0]) / 24  # in days
    unusual = pauses > 3 * np.maximum.accumulate(np.append(0, pauses))[:-1]
    # The more events follow a pause, the longer it must be.
    strays = (later <= count / 1000) & (later <= 10) & unusual & (pauses > 0.25)
    strays |= (later <= max(count / 100, min(3, count // 20))) & unusual & (pauses > np.maximum(spans / 8, 2))
    strays |= (later <= count / 20) & (pauses > np.maximum(spans, 300))
    strays |= (later <= max(count / 5, 1)) & (pauses > np.maximum(spans, 3650))
    if not strays.any():
        return int(times.max())
    return int(times.max(where=times < (hours[strays.argmax()] + 1) * HOUR, initial=times.min()))


def short_life(times: np.ndarray, items: np.ndarray) -> float | None:
    """An item's median age at its events, where most of the newest events are on items that the older ones lack."""
    step = 1 + len(times) // MOST_SAMPLED
    if NEWEST * len(times) < LEAST_NEWEST:
        return None
    born = np.full(items.max() + 1, times.max())
    for block in blocks(len(times)):
        np.minimum.at(born, items[block], times[block])
    times, born = times[::step], born[items[::step]]
    cut = np.quantile(times, 1 - NEWEST, method="higher")
    newest = times >= cut
    if newest.all() or np.mean(born[newest] >= cut) <= 0.5:
        return None
    return float(np.median((times - born)[newest])) or None  # at 0, items are one-offs that nothing can foretell
