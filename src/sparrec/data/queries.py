"""What a model is asked: the histories to continue."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sparrec.data.log import EventLog
from sparrec.data.ragged import spans

NO_ITEM = -1


@dataclass(frozen=True, eq=False)
class Queries:
    """Query i is the history of `users[i]` up to, and without, position `ends[i]` of the log."""

    log: EventLog
    users: np.ndarray
    ends: np.ndarray

    @classmethod
    def whole(cls, log: EventLog, users: np.ndarray | None = None) -> Self:
        users = np.arange(len(log.users)) if users is None else users
        return cls(log, users, log.offsets[users + 1])

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.log, self.users[rows], self.ends[rows])

    @property
    def starts(self) -> np.ndarray:
        return self.log.offsets[self.users]

    def events(self, latest: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The query and the log position of every event in these histories, or of the `latest` in each."""
        starts = self.starts if latest is None else np.maximum(self.starts, self.ends - latest)
        return spans(starts, self.ends)

    def liked(self, length: int) -> np.ndarray:
        """Queries × length: each history's latest items with a value, newest last, after NO_ITEM where it has fewer."""
        items, counts = self.log.trail
        places = counts[self.ends][:, None] + np.arange(-length, 0)
        present = places >= counts[self.starts][:, None]
        states = np.full(places.shape, NO_ITEM, dtype=np.int64)
        states[present] = items[places[present]]
        return states
