"""A cold-start split: holding out whole items, to see whether a model finds the people who like them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparrec.data.log import EventLog
from sparrec.data.splits import Split, check_share


@dataclass(frozen=True, eq=False)
class NewItems:
    log: EventLog
    items: np.ndarray  # rising rows of the catalogue

    @cached_property
    def split(self) -> Split:
        """All events of these items are held out, wherever they stand in a history."""
        return Split(self.log, np.isin(self.log.items, self.items), "items")

    @cached_property
    def fans(self) -> tuple[np.ndarray, np.ndarray]:
        """A place in `items` and a user, once for each user who liked that item. Sorted by both."""
        log = self.log
        events = np.flatnonzero(self.split.held & (log.values > 0))
        pairs = np.unique(np.searchsorted(self.items, log.items[events]) << 32 | log.owners[events])
        return pairs >> 32, pairs & 0xFFFFFFFF


def by_item(log: EventLog, share: float = 0.2, seed: int = 0, most: int | None = None) -> NewItems:
    """A random `share` of the items that someone liked, rounded down, and at `most` so many."""
    check_share(share)
    liked = np.random.default_rng(seed).permutation(np.unique(log.items[log.values > 0]))
    return NewItems(log, np.sort(liked[: int(share * len(liked))][:most]).astype(np.int64))
