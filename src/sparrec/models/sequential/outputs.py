"""The policy's output after each of some histories, by the route that suits their number."""

import os
from collections.abc import Iterator

import numpy as np
import torch

from sparrec.data import EventLog, Queries
from sparrec.data.clock import SECOND
from sparrec.models.sequential.batches import latest_windows, padded_width
from sparrec.nn.numpy_policy import NumpyPolicy, Window
from sparrec.nn.policy import Policy, PolicyOutput
from sparrec.nn.windows import Windows

EVENTS_AT_ONCE = 4096
FEW, SMALL_BATCH = 4, 32  # histories
LONG = 64  # events


def outputs(policy: Policy, queries: Queries, limit: int, most: int) -> Iterator[tuple[np.ndarray, PolicyOutput]]:
    """For the rows of at `most` so many queries at a time, from the latest `limit` events of each."""
    lengths = np.minimum(queries.ends - queries.starts, limit)
    if _suit_numpy(lengths):
        yield np.arange(len(queries)), one_by_one(policy, queries, limit)
    else:
        for rows in _chunks(lengths, limit, most):
            yield rows, together(policy, queries[rows], limit)


def one_by_one(policy: Policy, queries: Queries, limit: int) -> PolicyOutput:
    if (twin := NumpyPolicy.of(policy, limit)) is None:
        return together(policy, queries, limit)
    bounds = zip(queries.starts.tolist(), queries.ends.tolist(), strict=True)
    return twin.latest([_window(queries.log, slice(max(start, end - limit), end)) for start, end in bounds])


def together(policy: Policy, queries: Queries, limit: int) -> PolicyOutput:
    device, (windows, counts) = policy.tower.offsets.device, latest_windows(queries, limit)
    return policy.latest(Windows(*(part.to(device) for part in windows)), counts.to(device))


def _suit_numpy(lengths: np.ndarray) -> bool:
    """A few histories do, and so does a small batch of long ones, which would need padding."""
    # A batch goes on in PyTorch, whose threads would wait for the cores on which NumPy's still spin.
    if len(lengths) < 2 or (torch.get_num_threads() > 1 and os.environ.get("OPENBLAS_NUM_THREADS") != "1"):
        return len(lengths) == 1
    return len(lengths) <= FEW or (len(lengths) <= SMALL_BATCH and lengths.mean() >= LONG)


def _window(log: EventLog, events: slice) -> Window:
    items = log.items[events]
    seconds = (
        np.zeros(len(items), np.int64) if log.times is None else (log.times[events] - log.times[events.start]) // SECOND
    )
    return Window(items, log.kinds[events], log.visits[events], seconds)


def _chunks(lengths: np.ndarray, limit: int, most: int) -> Iterator[np.ndarray]:
    """Groups of queries of like length, small enough to stay in the cache."""
    order, last = np.argsort(lengths, kind="stable"), len(lengths)
    while last:
        width = padded_width(int(lengths[order[last - 1]]), limit)
        first = max(0, last - max(1, min(most, EVENTS_AT_ONCE // width)))
        yield order[first:last]
        last = first
