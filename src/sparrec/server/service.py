"""All that a running server holds, and its background work."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from sparrec.errors import InputError
from sparrec.features.extras import require
from sparrec.features.pictures import Pictures
from sparrec.server import limits
from sparrec.server.faults import about
from sparrec.server.lineup import Lineup
from sparrec.server.link import Link
from sparrec.server.lists import Lists
from sparrec.server.metrics import Metrics
from sparrec.server.requests import NewItem
from sparrec.server.work import Batcher, Lane, logger, repeat
from sparrec.store import StoreUnavailable

T = TypeVar("T")
RECORD_EVERY, LOOK_EVERY = 0.1, 0.5  # seconds


class Service:
    def __init__(
        self,
        models: Sequence[Path],
        store: str,
        *,
        shares: Sequence[float] = (),
        explore: float = 0.0,
        images: Path | None = None,
    ) -> None:
        if not 0 <= explore <= 1:
            raise InputError(f"--explore is a share from 0 to 1. It is {explore}.")
        if images:
            require("picture", "PIL")
        self.images, self.pictures = images, Pictures(images) if images else None
        self.metrics = Metrics()
        self.lineup = Lineup(models, shares, images, self.metrics)
        self.link = Link(store, self.lineup.shares, self.metrics)
        self.metrics.store_up.set_function(lambda: self.link.healthy)
        self._following, self._stopped = threading.Lock(), threading.Event()
        self.follow()
        if self.link.degraded and store.startswith("sqlite"):  # a file will not come back by itself
            raise InputError(f"{self.link.trouble}. Check the path, and that you may write in its folder.")
        if self.link.degraded:
            logger.warning("%s. Until it answers, users are served as strangers.", self.link.trouble)

        self.lists = Lists(self.lineup, self.link, self.metrics, explore)
        self.batcher = Batcher(self.lists.answer)
        self.quick, self.slow, self._writers = Lane("quick"), Lane("slow"), Lane("writer", 4)
        self.stocking, self.loading, self.reporting = Lane("items"), Lane("reload"), Lane("readout")
        self._threads = [
            repeat(self._record, RECORD_EVERY, self._stopped),
            repeat(self.follow, LOOK_EVERY, self._stopped),
            repeat(self.lineup.watch, LOOK_EVERY, self._stopped),
        ]

    def begin(self) -> None:
        """Once the server has its address."""
        self.link.serving = True
        self.follow()

    def follow(self) -> None:
        with self._following:
            if any(changes := self.link.follow()):
                self.lineup.change_items(*changes)

    async def write(self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            async with asyncio.timeout(limits.WRITE_SECONDS):
                return await self._writers.run(work, *arguments)
        except TimeoutError:
            raise StoreUnavailable from None

    def change_items(self, items: Sequence[NewItem]) -> dict[str, int]:
        rows = list({item.item_id: item.row for item in items if item.is_described}.values())
        switches = {item.item_id: item.available for item in items if item.available is not None}
        if rows:
            with about("items"):
                self.lineup.check_items(rows)
        if not self.link.degraded:
            self.follow()  # or a change could hide that the store has just gone back to a backup
        with self.link.writing() as store:
            store.set_available(switches)  # first, so that an item which is not on sale yet is never listed
            store.add_items(rows)
        self.follow()
        return {"described": len(rows), "switched": len(switches)}

    def close(self) -> None:
        self._stopped.set()
        for thread in self._threads:
            thread.join(limits.WRITE_SECONDS)
        lanes = self.quick, self.slow, self._writers, self.stocking, self.loading, self.reporting
        for part in (self.batcher, *lanes, self.link):
            part.close()

    def _record(self) -> None:
        with suppress(StoreUnavailable):  # the lists wait for the next turn
            self.link.probe()
            self.link.flush()
