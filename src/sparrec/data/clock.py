"""What a log's times say: when "now" is, and how long its items live."""

import numpy as np

from sparrec.data.ragged import blocks

SECOND = 1_000_000  # times are whole microseconds since 1970, in UTC
DAY = 86_400 * SECOND

FEW, LEAST_GAP = 0.01, 2  # so few events are strays after a pause of so many days, if the log has none like it
MANY, VAST_GAP = 0.2, 3650  # and so many after so many
NEWEST, LEAST_NEWEST, MOST_SAMPLED = 0.2, 200, 1_000_000  # the events that tell how long items live


def present(times: np.ndarray) -> int:
    """The latest time, strays aside: a few events far beyond the rest have a wrong date, and are not the present."""
    parts = [np.unique(times[block] // DAY, return_counts=True) for block in blocks(len(times))]
    days, rows = np.unique(np.concatenate([days for days, _ in parts]), return_inverse=True)
    so_far = np.bincount(rows, np.concatenate([counts for _, counts in parts])).cumsum()
    first = so_far.searchsorted(FEW * len(times), "right")  # the oldest may be wrong too
    later, gaps, spans = len(times) - so_far[first:-1], np.diff(days[first:]), days[first:-1] - days[first]
    longest_yet = np.maximum.accumulate(np.append(0, gaps))[:-1]
    few = later <= max(FEW * len(times), min(3, len(times) // 20))
    strays = few & (gaps > np.maximum(np.maximum(spans / 10, 3 * longest_yet), LEAST_GAP))
    strays |= (later <= max(1, MANY * len(times))) & (gaps > np.maximum(spans, VAST_GAP))
    if not strays.any():
        return int(times.max())
    return int(times.max(where=times < (days[first + strays.argmax()] + 1) * DAY, initial=times.min()))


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
