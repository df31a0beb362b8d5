"""Taking some users' histories out of a log, and putting longer ones back. Neither sorts any event."""

from dataclasses import replace

import numpy as np

from sparrec.data.append import Arrays, end_to_end
from sparrec.data.log import EventLog
from sparrec.data.ragged import offsets_of, run_starts, spans


def histories_of(log: EventLog, users: np.ndarray, latest: np.ndarray | int | None = None) -> EventLog:
    """Of these users alone, numbered anew, with each one's `latest` events or all. No other event is read."""
    ends = log.offsets[users + 1]
    starts = log.offsets[users] if latest is None else np.maximum(log.offsets[users], ends - latest)
    offsets, keys = offsets_of(ends - starts), [log.users.keys[user] for user in users]
    arrays = _gathered(log.arrays, spans(starts, ends)[1], offsets)
    return replace(log, users=replace(log.users, keys=keys), offsets=offsets, **arrays)


def with_histories(log: EventLog, users: np.ndarray, histories: EventLog) -> EventLog:
    """With `histories`, which are numbered like it, in place of those of these users. Their description holds.

    What takes a sort of all events to work out is carried over.
    """
    starts, lengths = log.offsets[:-1].copy(), log.lengths
    starts[users], lengths[users] = len(log) + histories.offsets[:-1], histories.lengths
    events, offsets = spans(starts, starts + lengths)[1], offsets_of(lengths)
    both = end_to_end(log.arrays, histories.arrays)
    whole = replace(histories, users=log.users, offsets=offsets, **_gathered(both, events, offsets))

    parts = (log, 1), (histories_of(log, users), -1), (histories, 1)
    repeats = sum(sign * round(part.repeat_share * np.count_nonzero(part.in_state)) for part, sign in parts)
    vars(whole)["repeat_share"] = repeats / max(1, int(np.count_nonzero(whole.in_state)))
    if "earlier" in vars(log):
        earlier = np.append(log.earlier, np.where(histories.earlier < 0, -1, len(log) + histories.earlier))[events]
        vars(whole)["earlier"] = np.where(earlier < 0, -1, earlier - events + np.arange(len(events)))
    return whole


def _gathered(arrays: Arrays, events: np.ndarray, offsets: np.ndarray) -> Arrays:
    gathered = {name: array[events] for name, array in arrays.items()}
    for name in ("visits", "baskets"):
        starts = run_starts(gathered[name])
        starts[offsets[offsets < len(events)]] = True
        gathered[name] = starts.cumsum(dtype=np.int32) - 1
    return gathered
