"""Each item's count as of any time, with events that fade."""

import numpy as np

from sparrec.data import EventLog

APART = 60.0  # in a sum of logarithms, what is so much smaller counts for nothing


class FadedCounts:
    """Running sums are kept as logarithms, which cannot overflow. Each item's start far above the last one's."""

    def __init__(self, log: EventLog, unit: float, half_lives: np.ndarray) -> None:
        assert log.times is not None
        order = np.argsort(log.times, kind="stable")
        self._times, self._unit, self._rates = log.times[order], unit, np.append(0, np.log(2) / half_lives)
        self._keys = np.sort(log.items[order].astype(np.int64) << 32 | np.arange(len(log)))  # by item, then by time
        logs = self._clock(self._times)[:, None] * self._rates
        self._steps = logs[-1] + APART
        self._totals = np.logaddexp.accumulate(logs)
        self._sums = np.logaddexp.accumulate(logs[self._keys & 0xFFFFFFFF] + (self._keys >> 32)[:, None] * self._steps)

    def until(self, times: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For each time's items: their plain and faded counts, those of all items, and their newest and oldest ages."""
        events, clock = self._times.searchsorted(times, "right")[:, None], self._clock(times)[:, None]
        firsts, ends = (self._keys.searchsorted(items.astype(np.int64) << 32 | bound) for bound in (0, events))
        met, fading = ends > firsts, clock[..., None] * self._rates
        sums = np.where(met[..., None], self._sums[ends - 1] - items[..., None] * self._steps - fading, -np.inf)
        totals = np.where(events[..., None] > 0, self._totals[events - 1] - fading, -np.inf)
        newest, oldest = (
            clock - self._clock(self._times[self._keys.take(at, mode="clip") & 0xFFFFFFFF]) for at in (ends - 1, firsts)
        )
        return np.exp(sums), np.exp(totals), np.where(met, newest, np.inf), np.where(met, oldest, 0)

    def _clock(self, times: np.ndarray) -> np.ndarray:
        return (times - self._times[0]) / self._unit
