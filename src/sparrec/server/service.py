"""All that a running server holds, and its background work."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from sparrec.errors import InputError, unknown
from sparrec.features.extras import require
from sparrec.features.pictures import Pictures
from sparrec.io.added_items import Row
from sparrec.server import limits
from sparrec.server.bookkeeper import Bookkeeper, Retention
from sparrec.server.errors import about
from sparrec.server.item_sync import ItemSync
from sparrec.server.item_updates import checked_rows, describes
from sparrec.server.metrics import Metrics
from sparrec.server.model_pool import ModelPool
from sparrec.server.recommendations import Recommendations, check_names
from sparrec.server.requests import NewEvent, NewItem, NewUser
from sparrec.server.responses import naming_unknown, noticing
from sparrec.server.store_client import StoreClient
from sparrec.server.workers import Batcher, WorkerPool, logger, repeat
from sparrec.store import StoreUnavailable

T = TypeVar("T")
RECORD_EVERY, LOOK_EVERY, COUNT_EVERY = 0.1, 0.5, 3.0  # seconds


class Service:
    def __init__(
        self,
        models: Sequence[Path],
        store: str,
        *,
        shares: Sequence[float] = (),
        explore: float = 0.0,
        images: Path | None = None,
        placements: Path | None = None,
        keep_lists: float | None = None,
        keep_events: float | None = None,
    ) -> None:
        (keep := Retention(keep_lists, keep_events)).check()
        if not 0 <= explore <= 1:
            raise InputError(f"--explore is a share from 0 to 1. It is {explore}.")
        if images:
            require("picture", "PIL")
        self.images, self.pictures = images, Pictures(images) if images else None
        self.metrics = Metrics()
        self.pool = ModelPool(models, shares, images, self.metrics)
        self.store_client = StoreClient(store, self.pool.shares, self.metrics)
        self.metrics.store_up.set_function(lambda: self.store_client.healthy)
        self.item_sync, self._stopped = ItemSync(self.store_client, self.pool), threading.Event()
        self.item_sync.sync()
        if self.store_client.degraded and store.startswith("sqlite"):  # a file will not come back by itself
            raise InputError(f"{self.store_client.trouble}. Check the path, and that you may write in its folder.")
        if self.store_client.degraded:
            logger.warning("%s. Until it answers, users are served as strangers.", self.store_client.trouble)
        if placements:
            self.pool.open_placements(placements)

        self.lists = Recommendations(self.pool, self.store_client, self.metrics, explore)
        self.batcher = Batcher(partial(self.freshly, self.lists.answer))
        self.bookkeeper = Bookkeeper(self.store_client, self.pool, keep, self._stopped)
        self._workers: list[WorkerPool] = []
        self.quick, self.slow, self.looking_up = map(self._worker, ("quick", "slow", "look-up"))
        self.item_updates, self.loading = map(self._worker, ("items", "reload"))
        self.reporting, self.dashboard, self.lineup = map(self._worker, ("readout", "stats", "models"))
        self._writers = self._worker("writer", 4)
        self._threads = [
            repeat(self._record, RECORD_EVERY, self._stopped),
            repeat(self.item_sync.sync, LOOK_EVERY, self._stopped),
            repeat(self.pool.watch, LOOK_EVERY, self._stopped),
            repeat(self.bookkeeper.work, COUNT_EVERY, self._stopped),
        ]

    def begin(self) -> None:
        """Once the server has its address."""
        self.store_client.serving = True
        self.item_sync.sync()

    def freshly(self, work: Callable[..., T], *arguments: Any) -> T:
        """Does work that reads the items, once they are as the store has them."""
        self.item_sync.catch_up()
        return work(*arguments)

    async def write(self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            async with asyncio.timeout(limits.WRITE_SECONDS):
                return await self._writers.run(work, *arguments)
        except TimeoutError:
            raise StoreUnavailable from None

    async def add_events(self, events: Sequence[NewEvent]) -> dict[str, Any]:
        models = [arm.served for arm in self.pool.arms]
        check_names("events", events, models)
        strange = [event.item_id for event in events]
        for served in models:
            strange = served.unknown(strange)
        stored = await self.write(self.store_client.add_events, [event.as_event() for event in events], set(strange))
        then = " Such events are stored, and change no list until the model is updated or the item is added."
        return {"stored": stored, "duplicates": len(events) - stored} | noticing(
            naming_unknown("events", strange, then)
        )

    def change_items(self, items: Sequence[NewItem]) -> dict[str, Any]:
        if not self.store_client.degraded:
            self.item_sync.sync()  # or a change could hide that the store has just gone back to a backup
        models, rows = [arm.served for arm in self.pool.arms], dict[str, Row]()
        for item, row in zip(items, checked_rows(items, models), strict=True):
            if item.is_described or len(row) > 1:
                rows[item.item_id] = {**rows.get(item.item_id, {}), **row}
        switches = {item.item_id: item.available for item in items if item.available is not None}
        with about("items"):
            self.pool.check_items(list(rows.values()))
        added = {key for key, row in rows.items() if any(describes(served, row) for served in models)}
        with self.store_client.writing() as store:
            store.update_items(rows.values(), added=added, available=switches)
        self.item_sync.sync()
        strange = (key for key in switches if not any(arm.served.has_item(key) for arm in self.pool.arms))
        notices = [
            f"No served model has the item {key!r}. Its availability is kept for one that does."
            for key in islice(strange, limits.NOTICES)
        ]
        described = {item.item_id for item in items if item.is_described}
        return {"described": len(described), "switched": len(switches)} | noticing(notices)

    def add_users(self, users: Sequence[NewUser]) -> dict[str, Any]:
        for at, user in enumerate(users):
            with about(f"users[{at}]"):
                for arm in self.pool.arms:
                    arm.served.histories.attributes.read(user.model_extra or {})
        with self.store_client.writing() as store:
            stored = store.add_users(user.row for user in users)
        tables = [arm.served.histories.attributes for arm in self.pool.arms]
        keys = dict.fromkeys(key for user in users for key in user.model_extra or ())
        unused = (key for key in keys if not any(table.column_named(key) for table in tables))
        notices = [
            f"{unknown('user column', key, tables[0].columns)} It is kept for the next training."
            for key in islice(unused, limits.NOTICES)
        ]
        return {"stored": stored} | noticing(notices)

    def close(self) -> None:
        self._stopped.set()
        for thread in self._threads:
            thread.join(limits.WRITE_SECONDS)
        self.batcher.close()
        for workers in self._workers:
            workers.close()
        for part in (self.item_sync, self.store_client):
            part.close()

    def _worker(self, name: str, threads: int = 1) -> WorkerPool:
        self._workers.append(WorkerPool(name, threads))
        return self._workers[-1]

    def _record(self) -> None:
        with suppress(StoreUnavailable):  # the lists wait for the next turn
            self.store_client.probe()
            self.store_client.flush()
