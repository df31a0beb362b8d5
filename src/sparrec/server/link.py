"""The server's side of the store: it notices when the database goes and comes, and records lists in bulk."""

import threading
from collections.abc import Collection, Mapping, Sequence

from sparrec.server import limits
from sparrec.server.faults import Overloaded
from sparrec.server.metrics import Metrics
from sparrec.server.work import Lane, logger
from sparrec.store import Event, Item, ServedList, Store, StoreUnavailable, fingerprint


class Link:
    def __init__(self, url: str, shares: Mapping[str, float], metrics: Metrics) -> None:
        self.url, self._shares, self._metrics = url, shares, metrics
        self._store: Store | None = None
        self._reader = Lane("reader", 2)
        self._erased: set[str] = set()
        self._erasures_cursor = self._items_cursor = 0
        self._unrecorded: list[ServedList] = []
        self._unrecorded_items = 0
        self._recording, self._flushing = threading.Lock(), threading.Lock()
        self.was_reached = False  # until then, nobody knows who was erased
        self.trouble: str | None = "The store has not been reached yet."

    @property
    def degraded(self) -> bool:
        return self.trouble is not None

    @property
    def store(self) -> Store:
        """Refuses at once while the database is away, so that no request waits for it."""
        if self._store is None or self.degraded:
            raise StoreUnavailable(self.trouble)
        return self._store

    def follow(self) -> list[Item]:
        """Takes in what any server has erased since the last call, and gives the items that have changed."""
        try:
            self._store = store = self._store or Store(self.url)
            if not self.was_reached:
                store.set_shares(self._shares)
            for erasure in store.erasures_after(self._erasures_cursor):
                self._erased.add(erasure.fingerprint)
                self._erasures_cursor = erasure.cursor
            items = store.items_after(self._items_cursor)
        except StoreUnavailable as error:
            self._lose(str(error))
            return []
        if self.degraded and self.was_reached:
            logger.info("The store is back.")
        self.was_reached, self.trouble = True, None
        self._items_cursor = items[-1].cursor if items else self._items_cursor
        return items

    def may_recall(self, user: str) -> bool:
        """Whether what a model file holds of this user may be used."""
        return self.was_reached and not (self._erased and fingerprint(user) in self._erased)

    def recent(self, users: Collection[str]) -> tuple[dict[str, list[Event]], bool]:
        """The users' latest events, and whether the answer must do without them."""
        if users and not self.degraded:
            try:
                reading = self._reader.submit(self.store.recent_events, users, limits.HISTORY)
                return reading.result(limits.READ_SECONDS), False
            except (StoreUnavailable, TimeoutError, Overloaded) as error:
                self._lose(str(error) or f"The store did not answer within {limits.READ_SECONDS} seconds.")
                return {}, True
        return {}, self.degraded

    def record(self, served: ServedList) -> bool:
        """False if there is no room, as the store has been away for long."""
        with self._recording:
            if fits := self._unrecorded_items + len(served.items) < limits.UNRECORDED_ITEMS:
                self._unrecorded.append(served)
                self._unrecorded_items += len(served.items) + 1
        if not fits:
            self._metrics.unrecorded.inc()
        return fits

    def flush(self) -> None:
        """When it returns, every list that was recorded before the call is in the store."""
        with self._flushing:
            if lists := self._unrecorded.copy():
                self.store.add_lists(lists)
                with self._recording:
                    del self._unrecorded[: len(lists)]
                    self._unrecorded_items -= sum(len(served.items) + 1 for served in lists)

    def add_events(self, events: Sequence[Event]) -> int:
        if any(event.list_id for event in events):  # a reaction is never in the store without its list
            self.flush()
        stored = self.store.add_events(events)
        self._metrics.events.inc(stored)
        return stored

    def erase(self, user: str) -> dict[str, int]:
        self.flush()
        counts = self.store.erase(user)
        self._erased.add(fingerprint(user))
        return counts

    def close(self) -> None:
        try:
            self.flush()
        except StoreUnavailable:
            logger.warning("The store is away, so %s served lists stay unrecorded.", f"{len(self._unrecorded):,}")
        self._reader.close()
        if self._store:
            self._store.close()

    def _lose(self, trouble: str) -> None:
        if not self.degraded:
            logger.warning("%s Until it is back, lists are marked as degraded and writes get 503.", trouble)
        self.trouble = trouble
