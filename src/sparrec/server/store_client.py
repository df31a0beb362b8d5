"""The server's client of the store: it notices when the database goes and comes, and records lists in bulk."""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from sparrec.server import limits
from sparrec.server.errors import Overloaded
from sparrec.server.metrics import Metrics
from sparrec.server.workers import WorkerPool, logger
from sparrec.store import Erasure, Event, Item, ServedList, Shares, Store, StoreUnavailable, fingerprint
from sparrec.store.connection import parse_url, public_name

PROBE_EVERY = 1.0  # seconds, while writes fail


class Changes(NamedTuple):
    items: list[Item]
    whole: bool = False  # whether they stand in for all earlier ones


class StoreClient:
    def __init__(self, url: str, shares: Mapping[str, float], metrics: Metrics) -> None:
        self.url, self._shares, self._metrics = url, shares, metrics
        self.name = public_name(parse_url(url))
        self._store: Store | None = None
        self._reader = WorkerPool("reader", 2)
        self._erased: set[str] = set()
        self._last_erasure: Erasure | None = None
        self._last_item: Item | None = None
        self._write_failed: float | None = None  # when, unless a probe has worked since
        self.write_problem: str | None = None
        self._unrecorded: list[ServedList] = []
        self._unrecorded_items = 0
        self._recording, self._flushing = threading.Lock(), threading.Lock()
        self._split: Shares | None = None  # as it was noted in the store
        self.serving = False  # new shares end an A/B test, so a start that fails notes none
        self.was_reached = False  # until then, nobody knows who was erased
        self.trouble: str | None = "The store has not been reached yet."

    @property
    def degraded(self) -> bool:
        return self.trouble is not None

    @property
    def healthy(self) -> bool:
        """A full disk or a locked file can still be read, so lists need not be degraded."""
        return not self.degraded and self._write_failed is None

    @property
    def store(self) -> Store:
        """Refuses at once while the database is away, so that no request waits for it."""
        if self._store is None or self.degraded:
            raise StoreUnavailable(self.trouble)
        return self._store

    def sync(self) -> Changes:
        """Takes in what any server has erased since the last call, and gives the items that have changed."""
        try:
            self._store = store = self._store or Store(self.url)
            changes = self._changes_since(store) if self.was_reached else None
            erasures, (items, whole) = changes or (store.erasures_after(), Changes(store.items_after(), True))
        except StoreUnavailable as error:
            self._lose(str(error))
            return Changes([])
        if changes is None and self.was_reached:
            self._start_over(erasures)
        self._erased.update(erasure.fingerprint for erasure in erasures)
        self._last_erasure = erasures[-1] if erasures else self._last_erasure
        self._last_item = items[-1] if items else self._last_item
        if self.degraded and self.was_reached:
            logger.info("The store is back.")
        self.was_reached, self.trouble = True, None
        with suppress(StoreUnavailable):  # they wait until it takes writes again
            self._note_shares()
        return Changes(items, whole)

    def may_use_history(self, user: str) -> bool:
        """Whether what a model file holds of this user may be used."""
        return self.was_reached and not (self._erased and fingerprint(user) in self._erased)

    def recent(self, users: Collection[str]) -> tuple[dict[str, list[Event]], bool]:
        """The users' latest events, and whether the answer must do without them."""
        return self._read(users, lambda store: store.recent_events(users, limits.HISTORY))

    def attributes(self, users: Collection[str]) -> tuple[dict[str, dict[str, Any]], bool]:
        """Likewise their attributes."""
        return self._read(users, lambda store: store.user_attributes(users))

    @property
    def synced_revision(self) -> int:
        """That of the last item that `sync` gave."""
        return self._last_item.cursor if self._last_item else 0

    def items_revision(self) -> int:
        """That of the store's latest change to an item, or 0 while it is away."""
        return self._read(True, Store.items_cursor)[0] or 0

    def check(self) -> None:
        """Notices at once that the database has gone."""
        self._read(True, Store.ping)

    def _read(self, wanted: object, read: Callable[[Store], Any]) -> tuple[Any, bool]:
        if wanted and not self.degraded:
            try:
                return self._reader.submit(read, self.store).result(limits.READ_SECONDS), False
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

    @property
    def waiting_lists(self) -> int:
        return len(self._unrecorded)

    def flush(self) -> None:
        """When it returns, every list that was recorded before the call is in the store."""
        with self._flushing:
            if lists := self._unrecorded.copy():
                with self.writing() as store:
                    store.add_lists(lists)
                with self._recording:
                    del self._unrecorded[: len(lists)]
                    self._unrecorded_items -= sum(len(served.items) + 1 for served in lists)

    def add_events(self, events: Sequence[Event], unknown_items: Collection[str] | None = None) -> int:
        if any(event.list_id for event in events):  # a reaction is never in the store without its list
            self.flush()
        with self.writing() as store:
            stored = store.add_events(events, unknown_items=unknown_items)
        self._metrics.events.inc(stored)
        return stored

    def erase(self, user: str) -> dict[str, int]:
        self.flush()
        with self.writing() as store:
            counts = store.erase(user)
        self._erased.add(fingerprint(user))
        return counts

    @contextmanager
    def writing(self) -> Iterator[Store]:
        store = self.store
        try:
            yield store
        except StoreUnavailable as error:
            if self.healthy:
                logger.warning("%s. Until it takes writes again, they get 503.", str(error).removesuffix("."))
            self._write_failed, self.write_problem = time.monotonic(), str(error)
            raise

    def probe(self) -> None:
        """Finds out that writes work again, even if a load balancer has stopped sending any."""
        if (failed := self._write_failed) is not None and time.monotonic() - failed > PROBE_EVERY:
            with self.writing() as store:
                store.try_writing()
            self._write_failed = self.write_problem = None
            logger.info("The store takes writes again.")

    def close(self) -> None:
        try:
            self.flush()
        except StoreUnavailable:
            logger.warning("The store is away, so %s served lists stay unrecorded.", f"{len(self._unrecorded):,}")
        self._reader.close()
        if self._store:
            self._store.close()

    def _note_shares(self) -> None:
        if self.serving and self.healthy and self._split not in self.store.shares():
            with self.writing() as store:
                store.set_shares(self._shares)
            self._split = store.shares()[-1]

    def _changes_since(self, store: Store) -> tuple[list[Erasure], Changes] | None:
        """What came after the last erasure and item that were read. None if the store no longer has those."""
        erasure, item = self._last_erasure, self._last_item
        erasures = store.erasures_after(erasure.cursor - 1 if erasure else 0)
        items = store.items_after(item.cursor - 1 if item else 0)
        if (erasure and erasure not in erasures) or (item and all(one.item_id != item.item_id for one in items)):
            return None
        erasures = [one for one in erasures if one != erasure]
        if item and item not in items:  # it has changed again, and so no longer vouches for the revisions below it
            return erasures, Changes(store.items_after(), whole=True)
        return erasures, Changes([one for one in items if one != item])

    def _start_over(self, erasures: Sequence[Erasure]) -> None:
        self._last_erasure = self._last_item = None
        logger.warning("The store has gone back to an earlier state, so its items are read anew.")
        if lost := self._erased - {erasure.fingerprint for erasure in erasures}:
            logger.warning("Erase again the users who were erased since then, as their events are back: %s.", len(lost))

    def _lose(self, trouble: str) -> None:
        if not self.degraded:
            logger.warning(
                "%s. Until it is back, lists are marked as degraded and writes get 503.", trouble.removesuffix(".")
            )
        self.trouble = trouble
