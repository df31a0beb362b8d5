"""Synthetic queries: histories of people who are in no log: a newcomer's stand-ins, and simulated visitors."""

import numpy as np

from sparrec.data import EventLog, Ids, Queries
from sparrec.data.ragged import offsets_of


def synthetic_queries(log: EventLog, items: np.ndarray, lengths: np.ndarray, kind: int) -> Queries:
    """Each history is one visit, with so many of these rows of the log's catalogue, as events of one `kind`."""
    return Queries.whole(
        EventLog(
            users=Ids([str(row) for row in range(len(lengths))]),
            catalog=log.catalog,
            event_types=log.event_types,
            offsets=offsets_of(lengths),
            items=items.astype(np.int32),
            kinds=np.full(len(items), kind, dtype=np.int16),
            visits=np.repeat(np.arange(len(lengths), dtype=np.int32), lengths),
            baskets=np.arange(len(items), dtype=np.int32),
        )
    )
